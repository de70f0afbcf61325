"""The saved format of a repair. docs/format.md says what it promises.

Every field is spelled out in a *record*, so that no change to the classes in memory can change the
format unnoticed. A record's `of` makes it from the object in memory, and its other method makes
that object again, raising ValueError through `require` where a file's contents do not agree.

A *repair* is a fitted correction of a forecast's stated uncertainty, and its *story* reports what
the fit found. A *schema* describes a table's forecasts; its *roles* say which column holds what,
and `by` names those that define groups. A *track* is one forecaster's columns for one output, and
its *limits* are a floor and a ceiling that no outcome can pass. A *part* is one forecaster's repair
for one group, or for all its rows *pooled*. A *step* is a fitted method. One that `learns` makes
conformity scores depend on its fit. If it also `refits`, it is fitted again on all rows, and the
fit without the calibration rows is kept as its `conformal_step`. A *band* record has the conformal
thresholds of one *base*, an interval that they widen. *Joint* intervals hold all of a row's outputs
at once. A *lone quantile* is a forecast of one quantile only. `familiar` tests whether a new row is
like the fitted ones, and a `reach` widens one that lies beyond their range.
"""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, ValidationError, model_validator

from howsure.common.files import PathLike
from howsure.common.limits import LARGEST
from howsure.data.columns.features import label_columns
from howsure.data.schema import Limits, Schema
from howsure.errors import InputError, require
from howsure.forecasts.base import Ability
from howsure.maths.novelty.model import Novelty
from howsure.maths.novelty.reach import Reach
from howsure.repairs.conformal.bands import ConformalThresholds
from howsure.repairs.conformal.joint import JointThresholds
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.numbers.base import NumberMethod
from howsure.repairs.methods.registry import methods_for
from howsure.repairs.model import OutputRepair, Part, RepairModel, has_thresholds
from howsure.repairs.novelty import NoveltyTest
from howsure.repairs.saved.checksum import checksum
from howsure.repairs.saved.parameters import Parameter, as_json, fields_of, moderate, restored
from howsure.repairs.saved.schema_record import SchemaRecord
from howsure.repairs.saved.story_record import StoryRecord
from howsure.repairs.story import Story
from howsure.validation.documents import (
    Record,
    SavedDependence,
    SavedFile,
    SavedThresholds,
    ThresholdRunsRecord,
    later,
    load_document,
    save_document,
)

_NEWEST = 3


class _StepRecord(Record):
    """A fitted method. Its `parameters` are the fields of the class that has this `name`.

    Each is a number, a list, a list of rows, a record of those, or another step. The classes are
    listed in `repairs/methods/registry.py`, and each gives its formula.
    """

    method: str
    parameters: dict[str, "Parameter | _StepRecord"]

    @classmethod
    def of(cls, step: Method) -> Self:
        """The method's name and parameters. A parameter that is itself a step is nested."""
        parameters = {
            name: cls.of(value) if isinstance(value, Method) else as_json(value)
            for name, value in fields_of(step).items()
        }
        return cls(method=step.name, parameters=parameters)

    def step(self, schema: Schema) -> Method:
        """The fitted method again, checked so that a damaged file fails as it is loaded."""
        methods = methods_for(schema.forecast_type)
        require(self.method in methods, f"a method that this howsure has: {', '.join(methods)}")
        given = {
            name: value.step(schema) if isinstance(value, _StepRecord) else value
            for name, value in self.parameters.items()
        }
        step = restored(methods[self.method], given, self.method)
        step.check(schema)
        return step


# In a group's part, it stands for the pooled part's step, which may be too large to repeat.
_SHARED = _StepRecord(method="pooled", parameters={})


