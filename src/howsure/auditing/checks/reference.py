"""Do the rows resemble the reference? The distributional leg."""

import numpy as np

from howsure.auditing.checks.base import Check, Fault, Strata
from howsure.auditing.results import Leg
from howsure.data.cases import Cases
from howsure.data.reference import regime_series
from howsure.maths.types import Floats, Ints
from howsure.stats.reference import Familiarity
from howsure.stats.summary import Moments, Sums, sum_by
from howsure.stats.terms import Units


class Resemblance(Check):
    given = "reference"

    def prepare(self, cases: Cases, units: Units) -> Sums:
        moments = Sums()
        for name, series in regime_series(cases):
            moments[name] = Moments.of(*_once_a_case(series, units), None, units.size)
        return Sums(series=moments)

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        """Each stratum's total distance from its own mean."""
        distances = Sums()
        for name, series in regime_series(cases):
            stratum, values = _once_a_case(series, units)
            apart = np.abs(values - prepared["series"][name].mean[stratum])
            distances[name] = sum_by(stratum, apart, units.size)
        return distances

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        assert strata.reference is not None
        schema = self.plan.schema
        series = {
            name: Sums(
                mean=moments.center(),
                sd=moments.sd(lost=1),
                points=moments.weight,
                distance=sums[name] / np.maximum(moments.weight, 1),
            )
            for name, moments in prepared["series"].items()
        }
        outputs = 1 if schema.roles.regime else len(schema.outputs)
        looks = len(series) * self.plan.group_count(strata.grouped) * outputs
        for each in strata:
            usual = strata.reference.series(strata.track, tuple((each.group or {}).values()))
            found = (usual[name].compare(own, each.stratum, looks) for name, own in series.items())
            # Of several series, the one that departs, or else reads highest.
            worst = max(
                filter(None, found), key=lambda f: (f.departure is not None, f.value), default=None
            )
            each.add_leg(_leg(worst))
            if worst and worst.departure:
                remedy = "The reference cannot vouch for these rows. Refit on data like them."
                each.faults.append(Fault("out-of-reference", worst.departure, remedy))


def _leg(familiarity: Familiarity | None) -> Leg:
    if familiarity is None:
        return Leg("distributional", None, "Not measured: it needs two points on each side.")
    if familiarity.departure:
        advice = "Outside the reference, which cannot vouch for these rows."
    else:
        advice = "Not shown to be outside the reference. A harmful shift can still look familiar."
    return Leg("distributional", familiarity.value, advice, familiarity.standing)


def _once_a_case(series: Floats, units: Units) -> tuple[Ints, Floats]:
    level, known = units.levels["case"], ~np.isnan(series)
    rows = level.sums(known * 1.0)
    if level.unit is None:
        return level.stratum[known], series[known]
    # Taken from one of the case's own values, the mean of copies is exactly that value.
    least = np.full(len(rows), np.inf)
    np.fmin.at(least, level.unit, series)
    excess = level.sums(np.where(known, series - least[level.unit], 0))
    return level.stratum[rows > 0], least[rows > 0] + excess[rows > 0] / rows[rows > 0]
