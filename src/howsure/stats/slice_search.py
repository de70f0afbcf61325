"""Search binned features for the slices of rows in which a forecast is furthest off.

A slice is the rows that meet up to three conditions, each on one feature. A term is a number for
each row, such as its observed less stated rate. The search seeks the slices in which the term's
total is furthest above 0, for its variance: those with the highest `bernstein_score`. It is greedy,
and its scores are not tests: what it proposes must be tested on other rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from howsure.maths.types import Bools, Floats, Ints, Rows

Conjunction = tuple[int, ...]  # the numbers of conditions that all hold

PROMISING = 9.0  # a score, which is about the square of a total in standard errors
_MOST_CONDITIONS = 3
# A further condition must raise the score by so much for each condition, and by this share.
_COST_OF_A_CONDITION, _LEAST_RELATIVE_GAIN = 3.5, 0.05
# These bound the time that a search takes, at some cost in the slices that it finds.
_SINGLE_STARTS, _PAIRED_STARTS, _STARTS_IMPROVED = 6, 2, 4
_PAIRED_FEATURES, _PAIRED_ROWS = 24, 10_000
_PAIRED_SHARES = np.array([0.2, 0.5])  # of the rows, that a condition in a pair holds for
_BAND_WIDTHS = (2, 3, 5, 8, 16)  # bins
_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True, eq=False)
class BinnedFeatures:
    """The (rows, features) `bins`, and the conditions on them, in the order of their features.

    Condition i holds where the bin of `feature[i]` is from `start[i]` to just before `stop[i]`; or,
    if it is `negated`, where it is not. `offsets` number all the features' bins in one sequence.
    """

    bins: NDArray[np.uint8]
    offsets: Ints
    feature: Ints
    start: Ints
    stop: Ints
    negated: Bools

    def __getitem__(self, rows: Rows) -> Self:
        return replace(self, bins=self.bins[rows])

    def meets(self, conditions: Conjunction) -> Bools:
        """Which rows meet all of these conditions."""
        met = np.ones(len(self.bins), dtype=bool)
        for condition in conditions:
            bins = self.bins[:, self.feature[condition]]
            inside = (bins >= int(self.start[condition])) & (bins < int(self.stop[condition]))
            met &= ~inside if self.negated[condition] else inside
        return met

    @cached_property
    def _bounds(self) -> tuple[Ints, Ints, Ints]:
        """Each condition's start and stop among all the features' bins, and those negated."""
        first_bin = self.offsets[self.feature]
        return first_bin + self.start, first_bin + self.stop, np.flatnonzero(self.negated)

    def totals(self, rows: Ints, terms: Sequence[Floats]) -> list[Floats]:
        """For each term: its total over those of the rows that meet each condition.

        One histogram of each feature gives them all, as differences of its cumulative sums.
        """
        features, size = self.bins.shape[1], self.offsets[-1] + 1
        histograms, chunk_rows = np.zeros((len(terms), size)), _CELLS_AT_ONCE // features
        for first in range(0, len(rows), chunk_rows):
            chunk = rows[first : first + chunk_rows]
            cells = (self.bins[chunk] + (self.offsets[:-1] + 1)).ravel()
            for histogram, term in zip(histograms, terms, strict=True):
                histogram += np.bincount(cells, term[chunk].repeat(features), size)
        start, stop, negated = self._bounds
        by_term = []
        for cumulative in histograms.cumsum(axis=1):
            totals, all_rows = cumulative[stop] - cumulative[start], cumulative[self.offsets[1]]
            totals[negated] = all_rows - totals[negated]
            by_term.append(totals)
        return by_term

    @cached_property
    def conditions_by_feature(self) -> list[slice]:
        """For each feature that has any."""
        edges = np.flatnonzero(np.diff(self.feature, prepend=-1, append=-1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    @cached_property
    def bands(self) -> tuple[Ints, Ints]:
        """Pairs of conditions "from this bin upward" on one feature, a few bins apart.

        The rows that meet the first and not the second lie in a band in the middle of the feature.
        """
        widths, count = np.array(_BAND_WIDTHS)[:, None], len(self.feature)
        lower = np.broadcast_to(np.arange(count), (len(widths), count))
        upper = np.minimum(lower + widths, count - 1)
        is_band = (
            (self.feature[lower] == self.feature[upper])
            & (self.stop[lower] == self.stop[upper])
            & (self.start[upper] == self.start[lower] + widths)
            & (self.stop[upper] > self.start[upper] + 1)
        )
        return lower[is_band], upper[is_band]

    def below(self, condition: int) -> int:
        """The condition that holds in all the bins below those of this one."""
        stops_there = (self.start == 0) & (self.stop == self.start[condition])
        return int(np.argmax(stops_there & (self.feature == self.feature[condition])))

    @cached_property
    def shares(self) -> Floats:
        """The share of the rows that meets each condition."""
        count = len(self.bins)
        return self.totals(np.arange(count), [np.full(count, 1 / count)])[0]


def bernstein_score(total: Floats, variance: Floats) -> Floats:
    """t² / (v + t/3), for a total t above 0 of bounded terms with variance v.

    By Bernstein's inequality, such a total has a chance of at most exp(−score/2). Unlike t²/v, it
    gives little weight to a few surprises in a tiny slice.
    """
    total = np.maximum(total, 0)
    return np.asarray(total**2 / (variance + total / 3 + 1e-6))


class Overlaps(NamedTuple):
    """Each slice's total, and `explained[i, j]`: how much of i's is due to sharing j's rows."""

    totals: Floats
    explained: Floats

    @classmethod
    def of(cls, members: Bools, terms: Floats, weights: Floats) -> "Overlaps":
        """From each slice's rows and weighted term, both shaped (slices, rows).

        Slice j explains, for each unit of weight that it shares with i, the mean of i's term in j.
        """
        inside = members.astype(np.float64)
        shared_weight, totals = (inside * weights) @ inside.T, terms @ inside.T
        slice_weight = np.maximum(shared_weight.diagonal(), 1e-300)
        return cls(totals.diagonal(), shared_weight * np.maximum(totals, 0) / slice_weight)

    def without_repeats(self, order: Sequence[int]) -> list[int]:
        """The slices in this order, less any whose total is half explained by those kept before.

        Such a slice would report the same fault again.
        """
        kept: list[int] = []
        for index in order:
            if not kept or self.explained[index, kept].sum() < self.totals[index] / 2:
                kept.append(index)
        return kept


