"""The calibration slope, the calibration intercept, and observed over expected. None decides.

With x the log odds of the stated probability p, and y the 0/1 outcome:

- the slope is b in the logistic regression logit P(y) = a + b × x;
- the intercept is a in logit P(y) = a + x, which is also called calibration in the large;
- observed over expected is Σy / Σp.

A regression takes many passes over the rows, and an audit has two. So the first makes a histogram
of x, on which both regressions are fitted. The second takes one Newton step from there on the rows
themselves. That step is a ratio of sums, Σ score / Σ information, whose cluster-robust standard
error is the sandwich one of the coefficient.

A stratum is one model's rows, in the whole table or in one group. `prepare` is the first pass over
a batch of rows (`Cases`), `summarise` is the second, and `test` gets their sums over all batches.
`Units` gives each stratum's weighted `totals`. A `Term` is a numerator and a denominator for each
row, and `variance.ratio` estimates the ratio of their sums, with its standard error.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.notes import Note, SlopeWithoutCertainMisses
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.forecasts.binary import Binary
from howsure.maths.regression.by_stratum import StratifiedRows, logistic_by_stratum
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Estimate, Metric
from howsure.stats.sums import Additive, Extremes, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units

# More bins put the first fit nearer to the exact one, and take more memory for each stratum.
_FEWEST_BINS, _MOST_BINS, _BINS_IN_ALL = 32, 2048, 2**16
_LEAST_OVERLAP = 1e-6  # of log odds: any less between events and other rows is rounding error
# A Newton step leaves an error of about its square. After a longer one, no figure is given.
_LONGEST_LAST_STEP = 0.05


class _LogOdds(NamedTuple):
    """Each row's, with 0 in place of an infinite one. `finite` is None where all are."""

    values: Floats
    finite: Bools | None

    @classmethod
    def of(cls, cases: Cases) -> Self:
        values = cases.forecast.as_kind(Binary).log_odds
        finite = np.isfinite(values)
        return cls(values, None) if finite.all() else cls(np.where(finite, values, 0), finite)


class _SlopeFit(NamedTuple):
    """By stratum: logit P(y) = `level` + `gradient` × z, where z = (x − `center`) / `scale`.

    Weighted by the fit's own variances, z has a mean of 0 and a variance of 1. So the Newton step
    of the gradient does not depend on that of the level.
    """

    level: Floats
    gradient: Floats
    center: Floats
    scale: Floats


