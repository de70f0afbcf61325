"""Choose the rates to watch for a kind of forecast, and measure them in each row.

A `WatchedRate` says what a rate is, and which fault a low and a high value mean. A `Rate` has its
`stated` probability and its observed 0 or 1 in each row of `Cases`, a batch of rows. The leading
rate is the first and main one, such as an interval's coverage. A claim is a `central` interval
between the levels `low` and `high`, or a lone quantile at `high`. `ReferenceBins` holds what was
usual in the reference, an earlier table from a time when all was well. A rate is `unstated` if only
the reference says what to expect of it.

An event is `chosen` if the forecaster picks it row by row, as it does its top class. A call
predicts the event if its probability is over the usual one, and else its absence. A far miss is an
outcome that lies many times the stated uncertainty from its forecast, and `FAR_MISSES_ALLOWED` is
the share of them that is let pass.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from howsure.auditing.findings.labels import AxisLabel
from howsure.common.text import level_text, percent
from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim, NumberForecast, ProbabilityForecast
from howsure.maths.types import Floats
from howsure.monitoring.rates import (
    CONFIDENT_LEVEL,
    FAR_MISSES_ALLOWED,
    Direction,
    RateKind,
    Scope,
    WatchedRate,
)
from howsure.monitoring.sums.reference_bins import AXES, IS_LOW_CUT, ReferenceBins
from howsure.stats.rates import (
    Rate,
    claim_rates,
    event_rates,
    far_miss_rate,
    joint_rate,
    side_miss_rates,
)

# A floor on a row's sd, so that a period of all but certain forecasts does not outweigh the others.
_LEAST_CONFIDENT_SD = 0.1
_ROUNDING_ERROR = 1e-9

# What a low rate means, and what a high one does.
_Directions = tuple[Direction | None, Direction]
_OF_COVERAGE = Direction.UNDER_COVERAGE, Direction.OVER_COVERAGE
_OF_CONFIDENCE = Direction.OVERCONFIDENT, Direction.UNDERCONFIDENT
_RISES_WITH_OUTCOMES = Direction.OUTCOMES_LOWER, Direction.OUTCOMES_HIGHER
_FALLS_WITH_OUTCOMES = Direction.OUTCOMES_HIGHER, Direction.OUTCOMES_LOWER
_OF_TAIL_MISSES = None, Direction.UNDER_COVERAGE


class MeasuredRate(NamedTuple):
    """A watched rate, with its values in each row.

    For a rate of some rows only, `included` is 1 in those and 0 elsewhere. `variance`, if given,
    replaces the one that the stated probability implies.
    """

    watched: WatchedRate
    rate: Rate
    included: Floats | None = None
    variance: Floats | float | None = None

    @property
    def null_variance(self) -> Floats | float:
        """The variance of a row's 0 or 1, if the forecast is right."""
        return self.rate.null_variance if self.variance is None else self.variance


def measure_rates(cases: Cases, bins: ReferenceBins) -> Iterator[MeasuredRate]:
    """Each rate to watch for this kind of forecast, with its values by row. The leading is first.

    The rows have one output, or several that a band must hold all at once. Far misses of a number
    need the reference's usual spread, which `bins` has if its `model_index` is not empty.
    """
    schema = cases.schema
    if schema.can(Ability.PROBABILITIES):
        probabilities = cases.forecast.as_probabilities
        yield from _probability_rates(probabilities, cases.outcome, bins.usual_probabilities)
        return
    forecasts = [forecast.as_numbers for forecast in cases.forecasts]
    if len(forecasts) == 1:
        yield from _number_rates(forecasts[0], cases.outcome, schema.level, bins.rounding_step)
        if bins.model_index or not schema.can(Ability.NUMBER):
            yield from _far_misses(cases, bins)
    elif all_inside := joint_rate(forecasts, cases.outcomes, schema.level):
        # A level for all outputs at once states no other rate.
        yield MeasuredRate(replace(_coverage(schema.level), joint=True), all_inside)


