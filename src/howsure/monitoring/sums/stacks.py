"""Tracks laid end to end in stacks, so that one array operation serves many outputs.

A track is one set of forecast columns, for one output. `Cases` is a batch of rows. A track's layer
is its position in its stack.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.maths.types import Bools, Ints

_MOST_ROWS = 50_000  # in a stack, whose arrays then stay in the cache


class TrackStack(NamedTuple):
    """Some rows of several `tracks`, as the `cases` of one.

    `rows` are their positions in the batch, and `sizes` has each track's number of them.
    """

    tracks: list[int]
    cases: Cases
    rows: Ints | slice
    sizes: list[int]

    @property
    def layer_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.tracks)), self.sizes)

    def layers(self) -> Iterator[tuple[int, slice]]:
        """Each track, and where its rows are in the stack."""
        start = 0
        for track, size in zip(self.tracks, self.sizes, strict=True):
            yield track, slice(start, start + size)
            start += size


def stacks_of(
    batch: Cases, rows_by_track: Mapping[int, Bools], sort_of: Callable[[int], Hashable]
) -> Iterator[TrackStack]:
    """Those rows of those tracks. A stack's tracks are of one sort, and have as many columns."""
    alike = defaultdict(list)
    for track in rows_by_track:
        widths = tuple(map(len, batch.schema.tracks[track].columns.values()))
        alike[widths, sort_of(track)].append(track)
    for (widths, _), tracks in alike.items():
        height = max(int(_MOST_ROWS / (max(len(batch), 1) * max(widths) ** 0.5)), 1)
        for start in range(0, len(tracks), height):
            stacked = tracks[start : start + height]
            yield _stack(batch, stacked, [rows_by_track[track] for track in stacked])


def _stack(batch: Cases, tracks: list[int], masks: list[Bools]) -> TrackStack:
    first, sizes = batch.tracks(tracks[:1]), [int(np.count_nonzero(mask)) for mask in masks]
    if len(tracks) == 1:
        rows = rows_where(masks[0])
        return TrackStack(tracks, first[rows], rows, sizes)
    used = rows_where(np.concatenate(masks))
    by_track = [batch.forecasts[track].arrays for track in tracks]
    arrays = {name: np.concatenate([one[name] for one in by_track])[used] for name in by_track[0]}
    outcome = np.concatenate([batch.outcomes[track] for track in tracks])[used]
    rows = np.tile(np.arange(len(batch)), len(tracks))[used]
    weights = None if batch.weights is None else batch.weights[rows]
    forecast = replace(first.forecast, **arrays)
    cases = Cases(first.schema, (forecast,), (outcome,), weights, batch.context[rows])
    return TrackStack(tracks, cases, rows, sizes)
