"""Sums of decision trees as plain data, evaluated with NumPy alone (the QuickScorer scheme).

A tree is not walked. Its leaves are numbered from left to right, and a row starts with all of them
*reachable*, one bit for each. Every split at which the row would go right clears the bits of the
leaves under its left branch. The row's leaf is the first that is still reachable. So a saved tree
has no links between nodes, which a damaged file could make into a cycle.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from howsure.errors import require
from howsure.maths.empirical import sort_keys
from howsure.maths.threads import by_chunks_of_rows
from howsure.maths.types import FloatRows, Floats, Ints

MOST_LEAVES = 16  # the bits of a uint16
MISSING = -1e150  # stands for a missing input, below all real values
UNBOUNDED = 1e160  # stands for infinity at the end of a range, since a saved number is finite
_ALL_LEAVES = 2**MOST_LEAVES - 1
_ONE_BIT = np.array(1, np.uint16)  # for one row, converting an int would take longer than using it
_BLOCK = 256  # trees that share lookup tables; more need fewer look-ups, in larger tables


class SplitRule(NamedTuple):
    """Where low < input ≤ high, the leaves of `tree` whose bits are in `mask` are unreachable."""

    tree: int
    input: int
    low: float
    high: float
    mask: int


_TREE, _INPUT, _LOW, _HIGH, _MASK = range(5)  # the columns of an array of rules


class _Block(NamedTuple):
    """Consecutive trees as one table, in which all of a row's inputs are looked up at once.

    The ends of the rules cut each input into intervals, and the table has a row for each of those.
    `keys` pairs each interval's input with its upper end. Last come the pairs of each input with
    NaN, which NumPy sorts after all others, and whose rows are those of `MISSING`.
    """

    inputs: Ints  # those that the trees split on
    input_keys: Floats  # the same as (inputs, 1)
    keys: NDArray[np.complex128]
    reachable: NDArray[np.uint16]  # (intervals, trees): the bits of the leaves that remain
    leaves: Floats  # tree after tree
    before_first_leaf: Ints  # (1, trees): a position in `leaves`

    @classmethod
    def of(cls, rules: Floats, leaves: Floats, first_tree: int) -> Self:
        """Tabulate, for each interval of each input, the leaves that its split rules leave open.

        `rules` has a row for each `SplitRule` of these trees, which are numbered from `first_tree`.
        """
        inputs = np.unique(rules[:, _INPUT])
        ranges = sort_keys(rules[:, [_INPUT]], rules[:, [_LOW, _HIGH]])
        keys = np.union1d(ranges, sort_keys(inputs, np.full(len(inputs), np.inf)))
        spans = (keys.searchsorted(ranges) + 1).tolist()  # of the intervals that each rule covers
        trees = (rules[:, _TREE].astype(int) - first_tree).tolist()
        kept_bits = (_ALL_LEAVES - rules[:, _MASK].astype(int)).tolist()
        reachable = np.full((len(keys), len(leaves)), _ALL_LEAVES, np.uint16)
        for (start, end), tree, kept in zip(spans, trees, kept_bits, strict=True):
            reachable[start:end, tree] &= kept
        before_first_leaf = np.arange(0, leaves.size, leaves.shape[1])[None] - 1
        of_missing = keys.searchsorted(sort_keys(inputs, np.full(len(inputs), MISSING)))
        keys = np.append(keys, sort_keys(inputs, np.full(len(inputs), np.nan)))
        reachable = np.concatenate([reachable, reachable[of_missing]])
        positions, flat_leaves = inputs.astype(np.intp), leaves.ravel()
        return cls(positions, inputs[:, None], keys, reachable, flat_leaves, before_first_leaf)

    def leaf_values(self, inputs: Floats) -> Floats:
        """(rows, trees): the value of each row's leaf, from (rows, inputs).

        The leaves that all of a row's inputs leave reachable are the AND of their bits, and the
        row's leaf is the lowest bit that is set. x XOR (x − 1) sets every bit up to that one.
        """
        columns = inputs.T.take(self.inputs, axis=0)
        intervals = self.keys.searchsorted(sort_keys(self.input_keys, columns))
        reachable = np.bitwise_and.reduce(self.reachable.take(intervals, axis=0))
        leaves_up_to_first = np.bitwise_count(reachable ^ (reachable - _ONE_BIT))
        values: Floats = self.leaves.take(self.before_first_leaf + leaves_up_to_first)
        return values


@dataclass(frozen=True, eq=False)
class Trees:
    """`rules` has a row for each `SplitRule`, and `leaves` a row of values for each tree.

    Where there is a sum for each of K classes, tree t adds to that of class t mod K.

    A rule is (tree, input, low, high, mask). Where low < input ≤ high, it rules out the leaves
    whose bits are set in the mask, which never include the last.
    """

    rules: FloatRows
    leaves: FloatRows

    @classmethod
    def of(cls, rules: Sequence[SplitRule] = (), leaves: Sequence[Sequence[float]] = ()) -> Self:
        """Trees with fewer leaves than the largest are padded with zeros."""
        width = max(map(len, leaves), default=0)
        padded = [[*values, *[0.0] * (width - len(values))] for values in leaves]
        return cls(np.array(rules, np.float64), np.array(padded, np.float64))

    def __bool__(self) -> bool:
        """Whether any tree has a split."""
        return bool(self.rules.size)

    def sums(self, inputs: Floats, classes: int = 1) -> Floats:
        """The total of the leaves that each row reaches: (rows, classes), from (rows, inputs)."""
        if not self.rules.size:
            return np.zeros((len(inputs), classes))

        def sums_of_chunk(rows: Floats) -> Floats:
            by_block = [block.leaf_values(rows) for block in self._blocks]
            values = by_block[0] if len(by_block) == 1 else np.hstack(by_block)
            total = np.empty((len(rows), classes))
            for index in range(classes):
                np.add.reduce(values[:, index::classes], axis=1, out=total[:, index])
            return total

        return by_chunks_of_rows(sums_of_chunk, inputs, self._row_width)

    @cached_property
    def _blocks(self) -> list[_Block]:
        """The trees as lookup tables, `_BLOCK` trees to each, built on first use."""
        firsts = range(0, len(self.leaves), _BLOCK)
        rules = self.rules[np.argsort(self.rules[:, _TREE], kind="stable")]
        rules_by_block = np.split(rules, rules[:, _TREE].searchsorted(firsts[1:]))
        return [
            _Block.of(block_rules, self.leaves[first : first + _BLOCK], first)
            for first, block_rules in zip(firsts, rules_by_block, strict=True)
        ]

    @cached_property
    def _row_width(self) -> int:
        """The working memory of one row, in float64s, which sets how many rows make a chunk."""
        bit_sets = max(len(block.inputs) * block.reachable.shape[1] for block in self._blocks)
        return max(len(self.leaves), bit_sets // 4)

    def check(self, inputs: int, classes: int = 1) -> None:
        """Raise ValueError unless trees that were read from a file are safe to evaluate."""
        if not self:
            return
        require(self.leaves.size, "leaves for its rules")
        trees, leaves = self.leaves.shape
        require(self.rules.shape[1] == len(SplitRule._fields), "five numbers for each rule")
        require(1 < leaves <= MOST_LEAVES, f"up to {MOST_LEAVES} leaves in a tree")
        require(trees % classes == 0, "as many trees for each class")
        require((np.abs(self.leaves) < 1e12).all(), "leaves within ±1e12")
        # No mask may include the last leaf, so that every row reaches one.
        for column, limit in ((_TREE, trees), (_INPUT, inputs), (_MASK, 2 ** (leaves - 1))):
            values, name = self.rules[:, column], SplitRule._fields[column]
            is_valid = (values >= 0) & (values < limit) & (values % 1 == 0)
            require(is_valid.all(), f"each rule's {name} as a whole number under {limit}")
        is_ordered = self.rules[:, _LOW] < self.rules[:, _HIGH]
        require(is_ordered.all(), "each rule's low below its high")
