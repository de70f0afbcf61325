"""Estimate one forecaster's figures on new rows: audit the reference, reweighted to look like them.

The *reference* is past rows with outcomes. This assumes covariate shift: that, given the features
and the forecast, outcomes come about as they did. A new row is *outside* if rows like it are over
`MOST_RATIO` times commoner than in the reference, which then cannot speak for it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from howsure.data.cases import Cases
from howsure.errors import InputError
from howsure.estimating.figures import Figure, figures_of, ratio_figure
from howsure.estimating.inputs import Input, InputRows, inputs_of, samples_of
from howsure.estimating.intervals import Noise
from howsure.estimating.margins import fitted_to_margins, moved_pairs, pair_has_shifted
from howsure.estimating.raking import raked
from howsure.estimating.results import EstimateResult
from howsure.estimating.shift import LEAST_DISTANCE, changes_of, compare_inputs
from howsure.estimating.weights import MOST_RATIO, DensityRatios, density_ratios
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats, Rows
from howsure.stats.estimates import Metric

FEWEST_REFERENCE_ROWS = 20  # with fewer, no new row could be shown to lie outside
RISK = 0.02  # of calling rows shifted that were drawn as the reference was
MOST_OUTSIDE = 0.5  # beyond this share, an estimate would be of the minority
_LEAST_OUTSIDE = 0.01  # a smaller share is reported, but is no shift
_FEWEST_TO_CLASSIFY = 30  # rows on each side, for the classifier's gain to be about normal


class RuleRows(NamedTuple):
    """Where a rule `acts`. Its error, precision or recall is Σ numerator / Σ denominator."""

    metric: str
    acts: Bools
    numerator: Bools
    denominator: Bools

    def at(self, rows: Rows) -> "RuleRows":
        return RuleRows(self.metric, self.acts[rows], self.numerator[rows], self.denominator[rows])


def estimate_cases(
    reference: Cases,
    new: Cases,
    rule: tuple[RuleRows, RuleRows] | None = None,
    risk: float = RISK,
) -> EstimateResult:
    """Both hold one forecaster's rows for one output, each with a forecast and a positive weight.

    Every row of the reference has its outcome. The `rule` is given on each side, in that order.
    """
    acts = np.zeros(len(new), dtype=bool) if rule is None else rule[1].acts
    if len(reference) < FEWEST_REFERENCE_ROWS:
        acted = None if rule is None else int(acts.sum())
        return EstimateResult("outside", len(new), len(reference), 1.0, acted_outside=acted)
    if not (inputs := inputs_of(reference, new)):
        raise InputError(
            "A PIT is known only with its outcome, so nothing tells the new rows from the "
            "reference's. Name what is known of them with --features."
        )
    past, present = samples_of(reference, new)
    compared = compare_inputs(inputs, past, present, risk)
    ratios = density_ratios(inputs, past, present)
    outside = ratios.new > MOST_RATIO
    for one in compared:
        if one.lacking.any():
            outside |= one.lacking[one.new_bins]
    share_outside = 1.0 if outside.all() else float(present.weights @ outside)
    unweighted = _figures(reference, past.weights, rule)
    result = EstimateResult(
        verdict="outside",
        rows=len(new),
        reference_rows=len(reference),
        outside=share_outside,
        reference_metrics={name: figure.value for name, figure in unweighted.items()},
        changes=changes_of(compared),
        acted_outside=None if rule is None else int((acts & outside).sum()),
    )
    if share_outside > MOST_OUTSIDE:
        return result

    if rule is not None:
        before, after = (side.acts.astype(np.float64) for side in rule)
        inputs.append(Input("acts", before, after, labels=("yes",), of_forecast=True))
    inside_weights = np.where(outside, 0, present.weights)
    pairs = moved_pairs(compared, past, present)
    weights = past.weights * np.minimum(ratios.reference, MOST_RATIO)
    weights = fitted_to_margins(weights, compared, pairs, inside_weights)
    spreads = {one.input.name for one in compared if one.spread_differs}
    weights = raked(weights, inputs, present.weights, ~outside, spreads)
    noise = Noise.of(reference, weights, new, inside_weights)
    figures = _figures(reference, weights, rule)
    metrics = {name: noise.metric(figure) for name, figure in figures.items()}
    if "width" in metrics:
        metrics |= _known("width", _widths(new), inside_weights)
    if rule is not None:
        metrics |= _known("rule_share", acts.astype(np.float64), present.weights)
    # The classifier and the pairs each take a tenth of the risk, beside the single inputs.
    possible_pairs = math.comb(len(compared), 2)
    shifted = (
        share_outside >= _LEAST_OUTSIDE
        or any(change.distance >= LEAST_DISTANCE for change in result.changes)
        or _classifier_shows_shift(ratios, past, risk / 10)
        or any(pair_has_shifted(pair, past, present, risk / 10 / possible_pairs) for pair in pairs)
    )
    return replace(
        result,
        verdict="shifted" if shifted else "familiar",
        effective_rows=round(noise.past_cases),
        metrics=metrics,
        allows_for=tuple(noise.blocks),
    )


def _figures(
    reference: Cases, weights: Floats, rule: tuple[RuleRows, RuleRows] | None
) -> dict[str, Figure]:
    figures = figures_of(reference, weights)
    if rule is None:
        return figures
    acts, numerator, denominator = np.array(rule[0][1:], np.float64)
    of_rule = {
        rule[0].metric: ratio_figure(numerator, denominator, weights, "share"),
        "rule_share": ratio_figure(acts, np.ones(len(acts)), weights, "share"),
    }
    return {name: figure for name, figure in of_rule.items() if figure is not None} | figures


def _widths(new: Cases) -> Floats:
    """NaN for a row that states no interval at the level. A PIT has no width to ask for."""
    assert new.schema.can(Ability.NUMBER)
    bounds = new.forecast.as_numbers.interval(new.schema.level)
    return np.full(len(new), np.nan) if bounds is None else bounds[1] - bounds[0]


def _known(name: str, values: Floats, weights: Floats) -> dict[str, Metric]:
    """A mean that needs no outcome is taken from the new rows themselves, and has no error."""
    used = (weights > 0) & ~np.isnan(values)
    if not used.any():
        return {}
    mean = float(np.average(values[used], weights=weights[used]))
    return {name: Metric(mean, mean, mean)}


def _classifier_shows_shift(ratios: DensityRatios, reference: InputRows, risk: float) -> bool:
    """Beyond chance, and by `LEAST_DISTANCE`. Its total variation is E[max(1 − ratio, 0)]."""
    if min(len(ratios.reference), len(ratios.new)) < _FEWEST_TO_CLASSIFY:
        return False
    distance = reference.weights @ np.maximum(1 - ratios.reference, 0)
    return bool(ndtr(-ratios.gain_z) < risk and distance >= LEAST_DISTANCE)
