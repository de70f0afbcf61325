"""The saved format of a repair. docs/format.md describes it.

Every field is spelled out here and in the two modules of records, so that no change to the classes
in memory can change the format unnoticed. A method's parameters are the fields of its step, which
the files in tests/fixtures pin.
"""

from dataclasses import fields
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, ValidationError, model_validator

from howsure.data.groups import tracks_of
from howsure.data.schema import Schema
from howsure.documents import (
    Document,
    Record,
    SavedDependence,
    SavedThresholds,
    load_document,
    save_document,
)
from howsure.errors import InputError, require
from howsure.files import PathLike
from howsure.repairs.checksum import checksum
from howsure.repairs.conformal import ConformalThresholds
from howsure.repairs.joint import Joint
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import Part, RepairModel
from howsure.repairs.outputs import ClassRepair, EventRepair, NumberRepair, OutputRepair, repair_for
from howsure.repairs.saved_schema import SchemaRecord
from howsure.repairs.saved_story import StoryRecord
from howsure.repairs.sets import SetThresholds
from howsure.repairs.story import Story

# A product of one parameter and any value in a table is then finite.
_LARGEST = 1e200


class _StepRecord(Record):
    method: str
    parameters: dict[str, float | list[float]]

    @classmethod
    def of(cls, step: Method) -> Self:
        values = {field.name: getattr(step, field.name) for field in fields(step)}
        listed = {name: np.asarray(value, np.float64).tolist() for name, value in values.items()}
        return cls(method=step.method, parameters=listed)

    def step(self, schema: Schema) -> Any:
        methods = methods_for(schema.forecast_type)
        require(self.method in methods, f"a method that this howsure has: {', '.join(methods)}")
        method, given = methods[self.method], self.parameters
        lone = {field.name: field.type is float for field in fields(method)}
        require(
            {name: not isinstance(value, list) for name, value in given.items()} == lone,
            f"the parameters of {self.method}: {', '.join(lone) or 'none'}",
        )
        require(all(_moderate(value) for value in given.values()), "parameters within ±1e200")
        step = method(**{k: v if lone[k] else np.array(v, np.float64) for k, v in given.items()})
        step.check(schema.spec)
        return step


class _MarginsRecord(Record):
    both: SavedThresholds
    upper: SavedThresholds
    lower: SavedThresholds

    @classmethod
    def of(cls, margins: ConformalThresholds) -> Self:
        return cls(both=margins.both, upper=margins.upper, lower=margins.lower)

    def margins(self, floor: bool, ceiling: bool) -> ConformalThresholds:
        """A score is minus infinity only where a limit holds the outcome whatever the band."""
        require(self.both.n == self.upper.n == self.lower.n, "the same n for every side")
        for table, limited in ((self.both, False), (self.upper, floor), (self.lower, ceiling)):
            require(limited or (table.scores > -np.inf).all(), "no threshold of minus infinity")
        return ConformalThresholds(self.both, self.upper, self.lower)


class _SetsRecord(Record):
    smallest: SavedThresholds
    adaptive: SavedThresholds
    per_class: list[SavedThresholds]

    def thresholds(self, classes: int) -> SetThresholds:
        require(len(self.per_class) == classes, "thresholds for each class")
        ranked = [-table.scores for table in (self.smallest, *self.per_class)]
        scores = np.concatenate([*ranked, self.adaptive.scores])
        require(((scores >= 0) & (scores <= 1 + 1e-9)).all(), "thresholds of sets within 0 and ±1")
        return SetThresholds(self.smallest, self.adaptive, tuple(self.per_class))


class _OutputRecord(Record):
    step: _StepRecord
    conformal_step: _StepRecord | None
    sets: _SetsRecord | None
    bands: list[_MarginsRecord]

    @classmethod
    def of(cls, repair: OutputRepair) -> Self:
        sets = None
        if isinstance(repair, ClassRepair):
            smallest, adaptive, per_class = repair.thresholds
            sets = _SetsRecord(smallest=smallest, adaptive=adaptive, per_class=list(per_class))
        margins = repair.margins if isinstance(repair, NumberRepair) else ()
        return cls(
            step=_StepRecord.of(repair.step),
            conformal_step=None if repair.early is repair.step else _StepRecord.of(repair.early),
            sets=sets,
            bands=[_MarginsRecord.of(each) for each in margins],
        )

    def repair(self, schema: Schema, limited: tuple[bool, bool]) -> OutputRepair:
        family, step = repair_for(schema.forecast_type), self.step.step(schema)
        early = step if self.conformal_step is None else self.conformal_step.step(schema)
        require(
            (early is not step) == (family.conformal and step.learns) and type(early) is type(step),
            "a conformal_step, of the same method, just where that method needs one",
        )
        require((self.sets is not None) == (family is ClassRepair), "sets for classes only")
        bases = len(step.bases(schema.spec)) if family is NumberRepair else 0
        require(len(self.bands) == bases, f"{bases} bands for each output")
        if self.sets is not None:
            return ClassRepair(step, early, self.sets.thresholds(len(schema.spec.labels)))
        if self.bands:
            return NumberRepair(step, early, tuple(each.margins(*limited) for each in self.bands))
        return EventRepair(step)


