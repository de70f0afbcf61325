"""Whether outputs are many and in order, so that they are drawn along an axis."""

import re
from typing import NamedTuple

import numpy as np

from howsure.data.schema import Schema
from howsure.maths.types import Floats

_FEWEST = 13
_NUMBERED = re.compile(r"(.*?)(\d+(?:\.\d+)?)(\D*)")


class Along(NamedTuple):
    name: str
    places: Floats


def along(schema: Schema) -> Along | None:
    outputs, axes = schema.outputs, [axis for axis in schema.roles.axes if axis.size > 1]
    if len(outputs) < _FEWEST:
        return None
    if len(axes) == 1 and axes[0].labels and not isinstance(axes[0].labels[0], str):
        return Along(axes[0].name or "", np.array(axes[0].labels, dtype=float))
    if axes:
        name = ", then ".join(axis.name or "" for axis in axes) if axes[0].name else "the outputs"
        return Along(f"{name} (position)", np.arange(len(outputs), dtype=float))
    found = [match for output in outputs if (match := _NUMBERED.fullmatch(output or ""))]
    if len(found) < len(outputs) or len({(each[1], each[3]) for each in found}) > 1:
        return None
    return Along("the outputs", np.array([float(each[2]) for each in found]))
