"""Quantiles at stated levels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from howsure.forecasts.base import (
    Ability,
    Claim,
    FarMisses,
    NumberForecast,
    Score,
    Share,
    Spec,
    interval_share,
)
from howsure.forecasts.interval import far_outside
from howsure.maths.empirical import quantiles_of_sorted
from howsure.maths.scores import interval_score, pinball, wis, wis_split
from howsure.maths.types import Bools, Floats, Ints

# Levels are equal at this many decimals, which also covers levels stored as float32.
LEVEL_DECIMALS = 6
WIS_PARTS = ("overprediction", "underprediction", "dispersion")


@dataclass(frozen=True)
class Quantiles(NumberForecast):
    """`values` is (rows, levels), levels ascending, with NaN at a level that a row lacks.

    Crossed quantiles are judged as they stand.
    """

    values: Floats
    levels: tuple[float, ...]

    kind = "quantiles"
    roles = ("quantiles",)
    abilities = Ability.NUMBER | Ability.CLAIMS | Ability.QUANTILES
    main_score = "wis"

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        return cls(columns["quantiles"], spec.levels)

    @property
    def stated(self) -> Bools:
        return np.asarray(~np.isnan(self.values).all(axis=1))

    @cached_property
    def _lacking(self) -> Bools | None:
        lacking = np.isnan(self.values)
        return lacking if lacking.any() else None

    @cached_property
    def _filled(self) -> Floats:
        """Each row at every level, by straight lines in normal scores through its own."""
        if self._lacking is None:
            return self.values
        count, z = len(self.levels), np.array([NormalDist().inv_cdf(x) for x in self.levels])
        below = np.maximum.accumulate(np.where(self._lacking, -1, np.arange(count)), axis=1)
        above = np.where(self._lacking, count, np.arange(count))
        above = np.minimum.accumulate(above[:, ::-1], axis=1)[:, ::-1]
        outside = (below < 0) | (above == count)
        first = self._lacking.argmin(axis=1)[:, None]  # 0 in a row with no level, which stays NaN
        ends = np.where(outside, first, below), np.where(outside, below[:, -1:], above)
        low, high = (np.take_along_axis(self.values, end, axis=1) for end in ends)
        slope = (high - low) / np.where(ends[0] == ends[1], 1, z[ends[1]] - z[ends[0]])
        return np.asarray(low + slope * (z - z[ends[0]]))

    def remarks(self) -> dict[str, int]:
        crossed = (np.diff(self._filled, axis=1) < 0).any(axis=1)
        partial = 0 if self._lacking is None else int(self._lacking.any(axis=1).sum())
        return {
            "quantiles that cross, judged as they stand": int(crossed.sum()),
            "forecasts that lack some of the table's levels, judged on their own": partial,
        }

    def on_equal_terms(self, case: Ints) -> Self:
        if self._lacking is None:
            return self
        lacking = np.zeros((case.max() + 1, len(self.levels)), dtype=bool)
        np.logical_or.at(lacking, case, self._lacking)
        return replace(self, values=np.where(lacking[case], np.nan, self.values))

    def skill_scores(self, outcome: Floats, scores: Mapping[str, Score]) -> Floats:
        # The constant states every level, and outer levels alone would score lower than all do.
        if self._lacking is None:
            return scores["wis"].values
        return wis(self._filled, np.array(self.levels), outcome)

    def quantile(self, level: float) -> Floats | None:
        level = round(level, LEVEL_DECIMALS)
        return self.values[:, self.levels.index(level)] if level in self.levels else None

    @cached_property
    def center(self) -> Floats:
        shares = [np.interp(0.5, self.levels, unit) for unit in np.eye(len(self.levels))]
        return self._filled @ np.array(shares)

    @cached_property
    def spread(self) -> Floats:
        if len(self.levels) == 1:
            return np.zeros(len(self))
        span = NormalDist().inv_cdf(self.levels[-1]) - NormalDist().inv_cdf(self.levels[0])
        return np.asarray(np.ptp(self._filled, axis=1) / span)

    def interval(self, level: float) -> tuple[Floats, Floats] | None:
        lower, upper = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        return None if lower is None or upper is None else (lower, upper)

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        if self._lacking is None:
            by_name = {"wis": Score(wis(self.values, np.array(self.levels), outcome))}
        else:
            losses = np.ma.array(pinball(self.values, np.array(self.levels), outcome))
            losses.mask = self._lacking
            by_name = {"wis": Score(2 * losses.mean(axis=1).filled(np.nan))}
        split = wis_split(self.values, np.array(self.levels), outcome)
        by_name |= zip(WIS_PARTS, map(Score, split), strict=True)
        bounds = self.interval(level)
        if bounds is not None:
            by_name["interval_score"] = Score(interval_score(*bounds, level, outcome))
        return by_name | self.interval_scores(outcome, level)

    def point_scores(self, outcome: Floats) -> dict[str, Score]:
        """Quantiles that all lie on one side of the median state no centre."""
        return super().point_scores(outcome) if self.levels[0] <= 0.5 <= self.levels[-1] else {}

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses | None:
        widest = Claim(self.levels[0], self.levels[-1])
        if widest.low > 0.25 or widest.high < 0.75:
            return None
        lower, upper = self._filled.min(axis=1), self._filled.max(axis=1)
        return far_outside(widest, lower, upper, outcome, usual_spread)

    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        for level, value in zip(self.levels, self.values.T, strict=True):
            share = interval_share(Claim(0, level), -np.inf, value, outcome, step)
            yield self._where_stated(share, value)
        for level in reversed(self.levels):
            if level < 0.5 and (bounds := self.interval(1 - 2 * level)) is not None:
                share = interval_share(Claim(level, 1 - level), *bounds, outcome, step)
                yield self._where_stated(share, *bounds)

    def _where_stated(self, share: Share, *ends: Floats) -> Share:
        if self._lacking is not None:
            lacking = np.isnan(ends).any(axis=0)
            for mass in (share.strict, share.inclusive):
                assert mass is not None
                mass[lacking] = np.nan
        return share

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        stated = np.tile(quantiles_of_sorted(values, weights, self.levels), (len(values), 1))
        return wis(stated, np.array(self.levels), values)
