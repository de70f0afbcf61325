"""Are the errors larger where the stated spread is, and does the centre follow the outcome?

The centre is a forecast's best guess, and its spread is on the scale of a standard deviation. An
error is outcome − centre. A stratum is one model's rows, in the whole table or in one group.
`prepare` and `summarise` are two passes over batches of rows (`Cases`), and `test` gets their sums.
`Units` gives each stratum's weighted `totals`. A `Term` is a numerator and a denominator for each
row, and `variance.ratio` estimates the ratio of their sums, with its standard error.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import Fault, ReversedNumbers, UninformativeSpread
from howsure.auditing.findings.readings import ErrorSize
from howsure.auditing.pictures import Pictures, SpreadAndError
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats
from howsure.stats.bins import value_bin
from howsure.stats.estimates import Estimate
from howsure.stats.sum_index import for_each_row
from howsure.stats.sums import Additive, Moments, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units
from howsure.stats.verdict import BEYOND_CHANCE

# The picture's bins hold equal shares of a log-normal spread.
_BINS = 8
_NORMAL_CUTS = ndtri((np.arange(1, _BINS) + 1e-3) / _BINS)


@dataclass(frozen=True, eq=False)
class _Averages(Additive):
    spread: Moments
    outcome: Floats
    absolute_error: Floats


@dataclass(frozen=True, eq=False)
class _SpreadSums(Additive):
    """The squares of errors and spreads are by bin of spread. `deviation` is outcome − its mean."""

    slope: TermSums
    squared_error: TermSums
    squared_spread: Floats
    error: Floats
    squared_deviation: Floats
    error_times_deviation: Floats


class Spread(Check[_Averages, _SpreadSums]):
    """The slope is that of a row's relative absolute error on its relative spread s.

    It is 1 for a sound spread, and 0 for one that says nothing. It is estimated with the bounded
    instrument (s − 1)/(s + 1), so that a few huge spreads do not decide it.
    """

    needs = Ability.NUMBER | Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> _Averages:
        """Each stratum's moments of the spread, and its totals of outcome and absolute error."""
        forecast = cases.forecast.as_numbers
        return _Averages(
            Moments.of(units.stratum, forecast.spread, units.weights, units.size),
            units.totals(cases.outcome),
            units.totals(np.abs(cases.outcome - forecast.center)),
        )

    def summarise(
        self, cases: Cases, units: Units, prepared: _Averages, overview: Overview
    ) -> _SpreadSums:
        """The sums for the slope, the picture, and the centre's correlation with the outcome.

        For the slope, spreads and absolute errors are taken relative to their stratum's means. For
        the picture, rows are binned by the standard score of their log spread, taken as normal.
        """

        def mean_of(totals: Floats) -> Floats:
            return for_each_row(ratio(totals[:, 0], prepared.spread.weight), units.stratum)

        forecast, stratum = cases.forecast.as_numbers, units.stratum
        error, deviation = (
            cases.outcome - forecast.center,
            cases.outcome - mean_of(prepared.outcome),
        )
        relative_spread = ratio(
            forecast.spread, for_each_row(prepared.spread.center(), stratum), 1.0
        )
        relative_error = ratio(np.abs(error), mean_of(prepared.absolute_error), 1.0)
        instrument = (relative_spread - 1) / (relative_spread + 1)
        slope = Term(instrument * (relative_error - 1), instrument * (relative_spread - 1))
        log_variance = for_each_row(_variance_of_log(prepared.spread), stratum)
        log_spread = np.log(np.maximum(relative_spread, 1e-300))
        z = ratio(log_spread + log_variance / 2, np.sqrt(log_variance))
        bins = value_bin(z, stratum, _NORMAL_CUTS[None])
        squared_error = Term(error**2, bins=bins, ranges=np.eye(_BINS))
        return _SpreadSums(
            slope=units.summarise(slope),
            squared_error=units.summarise(squared_error),
            squared_spread=units.totals(forecast.spread**2, bins, _BINS),
            error=units.totals(error),
            squared_deviation=units.totals(deviation**2),
            error_times_deviation=units.totals(error * deviation),
        )

    def test(self, sums: _SpreadSums, prepared: _Averages, estimates: Estimates) -> CheckResults:
        """Faults where the spread says little of the errors, or the centre runs the wrong way.

        A correlation within 3 standard errors of 0 counts as 0. `tracks_outcome` says that the
        forecast holds information for a repair to use: the correlation is positive, or it is 0 and
        the slope is clearly positive. `error_growth` is how many times as large errors are at twice
        the spread.
        """
        slope, weight = estimates.variance.ratio(sums.slope), estimates.counts.weight[:, 0]
        uninformative = self._uninformative(slope, prepared.spread, estimates)
        ranks_errors = slope.value[:, 0] > BEYOND_CHANCE * slope.error[:, 0]
        mean_error = ratio(sums.error[:, 0], weight)
        mean_square = ratio(sums.squared_error.value.sum(axis=(1, 2)), weight)
        correlation = _correlation(sums, weight, mean_error, mean_square)
        rows = np.round(estimates.calibration.effective_rows)
        correlation[~(np.abs(correlation) * np.sqrt(rows) > BEYOND_CHANCE)] = 0
        stated_square = ratio(sums.squared_spread.sum(axis=1), weight)
        times_spread = np.sqrt(ratio(mean_square, stated_square, np.nan))
        for stratum in estimates.strata:
            faults: list[Fault] = []
            if correlation[stratum] < 0:
                faults.append(ReversedNumbers(correlation=float(correlation[stratum])))
            if uninformative[stratum]:
                faults.append(UninformativeSpread(error_growth=2 ** float(slope.value[stratum, 0])))
            size = ErrorSize(float(mean_error[stratum]), float(times_spread[stratum]))
            yield (
                stratum,
                CheckResult(
                    faults=faults,
                    tracks_outcome=bool((correlation[stratum] or ranks_errors[stratum]) > 0),
                    error_size=size if self.plan.schema.can(Ability.SPREAD) else None,
                ),
            )
        if not estimates.view.grouped:
            yield from _pictures(sums, estimates)

    def _uninformative(self, slope: Estimate, spread: Moments, estimates: Estimates) -> Bools:
        """The strata whose spread varies, and whose slope is shown to be under half of a sound one.

        The sampling noise of an ensemble's members flattens a sound slope to the share of the log
        spread's variance that is not noise.

        A spread varies if that variance exceeds 0.01 (an sd of about 10%) plus a little over the
        noise.
        """
        variance = _variance_of_log(spread)
        noise = self.plan.schema.blank().as_numbers.spread_noise
        varies = variance > 0.01 + 1.2 * noise
        upper_bound = (slope.value + slope.margin(estimates.criteria.risk))[:, 0]
        too_flat = varies & (upper_bound < ratio(variance - noise, variance) / 2)
        if noise:
            # Heavy-tailed members are noisier. Flat ranks show that their spread is sound.
            too_flat &= estimates.calibration.gaps.significant.any(axis=1)
        return np.asarray(too_flat & estimates.calibration.has_enough_units)


