"""A mean and a standard deviation."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from howsure.forecasts.base import Ability, FarMisses, NumberForecast, Score, Share, Spec, refuse
from howsure.forecasts.distribution import (
    CHECKED_LEVELS,
    cell_shares,
    constant_crps,
    mirrored_shares,
)
from howsure.maths import scores
from howsure.maths.types import Bools, Floats

FAR_SDS = 8


@dataclass(frozen=True)
class LocationScale(NumberForecast):
    """A symmetric family, which a subclass states for a mean of 0 and a standard deviation of 1."""

    mean: Floats
    sd: Floats

    abilities = Ability.NUMBER | Ability.CLAIMS | Ability.CENTER | Ability.SPREAD
    main_score = "crps"

    @abstractmethod
    def standard_cdf(self, z: Floats) -> Floats: ...

    @abstractmethod
    def standard_quantile(self, level: float) -> Floats | float: ...

    @abstractmethod
    def crps_and_log_score(self, outcome: Floats) -> tuple[Floats, Floats]: ...

    @property
    def far_chance(self) -> Floats | float:
        return 0.0

    def below_levels(self, z: Floats) -> Iterator[Bools]:
        return (z < self.standard_quantile(level) for level in CHECKED_LEVELS)

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        refuse(
            "sd",
            columns["sd"] < 0.0,
            "A standard deviation is never negative. If the column holds its log, convert it; "
            "otherwise correct these rows or leave them out with --where.",
        )
        return cls(*(columns[role][:, 0] for role in cls.roles))

    @property
    def center(self) -> Floats:
        return self.mean

    @property
    def spread(self) -> Floats:
        return self.sd

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.sd * self.standard_quantile((1 + level) / 2)
        return self.mean - half, self.mean + half

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        crps, log_score = map(Score, self.crps_and_log_score(outcome))
        return {"crps": crps, "log_score": log_score} | self.interval_scores(outcome, level)

    def ruled_out(self, scores: Mapping[str, Score]) -> Bools:
        return np.isposinf(scores["log_score"].values)

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses:
        missed = np.abs(outcome - self.mean) > np.maximum(FAR_SDS * self.sd, usual_spread)
        how_far = f"over {FAR_SDS} stated standard deviations from the mean"
        return FarMisses(missed, self.far_chance, how_far)

    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if step:
                ends = ((outcome + side * step - self.mean) / self.sd for side in (-0.5, 0.5))
                return cell_shares(*(self.standard_cdf(np.nan_to_num(end)) for end in ends))
            z = (outcome - self.mean) / self.sd
        # An exact hit with no spread is tied with every quantile.
        tied = np.flatnonzero(np.isnan(z))
        below = [mask.astype(np.float64) for mask in self.below_levels(z)]
        for level, mass in zip(CHECKED_LEVELS, below, strict=True):
            mass[tied] = level
        return mirrored_shares(CHECKED_LEVELS, below)

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        return constant_crps(values, weights)


@dataclass(frozen=True)
class Normal(LocationScale):
    kind = "normal"
    roles = ("mean", "sd")

    def standard_cdf(self, z: Floats) -> Floats:
        from scipy.special import ndtr

        return np.asarray(ndtr(z))

    def standard_quantile(self, level: float) -> float:
        return NormalDist().inv_cdf(level)

    def crps_and_log_score(self, outcome: Floats) -> tuple[Floats, Floats]:
        stated = self.mean, self.sd, outcome
        return scores.crps_normal(*stated), scores.log_score_normal(*stated)
