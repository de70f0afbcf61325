"""A best guess that states no uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.forecasts.base import Ability, Forecast, Score, Spec
from howsure.maths.types import Floats


@dataclass(frozen=True)
class Point(Forecast):
    """It makes no claim to audit, but a repair can give it intervals."""

    center: Floats

    kind = "point"
    roles = ("mean",)
    abilities = Ability.NUMBER | Ability.CENTER
    main_score = "crps"

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        return cls(columns["mean"][:, 0])

    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        return {"crps": Score(np.abs(outcome - self.center))}
