"""The gap of each check in each period.

A *check* is a one-sided test of one rate: that it is not too high, or not too low. Its *gap* is the
observed rate less the stated one, signed so that a positive gap is towards the fault. The
*tolerance* is the gap that the user lets pass. A *series* has the totals of one model, output and
group in each period. In it, a rate's `base` is its denominator. `least` and `most` total what was
observed, without and with *ties*: outcomes on a stated bound. A *case* is one event, which several
rows may forecast. The *reference* is an earlier table, from a time when all was well. A rate's
`Scope` is its family: overall, a tail quantile, far misses (outcomes far outside the interval),
confident forecasts, a range of forecasts, or missing outcomes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.rates import CONFIDENT_LEVEL, RateKind, Scope, WatchedRate
from howsure.monitoring.sums.series import PeriodSeries
from howsure.stats.rates import observed_totals

MISSING_CHECK = -1  # the check of missing outcomes is the last
# The least sd of a period's rate, in cases: a forecast of certainty is no ground for an sd of 0.
_LEAST_SD_IN_CASES = 0.1


class OneSidedChecks(NamedTuple):
    """Arrays with an entry for each check. The two checks of one rate are neighbours."""

    rate: Ints  # the position of its rate
    sign: Floats  # +1 if a high rate is the fault, and −1 if a low one is
    parent: Ints  # the same check on all the rows: itself, unless it is `partial`
    partial: Bools  # it is of some rows only
    unstated: Bools  # the reference, and not the forecast, says what rate to expect
    scaled: Bools  # its tolerance shrinks as its event gets rarer
    event_rate: Ints  # the position of that event's rate
    overall: Bools  # this and the rest say which `Scope` its rate has
    tail: Bools
    far: Bools
    confident: Bools
    ranged: Bools
    missing: Bools


@lru_cache(maxsize=256)
def checks_of(rates: tuple[WatchedRate, ...]) -> OneSidedChecks:
    """A check for each side of each rate on which a gap is a fault.

    A rate's `when_low` or `when_high` is None where that side is no fault. `CALLS` is how often an
    event happens just when its probability is over the usual one, and takes the tolerance of that
    event's rate.
    """
    sides = []
    for position, rate in enumerate(rates):
        if rate.when_low:
            sides.append((position, -1.0))
        if rate.when_high:
            sides.append((position, 1.0))
    checked = [rates[position] for position, _ in sides]

    def parent(position: int, sign: float) -> int:
        rate_of_all_rows = rates[position].parent
        return sides.index((rates.index(rate_of_all_rows) if rate_of_all_rows else position, sign))

    def event_rate(position: int) -> int:
        if rates[position].kind is not RateKind.CALLS:
            return position
        return [rate.event for rate in rates].index(rates[position].event)

    def has_scope(scope: Scope) -> Bools:
        return np.array([rate.scope is scope for rate in checked])

    return OneSidedChecks(
        rate=np.array([position for position, _ in sides]),
        sign=np.array([sign for _, sign in sides]),
        parent=np.array([parent(position, sign) for position, sign in sides]),
        partial=np.array([rate.scope.partial for rate in checked]),
        unstated=np.array([rate.unstated for rate in checked]),
        scaled=np.array([rate.scaled for rate in checked]),
        event_rate=np.array([event_rate(position) for position, _ in sides]),
        overall=has_scope(Scope.OVERALL),
        tail=has_scope(Scope.TAIL),
        far=has_scope(Scope.FAR),
        confident=has_scope(Scope.CONFIDENT),
        ranged=has_scope(Scope.RANGE),
        missing=has_scope(Scope.MISSING),
    )


def observed_and_stated(
    series: PeriodSeries, checks: OneSidedChecks, expected: Floats
) -> tuple[Floats, Floats]:
    """The observed and the stated rate, each (periods, checks). A rate of no rows is 0.

    Ties count as whatever makes a check's gap smaller. `expected` has each check's rate in the
    reference, and is used where the forecast states none.
    """
    observed = observed_totals(
        checks.sign, series.least[:, checks.rate], series.most[:, checks.rate]
    )
    base = np.where(series.base > 0, series.base, np.inf)[:, checks.rate]
    stated = series.stated[:, checks.rate] / base
    return observed / base, np.where(checks.unstated | checks.missing, expected, stated)


def gaps_and_variances(
    series: PeriodSeries, checks: OneSidedChecks, expected: Floats
) -> tuple[Floats, Floats]:
    """Each gap, and its sampling variance if cases are independent: both (periods, checks).

    With weights w and stated probabilities p, the variance is Σ w² p(1 − p) / (Σ w)². It is
    infinite where a period has no rows for a check. `expected` is as in `observed_and_stated`.
    """
    observed, stated = observed_and_stated(series, checks, expected)
    base, null_variance = series.base[:, checks.rate], series.null_variance[:, checks.rate]
    # No forecast states how many go missing, and a reference with none is no ground for 0.
    missing_share = min(max(expected[MISSING_CHECK], 1 - CONFIDENT_LEVEL), CONFIDENT_LEVEL)
    null_variance[:, MISSING_CHECK] *= missing_share * (1 - missing_share)
    with np.errstate(divide="ignore", invalid="ignore"):
        least_sd = _LEAST_SD_IN_CASES * series.squared_weights / series.weight**2
        floor = least_sd[:, None] ** 2 * (checks.overall | checks.tail | checks.ranged)
        variance = np.where(base > 0, np.fmax(null_variance / base**2, floor), np.inf)
    return checks.sign * (observed - stated), variance
