"""PIT values: a forecast's CDF at its outcome, whatever its family."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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
    refuse,
)
from howsure.forecasts.distribution import cell_masses, cell_shares, constant_crps
from howsure.maths.types import Bools, Floats

_FAR = 1e-9
_DECIMALS = 7  # as many as a float32 keeps


@dataclass(frozen=True)
class Pit(NumberForecast):
    """A uniform forecast, whose outcome is the PIT. So a row that lacks one awaits its outcome.

    Its centre and spread say nothing of the real outcome's, and it has no score.
    """

    pit: Floats

    kind = "pit"
    roles = ("pit",)
    abilities = Ability.CLAIMS
    main_score = ""

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        refuse(
            "pit",
            (columns["pit"] < 0) | (columns["pit"] > 1),
            "A PIT is the forecast's CDF at the outcome, from 0 to 1. Divide percentiles by 100; "
            "otherwise correct these rows or leave them out with --where.",
        )
        return cls(columns["pit"][:, 0])

    @property
    def present(self) -> Bools:
        return np.ones(len(self), dtype=bool)

    @property
    def center(self) -> Floats:
        return np.full(len(self), 0.5)

    @property
    def spread(self) -> Floats:
        return np.full(len(self), 1 / math.sqrt(12))

    def interval(self, level: float) -> tuple[Floats, Floats]:
        return self.center - level / 2, self.center + level / 2

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        low, high = cell_masses(*_cell(outcome, 0.0), Claim.around(level))
        return {"coverage": Score(high - low, level * (1 - level))}

    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        return cell_shares(*_cell(outcome, step))

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses:
        """Rounding to a step puts that share of right PITs at 0 or 1.

        Each of the other rows shows the step by its own digits, so batches and models need not
        agree on one. The chances add up to between once and about twice the number to expect.
        """
        missed = np.minimum(outcome, 1 - outcome) <= _FAR
        digits = np.rint(outcome * 10**_DECIMALS).astype(np.int64)
        chance = np.full(len(outcome), 1.2 * 10.0**-_DECIMALS)  # the excess is for the ends' rows
        rows = np.flatnonzero(digits % 10**_DECIMALS)
        for zeros in range(1, _DECIMALS):
            rows = rows[digits[rows] % 10**zeros == 0]
            chance[rows] *= 10
        return FarMisses(missed, chance, "beyond the whole forecast, with a PIT of 0 or 1")

    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        return constant_crps(values, weights)


def _cell(pit: Floats, step: float) -> tuple[Floats, Floats]:
    """Even with no known step, a PIT that was rounded onto a level counts half on each side."""
    pit, half = pit.round(_DECIMALS), max(step, 10.0**-_DECIMALS) / 2
    return np.maximum(pit - half, 0), np.minimum(pit + half, 1)
