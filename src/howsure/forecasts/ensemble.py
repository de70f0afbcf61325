"""Ensemble members, or samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.forecasts.base import Ability, NumberForecast, Score, Share, Spec
from howsure.forecasts.distribution import CHECKED_LEVELS, constant_crps, mirrored_shares
from howsure.maths import scores
from howsure.maths.types import Floats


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
        return scores["crps_fair"].values  # the constant has no handicap of few members either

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
        found = {"crps": Score(empirical), "crps_fair": Score(fair)}
        return found | self.interval_scores(outcome, level)

    def shares(self, outcome: Floats) -> Iterator[Share]:
        gaps = self.size + 1
        if self.size <= len(CHECKED_LEVELS):
            ranks = list(range(1, gaps))
        else:
            lower = {max(round(level * gaps), 1) for level in CHECKED_LEVELS if level <= 0.5}
            ranks = sorted(lower | {gaps - rank for rank in lower})
        beaten = (self.members < outcome[:, None]).sum(axis=1)
        tied_ranks = (self.members == outcome[:, None]).sum(axis=1) + 1
        below = [np.clip((rank - beaten) / tied_ranks, 0, 1) for rank in ranks]
        return mirrored_shares([rank / gaps for rank in ranks], below)

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        return constant_crps(values, weights)
