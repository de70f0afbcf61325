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
from howsure.maths.threads import map_chunks
from howsure.maths.types import FloatRows, Floats

MOST_LEAVES = 16  # the bits of a uint16
MISSING = -1e150  # stands for a missing input, below all real values
UNBOUNDED = 1e160  # stands for infinity at the end of a range, since a saved number is finite
_ALL_LEAVES = 2**MOST_LEAVES - 1
_BLOCK = 256  # trees that share lookup tables; more need fewer look-ups, in larger tables


class SplitRule(NamedTuple):
    """Where low < input ≤ high, the leaves of `tree` whose bits are in `mask` are unreachable."""

    tree: int
    input: int
    low: float
    high: float
    mask: int


_TREE, _INPUT, _LOW, _HIGH, _MASK = range(5)  # the columns of an array of rules


class _InputRules(NamedTuple):
    """All the rules on one input, for one block of trees.

    The `edges` cut the input into intervals. `reachable` is (intervals, trees): the bits of the
    leaves that a value in that interval leaves reachable.
    """

    input: int
    edges: Floats
    reachable: NDArray[np.uint16]


@dataclass(frozen=True, eq=False)
class Trees:
    """`rules` has a row for each `SplitRule`, and `leaves` a row of values for each tree.

    Where there is a sum for each of K classes, tree t adds to that of class t mod K.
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
        total = np.zeros((len(inputs), classes))
        if not self:
            return total
        blocks = self._lookups_by_block

        def add_chunk(chunk: slice) -> None:
            columns = np.nan_to_num(inputs[chunk].T, nan=MISSING)
            for first_tree, lookups in blocks.items():
                leaves = self.leaves[first_tree : first_tree + _BLOCK]
                values = _leaf_values(columns, lookups, leaves)
                for offset in range(classes):
                    class_index = (first_tree + offset) % classes
                    total[chunk, class_index] += values[:, offset::classes].sum(axis=1)

        map_chunks(add_chunk, len(inputs), _BLOCK // 2)
        return total

    @cached_property
    def _lookups_by_block(self) -> dict[int, list[_InputRules]]:
        """For each block of trees, by its first tree: a lookup for each input that it splits on."""
        blocks: dict[int, list[_InputRules]] = {
            first_tree: [] for first_tree in range(0, len(self.leaves), _BLOCK)
        }
        keys = np.column_stack([self.rules[:, _TREE] // _BLOCK, self.rules[:, _INPUT]])
        order = np.lexsort(keys.T)
        key_changes = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
        for rows in np.split(order, key_changes):  # the rules of one block and one input
            first_tree = int(keys[rows[0], 0]) * _BLOCK
            tree_count = min(_BLOCK, len(self.leaves) - first_tree)
            blocks[first_tree].append(_lookup(self.rules[rows], first_tree, tree_count))
        return blocks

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


def _lookup(rules: Floats, first_tree: int, tree_count: int) -> _InputRules:
    """Tabulate rules that are all on one input, and in the block that starts at `first_tree`."""
    ranges = rules[:, [_LOW, _HIGH]]
    edges = np.unique(ranges)
    spans = (edges.searchsorted(ranges) + 1).tolist()  # of the intervals that each rule covers
    trees = (rules[:, _TREE].astype(int) - first_tree).tolist()
    kept_bits = (_ALL_LEAVES - rules[:, _MASK].astype(int)).tolist()
    reachable = np.full((len(edges) + 1, tree_count), _ALL_LEAVES, np.uint16)
    for (start, end), tree, kept in zip(spans, trees, kept_bits, strict=True):
        reachable[start:end, tree] &= kept
    return _InputRules(int(rules[0, _INPUT]), edges, reachable)


def _leaf_values(columns: Floats, lookups: list[_InputRules], leaves: Floats) -> Floats:
    """(rows, trees): the value of each row's leaf in one block. `columns` is (inputs, rows)."""
    reachable = np.full((columns.shape[1], len(leaves)), _ALL_LEAVES, np.uint16)
    for lookup in lookups:
        interval = lookup.edges.searchsorted(columns[lookup.input])
        reachable &= lookup.reachable.take(interval, axis=0)
    first_reachable = np.bitwise_count((reachable - 1) & ~reachable)  # counts the trailing zeros
    tree_offsets = np.arange(0, leaves.size, leaves.shape[1])
    return np.asarray(leaves.take(first_reachable + tree_offsets))
