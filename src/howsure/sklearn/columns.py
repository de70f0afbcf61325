"""The columns of X that a calibration may use: those that the estimator's predictions depend on.

Any other may have been filled in after the outcome, or may be missing from new rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.calibrators.model_inputs import (
    evenly_spaced_rows,
    take_column,
    take_rows,
    with_cells_from,
)
from howsure.maths.types import Floats

_MOST_ROWS = 200  # more would find rarely used columns, at a prediction for each row and column
_ROUNDING = 1e-6  # of the predictions' range; threads may add up trees in any order


class Columns(NamedTuple):
    """Some columns of X: their positions, by name. X was `all_named` if it had names as text."""

    positions: dict[str, int]
    all_named: bool

    @classmethod
    def all_of(cls, X: Any) -> Self:
        """Every column. Those of a plain array are named features_0, features_1, and so on."""
        names = getattr(X, "columns", [f"features_{index}" for index in range(X.shape[1])])
        named = hasattr(X, "columns") and all(isinstance(name, str) for name in names)
        return cls({str(name): index for index, name in enumerate(names)}, named)

    @classmethod
    def used_by(cls, predict: Callable[[Any], Floats], X: Any) -> Self:
        """A permutation test: the columns whose shuffling moves a prediction by more than noise."""
        sample = take_rows(X, evenly_spaced_rows(len(X), _MOST_ROWS))
        shuffled = np.random.default_rng(0).permutation(len(sample))
        predictions = predict(sample)
        noise = np.abs(predict(sample) - predictions).max()  # not 0 for a random estimator
        tolerance = 3 * noise + _ROUNDING * np.ptp(predictions)

        def matters(index: int) -> bool:
            try:
                changed = predict(with_cells_from(sample, {index: shuffled}))
            except ValueError:  # it read the column, and refused the new combination
                return True
            return bool(np.abs(changed - predictions).max() > tolerance)

        all_columns = cls.all_of(X)
        used = {name: index for name, index in all_columns.positions.items() if matters(index)}
        return cls(used, all_columns.all_named)

    def of(self, X: Any) -> dict[str, Any]:
        """These columns of a new X: by name if it and the fitted X have any, else by position."""
        if self.all_named and hasattr(X, "columns"):
            return {name: X[name] for name in self.positions}
        return {name: take_column(X, index) for name, index in self.positions.items()}
