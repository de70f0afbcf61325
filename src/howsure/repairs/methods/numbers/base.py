"""What the methods for numbers have in common: a distribution, and a band to conformalise."""

from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from howsure.common.text import level_text, percent
from howsure.data.cases import Cases
from howsure.forecasts.base import DEFAULT_LEVEL, Claim, Spec
from howsure.maths import scores
from howsure.maths.conformal import exact_level
from howsure.maths.residual_map import ResidualMap, uncensored
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band, ConformalThresholds, Side
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.methods.base import Method

KNOT_BINS = 100
USUAL_LEVELS = (0.2, 0.5, 0.8, 0.9, 0.95, 0.98)

# The CRPS is summed over these slices of the levels. Thin ones at the ends show a wild tail.
_TAIL = np.array([0, 0.0005, 0.003, 0.015])
_EDGES = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])
_SCORED_LEVELS = (_EDGES[:-1] + _EDGES[1:]) / 2


@dataclass(frozen=True, eq=False)
class NumberMethod(Method):
    """`per_side` gives each end of an interval a threshold of its own.

    With `one_band`, every fit of the method gives the same band, so all groups can share one.
    """

    per_side: ClassVar[bool] = False
    one_band: ClassVar[bool] = False

    @classmethod
    def bases(cls, spec: Spec) -> tuple[Claim, ...]:
        """The stated intervals that a band can start from. Each has its own thresholds."""
        return (Claim(0.5, 0.5),)

    @abstractmethod
    def band(self, cases: Cases, base: Claim) -> Band: ...

    @abstractmethod
    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The repaired quantiles at Φ(normal_scores), which is (rows, n) or (1, n), unclipped."""

    @abstractmethod
    def residuals(self, cases: Cases) -> Floats:
        """Standardised errors, whose ranks carry the dependence between outputs."""

    def median(self, cases: Cases) -> Floats:
        return self.values(cases, np.zeros((1, 1)))[:, 0]

    def interval_loss(self, train: Cases, test: Cases, base: Claim, level: Fraction) -> Floats:
        """The interval score of the conformal interval, with thresholds from `train`.

        For a lone quantile, it is the pinball loss of that bound.
        """
        lone = LoneQuantile.of(train.schema.spec)
        thresholds = ConformalThresholds.of_band(train, self.band(train, base))
        margins = thresholds.margins(level, lone.side if lone else "both", self.per_side)
        band, ones = self.band(test, base), np.ones(len(test))
        below, above = margins.of_rows(band, test.limits)
        bounds = band.bounds(below * ones, above * ones, test.limits)
        if lone is None:
            return scores.interval_score(*bounds, float(level), test.outcome)
        quantile = np.array([float(level if lone.side == "upper" else 1 - level)])
        return scores.pinball(lone.bound(bounds)[:, None], quantile, test.outcome)[:, 0]


@dataclass(frozen=True, eq=False)
class DistributionMethod(NumberMethod):
    """Its quantiles and its intervals come by different routes, so the contest scores both."""

    loss_name = "CRPS + interval loss"

    def loss(self, train: Cases, test: Cases, level: float) -> Floats:
        from scipy.special import ndtri

        values = test.limits.clip(self.values(test, ndtri(_SCORED_LEVELS)[None, :]))
        crps = 2 * scores.pinball(values, _SCORED_LEVELS, test.outcome) @ np.diff(_EDGES)
        scored = scored_level(train, level)
        interval = self.interval_loss(train, test, Claim.around(float(scored)), scored)
        # That factor makes it the pinball loss of the two ends, which is on the CRPS's scale.
        return np.asarray(crps + float(1 - scored) / 2 * interval)


def scored_level(train: Cases, level: float) -> Fraction:
    """A fold may be too small for a high level that the whole cases can reach."""
    return min(exact_level(level), max(1 - Fraction(4, int(train.effective) + 1), Fraction(1, 4)))


def usual_bases(spec: Spec) -> tuple[Claim, ...]:
    """For a forecast that states an interval at every level."""
    return tuple(sorted(map(Claim.around, {*USUAL_LEVELS, spec.level or DEFAULT_LEVEL})))


def nearest_base(bases: tuple[Claim, ...], level: Fraction | float, side: Side) -> int:
    if len(bases) == 1:
        return 0
    stated = [
        {"both": base.high - base.low, "upper": base.high, "lower": 1 - base.low}[side]
        for base in bases
    ]
    return int(np.abs(np.array(stated) - float(level)).round(9).argmin())


def standardised(error: Floats, unit: Floats) -> Floats:
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(np.divide(error, unit, out=np.zeros(len(error)), where=error != 0))


def coverage_fault(cases: Cases, band: Band, stated: float) -> str:
    below, above = (cases.outcome < band.lower), (cases.outcome > band.upper)
    inside, under, over = (
        percent(cases.mean(rows.astype(np.float64))) for rows in (~(below | above), below, above)
    )
    return (
        f"Its {level_text(stated)} interval held {inside} of the outcomes, with {under} below it "
        f"and {over} above."
    )


def fit_residual_map(cases: Cases, center: Floats, unit: Floats) -> ResidualMap:
    """The distribution of (outcome − center) / unit, over the rows that have a unit."""
    if not unit.all():
        kept = unit > 0
        if not kept.any():
            return ResidualMap.fit(np.zeros(1), n_bins=KNOT_BINS)
        return fit_residual_map(cases[kept], center[kept], unit[kept])
    with np.errstate(over="ignore"):
        z = ((cases.outcome - center) / unit).clip(-1e100, 1e100)
    return map_residuals(cases, z)


def map_residuals(cases: Cases, z: Floats, emphasis: Floats | None = None) -> ResidualMap:
    """The distribution of these rows' residuals. That of an outcome on a limit is censored.

    `emphasis` shares the rows' total weight out anew.
    """
    if emphasis is None and cases.weights is None and not cases.limits.finite:
        return ResidualMap.fit(z, n_bins=KNOT_BINS)
    at_floor, at_ceiling = (cases.outcome == limit for limit in cases.limits)
    counts = cases.counts
    if emphasis is not None:
        counts = counts * emphasis / np.average(emphasis, weights=counts)
    z, weights = uncensored(z, counts, at_floor, at_ceiling)
    # Rounding the running total gives whole rows, as many as there are cases.
    whole = np.diff(np.floor(np.cumsum(weights) + 0.500001), prepend=0.0)
    return ResidualMap.fit(z, whole, KNOT_BINS)
