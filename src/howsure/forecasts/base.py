"""The questions that every kind of forecast answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import reduce
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from howsure.maths.types import Bools, Floats, Ints

DEFAULT_LEVEL = 0.9
_UNEVEN = 0.1  # of a cell: outcomes need not be spread evenly over it

_Kind = TypeVar("_Kind", bound="Forecast")


class Ability(Flag):
    """What a kind of forecast states. Checks and methods ask for these, never for the kind."""

    PROBABILITIES = auto()  # of a few outcomes: it is a ProbabilityForecast
    EVENT = auto()  # one probability a row
    CLASSES = auto()
    NUMBER = auto()  # the outcome is a number, and there is a `center`
    CLAIMS = auto()  # how often outcomes fall below or between its values: it has `shares`
    CENTER = auto()  # its `center` is a mean, which a repair may move
    SPREAD = auto()  # its `spread` is a standard deviation, which a repair may scale
    TAILS = auto()  # each row states how heavy they are: it has `standard_quantiles`
    MEMBERS = auto()
    QUANTILES = auto()  # its `values` stand at fixed `levels`


@dataclass(frozen=True)
class Spec:
    """What the forecast columns do not say themselves."""

    labels: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()
    level: float | None = None
    logits: bool = False
    log_prob: bool = False
    percent: bool = False
    odds: bool = False
    out_of: float | None = None
    ordered: bool = False  # whether the labels are in order
    open_ends: bool = False  # an interval with an infinite end can be judged, but not repaired


class BadValues(Exception):
    """Cells of a role's columns that no forecast can hold. The table layer names the rows."""

    def __init__(self, role: str, at_fault: Bools, problem: str) -> None:
        super().__init__(problem)
        self.role, self.at_fault, self.problem = role, at_fault, problem


def refuse(role: str, at_fault: Bools, problem: str) -> None:
    """Raise if any cell (rows, columns), or any row (rows,), of a role is at fault."""
    if np.count_nonzero(at_fault):  # for one row, several times faster than any()
        raise BadValues(role, at_fault, problem)


class Score(NamedTuple):
    """A score for each row, and its variance if the forecast is right, where known."""

    values: Floats
    null_variance: Floats | float | None = None


@dataclass(frozen=True)
class Forecast(ABC):
    """Forecasts of one output. Array fields run over rows, with NaN where there is no forecast.

    Every question but `present` is for rows that hold one: ask `forecast[forecast.present]`.
    An outcome is a number, a 0 or 1, or a class's position, always as a float.
    """

    kind: ClassVar[str]
    roles: ClassVar[tuple[str, ...]]
    abilities: ClassVar[Ability]
    main_score: ClassVar[str]  # empty where it has none: then no models are compared
    format: ClassVar[int] = 1  # the first saved format that has it
    open_ended: ClassVar[bool] = False  # whether its columns may hold infinities

    @classmethod
    @abstractmethod
    def build(cls, columns: Mapping[str, Floats], spec: Spec) -> Self:
        """Validate each role's (rows, columns) block, or raise `BadValues`."""

    @abstractmethod
    def scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        """The per-row metrics by name; `level` is that of the interval to report."""

    def point_scores(self, outcome: Floats) -> dict[str, Score]:
        """The per-row metrics of its single best guess, beyond those in `scores`."""
        if Ability.NUMBER not in self.abilities:
            return {}
        return {"mae": Score(np.abs(outcome - self.as_centered.center))}

    def skill_scores(self, outcome: Floats, scores: Mapping[str, Score]) -> Floats:
        """What is set against the constant forecast's score, given its own `scores`."""
        return scores[self.main_score].values

    def on_equal_terms(self, case: Ints) -> Self:
        """Less whatever some forecasts of a case state and others do not."""
        return self

    def remarks(self) -> dict[str, int]:
        """Oddities to tell the user about, each with the number of rows that show it."""
        return {}

    @property
    def arrays(self) -> dict[str, Any]:
        by_field = ((name, getattr(self, name, None)) for name in self.__dataclass_fields__)
        return {name: value for name, value in by_field if isinstance(value, np.ndarray)}

    @property
    def present(self) -> Bools:
        gaps = (np.isnan(a) if a.ndim == 1 else np.isnan(a).any(1) for a in self.arrays.values())
        return np.asarray(~reduce(np.logical_or, gaps))

    @property
    def stated(self) -> Bools:
        """The rows that make any claim. Unlike those that are `present`, they need not be whole.

        A score or a share is NaN in a row that lacks what it needs.
        """
        return self.present

    @property
    def as_probabilities(self) -> "ProbabilityForecast":
        """Itself, for a caller that has made sure of that ability. So are the next three."""
        assert isinstance(self, ProbabilityForecast)
        return self

    @property
    def as_numbers(self) -> "NumberForecast":
        assert isinstance(self, NumberForecast)
        return self

    @property
    def as_quantiles(self) -> "StatedQuantiles":
        assert Ability.QUANTILES in self.abilities
        return cast(StatedQuantiles, self)

    @property
    def as_centered(self) -> "Centered":
        """Unlike `as_numbers`, this takes a point forecast too."""
        return cast(Centered, self)

    def as_kind(self, kind: type[_Kind]) -> _Kind:
        """Itself, for a repair method whose `needs` only that kind meets."""
        return cast(_Kind, self)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, rows: Bools | Ints | slice) -> Self:
        return replace(self, **{name: array[rows] for name, array in self.arrays.items()})


class Centered(Protocol):
    @property
    def center(self) -> Floats: ...


class StatedQuantiles(Protocol):
    """`values` is (rows, levels)."""

    @property
    def levels(self) -> tuple[float, ...]: ...

    @property
    def values(self) -> Floats: ...


