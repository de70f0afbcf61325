"""What the two ways of checking calibration, for probabilities and for numbers, have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from howsure.auditing.pictures import Pictures, Timeline
from howsure.auditing.plan import Plan
from howsure.forecasts.base import Forecast
from howsure.maths.types import Bools, Floats
from howsure.stats.change_points import ChangePoint
from howsure.stats.estimates import Estimate, Evidence, Metric
from howsure.stats.summary import Sums, ratio
from howsure.stats.units import Units
from howsure.stats.verdict import Gaps

Kind = TypeVar("Kind", bound=Forecast)


class Fault(NamedTuple):
    """A finding before it has its remedy."""

    code: str
    message: str
    repairable: bool = False  # for a code that a repair usually does not help


class Criteria(NamedTuple):
    """What a stratum is held to: the tolerance, and its share of the false alarms."""

    tolerance: float
    risk: float


class Reading(ABC):
    """The calibration of every stratum of one track, read from its summary."""

    evidence: Evidence
    gaps: Gaps
    effective_rows: Floats
    # Strata whose errors move together for some other reason than dependent outcomes.
    drifts: Bools | None = None
    # The least inflation for a share of misses that is smaller than stated.
    calm: Floats | None = None
    # Strata that fail for a fault in few rows, which the gap would dilute.
    fails_locally: Bools

    # One for each probe, where there is a time.
    breaks: tuple[ChangePoint, ...] = ()

    @abstractmethod
    def break_fault(self, stratum: int, probe: int, broken: ChangePoint) -> Fault: ...

    def subject_of(self, check: int) -> str:
        """Words that tell which event a check is about, where there are several."""
        return ""

    @abstractmethod
    def metrics(self, stratum: int) -> dict[str, Metric]: ...

    @abstractmethod
    def faults(self, stratum: int) -> list[Fault]: ...

    def hides_skill(self, stratum: int) -> bool:
        """Whether the forecasts tell outcomes apart, so that a repair could give them skill."""
        return False

    @abstractmethod
    def pictures(self, stratum: int, plan: Plan) -> Pictures: ...

    @property
    def dependent(self) -> bool:
        return self.evidence.timed or ("cluster", "units") in self.evidence.counted


@dataclass(frozen=True)
class Lens(ABC, Generic[Kind]):
    """Two passes over the rows, then a reading. `blank` is a forecast of the kind, with no rows."""

    blank: Kind

    @abstractmethod
    def background(self, forecast: Kind, outcome: Floats, units: Units) -> Sums:
        """What the second pass must know first, such as the constant forecast."""

    @abstractmethod
    def summarise(
        self, forecast: Kind, outcome: Floats, score: Floats, units: Units, background: Sums
    ) -> Sums: ...

    @abstractmethod
    def read(self, summary: Sums, background: Sums, criteria: Criteria) -> Reading: ...


def skill_metrics(relative: Estimate, correction: Floats | float = 1.0) -> list[Metric | None]:
    """1 − score / the constant forecast's score, from an estimate of that ratio."""
    value, error = 1 - relative.value * correction, relative.error * correction
    value = np.where(np.isinf(value), np.nan, value)  # an open interval's score is infinite
    return Estimate(value, error, relative.df, relative.inflation, relative.cases).metrics(most=1.0)


def timeline(
    subject: str, plan: Plan, counted: Sums, stratum: int, stated: Floats, excess: Floats
) -> Timeline | None:
    """From one stratum's block totals of the stated rate, and of the observed less the stated."""
    if plan.clock is None:
        return None
    weight = counted["blocks"][stratum]
    used = weight > 0
    start, end = plan.clock.spans()
    rate = stated[used] / weight[used]
    cases = weight[used] * counted["weight"][stratum] / counted["case", "ww"][stratum]
    margin = 1.96 * np.sqrt(ratio(np.maximum(rate * (1 - rate), 0), cases))
    observed = rate + excess[used] / weight[used]
    return Timeline(subject, plan.calendar, start[used], end[used], rate, observed, margin)
