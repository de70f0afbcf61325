"""Match the reference (past rows) to the new rows in the tables of inputs that moved.

A classifier learns only part of a change in an input's spread, in how two inputs go together, or in
a small pocket of rows. The rest would bias the estimate, however many rows there are. So the
weights are also fitted to *margins*: the one-way table of each input that moved, and the two-way
table of each pair that moved. More rows get finer tables, so that the bias falls with the noise.

An input is a feature, a group or a summary of the forecast. `shift.py` puts its values in bins.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from howsure.estimating.inputs import Input, InputRows
from howsure.estimating.shift import (
    LEAST_DISTANCE,
    Bins,
    InputComparison,
    bin_of_row,
    quantiles_of,
    same_shares_p_value,
)
from howsure.maths.empirical import effective_count
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats, Ints
from howsure.stats.sum_index import sum_by

_RISK = 0.01  # of fitting a table in vain, which only makes the weights less even
_MOST_PAIRED_INPUTS, _MOST_PAIRS = 100, 30  # those that moved most; more would take longer
_ROWS_FOR_A_CELL = 200  # on average; fewer would match more finely, with noisier weights
_FEWEST_BINS, _MOST_BINS = 4, 50  # along a table's side; fewer miss a spread, and more take longer
_ADDED_ROWS = 5  # to each cell; fewer would match more closely, and let a few rows weigh much
_PASSES = 2  # over the tables; more would take longer, and change little
_LEAST_VARIANCE = 1e-3  # of a score, so that a constant's rounding error is no correlation

Pair = tuple[InputComparison, InputComparison]


class _Margin(NamedTuple):
    """The cell of each of the reference's rows, and each cell's share of the new rows."""

    cell_of_row: Ints
    new_shares: Floats

    def shares(self, weights: Floats) -> Floats:
        """Each cell's share of the reference."""
        return sum_by(self.cell_of_row, weights, len(self.new_shares))


def moved_pairs(
    compared: list[InputComparison], reference: InputRows, new: InputRows
) -> list[Pair]:
    """The pairs of inputs that go together otherwise than they did, the most changed first.

    Each input has two scores: its bin's number, and that number's distance from the mean. A pair
    then has four correlations. For unrelated inputs, the sum of their squared changes over
    1/n + 1/m is χ² with 4 degrees of freedom. A pocket of rows moves its inputs singly too, so the
    few pairs of inputs that both moved have their own Bonferroni bound.
    """
    compared = sorted(compared, key=lambda one: one.p_value)[:_MOST_PAIRED_INPUTS]
    middles = np.array([one.mean_bin for one in compared])
    before = _correlations([one.reference_bins for one in compared], middles, reference.weights)
    after = _correlations([one.new_bins for one in compared], middles, new.weights)
    squared_changes = np.square(after - before).reshape(2, len(compared), 2, -1).sum(axis=(0, 2))
    statistic = squared_changes / (1 / reference.effective_rows + 1 / new.effective_rows)
    p_values = chdtrc(4, statistic)
    moved_inputs = sum(one.differs for one in compared)
    pairs = []
    for first, second in combinations(range(len(compared)), 2):
        both_moved = compared[first].differs and compared[second].differs
        tests = math.comb(moved_inputs if both_moved else len(compared), 2)
        if p_values[first, second] < _RISK / tests:
            pairs.append((first, second))
    pairs.sort(key=lambda pair: -statistic[pair])
    return [(compared[first], compared[second]) for first, second in pairs[:_MOST_PAIRS]]


