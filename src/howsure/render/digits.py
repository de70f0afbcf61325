"""Figures as text: with fixed decimals for the full report, or rounded to their intervals."""

import math
import statistics
from collections.abc import Callable, Sequence

from howsure.render.blocks import Cell
from howsure.stats.estimates import Metric

NumberFormat = Callable[[float], str]

_PERCENTAGES = ("coverage", "coverage_reachable", "accuracy", "event_rate")
_PERCENTAGE_PREFIXES = ("rule_", "share_below_")
_HUGE = 1e9  # from here on, an exponent is easier to read than the digits
_MOST_DECIMALS = 7  # and likewise beyond these
_ROUNDING_ERROR = 1e-15


def fixed_decimals(value: float, decimals: int = 6) -> str:
    """So that a column of figures lines up. Each further digit before the point costs a decimal."""
    if not math.isfinite(value):
        return str(value)
    size = abs(value)
    if size >= _HUGE or _ROUNDING_ERROR < size < 10.0**-decimals:
        return f"{value:.2e}"
    decimals = max(decimals - (_whole_digits(size) - 1), 0)
    return f"{round(value, decimals):z,.{decimals}f}"


def interval_text(metric: Metric, decimals: int = 4) -> str:
    if metric.low is None or metric.high is None:
        return ""
    return f"{fixed_decimals(metric.low, decimals)} to {fixed_decimals(metric.high, decimals)}"


def _whole_digits(size: float) -> int:
    return len(str(int(size)))


def _supported_decimals(metrics: Sequence[Metric]) -> int:
    """Enough to show a fifth of the median interval; with no interval, a hundredth of the value."""
    widths = [
        metric.high - metric.low
        for metric in metrics
        if metric.low is not None and metric.high is not None
    ]
    steps = [width / 5 for width in widths if 0 < width < math.inf]
    if not steps:
        steps = [abs(metric.value) / 100 for metric in metrics if 0 < abs(metric.value) < math.inf]
    return math.ceil(-math.log10(statistics.median(steps))) if steps else 0


def supported_format(metrics: Sequence[Metric]) -> NumberFormat:
    """Writes figures with the digits that these intervals support; with none, three digits."""
    finite_sizes = [abs(metric.value) for metric in metrics if math.isfinite(metric.value)]
    # Whole numbers keep three digits, or close figures would read as one.
    fewest_decimals = min(3 - _whole_digits(min(finite_sizes, default=0)), 0)
    decimals = max(_supported_decimals(metrics), fewest_decimals)

    def write(value: float) -> str:
        if not math.isfinite(value) or abs(value) >= _HUGE or decimals > _MOST_DECIMALS:
            return f"{value:.3g}"
        return f"{round(value, decimals):z,.{max(decimals, 0)}f}"

    return write


def is_percentage(metric: str) -> bool:
    return metric in _PERCENTAGES or metric.startswith(_PERCENTAGE_PREFIXES)


def _format_of(name: str, metrics: Sequence[Metric]) -> NumberFormat:
    if name == "relative_score":
        return lambda ratio: f"{ratio:.2f}" if 0.1 <= ratio < 100 else f"{ratio:.2g}"
    if not is_percentage(name):
        return supported_format(metrics)
    write = supported_format([_in_percent(metric) for metric in metrics])
    return lambda share: write(100 * share) + "%"


def _in_percent(metric: Metric) -> Metric:
    low, high = (None if end is None else 100 * end for end in (metric.low, metric.high))
    return Metric(100 * metric.value, low, high)


def rounded_cell(name: str, metric: Metric, peers: Sequence[Metric | None] = ()) -> Cell:
    """A figure over its interval. It is rounded as its `peers` in the column are, or else alone."""
    rounded_like = [peer for peer in peers if peer is not None] or [metric]
    if metric.low is None or metric.high is None:
        return Cell(_format_of(name, rounded_like)(metric.value))
    # Beside far larger figures, their digits would round this one away.
    if _supported_decimals([metric]) > _supported_decimals(rounded_like) + 1:
        rounded_like = [metric]
    write = _format_of(name, rounded_like)
    return Cell(write(metric.value), f"{write(metric.low)} to {write(metric.high)}")
