"""Tracks laid end to end in stacks, so that one array operation serves many outputs.

A track is one set of forecast columns, for one output. `Cases` is a batch of rows. A track's layer
is its position in its stack.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.schema import Schema
from howsure.maths.types import Bools, Ints

_MOST_ROWS = 50_000  # in a stack of `stacks_of`, whose arrays then stay in the cache

Stack = tuple[int, ...]  # its tracks


class TrackStack(NamedTuple):
    """Some rows of several `tracks`, as the `cases` of one.

    `rows` are their positions in the batch, and `sizes` has each track's number of them.
    """

    tracks: Sequence[int]
    cases: Cases
    rows: Ints | slice
    sizes: list[int]

    @classmethod
    def of(cls, batch: Cases, tracks: Sequence[int], masks: Sequence[Bools]) -> Self:
        """`masks` has each track's rows to take."""
        first, sizes = batch.tracks(tracks[:1]), [int(np.count_nonzero(mask)) for mask in masks]
        if len(tracks) == 1:
            rows = rows_where(masks[0])
            return cls(tracks, first[rows], rows, sizes)
        used = rows_where(np.concatenate(masks))
        layers = [batch.forecasts[track].arrays for track in tracks]
        arrays = {name: np.concatenate([one[name] for one in layers])[used] for name in layers[0]}
        outcome = np.concatenate([batch.outcomes[track] for track in tracks])[used]
        rows = np.tile(np.arange(len(batch)), len(tracks))[used]
        weights = None if batch.weights is None else batch.weights[rows]
        forecast = replace(first.forecast, **arrays)
        cases = Cases(first.schema, (forecast,), (outcome,), weights, batch.context[rows])
        return cls(tracks, cases, rows, sizes)

    @property
    def layer_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.tracks)), self.sizes)

    def layers(self) -> Iterator[tuple[int, slice]]:
        """Each track, and where its rows are in the stack."""
        start = 0
        for track, size in zip(self.tracks, self.sizes, strict=True):
            yield track, slice(start, start + size)
            start += size


def divide_into_stacks(
    schema: Schema, sorts: Mapping[int, Hashable], rows: int, most_rows: int, most_tracks: int
) -> Iterator[Stack]:
    """Divide the tracks of `sorts`, for batches of so many `rows`.

    A stack's tracks are of one sort, and have as many columns. It has up to `most_rows` rows, or
    fewer for a forecast of many columns, so that its arrays stay in the cache.
    """
    alike = defaultdict(list)
    for track, sort in sorts.items():
        widths = tuple(map(len, schema.tracks[track].columns.values()))
        alike[widths, sort].append(track)
    for (widths, _), tracks in alike.items():
        height = max(min(int(most_rows / (max(rows, 1) * max(widths) ** 0.5)), most_tracks), 1)
        for start in range(0, len(tracks), height):
            yield tuple(tracks[start : start + height])


def stacks_of(
    batch: Cases, rows_by_track: Mapping[int, Bools], sort_of: Callable[[int], Hashable]
) -> Iterator[TrackStack]:
    """Those rows of those tracks, in stacks that are chosen for this batch alone."""
    sorts = {track: sort_of(track) for track in rows_by_track}
    for tracks in divide_into_stacks(batch.schema, sorts, len(batch), _MOST_ROWS, len(sorts)):
        yield TrackStack.of(batch, tracks, [rows_by_track[track] for track in tracks])
