"""How strange a row's features are, beside the rows that were fitted.

The score is the log of a sum of likelihood ratios, one for each way to be strange: an odd cell,
a number that ignores those that predict it, a pair that ignores its table. Each averages about 1
on familiar rows, so that one large ratio shows among hundreds of features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from howsure.errors import require
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, FloatRows, Floats, Ints

_EMPTY, _RARE, _USUAL = 0, 1, 2  # a cell's state; labels and bins count up from `_USUAL`
_KNOTS, _KNOT_ROWS = 32, 5  # a knot is a mean of rows, so it gives no row away
_PARENTS = 6
_LEAST_VARIANCE = 1e-3  # of normal scores: the knots are no finer
_COARSE = 6  # states of a feature in the search for pairs
_SEARCH_ROWS, _MOST_CELLS = 3_000, 5_000_000  # for that search, and for the regressions


@dataclass(frozen=True)
class Novelty:
    knots: FloatRows  # (features, knots), rising; unused for a category
    normal: FloatRows  # the normal score at each knot
    tails: FloatRows  # (features, 2): the unit of distance below and above the knots; 0 for none
    bins: Floats  # (features,): bins of a number, or minus the count of a category's labels
    cells: Floats  # the ratio of each state, feature after feature
    parents: FloatRows  # (features, parents): the numbers that predict each number
    slopes: FloatRows  # (features, parents)
    spreads: FloatRows  # (features, 3): its variance, its residual's variance, its ratio's weight
    pairs: Floats  # two features and the shape of their table, pair after pair
    tables: Floats  # the log ratios of each pair's table, pair after pair

    @classmethod
    def fit(cls, x: Floats, categories: Bools, weights: Floats | None = None) -> "Novelty":
        """`x` is NaN where empty. A category holds codes from 0, and -1 for a rare label."""
        w = np.ones(len(x)) if weights is None else weights / weights.max()
        columns, w = np.compress(w > 0, x.T, axis=1), w[w > 0]
        w = w * w.sum() / (w @ w)  # they now sum to the effective number of rows
        margins = (
            _margin(c[:0] if is_label else c)
            for c, is_label in zip(columns, categories, strict=True)
        )
        knots, normal, tails = map(np.array, zip(*margins, strict=True))
        labels = np.fmax.reduce(columns, axis=1, initial=0) + 1
        bins = np.where(categories, -labels, np.clip(np.sqrt(w.sum() / 4) // 1, 2, 24))
        model = cls(knots, normal, tails, bins, *[np.empty(0)] * 6)
        z, absent, states = model._encode(columns)
        cells = [_cells(s, b, w) for s, b in zip(states, bins, strict=True)]
        some = _spaced(len(w), max(_SEARCH_ROWS, _MOST_CELLS // len(bins)))
        parents, slopes, spreads = _regressions(z[:, some], absent[:, some], w[some])
        pairs, tables = _pairs(states, bins, w)
        model = cls(
            knots,
            normal,
            tails,
            bins,
            np.concatenate(cells),
            parents,
            slopes,
            spreads,
            pairs,
            tables,
        )
        # Neither a poor regression nor heavy tails may take over the familiar rows' top scores.
        ratios = model._regression_ratios(z[:, some], absent[:, some])
        weight = spreads[:, 2] * 20 / np.maximum(np.quantile(ratios, 0.99, axis=1), 20)
        reach = np.quantile(model._beyond(columns[:, some]), 0.99, method="lower")
        tails = np.minimum(tails * max(1, min(reach / 0.25, 1e3)), 1e101)
        return replace(model, tails=tails, spreads=np.column_stack([spreads[:, :2], weight]))

    def scores(self, x: Floats) -> Floats:
        """Higher is stranger. A row's score depends on that row alone."""
        width = min(len(self.bins), 64)  # a wide chunk needs enough rows to repay its loops
        parts = map_chunks(lambda rows: self._scores(np.array(x[rows].T, order="C")), len(x), width)
        return np.concatenate([np.empty(0), *parts])

    def feature_scores(self, x: Floats) -> Floats:
        """(features, rows): the largest of the terms of `scores` that each feature is part of."""
        columns = np.array(x.T, order="C")
        z, absent, states = self._encode(columns)
        starts = np.cumsum([0, *(np.abs(self.bins[:-1]) + _USUAL)]).astype(np.intp)
        terms = np.log(self.cells[starts[:, None] + states] + self._regression_ratios(z, absent))
        for a, b, log_ratios in self._pair_ratios(states):
            terms[[a, b]] = np.maximum(terms[[a, b]], log_ratios)
        for j, distance in self._distances(columns):
            terms[j] = np.fmax(terms[j], _extreme_score(np.fmax(distance, 0)))
        return np.asarray(terms)

    def check(self, categories: Bools) -> None:
        """Raise ValueError unless arrays from a file are safe to score with."""
        d = len(categories)
        shapes = dict.fromkeys(("knots", "normal"), (d, _KNOTS))
        shapes |= dict.fromkeys(("parents", "slopes"), (d, _PARENTS))
        shapes |= {"tails": (d, 2), "spreads": (d, 3)}
        for name, values in vars(self).items():
            shape = shapes.get(name, (values.size,))
            require(values.shape == shape, f"{name} of shape {shape}")
            most = 1e101 if name in ("knots", "tails") else 1e12
            require(np.all(np.abs(values) <= most), f"{name} of at most {most:g} in size")
        require(np.array_equal(np.sign(self.bins), 1 - 2 * np.array(categories)), "bins by sort")
        require(np.all(self.bins % 1 == 0), "whole numbers of bins")
        sizes = np.abs(self.bins) + _USUAL
        require(len(self.cells) == sizes.sum() and np.all(self.cells > 0), "a ratio for each state")
        steps = np.diff(self.knots)
        require(np.all((steps == 0) | (steps > 1e-200)), "rising knots")
        require(np.all(np.abs(self.normal) <= 20), "normal scores within 20")
        require(np.all((self.tails == 0) | (self.tails >= 1e-150)), "tails above 0")
        require(np.all(self.spreads >= [_LEAST_VARIANCE, _LEAST_VARIANCE, 0]), "spreads above 0")
        require(len(self.pairs) % 4 == 0, "four numbers for each pair")
        pairs = self.pairs.reshape(-1, 4)
        require(
            np.isin(np.append(self.parents, pairs[:, :2]), np.arange(d)).all(), "known features"
        )
        shape_ok = np.isin(pairs[:, 2:], np.arange(1, sizes.max() + 1)).all()
        require(shape_ok and len(self.tables) == pairs[:, 2] @ pairs[:, 3], "a table for each pair")
        require(np.all(np.abs(self.tables) <= 100), "log ratios within 100")

    def _encode(self, columns: Floats) -> tuple[Floats, Bools, Ints]:
        """Each cell's normal score (0 where it has none), whether it has none, and its state."""
        z, states = np.zeros(columns.shape), np.empty(columns.shape, np.intp)
        absent = np.isnan(columns)
        for j, (values, bins) in enumerate(zip(columns, self.bins, strict=True)):
            if bins < 0:
                states[j] = np.where((values >= 0) & (values < -bins), values + _USUAL, _RARE)
            else:
                z[j] = np.interp(values, self.knots[j], self.normal[j])
                z[j, absent[j]] = 0
                states[j] = (z[j] / np.sqrt(2 + z[j] ** 2) + 1) * (bins / 2) + _USUAL
            states[j, absent[j]] = _EMPTY
        return z, absent, states

    def _regression_ratios(self, z: Floats, absent: Bools) -> Floats:
        """A number's density alone over its density given its parents, both Student's t(7)."""
        ratios = np.zeros(z.shape)
        gappy = np.asarray(absent.any(axis=1))
        for j in np.flatnonzero(self.spreads[:, 2]):
            alone, variance, weight = self.spreads[j]
            residual = z[j]
            for parent, slope in zip(self.parents[j].astype(int), self.slopes[j], strict=True):
                if slope:
                    residual = residual - slope * z[parent]
                    if gappy[parent]:
                        variance = variance + slope**2 * self.spreads[parent, 0] * absent[parent]
            root = np.square((7 + residual**2 / variance) / (7 + z[j] ** 2 / alone))
            ratios[j] = weight * np.sqrt(variance / alone) * root**2
            ratios[j, absent[j]] = weight
        return ratios

    def _beyond(self, columns: Floats) -> Floats:
        """How far outside its knots each row's furthest number is."""
        beyond = np.zeros(columns.shape[1])
        for _, distance in self._distances(columns):
            np.fmax(beyond, distance, out=beyond)
        return beyond

    def _distances(self, columns: Floats) -> Iterator[tuple[int, Floats]]:
        """Each number's position, and how far outside its knots it is; negative inside."""
        for j in np.flatnonzero(self.tails.all(axis=1)).tolist():
            below = (self.knots[j, 0] - columns[j]) / self.tails[j, 0]
            yield j, np.fmax(below, (columns[j] - self.knots[j, -1]) / self.tails[j, 1])

    def _pair_ratios(self, states: Ints) -> Iterator[tuple[int, int, Floats]]:
        """Each pair of features, and the log ratio of each row's cell in their table."""
        start = 0
        for a, b, height, width in self.pairs.reshape(-1, 4).astype(int):
            table = self.tables[start : start + height * width]
            yield a, b, table.take(_cell(states[a], states[b], height, width))
            start += len(table)

    def _scores(self, columns: Floats) -> Floats:
        z, absent, states = self._encode(columns)
        total, linear, tree = np.zeros((3, columns.shape[1]))
        start = 0
        for j, ratio in enumerate(self._regression_ratios(z, absent)):
            # The last term breaks ties, towards the tails.
            total += ratio + self.cells[start:].take(states[j]) + 0.02 * z[j] ** 2
            start += int(abs(self.bins[j])) + _USUAL
            if weight := self.spreads[j, 2]:
                linear += np.log(ratio / weight + 1e-300) / 2  # a relation counts from both ends
        for _, _, log_ratios in self._pair_ratios(states):
            total += np.exp(log_ratios)
            tree += log_ratios  # the ratio of every pair breaking at once
        extreme = _extreme_score(self._beyond(columns))
        scores: Floats = np.logaddexp(np.log(total), np.max([linear, tree, extreme], axis=0))
        return scores


