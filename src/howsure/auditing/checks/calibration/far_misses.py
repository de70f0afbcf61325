"""Whether outcomes lie far outside a forecast, which a rate of misses does not show.

A *stratum* is one model's rows, in the whole table or in one group. `Cases` holds rows of forecasts
and their outcomes. `Units` gives each stratum's weighted `totals`; to `summarise` a per-row `Term`
also keeps what its standard error needs. An `Overview` has the counts from a first pass. A fail
`survives` so many missing rows for each row scored, whatever they hold.

The `criteria` give the chance of a false alarm (`risk`), and two multiples of the stated rate. A
tail fails if shown to be over `tail_fails_at` (1.3 by default), and a pass must show it to be under
`tail_passes_under` (2). `prepare` and `summarise` are two passes over batches of rows, and `test`
gets their sums. A rate's `least` is each row's 0 or 1. `count_rows` is unweighted.
"""

from dataclasses import dataclass

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import (
    TooManyFarMisses,
)
from howsure.auditing.results import Checked
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.estimates import rate_lower_bound
from howsure.stats.rates import far_miss_rate
from howsure.stats.sum_index import for_each_row
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units
from howsure.stats.verdict import rows_to_lower

_NEGLIGIBLE_FAR_MISSES = 1e-4  # as a share of the rows
_FAR_MISS_RISK = 0.1  # the share of the false alarms that the test of far misses takes


@dataclass(frozen=True, eq=False)
class _LogSpreads(Additive):
    """Over the rows whose spread is not 0."""

    total: Floats
    rows: Floats


@dataclass(frozen=True, eq=False)
class _FarMissSums(Additive):
    missed: TermSums
    stated: Floats
    rows: Floats


class SizeOfMisses(Check[_LogSpreads, SumsByKey[str, _FarMissSums]]):
    """Do outcomes lie far outside the forecast more often than it allows?

    The sums are keyed by the kind's own words for how far; there are none if it has no scale.
    """

    needs = Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> _LogSpreads:
        """The totals for each stratum's geometric mean spread, leaving out spreads of 0."""
        spread = cases.forecast.as_numbers.spread
        logs = np.log(np.where(spread > 0, spread, 1))
        return _LogSpreads(
            units.count_rows(logs), units.count_rows((spread > 0).astype(np.float64))
        )

    def summarise(
        self, cases: Cases, units: Units, prepared: _LogSpreads, overview: Overview
    ) -> SumsByKey[str, _FarMissSums]:
        """Count the outcomes that lie many spreads outside, and total their stated chance.

        The kind of forecast defines a far miss, given the stratum's usual spread. That is taken as
        at least the `step` to which outcomes were rounded.
        """
        # The geometric mean, which one wild row cannot move.
        usual = np.maximum(np.exp(ratio(prepared.total, prepared.rows, -np.inf)), cases.step)
        far = cases.forecast.as_numbers.far_misses(
            cases.outcome, for_each_row(usual, units.stratum)
        )
        if far is None:
            return SumsByKey()
        rate = far_miss_rate(far)
        missed, stated = units.summarise(Term(rate.least)), units.stated_totals(rate.stated)
        return SumsByKey({far.how_far: _FarMissSums(missed, stated, units.count_rows(rate.least))})

    def test(
        self, sums: SumsByKey[str, _FarMissSums], prepared: _LogSpreads, estimates: Estimates
    ) -> CheckResults:
        """A fault where far misses are shown to be more common than the forecast allows.

        The Clopper-Pearson lower bound of their rate must exceed `tail_fails_at` times their stated
        chance, plus a negligible share, and there must be at least two.
        """
        variance, criteria = estimates.variance, estimates.criteria
        # Quantiles and intervals state how often they are missed, and nothing of how far.
        states_size = not self.plan.schema.can(Ability.QUANTILES)
        for how_far, far in sums.items():
            rate, tail = variance.mean(far.missed), np.array(criteria.risk * _FAR_MISS_RISK)
            least = rate_lower_bound(rate.value, rate, tail, variance.dependent)[:, 0]
            stated = ratio(far.stated, estimates.counts.weight)[:, 0]
            survives = rows_to_lower(
                least, stated * criteria.tail_fails_at + _NEGLIGIBLE_FAR_MISSES
            )
            for stratum in estimates.judged_strata:
                if prepared.rows[stratum]:
                    yield stratum, CheckResult(checked=[Checked.FAR_MISSES])
                if survives[stratum] and far.rows[stratum] > 1:
                    fault = TooManyFarMisses(
                        rows=int(far.rows[stratum]),
                        share=float(rate.value[stratum, 0]),
                        how_far=how_far,
                        fail_survives=float(survives[stratum]) if states_size else 0.0,
                    )
                    yield stratum, CheckResult(faults=[fault])
