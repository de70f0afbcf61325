"""Roles once they are resolved against a table's columns. Plain data, so a repair can save it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from howsure.common.durations import Duration, Span
from howsure.common.text import listed
from howsure.errors import InputError
from howsure.forecasts.base import DEFAULT_LEVEL, Ability, Claim, Forecast, Spec
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.forecasts.registry import KINDS
from howsure.maths.types import Floats, Ints
from howsure.roles import CONTEXT_ROLES, ROLES, Roles, number_in, outcome_role
from howsure.stats.rates import TAIL


class Limits(NamedTuple):
    """The least and the most that an outcome can be."""

    floor: float = -math.inf
    ceiling: float = math.inf

    @property
    def finite(self) -> bool:
        return self.floor > -math.inf or self.ceiling < math.inf

    def clip(self, values: Floats) -> Floats:
        return np.clip(values, self.floor, self.ceiling) if self.finite else values


class Delay(NamedTuple):
    """How long an outcome takes to be known: as the user says, or as read `from_layout`."""

    duration: Duration
    from_layout: bool = False

    @property
    def note(self) -> str:
        source = ", by the longest lead; --delay changes that" if self.from_layout else ""
        return f"Outcomes are taken to be known with a delay of {self.duration}{source}."


FeatureSort = Literal["number", "label", "time", "duration"]


class Feature(NamedTuple):
    """A column that was known when the forecast was made. `labels` are its common categories.

    With a `salt` they are salted hashes, so that a saved file gives no label away. `alike` then
    holds the hash of each one's standard spelling, by which 007 finds 7. A column of `by` is also
    an input to a repair, and keeps that `role`.
    """

    column: str
    sort: FeatureSort
    labels: tuple[str, ...] = ()
    role: Literal["features", "by"] = "features"
    salt: str = ""
    alike: tuple[str, ...] = ()
    zoned: bool | None = None  # whether its times stated a zone, where all of them agreed

    @property
    def format(self) -> int:
        """The first saved format that can hold it."""
        return 3 if self.salt or self.sort == "duration" or self.zoned is not None else 2

    @property
    def key(self) -> str:
        return f"{self.role}:{self.column}"


@dataclass(frozen=True)
class FeatureLayout:
    """Where each sort of feature stands, worked out once so that a call for one row need not."""

    features: tuple[Feature, ...]

    def __hash__(self) -> int:
        return len(self.features)  # hashing every label would take longer than scoring a row

    def positions(self, *sorts: FeatureSort) -> list[int]:
        return [index for index, feature in enumerate(self.features) if feature.sort in sorts]

    @cached_property
    def numbers(self) -> Ints:
        """The quantities with a range. Not dates, since every new row is later."""
        return np.array(self.positions("number", "duration"), np.intp)

    @cached_property
    def labels(self) -> list[int]:
        return self.positions("label")

    @cached_property
    def dates(self) -> list[int]:
        return self.positions("time")

    @cached_property
    def has_groups(self) -> bool:
        return any(feature.role == "by" for feature in self.features)

    @cached_property
    def code_ranges(self) -> tuple[Floats, Floats]:
        """(features, 1) each: a category's first code and the one after its last; or −∞ and NaN."""
        ranges = [
            (0, len(feature.labels)) if feature.sort == "label" else (-np.inf, np.nan)
            for feature in self.features
        ]
        first, after_last = np.array(ranges, np.float64).reshape(-1, 2).T.copy()
        return first[:, None], after_last[:, None]

    def number_columns(self, matrix: Floats) -> Floats:
        """The `numbers` of (rows, features), which is not copied if they are all."""
        if len(self.numbers) == len(self.features):
            return matrix
        return matrix.T.take(self.numbers, axis=0).T


layout_of = lru_cache(64)(FeatureLayout)


@dataclass(frozen=True)
class Track:
    """One forecaster's columns for one output.

    `model` names one of several forecasters side by side, and `output` one of several outcomes;
    each is None where there is only one. `outcome` has a column for each class where classes are
    marked 0/1. `columns` maps each of the kind's roles to its columns.
    """

    model: str | None
    output: str | None
    outcome: tuple[str, ...]
    columns: dict[str, tuple[str, ...]]
    limits: Limits = field(default=Limits())

    @property
    def numbers(self) -> dict[str, float]:
        """The roles that were given a number, which `columns` holds as text."""
        numbers = {role: number_in(role, names[0]) for role, names in self.columns.items()}
        return {role: number for role, number in numbers.items() if number is not None}

    @property
    def read_columns(self) -> list[str]:
        """The forecast's columns in the table: all but those of `numbers`."""
        numbers = self.numbers
        return [c for role, names in self.columns.items() if role not in numbers for c in names]


