"""The saved record of a forecast's columns and roles, for a repair or a rule.

A *repair* corrects a forecast's stated uncertainty, and a *rule* says on which rows to act. A
*schema* is the description in memory that this record saves. A *role* is what a column is for, such
as the outcome, or `by` for groups. A *kind* is a type of forecast, such as quantiles. A *track* is
one output of one forecaster. In *long form*, a forecast takes a row for each of its levels, members
or classes. *Joint* intervals hold all of a row's outputs at once. A field marked `later` came with
a later format, and is saved only where it is in use. `require` raises ValueError, saying what the
file should have.
"""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from howsure.common.limits import (
    LARGEST,
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_FEATURES,
    MAX_QUANTILE_LEVELS,
)
from howsure.data.columns.features import HASH_DIGITS
from howsure.data.layouts.registry import NAMED
from howsure.data.schema import Feature, FeatureSort, Limits, Schema, Track
from howsure.errors import require
from howsure.forecasts.base import Ability, Spec
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.forecasts.registry import KINDS
from howsure.repairs.model import LEAST_LEVEL
from howsure.roles import LONG_FORMS, ROLES, Axis, Roles
from howsure.validation.documents import Record, later

_LATER = {name for name, role in ROLES.items() if role.format > 1}
_HASH = re.compile(f"[0-9a-f]{{{HASH_DIGITS}}}")
_Name = Annotated[str, Field(min_length=1)]
_Names = list[_Name] | None
_OneName = Annotated[list[_Name], Field(max_length=1)] | None
_Share = Annotated[float, Field(gt=0, lt=1)]
_Limit = Annotated[float, Field(ge=-LARGEST, le=LARGEST)] | None


class _RolesRecord(Record):
    """As given or filled in, globs included. Null is a role not in use, and [] one turned off.

    These are the roles of format 1. A later one is saved only where it is in use.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[_Name]]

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
    odds: bool = later(False)
    log_prob: bool = later(False)
    ordered: bool = later(False)
    out_of: Annotated[float, Field(gt=0, le=LARGEST)] | None = later(None)
    layout: _Name | None = later(None)
    output_type: _Name | None = later(None)
    target: _Name | None = later(None)
    seeds: Annotated[int, Field(gt=0)] | None = later(None)
    on: _Names = later(None)
    shortfall_level: _Share | None = later(None)


class _TrackRecord(Record):
    """The fields of a `Track`. A `df` that reads as a number is that number, and no column."""

    model: str | None
    output: str | None
    outcome: list[str] = Field(min_length=1)
    columns: dict[str, Annotated[list[str], Field(min_length=1, max_length=MAX_COLUMNS)]]
    floor: _Limit
    ceiling: _Limit


class _FeatureRecord(Record):
    """The fields of a `Feature`. A date's `zoned` says whether its times stated a zone.

    A category's `labels` are the first 32 hexadecimal digits of the SHA-256 of `SALT:LABEL`,
    commonest first. `alike` has those of `SALT~:FORM`, where the form is the label in lower case, a
    whole number without its leading zeros, or 1 or 0 for a truth value. In format 2 there is no
    salt, the labels are plain, and NA and the like are empty.
    """

    column: _Name
    sort: FeatureSort
    labels: list[str]
    role: Literal["features", "by"]
    salt: str = later("")
    alike: list[str] = later([])
    zoned: bool | None = later(None)

    def feature(self) -> Feature:
        """The feature again. With a salt, its labels must be hashes, which keep them private.

        Each label then has a second hash in `alike`, of its standard spelling, by which 007 finds
        7.
        """
        hashes = [self.salt, *self.labels, *self.alike] if self.salt else []
        require(all(map(_HASH.fullmatch, hashes)), "hashes as the labels of a feature with a salt")
        require(len(self.alike) == len(self.labels if self.salt else ()), "two hashes for a label")
        labels, alike = tuple(self.labels), tuple(self.alike)
        return Feature(self.column, self.sort, labels, self.role, self.salt, alike, self.zoned)


class _AxisRecord(Record):
    """An axis of the outputs, with its coordinate as `labels`. A plain array's has only a size."""

    name: str | None
    size: int = Field(gt=0, le=MAX_COLUMNS)
    labels: list[int | float | str]


