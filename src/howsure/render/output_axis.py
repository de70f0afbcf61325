"""Whether outputs are many and in order, so that they are drawn along an axis."""

import re
from typing import NamedTuple

import numpy as np

from howsure.data.schema import Schema
from howsure.maths.types import Floats

_FEWEST_OUTPUTS = 13  # fewer are clearer with a line each
_NUMBERED_COLUMN = re.compile(r"(?P<before>.*?)(?P<number>\d+(?:\.\d+)?)(?P<after>\D*)")


class OutputAxis(NamedTuple):
    """Where each output lies. `name` is None where the user gave the axis none.

    It is `by_position` where the outputs have no numeric coordinate, and are only counted.
    """

    name: str | None
    coordinates: Floats
    by_position: bool = False

    def described(self, if_unnamed: str) -> str:
        name = if_unnamed if self.name is None else self.name
        return f"{name} (position)" if self.by_position else name


def output_axis(schema: Schema, fewest: int = _FEWEST_OUTPUTS) -> OutputAxis | None:
    """From the axes of an array, or from columns that are named like `day_1`, `day_2`, ..."""
    outputs = schema.outputs
    if len(outputs) < fewest:
        return None
    axes = [axis for axis in schema.roles.axes if axis.size > 1]
    if len(axes) == 1 and axes[0].labels and not isinstance(axes[0].labels[0], str):
        return OutputAxis(axes[0].name or "", np.array(axes[0].labels, dtype=float))
    if axes:
        name = ", then ".join(axis.name or "" for axis in axes) if axes[0].name else None
        return OutputAxis(name, np.arange(len(outputs), dtype=float), by_position=True)
    matches = [match for output in outputs if (match := _NUMBERED_COLUMN.fullmatch(output or ""))]
    patterns = {(match["before"], match["after"]) for match in matches}
    if len(matches) < len(outputs) or len(patterns) > 1:
        return None
    return OutputAxis(None, np.array([float(match["number"]) for match in matches]))
