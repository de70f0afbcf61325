"""Roles once they are settled against a table's columns. Plain data, so a repair can save it."""

from dataclasses import dataclass, field, replace

import numpy as np

from howsure.forecasts.base import DEFAULT_LEVEL, Forecast, Spec
from howsure.forecasts.registry import KINDS
from howsure.roles import Roles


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


@dataclass(frozen=True)
class Schema:
    """`roles` is what was given plus what was filled in, and would resolve the same way again.

    In it, the context roles (model, replicate, case, time, cluster, by, weight, regime,
    quantile_level and value) hold real column names. `guessed` lists those of model, replicate,
    case and time that were taken from a column's name alone.
    """

    kind: str
    tracks: tuple[Track, ...]
    spec: Spec
    roles: Roles
    guessed: tuple[str, ...] = field(default=(), compare=False)

    @property
    def forecast_type(self) -> type[Forecast]:
        return KINDS[self.kind]

    def blank(self) -> Forecast:
        """A forecast with no rows, which can say what holds for all of its kind and shape."""
        columns = self.tracks[0].columns
        empty = {role: np.empty((0, len(names))) for role, names in columns.items()}
        return self.forecast_type.build(empty, self.spec)

    def to_judge(self) -> "Schema":
        return replace(self, spec=replace(self.spec, open_ends=True))

    @property
    def level(self) -> float:
        return self.roles.level or DEFAULT_LEVEL

    @property
    def outputs(self) -> tuple[str | None, ...]:
        return tuple(dict.fromkeys(track.output for track in self.tracks))

    @property
    def long_form(self) -> bool:
        """Whether the table has a row for each quantile."""
        return bool(self.roles.quantile_level)
