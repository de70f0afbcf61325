"""What the rows are worth, and the three legs of uncertainty, in sentences.

A leg is one of three sources of uncertainty: noise (aleatoric), disagreement between runs of a
model (epistemic), or departure from the reference data (distributional). A reading is its
measurement, and a `Leg` is that in words. A case is one event, which several rows may forecast. A
stretch is a run of consecutive times. A row is novel if its features are unlike the reference's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from howsure.auditing.findings.readings import (
    HIGH_DISAGREEMENT,
    AleatoricReading,
    Averaging,
    DistributionalReading,
    EpistemicReading,
    LegReading,
    SampleSize,
    UnexplainedReading,
)
from howsure.auditing.plan import Plan
from howsure.auditing.results import Leg
from howsure.common.text import capital, counted, percent, quoted
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.reference import Departure, NoveltyComparison, ReferenceComparison

_DEPARTURES = {
    Departure.WIDER: "varies more",
    Departure.NARROWER: "varies less",
    Departure.HIGHER: "runs higher",
    Departure.LOWER: "runs lower",
    Departure.HEAVIER_TAILS: "has heavier tails",
}


def evidence_text(sample: SampleSize, plan: Plan) -> str:
    """Sentences on how much evidence the rows are, and on whether calibration varies over time."""
    text = _worth(sample, "day" if plan.cases_are_days else "case", plan.schema)
    if sample.drifts:
        text += (
            " Its calibration also varies from one stretch to another, and the intervals allow "
            "for that."
        )
    return text


def _worth(sample: SampleSize, case: str, schema: Schema) -> str:
    """A sentence on the counts of rows and of independent units, and the effective sample size.

    `case` is the noun for one. `sample.units` is the fewest of the cases, clusters and stretches.
    """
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
    """Each leg by name, with no value, and with advice on what it would take to measure it."""
    runs = "several runs on the same cases (--replicate)"
    if schema.can(Ability.MEMBERS):
        runs = "several runs: --reruns if the members are runs of one model, or else --replicate"
    elif not schema.can(Ability.PROBABILITIES):
        runs = "a best guess from each of several runs (--replicate)"
    needs = {
        "aleatoric": "a best guess of an outcome that varies",
        "epistemic": runs,
        "distributional": "the model's data (--reference)",
    }
    return {
        name: Leg(name, None, f"Not measured: it needs {need}.", wanted=False)
        for name, need in needs.items()
    }


def measured_legs(readings: Sequence[LegReading], schema: Schema) -> dict[str, Leg]:
    """The legs that were measured, by name. Those `wanted` are shown in the text report.

    The aleatoric leg of classes or of a number says little alone, so then it is not wanted.
    """
    wanted = len(readings) > 1 or schema.can(Ability.EVENT)
    return {
        reading.name: replace(_leg(reading), wanted=wanted or reading.name != "aleatoric")
        for reading in readings
    }


def _leg(reading: LegReading) -> Leg:
    """A reading as its value, advice, and a sentence on what the value alone does not show."""
    match reading:
        case AleatoricReading():
            advice = (
                "More rows will not remove this noise. Better inputs, or a better model, might."
            )
            if reading.mostly_explained:
                advice = "The forecaster explains most of this noise."
            beside = f"{reading.left:.3f} is left after the forecaster's skill."
            return Leg(reading.name, reading.value, advice, beside)
        case UnexplainedReading():
            advice = "This share of the outcome's variance is unexplained. It need not be noise."
            beside = ""
            if reading.error_ratio > 1:
                beside = f"Its squared error is {reading.error_ratio:.3g} times that variance."
            return Leg(reading.name, reading.value, advice, beside)
        case EpistemicReading():
            beside = (
                f"{counted(reading.distinct, 'distinct stream')} among {reading.runs}, on "
                f"{counted(reading.cases, 'case')}; {averaging_text(reading.averaging)}."
            )
            return Leg(reading.name, reading.value, _epistemic_advice(reading), beside)
        case DistributionalReading(comparison=None):
            return Leg(reading.name, None, "Not measured: it needs two points on each side.")
        case DistributionalReading(comparison=NoveltyComparison() as novelty):
            advice = _distributional_advice(novelty.departure, "the reference")
            return Leg(reading.name, novelty.leg, advice, f"{_novel_rows(novelty)}.")
        case DistributionalReading(comparison=ReferenceComparison() as comparison):
            advice = _distributional_advice(comparison.departure, _compared_with(comparison))
            return Leg(reading.name, comparison.leg, advice, _ranks_text(comparison))
    raise NotImplementedError(f"{type(reading).__name__} has no wording")


def averaging_text(averaging: Averaging) -> str:
    """A clause on the error of one run, and that of the mean of the runs."""
    score, before, after = "Brier score", averaging.error_of_run, averaging.error_of_mean
    if averaging.of_number:
        score, before, after = "RMSE", math.sqrt(before), math.sqrt(after)
    if (before_text := f"{before:#.3g}") == (after_text := f"{after:#.3g}"):
        return f"averaging them leaves the {score} at {after_text}"
    return f"averaging them takes the {score} from {before_text} to {after_text}"


def _epistemic_advice(reading: EpistemicReading) -> str:
    """Whether to seek more data. The runs' disagreement `matters` if it is enough to act on."""
    if reading.matters:
        return "Keep looking: the runs disagree, so more evidence would help."
    if reading.value >= HIGH_DISAGREEMENT:
        return "Keep looking: there are few cases."
    return "A low reading proves nothing: runs can be copies, or agree and be wrong."


