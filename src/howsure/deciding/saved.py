"""The saved format of a rule. docs/decide.md describes it."""

import zlib
from dataclasses import asdict
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from howsure.common.files import PathLike
from howsure.deciding.model import Decision, RuleModel
from howsure.deciding.promise import Goal, Measure, Promise
from howsure.errors import require
from howsure.repairs.saved.schema_record import SchemaRecord
from howsure.validation.documents import Record, SavedFile, later, load_document, save_document

_Share = Annotated[float, Field(ge=0, le=1)]


class _PromiseRecord(Record):
    goal: Goal
    target: float = Field(gt=0, lt=1)
    assurance: float = Field(ge=0.5, lt=1)
    within: float | None = Field(ge=0)
    either_side: bool


class _DecisionRecord(Record):
    model: str | None
    output: str | None
    group: tuple[str | None, ...]
    rows: int = Field(ge=0)
    effective_rows: int = Field(ge=0)
    threshold: float | None
    share: _Share
    observed: _Share | None
    best: _Share | None
    rows_needed: int | None


class RuleDocument(SavedFile):
    howsure: Literal["rule"] = "rule"
    format: int = Field(default=3, ge=1)
    forecast: SchemaRecord
    promise: _PromiseRecord
    measure: Measure
    decisions: list[_DecisionRecord] = Field(min_length=1)
    without_prediction: Annotated[int, Field(ge=0)] | None = later(None)
    checksum: int

    @classmethod
    def of(cls, rule: RuleModel) -> Self:
        return cls(
            format=_format(rule),
            forecast=SchemaRecord.of(rule.schema),
            promise=_PromiseRecord(**asdict(rule.promise)),
            measure=rule.promise.measure(rule.schema),
            decisions=[_DecisionRecord(**asdict(each)) for each in rule.decisions],
            without_prediction=rule.without_prediction,
            checksum=_checksum(rule),
        )

    def rule(self) -> RuleModel:
        decisions = tuple(Decision(**dict(each)) for each in self.decisions)
        promise = Promise(**dict(self.promise))
        return RuleModel(self.forecast.resolved(), promise, decisions, self.without_prediction)

    @model_validator(mode="after")
    def _check(self) -> Self:
        rule = self.rule()
        rule.promise.check(rule.schema)
        require(self.measure == rule.promise.measure(rule.schema), "the measure of its forecast")
        keys = {(each.model, each.output, each.group) for each in rule.decisions}
        require(len(keys) == len(rule.decisions), "one decision for each model, output and group")
        by = len(rule.schema.roles.names("by"))
        require(all(len(group) == by for *_, group in keys), "a group's value for each of by")
        require(all(each.observed is not None for each in rule.acting), "what it observed")
        require(self.without_prediction is None or rule.schema.roles.prediction, "a prediction")
        require(self.checksum == _checksum(rule), "the numbers that it was saved with")
        return self


def save_rule(path: PathLike, rule: RuleModel) -> None:
    save_document(path, RuleDocument.of(rule))


def load_rule(path: PathLike) -> RuleModel:
    return load_document(path, RuleDocument, "rule").rule()


def _format(rule: RuleModel) -> int:
    """The first that can hold this rule."""
    if rule.without_prediction is not None or rule.schema.roles.format >= 3:
        return 3
    return 2 if rule.schema.roles.axes else 1


def _checksum(rule: RuleModel) -> int:
    """A threshold that was edited carries no promise. The order is part of the format."""
    promise, roles = rule.promise, rule.schema.roles
    numbers = [promise.target, promise.assurance, promise.within, promise.either_side]
    numbers += [roles.percent, roles.logits, *(each.threshold for each in rule.decisions)]
    numbers += [number for track in rule.schema.tracks for number in track.numbers.values()]
    numbers += [roles.odds, roles.out_of] if roles.odds or roles.out_of else []
    if roles.log_prob:
        numbers.append(roles.log_prob)
    if rule.without_prediction is not None:
        numbers.append(rule.without_prediction)
    known = np.array([-1 if number is None else number for number in numbers], "<f8")
    return zlib.crc32((known + 0.0).astype("<f8").tobytes(), zlib.crc32(promise.goal.encode()))
