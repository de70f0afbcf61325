"""The audit's figures of past rows under any weights, each with the influence of every row.

`Cases` hold the rows of one forecaster and one output. Weights sum to 1. A row's *influence* is the
derivative of the figure with respect to its weight, so that the figure varies as a mean of
influences does. For a mean, it is the row's value less that mean.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Event
from howsure.maths.types import Floats
from howsure.stats.sum_index import sum_by

Range = Literal["share", "positive", "any"]

_RANGE_OF_SCORE: dict[str, Range] = {"coverage": "share", "accuracy": "share", "log_score": "any"}


class Figure(NamedTuple):
    """`range` and `most` say what values it can take. It is about a `base` share of the rows."""

    value: float
    influence: Floats
    range: Range
    base: float = 1.0
    most: float = np.inf


def ratio_figure(
    numerator: Floats, denominator: Floats, weights: Floats, value_range: Range
) -> Figure | None:
    """r = Σ wa / Σ wb, for the numerator a and the denominator b. Influence: (a − rb) / Σ wb."""
    total = float(weights @ denominator)
    if not 0 < total < np.inf:
        return None
    if np.isinf(numerator).any():
        return Figure(float(numerator.max()), np.zeros(len(weights)), value_range)
    value = float(weights @ numerator) / total
    base = float(weights @ (denominator != 0))
    return Figure(value, (numerator - value * denominator) / total, value_range, base)


def _mean(values: Floats, weights: Floats, value_range: Range) -> Figure | None:
    """Over the rows that have a value."""
    known = ~np.isnan(values)
    return ratio_figure(np.where(known, values, 0), known.astype(np.float64), weights, value_range)


def figures_of(cases: Cases, weights: Floats) -> dict[str, Figure]:
    figures = {
        name: _mean(score.values, weights, _RANGE_OF_SCORE.get(name, "positive"))
        for name, score in (cases.scores | cases.point_scores).items()
    }
    if cases.schema.can(Ability.PROBABILITIES):
        figures.update(_of_probabilities(cases, weights))
        if brier := figures["brier"]:
            figures["brier"] = brier._replace(most=1.0 if cases.schema.can(Ability.EVENT) else 2.0)
    elif cases.schema.can(Ability.CLAIMS):
        figures.update(_of_numbers(cases, weights))
    return {name: figure for name, figure in figures.items() if figure is not None}


def _of_probabilities(cases: Cases, weights: Floats) -> Iterator[tuple[str, Figure | None]]:
    forecast, outcome = cases.forecast.as_probabilities, cases.outcome.astype(np.intp)
    shares = sum_by(outcome, weights, forecast.classes)
    yield "skill", _skill(cases, forecast.constant_scores(shares[None])[0, outcome], weights)
    event = next(forecast.events(cases.outcome))
    yield "auroc", _auroc(event, weights)
    if cases.schema.two_sided:
        yield "event_rate", _mean(event.happened, weights, "share")
    yield "observed_over_expected", ratio_figure(event.happened, event.prob, weights, "positive")


def _of_numbers(cases: Cases, weights: Floats) -> Iterator[tuple[str, Figure | None]]:
    """A quantile that stands alone, or beyond the interval, has the share of outcomes below it."""
    if cases.schema.can(Ability.NUMBER):
        order = np.argsort(cases.outcome)
        constant = np.empty(len(cases))
        constant[order] = cases.forecast.as_numbers.constant_scores(
            cases.outcome[order], weights[order]
        )
        yield "skill", _skill(cases, constant, weights)
    if not cases.schema.can(Ability.QUANTILES):
        return
    for claim, rate in cases.leading_claim_rates.items():
        if not claim.central and (claim.stated != 0.5 or "coverage" not in cases.scores):
            below = rate.observed(+1 if claim.stated < 0.5 else -1)  # a tie is no breach
            yield f"share_below_{claim.stated:g}", _mean(below, weights, "share")


def _skill(cases: Cases, constant_scores: Floats, weights: Floats) -> Figure | None:
    """1 − the forecast's score over that of always stating the outcomes' own distribution."""
    scores = cases.forecast.skill_scores(cases.outcome, cases.scores)
    relative = ratio_figure(scores, constant_scores, weights, "positive")
    if relative is None or not np.isfinite(relative.value) or not np.ptp(cases.outcome):
        return None
    return Figure(1 - relative.value, -relative.influence, "any", most=1.0)


def _auroc(event: Event, weights: Floats) -> Figure | None:
    """The chance that an event has a higher probability than a non-event, with ties as a half.

    An event's *placement* is the share of non-events that it outranks, and a non-event's is the
    share of events that outrank it. A row's influence is its placement less the area, over the
    share of rows on its side (DeLong).
    """
    happened = event.happened
    event_rate, non_event_rate = float(weights @ happened), float(weights @ (1 - happened))
    if min(event_rate, non_event_rate) < 1e-12:
        return None
    rank = np.unique(event.prob, return_inverse=True)[1]
    events = np.bincount(rank, weights * happened) / event_rate
    non_events = np.bincount(rank, weights * (1 - happened)) / non_event_rate
    event_placement = np.cumsum(non_events) - non_events / 2
    non_event_placement = 1 - np.cumsum(events) + events / 2
    area = float(events @ event_placement)
    influence = happened * (event_placement[rank] - area) / event_rate
    influence += (1 - happened) * (non_event_placement[rank] - area) / non_event_rate
    return Figure(area, influence, "share", base=min(event_rate, non_event_rate))
