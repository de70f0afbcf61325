"""Search binned features for the slices in which a term's total is furthest above 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from howsure.maths.types import Bools, Floats, Ints, Rows

Rule = tuple[int, ...]  # conditions that all hold

PROMISING = 9.0  # a score, which is about the square of a total in standard errors
_MOST_CONDITIONS = 3
_COST, _SHARE_OF_SCORE = 3.5, 0.05  # what one more condition must add; the first for each
_STARTS, _PAIRED_STARTS, _CLIMBED = 6, 2, 4
_PAIRED_FEATURES, _PAIRED_ROWS = 24, 10_000
_PAIRED_SHARES = np.array([0.2, 0.5])
_BAND_WIDTHS = (2, 3, 5, 8, 16)  # bins
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True, eq=False)
class Grid:
    """(rows, features) `bins`, and conditions on them, in the order of their features.

    A condition holds where the bin of its `feature` is from `start` to before `stop`, or else if it
    is `negated`. `offsets` number all features' bins in one run.
    """

    bins: NDArray[np.uint8]
    offsets: Ints
    feature: Ints
    start: Ints
    stop: Ints
    negated: Bools

    def __getitem__(self, rows: Rows) -> Self:
        return replace(self, bins=self.bins[rows])

    def meets(self, rule: Rule) -> Bools:
        met = np.ones(len(self.bins), dtype=bool)
        for each in rule:
            bins = self.bins[:, self.feature[each]]
            inside = (bins >= int(self.start[each])) & (bins < int(self.stop[each]))
            met &= ~inside if self.negated[each] else inside
        return met

    @cached_property
    def _ends(self) -> tuple[Ints, Ints, Ints]:
        first = self.offsets[self.feature]
        return first + self.start, first + self.stop, np.flatnonzero(self.negated)

    def totals(self, rows: Ints, terms: Sequence[Floats]) -> list[Floats]:
        """Of each term, over those of the rows that meet each condition."""
        width, size = self.bins.shape[1], self.offsets[-1] + 1
        binned, step = np.zeros((len(terms), size)), _CELLS_AT_ONCE // width
        for at in range(0, len(rows), step):
            piece = rows[at : at + step]
            cells = (self.bins[piece] + (self.offsets[:-1] + 1)).ravel()
            for sums, term in zip(binned, terms, strict=True):
                sums += np.bincount(cells, term[piece].repeat(width), size)
        (start, stop, negated), found = self._ends, []
        for running in binned.cumsum(axis=1):
            found.append(running[stop] - running[start])
            found[-1][negated] = running[self.offsets[1]] - found[-1][negated]
        return found

    @cached_property
    def runs(self) -> list[slice]:
        """The conditions of each feature that has any."""
        edges = np.flatnonzero(np.diff(self.feature, prepend=-1, append=-1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    @cached_property
    def bands(self) -> tuple[Ints, Ints]:
        """Pairs of a feature's cuts that hold from a bin upward, a few bins apart."""
        widths = np.array(_BAND_WIDTHS)[:, None]
        lower = np.broadcast_to(np.arange(len(self.feature)), (len(widths), len(self.feature)))
        upper = np.minimum(lower + widths, len(self.feature) - 1)
        alike = (self.feature[lower] == self.feature[upper]) & (
            self.stop[lower] == self.stop[upper]
        )
        alike &= self.start[upper] == self.start[lower] + widths
        alike &= self.stop[upper] > self.start[upper] + 1
        return lower[alike], upper[alike]

    def opposite(self, cut: int) -> int:
        """The one that holds below where this one starts."""
        below = (self.start == 0) & (self.stop == self.start[cut])
        return int(np.argmax(below & (self.feature == self.feature[cut])))

    @cached_property
    def shares(self) -> Floats:
        """Of the rows, that meet each condition."""
        count = len(self.bins)
        return self.totals(np.arange(count), [np.full(count, 1 / count)])[0]


def score(total: Floats, variance: Floats) -> Floats:
    """From Bernstein's inequality, by which a few surprises in a tiny slice count for little."""
    total = np.maximum(total, 0)
    return np.asarray(total**2 / (variance + total / 3 + 1e-6))


def told_once(order: Sequence[int], totals: Floats, explained: Floats) -> list[int]:
    """Those slices of which the earlier ones leave over half of the total to be explained.

    `explained[i, j]` is how much of the total of i is put down to the rows that it shares with j.
    """
    kept: list[int] = []
    for each in order:
        if not kept or explained[each, kept].sum() < totals[each] / 2:
            kept.append(each)
    return kept


