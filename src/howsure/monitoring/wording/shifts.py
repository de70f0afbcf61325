"""A shift of the forecasts, or of a feature, in words.

A variable is a feature, or a figure of the forecasts, such as their centre. A region is a set of
its values, on some side of one or two cuts. In a shift, a region holds more of the rows than it did
in the reference, an earlier table from a time when all was well.
"""

import math

from howsure.auditing.results import Group
from howsure.common.text import EMPTY, few_digits, moment_at, moment_text, percent
from howsure.data.columns.features import RARE
from howsure.monitoring.sums.variables import Region, Side, Variable


def region_text(variable: Variable, region: Region, trending: bool) -> str:
    """The region in words that follow "was", as in "over 0.91".

    `trending` is whether its cuts move to allow for a trend that the reference had.
    """
    cuts = [_value_text(variable, cut) for cut in region.cuts]
    beyond_trend = " (beyond its trend)" if trending else ""
    match region.side:
        case Side.EMPTY:
            return "empty"
        case Side.FAR_OUTSIDE if region.cuts[0] == region.cuts[1]:
            return f"other than {cuts[0]}"
        case Side.FAR_OUTSIDE:
            return "far outside its usual range"
        case Side.BETWEEN if cuts[0] == cuts[1]:
            return cuts[0]
        case Side.BETWEEN:
            return f"between {cuts[0]} and {cuts[1]}"
        case Side.UNDER:
            return f"under {cuts[0]}{beyond_trend}"
        case Side.OVER:
            return f"over {cuts[0]}{beyond_trend}"
        case Side.AT_LABEL:
            return cuts[0]
        case Side.OFF_LABEL:
            return f"other than {cuts[0]}"


def _value_text(variable: Variable, value: float) -> str:
    """One of a variable's values as text: a label for its code, a date, a duration or a number."""
    if variable.sort == "label":
        return "a new or rare label" if value == RARE else repr(variable.labels[int(value)])
    if variable.sort == "time" and math.fabs(value) < 6e16:  # microseconds, within the calendar
        return moment_text(moment_at(value, calendar=True))
    number = few_digits(value, 3)
    return f"{number} seconds" if variable.sort == "duration" else number


def shift_message(variable: Variable, region: str, observed: float, usual: float) -> str:
    """The alarm's sentence: the region's `observed` share of the rows, against the `usual` one."""
    subject = f"feature {variable.name!r}" if variable.is_feature else f"stated {variable.name}"
    return (
        f"The {subject} was {region} in {percent(observed)} of the rows, against "
        f"the reference's usual {percent(usual)}."
    )


def shifted_group_message(group: Group, observed: float, usual: float) -> str:
    name = ", ".join(f"{column} {label or EMPTY!r}" for column, label in group.items())
    return f"Most of that rise is in {name}: {percent(observed)}, against {percent(usual)}."