class SchemaRecord(Record):
    """A file's `forecast`. `labels` are the classes, and `levels` those of the stated quantiles.

    The `tracks` run over any `axes`, with the last changing fastest. `filtered_on` has the columns
    by which --where chose the rows. Neither that condition nor --truth is saved.
    """

    kind: str
    roles: _RolesRecord
    labels: list[str] = Field(max_length=MAX_CLASSES)
    levels: list[_Share] = Field(max_length=MAX_QUANTILE_LEVELS)
    tracks: list[_TrackRecord] = Field(min_length=1, max_length=MAX_COLUMNS)
    features: list[_FeatureRecord] = later([])
    axes: list[_AxisRecord] = later([])
    filtered_on: list[str] = later([])

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """The schema as JSON can hold it: lists for tuples, and null for an infinite limit."""
        roles = {name: getattr(schema.roles, name) for name in _RolesRecord.model_fields}
        roles |= {name: roles[name] or None for name in ("layout", "output_type", "target", "on")}
        roles |= {name: schema.roles.names(name) for name in _LATER if schema.roles.names(name)}
        return cls(
            kind=schema.kind,
            roles=_RolesRecord.model_validate(roles, strict=False),
            labels=list(schema.spec.labels),
            levels=list(schema.spec.levels),
            tracks=[
                _TrackRecord(
                    model=track.model,
                    output=track.output,
                    outcome=list(track.outcome),
                    columns={role: list(names) for role, names in track.columns.items()},
                    floor=track.limits.floor if math.isfinite(track.limits.floor) else None,
                    ceiling=track.limits.ceiling if math.isfinite(track.limits.ceiling) else None,
                )
                for track in schema.tracks
            ],
            features=[
                _FeatureRecord.model_validate(feature._asdict(), strict=False)
                for feature in schema.features
            ],
            axes=[
                _AxisRecord(name=axis.name, size=axis.size, labels=list(axis.labels))
                for axis in schema.roles.axes
            ],
            filtered_on=list(schema.roles.filtered_on),
        )

    def resolved(self) -> Schema:
        """The schema again. Raises ValueError where the record's fields do not agree."""
        require(self.kind in KINDS, f"a kind that this howsure has: {', '.join(KINDS)}")
        require(set(self.roles.model_extra or ()) <= _LATER, "only roles that this howsure has")
        given: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in self.roles
        }
        axes = tuple(Axis(axis.name, axis.size, tuple(axis.labels)) for axis in self.axes)
        roles = Roles(**given, axes=axes, filtered_on=tuple(self.filtered_on))
        kind = KINDS[self.kind]
        self._check_roles(roles)
        self._check_tracks(roles)
        self._check_axes()
        tracks = tuple(
            Track(
                track.model,
                track.output,
                tuple(track.outcome),
                {role: tuple(track.columns[role]) for role in kind.roles},
                Limits(
                    -math.inf if track.floor is None else track.floor,
                    math.inf if track.ceiling is None else track.ceiling,
                ),
            )
            for track in self.tracks
        )
        limits = [track.limits for track in tracks]
        require(all(floor < ceiling for floor, ceiling in limits), "each floor below its ceiling")
        numbers = Ability.NUMBER in kind.abilities
        require(numbers or not any(pair.finite for pair in limits), "limits for numbers only")
        spec = Spec(
            labels=tuple(self.labels),
            levels=tuple(self.levels),
            level=roles.level,
            logits=roles.logits,
            percent=roles.percent,
            odds=roles.odds,
            log_prob=roles.log_prob,
            out_of=roles.out_of,
            ordered=roles.ordered,
        )
        features = tuple(record.feature() for record in self.features)
        _check_features(features, roles)
        schema = Schema(self.kind, tracks, spec, roles, features)
        require(schema.repairable, "a kind that can be repaired")
        if roles.shortfall:
            schema.require_shortfall_quantile()
        return schema

    def _check_roles(self, roles: Roles) -> None:
        """Refuse roles and settings that no fit of this kind of forecast could have saved."""
        kind = KINDS[self.kind]
        stated = {role for other in KINDS.values() for role in other.roles if roles.names(role)}
        long = [role for role in LONG_FORMS if roles.names(role)]
        require(len(long) == bool(roles.value), "both roles of the long form")
        require(
            all(len(roles.names(r)) < 2 for r in (*long, "prediction", "shortfall")),
            "one column a role",
        )
        require(not roles.layout or roles.layout in NAMED, "a layout that this howsure has")
        if long:
            require(not stated and len(self.tracks) == 1, "one track in the long form")
            stated = {LONG_FORMS[long[0]]}
        require(stated == set(kind.roles) and roles.outcome, "the roles of its kind")
        require(not roles.lower or roles.level, "a level for its interval")
        probabilities = Ability.PROBABILITIES in kind.abilities
        require(len(roles.scales) <= probabilities, "one scale, for probabilities only")
        require(not (roles.joint and probabilities), "a joint level for numbers only")
        require(len(set(roles.names("by"))) == len(roles.names("by")), "each of by once")
        require(len(set(self.labels)) == len(self.labels), "each label once")
        require(bool(self.labels) == ("classes" in stated), "labels for classes only")
        require(not roles.ordered or self.labels, "an order for classes only")
        require(bool(self.levels) == ("quantiles" in stated), "levels for quantiles only")
        rounded = sorted({round(level, LEVEL_DECIMALS) for level in self.levels})
        require(rounded == self.levels, f"rising levels of {LEVEL_DECIMALS} decimals")

    def _check_axes(self) -> None:
        """Refuse axes that do not lay the outputs out as an array, each in one place."""
        size = math.prod(axis.size for axis in self.axes)
        require(not self.axes or size == len(self.tracks), "axes that hold its outputs")
        names = {axis.name for axis in self.axes if axis.name}
        require(not names or len(names) == len(self.axes), "each axis once")
        for axis in self.axes:
            if axis.labels:
                distinct = len(set(axis.labels))
                require(distinct == len(axis.labels) == axis.size, "each label of an axis once")

    def _check_tracks(self, roles: Roles) -> None:
        """Refuse tracks that lack their kind's columns, or that cannot be told apart."""
        kind, tracks = KINDS[self.kind], self.tracks
        sizes = {"classes": len(self.labels), "quantiles": len(self.levels)}
        for track in tracks:
            require(track.columns.keys() == set(kind.roles), "the columns of its kind")
            for role, names in track.columns.items():
                size = sizes.get(role, len(names) if ROLES[role].columns == "block" else 1)
                require(
                    len(names) == size >= ROLES[role].fewest,
                    f"the right number of columns for {role}",
                )
            require(len(track.outcome) in (1, len(self.labels)), "one outcome, or one a class")
            require(track.output in (None, track.outcome[0]), "outputs named by their outcomes")
        leading = [name for track in tracks for name in track.columns[kind.roles[0]]]
        require(len(set(leading)) == len(leading), "each forecast column once")
        require(not roles.classes or len(tracks) == 1, "one track of classes")
        keys = {(track.model, track.output) for track in tracks}
        models, outputs = {track.model for track in tracks}, {track.output for track in tracks}
        require(len(keys) == len(tracks), "one track for each model and output")
        for names_in_use in (models, outputs):
            require(None not in names_in_use or len(names_in_use) == 1, "named tracks")
        require(not roles.model or models == {None}, "its models side by side or in a column")


def _check_features(features: tuple[Feature, ...], roles: Roles) -> None:
    """Refuse saved features that repeat, are too many, or do not agree with the roles.

    Features are columns that were known when the forecast was made: those that the user named, and
    perhaps those that define groups.
    """
    require(len({feature.column for feature in features}) == len(features), "each feature once")
    named = [feature for feature in features if feature.role == "features"]
    require(bool(named) == bool(roles.features) and len(named) <= MAX_FEATURES, "its features")
    for feature in features:
        if feature.role == "by":
            is_group = feature.sort == "label" and feature.column in roles.names("by")
            require(is_group, "only the columns of by as groups")
