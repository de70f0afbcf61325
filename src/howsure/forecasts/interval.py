"""An interval with a stated coverage."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isclose
from statistics import NormalDist
from typing import Self

import numpy as np

from howsure.common.text import level_text
from howsure.forecasts.base import (
    Ability,
    Claim,
    FarMisses,
    NumberForecast,
    Score,
    Share,
    Spec,
    interval_share,
    refuse,
)
from howsure.maths import scores
from howsure.maths.empirical import quantiles_of_sorted
from howsure.maths.types import Floats

_FAR_WIDTHS = 5
_FAR_SHARE = 0.01  # of the misses: what tails as heavy as those of Student's t(2) put so far out


def far_outside(
    claim: Claim, lower: Floats, upper: Floats, outcome: Floats, usual: Floats
) -> FarMisses:
    """Outcomes over five widths outside, where no width counts as under the `usual` one.

    An interval states how often it is missed and not how far, so such misses alone do not fail it.
    """
    reach = _FAR_WIDTHS * np.maximum(upper - lower, usual * claim.normal_width)
    missed = ((outcome < lower - reach) | (outcome > upper + reach)) & (upper > lower)
    # Sizes such as claims and rain are skewed, so one of a single sign must be far in logs too.
    rows = np.flatnonzero(
        missed & (((lower >= 0) & (outcome > upper)) | ((upper <= 0) & (outcome < lower)))
    )
    near, far = np.sort(np.abs([lower[rows], upper[rows]]), axis=0)
    missed[rows] = np.abs(outcome[rows]) * (near / far) ** _FAR_WIDTHS > far
    how_far = f"over {_FAR_WIDTHS} widths outside its {level_text(claim.stated)} interval"
    return FarMisses(missed, _FAR_SHARE * (1 - claim.stated), how_far)


@dataclass(frozen=True)
class Interval(NumberForecast):
    """It promises a coverage and no more, so misses may fall unevenly on its two sides."""

    lower: Floats
    upper: Floats
    level: float

    kind = "interval"
    roles = ("lower", "upper")
    abilities = Ability.NUMBER | Ability.CLAIMS | Ability.QUANTILES
    main_score = "interval_score"
    open_ended = True

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        assert spec.level is not None
        lower, upper = columns["lower"], columns["upper"]
        refuse(
            "lower",
            lower > upper,
            "The lower end is above the upper end. Check that --lower and --upper are not "
            "swapped, or leave these rows out with --where.",
        )
        for role, end, wrong in (("lower", lower, np.inf), ("upper", upper, -np.inf)):
            refuse(role, end == wrong, "An open end is -inf below, or inf above. Correct it.")
            refuse(
                role,
                (end == -wrong) & (not spec.open_ends),
                "An open end cannot be repaired. Give a lone bound as a quantile, with "
                "--quantiles, or leave these rows out with --where.",
            )
        return cls(lower[:, 0], upper[:, 0], spec.level)

    @property
    def claim(self) -> Claim:
        return Claim.around(self.level)

    @property
    def levels(self) -> tuple[float, ...]:
        return self.claim

    @property
    def values(self) -> Floats:
        return np.column_stack([self.lower, self.upper])

    @cached_property
    def _finite_ends(self) -> tuple[Floats, Floats]:
        """An open end stands at the other one, as if the forecast were that one quantile."""
        lower = np.where(np.isinf(self.lower), self.upper, self.lower)
        lower[np.isinf(lower)] = 0
        return lower, np.where(np.isinf(self.upper), lower, self.upper)

    @cached_property
    def center(self) -> Floats:
        lower, upper = self._finite_ends
        return (lower + upper) / 2

    @cached_property
    def spread(self) -> Floats:
        lower, upper = self._finite_ends
        return (upper - lower) / (2 * NormalDist().inv_cdf(self.claim.high))

    def interval(self, level: float) -> tuple[Floats, Floats] | None:
        return (self.lower, self.upper) if isclose(level, self.level) else None

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        score = scores.interval_score(self.lower, self.upper, self.level, outcome)
        return {"interval_score": Score(score)} | self.interval_scores(outcome, level)

    def point_scores(self, outcome: Floats) -> dict[str, Score]:
        """An interval with an open end has no finite centre, as it has no finite width."""
        is_open = np.isinf(self.lower) | np.isinf(self.upper)
        return {"mae": Score(np.where(is_open, np.inf, np.abs(outcome - self.center)))}

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses:
        return far_outside(self.claim, self.lower, self.upper, outcome, usual_spread)

    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        yield interval_share(self.claim, self.lower, self.upper, outcome, step)

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        lower, upper = quantiles_of_sorted(values, weights, self.claim)
        ones = np.ones_like(values)
        return scores.interval_score(lower * ones, upper * ones, self.level, values)
