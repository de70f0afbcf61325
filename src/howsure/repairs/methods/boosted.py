"""What the boosted methods share: their inputs, and how they meet the other methods."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.common.durations import DAY
from howsure.common.text import listed, percent
from howsure.data.cases import Cases
from howsure.data.schema import Feature
from howsure.maths.boosting import Folded
from howsure.maths.types import Floats, Ints
from howsure.repairs.methods.base import Method


class CrossFitResult(NamedTuple):
    """A step, and a stand-in that answers for each fitted row as if it had not been fitted."""

    step: Any
    unseen: Callable[[Cases], Any]  # from the rows that a contest's fold is fitted on
    promising: bool  # whether it kept any correction
    leads: bool = False  # whether the features told so much that it is the one to beat


@dataclass(frozen=True, eq=False)
class BoostedMethod(Method):
    """It is cross-fitted once, outside the first contest, and then meets that contest's winner."""

    name = "boosted"
    format = 2
    refits = False

    @classmethod
    def fit(cls, cases: Cases) -> Self:
        raise TypeError("It needs folds, which cross_fit takes.")

    @classmethod
    @abstractmethod
    def cross_fit(cls, cases: Cases, rows: Folded, start: Any) -> CrossFitResult:
        """`start` is the step that the rows would get without features."""

    @classmethod
    def competes(cls, cases: Cases) -> bool:
        return False


class ByRow:
    """Values of the fitted rows, found again for any of those rows."""

    def __init__(self, cases: Cases, values: Floats) -> None:
        order = np.argsort(cases.row_numbers)
        self._rows, self._values = cases.row_numbers[order], values[order]

    def __call__(self, cases: Cases) -> Floats:
        return self._values[self._rows.searchsorted(cases.row_numbers)]


_DATE_PARTS = 4
NOTHING_MATTERED = "No feature told anything about the errors."
_MOST_NAMED, _LEAST_SHARE = 4, 0.05


class Inputs(NamedTuple):
    """`values` is (rows, inputs). Labels that are empty, rare or new share the last code."""

    values: Floats
    categories: list[int]

    @classmethod
    def of(cls, cases: Cases, *stated: Floats) -> "Inputs":
        columns: list[Floats] = []
        categories = []
        for feature, values in zip(cases.schema.features, cases.features.T, strict=True):
            if feature.sort == "label":
                categories.append(len(columns))
                columns.append(np.where(values >= 0, values, len(feature.labels)))
            elif feature.sort == "time":
                columns += date_parts(values)
            else:
                columns.append(values)
        return cls(np.array([*columns, *stated]).T, categories)

    def beside(self, *more: Floats | Ints) -> "Inputs":
        return self._replace(values=np.vstack([self.values.T, *more], dtype=float).T)


def date_parts(microseconds: Floats) -> list[Floats]:
    """The day, its place in the year and in the week, and the time of day."""
    days = microseconds / DAY
    return [days, days % 365.2425, (days + 3) % 7 // 1, days % 1]


def input_count(features: Sequence[Feature]) -> int:
    return sum(_widths(features))


def shares_by_feature(features: Sequence[Feature], gains: Floats) -> Floats:
    """Each feature's share of the inputs' gains. The rest is that of the forecast itself."""
    owner = np.repeat(np.arange(len(features)), _widths(features))
    return np.bincount(owner, gains[: len(owner)]) / (gains.sum() or 1)


def what_mattered(features: Sequence[Feature], shares: Floats, subject: str) -> str:
    """A sentence, or nothing where no feature had a part."""
    order = np.argsort(-shares, kind="stable")[:_MOST_NAMED]
    named = [index for index in order if shares[index] >= min(_LEAST_SHARE, shares.max()) > 0]
    told = [f"{features[index].column!r} ({percent(shares[index], 0)})" for index in named]
    return f"{subject} most on {listed(told)}." if told else ""


def _widths(features: Sequence[Feature]) -> list[int]:
    return [_DATE_PARTS if feature.sort == "time" else 1 for feature in features]
