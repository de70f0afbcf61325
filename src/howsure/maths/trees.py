"""Sums of decision trees as plain data, scored with NumPy alone.

A tree is not walked. Each rule that a row meets rules out some leaves, and the row lands on the
first leaf that is left (the QuickScorer scheme). So there are no links that could form a cycle.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.errors import require
from howsure.maths.threads import map_chunks
from howsure.maths.types import FloatRows, Floats, Ints

MOST_LEAVES = 16
# An empty cell counts as a value below all others, and ranges are open out to `FAR`.
EMPTY, FAR = -1e150, 1e160
_BLOCK = 256  # trees that share a lookup table
_ALL = 2**MOST_LEAVES - 1


class Rule(NamedTuple):
    """Where low < input ≤ high, the leaves of `tree` whose bits are in `mask` are ruled out."""

    tree: int
    input: int
    low: float
    high: float
    mask: int


class _Lookup(NamedTuple):
    """For each stretch of one input between `edges`, the leaves of each tree that stay open."""

    input: int
    edges: Floats
    open_leaves: np.ndarray


@dataclass(frozen=True, eq=False)
class Trees:
    """`rules` has a row for each `Rule`, and `leaves` one for each tree.

    With several sums, as for classes, the trees take turns.
    """

    rules: FloatRows
    leaves: FloatRows

    @classmethod
    def of(cls, rules: Sequence[Rule] = (), leaves: Sequence[Sequence[float]] = ()) -> "Trees":
        width = max(map(len, leaves), default=0)
        padded = [[*own, *[0.0] * (width - len(own))] for own in leaves]
        return cls(np.array(rules, np.float64), np.array(padded, np.float64))

    def __bool__(self) -> bool:
        return bool(self.rules.size)

    def sums(self, inputs: Floats, count: int = 1) -> Floats:
        """(rows, count), from (rows, inputs)."""
        total = np.zeros((len(inputs), count))
        blocks = self._blocks if self else []

        def add(chunk: slice) -> None:
            own = np.nan_to_num(inputs[chunk].T, nan=EMPTY)
            for start, lookups in blocks:
                leaves = self.leaves[start : start + _BLOCK]
                left = np.full((own.shape[1], len(leaves)), _ALL, np.uint16)
                for each in lookups:
                    left &= each.open_leaves.take(each.edges.searchsorted(own[each.input]), axis=0)
                first = np.bitwise_count((left - 1) & ~left)
                values = leaves.take(first + np.arange(0, leaves.size, leaves.shape[1]))
                for turn in range(count):
                    total[chunk, (start + turn) % count] += values[:, turn::count].sum(axis=1)

        map_chunks(add, len(inputs) * bool(blocks), _BLOCK // 2)
        return total

    @cached_property
    def _blocks(self) -> list[tuple[int, list[_Lookup]]]:
        blocks: dict[int, list[_Lookup]] = {at: [] for at in range(0, len(self.leaves), _BLOCK)}
        keys: Ints = np.column_stack([self.rules[:, 0] // _BLOCK, self.rules[:, 1]]).astype(np.intp)
        order = np.lexsort(keys.T)
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1):
            (block, column), rules = keys[rows[0]].tolist(), self.rules[rows]
            edges, start = np.unique(rules[:, 2:4]), block * _BLOCK
            table = np.full(
                (len(edges) + 1, min(_BLOCK, len(self.leaves) - start)), _ALL, np.uint16
            )
            spans = edges.searchsorted(rules[:, 2:4]) + 1
            listed = np.column_stack([spans, rules[:, 0] - start, _ALL - rules[:, 4]]).astype(int)
            for first, end, tree, kept in listed.tolist():
                table[first:end, tree] &= kept
            blocks[start].append(_Lookup(column, edges, table))
        return list(blocks.items())

    def check(self, inputs: int, count: int = 1) -> None:
        if not self:
            return
        require(self.leaves.size, "leaves for its rules")
        trees, leaves = self.leaves.shape
        require(self.rules.shape[1] == len(Rule._fields), "five numbers for each rule")
        require(1 < leaves <= MOST_LEAVES, f"up to {MOST_LEAVES} leaves in a tree")
        require(trees % count == 0, "as many trees for each class")
        require((np.abs(self.leaves) < 1e12).all(), "leaves within ±1e12")
        # No rule may rule out the last leaf, so that every row lands on one.
        for column, limit in ((0, trees), (1, inputs), (4, 2 ** (leaves - 1))):
            values = self.rules[:, column]
            whole = ((values >= 0) & (values < limit) & (values % 1 == 0)).all()
            require(whole, f"each rule's {Rule._fields[column]} as a whole number under {limit}")
        require((self.rules[:, 2] < self.rules[:, 3]).all(), "each rule's low below its high")
