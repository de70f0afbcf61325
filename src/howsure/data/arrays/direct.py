"""Plain arrays of one forecast as cases, with no table between: a row then costs microseconds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from howsure.common.limits import LARGEST
from howsure.data.cases import Cases
from howsure.data.columns.fractions import could_be_mistaken, look_like_fractions
from howsure.data.schema import Schema
from howsure.forecasts.base import BadValues
from howsure.maths.types import Floats
from howsure.roles import ROLES

_PLAIN = (np.ndarray, list, float, int, np.float64)


@dataclass(frozen=True)
class Direct:
    """A schema's roles, bound once. `widths` has 0 for a role of one column, and not a block."""

    schema: Schema
    widths: dict[str, int]
    numbers: dict[str, float]
    blank: Cases

    @classmethod
    def of(cls, schema: Schema) -> "Direct | None":
        """None where the rows need more than their forecast, and a group's number."""
        track, *others = schema.tracks
        if (
            others
            or schema.keys("model")
            or schema.keys("by")[1:]
            or schema.features
            or schema.roles.percent
        ):
            return None
        widths = {
            role: len(names) * (ROLES[role].columns == "block")
            for role, names in track.columns.items()
            if role not in track.numbers
        }
        return cls(schema, widths, track.numbers, Cases.blank(schema))

    @cached_property
    def _roles(self) -> set[str]:
        return {*self.widths, *["by"] * bool(self.schema.roles.by)}

    @cached_property
    def _scaled(self) -> bool:
        return could_be_mistaken(self.schema.roles)

    def cases(self, arrays: Mapping[str, Any]) -> Cases | None:
        """None for anything that is not plainly right. The way through a table then says why."""
        if arrays.keys() != self._roles:
            return None
        columns, rows = {}, 0
        for role, width in self.widths.items():
            if (block := _block(arrays[role], width)) is None or rows not in (0, len(block)):
                return None
            if self._scaled and look_like_fractions(self.schema.roles, block):
                return None
            columns[role], rows = block, len(block)
        for role, number in self.numbers.items():
            columns[role] = np.full((rows, 1), number)
        blank, by = self.blank, arrays.get("by")
        if "by" in arrays:
            if type(by) is not np.ndarray or by.dtype != np.int64 or by.shape != (rows,):
                return None
            blank = Cases.blank(self.schema, dict.fromkeys(self.schema.keys("by"), by))
        try:
            return blank.stating(self.schema.forecast_type.build(columns, self.schema.spec), rows)
        except BadValues:
            return None


def _block(value: Any, width: int) -> Floats | None:
    """(rows, columns) of ordinary numbers, none of them missing."""
    if type(value) not in _PLAIN:
        return None
    if type(value) is list and value and type(value[0]) not in _PLAIN:
        return None  # its rows may have masks or labels
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # ragged, or a list of tensors
        return None
    if (
        array.dtype.kind not in "fi"
        or array.shape[1:] != ((width,) if width else ())
        or not array.size
    ):
        return None
    block = array.astype(np.float64, copy=False).reshape(-1, width or 1)
    flat = block.ravel("K")
    largest = abs(flat[0]) if len(flat) == 1 else max(-flat.min(), flat.max())
    return block if largest <= LARGEST else None
