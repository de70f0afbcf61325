"""What `apply` gave any number of rows, reduced to a bounded number of values to draw.

A *stream* is the rows that are drawn together: those of one model, and also of one group where
several rows share a position. A row's *position* is its time, its place on a line, or its number.
A *bin* is one position, or an equal stretch of them where there are too many. A *track* is one
forecaster's columns for one output. A row is *novel* if its features are unlike the fitted rows'.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from howsure.common.text import Key
from howsure.data.groups import Groups, in_order
from howsure.maths.types import Bools, Floats, Ints
from howsure.render.applied.rows import DrawnRows, Quantity
from howsure.repairs.novelty import NoveltyTest

SAMPLED_ROWS = 2_000  # of a stream: enough for a histogram's shape
_MOST_NOVEL_LISTED = 10
_MOST_DISTINCT = 2_000  # positions: no chart has more bins


@dataclass
class Extent:
    """What a first pass learns. `distinct` stops growing once it has too many to draw."""

    rows_by_key: Counter[Key] = field(default_factory=Counter)
    unplaced: int = 0
    least: float = np.inf
    most: float = -np.inf
    distinct: Floats = field(default_factory=lambda: np.empty(0))
    shares_positions: bool = False  # whether two rows of one model have the same one

    @classmethod
    def of(cls, batches: Iterable[DrawnRows], model_labels: int) -> Self:
        """`model_labels` is 1 where a row's key starts with its model, and else 0."""
        extent = cls()
        for batch in batches:
            placed = ~np.isnan(batch.positions)
            positions = batch.positions[placed]
            extent.rows_by_key += batch.groups.counts()
            extent.unplaced += int((~placed).sum())
            extent.least = positions.min(initial=extent.least)
            extent.most = positions.max(initial=extent.most)
            if len(extent.distinct) <= _MOST_DISTINCT:
                extent.distinct = np.union1d(extent.distinct, positions)
            for rows in _by_first_labels(batch.groups[placed], model_labels).rows().values():
                extent.shares_positions |= len(np.unique(positions[rows])) < len(rows)
        return extent

    def streams(self, labels: int) -> list[Key]:
        """The keys cut to their first labels: those with the most rows first, and then in order."""
        rows: Counter[Key] = Counter()
        for key, count in self.rows_by_key.items():
            rows[key[:labels]] += count
        return sorted(in_order(rows), key=lambda key: -rows[key])

    def bin_centers(self, most: int) -> Floats:
        if len(self.distinct) <= min(most, _MOST_DISTINCT):
            return self.distinct
        return np.linspace(self.least, self.most, min(most, _MOST_DISTINCT))


def _by_first_labels(groups: Groups, labels: int) -> Groups:
    keys = list(dict.fromkeys(key[:labels] for key in groups.keys))
    code_of = {key: code for code, key in enumerate(keys)}
    return Groups(keys, groups.among({key: code_of[key[:labels]] for key in groups.keys}))


class Points(NamedTuple):
    """Rows, or the means of bins of `rows` rows. Each of the `values` is (points, tracks)."""

    positions: Floats
    rows: Floats
    novel: Floats  # the share of a point's rows
    novelty_p: Floats
    values: dict[Quantity, Floats]

    @property
    def are_rows(self) -> bool:
        return bool((self.rows == 1).all())

    def taken(self, points: Ints | Bools) -> "Points":
        values = {quantity: array[points] for quantity, array in self.values.items()}
        arrays = (self.positions, self.rows, self.novel, self.novelty_p)
        positions, rows, novel, novelty_p = (array[points] for array in arrays)
        return Points(positions, rows, novel, novelty_p, values)

    def followed_by(self, other: "Points") -> "Points":
        return Points(
            np.append(self.positions, other.positions),
            np.append(self.rows, other.rows),
            np.append(self.novel, other.novel),
            np.append(self.novelty_p, other.novelty_p),
            {name: np.vstack([array, other.values[name]]) for name, array in self.values.items()},
        )


