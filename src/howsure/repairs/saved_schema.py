"""The saved record of a repair's columns and roles."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from howsure.data.schema import Schema, Track
from howsure.documents import Record
from howsure.errors import require
from howsure.forecasts.base import ProbabilityForecast, Spec
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.forecasts.registry import KINDS
from howsure.limits import LARGEST, MAX_CLASSES, MAX_COLUMNS, MAX_QUANTILE_LEVELS
from howsure.repairs.model import LEAST_LEVEL
from howsure.repairs.sample import Limits
from howsure.roles import Roles

_Name = Annotated[str, Field(min_length=1)]
_Names = list[_Name] | None
_OneName = Annotated[list[_Name], Field(max_length=1)] | None
_Share = Annotated[float, Field(gt=0, lt=1)]
_Limit = Annotated[float, Field(ge=-LARGEST, le=LARGEST)] | None


class _RolesRecord(Record):
    """As given or filled in, globs included. Null is a role not in use, and [] one turned off."""

    outcome: _Names
    prob: _Names
    classes: _Names
    mean: _Names
    sd: _Names
    members: _Names
    quantiles: _Names
    lower: _Names
    upper: _Names
    quantile_level: _OneName
    value: _OneName
    model: _OneName
    replicate: _OneName
    case: _Names
    time: _OneName
    cluster: _OneName
    by: _Names
    weight: _OneName
    level: Annotated[float, Field(ge=LEAST_LEVEL, le=1 - LEAST_LEVEL)] | None
    joint: bool
    percent: bool
    logits: bool
    positive: str | None


class _TrackRecord(Record):
    model: str | None
    output: str | None
    outcome: list[str] = Field(min_length=1)
    columns: dict[str, Annotated[list[str], Field(min_length=1, max_length=MAX_COLUMNS)]]
    floor: _Limit
    ceiling: _Limit


class SchemaRecord(Record):
    kind: Literal["binary", "multiclass", "normal", "point", "ensemble", "quantiles", "interval"]
    roles: _RolesRecord
    labels: list[str] = Field(max_length=MAX_CLASSES)
    levels: list[_Share] = Field(max_length=MAX_QUANTILE_LEVELS)
    tracks: list[_TrackRecord] = Field(min_length=1, max_length=MAX_COLUMNS)

    @classmethod
    def of(cls, schema: Schema, limits: tuple[Limits, ...]) -> Self:
        roles = {name: getattr(schema.roles, name) for name in _RolesRecord.model_fields}
        return cls(
            kind=schema.kind,  # type: ignore[arg-type]
            roles=_RolesRecord.model_validate(roles, strict=False),
            labels=list(schema.spec.labels),
            levels=list(schema.spec.levels),
            tracks=[
                _TrackRecord(
                    model=track.model,
                    output=track.output,
                    outcome=list(track.outcome),
                    columns={role: list(names) for role, names in track.columns.items()},
                    floor=floor if math.isfinite(floor) else None,
                    ceiling=ceiling if math.isfinite(ceiling) else None,
                )
                for track, (floor, ceiling) in zip(schema.tracks, limits, strict=True)
            ],
        )

    def schema_and_limits(self) -> tuple[Schema, tuple[Limits, ...]]:
        """Raises ValueError where the record's parts do not agree."""
        given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in self.roles}
        roles = Roles(**given)
        kind = KINDS[self.kind]
        self._check_roles(roles)
        self._check_tracks(roles)
        tracks = tuple(
            Track(
                track.model,
                track.output,
                tuple(track.outcome),
                {role: tuple(track.columns[role]) for role in kind.roles},
            )
            for track in self.tracks
        )
        limits = tuple(
            Limits(
                -math.inf if track.floor is None else track.floor,
                math.inf if track.ceiling is None else track.ceiling,
            )
            for track in self.tracks
        )
        require(all(floor < ceiling for floor, ceiling in limits), "each floor below its ceiling")
        numbers = not issubclass(kind, ProbabilityForecast)
        require(numbers or not any(each.finite for each in limits), "limits for numbers only")
        spec = Spec(
            labels=tuple(self.labels),
            levels=tuple(self.levels),
            level=roles.level,
            logits=roles.logits,
            percent=roles.percent,
        )
        return Schema(self.kind, tracks, spec, roles), limits

    def _check_roles(self, roles: Roles) -> None:
        kind = KINDS[self.kind]
        stated = {role for each in KINDS.values() for role in each.roles if roles.names(role)}
        require(bool(roles.quantile_level) == bool(roles.value), "both roles of the long form")
        if roles.quantile_level:
            require(not stated and len(self.tracks) == 1, "one track in the long form")
            stated = {"quantiles"}
        require(stated == set(kind.roles) and roles.outcome, "the roles of its kind")
        require(not roles.lower or roles.level, "a level for its interval")
        probabilities = issubclass(kind, ProbabilityForecast)
        require(roles.percent + roles.logits <= probabilities, "one scale, for probabilities only")
        require(not (roles.joint and probabilities), "a joint level for numbers only")
        require(len(set(roles.names("by"))) == len(roles.names("by")), "each of by once")
        require(len(set(self.labels)) == len(self.labels), "each label once")
        require(bool(self.labels) == bool(roles.classes), "labels for classes only")
        require(bool(self.levels) == ("quantiles" in stated), "levels for quantiles only")
        rounded = sorted({round(level, LEVEL_DECIMALS) for level in self.levels})
        require(rounded == self.levels, f"rising levels of {LEVEL_DECIMALS} decimals")

    def _check_tracks(self, roles: Roles) -> None:
        kind, tracks = KINDS[self.kind], self.tracks
        sizes = {"classes": len(self.labels), "quantiles": len(self.levels)}
        for track in tracks:
            require(track.columns.keys() == set(kind.roles), "the columns of its kind")
            for role, names in track.columns.items():
                fewest = 2 if role in ("classes", "members") else 1
                size = len(names) if role == "members" else sizes.get(role, 1)
                require(len(names) == size >= fewest, f"the right number of columns for {role}")
            require(len(track.outcome) in (1, len(self.labels)), "one outcome, or one a class")
            require(track.output in (None, track.outcome[0]), "outputs named by their outcomes")
        leading = [name for track in tracks for name in track.columns[kind.roles[0]]]
        require(len(set(leading)) == len(leading), "each forecast column once")
        require(not roles.classes or len(tracks) == 1, "one track of classes")
        keys = {(track.model, track.output) for track in tracks}
        models, outputs = ({key[side] for key in keys} for side in (0, 1))
        require(len(keys) == len(tracks), "one track for each model and output")
        require(
            all(None not in each or len(each) == 1 for each in (models, outputs)), "named tracks"
        )
        require(not roles.model or models == {None}, "its models side by side or in a column")
