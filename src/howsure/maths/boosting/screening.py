"""Score tests of which inputs could help boosted trees, at the cost of a few trees.

A row's *score* is the slope of its log likelihood in the correction that the trees would add: for
an event, outcome − probability. If no correction is needed, the scores have mean 0 whatever the
inputs. Each input is tested alone, by its bins, and with every other, by products of their *terms*.
So a step, a curve and an interaction all show. The rows are taken as independent. Dependent rows
make more inputs seem to matter, and the trees are still judged out of fold.

`inputs` is (rows, inputs), with NaN where a value is missing. `categories` are the columns that
hold codes of labels, from the commonest up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howsure.maths.empirical import evenly_spaced
from howsure.maths.threads import CHUNK_VALUES
from howsure.maths.types import Bools, Floats, Ints

# The level of each of six tests is 50 / rows, within these bounds. A higher one finds weaker
# effects, and boosts more often in vain. A missed effect costs most where rows are few.
_ALPHA_TIMES_ROWS, _LEAST_ALPHA, _MOST_ALPHA = 50, 0.025, 0.1
_ALPHA_OF_A_HINT = 0.02  # a higher one keeps more weak inputs, and more that are only noise
# The bins' edges lie about evenly on a normal scale, so that a fault in a tail has its own bin.
_EDGE_LEVELS = np.array([0.02, 0.09, 0.25, 0.5, 0.5, 0.75, 0.91, 0.98])
_MISSING_BIN = len(_EDGE_LEVELS) + 1
_FINE_BINS = 48  # more would show a narrower effect, and a broad one less well
_MOST_ROWS_FOR_EDGES = 1_000
_LABELS_IN_PAIRS = 8  # more would show an interaction with a rarer label, in more tests
_MOST_TERMS = 800  # their pairs would take longer to test than the trees to grow


class _Tests(NamedTuple):
    """Chi-squared tests, each of a `first` and a `second` input. For one alone, they are equal."""

    first: Ints
    second: Ints
    statistic: Floats
    degrees_of_freedom: Floats

    def rejected(self, alpha: float) -> Bools:
        """Which reject, with Bonferroni's correction."""
        from scipy.special import chdtri

        distinct, position = np.unique(self.degrees_of_freedom, return_inverse=True)
        critical = chdtri(distinct, alpha / max(len(self.statistic), 1))
        return np.asarray(self.statistic > critical[position])

    def hints(self) -> Bools:
        """Which tests of one input alone reject, with no correction for their number."""
        from scipy.special import chdtrc

        alone = np.flatnonzero(self.first == self.second)
        rejects = np.zeros(len(self.statistic), dtype=bool)
        p_values = chdtrc(self.degrees_of_freedom[alone], self.statistic[alone])
        rejects[alone] = p_values < _ALPHA_OF_A_HINT
        return rejects

    def reject_together(self, inputs: Bools, alpha: float) -> bool:
        """Whether the sum of the tests that involve any of these inputs rejects."""
        from scipy.special import chdtrc

        tests = inputs[self.first] | inputs[self.second]
        total = self.statistic[tests].sum()
        return bool(total and chdtrc(self.degrees_of_freedom[tests].sum(), total) < alpha)


def informative_inputs(
    inputs: Floats, categories: Sequence[int], scores: Floats, variances: Floats
) -> Bools:
    """Which inputs the scores depend on. `scores` and their `variances` are (rows, corrections).

    They are those of any test that rejects. If the other inputs' tests reject together, many weak
    effects are at work, and all inputs count. Once any counts, trees will be grown anyway, so
    weaker evidence is enough for the rest.
    """
    is_informative = np.zeros(inputs.shape[1], dtype=bool)
    bins, fine_bins = _bins(inputs, categories)
    input_of_term, terms = _terms(bins, categories)
    if len(terms) > _MOST_TERMS:
        return ~is_informative
    # The stated variance is too small for a forecast that is too sure, and the observed one for
    # rows in which nothing happened. Their mean guards against both.
    variances = (variances + scores**2) / 2
    families = (
        _tests_alone(bins, scores, variances),
        _tests_alone(fine_bins, scores, variances),
        _tests_of_pairs(bins, input_of_term, terms, scores, variances),
    )
    alpha = float(np.clip(_ALPHA_TIMES_ROWS / len(inputs), _LEAST_ALPHA, _MOST_ALPHA))
    for tests in families:
        rejected = tests.rejected(alpha)
        is_informative[tests.first[rejected]] = is_informative[tests.second[rejected]] = True
    if any(tests.reject_together(~is_informative, alpha) for tests in families):
        is_informative[:] = True
    if is_informative.any():
        for tests in families:
            is_informative[tests.first[tests.hints()]] = True
    return is_informative


