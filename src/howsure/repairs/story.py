"""What a fit found, as plain data. It is saved, so that a loaded repair can describe itself."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from howsure.auditing.results import Audit
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict

FAILED = "The repair failed on"
LAST_TIME = "Its last row is of"

_SCORES = ("brier", "log_loss", "crps", "wis", "interval_score")


@dataclass(frozen=True)
class ContestEntry:
    """`gain` is over the first candidate; it is taken as real where it exceeds `noise`."""

    method: str
    score: float
    gain: float
    noise: float


@dataclass(frozen=True)
class Contest:
    score: str
    rows: int
    entries: tuple[ContestEntry, ...]

    @property
    def winner(self) -> int:
        """The best score, once any gain shows that the first candidate can be improved on."""
        if not any(entry.gain > entry.noise for entry in self.entries):
            return 0
        return min(range(len(self.entries)), key=lambda index: self.entries[index].score)


@dataclass(frozen=True)
class Account:
    """The method of one forecaster's output on all its rows, why it was chosen, and what it means.

    `groups` counts the groups by their method.
    """

    model: str | None
    output: str | None
    rows: int
    method: str
    reason: str
    meaning: str
    contest: Contest | None
    groups: dict[str, int]


@dataclass(frozen=True)
class Change:
    """A metric of the audit on held-out rows; None where the forecast gave no such figure."""

    metric: str
    before: Metric | None
    after: Metric | None

    @property
    def worse(self) -> bool:
        """Whether it is a proper score, and rose by more than one of the two intervals allows."""
        before, after = self.before, self.after
        if self.metric not in _SCORES or before is None or after is None:
            return False
        # Scores that are equal can differ by rounding, and have intervals of no width.
        risen = after.value > before.value * (1 + 1e-9)
        return risen and (
            (before.high is not None and after.value > before.high)
            or (after.low is not None and after.low > before.value)
        )


@dataclass(frozen=True)
class Trial:
    """Before and after, on rows that neither chose the method nor fitted it."""

    model: str | None
    output: str | None
    rows: int
    before: Verdict | None
    after: Verdict | None
    changes: tuple[Change, ...]
    worst_period: str | None

    def measured(self, metric: str) -> Metric | None:
        """Its figure after the repair."""
        return next((change.after for change in self.changes if change.metric == metric), None)


@dataclass(frozen=True)
class Story:
    """`held_out` says which rows the trials used. `notices` were also given as warnings.

    Where the promise is `withheld`, `guarantee` says why, though the repair need not have failed.
    `left_out` repeats the warnings about rows that were not used, and is not saved.
    """

    accounts: tuple[Account, ...]
    trials: tuple[Trial, ...]
    held_out: str
    guarantee: str
    notices: tuple[str, ...]
    withheld: bool = False
    left_out: tuple[str, ...] = field(default=(), compare=False)

    @property
    def failed(self) -> bool:
        """Whether the held-out rows refute its coverage. `guarantee` then says how."""
        return self.guarantee.startswith(FAILED)

    @property
    def no_promise(self) -> bool:
        return self.failed or self.withheld

    @property
    def last_time(self) -> str | None:
        """That of the last fitted row, as `held_out` gives it."""
        found = re.search(rf"{LAST_TIME} (.+)\.$", self.held_out)
        return found[1] if found else None


class CoverageShortfall(NamedTuple):
    """A coverage on held-out rows that is too low for chance."""

    model: str | None
    output: str | None
    group: tuple[str | None, ...] | None
    coverage: float


@dataclass(frozen=True)
class HoldoutAudit:
    """One forecaster's audits on its held-out rows. They are not saved.

    `after` is of the repaired probabilities or interval, and `distribution` of a number's repaired
    quantiles. Each is None where there is nothing to audit: a point forecast before its repair, or
    an infinite interval after it.
    """

    model: str | None
    before: Audit | None
    after: Audit | None
    distribution: Audit | None
    trials: tuple[Trial, ...]
    shortfalls: tuple[CoverageShortfall, ...] = ()
