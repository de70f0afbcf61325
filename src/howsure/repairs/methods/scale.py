"""Multiply the stated spread by one factor."""

from dataclasses import dataclass
from typing import Self

from howsure.errors import require
from howsure.forecasts.base import Spec
from howsure.maths.types import Floats
from howsure.repairs.number_steps import Centred, LocationScaleMethod, stated_spread
from howsure.repairs.sample import Sample


@dataclass(frozen=True, eq=False)
class Scale(LocationScaleMethod):
    """The factor is the root mean square of the standardised residuals.

    It cancels out of a conformal band, so no rows are held back for it.
    """

    factor: float

    method = "scale"
    learns = False

    @classmethod
    def fit(cls, sample: Sample[Centred]) -> Self:
        residuals = sample.residual_map(sample.forecast.center, stated_spread(sample.forecast))
        factor = residuals.scale or 1.0
        return cls(residuals.knots / factor, residuals.reach, factor)

    @classmethod
    def competes(cls, sample: Sample[Centred]) -> bool:
        """It would tie with `conformal`, whose residual map holds the same factor."""
        return False

    def locate(self, forecast: Centred) -> tuple[Floats, Floats]:
        return forecast.center, self.factor * stated_spread(forecast)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        require(self.factor > 0, "a factor above 0")
