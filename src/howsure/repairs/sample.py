"""The rows that one output's repair learns from."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from howsure.forecasts.base import Forecast
from howsure.maths.conformal import Thresholds, effective_count
from howsure.maths.residual_map import ResidualMap, uncensored
from howsure.maths.types import Bools, Floats, Ints

Rows = Bools | Ints | slice
Kind = TypeVar("Kind", bound=Forecast, covariant=True)

KNOT_BINS = 100


class Limits(NamedTuple):
    """The least and the most that an outcome can be."""

    floor: float = -math.inf
    ceiling: float = math.inf

    @property
    def finite(self) -> bool:
        return self.floor > -math.inf or self.ceiling < math.inf

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.floor, self.ceiling) if self.finite else values


@dataclass(frozen=True, eq=False)
class Sample(Generic[Kind]):
    """Rows that each have a forecast and an outcome.

    `case` numbers the cases where some have several rows; those rows share their case's weight.
    """

    forecast: Kind
    outcome: Floats
    weights: Floats | None = None
    case: Ints | None = None
    limits: Limits = Limits()  # noqa: RUF009

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, rows: Rows) -> "Sample[Kind]":
        return Sample(
            self.forecast[rows],
            self.outcome[rows],
            None if self.weights is None else self.weights[rows],
            None if self.case is None else self.case[rows],
            self.limits,
        )

    @property
    def cases(self) -> float:
        """The number of distinct cases; under weights, their effective number."""
        if self.weights is None or not len(self):
            return len(self)
        return effective_count(self._case_weights)

    @cached_property
    def counts(self) -> Floats:
        """How much evidence each row is. Whole-number weights count as repeated cases."""
        if self.weights is None:
            return np.ones(len(self))
        if _whole(self._case_weights):
            # One weight for all is a unit, and no evidence.
            alike = len(self) and not np.ptp(self._case_weights)
            return np.asarray(self.weights / self._case_weights[0]) if alike else self.weights
        return np.asarray(self.weights / self.weights.sum() * self.cases)

    @property
    def counts_if_weighted(self) -> Floats | None:
        return None if self.weights is None else self.counts

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))

    def thresholds(self, scores: Floats) -> Thresholds:
        return Thresholds.fit(scores, self.weights, self.cases)

    def residual_map(self, center: Floats, unit: Floats) -> ResidualMap:
        """The distribution of (outcome − center) / unit, over the rows that have a unit."""
        if not unit.all():
            kept = unit > 0
            if not kept.any():
                return ResidualMap.fit(np.zeros(1), n_bins=KNOT_BINS)
            return self[kept].residual_map(center[kept], unit[kept])
        with np.errstate(over="ignore"):
            z = ((self.outcome - center) / unit).clip(-1e100, 1e100)
        if self.weights is None and not self.limits.finite:
            return ResidualMap.fit(z, n_bins=KNOT_BINS)
        at_floor, at_ceiling = (self.outcome == limit for limit in self.limits)
        z, weights = uncensored(z, self.counts, at_floor, at_ceiling)
        # Rounding the running total gives whole rows, as many as there are cases.
        whole = np.diff(np.floor(np.cumsum(weights) + 0.500001), prepend=0.0)
        return ResidualMap.fit(z, whole, KNOT_BINS)

    @cached_property
    def _case_weights(self) -> Floats:
        assert self.weights is not None
        if self.case is None:
            return self.weights
        return np.asarray(np.bincount(np.unique(self.case, return_inverse=True)[1], self.weights))


def _whole(weights: Floats) -> bool:
    nearest = np.rint(weights)
    return bool(weights.sum() < 2**53 and (np.abs(weights - nearest) <= 1e-12 * nearest).all())