def _probability_rates(
    forecast: ProbabilityForecast, outcome: Floats, usual_probabilities: Sequence[float]
) -> Iterator[MeasuredRate]:
    """How often each event happens, and how often a call for or against it is right.

    When forecasts are too bold or too timid, their errors cancel in the first rate and add up in
    the second. The usual probability divides the calls, since a rare event never passes 50%.
    """
    events = zip(event_rates(forecast, outcome), usual_probabilities, strict=False)
    for index, ((event, rate), usual) in enumerate(events):
        if event.chosen:
            watched = WatchedRate(RateKind.TOP_CLASS, event.noun, *_OF_CONFIDENCE, event=event)
        else:
            watched = WatchedRate(RateKind.EVENT, event.noun, *_RISES_WITH_OUTCOMES, event=event)
        yield MeasuredRate(watched, rate)
        if index == 0:
            yield from _confident_rates(watched, rate)
        if not event.chosen:
            name = f"{event.noun} calls"
            calls = WatchedRate(RateKind.CALLS, name, *_OF_CONFIDENCE, level=usual, event=event)
            yield MeasuredRate(calls, rate.of_calls(np.asarray(rate.stated > usual)))


def _confident_rates(parent: WatchedRate, rate: Rate) -> Iterator[MeasuredRate]:
    """An event's rate where its probability is near 1, and where it is near 0.

    They are kept apart, since the many sure calls against a rare event would hide the few for it.
    """
    variance = np.maximum(rate.null_variance, _LEAST_CONFIDENT_SD**2)

    def where_stated(end: str) -> WatchedRate:
        return parent.in_subset(Scope.CONFIDENT, f"stated {end}", f"it states {end}")

    near_one = np.asarray(rate.stated >= CONFIDENT_LEVEL - _ROUNDING_ERROR, np.float64)
    watched = where_stated(f"{percent(CONFIDENT_LEVEL)} or more")
    watched = replace(watched, when_low=Direction.OVERCONFIDENT, when_high=None)
    yield MeasuredRate(watched, rate, near_one, variance)
    if parent.kind is RateKind.EVENT:
        near_zero = np.asarray(rate.stated <= 1 - CONFIDENT_LEVEL + _ROUNDING_ERROR, np.float64)
        watched = where_stated(f"{percent(1 - CONFIDENT_LEVEL)} or less")
        watched = replace(watched, when_low=None, when_high=Direction.OVERCONFIDENT)
        yield MeasuredRate(watched, rate, near_zero, variance)


def _number_rates(
    forecast: NumberForecast, outcome: Floats, level: float, rounding_step: float
) -> Iterator[MeasuredRate]:
    """The rates of a forecast of a number: the coverage of its interval nearest `level`, and more.

    The others are those of its quantiles or, if it states none, of misses above and below the
    interval. Outcomes were recorded to the nearest `rounding_step`, if that is not 0.
    """
    rates = claim_rates(forecast, outcome, rounding_step)
    interval = Claim.around(level)
    if intervals := [claim for claim in rates if claim.central]:
        interval = min(intervals, key=lambda claim: abs(claim.stated - level))
        yield MeasuredRate(_coverage(interval.stated), rates[interval])
    if below_quantile := {claim.high: rate for claim, rate in rates.items() if not claim.central}:
        has_levels = Ability.QUANTILES in forecast.abilities
        stated_levels = forecast.as_quantiles.levels if has_levels else ()
        yield from _quantile_rates(below_quantile, interval, stated_levels)
    elif (bounds := forecast.interval(level)) is not None:
        below, above = side_miss_rates(interval, *bounds, outcome, rounding_step)
        for kind, name, direction, rate in (
            (RateKind.ABOVE, "above", Direction.OUTCOMES_HIGHER, above),
            (RateKind.BELOW, "below", Direction.OUTCOMES_LOWER, below),
        ):
            yield MeasuredRate(WatchedRate(kind, name, None, direction, unstated=True), rate)


def _coverage(level: float) -> WatchedRate:
    return WatchedRate(RateKind.COVERAGE, "coverage", *_OF_COVERAGE, level=level)


