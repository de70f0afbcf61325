"""Find the rows of each forecaster and each group."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from howsure.maths.types import Ints
from howsure.tables.layout import Layout

Key = tuple[str | None, ...]

_POSITION = "position"


def rows_by(frame: pl.DataFrame, keys: Sequence[str]) -> dict[Key, Ints]:
    """The rising positions of the rows with each value of the keys."""
    numbered = frame.select(keys).with_row_index(_POSITION)
    found = numbered.group_by(keys).agg(_POSITION)
    positions = found[_POSITION].explode().to_numpy().astype(np.intp)
    ends = found[_POSITION].list.len().cum_sum().to_numpy()
    return dict(zip(found.select(keys).rows(), np.split(positions, ends[:-1]), strict=False))


def numbered(frame: pl.DataFrame, keys: Sequence[str]) -> Ints:
    """For each row, the position of the first row with the same keys."""
    rows = frame.select(keys).with_row_index(_POSITION)
    return rows.select(pl.col(_POSITION).first().over(keys)).to_series().to_numpy().astype(np.intp)


def tracks_of(layout: Layout, model: str | None) -> list[int]:
    """The tracks that hold a forecaster's outputs. In long form, all forecasters share them."""
    return [index for index, track in enumerate(layout.tracks) if track.model in (None, model)]


def in_order(key: Key) -> list[tuple[bool, str]]:
    return [(value is None, value or "") for value in key]
