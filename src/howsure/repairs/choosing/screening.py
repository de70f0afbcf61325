"""Whether a fitted step leaves any fault in sight: one cheap test, where contests are too many."""

from collections.abc import Iterator

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.empirical import fractional_ranks, weighted_quantiles
from howsure.maths.regression.smooth_errors import hat_basis
from howsure.maths.types import Floats
from howsure.repairs.methods.base import Method, ProbabilityMethod, clip_probability
from howsure.repairs.methods.numbers.base import NumberMethod, nearest_base
from howsure.stats.sums import ratio

_CHANCE = 0.01
_SCORES = np.array([[-1.6448536269514722, 0.0, 1.6448536269514722]])
_LEVELS = np.array([0.05, 0.5, 0.95])
_KNOTS = (0.02, 0.2, 0.4, 0.6, 0.8, 0.98)


def shows_a_fault(step: Method, cases: Cases) -> bool:
    """A chi-squared test on the rows that it was fitted on, taken as independent."""
    from scipy.special import chdtrc

    if isinstance(step, NumberMethod):
        terms = _of_numbers(step, cases)
        return bool(chdtrc(len(terms), terms @ terms) < _CHANCE)
    assert isinstance(step, ProbabilityMethod)
    return any(chdtrc(*test) < _CHANCE / 2 for test in _of_probabilities(step, cases))


def _of_numbers(step: NumberMethod, cases: Cases) -> Floats:
    """Standard scores: of its quantiles, its misses' sides, and its errors across the forecasts."""
    forecast, outcome, share = (
        cases.forecast,
        cases.outcome,
        cases.normalised_weights / cases.normalised_weights.sum(),
    )
    root = np.sqrt(cases.effective)
    quantiles = cases.limits.clip(step.values(cases, _SCORES))
    ends = share @ (outcome[:, None] < quantiles), share @ (outcome[:, None] <= quantiles)
    terms = [(np.clip(_LEVELS, *ends) - _LEVELS) / np.sqrt(_LEVELS * (1 - _LEVELS)) * root]

    if not step.per_side:
        bases = step.bases(cases.schema.spec)
        found = step.band(cases, bases[nearest_base(bases, 0.9, "both")]).scores(
            outcome, cases.limits
        )
        far = _ranks(found["both"])
        side = (far > 0.25) * np.sign(found["upper"] - found["lower"])
        terms.append(ratio(share @ side, np.sqrt(share @ np.abs(side)))[None] * root)

    error = _ranks(step.residuals(cases))
    stated = [
        cases.center,
        *([forecast.as_numbers.spread] if cases.schema.can(Ability.CLAIMS) else []),
    ]
    lines = np.array([_ranks(values) for values in stated])
    asked, given = (_standard(np.vstack([x, x * x]), share) for x in (error, lines))
    return np.concatenate([*terms, (asked * share @ given.T).ravel() * root])


def _ranks(values: Floats) -> Floats:
    return fractional_ranks(values) - 0.5


def _standard(rows: Floats, share: Floats) -> Floats:
    rows = rows - (rows @ share)[:, None]
    return np.asarray(rows / np.sqrt(np.square(rows) @ share + 1e-12)[:, None])


def _of_probabilities(step: ProbabilityMethod, cases: Cases) -> Iterator[tuple[float, float]]:
    """Degrees of freedom and statistics: across the range of its probabilities, and by class."""
    probs, counts, index = (
        step.by_outcome(cases),
        cases.normalised_weights,
        cases.outcome.astype(np.intp),
    )
    lead = probs.argmax(axis=1) if probs.shape[1] > 2 else np.ones_like(index)
    prob = clip_probability(probs[np.arange(len(index)), lead])
    logit = np.log(prob / (1 - prob))
    basis = hat_basis(logit, np.unique(weighted_quantiles(logit, counts, _KNOTS)))
    excess = basis.T @ (counts * ((index == lead) - prob))
    variance = basis.T @ (basis * (counts * prob * (1 - prob))[:, None])
    yield len(excess), excess @ np.linalg.solve(variance + 1e-9 * np.eye(len(excess)), excess)
    due, seen = counts @ probs, np.bincount(index, counts, probs.shape[1])
    yield (
        len(due) - 1,
        np.sum(np.square(seen - due) / (counts @ (probs * (1 - probs)) + 0.1)) * (1 - 1 / len(due)),
    )