@dataclass(frozen=True, eq=False)
class _Histogram(Additive):
    """The totals of the weight, of x and of x², shaped (strata, outcomes, bins), where x is finite.

    `extremes` are the least and the most x, for each stratum and outcome. `certain_misses` counts
    the rows that stated 0 or 1 and were wrong.
    """

    weight: Floats
    total: Floats
    squares: Floats
    extremes: Extremes
    certain_misses: int

    @classmethod
    def of(cls, units: Units, cases: Cases, bins: int) -> Self:
        """The bins are even in x / (4 + |x|), so they are finest at an even chance."""
        (x, finite), outcome = _LogOdds.of(cases), cases.outcome.astype(np.intp)
        position = (x / (4 + np.abs(x)) + 1) * (bins / 2)
        cell = outcome * bins + np.minimum(position.astype(np.intp), bins - 1)
        counted = None if finite is None else finite.astype(np.float64)
        weight, total, squares = (
            units.totals(values, cell, 2 * bins).reshape(-1, 2, bins)
            for values in (counted, x, x**2)
        )
        kept, missed = slice(None) if finite is None else finite, 0
        if finite is not None:
            missed = int((cases.forecast.as_kind(Binary).prob[~finite] != outcome[~finite]).sum())
        extremes = Extremes.of((2 * units.stratum + outcome)[kept], x[kept], 2 * units.size)
        return cls(weight, total, squares, extremes, missed)

    @property
    def has_both_outcomes(self) -> Bools:
        return np.asarray((self.weight.sum(axis=2) > 0).all(axis=1))

    @property
    def outcomes_overlap(self) -> Bools:
        """Otherwise some threshold on x separates them, and the slope is infinite."""
        least, most = self.extremes.least.reshape(-1, 2), self.extremes.most.reshape(-1, 2)
        return np.asarray((most - least[:, ::-1] > _LEAST_OVERLAP).all(axis=1))

    def _rows(self, strata: Bools) -> tuple[StratifiedRows, Floats]:
        """Weighted rows to fit a regression on, in place of these strata's bins; and their x.

        Each bin gives two, at its mean ± its sd, which keeps its mean and variance.
        """
        cells = np.nonzero((self.weight > 0) & strata[:, None, None])
        weight = self.weight[cells]
        mean = self.total[cells] / weight
        sd = np.sqrt(np.maximum(self.squares[cells] / weight - mean**2, 0))
        stratum, outcome = np.tile(cells[0], 2), np.tile(cells[1], 2).astype(np.float64)
        rows = StratifiedRows(len(strata), stratum, outcome, np.tile(weight / 2, 2))
        return rows, np.concatenate([mean - sd, mean + sd])

    @cached_property
    def intercept(self) -> Floats:
        rows, x = self._rows(self.has_both_outcomes)
        return np.asarray(logistic_by_stratum(rows, np.ones((1, len(x))), offset=x)[0])

    @cached_property
    def slope(self) -> _SlopeFit:
        """The logistic regression of the outcome on x, fitted to each stratum's histogram.

        It is then restated for the z that `_SlopeFit` describes, ready for the last Newton step.
        """
        rows, x = self._rows(self.outcomes_overlap)
        center, scale = _mean_and_sd(rows, x)
        z = (x - center[rows.stratum]) / scale[rows.stratum]
        level, gradient = logistic_by_stratum(rows, np.array([np.ones(len(z)), z]), offset=0.0)
        prob = expit(level[rows.stratum] + gradient[rows.stratum] * z)
        mean, sd = _mean_and_sd(rows._replace(weights=rows.weights * prob * (1 - prob)), z)
        return _SlopeFit(level + gradient * mean, gradient * sd, center + scale * mean, scale * sd)


def _mean_and_sd(rows: StratifiedRows, values: Floats) -> tuple[Floats, Floats]:
    """Each stratum's weighted mean and sd. An sd of 0 is given as 1, so that it can divide."""
    weight = rows.totals(np.ones(len(values)))
    mean = ratio(rows.totals(values), weight)
    variance = ratio(rows.totals((values - mean[rows.stratum]) ** 2), weight)
    return mean, np.sqrt(np.where(variance > 0, variance, 1))


@dataclass(frozen=True, eq=False)
class _SlopeSums(Additive):
    slope_step: TermSums
    intercept_step: TermSums
    observed_over_expected: TermSums