class _BandRecord(Record):
    """One base's tables of thresholds: for an interval, an upper bound and a lower bound.

    The step's `band` gives each row a lower end, an upper end and a unit. A threshold t gives the
    interval from lower − t × unit to upper + t × unit, clipped to the limits. A side's table
    exceeds `both` only where it was raised to reach a limit, and the raised value serves only the
    ends that it takes there.

    A step's `bases` are the median alone, or each interval that the forecast states, or one
    interval at each of the `USUAL_LEVELS` and at the fit's level.
    """

    both: ThresholdRunsRecord
    upper: ThresholdRunsRecord
    lower: ThresholdRunsRecord

    @classmethod
    def of(cls, thresholds: ConformalThresholds, saved_format: int) -> Self:
        both, upper, lower = (ThresholdRunsRecord.of(t, saved_format >= 3) for t in thresholds)
        return cls(both=both, upper=upper, lower=lower)

    def thresholds(self, floor: bool, ceiling: bool) -> ConformalThresholds:
        """The conformal thresholds again: for an interval, an upper bound and a lower bound.

        A score of minus infinity is refused, unless a floor or a ceiling holds the outcome on that
        side whatever the band.
        """
        require(self.both.n == self.upper.n == self.lower.n, "the same n for every side")
        tables = ConformalThresholds(self.both.table(), self.upper.table(), self.lower.table())
        for table, limited in zip(tables, (False, floor, ceiling), strict=True):
            require(limited or (table.scores > -np.inf).all(), "no threshold of minus infinity")
        return tables


class _SetsRecord(Record):
    """A table of thresholds for each rule of `repairs/conformal/sets.py`, which has the scores."""

    smallest: SavedThresholds
    adaptive: SavedThresholds
    per_class: list[SavedThresholds]

    def thresholds(self, classes: int) -> SetThresholds:
        """The thresholds of sets of classes, which must be probabilities or their negatives.

        The conformity score of `smallest` and `per_class` sets is minus a class's probability. That
        of `adaptive` sets is a cumulative probability.
        """
        require(len(self.per_class) == classes, "thresholds for each class")
        probabilities = [-table.scores for table in (self.smallest, *self.per_class)]
        scores = np.concatenate([*probabilities, self.adaptive.scores])
        require(((scores >= 0) & (scores <= 1 + 1e-9)).all(), "thresholds of sets within 0 and ±1")
        return SetThresholds(self.smallest, self.adaptive, tuple(self.per_class))


class _OutputRecord(Record):
    """The fields of an `OutputRepair`.

    `conformal_step` is null where `step` gives the sets and intervals too. `sets` is for classes,
    and `bands` for numbers, with the widest base first. In a group's part, the method "pooled"
    stands for the pooled part's step.
    """

    step: _StepRecord
    conformal_step: _StepRecord | None
    sets: _SetsRecord | None
    bands: list[_BandRecord]
    shortfall_factor: Annotated[float, Field(gt=0, le=LARGEST)] | None = later(None)

    @classmethod
    def of(cls, repair: OutputRepair, pooled: OutputRepair | None, saved_format: int) -> Self:
        """One output's record. A step that a group shares with `pooled` is saved once."""
        shared = pooled is not None and pooled.step is repair.step
        sets = conformal_step = None
        if repair.conformal_step is not repair.step:
            conformal_step = _StepRecord.of(repair.conformal_step)
        if repair.sets:
            smallest, adaptive, per_class = repair.sets
            sets = _SetsRecord(smallest=smallest, adaptive=adaptive, per_class=list(per_class))
        return cls(
            step=_SHARED if shared else _StepRecord.of(repair.step),
            conformal_step=conformal_step,
            sets=sets,
            bands=[_BandRecord.of(thresholds, saved_format) for thresholds in repair.bands],
            shortfall_factor=repair.shortfall_factor,
        )

    def repair(self, schema: Schema, limits: Limits, pooled: OutputRepair | None) -> OutputRepair:
        """One output's repair again, if it has just the steps and thresholds that it needs."""
        step = pooled.step if pooled and self.step == _SHARED else self.step.step(schema)
        conformal_step = step if self.conformal_step is None else self.conformal_step.step(schema)
        needs_second_step = has_thresholds(schema) and step.learns and step.refits
        require(
            (conformal_step is not step) == needs_second_step
            and type(conformal_step) is type(step),
            "a conformal_step, of the same method, just where that method needs one",
        )
        require((self.sets is not None) == schema.can(Ability.CLASSES), "sets for classes only")
        bases = len(step.bases(schema.spec)) if isinstance(step, NumberMethod) else 0
        require(len(self.bands) == bases, f"{bases} bands for each output")
        sets = self.sets.thresholds(len(schema.spec.labels)) if self.sets else None
        has_floor, has_ceiling = limits.floor > -np.inf, limits.ceiling < np.inf
        bands = tuple(band.thresholds(has_floor, has_ceiling) for band in self.bands)
        has_factor = self.shortfall_factor is not None
        require(
            has_factor == bool(schema.roles.shortfall), "a shortfall_factor just with that role"
        )
        return OutputRepair(step, conformal_step, sets, bands, self.shortfall_factor)


