"""What a join with the truth shows: rows that found no match, and rows that share an outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from howsure.common.text import counted, listed, quoted
from howsure.data.columns import names
from howsure.maths.types import Bools, Floats
from howsure.roles import LONG_FORMS, Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.column import JOINED_ROW
from howsure.tables.steps.additions import SPELLED_TIME, KeyLabel, Lookup
from howsure.tables.steps.column_types import ColumnType, Label, Time
from howsure.tables.table import Table

TRUTH_KEY = "truth_key"  # the column that tells which outcome a forecast is for
# The rows of one case differ in these.
_COPIES = ("model", "replicate", *LONG_FORMS)
# An outcome whose forecasts span less of the whole time lies within a block or two of time. The
# repairs' split draws the same line between clusters that follow time and those that cross it.
_SHORT_SPAN = 1 / 4
_MOST_LABELS = 5  # that are named of each key, so that the report still fits its screen


class _Unmatched(NamedTuple):
    """A batch's rows without a match. `absent` has each key's first labels that the truth lacks."""

    rows: int
    first_key: Sequence[str | None]
    absent: list[list[str]]


@dataclass(frozen=True)
class _MatchCounts:
    """For each row of the truth: how many rows match it, and the range of their times and cases.

    A case is a hash here, so its range only tells whether there are several.
    """

    rows: Floats
    least: Mapping[str, Floats]
    most: Mapping[str, Floats]
    copies: int  # how many models, replicates and levels there are, in combination
    unmatched: int

    def range_of(self, role: str) -> Floats:
        return np.nan_to_num(self.most[role] - self.least[role])


@dataclass(frozen=True, eq=False)
class Matches:
    """A joined table's rows, set against the truth's. It keeps a few numbers for each outcome."""

    table: Table
    lookup: Lookup
    roles: Roles

    @classmethod
    def of(cls, table: Table, roles: Roles) -> "Matches":
        assert table.lookup is not None
        return cls(table, table.lookup, names.fill_in(roles, table.columns))

    def columns(self, *roles: str) -> list[str]:
        """Those of these roles that the table has."""
        patterns = (pattern for role in roles for pattern in self.roles.names(role))
        columns = (column for name in patterns for column in names.matching(self.table, name))
        return list(filter(self.table.has, columns))

    @cached_property
    def _rows(self) -> Batches[pl.DataFrame]:
        """See `_matched`."""
        hashed = {"case": self.columns("case")}
        if not hashed["case"]:
            hashed = {"copy": self.columns(*_COPIES)}
        labels = (*self.lookup.needs, *(name for group in hashed.values() for name in group))
        types: dict[str, ColumnType] = {f"label:{name}": Label(name) for name in labels}
        if time := self.columns("time"):
            types["time"] = Time(time[0])
        return self.table.read(types, self.roles.where).map(partial(_matched, self.lookup, hashed))

    @cached_property
    def _counts(self) -> _MatchCounts:
        outcomes = self.lookup.index.height
        rows, unmatched, copies = np.zeros(outcomes), 0, set()
        least = {role: np.full(outcomes, np.nan) for role in ("time", "case")}
        most = {role: np.full(outcomes, np.nan) for role in least}
        for totals, batch_unmatched, batch_copies in self._rows.map(_totals):
            matched = totals[JOINED_ROW].to_numpy()
            rows[matched] += totals["len"].to_numpy()
            for role in least:
                least[role][matched] = np.fmin(least[role][matched], totals[role].to_numpy())
                most[role][matched] = np.fmax(most[role][matched], totals[f"{role} max"].to_numpy())
            unmatched += batch_unmatched
            copies.update(batch_copies)
        return _MatchCounts(rows, least, most, len(copies), unmatched)

    def no_match(self) -> str:
        """A sentence on the rows without a match that are not merely pending; or ""."""
        if not self._counts.unmatched:
            return ""
        last_time = np.fmax.reduce(self._counts.most["time"])
        overdue = pl.col(JOINED_ROW).is_null()
        if not np.isnan(last_time):
            overdue &= (pl.col("time") <= last_time).fill_null(True)
        for position in self.lookup.keys.dated:
            overdue &= ~self.lookup.after_last_date(position)
        batches = self._rows.total(partial(_unmatched, self.lookup, overdue))
        if not batches:
            return ""
        count, key = sum(batch.rows for batch in batches), batches[0].first_key
        sentences = [
            f"There is no match for {counted(count, 'row')}, such as {self.lookup.key_text(key)}; "
            f"the truth has {self.lookup.key_text(self._nearest(key))}."
        ]
        for position, name in enumerate(self.lookup.needs):
            absent = dict.fromkeys(label for batch in batches for label in batch.absent[position])
            if labels := [quoted([label]) for label in absent if label != key[position]]:
                if len(labels) > _MOST_LABELS:
                    labels = [*labels[:_MOST_LABELS], "others"]
                sentences.append(f"It also lacks {name} {listed(labels)}.")
        return " ".join(sentences)

    def _nearest(self, key: Sequence[str | None]) -> Sequence[str | None]:
        """The truth's key that is most like this one, and by preference one that no row has."""
        index = self.lookup.index
        likeness = (self._counts.rows == 0) / 2
        for column, label in zip(index.get_columns(), key, strict=False):
            loose = column.str.to_lowercase().str.strip_chars_start("0")
            likeness += loose.eq_missing((label or "").lower().lstrip("0")).to_numpy()
        return index.row(int(likeness.argmax()))

    def need_clusters(self) -> bool:
        """Whether forecasts share outcomes in a way that their case and time do not show.

        Their errors are then dependent, so each outcome's forecasts must count as one cluster.
        """
        counts, case, keys = self._counts, self.columns("case"), set(self.lookup.needs)
        if case:
            shared = counts.range_of("case") > 0
        elif self.roles.long_role or self.roles.replicate:
            shared = counts.range_of("time") > 0  # nothing else could tell two forecasts apart
        else:
            shared = (counts.rows > counts.copies) | (counts.range_of("time") > 0)
        if not shared.any() or self._time_accounts_for(shared):
            return False
        if not case or keys <= set(case):
            return True
        return not self._rows.regroup(["case"]).total(_cases_with_several_outcomes)

    def _time_accounts_for(self, shared: Bools) -> bool:
        """In a series, the horizons that share a date are close in time, as all its errors are."""
        time, counts = self.columns("time"), self._counts
        if not time or time[0] in self.lookup.needs:
            return bool(time)
        dates = [self.lookup.index[str(position)] for position in self.lookup.keys.dated]
        if not any(date.filter(shared).str.contains(SPELLED_TIME).all() for date in dates):
            return False
        whole_span = np.fmax.reduce(counts.most["time"]) - np.fmin.reduce(counts.least["time"])
        return bool(counts.range_of("time").max() < _SHORT_SPAN * whole_span)