class SlopeAndIntercept(Check[_Histogram, _SlopeSums]):
    """A row that states 0 or 1 has no log odds, and counts only in observed over expected."""

    needs = Ability.EVENT

    def prepare(self, cases: Cases, units: Units) -> _Histogram:
        """The histogram of the log odds x, for each stratum and outcome."""
        bins = _bin_count(units)
        if units.in_groups and _bin_count(units.in_groups) < bins:
            return _Histogram.of(units, cases, bins)
        return units.once(_Histogram.of, cases, bins)

    def summarise(
        self, cases: Cases, units: Units, prepared: _Histogram, overview: Overview
    ) -> _SlopeSums:
        """The sums for each regression's last Newton step, and for observed over expected.

        `prepared` holds the fits to the histogram, from which the steps start.
        """
        (x, finite), by_row = _LogOdds.of(cases), units.for_each_row
        fit, outcome = prepared.slope, cases.outcome
        z = x - by_row(fit.center)
        z /= by_row(fit.scale)
        log_odds = by_row(fit.gradient) * z
        log_odds += by_row(fit.level)
        return _SlopeSums(
            units.summarise(_newton_step(outcome, log_odds, z if finite is None else z * finite)),
            units.summarise(_newton_step(outcome, x + by_row(prepared.intercept), finite)),
            units.once(_observed_and_expected, cases),
        )

    def test(self, sums: _SlopeSums, prepared: _Histogram, estimates: Estimates) -> CheckResults:
        """The slope, intercept and observed over expected, with 95% intervals, where finite."""
        variance, fit = estimates.variance, prepared.slope
        slope_step, intercept_step = map(variance.ratio, (sums.slope_step, sums.intercept_step))
        by_name = {
            "calibration_slope": _stepped(
                fit.gradient, slope_step, prepared.outcomes_overlap, fit.scale[:, None]
            ),
            "calibration_intercept": _stepped(
                prepared.intercept, intercept_step, prepared.has_both_outcomes
            ),
            "observed_over_expected": _with_log_interval(
                variance.ratio(sums.observed_over_expected)
            ),
        }
        for stratum in estimates.strata:
            metrics = {name: metric for name, row in by_name.items() if (metric := row[stratum])}
            yield stratum, CheckResult(metrics=metrics)

    def notes(self, views: Sequence[tuple[_Histogram, Overview]]) -> Iterator[Note]:
        """A note of how many wrong forecasts of 0 or 1 the regressions had to leave out.

        A right one changes neither fit, but to leave out a wrong one flatters them. Each is counted
        in the whole table, and not again in its group.
        """
        whole = (histogram for histogram, overview in views if not overview.grouped)
        if missed := sum(h.certain_misses for h in whole if h.has_both_outcomes.any()):
            yield SlopeWithoutCertainMisses(missed)


def _bin_count(units: Units) -> int:
    return int(np.clip(_BINS_IN_ALL // units.size, _FEWEST_BINS, _MOST_BINS))


def _observed_and_expected(units: Units, cases: Cases) -> TermSums:
    return units.summarise(Term(cases.outcome, cases.forecast.as_kind(Binary).prob))


def _newton_step(outcome: Floats, log_odds: Floats, feature: Floats | Bools | None) -> Term:
    """Each row's numerator and denominator of the Newton step for one logistic coefficient.

    They are the score (y − μ) × feature and the information μ(1 − μ) × feature², where μ is the
    fitted probability. The information is also the score's variance if the model holds. A feature
    of None is 1 in every row.
    """
    with np.errstate(over="ignore"):  # several times faster than SciPy's expit
        fitted = np.exp(-log_odds)
    fitted += 1
    np.reciprocal(fitted, out=fitted)
    score, information = outcome - fitted, 1 - fitted
    information *= fitted
    if feature is not None:
        score *= feature
        information *= feature
        information *= feature
    return Term(score, information, null_variance=information)


def _stepped(
    start: Floats, step: Estimate, exists: Bools, scale: Floats | float = 1.0
) -> list[Metric | None]:
    """Each stratum's coefficient after the Newton step, over the `scale` of its feature.

    It has a 95% interval. It is None unless the fit `exists` and the step is short enough to trust.
    """
    converged = exists[:, None] & (np.abs(step.value) < _LONGEST_LAST_STEP)
    value = np.where(converged, start[:, None] + step.value, np.nan)
    return replace(step, value=value / scale, error=step.error / scale).metrics()


def _with_log_interval(estimate: Estimate) -> list[Metric | None]:
    """Each stratum's ratio r with its 95% interval r × exp(±margin / r), by the delta method.

    That is symmetric in logs, and so stays positive. A ratio of 0 gets no interval.
    """
    metrics: list[Metric | None] = []
    for value, margin in zip(estimate.value[:, 0], estimate.margin()[:, 0], strict=True):
        with np.errstate(over="ignore"):
            factor = float(np.exp(ratio(margin, value, np.inf)))
        if math.isfinite(factor):
            metrics.append(Metric(float(value), float(value / factor), float(value * factor)))
        else:
            metrics.append(None if np.isnan(value) else Metric(float(value)))
    return metrics
