"""Quantiles at stated levels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from howsure.forecasts.base import Claim, NumberForecast, Score, Share, Spec
from howsure.forecasts.distribution import constant_quantiles
from howsure.forecasts.interval import interval_share
from howsure.maths import scores
from howsure.maths.types import Floats

# Levels are equal at this many decimals, which also covers levels stored as float32.
LEVEL_DECIMALS = 6


@dataclass(frozen=True)
class Quantiles(NumberForecast):
    """`values` is (rows, levels), levels ascending. Crossed quantiles are judged as they stand."""

    values: Floats
    levels: tuple[float, ...]

    kind = "quantiles"
    roles = ("quantiles",)
    main_score = "wis"

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        return cls(columns["quantiles"], spec.levels)

    def remarks(self) -> dict[str, int]:
        crossed = (np.diff(self.values, axis=1) < 0).any(axis=1)
        return {"quantiles that cross, judged as they stand": int(crossed.sum())}

    def quantile(self, level: float) -> Floats | None:
        level = round(level, LEVEL_DECIMALS)
        return self.values[:, self.levels.index(level)] if level in self.levels else None

    @property
    def center(self) -> Floats:
        shares = [np.interp(0.5, self.levels, unit) for unit in np.eye(len(self.levels))]
        return self.values @ np.array(shares)

    @property
    def spread(self) -> Floats:
        if len(self.levels) == 1:
            return np.zeros(len(self))
        span = NormalDist().inv_cdf(self.levels[-1]) - NormalDist().inv_cdf(self.levels[0])
        return np.asarray(np.ptp(self.values, axis=1) / span)

    def interval(self, level: float) -> tuple[Floats, Floats] | None:
        lower, upper = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        return None if lower is None or upper is None else (lower, upper)

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        found = {"wis": Score(scores.wis(self.values, np.array(self.levels), outcome))}
        bounds = self.interval(level)
        if bounds is not None:
            found["interval_score"] = Score(scores.interval_score(*bounds, level, outcome))
        return found | self.interval_scores(outcome, level)

    def shares(self, outcome: Floats) -> Iterator[Share]:
        for level, value in zip(self.levels, self.values.T, strict=True):
            strict, inclusive = outcome < value, outcome <= value
            yield Share(Claim(0, level), strict.astype(np.float64), inclusive.astype(np.float64))
        for level in reversed(self.levels):
            if level < 0.5 and (bounds := self.interval(1 - 2 * level)) is not None:
                yield interval_share(Claim(level, 1 - level), *bounds, outcome)

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        stated = np.tile(constant_quantiles(values, weights, self.levels), (len(values), 1))
        return scores.wis(stated, np.array(self.levels), values)
