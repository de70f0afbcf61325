"""The saved JSON of `ConformalPredictor` and of `PosteriorCalibrator`, validated on loading.

An *output* is one of the quantities that are predicted for a row. A field marked `later` was added
by format 2, and is left out of a file where it has its default.
"""

import math
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from howsure.calibrators.predictors import SOURCES
from howsure.common.limits import MAX_BINS
from howsure.maths.conformal import exact_level
from howsure.validation.documents import (
    Number,
    SavedDependence,
    SavedFile,
    SavedResidualMap,
    SavedThresholds,
    later,
)


class _CalibratorDocument(SavedFile):
    format: int = 2
    eps: Annotated[float, Field(ge=0)] = later(0.0)
    axes: list[Annotated[int, Field(ge=1)]] = later([])

    def check_axes(self, outputs: int) -> None:
        """`axes` is the shape of a row's outputs, and is empty unless they have several axes."""
        if self.axes and (len(self.axes) < 2 or math.prod(self.axes) != outputs):
            raise ValueError("axes should be two or more, whose product is the number of outputs")


def format_2_fields(eps: float, axes: list[int]) -> dict[str, Any]:
    """The fields that format 2 added, and the oldest format that can hold their values."""
    return {"format": 2 if eps or axes else 1, "eps": eps, "axes": axes}


class ConformalDocument(_CalibratorDocument):
    """The exact `threshold` at `alpha`, a table for other alphas, and how `spread` is given.

    `spread` is a key of `SOURCES`. `load` refuses a model that differs in that, or in its number of
    `outputs`.
    """

    howsure: str = "ConformalPredictor"
    alpha: float = Field(gt=0, lt=1)
    threshold: Number
    spread: str
    outputs: int = Field(ge=1)
    thresholds: SavedThresholds

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_axes(self.outputs)
        if self.spread not in SOURCES:
            raise ValueError(f"spread should be one of {', '.join(SOURCES)}")
        if not len(self.thresholds.scores) or self.thresholds.scores[0] < 0:
            raise ValueError("thresholds should hold scores, none of them negative")
        # The exact threshold lies between the table's entry for its level and the one before.
        rounded = self.thresholds.at(exact_level(alpha=self.alpha))
        below = self.thresholds.scores[self.thresholds.scores < rounded]
        if not below.max(initial=0.0) <= self.threshold <= rounded:
            raise ValueError("threshold should agree with alpha and the table of thresholds")
        return self


class PosteriorDocument(_CalibratorDocument):
    """Each output's distribution of residuals, in `maps`, and their copula, in `dependence`.

    `rows` counts the calibration rows. `columns` has the column names of each data frame that was
    given to `fit`, so that later calls can refuse the same names in another order.
    """

    howsure: str = "PosteriorCalibrator"
    rows: int = Field(ge=2)
    columns: list[list[str]]
    maps: list[SavedResidualMap] = Field(min_length=1)
    dependence: SavedDependence

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_axes(len(self.maps))
        knots = {len(residual_map.knots) for residual_map in self.maps}
        if len(knots) > 1 or not 1 <= min(knots) - 2 <= MAX_BINS:
            raise ValueError(f"maps should all have one number of knots, from 3 to {MAX_BINS + 2}")
        if self.dependence.ranks.shape[1] != len(self.maps):
            raise ValueError("dependence should have one column for each map")
        return self
