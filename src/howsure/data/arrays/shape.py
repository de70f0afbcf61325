"""The axes of the arrays that were given, so that answers can have the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from howsure.maths.types import Ints
from howsure.roles import Axis


@dataclass(frozen=True, eq=False)
class Shape:
    """Arrays without named dimensions have only `axes`: those of one row's outputs."""

    axes: tuple[Axis, ...] = ()
    rows: str | None = None  # the dimension that holds them
    template: Any = None  # a DataArray over the rows and outputs, as it was given
    orders: dict[str, Ints] = field(default_factory=dict)  # each axis's labels' positions in it
    shared: tuple[str, ...] = ()  # the dimensions along which one outcome serves all forecasts

    def over(self, tracks: int) -> "Shape":
        """No shape, where the answers are for several variables side by side."""
        return NO_SHAPE if tracks > 1 and not self.axes else self

    def restored(
        self, values: Any, before: str | None = None, after: tuple[str, Any] | None = None
    ) -> Any:
        """From ([before,] rows[, outputs][, after]) to the input's own axes and coordinates.

        `before` is the name of a dimension, and `after` a name and its labels.
        """
        if self.template is not None:
            sizes = [self.template.sizes[dim] for dim in self.orders]
        elif self.axes:
            sizes = [axis.size for axis in self.axes]
        else:
            return values
        leading_sizes = values.shape[: 2 if before else 1]
        trailing_sizes = values.shape[-1:] if after else ()
        values = values.reshape(*leading_sizes, *sizes, *trailing_sizes)
        return values if self.template is None else self._labelled(values, before, after)

    def _labelled(self, values: Any, before: str | None, after: tuple[str, Any] | None) -> Any:
        template = self.template
        taken = {*template.dims, *template.coords}
        leading = [_unused_name(before, taken)] if before else []
        trailing = {_unused_name(after[0], taken): list(after[1])} if after else {}
        array = type(template)(values, trailing, [*leading, self.rows, *self.orders, *trailing])
        array = array.isel({dim: np.argsort(order) for dim, order in self.orders.items()})
        output_dims = [dim for dim in template.dims if dim != self.rows]
        array = array.assign_coords(template.coords)
        return array.transpose(*leading, self.rows, *output_dims, *trailing)


NO_SHAPE = Shape()


def _unused_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def output_names(stem: str, axes: Sequence[Axis]) -> list[str]:
    """A name for each output, with the last axis changing fastest.

    >>> output_names("t", [Axis("depth", 2, (5, 10)), Axis(None, 1)])
    ['t depth=5_0', 't depth=10_0']
    """
    suffixes = (
        [f" {axis.name}={label}" for label in axis.labels] or [f"_{i}" for i in range(axis.size)]
        for axis in axes
    )
    return [stem + "".join(parts) for parts in product(*suffixes)]
