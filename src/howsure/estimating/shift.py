"""Compare the new rows with the reference (past rows), one input at a time.

An input is a feature, a group or a summary of the forecast. Its values are put in *bins*. A number
has the reference's deciles, and a bin on either side of the reference's range. A category has its
commonest labels, the others, and the rare ones. Empty cells have the last bin.
"""

from collections.abc import Iterator
from itertools import chain, combinations, compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, chdtrc, rel_entr

from howsure.common.text import few_digits, quoted
from howsure.estimating.inputs import Input, InputRows
from howsure.estimating.results import MovedInput, Shares
from howsure.estimating.weights import MOST_RATIO
from howsure.maths.empirical import evenly_spaced
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.bins import value_bin
from howsure.stats.sum_index import sum_by

LEAST_DISTANCE = 0.05  # of total variation; a smaller shift is let pass, however sure it is
_SPREAD_Z = 2  # standard errors; with fewer, more spreads are matched, and more of them in vain
_NAMED_LABELS = 15  # with a bin each; more would leave the test too few rows in a bin
_ROWS_FOR_QUANTILES = 20_000  # more would refine the bins little

Bins = NDArray[np.uint8]  # a byte for each row, since every input's are kept


class InputComparison(NamedTuple):
    """One input on both sides. It `differs` if its histogram moved beyond chance, however little.

    `spread_differs` is a looser test, which only chooses what to match. `mean_bin` is the
    reference's. The new rows in a `lacking` bin are outside. There is a `change` if it moved
    enough to report.
    """

    input: Input
    reference_bins: Bins
    new_bins: Bins
    mean_bin: float
    lacking: Bools
    p_value: float
    differs: bool
    spread_differs: bool
    change: MovedInput | None

    @property
    def bin_count(self) -> int:
        return len(self.lacking)


class _Binned(NamedTuple):
    """Each row's bin. For a number, bin i holds the values above edge i − 1, up to edge i."""

    names: list[str]
    reference: Ints
    new: Ints
    edges: Floats | None = None


def compare_inputs(
    inputs: list[Input], reference: InputRows, new: InputRows, risk: float
) -> list[InputComparison]:
    """The inputs share the `risk` of calling one moved by chance (Bonferroni)."""

    def compare(some: slice) -> list[InputComparison]:
        return [_compare_input(one, reference, new, risk / len(inputs)) for one in inputs[some]]

    return list(chain(*map_chunks(compare, len(inputs), len(new.weights))))


def changes_of(compared: list[InputComparison]) -> tuple[MovedInput, ...]:
    """The inputs that moved enough to report, most first."""
    changes = [one.change for one in compared if one.change is not None]
    return tuple(sorted(changes, key=lambda change: -round(change.distance, 9)))


def _compare_input(
    one: Input, reference: InputRows, new: InputRows, risk: float
) -> InputComparison:
    bins = _number_bins(one) if one.labels is None else _label_bins(one, one.labels)
    before, past_size = _histogram(bins.reference, len(bins.names), reference)
    after, new_size = _histogram(bins.new, len(bins.names), new)
    lacking = _lacking_bins(before, past_size, after, new_size, risk)
    distance = float(np.abs(after - before).sum() / 2)
    p_value = same_shares_p_value(before, past_size, after, new_size)
    change = None
    if lacking.any() or (p_value < risk and distance >= LEAST_DISTANCE):
        histogram = tuple(map(Shares, bins.names, before.tolist(), after.tolist()))
        share_outside = min(float(after[lacking].sum()), 1.0)
        largest = _largest_change(histogram, bins.edges, lacking)
        change = MovedInput(one.name, one.of_forecast, distance, share_outside, largest, histogram)
    return InputComparison(
        input=one,
        reference_bins=bins.reference.astype(np.uint8),
        new_bins=bins.new.astype(np.uint8),
        mean_bin=float(before @ np.arange(len(before))),
        lacking=lacking,
        p_value=p_value,
        differs=p_value < risk,
        spread_differs=_spread_differs(before, past_size, after, new_size),
        change=change,
    )


def _number_bins(one: Input) -> _Binned:
    known = one.known_in_reference
    if not len(known):
        before, after = (np.isnan(values).astype(np.intp) for values in (one.reference, one.new))
        return _Binned(["filled", "empty"], before, after)
    deciles = quantiles_of(known, np.arange(1, 10) / 10)
    least, most = known.min(), known.max()
    edges = np.unique([np.nextafter(least, -np.inf), *deciles, most])
    before, after = (bin_of_row(values, edges) for values in (one.reference, one.new))
    within = [f"up to {_short(edge)}" for edge in edges[1:]]
    names = [f"below {_short(least)}", *within, f"above {_short(most)}", "empty"]
    return _Binned(names, before, after, edges)


def quantiles_of(values: Floats, levels: Floats) -> Floats:
    """Of a systematic sample of the values."""
    ordered = np.sort(values[evenly_spaced(len(values), _ROWS_FOR_QUANTILES)])
    return ordered[(levels * (len(ordered) - 1)).astype(np.intp)]