@dataclass(frozen=True)
class Schema:
    """`roles` is what was given plus what was filled in, and would resolve the same way again.

    Its context and long roles hold real column names. `guessed` lists the context roles that were
    taken from a column's name alone. `case_keys` are the typed columns that identify a case, once
    the rows have shown which do; none where each row is its own. The `delay` is not saved.
    """

    kind: str
    tracks: tuple[Track, ...]
    spec: Spec
    roles: Roles
    features: tuple[Feature, ...] = ()
    guessed: tuple[str, ...] = field(default=(), compare=False)
    case_keys: tuple[str, ...] = field(default=(), compare=False)
    log_scores: bool = False  # whether scores are of log(1 + y)
    delay: Delay | None = field(default=None, compare=False)

    @property
    def forecast_type(self) -> type[Forecast]:
        return KINDS[self.kind]

    @cached_property
    def feature_layout(self) -> FeatureLayout:
        return layout_of(self.features)

    def can(self, ability: Ability) -> bool:
        # By their bits, since a Flag's own operators would take a tenth of a one-row call.
        return KINDS[self.kind].abilities._value_ & ability._value_ == ability._value_

    @cached_property
    def main_score(self) -> str:
        """That by which models are compared. It is empty where the kind has none."""
        return self.blank().main_score

    @property
    def shortfall_position(self) -> int:
        """Which of the levels has the quantile that the shortfall lies beyond.

        A 97.5% shortfall of returns lies beyond their 2.5% quantile, so either level names it.
        """
        tails = [level for level in self.spec.levels if Claim(0, level).rare <= TAIL]
        if not tails or len(self.tracks) > 1:
            raise InputError(
                "--shortfall goes beside one quantile of one outcome, at or beyond 5% or 95%. Name "
                "that with --quantiles."
            )
        if (given := self.roles.shortfall_level) is None:
            if len(tails) == 1:
                return self.spec.levels.index(tails[0])
            example = f"{self.roles.names('shortfall')[0]}={tails[1]:g}"
            raise InputError(
                "--shortfall lies beyond one quantile, and there are several. Give its level, as "
                f"in --shortfall {example!r}. Give an array in a dict, by a name such as "
                f"'es{tails[1]:g}'."
            )
        for level in (round(given, LEVEL_DECIMALS), round(1 - given, LEVEL_DECIMALS)):
            if level in tails:
                return self.spec.levels.index(level)
        raise InputError(
            f"A shortfall at {given:g} is tested with the quantile at that level, and the tails "
            f"here are at {listed([f'{level:g}' for level in tails])}. Add it to --quantiles."
        )

    def require_shortfall_quantile(self) -> None:
        """Refuse, before any row is read, a shortfall that has no `shortfall_position`."""
        _ = self.shortfall_position

    @property
    def outcome_role(self) -> str:
        return outcome_role(self.forecast_type.roles)

    @property
    def repairable(self) -> bool:
        return self.can(Ability.PROBABILITIES) or self.can(Ability.NUMBER)

    @property
    def two_sided(self) -> bool:
        """Whether --prob may be an event's, so that a low one can be a sure "no"."""
        return self.can(Ability.EVENT) and not self.roles.prediction

    def states(self, claim: Claim) -> bool:
        """Whether a column or --level states it. A distribution only implies the others."""
        if self.can(Ability.QUANTILES):
            return True
        level = self.roles.level
        return level is not None and claim.central and abs(claim.stated - level) < 1e-9

    def blank(self) -> Forecast:
        """A forecast with no rows, which can say what holds for all of its kind and shape."""
        columns = self.tracks[0].columns
        empty = {role: np.empty((0, len(names))) for role, names in columns.items()}
        return self.forecast_type.build(empty, self.spec)

    @property
    def level(self) -> float:
        return self.roles.level or self._default_level

    @cached_property
    def _default_level(self) -> float:
        """90%; or in an audit of quantiles, the nearest central interval that they state."""
        levels = self.spec.levels if self.spec.open_ends else ()
        lower_ends = (x for x in levels if x < 0.5 and round(1 - x, LEVEL_DECIMALS) in levels)
        stated = (round(1 - 2 * end, LEVEL_DECIMALS) for end in lower_ends)
        return min(stated, key=lambda level: abs(level - DEFAULT_LEVEL), default=DEFAULT_LEVEL)

    @cached_property
    def outputs(self) -> tuple[str | None, ...]:
        return tuple(dict.fromkeys(track.output for track in self.tracks))

    @cached_property
    def grouped(self) -> bool:
        """Whether a column says which model or group a row belongs to."""
        return bool(self.roles.model or self.roles.by)

    @property
    def joint(self) -> bool:
        """Whether the level is for several outputs at once."""
        return self.roles.joint and len(self.outputs) > 1

    @property
    def long_form(self) -> bool:
        """Whether the table has a row for each quantile, sample or class."""
        return bool(self.roles.long_role)

    @property
    def mixes_targets(self) -> bool:
        """Whether the groups are a hub's targets or a ledger's units, whose scores do not add."""
        roles = self.roles
        if roles.layout == "sharpebench" and "unit" in roles.names("by"):
            return True
        return roles.mixes_targets

    @property
    def time_is_the_case(self) -> bool:
        time = self.roles.time
        return bool(time) and (self.case_keys == self.keys("time") or self.roles.case == time)

    def tracks_of(self, model: str | None) -> list[int]:
        """The tracks that hold a forecaster's outputs. In long form, all share them."""
        return self._tracks_by_model.get(None) or self._tracks_by_model.get(model, [])

    @cached_property
    def _tracks_by_model(self) -> dict[str | None, list[int]]:
        by_model: dict[str | None, list[int]] = {}
        for index, track in enumerate(self.tracks):
            by_model.setdefault(track.model, []).append(index)
        return by_model

    @cached_property
    def output_of(self) -> dict[int, int]:
        """Each track's position among its forecaster's."""
        by_model = self._tracks_by_model.values()
        return {track: output for tracks in by_model for output, track in enumerate(tracks)}

    def keys(self, *roles: str) -> tuple[str, ...]:
        """What these context or long roles' columns are called in a typed frame."""
        return tuple(f"{role}:{column}" for role in roles for column in self.roles.names(role))

    def with_roles(self, **changes: Any) -> Self:
        return replace(self, roles=replace(self.roles, **changes))

    def with_notes(self, *sentences: str) -> Self:
        """With more sentences on how the table was read, which open a report."""
        return replace(self, roles=self.roles.with_notes(*sentences)) if sentences else self

    def with_delay(self, given: Span | None) -> Self:
        """With the user's --delay, if there is one."""
        if given is None:
            return self
        return replace(self, delay=Delay(Duration.of(given, "--delay")))

    def checked_delay(self, calendar: bool) -> float | None:
        """The delay in the units of the times, which are dates if `calendar`. None if unknown."""
        if self.delay is None or (self.delay.from_layout and not self.roles.time):
            return None
        if not self.roles.time:
            raise InputError("--delay is a length of time, and the rows have none. Add --time.")
        self.delay.duration.require_suits(calendar, "--delay")
        return self.delay.duration.length

    def without(self, *roles: str) -> Self:
        """A role that is not in a schema is not read."""
        kept = replace(self, features=()) if "features" in roles else self
        return kept.with_roles(**dict.fromkeys(roles))

    def read_by(self, verb: str, *also: str) -> Self:
        """Without the roles that this verb has no use for."""
        optional = ("outcome", *CONTEXT_ROLES, "features")
        unused = [role for role in optional if verb not in ROLES[role].verbs and role not in also]
        return self.without(*unused)

    def with_scale(self, scale: object) -> Self:
        """With the scale that scores are taken on, once it is found to suit the forecast."""
        if scale is None:
            return self
        if not isinstance(scale, str) or scale != "log":
            raise InputError(f"--scale is {scale!r}. Give 'log', or leave it out.")
        if not (self.can(Ability.QUANTILES) or self.can(Ability.MEMBERS)):
            remedy = "Leave it out."
            if self.can(Ability.SPREAD):
                remedy = "This distribution reaches below -1, so give its quantiles instead."
            raise InputError(
                f"--scale log takes log(1 + y) of quantiles, intervals or members. {remedy}"
            )
        return replace(self, log_scores=True).with_notes("Scores are of log(1 + y).")

    def to_judge(self) -> Self:
        """For an audit, which unlike a repair takes intervals with an infinite end."""
        return replace(self, spec=replace(self.spec, open_ends=True))
