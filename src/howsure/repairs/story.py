"""What a fit found, as plain data. It is saved, so that a loaded repair can describe itself.

Its sentences are only for showing. Whatever a program needs to know has a field of its own.

A *repair* is a fitted correction of a forecast's stated uncertainty. An *audit* tests a forecast's
calibration, and its *findings* name the faults, each with a `code`. A *slice* is the rows that meet
a condition on the features, in which an audit found the forecast to be off. A `Metric` is a `value`
with a confidence interval from `low` to `high`. A *promise* is a guarantee of coverage.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from howsure.auditing.findings.faults import WrongInSlice
from howsure.auditing.results import Audit
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict

_PROPER_SCORES = ("brier", "log_loss", "crps", "wis", "interval_score")
_HARMFUL_RISE = 0.05  # as a share of the score: less is a fair price for a promise of coverage
_UNNAMED_SLICE = "a slice"
_SLICE_IS_OFF = "It is off in a slice of the rows, whose condition is not saved."


@dataclass(frozen=True)
class ContestEntry:
    """A method's mean loss out of fold, and its `gain` over the first method.

    `noise` is the one-sided margin of error of that gain.
    """

    method: str
    score: float
    gain: float
    noise: float


@dataclass(frozen=True)
class Contest:
    """A comparison of methods by cross-validation. The first is the one to beat."""

    score: str
    rows: int
    entries: tuple[ContestEntry, ...]

    @property
    def winner(self) -> int:
        """The position of the lowest loss, if any gain exceeds its noise; else of the first."""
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
    """A metric on held-out rows, before and after; None where there is no such figure."""

    metric: str
    before: Metric | None
    after: Metric | None

    @property
    def worse(self) -> bool:
        """Whether it is a proper score that the repair clearly raised.

        It is clear if either value lies outside the other's confidence interval.
        """
        before, after = self.before, self.after
        if self.metric not in _PROPER_SCORES or before is None or after is None:
            return False
        # Scores that are equal can differ by rounding, and have intervals of no width.
        rose = after.value > before.value * (1 + 1e-9)
        above_old_interval = before.high is not None and after.value > before.high
        below_new_interval = after.low is not None and before.value < after.low
        return rose and (above_old_interval or below_new_interval)


@dataclass(frozen=True)
class Gain:
    """The `share` by which a proper score falls, out of fold, with its 95% interval."""

    metric: str
    share: Metric

    @property
    def shows_harm(self) -> bool:
        return self.share.high is not None and self.share.high < -_HARMFUL_RISE


@dataclass(frozen=True)
class FindingChange:
    """The audit's message before and after; empty where it has no finding of this code.

    `group` has a group's labels, and is None for all rows.
    """

    code: str
    group: tuple[str | None, ...] | None
    before: str
    after: str

    def without_slice_conditions(self) -> "FindingChange":
        """With a general sentence for any message on a slice, which may name features' labels."""
        if self.code != WrongInSlice.code:
            return self
        return replace(
            self, before=self.before and _SLICE_IS_OFF, after=self.after and _SLICE_IS_OFF
        )


@dataclass(frozen=True)
class SliceChange:
    """A stated and an observed rate in one slice, before and after the repair.

    `where` is the slice's condition, and `subject` says what the rate is of.
    """

    where: str
    subject: str
    rows: int
    stated_before: float
    observed_before: float
    stated_after: float
    observed_after: float


@dataclass(frozen=True)
class Trial:
    """One output before and after. After, each row has a repair that was fitted without it.

    No gap between a stated and an observed rate is then over the `gap_bound`, at 95%. It `leans`
    if it is probably miscalibrated still: an estimate is past its limit, though its interval is
    not. With a time, `latest` has the changes on the latest rows, under a repair of the earlier
    ones. A file of format 1 or 2 has none of the last six fields.
    """

    model: str | None
    output: str | None
    rows: int
    before: Verdict | None
    after: Verdict | None
    changes: tuple[Change, ...]
    worst_period: str | None
    gain: Gain | None = None
    gap_bound: float | None = None
    leans: bool = False
    findings: tuple[FindingChange, ...] = ()
    slices: tuple[SliceChange, ...] = ()
    latest: tuple[Change, ...] = ()

    def measured(self, metric: str) -> Metric | None:
        """Its figure after the repair: on the latest rows, if those were tested."""
        changes = self.latest or self.changes
        return next((change.after for change in changes if change.metric == metric), None)

    @property
    def worsened(self) -> list[Change]:
        """The scores that are clearly worse on all rows, or else on the latest."""
        # The gain is paired by row, so it shows a rise that the scores' own intervals hide.
        harmed = self.gain.metric if self.gain and self.gain.shows_harm else None
        worse = [change for change in self.changes if change.worse or change.metric == harmed]
        return worse or [change for change in self.latest if change.worse]


@dataclass(frozen=True)
class Story:
    """`held_out` says which rows the trials used. `notices` were also given as warnings.

    `guarantee` states the promise of coverage, or why there is none. The repair has `failed` if the
    held-out rows refute its coverage. If they do not, the promise may still be `withheld`.
    `last_time` is the time of the last fitted row, written as a table could hold it.
    """

    accounts: tuple[Account, ...]
    trials: tuple[Trial, ...]
    held_out: str
    guarantee: str
    notices: tuple[str, ...]
    withheld: bool = False
    failed: bool = False
    last_time: str | None = None

    # These are not saved. The first repeats those of the `notices` that are about unused rows.
    unused_row_notices: tuple[str, ...] = field(default=(), compare=False)
    # Given where so many rows lack an outcome or a forecast that they could overturn the promise.
    missing_warning: str = field(default="", compare=False)
    guarantee_repeats_missing_warning: bool = field(default=False, compare=False)

    @property
    def no_promise(self) -> bool:
        return self.failed or self.withheld

    def without_slice_conditions(self) -> "Story":
        """Without the slices' conditions, since a saved file must not show features' labels."""
        trials = []
        for trial in self.trials:
            slices = (replace(part, where=_UNNAMED_SLICE) for part in trial.slices)
            findings = (finding.without_slice_conditions() for finding in trial.findings)
            trials.append(replace(trial, slices=tuple(slices), findings=tuple(findings)))
        return replace(self, trials=tuple(trials))


class CoverageShortfall(NamedTuple):
    """A coverage on held-out rows that is too low for chance. `group` is None for all rows."""

    model: str | None
    output: str | None
    group: tuple[str | None, ...] | None
    coverage: float


@dataclass(frozen=True)
class HoldoutAudit:
    """One forecaster's audits, before and out of fold. They are not saved.

    `after` is of the repaired probabilities or interval, and `distribution` of a number's repaired
    quantiles. Each is None where there is nothing to audit: a point forecast before its repair, or
    an infinite interval after it. With a time, `latest` is as `after`, but of the latest rows under
    a repair of the earlier ones.
    """

    model: str | None
    before: Audit | None
    after: Audit | None
    distribution: Audit | None
    trials: tuple[Trial, ...]
    shortfalls: tuple[CoverageShortfall, ...] = ()
    latest: Audit | None = None
