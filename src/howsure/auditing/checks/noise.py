"""How much of the outcome's variation is left unexplained? The aleatoric leg of classes or numbers.

The aleatoric leg is an index from 0 to 1 of the noise in the outcomes. That of an event comes with
its Brier split, in `decomposition.py`. A stratum is one model's rows, in the whole table or in one
group. `prepare` and `summarise` are two passes over batches of rows (`Cases`), in which `Units`
gives each stratum's weighted `totals`; `test` gets their sums.
"""

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.event_sums import class_weights
from howsure.auditing.estimates.runs import Runs, states_best_guess
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.readings import AleatoricReading, UnexplainedReading
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.legs import aleatoric_leg_of_classes
from howsure.maths.types import Floats
from howsure.stats.estimates import Metric
from howsure.stats.sums import Moments
from howsure.stats.units import Units


class ClassNoise(Check[Floats, Floats]):
    """The first pass gives each class's weight, and the second the total Brier score."""

    needs = Ability.CLASSES

    def prepare(self, cases: Cases, units: Units) -> Floats:
        return units.once(class_weights, cases)

    def summarise(self, cases: Cases, units: Units, prepared: Floats, overview: Overview) -> Floats:
        return units.totals(cases.scores["brier"].values)

    def test(self, sums: Floats, prepared: Floats, estimates: Estimates) -> CheckResults:
        """Each stratum's Gini impurity of the classes, over its maximum; and how much is `left`.

        The impurity is the Brier score of always stating the classes' shares. So the model's own
        Brier score, on the same scale, is the noise that it leaves unexplained.
        """
        largest_impurity = 1 - 1 / prepared.shape[1]
        for stratum in estimates.strata:
            weight = prepared[stratum].sum()
            value = aleatoric_leg_of_classes(prepared[stratum] / weight)
            left = min(float(sums[stratum, 0] / weight / largest_impurity), value)
            leg = AleatoricReading(value, left, mostly_explained=left < value / 2)
            yield stratum, CheckResult({leg.name: Metric(value)}, legs=[leg])


class NumberNoise(Check[Moments, Floats]):
    """The first pass gives the outcome's moments, and the second the total squared error."""

    needs = Ability.NUMBER

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        return plan.schema.can(cls.needs) and states_best_guess(plan.schema)

    def prepare(self, cases: Cases, units: Units) -> Moments:
        return Moments.of(units.stratum, cases.outcome, units.weights, units.size)

    def summarise(
        self, cases: Cases, units: Units, prepared: Moments, overview: Overview
    ) -> Floats:
        return units.totals(Runs.of(cases, units, self.plan.legs.reruns).error_of_mean)

    def test(self, sums: Floats, prepared: Moments, estimates: Estimates) -> CheckResults:
        """Each stratum's squared error over the outcome's variance, which is 1 − R².

        Where a model was trained several times, the error is that of the mean of those runs.
        """
        if self.plan.schema.mixes_targets and not estimates.view.grouped:
            return  # the outcomes have different units
        varies = prepared.sd() > 0
        for stratum in estimates.strata:
            if varies[stratum] and np.isfinite(sums[stratum, 0]):
                leg = UnexplainedReading(float(sums[stratum, 0] / prepared.squares[stratum]))
                yield stratum, CheckResult({leg.name: Metric(leg.value)}, legs=[leg])
