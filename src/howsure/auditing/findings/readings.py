"""What the checks measure beside their metrics and faults. `wording/` puts each into sentences.

A leg is an index from 0 to 1 of one source of uncertainty: noise (aleatoric), disagreement between
runs (epistemic), or a shift from the reference data (distributional). A run is one training of a
model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from howsure.stats.reference import NoveltyComparison, ReferenceComparison

# Disagreement is four times the variance between replicates. At this much, they differ from their
# mean by 10 points, as a root mean square.
HIGH_DISAGREEMENT = 0.04
# The share of a run's squared error that averaging must remove to matter. On a coin, it is about
# that disagreement. A lower share would send more users after a small gain.
WORTHWHILE_GAIN = 0.04


class SampleSize(NamedTuple):
    """How much evidence some rows are. A case is one event, which several rows may forecast.

    `units` is the fewest of the cases, the clusters and the independent `stretches` of time.
    `effective_rows` is the number of independent cases that would be as precise. The calibration
    `drifts` if it varies over time more than dependent outcomes explain.
    """

    rows: int
    cases: int
    clusters: int | None
    stretches: int | None
    units: int
    effective_rows: int
    drifts: bool


class WhatIsShown(NamedTuple):
    """What the rows show, whatever the verdict. The first two are infinite where they show nothing.

    The rates pass at a tolerance of `passes_at` or more. No gap between an observed and a stated
    rate is over the `gap_bound`, at 95%. It `leans` if it is probably miscalibrated.
    """

    passes_at: float = 0.0
    gap_bound: float = 0.0
    leans: bool = False
    standard_error: float = 0.0  # the largest, of the gaps over all the rows that a pass needs

    @classmethod
    def of_all(cls, several: Sequence["WhatIsShown"]) -> "WhatIsShown":
        return cls(*map(max, zip(*several, strict=True)))


class ErrorSize(NamedTuple):
    """The mean of outcome − centre, and its root mean square over that of the stated spread."""

    mean: float
    times_spread: float


@dataclass(frozen=True)
class LegReading:
    """One of the three legs of uncertainty."""

    name: ClassVar[str]


@dataclass(frozen=True)
class AleatoricReading(LegReading):
    """`left` is the leg's value less what the forecaster's discrimination explains."""

    value: float
    left: float
    mostly_explained: bool

    name = "aleatoric"


@dataclass(frozen=True)
class UnexplainedReading(LegReading):
    """The aleatoric leg of a number: the squared error of the runs' mean, over its variance."""

    error_ratio: float

    name = "aleatoric"

    @property
    def value(self) -> float:
        return min(self.error_ratio, 1.0)


class Averaging(NamedTuple):
    """The mean squared errors of one run and of the runs' mean. Of probabilities: Brier scores."""

    error_of_run: float
    error_of_mean: float
    of_number: bool


@dataclass(frozen=True)
class EpistemicReading(LegReading):
    """So many `runs`, of which some are `distinct`, were compared on so many `cases`.

    On those, the `variance` between the runs is a `share` of one run's squared error: the share
    that averaging them removes. `averaging` is measured on all the rows.
    """

    value: float
    share: float
    variance: float
    runs: int
    distinct: int
    cases: int
    averaging: Averaging
    of_event: bool

    name = "epistemic"

    @property
    def matters(self) -> bool:
        """Whether the runs disagree by enough to act on."""
        far_apart = self.of_event and 4 * self.variance >= HIGH_DISAGREEMENT
        return far_apart or self.share >= WORTHWHILE_GAIN


@dataclass(frozen=True)
class DistributionalReading(LegReading):
    """There is no `comparison` where either side has too few rows."""

    comparison: ReferenceComparison | NoveltyComparison | None

    name = "distributional"
