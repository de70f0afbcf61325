"""Worst-case bounds on each period's gaps, for the rows that could not be scored.

An *unscored* row has no outcome, or is *incomplete*: it has no forecast, time or weight. It may be
missing because of its outcome. So an alarm must hold if all such rows went against it, and a pass
must hold if all went towards a fault.

A *check* is a one-sided test of one rate, and its *gap* is observed less stated, signed towards the
fault. A *series* has the totals of one model, output and group in each period. A period is
*settled* once its outcomes are due: those before `first_provisional` are. A rate's `base` is its
denominator: the weight of the rows that it is about. A `Baseline` is the design of a series' CUSUM
tests. A *far miss* is an outcome that lies many times the stated uncertainty from its forecast.
"""

from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats, Ints
from howsure.monitoring.detection.baseline import Baseline
from howsure.monitoring.detection.cusum import raised_and_cleared, run_cusums
from howsure.monitoring.estimates.gaps import gaps_and_variances, observed_and_stated
from howsure.monitoring.sums.series import PeriodSeries
from howsure.monitoring.sums.unscored import UnscoredInSeries
from howsure.stats.sums import ratio

_MOST_VARIANCE = 0.25  # of one row's 0 or 1: it stands in where no row was scored


class GapBounds(NamedTuple):
    """The least and the most that each gap would be with every row scored, and its variance then.

    All three are (periods, checks), and `periods` has the periods' numbers.
    """

    periods: Ints
    least: Floats
    most: Floats
    sampling_variance: Floats


def gap_bounds(
    series: PeriodSeries, unscored: UnscoredInSeries, baseline: Baseline, first_provisional: int
) -> GapBounds:
    """The least and the most that each gap could be, whatever the unscored rows' outcomes.

    With a share m of a period's rows unscored, and a stated rate s in those, a gap g towards a
    high rate lies between (1 − m)g − ms and (1 − m)g + m(1 − s).

    It covers the settled periods that have any row. `unscored.forecasts` totals the rows with no
    outcome, and its `undated_weight`, of rows with no time, is spread over the scored periods.
    """
    checks, expected = baseline.checks, baseline.expected
    scored = series[series.has_outcomes & (series.periods < first_provisional)]
    no_outcome = unscored.forecasts or scored[:0]
    no_outcome = no_outcome[no_outcome.weight > 0]
    incomplete_periods = np.array(list(unscored.incomplete_weight), np.intp)
    periods = np.unique(np.concatenate([scored.periods, no_outcome.periods, incomplete_periods]))

    def in_all_periods(their_periods: Ints, values: Floats) -> Floats:
        """(periods, checks), with 0 in the other periods."""
        table = np.zeros((len(periods), len(checks.rate)))
        table[periods.searchsorted(their_periods)] = values
        return table

    scored_base = scored.base[:, checks.rate]
    gaps, variance = gaps_and_variances(scored, checks, expected)
    _, stated = observed_and_stated(scored, checks, expected)

    # Incomplete rows are taken to be like the scored ones in their periods, ranges and stated rate.
    dated_weight = np.array(list(unscored.incomplete_weight.values()))
    period_shares = ratio(scored.weight, scored.weight.sum())
    incomplete = in_all_periods(incomplete_periods, dated_weight[:, None])
    incomplete += unscored.undated_weight * in_all_periods(scored.periods, period_shares[:, None])
    incomplete *= ratio(scored_base.sum(axis=0), scored.weight.sum(), 1.0)
    mean_stated = ratio((stated * scored_base).sum(axis=0), scored_base.sum(axis=0))

    no_outcome_base = no_outcome.base[:, checks.rate]
    _, no_outcome_stated = observed_and_stated(no_outcome, checks, expected)
    unscored_weight = incomplete + in_all_periods(no_outcome.periods, no_outcome_base)
    unscored_stated = incomplete * mean_stated
    unscored_stated += in_all_periods(no_outcome.periods, no_outcome_stated * no_outcome_base)

    scored_weight = in_all_periods(scored.periods, scored_base)
    all_weight = scored_weight + unscored_weight
    most_added = np.where(checks.sign > 0, unscored_weight - unscored_stated, unscored_stated)
    most_total = scored_weight * in_all_periods(scored.periods, gaps) + most_added

    row_variance = np.where(scored_base > 0, variance, 0.0) * scored_base
    usual = ratio(row_variance.sum(axis=0), (scored_base > 0).sum(axis=0), _MOST_VARIANCE)
    row_variance = np.where(scored_weight > 0, in_all_periods(scored.periods, row_variance), usual)
    return GapBounds(
        periods,
        least=ratio(most_total - unscored_weight, all_weight),
        most=ratio(most_total, all_weight),
        sampling_variance=ratio(row_variance, all_weight, np.inf),
    )


def could_hide_an_alarm(baseline: Baseline, bounds: GapBounds) -> bool:
    """Whether an alarm would be open, had every unscored row gone towards the fault.

    Far misses are left aside: one stray row in a thousand would otherwise undo every pass.
    """
    if not len(bounds.periods):
        return False
    gaps = np.where(baseline.checks.far | baseline.checks.missing, 0.0, bounds.most)
    alarms, _ = run_cusums(baseline, gaps, baseline.noise.weights(bounds.sampling_variance))
    if not alarms:
        return False
    _, cleared = raised_and_cleared(alarms[-1])
    return cleared is None