def with_matches(table: Table, roles: Roles) -> tuple[Table, Roles]:
    """With a note on the rows without a match, and a cluster of the forecasts of one outcome."""
    if table.lookup is None:
        return table, roles
    matches = Matches.of(table, roles)
    roles = roles.with_notes(matches.no_match())
    from_truth = set(matches.columns("outcome")) & set(table.lookup.schema)
    if roles.cluster is None and from_truth and matches.need_clusters():
        roles = replace(roles, cluster=(TRUTH_KEY,))
        roles = roles.with_notes("Forecasts that share an outcome are a cluster.")
        if not matches.roles.case and (matches.roles.long_role or matches.roles.replicate):
            # `apply` has no truth, so it needs the table's own columns to tell forecasts apart.
            keys = [key for key in table.lookup.needs if key not in matches.columns(*_COPIES)]
            case = dict.fromkeys((*matches.columns("time", "by"), *keys))
            roles = replace(roles, case=tuple(case))
    return with_truth_key(table, roles), roles


def with_truth_key(table: Table, roles: Roles) -> Table:
    if table.lookup is None or roles.cluster != (TRUTH_KEY,):
        return table
    return table.with_added(KeyLabel(TRUTH_KEY, table.lookup.keys))


def _matched(
    lookup: Lookup, hashed: Mapping[str, Sequence[str]], frame: pl.DataFrame
) -> pl.DataFrame:
    """Each row's keys and its match; and as numbers, its time, its case and which copy it is."""
    numbers = dict.fromkeys(("time", "case", "copy"), pl.lit(None, pl.Float64))
    if "time" in frame:
        numbers["time"] = pl.col("time").to_physical().cast(pl.Float64)
    for role, columns in hashed.items():
        if columns:
            labels = frame[[f"label:{name}" for name in dict.fromkeys(columns)]]
            numbers[role] = pl.lit(labels.hash_rows().cast(pl.Float64))
    keys = frame[[ROW]].hstack([frame[f"label:{key}"].alias(key) for key in lookup.needs])
    return lookup.matches(keys).hstack(frame.with_columns(**numbers)[[*numbers, ROW]])


def _totals(rows: pl.DataFrame) -> tuple[pl.DataFrame, int, list[float | None]]:
    ranged = pl.col("time", "case")
    totals = (
        rows.drop_nulls(JOINED_ROW)
        .group_by(JOINED_ROW)
        .agg(pl.len(), ranged.min(), ranged.max().name.suffix(" max"))
    )
    return totals, rows[JOINED_ROW].null_count(), rows["copy"].unique().to_list()


def _unmatched(lookup: Lookup, overdue: pl.Expr, rows: pl.DataFrame) -> list[_Unmatched]:
    rows = rows.filter(overdue)
    if not rows.height:
        return []
    absent = []
    for column in lookup.index.columns:
        labels = rows.select(column).drop_nulls().unique(maintain_order=True)
        labels = labels.join(lookup.index, column, "anti", maintain_order="left")
        # Beyond those that are named: the first key's own, and one to show that there are more.
        absent.append(labels[column].head(_MOST_LABELS + 2).to_list())
    return [_Unmatched(rows.height, rows.row(0), absent)]


def _cases_with_several_outcomes(rows: pl.DataFrame) -> int:
    keys = rows.columns[: rows.columns.index(JOINED_ROW)]
    return int(rows.unique(["case", *keys])["case"].is_duplicated().sum())
