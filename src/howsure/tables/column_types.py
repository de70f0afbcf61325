"""How to read a column. `Table.read` takes one of these for each column it should return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    """Float64, null where missing. `85%` is 0.85; with `percent`, so is `85`."""

    column: str
    percent: bool = False


@dataclass(frozen=True)
class Label:
    """Trimmed text, null only where empty, spelled alike whatever form the table has.

    With `keep_whole`, a column stored as whole numbers may stay so, for a caller that spells only
    the distinct ones.
    """

    column: str
    keep_whole: bool = False


@dataclass(frozen=True)
class Time:
    """Datetime("us") in UTC without a zone, or Float64 where the column is plain numbers."""

    column: str


@dataclass(frozen=True)
class Event:
    """Float64 1, 0 or null: from 0/1, true/false and yes/no, or by the label `positive`."""

    column: str
    positive: str | None = None


@dataclass(frozen=True)
class Choice:
    """Float64 index into `labels`, null where missing."""

    column: str
    labels: tuple[str, ...]


ColumnType = Number | Label | Time | Event | Choice