def _bins(inputs: Floats, categories: Sequence[int]) -> tuple[Ints, Ints]:
    """Coarse and fine bins, each (inputs, rows). A label's bin is its code.

    A number's coarse bins lie between quantiles. Its fine bins are of equal width, and show what
    the coarse ones average away, such as the effects of shops that are coded as numbers.
    """
    coarse, fine = np.zeros((2, *inputs.shape[::-1]), dtype=np.intp)
    for column, values in enumerate(inputs.T):
        is_missing = np.isnan(values)
        if column in categories:
            coarse[column] = fine[column] = values
        elif not is_missing.all():
            known = values[~is_missing]
            sample = np.sort(known[evenly_spaced(len(known), _MOST_ROWS_FOR_EDGES)])
            edges = sample[(_EDGE_LEVELS * len(sample)).astype(np.intp), None]
            # A value on an edge goes to the side of the median, so rarer values are set apart.
            lower, upper = np.split(edges, 2)
            is_above = np.concatenate([values >= lower, values > upper])
            coarse[column] = np.where(is_missing, _MISSING_BIN, is_above.sum(0, dtype=np.uint8))
            low, high = edges[0, 0], edges[-1, 0]
            if low < high:
                share = (np.fmin(np.maximum(values, low), high) - low) / (high - low)
                fine[column] = share * _FINE_BINS + is_missing
    return coarse, fine


def _terms(bins: Ints, categories: Sequence[int]) -> tuple[Ints, list[Floats]]:
    """Each term's input, and its value in each of that input's bins.

    A number's terms are its bin, the square of that, and whether it is missing. A category's are
    indicators of its commonest labels. An input's terms are centred and made uncorrelated.
    """
    input_of_term, terms = [], []
    centred_bin = np.append(np.arange(_MISSING_BIN) - (_MISSING_BIN - 1) / 2, 0)
    is_missing = np.arange(len(centred_bin)) == _MISSING_BIN
    of_a_number = np.column_stack([centred_bin, centred_bin**2, is_missing])
    for column, column_bins in enumerate(bins):
        shares = np.bincount(column_bins, minlength=len(centred_bin)) / len(column_bins)
        basis = np.eye(len(shares), _LABELS_IN_PAIRS) if column in categories else of_a_number
        basis = basis - shares @ basis
        spreads, directions = np.linalg.eigh(basis.T * shares @ basis)
        for direction in directions.T[spreads > 1e-9]:
            input_of_term.append(column)
            terms.append(basis @ direction)
    return np.array(input_of_term, dtype=np.intp), terms


def _tests_alone(bins: Ints, scores: Floats, variances: Floats) -> _Tests:
    """For each input and correction: Σ over the bins of (total score)² / its variance."""
    tests = []
    for score, variance in zip(scores.T, variances.T, strict=True):
        for column, column_bins in enumerate(bins):
            totals, noise = np.bincount(column_bins, score), np.bincount(column_bins, variance)
            is_filled = noise > 0
            statistic = np.sum(totals[is_filled] ** 2 / noise[is_filled])
            tests.append((column, statistic, is_filled.sum()))
    columns, statistics, degrees_of_freedom = map(np.array, zip(*tests, strict=True))
    return _Tests(columns, columns, statistics, degrees_of_freedom)


def _tests_of_pairs(
    bins: Ints, input_of_term: Ints, terms: list[Floats], scores: Floats, variances: Floats
) -> _Tests:
    """For each correction and two inputs' terms a and b: (Σ score a b)² / Σ variance a² b².

    b may also be 1, which tests a term alone. That shows a steady trend better than bins do.
    """
    corrections, count = scores.shape[1], len(terms) + 1
    totals, noise = np.zeros((2, corrections, count, count))
    step = max(CHUNK_VALUES // count, count)
    for start in range(0, len(scores), step):
        rows = slice(start, start + step)
        by_term = [
            term[bins[column, rows]] for column, term in zip(input_of_term, terms, strict=True)
        ]
        values = np.array([*by_term, np.ones(len(scores[rows]))])
        squares = np.square(values)
        for index in range(corrections):
            totals[index] += values * scores[rows, index] @ values.T
            noise[index] += squares * variances[rows, index] @ squares.T
    first, second = np.triu_indices(count, 1)
    is_alone = second == len(terms)
    first_input, second_input = (
        input_of_term[first],
        input_of_term[np.where(is_alone, first, second)],
    )
    is_tested = is_alone | (first_input != second_input)
    statistic = (totals**2 / np.maximum(noise, 1e-300))[:, first, second][:, is_tested].ravel()
    return _Tests(
        np.tile(first_input[is_tested], corrections),
        np.tile(second_input[is_tested], corrections),
        statistic,
        np.ones(len(statistic)),
    )
