"""A mean, a standard deviation and degrees of freedom."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from howsure.forecasts.base import Ability, Spec, refuse
from howsure.forecasts.distribution import CHECKED_LEVELS
from howsure.forecasts.normal import FAR_SDS, LocationScale
from howsure.maths import student
from howsure.maths.types import Bools, Floats


@dataclass(frozen=True)
class StudentT(LocationScale):
    df: Floats

    kind = "student-t"
    roles = ("mean", "sd", "df")
    abilities = LocationScale.abilities | Ability.TAILS
    format = 2

    @classmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        refuse(
            "df",
            columns["df"] <= 2,
            "--sd is a standard deviation, which a Student-t has only with over 2 degrees of "
            "freedom. For heavier tails, give its --quantiles, or its CDF at the outcome as --pit.",
        )
        return super().build(columns, spec)

    @cached_property
    def _df(self) -> Floats:
        """One value where all rows share it, so that what depends on it alone is found once."""
        return self.df[:1] if (self.df == self.df[:1]).all() else self.df

    def standard_cdf(self, z: Floats) -> Floats:
        return student.cdf(self._df, z)

    def standard_quantile(self, level: float) -> Floats:
        return self.standard_quantiles(np.array([[level]]))[:, 0]

    def standard_quantiles(self, levels: Floats) -> Floats:
        """For levels that are (rows, n) or (1, n). It has one row where all would be alike."""
        if len(levels) > 1:
            return student.quantile(self._df[:, None], levels)
        distinct, position = np.unique(self._df, return_inverse=True)
        return student.quantile(distinct[:, None], levels)[position]

    def below_levels(self, z: Floats) -> Iterator[Bools]:
        if len(self._df) == 1:
            return super().below_levels(z)
        pit = self.standard_cdf(z)  # far cheaper than each row's own quantiles
        return (pit < level for level in CHECKED_LEVELS)

    @property
    def far_chance(self) -> Floats:
        return np.broadcast_to(2 * self.standard_cdf(np.array(-FAR_SDS)), len(self))

    def crps_and_log_score(self, outcome: Floats) -> tuple[Floats, Floats]:
        return student.crps_and_log_score(self._df, self.sd, outcome - self.mean)