def overlaps(members: Bools, terms: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """What `told_once` needs, from each slice's rows and weighted term: (slices, rows)."""
    inside = members.astype(np.float64)
    shared, totals = (inside * weights) @ inside.T, terms @ inside.T
    return totals.diagonal(), shared * np.maximum(totals, 0) / np.maximum(shared.diagonal(), 1e-300)


class Search:
    """Of one term, given each row's `value` and its `variance`.

    It starts from the best single conditions, and from coarse pairs, which show a fault that
    neither feature shows alone. Each step then tries every condition beside those that it keeps.
    """

    def __init__(self, grid: Grid, value: Floats, variance: Floats) -> None:
        self.grid, self.terms = grid, (value, variance)
        self._best: dict[Rule, tuple[float, Rule]] = {}

    def rules(self) -> list[Rule]:
        grid = self.grid
        totals = grid.totals(np.arange(len(grid.bins)), self.terms)
        scores = score(*totals)
        best = np.maximum.reduceat(scores, [run.start for run in grid.runs])
        runs = [grid.runs[each] for each in np.argsort(-best, kind="stable")[:_PAIRED_FEATURES]]
        singles = [run.start + _first_best(scores[run]) for run in runs[:_STARTS]]
        starts = {each: float(scores[each]) for each in (*singles, *self._paired(runs))}
        grown = dict.fromkeys(self._grown((each,), alone) for each, alone in starts.items())
        grown |= dict.fromkeys(self._bands(totals))
        ranked = sorted(grown, key=lambda found: -found[0])[:_CLIMBED]
        return list(dict.fromkeys(self._climbed(*f) for f in ranked if f[0] > PROMISING))

    def _bands(self, totals: Sequence[Floats]) -> list[tuple[float, Rule]]:
        """The best stretch in the middle of a feature, which no one cut shows."""
        lower, upper = self.grid.bands
        if not len(lower):
            return []
        scores = score(*(each[lower] - each[upper] for each in totals))
        best = int(scores.argmax())
        closing = self.grid.opposite(int(upper[best]))
        return [self._grown((int(lower[best]), closing), float(scores[best]))]

    def _paired(self, runs: Sequence[slice]) -> list[int]:
        """One condition of each of the best pairs."""
        grid, coarse = self.grid, []
        for run in runs:
            near = np.abs(grid.shares[run, None] - _PAIRED_SHARES)
            # A cut has a twin that faces the other way.
            for side in (grid.start[run] == 0, grid.start[run] > 0):
                coarse += (run.start + (near + ~side[:, None]).argmin(axis=0)).tolist()
        chosen, rows = np.unique(coarse), slice(None, None, len(grid.bins) // _PAIRED_ROWS + 1)
        bins = grid.bins[rows].T[grid.feature[chosen]]
        start, stop = (end[chosen, None].astype(np.uint8) for end in (grid.start, grid.stop))
        met = (((bins >= start) & (bins < stop)) ^ grid.negated[chosen, None]).astype(np.float32)
        scores = score(*((met * term[rows].astype(np.float32)) @ met.T for term in self.terms))
        best = np.argsort(-np.triu(scores).max(axis=1), kind="stable")[:_PAIRED_STARTS]
        return list(chosen[best].tolist())

    def _extended(self, rule: Rule) -> tuple[float, Rule]:
        """The best that one more condition makes of it."""
        if rule not in self._best:
            scores = score(*self.grid.totals(np.flatnonzero(self.grid.meets(rule)), self.terms))
            best = _first_best(scores)
            self._best[rule] = float(scores[best]), tuple(sorted({*rule, best}))
        return self._best[rule]

    def _grown(self, rule: Rule, reached: float) -> tuple[float, Rule]:
        longer = self._extended(rule)
        return longer if _worth(longer[0], reached, len(rule) + 1) else (reached, rule)

    def _climbed(self, reached: float, rule: Rule) -> Rule:
        """Swap each condition for the best beside the others, and add one where that pays."""
        while True:
            parts = [rule[:at] + rule[at + 1 :] for at in range(len(rule))] * (len(rule) > 1)
            better = max(map(self._extended, parts), default=(reached, rule))
            if better[0] <= reached * (1 + 1e-6) and len(rule) < _MOST_CONDITIONS:
                better = self._grown(rule, reached)
            if better[0] <= reached * (1 + 1e-6):
                break
            reached, rule = better
        simpler = max(((self._score(part), part) for part in parts), default=None)
        return rule if simpler is None or _worth(reached, simpler[0], len(rule)) else simpler[1]

    def _score(self, rule: Rule) -> float:
        met = self.grid.meets(rule)
        return float(score(*(term @ met for term in self.terms)))


def _worth(longer: float, shorter: float, conditions: int) -> bool:
    return longer > shorter + max(_COST * conditions, _SHARE_OF_SCORE * shorter)


def _first_best(scores: Floats) -> int:
    """Conditions that pick the same rows differ by rounding, and the first reads best."""
    return int(np.argmax(scores >= scores.max() * (1 - 1e-7)))