class _Scored(NamedTuple):
    score: float
    conditions: Conjunction


class SliceSearch:
    """The search for the slices with the highest total of `value`, given each row's `variance`.

    It starts from the best single conditions, the best band, and the best coarse pairs, which show
    a fault that neither feature shows alone. It then swaps or adds one condition at a time.
    """

    def __init__(self, features: BinnedFeatures, value: Floats, variance: Floats) -> None:
        self.features, self.terms = features, (value, variance)
        self._extensions: dict[Conjunction, _Scored] = {}

    def slices(self) -> list[Conjunction]:
        """The few best slices that the search finds, of those that score over `PROMISING`.

        Each start may gain one condition. The best starts are then improved step by step.
        """
        features = self.features
        totals = features.totals(np.arange(len(features.bins)), self.terms)
        scores = bernstein_score(*totals)
        by_feature = features.conditions_by_feature
        best_of_feature = np.maximum.reduceat(scores, [run.start for run in by_feature])
        order = np.argsort(-best_of_feature, kind="stable")[:_PAIRED_FEATURES]
        best_features = [by_feature[index] for index in order]
        singles = [run.start + _first_best(scores[run]) for run in best_features[:_SINGLE_STARTS]]
        firsts = dict.fromkeys([*singles, *self._from_best_pairs(best_features)])
        starts = [_Scored(float(scores[first]), (first,)) for first in firsts]
        grown = dict.fromkeys(map(self._grown, [*starts, *self._best_band(totals)]))
        best = sorted(grown, key=lambda start: -start.score)[:_STARTS_IMPROVED]
        return list(
            dict.fromkeys(self._improved(start) for start in best if start.score > PROMISING)
        )

    def _best_band(self, totals: Sequence[Floats]) -> list[_Scored]:
        """The best band in the middle of a feature, which no one cut shows; if there is any."""
        lower, upper = self.features.bands
        if not len(lower):
            return []
        scores = bernstein_score(*(total[lower] - total[upper] for total in totals))
        best = int(scores.argmax())
        conditions = int(lower[best]), self.features.below(int(upper[best]))
        return [_Scored(float(scores[best]), conditions)]

    def _from_best_pairs(self, by_feature: Sequence[slice]) -> list[int]:
        """One condition from each of the best pairs of coarse conditions, on a sample of rows.

        They start the search for a fault that neither feature shows alone. A feature's coarse
        conditions hold for about a fifth or a half of the rows, at either end.
        """
        features, coarse = self.features, []
        for run in by_feature:
            distance = np.abs(features.shares[run, None] - _PAIRED_SHARES)
            for at_this_end in (features.start[run] == 0, features.start[run] > 0):
                coarse += (run.start + (distance + ~at_this_end[:, None]).argmin(axis=0)).tolist()
        chosen = np.unique(coarse)
        rows = slice(None, None, len(features.bins) // _PAIRED_ROWS + 1)
        bins = features.bins[rows].T[features.feature[chosen]]
        start, stop = (
            end[chosen, None].astype(np.uint8) for end in (features.start, features.stop)
        )
        met = (((bins >= start) & (bins < stop)) ^ features.negated[chosen, None]).astype(
            np.float32
        )
        pair_totals = ((met * term[rows].astype(np.float32)) @ met.T for term in self.terms)
        best_with_a_partner = np.triu(bernstein_score(*pair_totals)).max(axis=1)
        best = np.argsort(-best_with_a_partner, kind="stable")[:_PAIRED_STARTS]
        return list(chosen[best].tolist())

    def _extended(self, conditions: Conjunction) -> _Scored:
        """The slice with the one further condition that scores best, and that score."""
        if conditions not in self._extensions:
            rows = np.flatnonzero(self.features.meets(conditions))
            scores = bernstein_score(*self.features.totals(rows, self.terms))
            best = _first_best(scores)
            extended = tuple(sorted({*conditions, best}))
            self._extensions[conditions] = _Scored(float(scores[best]), extended)
        return self._extensions[conditions]

    def _grown(self, current: _Scored) -> _Scored:
        """The slice with one more condition if that raises its score enough, or else as it is."""
        longer = self._extended(current.conditions)
        pays = _worth_a_condition(longer.score, current.score, len(current.conditions) + 1)
        return longer if pays else current

    def _improved(self, current: _Scored) -> Conjunction:
        """The slice at a local maximum of the score, reached by swapping or adding conditions.

        One condition is then dropped if it adds too little to the score.
        """
        while True:
            shorter = _each_without_one(current.conditions)
            better = max(map(self._extended, shorter), default=current)
            to_beat = current.score * (1 + 1e-6)
            if better.score <= to_beat and len(current.conditions) < _MOST_CONDITIONS:
                better = self._grown(current)
            if better.score <= to_beat:
                break
            current = better
        simpler = max(map(self._scored, shorter), default=None)
        if simpler and not _worth_a_condition(
            current.score, simpler.score, len(current.conditions)
        ):
            return simpler.conditions
        return current.conditions

    def _scored(self, conditions: Conjunction) -> _Scored:
        met = self.features.meets(conditions)
        return _Scored(float(bernstein_score(*(term @ met for term in self.terms))), conditions)


def _each_without_one(conditions: Conjunction) -> list[Conjunction]:
    """The conjunctions that leave out one condition each. A single condition has none."""
    if len(conditions) == 1:
        return []
    return [conditions[:index] + conditions[index + 1 :] for index in range(len(conditions))]


def _worth_a_condition(longer: float, shorter: float, conditions: int) -> bool:
    """Whether the score with so many conditions clearly beats that with one fewer."""
    return longer > shorter + max(_COST_OF_A_CONDITION * conditions, _LEAST_RELATIVE_GAIN * shorter)


def _first_best(scores: Floats) -> int:
    """The position of the first score that is the highest, to within rounding error.

    Conditions that pick the same rows differ only by that error, and the first is the simplest.
    """
    return int(np.argmax(scores >= scores.max() * (1 - 1e-7)))
