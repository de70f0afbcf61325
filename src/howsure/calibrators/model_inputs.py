"""Rows and columns of a model's inputs, in the form that the model takes: an array or a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from howsure.maths.types import Ints


def is_table(X: Any) -> bool:
    """Whether it is a NumPy array of (rows, columns), or a pandas or Polars frame."""
    known = isinstance(X, np.ndarray) or hasattr(X, "iloc") or hasattr(X, "with_columns")
    return known and len(X.shape) == 2


def spread_rows(count: int, at_most: int) -> Ints:
    return np.arange(0, count, -(-count // at_most))


def take_rows(X: Any, rows: Ints) -> Any:
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def take_column(X: Any, index: int) -> Any:
    return X.iloc[:, index] if hasattr(X, "iloc") else X[:, index]


def with_cells_from(X: Any, donors: Mapping[int, Ints]) -> Any:
    """A copy in which each of these columns takes its cells from those rows, keeping its type."""
    if hasattr(X, "with_columns"):
        return X.with_columns(X[:, index][rows] for index, rows in donors.items())
    changed = X.copy()
    for index, rows in donors.items():
        if hasattr(X, "iloc"):
            changed.isetitem(index, X.iloc[rows, index].set_axis(X.index))
        else:
            changed[:, index] = X[rows, index]
    return changed