class EventName(NamedTuple):
    """Something that is given a probability, such as "the event", "its top class" or "class A".

    It is `chosen` if the forecaster picks it row by row, so that stating it too high is
    overconfidence and not a bias.
    """

    noun: str
    article: str = ""
    chosen: bool = False

    def __str__(self) -> str:
        return f"{self.article} {self.noun}" if self.article else self.noun


class Event(NamedTuple):
    """Its probability in each row, and whether it happened."""

    name: EventName
    prob: Floats
    happened: Floats


@dataclass(frozen=True)
class ProbabilityForecast(Forecast):
    """Probabilities of an event, or of classes."""

    main_score = "brier"

    @property
    @abstractmethod
    def classes(self) -> int:
        """How many values the outcome can take."""

    @abstractmethod
    def events(self, outcome: Floats) -> Iterator[Event]:
        """The events whose calibration is checked, the leading one first."""

    @abstractmethod
    def constant_scores(self, shares: Floats) -> Floats:
        """The main score for each outcome, of always stating these (streams, classes) shares."""


class Claim(NamedTuple):
    """That the outcome falls between two quantiles; `low` is 0 for a lone quantile."""

    low: float
    high: float

    @classmethod
    def around(cls, level: float) -> Self:
        """The central interval of this coverage."""
        return cls((1 - level) / 2, (1 + level) / 2)

    @property
    def stated(self) -> float:
        return round(self.high - self.low, 12)

    @property
    def central(self) -> bool:
        return self.low > 0

    @property
    def rare(self) -> float:
        """The stated share of misses: outside an interval, or on a quantile's rarer side."""
        return round(1 - self.stated, 12) if self.central or self.stated > 0.5 else self.stated

    @property
    def normal_width(self) -> float:
        """That of a standard normal's interval."""
        return NormalDist().inv_cdf(self.high) - NormalDist().inv_cdf(self.low)


class Share(NamedTuple):
    """How far each outcome met a claim, leaving out and counting in ties with its edges.

    `inclusive` is None where the kind settles ties itself.
    """

    claim: Claim
    strict: Floats
    inclusive: Floats | None = None


def interval_share(
    claim: Claim, lower: Floats | float, upper: Floats, outcome: Floats, step: float = 0.0
) -> Share:
    """Whether each outcome is inside the interval, without and with ties. This defines a tie.

    An outcome on a bound is one. If outcomes were rounded to a `step`, so is one whose rounding
    cell holds a bound: it counts either as recorded, or as spread evenly over that cell.
    """
    strict = ((lower < outcome) & (outcome < upper)).astype(np.float64)
    inclusive = ((lower <= outcome) & (outcome <= upper)).astype(np.float64)
    if step:
        low, high = ((end - outcome) / step + 0.5 for end in (lower, upper))
        least, most = (
            np.clip(high + slack, 0, 1) - np.clip(low - slack, 0, 1)
            for slack in (-_UNEVEN, _UNEVEN)
        )
        strict, inclusive = np.minimum(strict, least.clip(0)), np.maximum(inclusive, most)
        if step < 1:
            # A gauge reads 0 for any trace, and traces crowd toward 0.
            below, above = (
                (outcome == 0) & (end >= 0) & (end < step / 2) for end in (lower, upper)
            )
            strict[below | above], inclusive[below | above] = 0, 1
    return Share(claim, strict, inclusive)


class FarMisses(NamedTuple):
    """The outcomes that lie far outside, and the chance of that if the forecast is right.

    `how_far` ends a sentence that begins "The outcome lies".
    """

    missed: Bools
    chance: Floats | float
    how_far: str


@dataclass(frozen=True)
class NumberForecast(Forecast):
    """A forecast of a number."""

    @property
    @abstractmethod
    def center(self) -> Floats:
        """The single best guess."""

    @property
    @abstractmethod
    def spread(self) -> Floats:
        """The stated uncertainty in the outcome's units, on the scale of a standard deviation."""

    @abstractmethod
    def interval(self, level: float) -> tuple[Floats, Floats] | None:
        """The stated central interval, or None if it states none at this level."""

    @abstractmethod
    def shares(self, outcome: Floats, step: float = 0.0) -> Iterator[Share]:
        """Each claim that it makes, with whether each outcome met it.

        An outcome that was recorded to a `step` stands for its whole cell.
        """

    @abstractmethod
    def constant_scores(self, values: Floats, weights: Floats) -> Floats:
        """The main score at each of the sorted values, of always stating their distribution."""

    @property
    def spread_noise(self) -> float:
        """The variance that sampling alone gives the log of the spread."""
        return 0.0

    def ruled_out(self, scores: Mapping[str, Score]) -> Bools:
        """The rows whose outcome it held to be impossible, given its own `scores`."""
        return np.zeros(len(self), dtype=bool)

    def placing(self, outcome: Floats) -> dict[str, Floats]:
        """Its "center" and "spread", as values given which a right forecast is still right."""
        return {"center": self.center, "spread": self.spread}

    def far_misses(self, outcome: Floats, usual_spread: Floats) -> FarMisses | None:
        """None where it has no scale to measure a miss by."""
        return None

    def reachable(self, level: float) -> float:
        """The coverage that `interval(level)` has when the forecast is right."""
        return level

    def interval_scores(self, outcome: Floats, level: float) -> dict[str, Score]:
        bounds = self.interval(level)
        if bounds is None:
            return {}
        lower, upper = bounds
        covered = interval_share(Claim.around(level), lower, upper, outcome).inclusive
        assert covered is not None
        width = upper - lower
        covered[np.isnan(width)] = np.nan
        reachable = self.reachable(level)
        return {
            "coverage": Score(covered, float(reachable * (1 - reachable))),
            "width": Score(width),
        }
