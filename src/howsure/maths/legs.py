"""Three separate indices of uncertainty, called its *legs*. They follow SharpeBench.

Each lies in [0, 1]. They are not probabilities, and are never summed.
"""

from howsure.maths.types import Floats


def aleatoric_leg(base_rate: float) -> float:
    """Noise in the outcomes: 4p(1 − p), the Bernoulli variance over its maximum."""
    return float(4 * base_rate * (1 - base_rate))


def aleatoric_leg_of_classes(shares: Floats) -> float:
    """The Gini impurity 1 − Σp² over its maximum, 1 − 1/k. For two classes it is 4p(1 − p)."""
    return min(float((shares * (1 - shares)).sum() / (1 - 1 / len(shares))), 1.0)


def epistemic_leg(disagreement: float, decisions: float) -> float:
    """Lack of knowledge: 1 − (1 − D)(1 − T), for several runs that forecast the same n decisions.

    The `disagreement` D is 4 × the mean, over decisions, of the population variance of the runs'
    probabilities. The thinness T = 1/(1 + n) is high where there are few decisions.
    """
    thinness = 1 / (1 + decisions)
    return float(min(1.0, disagreement + thinness * (1 - disagreement)))


def distributional_leg(
    case_mean: float, case_sd: float, reference_mean: float, reference_sd: float
) -> float:
    """The shift of a series, the case, from a reference series: d/(1 + d).

    d is the larger of the changes in mean and in standard deviation, over the reference's standard
    deviation. So against a constant reference the result is 0 for no change, and else 1.
    """
    shift = max(abs(case_mean - reference_mean), abs(case_sd - reference_sd))
    return float(shift / (shift + reference_sd)) if shift else 0.0
