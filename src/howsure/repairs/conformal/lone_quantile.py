"""A forecast of one quantile, such as a value at risk. It is repaired as a one-sided bound.

A *repair* is a fitted correction of a forecast's stated uncertainty.
"""

from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from howsure.common.text import level_text
from howsure.errors import InputError
from howsure.forecasts.base import Spec
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.maths.conformal import exact_level
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Side


class LoneQuantile(NamedTuple):
    """The 1% quantile is the bound on the lower `side`, at a `level` of 99%."""

    quantile: float
    side: Side
    level: Fraction

    @classmethod
    def of(cls, spec: Spec) -> Self | None:
        """The bound for a forecast whose `spec` lists one quantile level; None for any other.

        A lone median also gives None: it is a point forecast, and gets an interval.
        """
        if len(spec.levels) != 1 or (quantile := spec.levels[0]) == 0.5:
            return None
        if quantile < 0.5:
            return cls(quantile, "lower", 1 - exact_level(quantile))
        return cls(quantile, "upper", exact_level(quantile))

    def bound(self, ends: tuple[Floats, Floats]) -> Floats:
        """Of an interval's lower and upper ends, the one that repairs the quantile."""
        return ends[0] if self.side == "lower" else ends[1]

    def check_level(self, level: float | None) -> None:
        """Refuse a level other than the quantile's own (1%) or its bound's coverage (99%)."""
        names = (self.quantile, float(self.level))
        if level is not None and round(level, LEVEL_DECIMALS) not in names:
            raise self.refusal(f"--level {level:g}")

    def check_quantiles(self, levels: Floats) -> None:
        """Refuse any other quantile. Levels that differ row by row are those of random draws."""
        if levels.ndim > 1:
            raise self.refusal("draws")
        if len(others := levels[np.round(levels, LEVEL_DECIMALS) != self.quantile]):
            raise self.refusal(f"a {level_text(others[0])} quantile")

    def refusal(self, asked: str) -> InputError:
        """The error for a request, worded as `asked`, that this one bound cannot answer."""
        return InputError(
            f"The forecast states only its {level_text(self.quantile)} quantile, so its repair is "
            f"a {level_text(float(self.level))} {self.side} bound, and cannot give {asked}. Ask "
            "for that quantile, or fit on a forecast that states more."
        )