def _quantile_rates(
    below_quantile: dict[float, Rate], interval: Claim, stated_levels: Sequence[float]
) -> Iterator[MeasuredRate]:
    """The rates of outcomes beyond some quantiles, each quantile at most once.

    First come those nearest to the interval's two ends and to the median. Then come the other
    `stated_levels` that are in the tails, the outermost two first. `below_quantile` has, for each
    level, the rate of outcomes below that quantile.
    """
    unused = set(below_quantile)

    def measured(
        level: float, kind: RateKind, name: str, directions: _Directions, scope: Scope
    ) -> MeasuredRate:
        """Mark a level as used, and give the rate below its quantile, or above for such a kind."""
        unused.remove(level)
        rate = below_quantile[level]
        watched = WatchedRate(kind, name, *directions, scope, level=Claim(0, level).stated)
        counts_above = kind in (RateKind.ABOVE, RateKind.FAR_ABOVE, RateKind.TAIL_ABOVE)
        return MeasuredRate(watched, rate.opposite() if counts_above else rate)

    targets = [
        (interval.high, RateKind.ABOVE, "above", _RISES_WITH_OUTCOMES),
        (interval.low, RateKind.BELOW, "below", _FALLS_WITH_OUTCOMES),
        (0.5, RateKind.MEDIAN, "median", _FALLS_WITH_OUTCOMES),
    ]
    for target, kind, name, directions in targets:
        level = _nearest(list(below_quantile), target)
        # A quantile that is nearest to two targets serves the one that is nearer to it.
        if _nearest([interval.high, interval.low, 0.5], level) == target and level in unused:
            yield measured(level, kind, name, directions, Scope.OVERALL)

    highest, lowest = max(stated_levels, default=0.5), min(stated_levels, default=0.5)
    if highest in unused and highest >= CONFIDENT_LEVEL:
        yield measured(highest, RateKind.FAR_ABOVE, "far above", _OF_TAIL_MISSES, Scope.OVERALL)
    if lowest in unused and 1 - lowest >= CONFIDENT_LEVEL:
        yield measured(lowest, RateKind.FAR_BELOW, "far below", _OF_TAIL_MISSES, Scope.OVERALL)
    for level in stated_levels:
        if level in unused and level >= CONFIDENT_LEVEL:
            name = f"above {level_text(level)}"
            yield measured(level, RateKind.TAIL_ABOVE, name, _OF_TAIL_MISSES, Scope.TAIL)
        elif level in unused and 1 - level >= CONFIDENT_LEVEL:
            name = f"below {level_text(level)}"
            yield measured(level, RateKind.TAIL_BELOW, name, _OF_TAIL_MISSES, Scope.TAIL)


def _nearest(levels: Sequence[float], target: float) -> float:
    return min(levels, key=lambda level: abs(level - target))


def _far_misses(cases: Cases, bins: ReferenceBins) -> Iterator[MeasuredRate]:
    """The rate of far misses, if the forecast has a scale to measure them by.

    However narrow the forecast, a miss is not far if it is small beside the model's usual spread in
    the reference, or beside the step to which outcomes are rounded.
    """
    usual_spread = np.maximum(bins.usual_spread[bins.model_of_rows(cases)], bins.rounding_step)
    far = cases.forecast.as_numbers.far_misses(cases.outcome, usual_spread)
    if far is not None:
        kind, direction = RateKind.FAR_MISSES, Direction.FAR_MISSES
        watched = WatchedRate(kind, "far misses", None, direction, Scope.FAR, how_far=far.how_far)
        # Quantiles and intervals state how often they are missed, and nothing of how far.
        watched = replace(watched, unstated=cases.schema.can(Ability.QUANTILES))
        # One for all rows: an ensemble states its highest chance of a far miss where it has one.
        yield MeasuredRate(watched, far_miss_rate(far), variance=FAR_MISSES_ALLOWED)


def is_watched_in_ranges(rate: WatchedRate, position: int) -> bool:
    """The leading rate and the median are also watched at low and high centres and spreads."""
    return position == 0 or rate.kind is RateKind.MEDIAN


def range_rates(
    rates: Sequence[WatchedRate], cuts: Floats, schema: Schema
) -> Iterator[WatchedRate]:
    """The descriptions of the rates watched where the forecast's centre or spread is low or high.

    A range is the values under a low cut, or over a high one. `cuts` is (axes, cuts), and the axes
    are the centre and the spread. The rates go by axis, then parent rate, then range.
    """
    parents = [rate for position, rate in enumerate(rates) if is_watched_in_ranges(rate, position)]
    spread_is_width = schema.can(Ability.QUANTILES) and not schema.can(Ability.MEMBERS)
    for axis, axis_cuts in zip(AXES, cuts, strict=True):
        label = AxisLabel.of(axis, schema)
        axis_name = "width" if axis == "spread" and spread_is_width else axis
        cut_texts = label.cuts(axis_cuts, axis_cuts)
        ends = [
            f"under {cut}" if is_low else f"over {cut}"
            for is_low, cut in zip(IS_LOW_CUT, cut_texts, strict=True)
        ]
        for parent in parents:
            for end in ends:
                yield parent.in_subset(Scope.RANGE, f"{axis_name} {end}", label.clause.format(end))
