"""Screening: a goodness-of-fit test of a fitted method, where cross-validation is too slow.

A *step* is a fitted method. It is tested on the rows that it was fitted on, taken as independent.
`cases.effective` is their effective sample size n. Each z-score here is about standard normal if
the step is right. A step's `values` are its quantiles, and its `band` is the interval that a
conformal threshold would widen. The *spread* is the forecast's stated standard deviation.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.empirical import fractional_ranks, weighted_quantiles
from howsure.maths.regression.smooth_errors import hat_basis
from howsure.maths.types import Bools, Floats
from howsure.repairs.choosing.conditions import few_classes
from howsure.repairs.methods.base import Method, ProbabilityMethod, clip_probability
from howsure.repairs.methods.numbers.base import NumberMethod, nearest_base
from howsure.repairs.methods.probabilities.multiclass import hinges
from howsure.stats.rates import quantile_rate, smallest_gap
from howsure.stats.sums import ratio

_ALPHA = 0.01
_ALPHA_FOR_A_CONTEST = 0.1  # a lower one spares more contests, and misses more small gains
_LEVELS = (0.05, 0.5, 0.95)
_NORMAL_SCORES = np.array([[-1.6448536269514722, 0.0, 1.6448536269514722]])  # of those levels
_KNOT_LEVELS = (0.02, 0.2, 0.4, 0.6, 0.8, 0.98)


class _ChiSquared(NamedTuple):
    degrees_of_freedom: int
    statistic: float

    @property
    def gain(self) -> float:
        """In total log likelihood, beyond what chance gives."""
        return (self.statistic - self.degrees_of_freedom) / 2

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(*self))


def first_to_pass(steps: Iterable[Method], cases: Cases, independent: bool) -> int | None:
    """The position of the first step that shows no fault.

    Dependent rows fail the test too often, so there only the first is tested.
    """
    for position, step in enumerate(islice(steps, None if independent else 1)):
        if not _shows_a_fault(step, cases):
            return position
    return None


def _shows_a_fault(step: Method, cases: Cases) -> bool:
    """Whether a chi-squared test rejects it at 1%. Probabilities have two, with Bonferroni."""
    if isinstance(step, NumberMethod):
        tests = [_test_of_numbers(step, cases)]
    else:
        assert isinstance(step, ProbabilityMethod)
        probs = step.by_outcome(cases)
        tests = [_calibration_score_test(probs, cases), _class_totals_test(probs, cases)]
    return any(test.p_value < _ALPHA / len(tests) for test in tests)


def leaves_nothing_to_gain(step: Method, cases: Cases, negligible: float = 0.0) -> bool:
    """Whether its probabilities pass a test of each fault that the methods could repair.

    A map gains about half its score statistic in total log likelihood, and out of fold loses about
    1 for each parameter. So where no test rejects, another method would hardly ever beat it.
    A test is passed over if the gain that it implies is a `negligible` share of the log loss.
    """
    assert isinstance(step, ProbabilityMethod)
    probs = clip_probability(step.by_outcome(cases))
    logs, classes = np.log(probs), probs.shape[1]
    tests = [
        _shared_terms_test([logs], probs, cases),
        _calibration_score_test(probs, cases),
        _class_totals_test(probs, cases),
    ]
    if classes > 2:
        slopes_test = _matrix_test if few_classes(cases) else _class_slopes_test
        tests.append(slopes_test(logs, probs, cases))
        tests.append(_shared_terms_test([logs, *hinges(probs)], probs, cases))
    log_loss = -cases.normalised_weights @ logs[np.arange(len(logs)), cases.outcome.astype(np.intp)]
    p_values = [1.0 if test.gain < negligible * log_loss else test.p_value for test in tests]
    p_values.append(_least_likely_outcome_p_value(probs, cases))
    return min(p_values) > _ALPHA_FOR_A_CONTEST / len(p_values)


def _test_of_numbers(step: NumberMethod, cases: Cases) -> _ChiSquared:
    """A chi-squared test of a numeric forecast's quantiles, symmetry and residuals.

    The statistic is the sum of the squares of several z-scores, which are nearly uncorrelated.
    """
    weights = cases.normalised_weights / cases.normalised_weights.sum()
    z_scores = _quantile_z_scores(step, cases, weights)
    if not step.per_side:  # one threshold serves both ends, so lopsided misses are a fault
        z_scores.append(_symmetry_z_score(step, cases, weights))
    z_scores += _correlation_z_scores(step, cases, weights)
    return _ChiSquared(len(z_scores), float(np.dot(z_scores, z_scores)))


def _quantile_z_scores(step: NumberMethod, cases: Cases, weights: Floats) -> list[float]:
    """For τ = 5%, 50% and 95%: (share below the τ-quantile − τ) / √(τ (1 − τ) / n).

    Outcomes that tie with the quantile count in the step's favour.
    """
    predicted = cases.limits.clip(step.values(cases, _NORMAL_SCORES))
    z_scores = []
    for level, quantile in zip(_LEVELS, predicted.T, strict=True):
        rate = quantile_rate(level, quantile, cases.outcome)
        without_ties, with_ties = weights @ rate.observed(+1), weights @ rate.observed(-1)
        gap = smallest_gap(without_ties - level, with_ties - level)
        z_scores.append(float(gap * np.sqrt(cases.effective / rate.null_variance)))
    return z_scores


def _symmetry_z_score(step: NumberMethod, cases: Cases, weights: Floats) -> float:
    """The z-score of a sign test: do far outcomes lie above the interval as often as below?

    It takes the quarter of the outcomes that lie farthest out from the band nearest to 90%.
    """
    bases = step.bases(cases.schema.spec)
    interval = step.band(cases, bases[nearest_base(bases, 0.9, "both")])
    scores = interval.scores(cases.outcome, cases.limits)  # the distances beyond each end
    is_far = _centred_ranks(scores["both"]) > 0.25
    sign = is_far * np.sign(scores["upper"] - scores["lower"])
    return float(ratio(weights @ sign, np.sqrt(weights @ np.abs(sign))) * np.sqrt(cases.effective))


def _correlation_z_scores(step: NumberMethod, cases: Cases, weights: Floats) -> list[float]:
    """√n × correlations of the residuals' ranks with the ranks of the stated centre and spread.

    The squares of the centred ranks enter on both sides, to show a wrong width or a curved bias.
    """
    stated = [cases.center]
    if cases.schema.can(Ability.CLAIMS):
        stated.append(cases.forecast.as_numbers.spread)
    stated_ranks = np.array([_centred_ranks(values) for values in stated])
    stated_terms = _standardised_with_squares(stated_ranks, weights)
    residual_terms = _standardised_with_squares(_centred_ranks(step.residuals(cases)), weights)
    correlations = residual_terms * weights @ stated_terms.T
    return list(correlations.ravel() * np.sqrt(cases.effective))


def _centred_ranks(values: Floats) -> Floats:
    """Mid-ranks, scaled to run from −½ to ½."""
    return fractional_ranks(values) - 0.5


def _standardised_with_squares(series: Floats, weights: Floats) -> Floats:
    """(terms, rows): each series and then each one's square, with mean 0 and variance 1."""
    terms = np.vstack([series, series * series])
    terms = terms - (terms @ weights)[:, None]
    return np.asarray(terms / np.sqrt(np.square(terms) @ weights + 1e-12)[:, None])


