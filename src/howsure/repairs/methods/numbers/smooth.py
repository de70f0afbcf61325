"""The method whose centre and width follow the prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.maths.residual_map import ResidualMap
from howsure.maths.smooth_errors import AMPLE_ROWS, Curves
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import fit_residual_map, usual_bases
from howsure.repairs.methods.numbers.ensemble import Padded
from howsure.repairs.methods.numbers.location_scale import (
    LocationScaleMethod,
    figure,
    stated_spread,
)

_FEWEST_CASES = 200
_MOST_CENSORED = 0.15


@dataclass(frozen=True, eq=False)
class Smooth(LocationScaleMethod):
    """It holds `Curves`. A band starts from the residuals' quantiles, so it can lean."""

    means: Floats
    shifts: Floats
    by_mean: Floats
    spreads: Floats
    by_spread: Floats

    name = "smooth"
    format = 2

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        return cls.around(cases, cases.forecast.center, stated_spread(cases.forecast))

    @classmethod
    def around(cls, cases: Cases, mean: Floats, spread: Floats, *more: Any) -> Self:
        """Fitted to any mean and spread for these rows. `more` are the fields of a subclass."""
        curves = Curves.fit(mean, spread, cases.outcome, cases.counts, cases.output_count)
        residuals = fit_residual_map(cases, *curves.locate(mean, spread))
        return cls(residuals.knots, residuals.reach, *curves, *more)

    @property
    def curves(self) -> Curves:
        return Curves(self.means, self.shifts, self.by_mean, self.spreads, self.by_spread)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Not where many outcomes lie on a limit: `regression` takes those as censored."""
        if cases.effective < _FEWEST_CASES or not np.ptp(cases.forecast.center):
            return False
        if len(cases) < AMPLE_ROWS and cases.schema.can(Ability.MEMBERS) and Padded.presumed(cases):
            return False  # a win by luck would cost members that look right their shape
        return cases.mean(np.isin(cases.outcome, cases.limits).astype(float)) < _MOST_CENSORED

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return self.curves.locate(cases.forecast.center, stated_spread(cases.forecast))

    def band(self, cases: Cases, base: Claim) -> Band:
        if base not in self._ends:
            from scipy.special import ndtri

            self._ends[base] = ResidualMap(1.0, self.knots, self.reach).residuals(ndtri(base))
        (center, unit), (low, high) = self.locate(cases), self._ends[base]
        return Band(center + low * unit, center + high * unit, unit)

    @cached_property
    def _ends(self) -> dict[Claim, Floats]:
        return {}

    def meaning(self, cases: Cases, level: float) -> str:
        narrow, wide = self.by_mean.argmin(), self.by_mean.argmax()
        times = float(np.exp(self.by_mean[wide] - self.by_mean[narrow]))
        said = f"{super().meaning(cases, level)} The centre and the width now follow the prediction"
        if times < 1.1:
            return said + "."
        return (
            f"{said}: {figure(times, 2)} times as wide at {figure(self.means[wide])} as at "
            f"{figure(self.means[narrow])}."
        )

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self.curves.check()
