"""Contingency tables for the most dependent pairs of features, which catch non-linear relations.

`states` is (features, rows). A *state* is a small whole number that stands for a value: 0 for
missing, 1 for a rare label, and from 2 up a *regular* state, which is a common label or a number's
bin. `bins` has, for a number, how many bins it has; for a category, minus its number of labels.
"""

import numpy as np

from howsure.maths.empirical import evenly_spaced
from howsure.maths.novelty.marginals import FIRST_REGULAR_STATE, state_counts
from howsure.maths.types import Floats, Ints

SEARCH_ROWS = 3_000  # more would find weaker dependence, in a slower search
_SEARCH_STATES = 6  # of each feature, in that search; likewise
_LEAST_LOG_LIKELIHOOD_GAIN = 3.0  # a lower one would keep more tables that hold only noise
_BLURS = (0.0, 0.15, 0.5)  # to try: the kernel's weight on a neighbouring bin


def fit_pair_tables(states: Ints, bins: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Tables of log(independent / joint probability), for the most dependent pairs of features.

    A high entry marks two values that seldom occur together, and so an unusual row. Pairs are taken
    from the strongest down, as far as a budget of table cells allows.

    It gives two flat arrays. The first has four numbers for each pair: its features, and its
    table's height and width. The second has the tables, one after another.
    """
    sizes = state_counts(bins)
    cells_left = min(6_000 + 200 * len(states), 120_000)  # bounds the size of a saved file
    pairs, tables = [], [np.empty(0)]
    for first, second in _chow_liu_pairs(states, bins):
        # A table has at most 64 × 64 cells, in any shape.
        height = min(sizes[first], max(64, 4096 // sizes[second]))
        width = min(sizes[second], max(64, 4096 // sizes[first]))
        if height * width > cells_left:
            continue
        cell = table_cell(states[first], states[second], height - 1, width - 1, width)
        counts = np.bincount(cell, weights, height * width).astype(float)
        squared_weights = np.bincount(cell, weights**2, height * width).astype(float)
        table = _log_ratio_table(
            counts.reshape(height, width),
            squared_weights.reshape(height, width),
            rows_ordered=bins[first] > 0,
            columns_ordered=bins[second] > 0,
        )
        if table is not None:
            pairs += [first, second, height, width]
            tables.append(table.ravel())
            cells_left -= table.size
    return np.array(pairs, float), np.concatenate(tables)


def table_cell(
    row_states: Ints,
    column_states: Ints,
    last_row: Ints | int,
    last_column: Ints | int,
    width: Ints | int,
) -> Ints:
    """Positions in a flattened table. States past its last row or column share that last one."""
    row, column = np.minimum(row_states, last_row), np.minimum(column_states, last_column)
    return np.asarray(row * width + column)


def _chow_liu_pairs(states: Ints, bins: Floats) -> list[tuple[int, int]]:
    """The edges of a maximum spanning forest of dependence (Chow and Liu), strongest first.

    A pair's strength is Pearson's χ² less its degrees of freedom. It must exceed
    4 log(features) + 10, which allows for the number of pairs that are searched.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree

    sample = states[:, evenly_spaced(states.shape[1], SEARCH_ROWS)]
    strength = np.triu(_chi_squared_less_df(_merge_states(sample, bins)), 1)
    is_dependent = strength > 4 * np.log(len(states)) + 10
    forest = minimum_spanning_tree(np.where(is_dependent, -strength, 0)).tocoo()
    return [(forest.row[edge], forest.col[edge]) for edge in np.argsort(forest.data, kind="stable")]


def _merge_states(states: Ints, bins: Floats) -> Ints:
    """Reduce every feature to `_SEARCH_STATES` states, of which the last is "missing or rare".

    Small tables keep the search over all pairs fast. Neighbouring bins are merged. Labels have no
    order, so they are grouped by their code modulo the number of groups.
    """
    groups = _SEARCH_STATES - 1
    regular, bin_count = states - FIRST_REGULAR_STATE, bins.astype(int)[:, None]
    merged = np.where(bin_count < 0, regular % groups, regular * groups // bin_count)
    merged[regular < 0] = groups
    return merged


def _chi_squared_less_df(merged: Ints) -> Floats:
    """(features, features): Pearson's χ² of independence, less its degrees of freedom.

    With each state's indicator centred and divided by √(its count), χ² is n × the sum of the
    squared inner products of two features' indicators. So one matrix product serves every pair.
    """
    features, n = merged.shape
    indicators = (merged[:, None] == np.arange(_SEARCH_STATES)[:, None]).astype(np.float32)
    shares = indicators.mean(axis=2, keepdims=True)
    indicators -= shares
    indicators /= np.sqrt(shares * n + 1)  # the 1 is for states that never occur
    stacked = indicators.reshape(features * _SEARCH_STATES, n)
    squared_products = stacked @ stacked.T
    squared_products *= squared_products
    summed_over_first = squared_products.reshape(features, _SEARCH_STATES, -1).sum(axis=1)
    mean_square_contingency = summed_over_first.reshape(features, features, -1).sum(axis=2)
    df = np.maximum((shares > 0).sum(axis=(1, 2)) - 1, 0)
    return np.asarray(mean_square_contingency * n - np.outer(df, df))


def _log_ratio_table(
    counts: Floats, squared_weights: Floats, rows_ordered: bool, columns_ordered: bool
) -> Floats | None:
    """For each cell, log(its probability under independence / its joint probability).

    The joint probability is smoothed in two ways: by a kernel along each ordered axis, and by
    mixing with independence. Leave-one-out likelihood chooses both amounts. The result is None if
    that likelihood is hardly above independence's.
    """
    n, seen = counts.sum(), counts > 0
    weight_of_one_row = squared_weights[seen] / counts[seen]
    mixtures = np.geomspace(1 / (n + 2), 0.9, 12)[:, None]  # the share given to independence
    best_gain, table = _LEAST_LOG_LIKELIHOOD_GAIN, None
    for blur in _BLURS if rows_ordered or columns_ordered else (0.0,):
        row_kernel = _smoothing_kernel(counts.shape[0], blur if rows_ordered else 0.0)
        column_kernel = _smoothing_kernel(counts.shape[1], blur if columns_ordered else 0.0)
        smoothed = row_kernel @ counts @ column_kernel.T
        independent = np.outer(smoothed.sum(axis=1), smoothed.sum(axis=0)) / n + 1e-9

        share_kept_in_cell = np.outer(row_kernel.diagonal(), column_kernel.diagonal())[seen]
        without_the_row = np.maximum(smoothed[seen] - weight_of_one_row * share_kept_in_cell, 0)
        ratios = mixtures + (1 - mixtures) * without_the_row / independent[seen]
        gains = np.log(ratios) @ counts[seen]
        if gains.max() > best_gain:
            best_gain, mixture = gains.max(), mixtures[gains.argmax()]
            table = -np.log(mixture + (1 - mixture) * smoothed / independent)
    return table


def _smoothing_kernel(states: int, blur: float) -> Floats:
    """A matrix that spreads each bin's count over the bins, in proportion to blur ** distance².

    The states "missing" and "rare" are left as they are.
    """
    kernel = np.eye(states)
    bins = np.arange(states - FIRST_REGULAR_STATE)
    kernel[FIRST_REGULAR_STATE:, FIRST_REGULAR_STATE:] = blur ** np.square(bins[:, None] - bins)
    return np.asarray(kernel / kernel.sum(axis=0))
