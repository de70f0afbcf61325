"""The sums and the estimates that all checks share.

A track is one forecaster's columns for one output, and a stack is tracks that are summed together.
A stratum is one track's rows of one model: all of them, or those of one group. A claim is a stated
quantile or central interval. A gap is an observed rate less the stated one. A moment is one time
stamp, or a few neighbouring ones. The overlap is for how many blocks of time errors stay
correlated. Independent units are cases (events, which several rows may forecast), clusters or
stretches of time, whichever are fewest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.estimates.calibration import Calibration
from howsure.auditing.estimates.claims import ClaimCalibration, ClaimSums
from howsure.auditing.estimates.event_sums import EventAverages, EventSums
from howsure.auditing.estimates.events import EventCalibration
from howsure.auditing.estimates.history import History, TimeSums
from howsure.auditing.findings.readings import SampleSize
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.data.reference import ReferenceRows
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats
from howsure.stats.sums import Additive
from howsure.stats.terms import UnitCounts
from howsure.stats.units import Units
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import Criteria


class View(NamedTuple):
    """A stack of tracks, with its rows cut into strata by model, and perhaps by group."""

    tracks: tuple[int, ...]
    grouped: bool


@dataclass(frozen=True, eq=False)
class Overview(Additive):
    """From the first pass: each stratum's rows, and how many forecasts lack some values."""

    rows: Floats
    incomplete_rows: int
    event_averages: EventAverages | None
    grouped_batches: int

    @classmethod
    def of(cls, cases: Cases, units: Units, grouped: bool) -> Self:
        is_of_events = cases.schema.can(Ability.PROBABILITIES)
        averages = EventAverages.of(cases, units, grouped) if is_of_events else None
        return cls(units.count_rows(), int((~cases.forecast.present).sum()), averages, int(grouped))

    @property
    def grouped(self) -> bool:
        return self.grouped_batches > 0

    @property
    def incomplete(self) -> bool:
        return self.incomplete_rows > 0


@dataclass(frozen=True, eq=False)
class SharedSums(Additive):
    """From the second pass. There are sums of `events` or of `claims`, as the forecast states."""

    counts: UnitCounts
    events: EventSums | None
    claims: ClaimSums | None
    time: TimeSums | None

    @classmethod
    def of(cls, cases: Cases, units: Units, overview: Overview) -> Self:
        """One batch's counts, its stated and observed rates, and with a time those by moment."""
        averages, events, claims, time = overview.event_averages, None, None, None
        if averages is None:
            claims = units.once(ClaimSums.of, cases, overview.incomplete)
        else:
            events = EventSums.of(cases, units, averages)
        if units.moment is not None:
            time = TimeSums.of(cases, units, overview.incomplete, averages)
        return cls(units.once(Units.count), events, claims, time)


@dataclass(frozen=True, eq=False)
class Estimates:
    """What every check of one view may build on. There is a `history` where there is a time."""

    plan: Plan
    view: View
    criteria: Criteria
    calibration: Calibration
    history: History | None = None
    reference: ReferenceRows | None = None

    @classmethod
    def of(
        cls,
        sums: SharedSums,
        overview: Overview,
        plan: Plan,
        view: View,
        criteria: Criteria,
        reference: ReferenceRows | None,
    ) -> Self:
        """Estimate the calibration gaps, with standard errors that allow for the errors' overlap.

        Where the level is `joint`, for all of a row's outputs at once, one output may cover more
        than it without fault.
        """
        history = History(sums.time, sums.counts, plan, view.grouped) if sums.time else None
        variance = ClusterRobustVariance.of(sums.counts)
        coverage_overlap = variance.overlap
        if history:
            overlap, coverage_overlap = history.overlap
            variance = ClusterRobustVariance(sums.counts, overlap, history.independent)
        calibration: Calibration
        if sums.events is not None:
            assert overview.event_averages is not None
            calibration = EventCalibration(
                sums.events, variance, criteria, overview.event_averages.deciles
            )
        else:
            assert sums.claims is not None
            at_least = plan.schema.joint
            calibration = ClaimCalibration(
                sums.claims, variance, criteria, coverage_overlap, at_least
            )
        return cls(plan, view, criteria, calibration, history, reference)

    @property
    def events(self) -> EventCalibration:
        assert isinstance(self.calibration, EventCalibration)
        return self.calibration

    @property
    def claims(self) -> ClaimCalibration:
        assert isinstance(self.calibration, ClaimCalibration)
        return self.calibration

    @property
    def counts(self) -> UnitCounts:
        return self.variance.counts

    @property
    def variance(self) -> ClusterRobustVariance:
        """For a rate that the forecast states."""
        return self.calibration.variance

    @cached_property
    def settled_without_overlap(self) -> Bools:
        """The strata that would pass or fail, were their estimated overlap known to be 0.

        For those, a stated --delay could give a verdict, since it replaces the estimate.
        """
        estimated = (self.variance.overlap > 0) & (self.plan.delay is None)
        if self.view.grouped or not estimated.any():
            return np.zeros(len(estimated), dtype=bool)
        variance = self.variance.with_overlap(np.zeros(len(estimated)))
        gaps = self.calibration.with_variance(variance).gaps
        return np.asarray(estimated & (gaps.passes | gaps.fails))

    @cached_property
    def strata(self) -> list[int]:
        """Those that have rows."""
        return [int(stratum) for stratum in np.flatnonzero(self.counts.rows)]

    @cached_property
    def judged_strata(self) -> list[int]:
        """Those that have enough independent units for a verdict."""
        return [stratum for stratum in self.strata if self.calibration.has_enough_units[stratum]]

    def sample_size(self, stratum: int) -> SampleSize:
        drifts = self.calibration.drifts is not None and bool(self.calibration.drifts[stratum])
        return sample_size(self.variance, stratum, self.effective_rows(stratum), drifts)

    def effective_rows(self, stratum: int) -> int:
        return round(float(self.calibration.effective_rows[stratum]))


def sample_size(
    variance: ClusterRobustVariance, stratum: int, effective_rows: int, drifts: bool = False
) -> SampleSize:
    """One stratum's counts of rows and of independent units."""
    counts, clusters = variance.counts, variance.counts.units.get("cluster")
    return SampleSize(
        rows=int(counts.rows[stratum]),
        cases=int(counts.cases[stratum]),
        clusters=None if clusters is None else int(clusters[stratum]),
        stretches=int(variance.stretches[stratum]) if variance.timed else None,
        units=int(variance.units[stratum]),
        effective_rows=effective_rows,
        drifts=drifts,
    )