class _JointRecord(Record):
    offsets: list[float]
    scales: list[float]
    thresholds: _MarginsRecord

    def joint(self, outputs: int) -> Joint:
        require(len(self.offsets) == len(self.scales) == outputs, "a joint scale for each output")
        require(min(self.scales) > 0 and min(self.offsets) >= 0, "positive joint scales")
        require(_moderate(self.scales + self.offsets), "joint scales within 1e200")
        margins = self.thresholds.margins(floor=True, ceiling=True)
        return Joint(np.array(self.offsets), np.array(self.scales), margins)


class _PartRecord(Record):
    model: str | None
    group: list[str | None] | None
    outputs: list[_OutputRecord]
    joint: list[_JointRecord]
    dependence: SavedDependence | None

    @classmethod
    def of(cls, part: Part) -> Self:
        return cls(
            model=part.model,
            group=None if part.group is None else list(part.group),
            outputs=[_OutputRecord.of(repair) for repair in part.outputs],
            joint=[
                _JointRecord(
                    offsets=joint.offsets.tolist(),
                    scales=joint.scales.tolist(),
                    thresholds=_MarginsRecord.of(joint.margins),
                )
                for joint in part.joint
            ],
            dependence=part.dependence,
        )

    def part(self, empty: RepairModel) -> Part:
        schema = empty.schema
        named = bool(schema.roles.model) or schema.tracks[0].model is not None
        require((self.model is not None) == named, "a model in its parts just where it has several")
        tracks = tracks_of(schema, self.model)
        require(0 < len(self.outputs) == len(tracks), "each output of a known model in each part")
        by = len(schema.roles.names("by"))
        require(self.group is None or 0 < len(self.group) == by, "a group's value for each of by")
        outputs = tuple(
            record.repair(schema, (limits.floor > -np.inf, limits.ceiling < np.inf))
            for record, limits in zip(self.outputs, (empty.limits[i] for i in tracks), strict=True)
        )
        bases = max(len(each.bands) for each in self.outputs) if len(tracks) > 1 else 0
        require(len(self.joint) == bases, f"{bases} joint bands in each part")
        if self.dependence is not None:
            fits = bases and self.dependence.ranks.shape[1] == len(tracks)
            require(fits, "a column of dependence for each of several numbers")
        joint = tuple(record.joint(len(tracks)) for record in self.joint)
        group = None if self.group is None else tuple(self.group)
        return Part(self.model, group, outputs, joint, self.dependence)


class RepairDocument(Document):
    howsure: Literal["repair"] = "repair"
    format: int = Field(default=1, ge=1)
    forecast: SchemaRecord
    story: StoryRecord
    parts: list[_PartRecord] = Field(min_length=1)
    checksum: int | None = None

    _fitted: RepairModel = PrivateAttr()

    @classmethod
    def of(cls, fitted: RepairModel, story: Story) -> Self:
        try:
            return cls(
                forecast=SchemaRecord.of(fitted.schema, fitted.limits),
                story=StoryRecord.of(story),
                parts=[_PartRecord.of(part) for part in fitted.parts],
                checksum=checksum(fitted),
            )
        except ValidationError as error:
            raise InputError(
                f"This repair could not be loaded again ({error.errors()[0]['msg']}), so it is "
                "not saved. Bring the columns to more ordinary sizes, and fit again."
            ) from None

    @property
    def fitted(self) -> RepairModel:
        return self._fitted

    @model_validator(mode="after")
    def _check(self) -> Self:
        empty = RepairModel(*self.forecast.schema_and_limits(), ())
        fitted = RepairModel(
            empty.schema, empty.limits, tuple(each.part(empty) for each in self.parts)
        )
        require(len(fitted.by_key) == len(fitted.parts), "one part for each model and group")
        models = {part.model for part in fitted.parts}
        models |= {track.model for track in empty.schema.tracks if track.model is not None}
        require(len(fitted.pooled) == len(models), "a pooled part for each model")
        told = {account.model for account in self.story.accounts}
        require(told == models, "the same models in its story and its parts")
        require(self.checksum in (None, checksum(fitted)), "the numbers that it was saved with")
        self._fitted = fitted
        return self


def save_repair(path: PathLike, fitted: RepairModel, story: Story) -> None:
    save_document(path, RepairDocument.of(fitted, story))


def load_repair(path: PathLike) -> tuple[RepairModel, Story]:
    document = load_document(path, RepairDocument, "repair")
    return document.fitted, document.story.story()


def _moderate(values: float | list[float]) -> bool:
    return bool((np.abs(values) <= _LARGEST).all())
