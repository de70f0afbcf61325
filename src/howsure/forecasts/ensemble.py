"""Ensemble members, or samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.forecasts.base import Ability, FarMisses, NumberForecast, Score, Share, Spec
from howsure.forecasts.distribution import CHECKED_LEVELS, constant_crps, mirrored_shares
from howsure.maths import scores
from howsure.maths.types import Floats

_FAR_RANGES = 2


@dataclass(frozen=True)
class Ensemble(NumberForecast):
    members: Floats

    kind = "ensemble"
    roles = ("members",)
    abilities = Ability.NUMBER | Ability.CLAIMS | Ability.CENTER | Ability.SPREAD | Ability.MEMBERS
    main_score = "crps"

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        return cls(columns["members"])

    @property
    def size(self) -> int:
        return int(self.members.shape[1])

    @cached_property
    def ordered(self) -> Floats:
        ordered = np.array(self.members, order="C")
        ordered.sort(axis=1)
        return ordered

    @cached_property
    def center(self) -> Floats:
        return np.asarray(self.members.mean(axis=1))

    @cached_property
    def spread(self) -> Floats:
        # Measured from one member, equal members have a spread of exactly 0.
        return np.asarray((self.members - self.members[:, :1]).std(axis=1, ddof=1))

    def skill_scores(self, outcome: Floats, scores: Mapping[str, Score]) -> Floats:
        return scores["crps_fair"].values  # like the constant, with no penalty for few members

    @property
    def spread_noise(self) -> float:
        return 1 / (2 * (self.size - 1))

    def quantile(self, level: float) -> Floats:
        """The k-th of m members stands at level k/(m + 1), as it does for a calibrated ensemble."""
        position = min(max(round(level * (self.size + 1), 9), 1), self.size) - 1
        index = min(int(position), self.size - 2)
        low, high = self.ordered[:, index], self.ordered[:, index + 1]
        return high if position == index + 1 else low + (position - index) * (high - low)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def reachable(self, level: float) -> float:
        return min(level, (self.size - 1) / (self.size + 1))

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        empirical, fair = scores.crps_sorted_ensemble(self.ordered, outcome)
        by_name = {"crps": Score(empirical), "crps_fair": Score(fair)}
        return by_name | self.interval_scores(outcome, level)

    def placing(self, outcome: Floats) -> dict[str, Floats]:
        """The mean and sd of the members and the outcome together.

        By the members' own, rows whose few members happen to lie low or close would look wrong.
        """
        size, error = self.size, outcome - self.center
        variance = self.spread**2 * (size - 1) / size + error**2 / (size + 1)
        return {"center": self.center + error / (size + 1), "spread": np.sqrt(variance)}

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses:
        """An outcome far beyond the members. If it is right, the outcome is one more member.

        So where one of the m + 1 values lies that far off, it is the outcome with chance 1/(m + 1).
        """
        lowest, highest = self.ordered[:, 0], self.ordered[:, -1]
        least, most = np.minimum(lowest, outcome), np.maximum(highest, outcome)
        second = np.clip(outcome, lowest, self.ordered[:, 1])
        last_but_one = np.clip(outcome, self.ordered[:, -2], highest)
        low = second - least > _FAR_RANGES * np.maximum(most - second, usual_spread)
        high = most - last_but_one > _FAR_RANGES * np.maximum(last_but_one - least, usual_spread)
        missed = (low & (outcome < lowest)) | (high & (outcome > highest))
        how_far = f"beyond its members by over {_FAR_RANGES} times their range"
        return FarMisses(missed, (low | high) / (self.size + 1), how_far)

    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        """From the outcome's rank among the members. A tie is spread evenly over the tied ranks."""
        gaps = self.size + 1
        if self.size <= len(CHECKED_LEVELS):
            ranks = list(range(1, gaps))
        else:
            lower = {max(round(level * gaps), 1) for level in CHECKED_LEVELS if level <= 0.5}
            ranks = sorted(lower | {gaps - rank for rank in lower})
        beaten = (self.members < outcome[:, None] - step / 2).sum(axis=1)
        tied_ranks = (self.members <= outcome[:, None] + step / 2).sum(axis=1) - beaten + 1
        below = [np.clip((rank - beaten) / tied_ranks, 0, 1) for rank in ranks]
        return mirrored_shares([rank / gaps for rank in ranks], below)

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        return constant_crps(values, weights)
