"""Which rows cannot be scored, and which of those could overturn a result.

A row with a forecast and no outcome may be missing because of that outcome. So may a row with an
outcome that lacks its forecast, time or weight. No verdict or promise stands that such rows could
overturn in the worst case. Rows later than the last known outcome are only
pending. Blank rows, those of weight 0, and those with neither a forecast nor a model were never
meant to count.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from howsure.common.text import EMPTY, counted, percent, quoted
from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Forecast
from howsure.maths.types import Bools, Floats
from howsure.roles import shell_word
from howsure.stats.sums import Moments
from howsure.tables.where.syntax import column_text

# What stands for an empty model: R writes NA. Other such words, as "null", may be a model's name.
_NO_MODEL = (EMPTY, "NA")
_BEYOND_CHANCE = 3.0  # standard errors between the forecasts with an outcome and those without
_FEWEST_TO_COMPARE = 10  # rows on each side, for a normal approximation to Welch's test
_MOST_CONDITIONS = 4  # in a suggested --where, so that it fits a line
_NO_MOMENTS = Moments.of_all(np.empty(0))

DEPENDS_ON_FORECAST = (
    "Whether an outcome is known depends on the forecast, as when outcomes are censored or only "
    "some rows are followed up."
)


@dataclass(frozen=True)
class SkippedRows:
    """A note on rows that were not used. A report with no room for it still gives its `summary`."""

    count: int
    reason: str
    noun: str = "row"

    @property
    def summary(self) -> str:
        return f"Skipped {counted(self.count, self.noun)}"

    def __str__(self) -> str:
        return f"{self.summary} {self.reason}."


Caveat = str | SkippedRows


class RowStatus(NamedTuple):
    """Masks shaped (tracks, rows). A row is in at most one, or in none if not meant to count.

    `without_outcome` and `unscored` are the rows that could overturn a result. The second have an
    outcome, but lack the forecast or another value that is needed, such as the time.
    """

    used: Bools
    pending: Bools
    without_outcome: Bools
    unscored: Bools

    @property
    def missing(self) -> Bools:
        return self.without_outcome | self.unscored


def last_outcome_times(cases: Cases) -> Floats:
    """For each track, the time of its latest known outcome. Without a time, none is later."""
    if (times := cases.times) is None:
        return np.full(len(cases.outcomes), np.inf)
    dated = ~np.isnan(times)
    return np.array(
        [times.max(where=dated & ~np.isnan(y), initial=-np.inf) for y in cases.outcomes]
    )


def row_status(cases: Cases, last_outcome: Floats | None = None) -> RowStatus:
    """`last_outcome` is that of the whole table, and is needed where these rows are one batch."""
    stated = np.array([forecast.stated for forecast in cases.forecasts])
    known = np.array([~np.isnan(outcome) for outcome in cases.outcomes])
    used = stated & known & cases.placed
    if used.all():
        nothing = np.zeros_like(used)
        return RowStatus(used, nothing, nothing, nothing)
    meant_to_count = (
        np.ones(len(cases), dtype=bool) if cases.weights is None else cases.weights != 0
    )
    later = np.zeros_like(used)
    if cases.times is not None:
        latest = last_outcome_times(cases) if last_outcome is None else last_outcome
        later = cases.times > latest[:, None]
    no_outcome = stated & ~known & meant_to_count
    unscored = known & ~used & meant_to_count
    # Side by side, a row that only other forecasters fill is one that long form would not have.
    for model in {track.model for track in cases.schema.tracks}:
        tracks = cases.schema.tracks_of(model)
        unscored[tracks] &= stated[tracks].any(axis=0) | ~stated.any(axis=0)
    if cases.schema.roles.model:
        # A row of outcomes alone, which names no model, is no forecaster's missing forecast.
        unscored &= stated.any(axis=0) | _names_a_model(cases)
    return RowStatus(used, no_outcome & later, no_outcome & ~later, unscored)


def _names_a_model(cases: Cases) -> Bools:
    models = cases.groups("model")
    is_named = [label is not None and label not in _NO_MODEL for (label,) in models.keys]
    return np.array(is_named)[models.codes]


@dataclass(frozen=True, eq=False)
class LeftOut:
    """What became of the rows. The counts add up to all of them, and batches add by `+`.

    A row counts as used if any track uses it. `forecasts` holds the moments of each track's
    forecasts in the rows that have an outcome, and then in those that lack one.
    """

    used: int
    pending: int
    without_outcome: int
    unscored: int
    ignored: int
    empty_cells: Counter[str]
    forecasts: Moments

    @classmethod
    def of(cls, cases: Cases, status: RowStatus | None = None) -> "LeftOut":
        status = row_status(cases) if status is None else status
        unused = np.ones(len(cases), dtype=bool)
        counts = []
        for mask in status:
            counts.append(int((mask.any(axis=0) & unused).sum()))
            unused &= ~mask.any(axis=0)
        skipped = np.flatnonzero(~(status.used | status.pending).any(axis=0))
        empty_cells = cases[skipped].empty_cells() if len(skipped) else Counter[str]()
        used, pending, without_outcome, unscored = counts
        moments = _forecast_moments(cases, status)
        return cls(
            used, pending, without_outcome, unscored, int(unused.sum()), empty_cells, moments
        )

    def __add__(self, other: "LeftOut") -> "LeftOut":
        return LeftOut(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def skipped(self) -> int:
        return self.pending + self.without_outcome + self.unscored + self.ignored

    @property
    def empty_columns(self) -> list[str]:
        """Those with empty cells in the rows that were skipped, the emptiest first."""
        return sorted(self.empty_cells, key=lambda name: (-self.empty_cells[name], name))

    @property
    def depends_on_forecast(self) -> bool:
        """Whether rows without an outcome have other forecasts, by Welch's test of their means.

        It is so where |mean₁ − mean₂| > c × √(s₁²/n₁ + s₂²/n₂) for any of k tracks. The critical
        value c = √(3² + 2 ln k) divides a normal tail by about k, as Bonferroni's correction does.
        """
        count, mean, squares = (
            values.reshape(-1, 2)
            for values in (self.forecasts.weight, self.forecasts.center(), self.forecasts.squares)
        )
        testable = (count >= _FEWEST_TO_COMPARE).all(axis=1)
        count, mean, squares = count[testable], mean[testable], squares[testable]
        standard_error = np.sqrt((squares / (count * (count - 1))).sum(axis=1))
        critical = np.sqrt(_BEYOND_CHANCE**2 + 2 * np.log(max(len(count), 1)))
        return bool((np.abs(mean[:, 0] - mean[:, 1]) > critical * standard_error + 1e-12).any())

    def notes(self, schema: Schema) -> list[str]:
        """The sentences that account for every row that was not used."""
        return [str(rows) for rows in self.skipped_rows(schema)]

    def skipped_rows(self, schema: Schema) -> list[SkippedRows]:
        if not self.skipped:
            return []
        noun = "forecast" if schema.long_form else "row"
        reasons = []
        if incomplete := self.skipped - self.pending:
            columns = self.empty_columns
            reason = "with a missing value" + (f" (in {quoted(columns, 4)})" if columns else "")
            if schema.roles.weight:
                reason += ", or a weight of 0"
            reasons.append((incomplete, reason))
        if self.pending:
            reasons.append((self.pending, "after the last known outcome, as pending"))
        return [SkippedRows(count, reason, noun) for count, reason in reasons]


def _forecast_moments(cases: Cases, status: RowStatus) -> Moments:
    """Of the centre, or the leading event's probability, in cell 2 × track + (has no outcome)."""
    by_cell = [_NO_MOMENTS] * (2 * len(cases.outcomes))
    if cases.schema.can(Ability.NUMBER) or cases.schema.can(Ability.PROBABILITIES):
        for track, forecast in enumerate(cases.forecasts):
            for cell, mask in enumerate((status.used[track], status.without_outcome[track])):
                if mask.any():
                    values = _leading_values(forecast[rows_where(mask)])
                    with np.errstate(invalid="ignore", over="ignore"):  # an interval may be open
                        by_cell[2 * track + cell] = Moments.of_all(values)
    by_field = zip(*(vars(moments).values() for moments in by_cell), strict=True)
    return Moments(*map(np.concatenate, by_field))


def _leading_values(forecast: Forecast) -> Floats:
    if Ability.NUMBER in forecast.abilities:
        return forecast.as_centered.center
    return next(forecast.as_probabilities.events(np.zeros(len(forecast)))).prob


def missing_rows_text(without_outcome: int, unscored: int, share: float) -> str:
    """A clause such as "90 forecasts have no outcome (4%)". `share` is of both sorts together."""
    clauses = []
    if without_outcome:
        verb = "has" if without_outcome == 1 else "have"
        clauses.append(f"{counted(without_outcome, 'forecast')} {verb} no outcome")
    if unscored:
        clauses.append(f"{counted(unscored, 'row')} with an outcome could not be scored")
    return f"{' and '.join(clauses)} ({percent(share)})"


def missing_at_random_remedy(schema: Schema, columns: Sequence[str], action: str = "say so") -> str:
    """What to do about the rows in which these columns are empty."""
    conditions = [f"{column_text(name)} is not null" for name in columns[:_MOST_CONDITIONS]]
    if schema.roles.where and conditions:
        conditions.insert(0, f"({schema.roles.where})")
    where = f"--where {shell_word(' and '.join(conditions))}" if conditions else "--where"
    return f"Fill in the empty cells. If they are missing at random, {action} with {where}."
