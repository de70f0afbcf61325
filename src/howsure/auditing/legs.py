"""The three legs of one result, each with its advice, and the findings that go with them."""

from collections.abc import Mapping

from howsure.auditing.reading import Fault
from howsure.auditing.replicates import HIGH_DISAGREEMENT, Agreement
from howsure.auditing.results import Leg
from howsure.maths import legs
from howsure.stats.estimates import Metric
from howsure.stats.reference import Familiarity
from howsure.text import counted

_HIGH = 0.5
_FOR_EVENTS = "Not measured: it needs the probability of an event (--prob)"


def aleatoric_leg(metrics: Mapping[str, Metric]) -> Leg:
    if "aleatoric" not in metrics:
        return Leg("aleatoric", None, _FOR_EVENTS + ".")
    left = max(4 * (metrics["uncertainty"].value - metrics["discrimination"].value), 0.0)
    if left >= _HIGH:
        advice = "Stop looking: more of the same evidence will not remove this noise."
    else:
        advice = "Little noise is left, and more of the same evidence will not remove it."
    beside = f"{left:.3f} is left after the forecaster's skill."
    return Leg("aleatoric", metrics["aleatoric"].value, advice, beside)


def epistemic_leg(agreement: Agreement | None, for_events: bool) -> Leg:
    if not for_events:
        return Leg("epistemic", None, _FOR_EVENTS + " from several runs (--replicate).")
    if agreement is None or agreement.disagreement is None:
        told = "Not measured: it needs several runs on the same cases (--replicate)."
        return Leg("epistemic", None, told)
    value = legs.epistemic(agreement.disagreement, agreement.cases)
    if agreement.disagreement >= HIGH_DISAGREEMENT:
        advice = "Keep looking: the runs disagree, so more evidence would help."
    elif value >= HIGH_DISAGREEMENT:
        advice = "Keep looking: there are few cases."
    else:
        advice = "A low reading proves nothing: runs can be copies, or agree and be wrong."
    beside = (
        f"{counted(agreement.distinct, 'distinct stream')} among {agreement.replicates}, on "
        f"{counted(agreement.cases, 'case')}; "
        f"averaging them gains {agreement.disagreement / 4:.4f} of Brier score."
    )
    return Leg("epistemic", value, advice, beside)


def distributional_leg(familiarity: Familiarity | None, has_reference: bool) -> Leg:
    if familiarity is None:
        needs = "two points on each side" if has_reference else "the model's data (--reference)"
        return Leg("distributional", None, f"Not measured: it needs {needs}.")
    if familiarity.departure:
        advice = "Outside the reference, which cannot vouch for these rows."
    else:
        advice = "Not shown to be outside the reference. A harmful shift can still look familiar."
    return Leg("distributional", familiarity.value, advice, familiarity.standing)


def replicate_faults(agreement: Agreement | None, overconfident: bool) -> list[Fault]:
    if agreement is None:
        return []
    found, count, disagreement = [], agreement.replicates, agreement.disagreement
    if agreement.distinct == 1:
        told = f"Its {count} replicates are one stream copied {count} times."
        found.append(Fault("replicates-identical", told))
    elif agreement.distinct < count:
        told = f"Only {agreement.distinct} of its {count} replicates differ; the rest are copies."
        found.append(Fault("replicates-identical", told))
    if disagreement is not None and disagreement >= HIGH_DISAGREEMENT:
        told = (
            f"On the same case, its {count} replicates typically lie "
            f"{50 * disagreement**0.5:.0f} points from their mean."
        )
        found.append(Fault("replicates-disagree", told))
    elif disagreement is not None and overconfident:
        told = f"Its {count} replicates agree with each other, and are overconfident together."
        found.append(Fault("confidently-wrong", told))
    return found
