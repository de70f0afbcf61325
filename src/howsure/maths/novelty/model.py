"""A novelty score: how unlike the fitted rows a row's features are.

The score is the log of a sum of likelihood ratios, "novel" against "as fitted". There is one for
each way to be novel:
- a feature is in an unusual state;
- a number does not follow its linear regression on other numbers, which are its *parents*;
- two features do not follow their contingency table;
- a number lies beyond the fitted range.
Each ratio averages about 1 or less on ordinary rows, so one large ratio shows among hundreds.

A number's *normal score* z is Φ⁻¹ of its empirical CDF, interpolated between *knots*. A *state* is
a small whole number that stands for a value: missing, a rare label, a common label or a bin of z.
`x` is (rows, features) and `columns` is its transpose. Both have NaN where a value is missing. A
category holds codes from 0, and −1 for a rare label.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from howsure.errors import require
from howsure.maths.empirical import evenly_spaced
from howsure.maths.novelty import marginals
from howsure.maths.novelty.marginals import KNOTS, fit_marginal, state_counts, state_ratios
from howsure.maths.novelty.pair_tables import SEARCH_ROWS, fit_pair_tables, table_cell
from howsure.maths.novelty.regressions import (
    LEAST_VARIANCE,
    MOST_PARENTS,
    fit_parent_regressions,
)
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, FloatRows, Floats, Ints

_MOST_REGRESSION_VALUES = 5_000_000  # more would give more precise slopes, in a slower fit
# The most that 99% of the fitted rows may show. Lower limits make those two terms less sensitive.
_USUAL_REGRESSION_RATIO, _USUAL_DISTANCE_OUTSIDE = 20, 0.25
_T_DF = 7  # of a regression's densities; a lower one makes a single outlier less novel
_TIE_BREAK = 0.02  # × z²: among rows that are otherwise equal, those in the tails score higher

_VARIANCE, _RESIDUAL_VARIANCE, _RATIO_WEIGHT = range(3)  # the columns of `Novelty.spreads`


class _Encoded(NamedTuple):
    """Each is (features, rows). z is 0 for a missing value, and for a category."""

    z: Floats
    missing: Bools
    states: Ints


@dataclass(frozen=True)
class Novelty:
    """The fitted model. Its fields are saved under these names."""

    knots: FloatRows  # (features, knots), rising; unused for a category
    normal: FloatRows  # the normal score at each knot
    tails: FloatRows  # (features, 2): the unit of distance below and above the knots; 0 for none
    bins: Floats  # (features,): bins of a number, or minus the count of a category's labels
    cells: Floats  # the likelihood ratio of each state, feature after feature
    parents: FloatRows  # (features, parents): the numbers that predict each number
    slopes: FloatRows  # (features, parents)
    spreads: FloatRows  # (features, 3): its variance, its residual's variance, its ratio's weight
    pairs: Floats  # two features and the shape of their table, pair after pair
    tables: Floats  # the log ratios of each pair's table, pair after pair

    @classmethod
    def fit(cls, x: Floats, categories: Bools, weights: Floats | None = None) -> Self:
        """Fit each part of the model. `categories` marks the features that are not numbers."""
        weights = np.ones(len(x)) if weights is None else weights / weights.max()
        columns = np.compress(weights > 0, x.T, axis=1)
        weights = weights[weights > 0]
        weights = weights * weights.sum() / (weights @ weights)  # they sum to the effective size

        fitted_marginals = [
            fit_marginal(np.empty(0) if is_category else values)
            for values, is_category in zip(columns, categories, strict=True)
        ]
        knots = np.array([marginal.knots for marginal in fitted_marginals])
        normal = np.array([marginal.normal_scores for marginal in fitted_marginals])
        label_counts = np.fmax.reduce(columns, axis=1, initial=0) + 1
        # A table of two numbers then has about four rows a cell, if they are independent.
        bin_count = np.clip(np.floor(np.sqrt(weights.sum() / 4)), 2, 24)
        bins = np.where(categories, -label_counts, bin_count)
        z, missing, states = _encode(columns, knots, normal, bins)

        most_rows = max(SEARCH_ROWS, _MOST_REGRESSION_VALUES // len(bins))
        sample = evenly_spaced(len(weights), most_rows)
        regressions = fit_parent_regressions(z[:, sample], missing[:, sample], weights[sample])
        pairs, tables = fit_pair_tables(states, bins, weights)
        cells = [
            state_ratios(feature_states, feature_bins, weights)
            for feature_states, feature_bins in zip(states, bins, strict=True)
        ]
        model = cls(
            knots=knots,
            normal=normal,
            tails=np.array([marginal.tail_scales for marginal in fitted_marginals]),
            bins=bins,
            cells=np.concatenate(cells),
            parents=regressions.parents.astype(float),
            slopes=regressions.slopes,
            spreads=np.column_stack(
                [regressions.variance, regressions.residual_variance, regressions.has_parents]
            ),
            pairs=pairs,
            tables=tables,
        )
        return model._rescaled(columns[:, sample], z[:, sample], missing[:, sample])

    def _rescaled(self, columns: Floats, z: Floats, missing: Bools) -> Self:
        """Scale down the terms that are too often large on these, the fitted rows.

        Otherwise one poor regression, or one heavy-tailed number, would account for all the highest
        scores of ordinary rows, and hide every other kind of novelty.
        """
        high_ratio = np.quantile(self._regression_ratios(z, missing), 0.99, axis=1)
        spreads = self.spreads.copy()
        spreads[:, _RATIO_WEIGHT] *= _USUAL_REGRESSION_RATIO
        spreads[:, _RATIO_WEIGHT] /= np.maximum(high_ratio, _USUAL_REGRESSION_RATIO)

        high_distance = np.quantile(self._farthest_outside(columns), 0.99, method="lower")
        widening = max(1, min(high_distance / _USUAL_DISTANCE_OUTSIDE, 1e3))
        return replace(self, tails=np.minimum(self.tails * widening, 1e101), spreads=spreads)

    def scores(self, x: Floats) -> Floats:
        """Each row's score, which depends on that row alone. Higher is more novel."""

        def score_chunk(rows: slice) -> Floats:
            return self._scores_of_columns(np.array(x[rows].T, order="C"))

        # With many features a chunk stays large, or the loops over features would dominate.
        chunks = map_chunks(score_chunk, len(x), width=min(len(self.bins), 64))
        return np.concatenate([np.empty(0), *chunks])

    def _scores_of_columns(self, columns: Floats) -> Floats:
        """log(the sum of the single ratios + the largest of three ratios for the whole row).

        The three are for: every regression breaking at once; every pair breaking at once; and the
        number that lies farthest outside its fitted range.
        """
        z, missing, states = _encode(columns, self.knots, self.normal, self.bins)
        ratio_sum, log_all_regressions, log_all_pairs = np.zeros((3, columns.shape[1]))
        first_cells = self._first_cells()
        for feature, regression_ratio in enumerate(self._regression_ratios(z, missing)):
            state_ratio = self.cells[first_cells[feature] :].take(states[feature])
            ratio_sum += regression_ratio + state_ratio + _TIE_BREAK * z[feature] ** 2
            if weight := self.spreads[feature, _RATIO_WEIGHT]:
                # Halved, since a relation between two numbers is in the regression of each.
                log_all_regressions += np.log(regression_ratio / weight + 1e-300) / 2
        for _, _, log_ratio in self._pair_log_ratios(states):
            ratio_sum += np.exp(log_ratio)
            log_all_pairs += log_ratio
        log_outside = _outside_log_ratio(self._farthest_outside(columns))
        log_whole_row = np.max([log_all_regressions, log_all_pairs, log_outside], axis=0)
        scores: Floats = np.logaddexp(np.log(ratio_sum), log_whole_row)
        return scores

    def feature_scores(self, x: Floats) -> Floats:
        """(features, rows): each feature's largest log ratio, which explains a score."""
        columns = np.array(x.T, order="C")
        z, missing, states = _encode(columns, self.knots, self.normal, self.bins)
        state_ratio = self.cells[self._first_cells()[:, None] + states]
        largest = np.log(state_ratio + self._regression_ratios(z, missing))
        for first, second, log_ratio in self._pair_log_ratios(states):
            largest[[first, second]] = np.maximum(largest[[first, second]], log_ratio)
        for feature, distance in self._distances_outside(columns):
            largest[feature] = np.fmax(largest[feature], _outside_log_ratio(np.fmax(distance, 0)))
        return np.asarray(largest)

    def _first_cells(self) -> Ints:
        """Where each feature's states begin in `cells`."""
        counts = state_counts(self.bins)
        return np.asarray(np.cumsum(counts) - counts)

    def _regression_ratios(self, z: Floats, missing: Bools) -> Floats:
        """(features, rows): weight × a number's density on its own / its density given its parents.

        Both densities are Student's t. The result is the weight alone where the number is missing,
        and 0 for a feature with no parents.
        """
        ratios = np.zeros(z.shape)
        ever_missing = np.asarray(missing.any(axis=1))
        for feature in np.flatnonzero(self.spreads[:, _RATIO_WEIGHT]):
            variance, residual_variance, weight = self.spreads[feature]
            residual = z[feature]
            parents = self.parents[feature].astype(int)
            for parent, slope in zip(parents, self.slopes[feature], strict=True):
                if not slope:
                    continue
                residual = residual - slope * z[parent]
                if ever_missing[
                    parent
                ]:  # what a missing parent would explain stays in the residual
                    unexplained = slope**2 * self.spreads[parent, _VARIANCE]
                    residual_variance = residual_variance + unexplained * missing[parent]
            kernel_given_parents = _T_DF + residual**2 / residual_variance
            kernel_alone = _T_DF + z[feature] ** 2 / variance
            kernel_ratio = np.square(kernel_given_parents / kernel_alone) ** 2  # (df + 1) / 2 = 4
            ratios[feature] = weight * np.sqrt(residual_variance / variance) * kernel_ratio
            ratios[feature, missing[feature]] = weight
        return ratios

    def _pair_log_ratios(self, states: Ints) -> Iterator[tuple[int, int, Floats]]:
        """Each pair of features, with each row's log(independent / joint probability) for them."""
        start = 0
        for first, second, height, width in self.pairs.reshape(-1, 4).astype(int):
            table = self.tables[start : start + height * width]
            cell = table_cell(states[first], states[second], height, width)
            yield first, second, table.take(cell)
            start += len(table)

    def _distances_outside(self, columns: Floats) -> Iterator[tuple[int, Floats]]:
        """Each numeric feature, with each row's distance beyond its end knots, in units of `tails`.

        The distance is negative inside the knots, and NaN for a missing value.
        """
        for feature in np.flatnonzero(self.tails.all(axis=1)).tolist():
            below = (self.knots[feature, 0] - columns[feature]) / self.tails[feature, 0]
            above = (columns[feature] - self.knots[feature, -1]) / self.tails[feature, 1]
            yield feature, np.fmax(below, above)

    def _farthest_outside(self, columns: Floats) -> Floats:
        """Each row's largest distance beyond the end knots, or 0 if every number is inside."""
        farthest = np.zeros(columns.shape[1])
        for _, distance in self._distances_outside(columns):
            np.fmax(farthest, distance, out=farthest)
        return farthest

    def check(self, categories: Bools) -> None:
        """Raise ValueError unless arrays that were read from a file are safe to score with."""
        features = len(categories)
        widths = {
            "knots": KNOTS,
            "normal": KNOTS,
            "tails": 2,
            "parents": MOST_PARENTS,
            "slopes": MOST_PARENTS,
            "spreads": 3,
        }
        for name, values in vars(self).items():
            shape = (features, widths[name]) if name in widths else (values.size,)
            require(values.shape == shape, f"{name} of shape {shape}")
            most = 1e101 if name in ("knots", "tails") else 1e12
            require(np.all(np.abs(values) <= most), f"{name} of at most {most:g} in size")

        require(np.array_equal(np.sign(self.bins), np.where(categories, -1, 1)), "bins by sort")
        require(np.all(self.bins % 1 == 0), "whole numbers of bins")
        sizes = state_counts(self.bins)
        require(len(self.cells) == sizes.sum() and np.all(self.cells > 0), "a ratio for each state")
        steps = np.diff(self.knots)
        require(np.all((steps == 0) | (steps > 1e-200)), "rising knots")
        require(np.all(np.abs(self.normal) <= 20), "normal scores within 20")
        require(np.all((self.tails == 0) | (self.tails >= 1e-150)), "tails above 0")
        require(np.all(self.spreads >= [LEAST_VARIANCE, LEAST_VARIANCE, 0]), "spreads above 0")

        require(len(self.pairs) % 4 == 0, "four numbers for each pair")
        paired_features, table_shapes = np.hsplit(self.pairs.reshape(-1, 4), 2)
        named_features = np.append(self.parents, paired_features)
        require(np.isin(named_features, np.arange(features)).all(), "known features")
        shapes_fit = np.isin(table_shapes, np.arange(1, sizes.max() + 1)).all()
        cell_count = table_shapes.prod(axis=1).sum()
        require(shapes_fit and len(self.tables) == cell_count, "a table for each pair")
        require(np.all(np.abs(self.tables) <= 100), "log ratios within 100")


def _encode(columns: Floats, knots: Floats, normal: Floats, bins: Floats) -> _Encoded:
    """Each value's normal score and state. The last three arguments are fields of `Novelty`."""
    z, states = np.zeros(columns.shape), np.empty(columns.shape, np.intp)
    missing = np.isnan(columns)
    for feature, (values, feature_bins) in enumerate(zip(columns, bins, strict=True)):
        if feature_bins < 0:
            states[feature] = marginals.states_of_labels(values, -feature_bins)
        else:
            z[feature] = np.interp(values, knots[feature], normal[feature])
            z[feature, missing[feature]] = 0
            states[feature] = marginals.states_of_normal_scores(z[feature], feature_bins)
        states[feature, missing[feature]] = marginals.MISSING_STATE
    return _Encoded(z, missing, states)


def _outside_log_ratio(distance: Floats) -> Floats:
    """The log ratio for a number this far outside its fitted range: log(e² × (1 + distance)⁸).

    It is a tuned curve, not a fitted one. It has no bound, so farther always scores higher.
    """
    return np.asarray(2 + 8 * np.log1p(distance))