class _JointRecord(Record):
    """One base's joint band: an output's threshold is the joint one × its scale − its offset."""

    offsets: list[float]
    scales: list[float]
    thresholds: _BandRecord

    def joint(self, outputs: int) -> JointThresholds:
        """The joint thresholds again, if each output has an offset and a positive scale."""
        require(len(self.offsets) == len(self.scales) == outputs, "a joint scale for each output")
        require(min(self.scales) > 0 and min(self.offsets) >= 0, "positive joint scales")
        require(moderate(self.scales + self.offsets), "joint scales within 1e200")
        thresholds = self.thresholds.thresholds(floor=True, ceiling=True)
        return JointThresholds(np.array(self.offsets), np.array(self.scales), thresholds)


class _PartRecord(Record):
    """The fields of a `Part`. `group` has its value in each `by` column, and is null if pooled.

    `joint` has an entry for each base of the output that has the most, and every other output uses
    its nearest.
    """

    model: str | None
    group: list[str | None] | None
    outputs: list[_OutputRecord]
    joint: list[_JointRecord]
    dependence: SavedDependence | None

    @classmethod
    def of(cls, part: Part, pooled: Part | None, saved_format: int) -> Self:
        """A part's record. For a group, `pooled` is the part whose steps it may share."""
        return cls(
            model=part.model,
            group=None if part.group is None else list(part.group),
            outputs=[
                _OutputRecord.of(repair, pooled.outputs[index] if pooled else None, saved_format)
                for index, repair in enumerate(part.outputs)
            ],
            joint=[
                _JointRecord(
                    offsets=joint.offsets.tolist(),
                    scales=joint.scales.tolist(),
                    thresholds=_BandRecord.of(joint.thresholds, saved_format),
                )
                for joint in part.joint
            ],
            dependence=part.dependence,
        )

    def part(self, schema: Schema, pooled: Part | None) -> Part:
        """The part again, if its model, group and outputs agree with the schema."""
        named = bool(schema.roles.model) or schema.tracks[0].model is not None
        require((self.model is not None) == named, "a model in its parts just where it has several")
        tracks = schema.tracks_of(self.model)
        require(0 < len(self.outputs) == len(tracks), "each output of a known model in each part")
        by = len(schema.roles.names("by"))
        require(self.group is None or 0 < len(self.group) == by, "a group's value for each of by")
        outputs = tuple(
            record.repair(
                schema,
                schema.tracks[tracks[index]].limits,
                pooled.outputs[index] if pooled else None,
            )
            for index, record in enumerate(self.outputs)
        )
        bases = max(len(output.bands) for output in self.outputs) if len(tracks) > 1 else 0
        require(len(self.joint) == bases, f"{bases} joint bands in each part")
        if self.dependence is not None:
            fits = bases and self.dependence.ranks.shape[1] == len(tracks)
            require(fits, "a column of dependence for each of several numbers")
        joint = tuple(record.joint(len(tracks)) for record in self.joint)
        group = None if self.group is None else tuple(self.group)
        return Part(self.model, group, outputs, joint, self.dependence)


class FamiliarRecord(Record):
    """The fields of a `Novelty` model, and the sorted `scores` of the rows that calibrated it."""

    novelty: dict[str, Parameter]
    scores: SavedThresholds

    @classmethod
    def of(cls, test: NoveltyTest) -> Self:
        return cls(novelty=as_json(test.novelty), scores=test.scores)

    def familiar(self, schema: Schema) -> NoveltyTest:
        """The test of whether a new row is like the fitted ones, checked against the features."""
        novelty = restored(Novelty, self.novelty, "novelty")
        novelty.check(label_columns(schema.features))
        return NoveltyTest(novelty, self.scores)