def _distributional_advice(departure: Departure | None, reference: str) -> str:
    if departure:
        return f"Outside {reference}, which cannot vouch for these rows."
    return f"Not shown to be outside {reference}. A harmful shift can still look familiar."


def _compared_with(comparison: ReferenceComparison) -> str:
    return "its earlier windows" if comparison.against_earlier else "the reference"


def _novel_rows(novelty: NoveltyComparison) -> str:
    return (
        f"{percent(novelty.share, 0)} of the rows have novel features, against "
        f"{percent(novelty.usual, 0)} in the reference"
    )


def _ranks_text(comparison: ReferenceComparison) -> str:
    """A sentence on the series' percentile ranks among the reference's windows.

    The ranks are of its mean, and then of its spread and its tails. With no reference from the
    user, the series is the latest window, and is set `against_earlier` ones.
    """
    if not comparison.reference_sd:
        return "The reference is constant."
    if not comparison.ranks:
        return "There are too few points to tell this from chance."
    mean, *others = (percent(rank, 0) for rank in comparison.ranks)
    whose = "earlier" if comparison.against_earlier else "reference's"
    text = (
        f"Of the {whose} stretches of {comparison.window:,} points, {mean} have a lower mean "
        f"of {comparison.name}"
    )
    if others:
        text += f", {others[0]} a smaller spread and {others[1]} lighter tails"
    return f"{text}."


def departure_text(comparison: ReferenceComparison | NoveltyComparison) -> str:
    """A sentence on how the rows differ from the reference: in novel features, or in one series."""
    assert comparison.departure is not None
    if isinstance(comparison, NoveltyComparison):
        return f"{_novel_rows(comparison)}: most often {quoted(comparison.features)}."
    name, reference = capital(comparison.name), _compared_with(comparison)
    if comparison.against_earlier:
        name = f"In its latest window, {comparison.name}"
    figures = (
        f"mean {comparison.series.mean:.3g} and spread {comparison.series.sd:.3g}, against "
        f"{comparison.reference_mean:.3g} and {comparison.reference_sd:.3g}"
    )
    if comparison.departure is Departure.NOT_CONSTANT:
        return f"{name} is constant in {reference}, and not here: {figures}."
    how = _DEPARTURES[comparison.departure]
    return f"{name} {how} than in {reference}, beyond its usual swings: {figures}."
