"""Rows and columns of a model's inputs X, kept in the form that the model takes.

X is a NumPy array, a pandas frame (which has `iloc`) or a Polars frame (which has `with_columns`).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from howsure.maths.empirical import evenly_spaced
from howsure.maths.types import Ints


def is_table(X: Any) -> bool:
    """Whether it is a NumPy array of (rows, columns), or a pandas or Polars frame."""
    is_known_type = isinstance(X, np.ndarray) or hasattr(X, "iloc") or hasattr(X, "with_columns")
    return is_known_type and len(X.shape) == 2


def evenly_spaced_rows(count: int, at_most: int) -> Ints:
    """The positions of every k-th of `count` rows, for the least k that gives `at_most`."""
    return np.arange(0, count, evenly_spaced(count, at_most).step)


def take_rows(X: Any, rows: Ints) -> Any:
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def take_column(X: Any, index: int) -> Any:
    return X.iloc[:, index] if hasattr(X, "iloc") else X[:, index]


def with_cells_from(X: Any, source_rows: Mapping[int, Ints]) -> Any:
    """A copy of X in which each column j of `source_rows` is X[source_rows[j], j]."""
    if hasattr(X, "with_columns"):
        return X.with_columns(X[:, index][rows] for index, rows in source_rows.items())
    changed = X.copy()
    for index, rows in source_rows.items():
        if hasattr(X, "iloc"):
            changed.isetitem(index, X.iloc[rows, index].set_axis(X.index))
        else:
            changed[:, index] = X[rows, index]
    return changed