def _correlation(
    sums: _SpreadSums, weight: Floats, mean_error: Floats, mean_square: Floats
) -> Floats:
    """Each stratum's correlation of centre and outcome; 0 where either is constant.

    The centre is the outcome less the error, so its moments follow from theirs.
    """
    outcome_variance = ratio(sums.squared_deviation[:, 0], weight)
    error_covariance = ratio(sums.error_times_deviation[:, 0], weight)
    center_variance = outcome_variance - 2 * error_covariance + mean_square - mean_error**2
    center_sd = np.sqrt(np.where(center_variance > 1e-9 * mean_square, center_variance, 0))
    return ratio(ratio(outcome_variance - error_covariance, center_sd), np.sqrt(outcome_variance))


def _pictures(sums: _SpreadSums, estimates: Estimates) -> CheckResults:
    """The root mean square error against the root mean square spread, in each bin of spread."""
    mean_squares = estimates.variance.ratio(sums.squared_error)
    margins, weights = mean_squares.margin(), sums.squared_error.base_by_bin
    margins = np.where(np.isfinite(margins), margins, np.nan)
    for stratum in estimates.strata:
        used = weights[stratum] > 0
        if used.sum() > 1:
            square, margin = mean_squares.value[stratum, used], margins[stratum, used]
            picture = SpreadAndError(
                spread=np.sqrt(sums.squared_spread[stratum, used] / weights[stratum, used]),
                error=np.sqrt(square),
                low=np.sqrt(np.maximum(square - margin, 0)),
                high=np.sqrt(square + margin),
            )
            yield stratum, CheckResult(pictures=Pictures(spread=picture))


def _variance_of_log(spread: Moments) -> Floats:
    """The variance of the log spread, taken as normal: log(1 + CV²). Rounding error gives 0."""
    variation = ratio(spread.sd(), spread.mean)
    return np.where(variation > 1e-6, np.log1p(variation**2), 0.0)