class RepairDocument(SavedFile):
    """The whole file.

    - `story` is what `fit` reported, and has no effect on results.
    - `parts` has a pooled part for each model, and one for each group with a repair of its own.
    - `familiar` is there only with features.
    - `lone_quantile` is true where the repair gives only the bound that the forecast's one quantile
      states. Without it, such a repair gives intervals.
    - `reach` has a `Reach` for each pooled part: the `low` and `high` of each feature that is a
      number or a length of time, and for each output the `slopes`, the size of the forecast's
      change between those. Without it, no row is widened.
    - `checksum` is that of `checksum.py`. If it is null or absent the check is skipped, so that
      another program can write the file.
    """

    howsure: Literal["repair"] = "repair"
    format: int = Field(default=_NEWEST, ge=1)
    forecast: SchemaRecord
    story: StoryRecord
    parts: list[_PartRecord] = Field(min_length=1)
    familiar: FamiliarRecord | None = later(None)
    lone_quantile: bool = later(False)
    reach: list[dict[str, Parameter]] | None = later(None)
    checksum: int | None = None

    _fitted: RepairModel = PrivateAttr()

    @classmethod
    def of(cls, fitted: RepairModel, story: Story) -> Self:
        """The saved form of a repair, in the oldest format that holds it, for older versions.

        Where the labels of features are kept as hashes, the story loses the conditions on features
        that would spell them out.
        """
        pooled = {part.model: part for part in fitted.pooled}
        if fitted.hashes_labels:
            story = story.without_slice_conditions()
        try:
            saved_format, story_record = _format_of(fitted), StoryRecord.of(story)
            if saved_format < 3:
                story_record = story_record.in_old_format() or story_record
            saved_format = max(saved_format, story_record.format)
            return cls(
                format=saved_format,
                forecast=SchemaRecord.of(fitted.schema),
                story=story_record,
                parts=[
                    _PartRecord.of(
                        part, None if part.group is None else pooled[part.model], saved_format
                    )
                    for part in fitted.parts
                ],
                familiar=FamiliarRecord.of(fitted.familiar) if fitted.familiar else None,
                lone_quantile=fitted.lone_quantile is not None,
                reach=[as_json(reach) for reach in fitted.reach] or None,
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
        """Build the repair on loading, and refuse a file whose pieces or checksum disagree."""
        schema = self.forecast.resolved()
        require(bool(self.familiar) == bool(schema.features), "familiar just with features")
        parts: list[Part] = []
        pooled: dict[str | None, Part] = {}
        for record in self.parts:
            parts.append(record.part(schema, pooled.get(record.model)))
            if record.group is None:
                pooled[record.model] = parts[-1]
        familiar = self.familiar.familiar(schema) if self.familiar else None
        lone = LoneQuantile.of(schema.spec) if self.lone_quantile else None
        require(bool(lone) == self.lone_quantile, "lone_quantile only with one quantile")
        fitted = RepairModel(schema, tuple(parts), familiar, lone, self._reach(schema, [*pooled]))
        oldest = max(_format_of(fitted), self.story.format)
        require(self.format >= oldest, "a format that has its roles, kind and methods")
        require(len(fitted.by_key) == len(fitted.parts), "one part for each model and group")
        models = {part.model for part in fitted.parts}
        models |= {track.model for track in schema.tracks if track.model is not None}
        require(len(fitted.pooled) == len(models), "a pooled part for each model")
        described = {account.model for account in self.story.accounts}
        require(described == models, "the same models in its story and its parts")
        require(self.checksum in (None, checksum(fitted)), "the numbers that it was saved with")
        self._fitted = fitted
        return self

    def _reach(self, schema: Schema, models: list[str | None]) -> tuple[Reach, ...]:
        """Each model's `Reach` again: the fitted range of its numeric features, and its slopes."""
        if self.reach is None:
            return ()
        numbers = len(schema.feature_layout.numbers)
        require(numbers and schema.can(Ability.NUMBER), "a reach only with numeric features")
        require(len(self.reach) == len(models), "a reach for each model")
        by_model = tuple(restored(Reach, record, "reach") for record in self.reach)
        for reach, model in zip(by_model, models, strict=True):
            reach.check(len(schema.tracks_of(model)), numbers)
        return by_model


def save_repair(path: PathLike, fitted: RepairModel, story: Story) -> None:
    save_document(path, RepairDocument.of(fitted, story))


def load_repair(path: PathLike) -> tuple[RepairModel, Story]:
    document = load_document(path, RepairDocument, "repair")
    return document.fitted, document.story.story()


def _format_of(fitted: RepairModel) -> int:
    """The oldest format that has all that the repair uses."""
    if fitted.lone_quantile or fitted.reach:
        return 3
    schema = fitted.schema
    methods = (repair.saved_format for part in fitted.parts for repair in part.outputs)
    features = (feature.format for feature in schema.features)
    return max(schema.forecast_type.format, schema.roles.format, *methods, *features)
