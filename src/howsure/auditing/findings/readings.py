"""What the checks measure beside their metrics and faults. `wording/` puts each into sentences."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from howsure.stats.reference import ReferenceComparison

# Disagreement is four times the variance between replicates. At this much, they differ from their
# mean by 10 points, as a root mean square.
HIGH_DISAGREEMENT = 0.04


class SampleSize(NamedTuple):
    """How much evidence some rows are. A case is one event, which several rows may forecast.

    `units` is the fewest of the cases, the clusters and the `blocks` of time. `effective_rows` is
    the number of independent cases that would be as precise. The calibration `drifts` if it varies
    between blocks more than dependent outcomes explain.
    """

    rows: int
    cases: int
    clusters: int | None
    blocks: int | None
    units: int
    effective_rows: int
    drifts: bool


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
class EpistemicReading(LegReading):
    """So many `replicates`, of which some are `distinct`, were compared on so many `cases`."""

    value: float
    disagreement: float
    replicates: int
    distinct: int
    cases: int

    name = "epistemic"


@dataclass(frozen=True)
class DistributionalReading(LegReading):
    """There is no `comparison` where either side has under two points."""

    comparison: ReferenceComparison | None

    name = "distributional"
