"""What the isotonic regression of the outcomes on the probabilities shows.

That is the reliability curve, the split of the Brier score (CORP: Dimitriadis, Gneiting and Jordan
2021) and the aleatoric leg: an index from 0 to 1 of the noise in the outcomes. The same totals show
how well the probabilities rank the rows, and whether they are reversed.

A stratum is one model's rows, in the whole table or, where the view is `grouped`, in one group.
Rows are pooled when those with equal probabilities are merged: `Pooled` has the probabilities
(`values`), each one's total `weights`, and the weight of its `events`. For classes, the event is
that the top class is right. `summarise` totals one batch of rows (`Cases`), with `Units` giving
each stratum's weighted `totals`, and `test` gets the sums over all batches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import ReversedProbabilities
from howsure.auditing.findings.notes import Note, PooledIntoBins
from howsure.auditing.findings.readings import AleatoricReading
from howsure.auditing.pictures import Pictures, Reliability
from howsure.data.cases import Cases, rows_where
from howsure.forecasts.base import Ability
from howsure.maths.binary.isotonic import Steps, corp_split, isotonic_steps
from howsure.maths.binary.pooling import Pooled, coarsened
from howsure.maths.binary.ranking import aurc, auroc, error_curve, errors_by_confidence
from howsure.maths.legs import aleatoric_leg
from howsure.maths.scores import probability_bins
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric, wilson_metric
from howsure.stats.rates import Rate
from howsure.stats.sums import Additive, KeyedSums, ManyCells
from howsure.stats.units import Units

# The exact curve holds every distinct forecast, which a worker should not send back.
EXACT_ROWS = 2_000_000
EXACT_ROWS_ON_A_CLUSTER = 100_000
_FEWEST_BINS, _MOST_BINS, _BINS_IN_ALL = 256, 2**16, 2**21  # past those rows
_ECE_BINS = 10
_CELLS_DRAWN = 200


@dataclass(frozen=True, eq=False)
class _PooledSums(Additive):
    """The weight and the events at each distinct forecast; or, for large strata, in fine bins."""

    exact: KeyedSums | None
    binned_weights: ManyCells | None
    binned_events: ManyCells | None


@dataclass(frozen=True, eq=False)
class _DecompositionSums(Additive):
    excess_by_tenth: Floats
    outcome: Floats
    brier: Floats
    pooled: _PooledSums | None = None

    @classmethod
    def of(cls, units: Units, cases: Cases) -> Self:
        _, rate = cases.leading_event
        tenth = probability_bins(np.asarray(rate.stated), _ECE_BINS)
        return cls(
            excess_by_tenth=units.totals(rate.least - rate.stated, tenth, _ECE_BINS),
            outcome=units.totals(cases.outcome),
            brier=units.totals(cases.scores["brier"].values),
        )


class Decomposition(Check[None, _DecompositionSums]):
    needs = Ability.PROBABILITIES

    @property
    def _exact_rows(self) -> int:
        return EXACT_ROWS_ON_A_CLUSTER if self.plan.remote else EXACT_ROWS

    def summarise(
        self, cases: Cases, units: Units, prepared: None, overview: Overview
    ) -> _DecompositionSums:
        """The totals for the expected calibration error, the Brier score and the isotonic fit."""
        pooled = _pool(cases.leading_event[1], units, *_binning(overview.rows, self._exact_rows))
        return replace(units.once(_DecompositionSums.of, cases), pooled=pooled)

    def test(self, sums: _DecompositionSums, prepared: None, estimates: Estimates) -> CheckResults:
        """Each stratum's expected calibration error, ranking, Brier split and reliability curve.

        The probabilities are reported as reversed if they are shown to be miscalibrated, correlate
        negatively with the outcome, and would score better as 1 − p.
        """
        schema, events, drawn = self.plan.schema, estimates.events, not estimates.view.grouped
        two_outcomes = schema.blank().as_probabilities.classes == 2
        assert sums.pooled is not None
        pools = _Pools(sums.pooled, len(estimates.counts.rows))
        for stratum in estimates.strata:
            pooled, weight = pools[stratum], float(estimates.counts.weight[stratum, 0])
            ece = float(np.abs(sums.excess_by_tenth[stratum]).sum() / weight)
            yield stratum, CheckResult(metrics={"ece": Metric(ece)})
            if two_outcomes and events.miscalibrated[stratum] and events.correlation(stratum) < 0:
                skill = _skill_if_turned(pooled, float(sums.outcome[stratum, 0] / weight))
                if skill is not None:
                    fault = ReversedProbabilities(subject=events.names[-1], skill_if_turned=skill)
                    yield stratum, CheckResult(faults=[fault])
            yield stratum, _ranking(pooled, stratum, estimates)
            if not (drawn or schema.can(Ability.EVENT)):
                continue
            steps = isotonic_steps(pooled)
            if schema.can(Ability.EVENT):
                yield stratum, _brier_split(steps, float(sums.brier[stratum, 0] / weight))
            if drawn:
                rows = estimates.effective_rows(stratum)
                curve = Reliability(str(events.names[0]), steps, _cells_to_draw(pooled), rows)
                yield stratum, CheckResult(pictures=Pictures(reliability=curve))

    def notes(self, views: Sequence[tuple[None, Overview]]) -> Iterator[Note]:
        """A note if the table was so large that probabilities were pooled into bins."""
        binnings = (_binning(overview.rows, self._exact_rows) for _, overview in views)
        if counts := [bins for binned, bins in binnings if binned.any()]:
            yield PooledIntoBins(self._exact_rows, min(counts))


def _ranking(pooled: Pooled, stratum: int, estimates: Estimates) -> CheckResult:
    """How well the probabilities rank the rows: the AUROC and the AURC, with 95% intervals.

    The AURC is the area under the risk-coverage curve: the error rate among the most confident
    rows, against their share. The intervals use the effective sample size, and take their degrees
    of freedom from the count of independent `units`.
    """
    rows, units = estimates.effective_rows(stratum), int(estimates.variance.units[stratum])
    cells, metrics = coarsened(pooled), {}
    if (area_and_variance := auroc(pooled, cells)) is not None:
        event_rate = float(cells.events.sum() / cells.weights.sum())
        metrics["auroc"] = wilson_metric(*area_and_variance, rows, units, event_rate)
    errors = errors_by_confidence(cells, estimates.plan.schema.two_sided)
    metrics["aurc"] = wilson_metric(*aurc(errors), rows, units)
    pictures = None if estimates.view.grouped else Pictures(error=error_curve(errors))
    return CheckResult(metrics, pictures=pictures)


def _brier_split(steps: Steps, brier: float) -> CheckResult:
    """Brier score = miscalibration − discrimination + uncertainty.

    Uncertainty is the score of the base rate, and discrimination the variance of the isotonic fit.

    The aleatoric leg is 4 × uncertainty, and what is `left` of it is what discrimination does not
    explain.
    """
    split = corp_split(brier, steps)
    leg = AleatoricReading(
        value=aleatoric_leg(steps.base_rate),
        left=max(4 * (split.uncertainty - split.discrimination), 0.0),
        mostly_explained=brier < split.uncertainty / 2,
    )
    metrics = {
        "miscalibration": Metric(split.miscalibration),
        "discrimination": Metric(split.discrimination),
        "uncertainty": Metric(split.uncertainty),
        leg.name: Metric(leg.value),
    }
    return CheckResult(metrics, legs=[leg])


def _skill_if_turned(pooled: Pooled, base_rate: float) -> float | None:
    """The Brier skill of 1 − p, if that scores better than p."""
    prob, events, others = pooled.values, pooled.events, pooled.weights - pooled.events
    turned = events @ prob**2 + others @ (1 - prob) ** 2
    if turned >= events @ (1 - prob) ** 2 + others @ prob**2:
        return None
    return float(1 - turned / pooled.weights.sum() / (base_rate * (1 - base_rate)))


def _cells_to_draw(pooled: Pooled) -> Pooled:
    """Merge neighbouring probabilities into at most 200 bins, each at its mean, to draw.

    They are cut half by weight and half by value, so that crowded and sparse ranges both show.
    """
    values, weights = pooled.values, pooled.weights
    position = np.cumsum(weights) / weights.sum() + values
    cell = np.minimum((position * _CELLS_DRAWN / 2).astype(np.intp), _CELLS_DRAWN - 1)
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    weight, stated, events = (
        np.add.reduceat(column, starts) for column in (weights, weights * values, pooled.events)
    )
    return Pooled(np.clip(stated / weight, 0, 1), weight, events)


def _binning(rows: Floats, exact_rows: int) -> tuple[Bools, int]:
    """Which strata are pooled into bins rather than by distinct forecast, and into how many."""
    bins = int(np.clip(_BINS_IN_ALL // len(rows), _FEWEST_BINS, _MOST_BINS))
    return (rows > bins) & (rows.sum() > exact_rows), bins


def _pool(event: Rate, units: Units, binned: Bools, bins: int) -> _PooledSums:
    """Total the weight and the events at each distinct probability, or by bin in `binned` strata.

    Bins bound the memory. They are even in the arcsine of √p, so they are finest near 0 and 1.

    They change only miscalibration, discrimination, the ranking and the reliability curve. The
    first two fall by the same amount: at most a quarter of the largest share of the rows in a bin
    that holds different probabilities, which is 6e-6 for evenly spread ones.
    """
    prob, events = np.asarray(event.stated), units.weighted(event.least)
    by_forecast = binned_weights = binned_events = None
    if binned.any():
        first_cells = units.for_each_row(np.arange(0.5, units.size * bins, bins))  # 0.5 rounds
        cell = (event.arcsine * ((bins - 1) * 2 / np.pi) + first_cells).astype(np.intp)
        binned_weights = ManyCells(units.size * bins, ((cell, units.weights),))
        binned_events = ManyCells(units.size * bins, ((cell, events),))
    if not binned.all():
        rows = rows_where(~binned.take(units.stratum))
        # Adding 0 turns −0 into 0, which would otherwise be a key of its own.
        frame = pl.DataFrame(
            {
                "stratum": units.stratum[rows],
                "prob": prob[rows] + 0.0,
                "weight": units.weighted(np.ones(len(prob)))[rows],
                "events": events[rows],
            }
        )
        by_forecast = KeyedSums.of(frame, ["stratum", "prob"], weight="sum", events="sum")
    return _PooledSums(by_forecast, binned_weights, binned_events)


class _Pools:
    """The pooled forecasts of each of `size` strata."""

    def __init__(self, sums: _PooledSums, size: int) -> None:
        self._strata, self._exact = np.empty(0), []
        if sums.exact is not None:
            self._strata, *self._exact = (column.to_numpy() for column in sums.exact.frame())
        binned = filter(None, (sums.binned_weights, sums.binned_events))
        self._binned = [cells.whole().reshape(size, -1) for cells in binned]

    def __getitem__(self, stratum: int) -> Pooled:
        """By distinct forecast; or, for a stratum that was binned, at the bins' centres."""
        start, stop = np.searchsorted(self._strata, [stratum, stratum + 1])
        if stop > start:
            return Pooled(*(column[start:stop] for column in self._exact))
        weights, events = (totals[stratum] for totals in self._binned)
        used = np.flatnonzero(weights)
        centres = np.sin(used * np.pi / 2 / (len(weights) - 1)) ** 2
        return Pooled(centres, weights[used], events[used])
