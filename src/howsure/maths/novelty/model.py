"""A novelty score: how unlike the fitted rows a row's features are.

The score is the log of a sum of likelihood ratios, "novel" against "as fitted". There is one for
each way to be novel:
- a feature is in an unusual state;
- a number does not follow its linear regression on other numbers, which are its *parents*;
- two features do not follow their contingency table;
- a number lies beyond the fitted range.
Each ratio averages about 1 or less on ordinary rows, so one large ratio shows among hundreds.

A feature is a number or a category. A number's *normal score* z is Φ⁻¹ of its empirical CDF,
interpolated between *knots*, the outermost of which bound its *fitted range*. A *state* is a small
whole number that stands for a value: missing, a rare label, a common label or a bin of z. `x` is
(rows, features) and `columns` is its transpose. Both have NaN where a value is missing. A category
holds codes from 0, and −1 for a rare label.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from howsure.errors import require
from howsure.maths.empirical import evenly_spaced
from howsure.maths.novelty.marginals import (
    KNOTS,
    MISSING_STATE,
    Encoded,
    Encoder,
    Marginal,
    fit_marginal,
    state_counts,
    state_ratios,
)
from howsure.maths.novelty.pair_tables import SEARCH_ROWS, fit_pair_tables, table_cell
from howsure.maths.novelty.regressions import (
    LEAST_VARIANCE,
    MOST_PARENTS,
    fit_parent_regressions,
)
from howsure.maths.threads import by_chunks_of_rows
from howsure.maths.types import Bools, FloatRows, Floats, Ints

_MOST_REGRESSION_VALUES = 5_000_000  # more would give more precise slopes, in a slower fit
# The most that 99% of the fitted rows may show. Lower limits make the two ratios less sensitive.
_USUAL_REGRESSION_RATIO, _USUAL_DISTANCE_OUTSIDE = 20, 0.25
_ARRAYS_IN_USE = 4  # of a chunk at a time, which should fit in the cache together
# These are arrays, since NumPy takes longer to convert a float than to compute on one row.
_T_DF = np.array(7.0)  # of a regression's densities; a lower one makes a single outlier less novel
_TIE_BREAK = np.array(0.02)  # × z²: among otherwise equal rows, those in the tails score higher
_LEAST_RATIO = np.array(1e-300)  # so that its log is finite
_OUTSIDE_LOG_RATIO, _OUTSIDE_POWER = np.array(2.0), np.array(8.0)

_VARIANCE, _RESIDUAL_VARIANCE, _RATIO_WEIGHT = range(3)  # the columns of `Novelty.spreads`


class _Regressions(NamedTuple):
    """Those of the `features` that have parents. The next four are (features, 1).

    The last three have an entry for each slot. The first slot is the feature itself, with a slope
    of 1, and the others are its parents.
    """

    features: Ints
    variance: Floats
    residual_variance: Floats
    weight: Floats
    factor: Floats  # weight × √(residual_variance / variance)
    terms: Ints  # (slots, features)
    slopes: Floats  # (slots, features, 1)
    explained: Floats  # likewise: the variance that the term accounts for


class _Pairs(NamedTuple):
    """Each pair's two features; and as (pairs, 1), its table's shape and its start in `tables`."""

    first: Ints
    second: Ints
    last_row: Ints
    last_column: Ints
    width: Ints
    start: Ints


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
        """Fit the features' marginals, the regressions and the contingency tables to ordinary rows.

        `categories` marks the features that are not numbers.
        """
        weights = np.ones(len(x)) if weights is None else weights / weights.max()
        columns = np.compress(weights > 0, x.T, axis=1)
        weights = weights[weights > 0]
        weights = weights * weights.sum() / (weights @ weights)  # they sum to the effective size

        fitted_marginals = [
            fit_marginal(np.empty(0) if is_category else values)
            for values, is_category in zip(columns, categories, strict=True)
        ]
        label_counts = np.fmax.reduce(columns, axis=1, initial=0) + 1
        # A table of two numbers then has about four rows a cell, if they are independent.
        bin_count = np.clip(np.floor(np.sqrt(weights.sum() / 4)), 2, 24)
        bins = np.where(categories, -label_counts, bin_count)
        z, states, distance_outside = Encoder.of(fitted_marginals, bins).encode(columns)

        most_rows = max(SEARCH_ROWS, _MOST_REGRESSION_VALUES // len(bins))
        sample = evenly_spaced(len(weights), most_rows)
        sampled = Encoded(z[:, sample], states[:, sample], distance_outside[:, sample])
        missing = sampled.states == MISSING_STATE
        regressions = fit_parent_regressions(sampled.z, missing, weights[sample])
        pairs, tables = fit_pair_tables(states, bins, weights)
        cells = [
            state_ratios(feature_states, feature_bins, weights)
            for feature_states, feature_bins in zip(states, bins, strict=True)
        ]
        model = cls(
            knots=np.array([marginal.knots for marginal in fitted_marginals]),
            normal=np.array([marginal.normal_scores for marginal in fitted_marginals]),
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
        return model._rescaled(sampled)

    def _rescaled(self, rows: Encoded) -> Self:
        """A copy with smaller ratios wherever they are too often large on these, the fitted rows.

        A regression's weight is lowered, and the units of distance outside the range are widened,
        until the 99th percentile of each is within its limit. Otherwise one poor regression, or one
        heavy-tailed number, would account for all the highest scores of ordinary rows, and hide
        every other kind of novelty.
        """
        ratios = self._by_feature(self._regression_ratios(rows))
        high_ratio = np.quantile(ratios, 0.99, axis=1)
        spreads = self.spreads.copy()
        spreads[:, _RATIO_WEIGHT] *= _USUAL_REGRESSION_RATIO
        spreads[:, _RATIO_WEIGHT] /= np.maximum(high_ratio, _USUAL_REGRESSION_RATIO)

        high_distance = np.quantile(rows.distance_outside.max(axis=0), 0.99, method="lower")
        widening = max(1, min(high_distance / _USUAL_DISTANCE_OUTSIDE, 1e3))
        return replace(self, tails=np.minimum(self.tails * widening, 1e101), spreads=spreads)

    def scores(self, x: Floats) -> Floats:
        """Each row's score, which depends on that row alone. Higher is more novel."""
        return by_chunks_of_rows(self._scores_of_chunk, x, _ARRAYS_IN_USE * len(self.bins))

    def _scores_of_chunk(self, x: Floats) -> Floats:
        """Each row's score: log(the sum of the single ratios + the largest of three for the row).

        The single ratios are those of each state, regression and pair. The three are for: every
        regression breaking at once; every pair breaking at once; and the number that lies farthest
        outside its fitted range.
        """
        rows = self._encoder.encode(np.ascontiguousarray(x.T))
        regression_ratios = self._regression_ratios(rows)
        pair_log_ratios = self._pair_log_ratios(rows.states)
        by_feature = self._by_feature(regression_ratios) + self._state_ratios(rows.states)
        by_feature += _TIE_BREAK * rows.z**2
        ratio_sum = _sum_in_order(np.concatenate([by_feature, np.exp(pair_log_ratios)]))

        unweighted = regression_ratios / self._regressions.weight
        # Halved, since a relation between two numbers is in the regression of each.
        log_all_regressions = _sum_in_order(np.log(unweighted + _LEAST_RATIO)) / 2.0
        log_all_relations = np.maximum(log_all_regressions, _sum_in_order(pair_log_ratios))
        log_outside = _outside_log_ratio(np.maximum.reduce(rows.distance_outside))
        scores: Floats = np.logaddexp(np.log(ratio_sum), np.maximum(log_all_relations, log_outside))
        return scores

    def feature_scores(self, x: Floats) -> Floats:
        """(features, rows): each feature's largest log ratio, which explains a score."""
        rows = self._encoder.encode(np.ascontiguousarray(x.T))
        regression_ratios = self._by_feature(self._regression_ratios(rows))
        largest = np.log(self._state_ratios(rows.states) + regression_ratios)
        pair_log_ratios = self._pair_log_ratios(rows.states)
        np.maximum.at(largest, self._pairs.first, pair_log_ratios)
        np.maximum.at(largest, self._pairs.second, pair_log_ratios)
        return self._or_outside(largest, rows)

    def blamed_features(self, x: Floats, critical_score: float) -> Bools:
        """(features, rows): the features that account for each row's unusual ratios.

        A ratio is unusual if it is the row's largest, or if its log reaches the critical score. One
        odd value breaks every regression and pair that it is in. So each unusual ratio is put down
        to just one of its features: that whose log ratios have the largest sum.
        """
        rows = self._encoder.encode(np.ascontiguousarray(x.T))
        alone = self._or_outside(np.log(self._state_ratios(rows.states)), rows)
        regressions = np.log(self._regression_ratios(rows))
        log_ratios = np.concatenate([alone, regressions, self._pair_log_ratios(rows.states)])
        sums = np.zeros(alone.shape)
        for features, log_ratio in zip(self._features_by_ratio, log_ratios, strict=True):
            sums[features] += log_ratio

        is_unusual = log_ratios >= np.minimum(log_ratios.max(axis=0), critical_score)
        blamed = np.zeros(alone.shape, dtype=bool)
        for ratio in np.flatnonzero(is_unusual.any(axis=1)):
            features, unusual_rows = self._features_by_ratio[ratio], is_unusual[ratio]
            blamed[features[sums[features].argmax(axis=0)[unusual_rows]], unusual_rows] = True
        return blamed

    def _or_outside(self, log_ratios: Floats, rows: Encoded) -> Floats:
        """(features, rows): the larger of each, and that for lying outside the fitted range."""
        has_range = self.tails.all(axis=1, keepdims=True)
        log_outside = np.where(has_range, _outside_log_ratio(rows.distance_outside), -np.inf)
        return np.asarray(np.maximum(log_ratios, log_outside))

    def _state_ratios(self, states: Ints) -> Floats:
        """(features, rows): the likelihood ratio of each value's state."""
        return np.asarray(self.cells[self._first_cells + states])

    def _regression_ratios(self, rows: Encoded) -> Floats:
        """(regressions, rows): weight × a number's density on its own / that given its parents.

        It is large where a value is ordinary by itself, but not beside its parents' values. Both
        densities are Student's t. The result is the weight alone where the number is missing.
        """
        features, variance, residual_variance, weight, factor, terms, slopes, explained = (
            self._regressions
        )
        term_values = slopes * rows.z.take(terms, axis=0)
        target, residual = term_values[0], np.subtract.reduce(term_values)
        if any_missing := np.count_nonzero(rows.states) < rows.states.size:  # that state is 0
            # What a missing parent would explain stays in the residual.
            missing = rows.states == MISSING_STATE
            for parents, share in zip(terms[1:], explained[1:], strict=True):
                residual_variance = residual_variance + share * missing.take(parents, axis=0)
            factor = weight * np.sqrt(residual_variance / variance)
        kernel_given_parents = _T_DF + residual**2 / residual_variance
        kernel_alone = _T_DF + target**2 / variance
        ratios: Floats = factor * np.square(kernel_given_parents / kernel_alone) ** 2  # (df + 1)/2
        return np.where(missing[features], weight, ratios) if any_missing else ratios

    def _by_feature(self, regression_ratios: Floats) -> Floats:
        """The same as (features, rows), with 0 for a feature that has no parents."""
        ratios = np.zeros((len(self.bins), regression_ratios.shape[1]))
        ratios[self._regressions.features] = regression_ratios
        return ratios

    def _pair_log_ratios(self, states: Ints) -> Floats:
        """(pairs, rows): log(independent / joint probability) of each pair's two states."""
        first, second, last_row, last_column, width, start = self._pairs
        row_states, column_states = states.take(first, axis=0), states.take(second, axis=0)
        cell = table_cell(row_states, column_states, last_row, last_column, width)
        return np.asarray(self.tables[start + cell])

    # The fields, laid out once so that all features are scored together.

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.of(map(Marginal, self.knots, self.normal, self.tails), self.bins)

    @cached_property
    def _first_cells(self) -> Ints:
        """(features, 1): where each feature's states begin in `cells`."""
        counts = state_counts(self.bins)
        return np.asarray(np.cumsum(counts) - counts)[:, None]

    @cached_property
    def _regressions(self) -> _Regressions:
        """The saved regressions, without the features and the slots for parents that are unused."""
        features = np.flatnonzero(self.spreads[:, _RATIO_WEIGHT])
        variance, residual_variance, weight = self.spreads[features].T[:, :, None].copy()
        slots = np.flatnonzero(self.slopes[features].any(axis=0))
        terms = np.vstack([features, self.parents[features].T[slots]]).astype(np.intp)
        slopes = np.vstack([np.ones(len(features)), self.slopes[features].T[slots]])[:, :, None]
        explained = slopes**2 * self.spreads[terms, _VARIANCE, None]
        factor = weight * np.sqrt(residual_variance / variance)
        return _Regressions(
            features, variance, residual_variance, weight, factor, terms, slopes, explained
        )

    @cached_property
    def _pairs(self) -> _Pairs:
        first, second, height, width = self.pairs.reshape(-1, 4).T.astype(np.intp, order="C")
        start = np.cumsum(height * width) - height * width
        return _Pairs(first, second, *np.array([height - 1, width - 1, width, start])[:, :, None])

    @cached_property
    def _features_by_ratio(self) -> list[Ints]:
        """The features in each ratio: those of each feature alone, each regression, each pair."""
        terms, is_used = self._regressions.terms.T, self._regressions.slopes[:, :, 0].T != 0
        return [
            *np.arange(len(self.bins))[:, None],
            *(features[used] for features, used in zip(terms, is_used, strict=True)),
            *np.column_stack([self._pairs.first, self._pairs.second]),
        ]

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
        for field in fields(self):
            name, values = field.name, getattr(self, field.name)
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


def _sum_in_order(terms: Floats) -> Floats:
    """Over the first axis, one term after another, so that equal rows tie exactly in any batch.

    NumPy's `sum` would add a lone row's terms in another order. It never reorders a subtraction.
    """
    total: Floats = -np.subtract.reduce(terms, initial=0.0)
    return total


def _outside_log_ratio(distance: Floats) -> Floats:
    """The log ratio for a number this far outside its fitted range: log(e² × (1 + distance)⁸).

    It is a tuned curve, not a fitted one. It has no bound, so farther always scores higher.
    """
    return np.asarray(_OUTSIDE_LOG_RATIO + _OUTSIDE_POWER * np.log1p(distance))
