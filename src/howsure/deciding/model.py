"""A rule: a threshold for each forecaster, output and group."""

from dataclasses import dataclass

from howsure.data.schema import Schema
from howsure.deciding.promise import Promise
from howsure.maths.isotonic import ErrorCurve
from howsure.text import EMPTY, Key


@dataclass(frozen=True)
class Decision:
    """One promise. Without a `threshold` it abstains, and may know what it could promise.

    `share` is of the rows that it acts on. `observed` and `best` are an error, a precision or a
    recall, as the goal is. `effective_rows` are those behind the promise, or else behind all rows.
    """

    model: str | None
    output: str | None
    group: Key
    rows: int
    effective_rows: int = 0
    threshold: float | None = None
    share: float = 0.0
    observed: float | None = None
    best: float | None = None
    rows_needed: int | None = None

    @property
    def name(self) -> str:
        labels = (self.model, self.output, *(label or EMPTY for label in self.group))
        return ", ".join(filter(None, labels))


@dataclass(frozen=True, eq=False)
class RuleModel:
    """`curves` follow the decisions, and are not saved."""

    schema: Schema
    promise: Promise
    decisions: tuple[Decision, ...]
    curves: tuple[ErrorCurve, ...] = ()

    @property
    def acting(self) -> list[Decision]:
        return [each for each in self.decisions if each.threshold is not None]