def _calibration_score_test(probs: Floats, cases: Cases) -> _ChiSquared:
    """The score test for adding a linear spline in the logit of the event, or of the top class."""
    weights, true_class = cases.normalised_weights, cases.outcome.astype(np.intp)
    tested_class = probs.argmax(axis=1) if probs.shape[1] > 2 else np.ones_like(true_class)
    prob = clip_probability(probs[np.arange(len(probs)), tested_class])
    happened, logit = true_class == tested_class, np.log(prob / (1 - prob))
    basis = hat_basis(logit, np.unique(weighted_quantiles(logit, weights, _KNOT_LEVELS)))
    return _score_test(basis, prob, happened, weights)


def _score_test(basis: Floats, prob: Floats, happened: Bools, weights: Floats) -> _ChiSquared:
    """Rao's score test for adding the columns of B to the logit of an event.

    It is uᵀ V⁻¹ u, where u = Bᵀ w (y − p) and V = Bᵀ w p (1 − p) B.
    """
    score = basis.T @ (weights * (happened - prob))
    information = basis.T @ (basis * (weights * prob * (1 - prob))[:, None])
    return _quadratic_form(score, information)


def _quadratic_form(score: Floats, information: Floats) -> _ChiSquared:
    """uᵀ V⁻¹ u, with a small ridge for terms that do not vary."""
    statistic = score @ np.linalg.lstsq(information + 1e-9 * np.eye(len(score)), score)[0]
    return _ChiSquared(len(score), float(statistic))


