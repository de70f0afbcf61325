"""What the rows are worth, and the three legs of uncertainty, in sentences.

A leg is one of three sources of uncertainty: noise, disagreement between runs, or novelty.
"""

import math
from collections.abc import Iterable

from howsure.auditing.findings.readings import (
    HIGH_DISAGREEMENT,
    AleatoricReading,
    DistributionalReading,
    EpistemicReading,
    LegReading,
    SampleSize,
)
from howsure.auditing.plan import Plan
from howsure.auditing.results import Leg
from howsure.common.text import counted, percent
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.reference import Departure, ReferenceComparison

_DEPARTURES = {
    Departure.WIDER: "varies more",
    Departure.NARROWER: "varies less",
    Departure.HIGHER: "runs higher",
    Departure.LOWER: "runs lower",
    Departure.HEAVIER_TAILS: "has heavier tails",
}


def evidence_text(sample: SampleSize, plan: Plan) -> str:
    text = _worth(sample, "day" if plan.cases_are_days else "case", plan.schema)
    if sample.drifts:
        text += (
            " Its calibration also varies from one stretch to another, and the intervals allow "
            "for that."
        )
    return text


def _worth(sample: SampleSize, case: str, schema: Schema) -> str:
    rows, effective = counted(sample.rows, "row"), sample.effective_rows
    if sample.cases < sample.rows:
        rows += f" on {counted(sample.cases, case)}"
    units = []
    if schema.roles.cluster and sample.clusters is not None:
        units.append(counted(sample.clusters, "cluster"))
    if sample.stretches is not None:
        units.append(stretches_text(sample.stretches))
    if not units:
        by_weight = "" if effective == sample.cases else f"; by weight, worth {effective:,}"
        return f"{rows}, taken as independent (no --time or --cluster){by_weight}."
    rows += f", in {' and '.join(units)}"
    if sample.units < FEWEST_UNITS:
        return f"{rows}: too few to tell what the rows are worth."
    if effective != sample.cases:
        effective = round(effective, 1 - int(math.log10(effective)))  # to two digits
    noun = f"independent {case if sample.cases < sample.rows else 'row'}"
    return f"{rows}: worth about {counted(effective, noun)}."


def stretches_text(count: int) -> str:
    return f"{count:,} independent stretch{'' if count == 1 else 'es'} of time"


def unmeasured_legs(schema: Schema) -> dict[str, Leg]:
    """Each leg, with what it would need."""
    of_an_event = "the probability of an event (--prob)"
    needs = {
        "aleatoric": of_an_event,
        "epistemic": "several runs on the same cases (--replicate)",
        "distributional": "the model's data (--reference)",
    }
    if not schema.can(Ability.EVENT):
        needs["epistemic"] = f"{of_an_event} from several runs (--replicate)"
    return {
        name: Leg(name, None, f"Not measured: it needs {need}.", wanted=False)
        for name, need in needs.items()
    }


def measured_legs(readings: Iterable[LegReading]) -> dict[str, Leg]:
    return {reading.name: _leg(reading) for reading in readings}


def _leg(reading: LegReading) -> Leg:
    match reading:
        case AleatoricReading():
            advice = (
                "More rows will not remove this noise. Better inputs, or a better model, might."
            )
            if reading.mostly_explained:
                advice = "The forecaster explains most of this noise."
            beside = f"{reading.left:.3f} is left after the forecaster's skill."
            return Leg(reading.name, reading.value, advice, beside)
        case EpistemicReading():
            beside = (
                f"{counted(reading.distinct, 'distinct stream')} among {reading.replicates}, on "
                f"{counted(reading.cases, 'case')}; averaging them gains "
                f"{reading.disagreement / 4:.4f} of Brier score."
            )
            return Leg(reading.name, reading.value, _epistemic_advice(reading), beside)
        case DistributionalReading(comparison=None):
            return Leg(reading.name, None, "Not measured: it needs two points on each side.")
        case DistributionalReading(comparison=ReferenceComparison() as comparison):
            advice = (
                "Not shown to be outside the reference. A harmful shift can still look familiar."
            )
            if comparison.departure:
                advice = "Outside the reference, which cannot vouch for these rows."
            return Leg(reading.name, comparison.leg, advice, _ranks_text(comparison))
    raise NotImplementedError(f"{type(reading).__name__} has no wording")


def _epistemic_advice(reading: EpistemicReading) -> str:
    if reading.disagreement >= HIGH_DISAGREEMENT:
        return "Keep looking: the runs disagree, so more evidence would help."
    if reading.value >= HIGH_DISAGREEMENT:
        return "Keep looking: there are few cases."
    return "A low reading proves nothing: runs can be copies, or agree and be wrong."


def _ranks_text(comparison: ReferenceComparison) -> str:
    """Where the series stands among the reference's windows."""
    if not comparison.reference_sd:
        return "The reference is constant."
    if not comparison.ranks:
        return "There are too few points to tell this from chance."
    mean, *others = (percent(rank, 0) for rank in comparison.ranks)
    text = (
        f"Of the reference's stretches of {comparison.window:,} points, {mean} have a lower mean "
        f"of {comparison.name}"
    )
    if others:
        text += f", {others[0]} a smaller spread and {others[1]} lighter tails"
    return f"{text}."


def departure_text(comparison: ReferenceComparison) -> str:
    assert comparison.departure is not None
    figures = (
        f"mean {comparison.series.mean:.3g} and spread {comparison.series.sd:.3g}, against "
        f"{comparison.reference_mean:.3g} and {comparison.reference_sd:.3g}"
    )
    if comparison.departure is Departure.NOT_CONSTANT:
        return f"{comparison.name} is constant in the reference, and not here: {figures}."
    how = _DEPARTURES[comparison.departure]
    return f"{comparison.name} {how} than in the reference, beyond its usual swings: {figures}."
