"""The method whose centre and width follow the prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.forecasts.distribution import constant_quantiles
from howsure.maths.residual_map import ResidualMap
from howsure.maths.smooth_errors import fit_log_scale, fit_shift, hats, scale_at
from howsure.maths.types import Floats
from howsure.repairs.conformal import Band
from howsure.repairs.methods.ensemble import Padded
from howsure.repairs.methods.location_scale import LocationScaleMethod, figure, stated_spread
from howsure.repairs.methods.numbers import fit_residual_map, usual_bases

_LEVELS = (0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995)
_FEWEST_CASES = 200
_AMPLE_ROWS = 50_000  # they settle the curves, and a win by luck then costs nothing
_MOST_CENSORED = 0.15
_LARGEST_LOG = 340  # two such factors still make a finite unit


@dataclass(frozen=True, eq=False)
class Smooth(LocationScaleMethod):
    """Curves through knots at `means` and at `spreads`.

    The centre is the mean plus its `shifts`. The unit is the product of two scales, whose logs
    are `by_mean` and `by_spread`. A band starts from the residuals' quantiles, so it can lean.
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
        every = cases
        if (stride := int(cases.effective) // _AMPLE_ROWS) > 1:
            cases = cases[np.argsort(cases.forecast.center)[::stride]]
        mean, spread, weights = cases.forecast.center, stated_spread(cases.forecast), cases.counts
        means, spreads = _knots(mean, weights), _knots(spread, weights)
        bases, error = (hats(mean, means), hats(spread, spreads)), cases.outcome - mean
        shifts = np.full(len(means), _quantiles(error, weights, [0.5])[0])
        for last in (False, True):
            by_mean, by_spread = fit_log_scale(error - bases[0] @ shifts, bases, weights)
            curves = cls(np.zeros(2), 1.0, means, shifts, by_mean, spreads, by_spread)
            if not last:
                shifts = fit_shift(error, curves.locate(cases)[1], bases[0], weights)
        residuals = fit_residual_map(every, *curves.locate(every))
        return replace(curves, knots=residuals.knots, reach=residuals.reach)

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        """Not where many outcomes lie on a limit: `regression` takes those as censored."""
        if cases.effective < _FEWEST_CASES or not np.ptp(cases.forecast.center):
            return False
        if (
            len(cases) < _AMPLE_ROWS
            and cases.schema.can(Ability.MEMBERS)
            and Padded.presumed(cases)
        ):
            return False  # a win by luck would cost members that look right their shape
        return cases.mean(np.isin(cases.outcome, cases.limits).astype(float)) < _MOST_CENSORED

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        return usual_bases(spec)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        mean, spread = cases.forecast.center, stated_spread(cases.forecast)
        unit = scale_at(mean, self.means, self.by_mean) * scale_at(
            spread, self.spreads, self.by_spread
        )
        return mean + np.interp(mean, self.means, self.shifts), unit

    def band(self, cases: Cases, base: Claim) -> Band:
        from scipy.special import ndtri

        center, unit = self.locate(cases)
        low, high = ResidualMap(1.0, self.knots, self.reach).residuals(ndtri(base))
        return Band(center + low * unit, center + high * unit, unit)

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

    def check(self, spec: Spec) -> None:
        super().check(spec)
        for knots, *curves in (
            (self.means, self.shifts, self.by_mean),
            (self.spreads, self.by_spread),
        ):
            require(len(knots) > 0 and (np.diff(knots) > 0).all(), "knots in strictly rising order")
            require(all(len(curve) == len(knots) for curve in curves), "a value at every knot")
            require((np.abs(curves[-1]) < _LARGEST_LOG).all(), "logs of finite units")


def _quantiles(values: Floats, weights: Floats, levels: Sequence[float]) -> Floats:
    order = np.argsort(values)
    return constant_quantiles(values[order], weights[order], levels)


def _knots(values: Floats, weights: Floats) -> Floats:
    return np.unique(_quantiles(values, weights, _LEVELS))