def _correlations(bins: list[Bins], middles: Floats, weights: Floats) -> Floats:
    """Between the scores: all the bins' numbers, and then all their distances from the `middles`.

    A constant score is given no correlation. Single precision is enough, in half the time.
    """
    centres = middles.astype(np.float32)[:, None]

    def products(rows: slice) -> Floats:
        centred = np.array([of_input[rows] for of_input in bins]) - centres
        scores = np.concatenate([np.ones_like(centred[:1]), centred, np.abs(centred)])
        scores *= np.sqrt(weights[rows], dtype=np.float32)
        return np.asarray(scores @ scores.T, np.float64)

    moments = np.sum(map_chunks(products, len(weights), len(bins)), axis=0)
    means = moments[0, 1:]
    covariance = moments[1:, 1:] - np.outer(means, means)
    sd = np.sqrt(np.maximum(np.diag(covariance), _LEAST_VARIANCE))
    return np.asarray(covariance / np.outer(sd, sd))


def pair_has_shifted(pair: Pair, reference: InputRows, new: InputRows, risk: float) -> bool:
    """Whether the pair's two-way histogram moved by `LEAST_DISTANCE`, and beyond chance."""
    first, second = pair
    shape = first.bin_count, second.bin_count
    past_cells = np.ravel_multi_index((first.reference_bins, second.reference_bins), shape)
    new_cells = np.ravel_multi_index((first.new_bins, second.new_bins), shape)
    before = sum_by(past_cells, reference.weights, math.prod(shape))
    after = sum_by(new_cells, new.weights, math.prod(shape))
    p_value = same_shares_p_value(before, reference.effective_units, after, new.effective_units)
    return bool(p_value < risk and np.abs(after - before).sum() / 2 >= LEAST_DISTANCE)


def fitted_to_margins(
    weights: Floats, compared: list[InputComparison], pairs: list[Pair], new_weights: Floats
) -> Floats:
    """Weights that sum to 1, by iterative proportional fitting.

    Table by table, a row's weight is multiplied by its cell's share of the new rows over its share
    of the reference. A few rows are added to both, which draws a sparse cell's factor towards 1.
    A table that the given weights already match to within chance is left out.
    """
    weights, new_weights = weights / weights.sum(), new_weights / new_weights.sum()
    past_size, new_size = effective_count(weights), effective_count(new_weights)
    rows = min(len(weights), new_size)
    tables = [[first.input, second.input] for first, second in pairs]
    tables += [[one.input] for one in compared if one.differs]
    unmatched = []
    for inputs in tables:
        margin = _margin(inputs, new_weights, cells=rows / _ROWS_FOR_A_CELL)
        shares = margin.shares(weights)
        if same_shares_p_value(shares, past_size, margin.new_shares, new_size) < _RISK:
            unmatched.append(margin)
    added = _ADDED_ROWS / rows
    for _ in range(_PASSES):
        for margin in unmatched:
            factors = (margin.new_shares + added) / (margin.shares(weights) + added)
            weights = weights * factors[margin.cell_of_row]
            weights /= weights.sum()
    return np.asarray(weights)


def _margin(inputs: list[Input], new_weights: Floats, cells: float) -> _Margin:
    """The table of one input or two, with about so many `cells`."""
    count = int(np.clip(cells ** (1 / len(inputs)), _FEWEST_BINS, _MOST_BINS))
    past_bins, new_bins = zip(*(_bins(one, count) for one in inputs), strict=True)
    shape = [count + 1] * len(inputs)
    new_shares = sum_by(np.ravel_multi_index(new_bins, shape), new_weights, math.prod(shape))
    return _Margin(np.ravel_multi_index(past_bins, shape), new_shares)


def _bins(one: Input, count: int) -> tuple[Ints, Ints]:
    """Each side's rows in `count` bins, and one more for empty cells.

    A number is cut at the reference's quantiles sin²(πi / 2k), for k bins. They are closer in the
    tails, where ratios and losses change fastest. A category keeps its commonest labels apart.
    """
    known = one.known_in_reference
    if one.labels is None and len(known):
        levels = np.sin(np.arange(1, count) / count * np.pi / 2) ** 2
        edges = quantiles_of(known, levels)
    else:
        edges = np.arange(count - 1.0)
    return bin_of_row(one.reference, edges), bin_of_row(one.new, edges)