def _extreme_score(distance: Floats) -> Floats:
    return np.asarray(2 + 8 * np.log1p(distance))


def _spaced(rows: int, most: int) -> slice:
    return slice(None, None, -(-rows // most))


def _margin(values: Floats) -> tuple[Floats, Floats, Floats]:
    """A number's knots, their normal scores, and the units of distance beyond them."""
    from scipy.special import ndtr, ndtri

    values = np.sort(values[~np.isnan(values)])
    n, last = len(values), len(values) // _KNOT_ROWS - 1
    if last < 0:
        return np.zeros(_KNOTS), np.zeros(_KNOTS), np.zeros(2)
    ranks = ndtr(np.linspace(1, -1, _KNOTS) * ndtri(0.4 / (last + 1)))
    starts = (ranks * (last + 1)).astype(int) * (n - _KNOT_ROWS) // max(last, 1)
    blocks = values[starts[:, None] + np.arange(_KNOT_ROWS)]
    knots = np.clip(blocks.mean(axis=1), blocks[:, 0], blocks[:, -1])  # equal values stay exact
    below = values.searchsorted(knots) + values.searchsorted(knots, "right")
    normal = ndtri((below + 1) / (2 * n + 2))
    knots[np.abs(knots) < 1e-150] = 0  # or a slope between knots could overflow
    tails = []
    for gaps in (knots - knots[0], knots[-1] - knots[::-1]):
        nearest = gaps[gaps > 0][0] / 2 if gaps[-1] else 1e-6 * (abs(knots[0]) or 1)
        tails.append(max(gaps[_KNOTS // 4], nearest, 1e-150))
    return knots, normal - np.interp(values, knots, normal).mean(), np.array(tails)


def _cells(states: Ints, bins: float, w: Floats) -> Floats:
    """A strange cell is empty, rare, or any label alike. Unseen is far stranger than seen once."""
    counts = np.bincount(states, w, int(abs(bins)) + _USUAL).astype(float)
    ratios = 0.2 * (counts.sum() + 1) / (counts + 0.01)
    usual = counts[_USUAL:]
    ratios[_USUAL:] = 0.2 * (usual.sum() + 1) / (usual + 1) / len(usual) if bins < 0 else 0.2
    return np.asarray(ratios)


def _regressions(z: Floats, absent: Bools, w: Floats) -> tuple[Floats, Floats, Floats]:
    """Forward selection of each number's parents, for all numbers at once."""
    d, own = len(z), np.arange(len(z))
    root, present = z * np.sqrt(w), ~absent * np.sqrt(w)
    alone = np.maximum((root**2).sum(axis=1) / (~absent @ w + 1e-9), _LEAST_VARIANCE)
    # Each correlation is over the rows that hold both cells.
    rows, squares = np.full((d, d), w.sum()), np.tile((root**2).sum(axis=1)[:, None], d)
    if absent.any():
        rows, squares = present @ present.T, root**2 @ ~absent.T
    correlation = root @ root.T / np.sqrt(squares * squares.T + 1e-9)
    correlation[rows < 2 * _KNOT_ROWS] = 0
    np.fill_diagonal(correlation, 1 + _LEAST_VARIANCE)
    shared, left = correlation.copy(), np.full((d, d), 1 + _LEAST_VARIANCE)  # [target, candidate]
    parents, used = np.zeros((d, _PARENTS), int), np.zeros((d, _PARENTS), bool)
    factors: list[Floats] = []
    for step in range(_PARENTS):
        explained = shared**2 / np.maximum(left * left[own, own, None], 1e-12)
        explained[(left < 0.01) | (explained >= 1)] = 0  # a copy of a parent, or at odds by gaps
        evidence = -np.log1p(-explained) * (rows - step - 3) * (explained > 0.02)
        evidence[own, own] = 0
        parents[:, step] = best = evidence.argmax(axis=1)
        used[:, step] = keep = evidence[own, best] > 3 * np.log(d) + 2
        factor = correlation[best] - sum(f * f[own, best, None] for f in factors)
        factor *= (keep / np.sqrt(np.maximum(left[own, best], 0.01)))[:, None]
        shared -= factor * factor[own, own, None]
        left -= factor**2
        factors.append(factor)
    slopes, variances = np.zeros((d, _PARENTS)), alone.copy()
    for j in np.flatnonzero(used[:, 0]):
        chosen = parents[j, used[j]]
        fitted = np.linalg.solve(correlation[np.ix_(chosen, chosen)], correlation[j, chosen])
        slopes[j, used[j]] = fitted = fitted * np.sqrt(alone[j] / alone[chosen])
        whole = w * ~(absent[j] | absent[chosen].any(axis=0))
        variances[j] = (whole @ (z[j] - fitted @ z[chosen]) ** 2 + alone[j]) / (whole.sum() + 1)
    spreads = np.column_stack([alone, np.maximum(variances, _LEAST_VARIANCE), used[:, 0]])
    return parents.astype(float), slopes, spreads


def _pairs(states: Ints, bins: Floats, w: Floats) -> tuple[Floats, Floats]:
    """The strongest links of a tree of dependence (Chow and Liu), as far as there is room."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    d, sample = len(states), states[:, _spaced(len(w), _SEARCH_ROWS)]
    usual, count = sample - _USUAL, bins.astype(int)[:, None]
    coarse = np.where(count < 0, usual % (_COARSE - 1), usual * (_COARSE - 1) // count)
    coarse[usual < 0] = _COARSE - 1
    marks = (coarse[:, None] == np.arange(_COARSE)[:, None]).astype(np.float32)
    shares = marks.mean(axis=2, keepdims=True)
    marks -= shares
    marks /= np.sqrt(shares * sample.shape[1] + 1)
    flat = marks.reshape(d * _COARSE, -1)
    products = flat @ flat.T
    products *= products
    chi2 = products.reshape(d, _COARSE, -1).sum(axis=1).reshape(d, d, -1).sum(axis=2)
    free = np.maximum((shares > 0).sum(axis=(1, 2)) - 1, 0)
    excess = np.triu(chi2 * sample.shape[1] - np.outer(free, free), 1)
    links = minimum_spanning_tree(-excess * (excess > 4 * np.log(d) + 10)).tocoo()
    sizes = np.abs(bins).astype(int) + _USUAL
    pairs, tables, room = [], [np.empty(0)], min(6_000 + 200 * d, 120_000)
    for link in np.argsort(links.data, kind="stable"):
        a, b = links.row[link], links.col[link]
        height, width = (min(sizes[i], max(64, 4096 // sizes[j])) for i, j in ((a, b), (b, a)))
        if height * width <= room:
            cell = _cell(states[a], states[b], height, width)
            sums = np.array([np.bincount(cell, v, height * width) for v in (w, w**2)], float)
            counts, squares = sums.reshape(2, height, width)
            table = _table(counts, squares, bins[a] > 0, bins[b] > 0)
            if table is not None:
                pairs += [a, b, height, width]
                tables.append(table.ravel())
                room -= table.size
    return np.array(pairs, float), np.concatenate(tables)


def _cell(a: Ints, b: Ints, height: int, width: int) -> Ints:
    """Labels that a table has no room for share its last line."""
    return np.asarray(np.minimum(a, height - 1) * width + np.minimum(b, width - 1))


def _table(counts: Floats, squares: Floats, *ordered: bool) -> Floats | None:
    """Log of independent over joint shares, smoothed as best predicts each row left out."""
    n, seen = counts.sum(), counts > 0
    own = squares[seen] / counts[seen]
    mixes = np.geomspace(1 / (n + 2), 0.9, 12)[:, None]  # the share given to independence
    best, table = 3.0, None  # a table must gain this much log likelihood
    for blur in (0.0, 0.15, 0.5) if any(ordered) else (0.0,):
        down, across = (
            _kernel(size, blur * o) for size, o in zip(counts.shape, ordered, strict=True)
        )
        smooth = down @ counts @ across.T
        expected = np.outer(smooth.sum(axis=1), smooth.sum(axis=0)) / n + 1e-9
        others = smooth[seen] - own * np.outer(down.diagonal(), across.diagonal())[seen]
        gains = np.log(mixes + (1 - mixes) * np.maximum(others, 0) / expected[seen]) @ counts[seen]
        if gains.max() > best:
            best, mix = gains.max(), mixes[gains.argmax()]
            table = -np.log(mix + (1 - mix) * smooth / expected)
    return table


def _kernel(size: int, blur: float) -> Floats:
    """Spreads each bin's rows over its neighbours."""
    kernel = np.eye(size)
    bins = np.arange(size - _USUAL)
    kernel[_USUAL:, _USUAL:] = blur ** np.square(bins[:, None] - bins)
    return np.asarray(kernel / kernel.sum(axis=0))
