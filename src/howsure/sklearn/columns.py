"""The columns of X that may shape a repair: those that the estimator's predictions depend on.

Any other may have been filled in after the outcome, or may be missing from new rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.calibrators.model_inputs import spread_rows, take_column, take_rows, with_cells_from
from howsure.maths.types import Floats

_MOST_ROWS = 200  # more would find rarely used columns, at a prediction for each row and column
_ROUNDING = 1e-6  # of the predictions' range; threads may add up trees in any order


class Columns(NamedTuple):
    """Some of the columns of X: the position of each, by its name."""

    positions: dict[str, int]
    all_named: bool

    @classmethod
    def all_of(cls, X: Any) -> Self:
        names = getattr(X, "columns", [f"features_{index}" for index in range(X.shape[1])])
        named = hasattr(X, "columns") and all(isinstance(name, str) for name in names)
        return cls({str(name): index for index, name in enumerate(names)}, named)

    @classmethod
    def used_by(cls, predict: Callable[[Any], Floats], X: Any) -> Self:
        """Those whose shuffling changes a prediction by more than predicting again does."""
        sample = take_rows(X, spread_rows(len(X), _MOST_ROWS))
        shuffled = np.random.default_rng(0).permutation(len(sample))
        predictions = predict(sample)
        noise = np.abs(predict(sample) - predictions).max()
        tolerance = 3 * noise + _ROUNDING * np.ptp(predictions)

        def matters(index: int) -> bool:
            try:
                changed = predict(with_cells_from(sample, {index: shuffled}))
            except ValueError:  # it read the column, and refused what it found
                return True
            return bool(np.abs(changed - predictions).max() > tolerance)

        every = cls.all_of(X)
        used = {name: index for name, index in every.positions.items() if matters(index)}
        return cls(used, every.all_named)

    def of(self, X: Any) -> dict[str, Any]:
        """By name from a frame, if the fitted one had names; else by position."""
        if self.all_named and hasattr(X, "columns"):
            return {name: X[name] for name in self.positions}
        return {name: take_column(X, index) for name, index in self.positions.items()}
