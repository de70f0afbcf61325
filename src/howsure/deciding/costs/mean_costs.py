"""The mean cost of a row under some calls, with a 95% interval.

A call is "yes", "no" or "review", for whether an event will happen. A stratum is the rows of one
model, output and group. Its `tested` rows have all their values. Its `untested` rows have a
forecast, so they get a call, but lack the outcome or some other value. A unit is a set of rows that
may be correlated: those of one case (one event, forecast several times), cluster or block of time.
`StrataUnits` gives means with standard errors that allow for that.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaincinv, ndtri

from howsure.deciding.costs.model import Call, Costs
from howsure.deciding.strata import Stratum, weights_of_untested
from howsure.deciding.units import StrataUnits
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_DF, Metric

_TAIL = 0.025


class RowCalls(NamedTuple):
    """Masks over a stratum's tested rows, and then its untested ones. Any other row is reviewed."""

    yes: Bools
    no: Bools


@dataclass(frozen=True, eq=False)
class MeanCosts:
    """`outcome` and `weights` run over the tested rows, and then the untested ones."""

    costs: Costs
    units: StrataUnits
    tested_count: int
    outcome: Floats
    weights: Floats

    @classmethod
    def of(cls, stratum: Stratum, costs: Costs) -> Self:
        """Set a stratum's tested and untested rows end to end, with their outcomes and weights."""
        tested = stratum.tested
        weights = np.ones(len(tested)) if tested.weights is None else tested.weights
        return cls(
            costs,
            StrataUnits.of([tested]),
            len(tested),
            outcome=np.concatenate([tested.outcome, stratum.untested.outcome]),
            weights=np.concatenate([weights, weights_of_untested(stratum)]),
        )

    def always(self, call: Call) -> RowCalls:
        rows = len(self.outcome)
        return RowCalls(np.full(rows, call == "yes"), np.full(rows, call == "no"))

    def cost(self, calls: RowCalls) -> Metric:
        """The mean cost of a tested row under these calls, with a 95% interval.

        It is a gamma interval, since a few dear errors may make up most of the cost, and is widened
        for what the untested rows could cost. There is none where the units are too few.
        """
        if_no_event, if_event = self._by_outcome(calls)
        mean, margin, case_count = self._of_tested(if_no_event, if_event)
        if margin is None:
            return Metric(mean)
        dearest_error = np.abs(if_event - if_no_event).max()
        variance = (margin / ndtri(_TAIL)) ** 2
        low, high = gamma_interval(mean, variance, float(dearest_error / case_count))
        high = min(high, max(if_event.max(), if_no_event.max()))
        return self._with_untested(mean, low, high, if_no_event, if_event)

    def saving(self, calls: RowCalls, against: RowCalls) -> Metric:
        """How much less the calls cost than others for the same rows, with a t interval."""
        pairs = zip(self._by_outcome(against), self._by_outcome(calls), strict=True)
        if_no_event, if_event = (theirs - ours for theirs, ours in pairs)
        mean, margin, _ = self._of_tested(if_no_event, if_event)
        if margin is None:
            return Metric(mean)
        return self._with_untested(mean, mean - margin, mean + margin, if_no_event, if_event)

    def _by_outcome(self, calls: RowCalls) -> tuple[Floats, Floats]:
        """Each row's cost if the event does not happen, and if it does."""
        return self.costs.of_calls(*calls, outcome=0.0), self.costs.of_calls(*calls, outcome=1.0)

    def _of_tested(
        self, if_no_event: Floats, if_event: Floats
    ) -> tuple[float, float | None, float]:
        """The tested rows' mean cost, its 95% margin, and their effective number of cases.

        The margin is None where the units give too few degrees of freedom.
        """
        values = np.where(self.outcome == 1, if_event, if_no_event)[: self.tested_count]
        estimate = self.units.mean(values)
        margin = estimate.margin_at(0, 0) if estimate.df[0, 0] >= FEWEST_DF else None
        return float(estimate.value[0, 0]), margin, float(estimate.cases[0, 0])

    def _with_untested(
        self, mean: float, low: float, high: float, if_no_event: Floats, if_event: Floats
    ) -> Metric:
        """The tested rows' mean, with its interval widened to allow for the untested rows.

        These are Manski's bounds: each end takes the unknown outcomes that would move it farthest.
        `first` and `second` are a row's two possible costs, which are equal if its outcome is
        known.
        """
        untested = slice(self.tested_count, None)
        outcome, shares = self.outcome[untested], self.weights[untested] / self.weights.sum()
        first = np.where(outcome == 1, if_event[untested], if_no_event[untested])
        second = np.where(outcome == 0, if_no_event[untested], if_event[untested])
        tested_share = 1 - shares.sum()
        low = tested_share * low + shares @ np.minimum(first, second)
        high = tested_share * high + shares @ np.maximum(first, second)
        return Metric(mean, min(float(low), mean), max(float(high), mean))


def gamma_interval(mean: float, variance: float, largest_step: float) -> tuple[float, float]:
    """Fay and Feuer's interval for a weighted sum of counts.

    The low end is a quantile of the gamma distribution with this mean and variance. The high end is
    that after one more count of the largest weight, so it is above 0 even where nothing was seen.
    """
    low = _gamma_quantile(mean, variance, _TAIL)
    return low, _gamma_quantile(mean + largest_step, variance + largest_step**2, 1 - _TAIL)


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if variance <= 1e-18 * mean**2:
        return mean
    return float(gammaincinv(mean**2 / variance, level) * variance / mean)
