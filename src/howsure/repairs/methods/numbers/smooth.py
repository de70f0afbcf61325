"""The method whose bias and width are smooth functions of the prediction.

It is a location-scale model: outcome = centre + unit × z. The quantiles of z are empirical, kept in
`knots` (a *residual map*). A *band* is the interval that a conformal threshold widens, in multiples
of the unit, and its *base* is its pair of quantile levels.

`Cases` holds rows of forecasts and their outcomes. The *spread* is the stated standard deviation.
`normalised_weights` are the rows' weights, scaled to sum to their effective sample size. A method's
`meaning` tells the user what was wrong and what it changes, and its `check` raises ValueError
unless parameters from a saved file can be applied.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.maths.regression.smooth_errors import Curves
from howsure.maths.residuals.residual_map import ResidualMap
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.numbers.base import fit_residual_map, usual_bases
from howsure.repairs.methods.numbers.location_scale import LocationScaleMethod, stated_spread
from howsure.repairs.methods.wording import figure


def fit_curves(cases: Cases, mean: Floats) -> tuple[ResidualMap, Curves]:
    """The curves around this mean and the stated spread, and the residual map that they leave."""
    spread = stated_spread(cases.forecast)
    curves = Curves.fit(mean, spread, cases.outcome, cases.normalised_weights, cases.output_count)
    return fit_residual_map(cases, *curves.locate(mean, spread)), curves


@dataclass(frozen=True, eq=False)
class Smooth(LocationScaleMethod):
    """centre = mean + shift(mean), and log unit = f(mean) + g(spread).

    The three curves are penalised linear splines. At the knots `means`, shift is `shifts` and f is
    `by_mean`. At the knots `spreads`, g is `by_spread`.
    """

    means: Floats
    shifts: Floats
    by_mean: Floats
    spreads: Floats
    by_spread: Floats

    name = "smooth"
    format = 2

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        residual_map, curves = fit_curves(cases, cases.center)
        return cls(residual_map.knots, residual_map.reach, *curves)

    @cached_property
    def curves(self) -> Curves:
        return Curves(self.means, self.shifts, self.by_mean, self.spreads, self.by_spread)

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        """Each row's centre and unit."""
        return self.curves.locate(cases.center, stated_spread(cases.forecast))

    def band(self, cases: Cases, base: Claim) -> Band:
        """The repaired quantiles at the base's two levels, so skewed errors get a skewed band."""
        low, high = self.residual_ends(base)
        center, unit = self.locate(cases)
        return Band(center + low * unit, center + high * unit, unit)

    def residual_ends(self, base: Claim) -> list[float]:
        """The quantiles of z at the base's two levels."""
        if base not in self._residual_ends:
            from scipy.special import ndtri

            self._residual_ends[base] = self.residual_quantiles(ndtri(base)).tolist()
        return self._residual_ends[base]

    @cached_property
    def _residual_ends(self) -> dict[Claim, list[float]]:
        """A cache of those, by base."""
        return {}

    def meaning(self, cases: Cases, level: float) -> str:
        """Sentences on the faults, and on where the width is greatest if it varies by a tenth."""
        narrowest, widest = self.by_mean.argmin(), self.by_mean.argmax()
        ratio = float(np.exp(self.by_mean[widest] - self.by_mean[narrowest]))
        text = f"{super().meaning(cases, level)} The centre and the width now follow the prediction"
        if ratio < 1.1:
            return text + "."
        return (
            f"{text}: {figure(ratio, 2)} times as wide at {figure(self.means[widest])} as at "
            f"{figure(self.means[narrowest])}."
        )

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self.curves.check()


@dataclass(frozen=True, eq=False)
class SmoothQuantiles(Smooth):
    """`Smooth`, from the centre and the width of stated quantiles. Their own shape is set aside."""

    needs = Ability.QUANTILES
    format = 3
