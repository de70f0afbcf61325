"""A mean and a standard deviation."""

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
class Normal(NumberForecast):
    mean: Floats
    sd: Floats

    kind = "normal"
    roles = ("mean", "sd")
    abilities = Ability.NUMBER | Ability.CLAIMS | Ability.CENTER | Ability.SPREAD
    main_score = "crps"

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        refuse(
            "sd",
            columns["sd"] < 0,
            "A standard deviation is never negative. If the column holds its log, convert it; "
            "otherwise correct these rows or leave them out with --where.",
        )
        return cls(columns["mean"][:, 0], columns["sd"][:, 0])

    @property
    def center(self) -> Floats:
        return self.mean

    @property
    def spread(self) -> Floats:
        return self.sd

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.sd * NormalDist().inv_cdf((1 + level) / 2)
        return self.mean - half, self.mean + half

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        found = {"crps": Score(scores.crps_normal(self.mean, self.sd, outcome))}
        found["log_score"] = Score(scores.log_score_normal(self.mean, self.sd, outcome))
        return found | self.interval_scores(outcome, level)

    def ruled_out(self, scores: Mapping[str, Score]) -> Bools:
        return np.isposinf(scores["log_score"].values)

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses:
        missed = np.abs(outcome - self.mean) > np.maximum(FAR_SDS * self.sd, usual_spread)
        return FarMisses(missed, 0.0, f"over {FAR_SDS} stated standard deviations from the mean")

    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if step:
                from scipy.special import ndtr

                ends = ((outcome + side * step - self.mean) / self.sd for side in (-0.5, 0.5))
                return cell_shares(*(ndtr(np.nan_to_num(end)) for end in ends))
            z = (outcome - self.mean) / self.sd
        # An exact hit with no spread is tied with every quantile.
        tied = np.flatnonzero(np.isnan(z))
        below = []
        for level in CHECKED_LEVELS:
            mass = (z < NormalDist().inv_cdf(level)).astype(np.float64)
            mass[tied] = level
            below.append(mass)
        return mirrored_shares(CHECKED_LEVELS, below)

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        return constant_crps(values, weights)
