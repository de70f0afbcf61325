"""The three legs of uncertainty, each on [0, 1], from summary figures."""


def aleatoric(base_rate: float) -> float:
    return float(4 * base_rate * (1 - base_rate))


def epistemic(disagreement: float, decisions: float) -> float:
    """`disagreement` is 4 × the mean, over decisions, of the population variance across streams."""
    thinness = 1 / (1 + decisions)
    return float(min(1.0, disagreement + thinness * (1 - disagreement)))


def distributional(
    case_mean: float, case_sd: float, reference_mean: float, reference_sd: float
) -> float:
    """A sample standard deviation of exactly 0 means that the series is constant."""
    shift = max(abs(case_mean - reference_mean), abs(case_sd - reference_sd))
    return float(shift / (shift + reference_sd)) if shift else 0.0
