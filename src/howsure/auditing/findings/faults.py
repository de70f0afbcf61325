"""What the checks can find, as typed data. `wording/faults.py` puts each into sentences.

A `Fault` is something wrong with a forecast. A `Doubt` is a reason why the rows allow no pass. A
claim is a stated quantile or central interval. A rate's subject is what it counts: outcomes that
meet a claim, or an event. A gap is an observed rate less the stated one, and the tolerance is the
largest gap that a pass allows. A slice is the rows that meet a condition on their features. A
stretch is a run of consecutive times.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from howsure.auditing.findings.readings import EpistemicReading
from howsure.common.text import Key, roughly
from howsure.forecasts.base import Claim, EventName
from howsure.stats.estimates import Metric
from howsure.stats.rates import Subject
from howsure.stats.reference import NoveltyComparison, ReferenceComparison
from howsure.stats.time.cycles import CycleName
from howsure.stats.verdict import MOST_GROWTH

MISCALIBRATION_CODES = (
    "certain-and-wrong",
    "overconfident",
    "underconfident",
    "biased",
    "reversed",
    "wrong-in-range",
    "wrong-in-slice",
    "changed-over-time",
    "misses-cluster",
)

Axis = Literal["center", "spread"]


class ObservedRate(NamedTuple):
    """How often the subject was stated to happen and did, with the margin of a 95% interval."""

    subject: Subject
    stated: float
    observed: float
    margin: float


@dataclass(frozen=True, kw_only=True)
class Fault:
    """It fails the forecast if `fail_survives` is over 0.

    That is the number of missing rows, for each row scored, that it would take to overturn it.
    """

    code: str
    fail_survives: float = 0.0

    of_one_period: ClassVar[bool] = False

    @property
    def fails(self) -> bool:
        return self.fail_survives > 0


# Calibration over all the rows.


@dataclass(frozen=True, kw_only=True)
class RateOff(Fault):
    """A rate that differs from the stated one: the general fault, under any code.

    An event's may be that within a range of `probabilities`. The `direction` of a number's bias is
    +1 where outcomes run higher than forecast.
    """

    rate: ObservedRate
    probabilities: tuple[float, float] | None = None
    direction: int = 0


@dataclass(frozen=True, kw_only=True)
class TailBreached(Fault):
    """A tail whose rate another fault gives already, with its breaches as a multiple."""

    code: str = "certain-and-wrong"
    rate: ObservedRate
    times_stated: float


@dataclass(frozen=True, kw_only=True)
class TailTooWide(Fault):
    code: str = "underconfident"
    rate: ObservedRate


@dataclass(frozen=True, kw_only=True)
class ThinTails(Fault):
    """An inner interval holds too many outcomes, and an outer one too few."""

    code: str = "overconfident"
    inner: ObservedRate
    outer: ObservedRate


@dataclass(frozen=True, kw_only=True)
class CertainMisses(Fault):
    """Probabilities of 0 or 1 that were wrong."""

    code: str = "certain-and-wrong"
    rows: int


@dataclass(frozen=True, kw_only=True)
class ZeroSpreadMissed(Fault):
    code: str = "certain-and-wrong"


@dataclass(frozen=True, kw_only=True)
class TooManyFarMisses(Fault):
    """`how_far` is the kind of forecast's own definition of one."""

    code: str = "certain-and-wrong"
    rows: int
    share: float
    how_far: str


@dataclass(frozen=True, kw_only=True)
class ShortfallTooSmall(Fault):
    """`ratio` is the loss beyond the quantile over the stated loss."""

    code: str = "overconfident"
    ratio: Metric


@dataclass(frozen=True, kw_only=True)
class ReversedProbabilities(Fault):
    code: str = "reversed"
    subject: EventName
    skill_if_turned: float


@dataclass(frozen=True, kw_only=True)
class ReversedNumbers(Fault):
    code: str = "reversed"
    correlation: float


# Calibration in a part of the rows.


@dataclass(frozen=True, kw_only=True)
class ChangedOverTime(Fault):
    """The `latest` or the earliest `share` of the rows is off. `start` begins the later part."""

    code: str = "changed-over-time"
    rate: ObservedRate
    rate_elsewhere: float
    share: float
    latest: bool
    start: float

    of_one_period = True


@dataclass(frozen=True, kw_only=True)
class MissesCluster(Fault):
    """The rate is off in the `share` of the rows that follows a run of misses."""

    code: str = "misses-cluster"
    rate: ObservedRate
    rate_elsewhere: float
    share: float

    of_one_period = True


@dataclass(frozen=True, kw_only=True)
class WrongInRange(Fault):
    """`low` and `high` are the range's ends in few digits; empty where it is open."""

    code: str = "wrong-in-range"
    rate: ObservedRate
    axis: Axis
    low: str
    high: str
    of_ensemble: bool


@dataclass(frozen=True, kw_only=True)
class WrongInSlice(Fault):
    """`where` is the condition that selects the slice's `rows`."""

    code: str = "wrong-in-slice"
    rate: ObservedRate
    where: str
    rows: int
    other_slices: int