class _BinMeans:
    """Means by bin that grow batch by batch. A value that is NaN counts for nothing."""

    def __init__(self, centers: Floats) -> None:
        self._centers = centers
        self._rows = np.zeros(len(centers))
        self._sums: dict[str, Floats] = {}
        self._counts: dict[str, Floats] = {}
        self._quantities: list[Quantity] = []

    def add(self, rows: Points) -> None:
        bins = np.searchsorted(self._centers[:-1] + np.diff(self._centers) / 2, rows.positions)
        self._rows += np.bincount(bins, minlength=len(self._centers))
        self._quantities = list(rows.values)
        novelty = np.column_stack([rows.novel, rows.novelty_p])
        for name, values in (*rows.values.items(), ("novelty", novelty)):
            known = ~np.isnan(values)
            self._sums[name] = self._sums.get(name, 0) + self._by_bin(bins, np.nan_to_num(values))
            self._counts[name] = self._counts.get(name, 0) + self._by_bin(bins, known * 1.0)

    def _by_bin(self, bins: Ints, values: Floats) -> Floats:
        return np.column_stack([np.bincount(bins, one, len(self._centers)) for one in values.T])

    def points(self) -> Points:
        """The bins that have rows."""
        with np.errstate(invalid="ignore"):
            means = {name: sums / self._counts[name] for name, sums in self._sums.items()}
        novel, novelty_p = means["novelty"].T
        values = {quantity: means[quantity] for quantity in self._quantities}
        return Points(self._centers, self._rows, novel, novelty_p, values).taken(self._rows > 0)


class TrackSummary(NamedTuple):
    """`bins` has its rows by position, `sample` some at random, and `means` one point for all."""

    key: Key
    bins: Points
    sample: Points
    means: Points


class NovelRow(NamedTuple):
    novelty_p: float
    number: int
    position: float


class Summary(NamedTuple):
    """The streams that are drawn, and the most novel rows of all streams."""

    streams: list[TrackSummary]
    most_novel: list[NovelRow]


class _StreamTotals:
    def __init__(self, centers: Floats) -> None:
        self._bins, self._means = _BinMeans(centers), _BinMeans(np.zeros(1))
        self._random = np.random.default_rng(0)
        self._sample: Points | None = None
        self._draws = np.empty(0)

    def add(self, rows: Points) -> None:
        self._means.add(rows)
        self._bins.add(rows.taken(~np.isnan(rows.positions)))
        # The rows with the smallest uniform draws are a simple random sample of all so far.
        draws = np.append(self._draws, self._random.random(len(rows.positions)))
        kept = np.argsort(draws)[:SAMPLED_ROWS]
        candidates = rows if self._sample is None else self._sample.followed_by(rows)
        self._sample, self._draws = candidates.taken(kept), draws[kept]

    def stream(self, key: Key) -> TrackSummary:
        assert self._sample is not None
        return TrackSummary(key, self._bins.points(), self._sample, self._means.points())


def summarise(
    batches: Iterable[DrawnRows], keys: list[Key], centers: Floats, test: NoveltyTest | None
) -> Summary:
    """`keys` are those of the streams to draw, and `centers` the bins' rising positions."""
    totals = {key: _StreamTotals(centers) for key in keys}
    most_novel: list[NovelRow] = []
    for batch in batches:
        ones = np.ones(len(batch.numbers))
        novel = test.is_novel(batch.novelty_p) if test else ones == 0
        points = Points(batch.positions, ones, novel.astype(float), batch.novelty_p, batch.values)
        for key, rows in _by_first_labels(batch.groups, len(keys[0])).rows().items():
            if key in totals:
                totals[key].add(points.taken(rows))
        ranked = np.flatnonzero(novel)[np.argsort(batch.novelty_p[novel], kind="stable")]
        most_novel += (
            NovelRow(batch.novelty_p[row], int(batch.numbers[row]), batch.positions[row])
            for row in ranked[:_MOST_NOVEL_LISTED]
        )
        most_novel = sorted(most_novel)[:_MOST_NOVEL_LISTED]
    return Summary([totals[key].stream(key) for key in keys], most_novel)