def _shared_terms_test(terms: list[Floats], probs: Floats, cases: Cases) -> _ChiSquared:
    """The score test for adding terms to all classes' logits. For log p, that is a temperature.

    Each term is (rows, classes). It is uᵀ V⁻¹ u, where u = Σ w (the true class's term − E[term])
    and V = Σ w Cov[terms], with E and Cov over each row's classes.
    """
    weights, true_cells = (
        cases.normalised_weights,
        (np.arange(len(probs)), cases.outcome.astype(int)),
    )
    means = np.array([np.einsum("ij,ij->i", probs, term) for term in terms])
    score = (np.array([term[true_cells] for term in terms]) - means) @ weights
    weighted_probs = weights[:, None] * probs
    weighted_terms = (weighted_probs * term for term in terms)
    products = [[np.vdot(first, second) for second in terms] for first in weighted_terms]
    return _quadratic_form(score, np.array(products) - means * weights @ means.T)


def _class_slopes_test(logs: Floats, probs: Floats, cases: Cases) -> _ChiSquared:
    """Σ over the classes of the score statistic for a slope in the class's log p, given a shift.

    0.1 is added to each variance, for rare classes.
    """
    weights, true_class = cases.normalised_weights, cases.outcome.astype(np.intp)
    variances = weights[:, None] * probs * (1 - probs)
    centred = logs - np.einsum("ij,ij->j", variances, logs) / variances.sum(axis=0)
    of_true_class = centred[np.arange(len(logs)), true_class]
    observed = np.bincount(true_class, weights * of_true_class, probs.shape[1])
    expected = weights @ (probs * centred)
    variance = np.einsum("ij,ij,ij->j", variances, centred, centred) + 0.1
    return _ChiSquared(len(observed), float(np.sum(np.square(observed - expected) / variance)))


def _matrix_test(logs: Floats, probs: Floats, cases: Cases) -> _ChiSquared:
    """(1 − 1 / K) × Σ over the K classes of the score statistic for adding every class's logit."""
    classes = probs.shape[1]
    basis = np.column_stack([np.ones(len(probs)), logs[:, 1:] - logs[:, :1]])
    statistic = sum(
        _score_test(basis, prob, cases.outcome == index, cases.normalised_weights).statistic
        for index, prob in enumerate(probs.T)
    )
    return _ChiSquared(classes * (classes - 1), statistic * (1 - 1 / classes))


def _least_likely_outcome_p_value(probs: Floats, cases: Cases) -> float:
    """The expected number of outcomes as unlikely as the least likely one, which bounds its chance.

    A score test can overlook one certain forecast that missed, though it costs much log loss.
    """
    least = probs[np.arange(len(probs)), cases.outcome.astype(np.intp)].min()
    return float(probs[probs <= least].sum())


def _class_totals_test(probs: Floats, cases: Cases) -> _ChiSquared:
    """(1 − 1 / K) × Σ (observed − expected)² / variance, over the K classes' totals.

    The factor allows for the totals' fixed sum. 0.1 is added to each variance, for rare classes.
    """
    weights, classes = cases.normalised_weights, probs.shape[1]
    observed = np.bincount(cases.outcome.astype(np.intp), weights, classes)
    expected, variance = weights @ probs, weights @ (probs * (1 - probs)) + 0.1
    statistic = np.sum(np.square(observed - expected) / variance) * (1 - 1 / classes)
    return _ChiSquared(classes - 1, float(statistic))