@dataclass(frozen=True, kw_only=True)
class WrongByCalendar(Fault):
    """In the `rows` at these positions of a cycle, counted from Sunday, midnight or January."""

    code: str = "wrong-in-slice"
    rate: ObservedRate
    cycle: CycleName
    values: tuple[int, ...]
    rows: int


# Beyond calibration.


@dataclass(frozen=True, kw_only=True)
class WorseThanBaseline(Fault):
    """`ratio` is its score over the baseline's."""

    code: str = "worse-than-baseline"
    ratio: Metric
    fail_survives: float = math.inf


@dataclass(frozen=True, kw_only=True)
class UninformativeSpread(Fault):
    """Where the spread is twice as wide, errors are `error_growth` times as large."""

    code: str = "spread-uninformative"
    error_growth: float


@dataclass(frozen=True, kw_only=True)
class NoSkill(Fault):
    """Against the baseline, or else a constant forecast."""

    code: str = "no-skill"
    skill: Metric


@dataclass(frozen=True, kw_only=True)
class ReplicatesIdentical(Fault):
    code: str = "replicates-identical"
    replicates: int
    distinct: int


@dataclass(frozen=True, kw_only=True)
class ReplicatesDisagree(Fault):
    """A `slight` disagreement matters only as the cause of overconfidence."""

    code: str = "replicates-disagree"
    reading: EpistemicReading
    slight: bool


@dataclass(frozen=True, kw_only=True)
class ReplicatesWrongTogether(Fault):
    code: str = "confidently-wrong"
    replicates: int


@dataclass(frozen=True, kw_only=True)
class OutOfReference(Fault):
    code: str = "out-of-reference"
    comparison: ReferenceComparison | NoveltyComparison


# Rows that were left out.


@dataclass(frozen=True, kw_only=True)
class RowsMissing(Fault):
    """Forecasts `without_outcome`, and rows with one that are `unscored`: a `share` of them all.

    They are `selective` if their forecasts differ from those of the rows that were scored.
    """

    without_outcome: int
    unscored: int
    share: float
    could_overturn: bool
    selective: bool


@dataclass(frozen=True, kw_only=True)
class GroupsMissingRows(Fault):
    """The missing rows of these groups could fail them."""

    code: str = "rows-skipped"
    groups: tuple[Key, ...]


@dataclass(frozen=True, kw_only=True)
class LacksBaselineCases(Fault):
    """It has no forecast for so many `cases`, a `share` of those that the named baseline has."""

    code: str = "rows-skipped"
    cases: int
    share: float


@dataclass(frozen=True, kw_only=True)
class CasesMismatched(Fault):
    """In so many `rows`, models differ on a case's outcome, and so may not share the case."""

    code: str = "rows-skipped"
    rows: int


@dataclass(frozen=True, kw_only=True)
class BreachesLackShortfall(Fault):
    """It is `selective` if breaches lack it significantly more often than other rows do."""

    code: str = "rows-skipped"
    rows: int
    selective: bool


# Why the rows allow no pass.


@dataclass(frozen=True, kw_only=True)
class Doubt(Fault):
    """`growth` is the factor by which the rows must grow to settle it, if more rows would.

    A `minor` doubt is reported only if there is no earlier one. It `leans` toward a fail if the
    estimate is past its limit, and is not put down to chance.
    """

    code: str = "thin-evidence"
    growth: float | None = None
    minor: bool = False
    leans: bool = False

    def rows_needed(self, rows: int) -> int | None:
        """Where there are so many now, rounded up. None if no likely number would settle it."""
        in_reach = self.growth is not None and self.growth < MOST_GROWTH - 1
        return roughly(rows * self.growth) if self.growth and in_reach else None


@dataclass(frozen=True, kw_only=True)
class TooFewUnits(Doubt):
    """They are stretches `of_time`, or else cases or clusters. `gap` is the largest seen."""

    units: int
    of_time: bool
    gap: float


@dataclass(frozen=True, kw_only=True)
class OutcomeNeverVaries(Doubt):
    """`event` is given where there are several."""

    event: EventName | None


@dataclass(frozen=True, kw_only=True)
class GapUndecided(Doubt):
    """`event` is given where there are several. A delay would settle it if its errors were taken
    to overlap in time, and it would pass or fail without that.
    """

    event: EventName | None
    gap: float
    upper_bound: float
    tolerance: float
    delay_would_settle: bool


@dataclass(frozen=True, kw_only=True)
class TailUndecided(Doubt):
    """Its rate of breaches could be `upper_bound`, and must be under a `multiple` of the stated."""

    claim: Claim
    upper_bound: float
    multiple: float


@dataclass(frozen=True, kw_only=True)
class OffAsRecorded(Doubt):
    """A claim that is off if the outcomes are exact counts, though not if they were rounded."""

    rate: ObservedRate


@dataclass(frozen=True, kw_only=True)
class ShortfallUndecided(Doubt):
    pass


@dataclass(frozen=True, kw_only=True)
class PartUndecided(Doubt):
    """A part of the rows is off, perhaps by enough to fail."""

    minor: bool = True


@dataclass(frozen=True, kw_only=True)
class RangeUndecided(Doubt):
    tolerance: float