def bin_of_row(values: Floats, edges: Floats) -> Ints:
    """The number of edges that each value exceeds. An empty cell has the bin after the highest."""
    bins = value_bin(values, np.zeros(1, np.intp), edges[None])
    bins[np.isnan(values)] = len(edges) + 1
    return bins


def _short(value: float) -> str:
    return few_digits(value, 4)


def _label_bins(one: Input, labels: tuple[str, ...]) -> _Binned:
    named = [quoted([label]) for label in labels[:_NAMED_LABELS]]
    others, empty = len(named) + 1, len(named) + 2
    before, after = (
        np.nan_to_num(np.minimum(codes, others), nan=empty).astype(np.intp)
        for codes in (one.reference, one.new)
    )
    return _Binned(["rare labels", *named, "other labels", "empty"], before, after)


def _histogram(row_bins: Ints, bins: int, sample: InputRows) -> tuple[Floats, float]:
    """Each bin's share p, and the number of independent rows that would be as precise.

    Where units have several rows, that is Σ p(1 − p) / Σ Var(p), with the variance taken between
    units (Rao and Scott's first-order correction).
    """
    shares = sum_by(row_bins, sample.weights, bins)
    size, units = sample.effective_rows, sample.unit_count
    if units == len(row_bins):
        return shares, size
    by_unit = sum_by(sample.unit * bins + row_bins, sample.weights, units * bins)
    totals = by_unit.reshape(units, bins)
    variance = np.square(totals - totals.sum(axis=1, keepdims=True) * shares).sum()
    if variance < 1e-15:  # all the units are alike
        return shares, sample.effective_units
    return shares, min(size, max(float(shares @ (1 - shares) / variance), 1.0))


def _lacking_bins(
    before: Floats, past_size: float, after: Floats, new_size: float, risk: float
) -> Bools:
    """The bins with a share of new rows over `MOST_RATIO` times the reference's, beyond chance.

    The reference is given one more row in each, since a new row may exceed all N of its values
    with probability 1/(N + 1). This finds rows that are too few for a classifier to learn from.
    """
    expected = np.minimum((before * past_size + 1) / (past_size + 1), 1)
    trials = max(round(new_size), 1)
    p_values = bdtrc(np.round(after * trials) - 1, trials, expected)
    too_full = after > MOST_RATIO * expected
    sparse_bins = 3  # that an input can have: below its range, above it, and empty
    return np.asarray(too_full & (p_values < risk / sparse_bins))


def same_shares_p_value(before: Floats, past_size: float, after: Floats, new_size: float) -> float:
    """Of the chi-squared test that two histograms have one distribution.

    With few rows in a bin, either Pearson's statistic or the likelihood ratio's can be far too
    large. So the smaller is taken.
    """
    used = before + after > 0
    if used.sum() < 2:
        return 1.0
    observed = np.array([before[used] * past_size, after[used] * new_size])
    expected = np.outer([past_size, new_size], observed.sum(axis=0)) / (past_size + new_size)
    pearson = (np.square(observed - expected) / expected).sum()
    likelihood_ratio = 2 * rel_entr(observed, expected).sum()
    return float(chdtrc(used.sum() - 1, min(pearson, max(likelihood_ratio, 0))))


def _spread_differs(before: Floats, past_size: float, after: Floats, new_size: float) -> bool:
    """By a z test of the mean squared distance of a row's bin from the reference's mean bin."""
    numbers = np.arange(len(before))
    squares = np.square(numbers - before @ numbers)
    variance = before @ np.square(squares - before @ squares) * (1 / past_size + 1 / new_size)
    return bool(abs((after - before) @ squares) > _SPREAD_Z * np.sqrt(variance))


def _largest_change(histogram: tuple[Shares, ...], edges: Floats | None, lacking: Bools) -> Shares:
    """Of the bins that the reference lacks, or else of all sets of values: that which grew most."""
    if lacking.any():
        candidates = list(compress(histogram, lacking))
    elif edges is None:
        candidates = list(histogram)
    else:
        candidates = [histogram[0], *histogram[-2:], *_ranges(histogram[:-1], edges)]
    return max(candidates, key=lambda shares: round(shares.new - shares.reference, 9))


def _ranges(bins: tuple[Shares, ...], edges: Floats) -> Iterator[Shares]:
    """The values of a number below an inner edge, above one, or between two."""
    cuts = {index + 1: _short(edges[index]) for index in range(1, len(edges) - 1)}
    for cut, edge in cuts.items():
        yield _merged(f"up to {edge}", bins[:cut])
        yield _merged(f"above {edge}", bins[cut:])
    for low, high in combinations(cuts, 2):
        yield _merged(f"above {cuts[low]}, up to {cuts[high]}", bins[low:high])


def _merged(name: str, bins: tuple[Shares, ...]) -> Shares:
    return Shares(name, sum(one.reference for one in bins), sum(one.new for one in bins))
