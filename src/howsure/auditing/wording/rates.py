"""A rate in a sentence.

A *claim* is a stated quantile or `central` interval. Its `stated` rate is the quantile's level, or
the interval's coverage. A rate's `margin` is that of its 95% confidence interval.
"""

from howsure.auditing.findings.faults import ObservedRate
from howsure.auditing.findings.labels import claim_name
from howsure.common.text import level_text, rates
from howsure.forecasts.base import Claim

_WRONG_TAIL_GAP = 0.8  # a quantile that is this far off is probably that of the other tail
CHECK_THE_SIGN = (
    "Check its sign and its level first. Beside returns, a 99% value at risk is negative, and its "
    "level is 0.01."
)


def is_of_the_other_tail(claim: Claim, observed: float) -> bool:
    """Whether a quantile is so far off that its sign or its level may be mistaken."""
    return not claim.central and abs(observed - claim.stated) > _WRONG_TAIL_GAP


def how_often(rate: ObservedRate) -> str:
    """How often outcomes met a quantile or an interval: a clause, with no capital or full stop."""
    claim = rate.subject
    assert isinstance(claim, Claim)
    stated = as_worded(claim, claim.stated)
    observed, _ = rates(as_worded(claim, rate.observed), rate.margin, stated)
    if claim.central:
        return f"its {claim_name(claim)} holds the outcome {observed}"
    passes = "falls below" if stated == claim.stated else "rises above"
    against = f"against {level_text(stated)} stated"
    return f"the outcome {passes} its {claim_name(claim)} {observed}, {against}"


def as_worded(claim: Claim, rate: float) -> float:
    """An upper tail is worded by its breaches, as a lower one is: the rate above, not below."""
    is_upper_tail = not claim.central and claim.stated > 0.95 - 1e-9
    return round(1 - rate, 12) if is_upper_tail else rate


def observed_and_stated(rate: ObservedRate) -> tuple[str, str]:
    return rates(rate.observed, rate.margin, rate.stated)


def probability_range(low: float, high: float) -> str:
    """A range of probabilities in words, such as "10% or less" or "20 to 40%"."""
    if low == 0:
        return f"{level_text(high)} or less"
    if high == 1:
        return f"{level_text(low)} or more"
    return f"{level_text(low).removesuffix('%')} to {level_text(high)}"
