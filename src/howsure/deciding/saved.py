"""The saved JSON of a rule, which docs/decide.md describes.

A rule has a `Promise`, and a `Decision` (a threshold, or none) for each model, output and group. A
`Record` is a strictly validated part of a file, with the same fields as the object that it stores.

A *schema* describes a table's forecasts; its *roles* say which column holds what. A *track* is one
forecaster's columns for one output.
"""

from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from howsure.common.files import PathLike
from howsure.deciding.model import Decision, RuleModel
from howsure.deciding.promise import Goal, Measure, Promise
from howsure.errors import require
from howsure.repairs.saved.schema_record import SchemaRecord
from howsure.validation.documents import (
    Record,
    SavedFile,
    crc32,
    later,
    load_document,
    save_document,
)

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
    """The whole file. `forecast` has the columns to read; `measure`, what thresholds are on."""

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
        """The file's contents for this rule, in the oldest format that holds it."""
        return cls(
            format=_format(rule),
            forecast=SchemaRecord.of(rule.schema),
            promise=_PromiseRecord(**asdict(rule.promise)),
            measure=rule.promise.measure(rule.schema),
            decisions=[_DecisionRecord(**asdict(decision)) for decision in rule.decisions],
            without_prediction=rule.without_prediction,
            checksum=_checksum(rule),
        )

    def rule(self) -> RuleModel:
        decisions = tuple(Decision(**dict(record)) for record in self.decisions)
        promise = Promise(**dict(self.promise))
        return RuleModel(self.forecast.resolved(), promise, decisions, self.without_prediction)

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a file whose parts contradict each other, or whose numbers were changed."""
        rule = self.rule()
        rule.promise.check(rule.schema)
        require(self.measure == rule.promise.measure(rule.schema), "the measure of its forecast")
        keys = {(decision.model, decision.output, decision.group) for decision in rule.decisions}
        require(len(keys) == len(rule.decisions), "one decision for each model, output and group")
        by_columns = len(rule.schema.roles.names("by"))
        require(
            all(len(group) == by_columns for *_, group in keys), "a group's value for each of by"
        )
        observed = [decision.observed for decision in rule.acting]
        require(None not in observed, "what it observed")
        require(self.without_prediction is None or rule.schema.roles.prediction, "a prediction")
        require(self.checksum == _checksum(rule), "the numbers that it was saved with")
        return self


def save_rule(path: PathLike, rule: RuleModel) -> None:
    save_document(path, RuleDocument.of(rule))


def load_rule(path: PathLike) -> RuleModel:
    return load_document(path, RuleDocument, "rule").rule()


def _format(rule: RuleModel) -> int:
    """The oldest format that can hold this rule, so that older versions can load it if possible."""
    if rule.without_prediction is not None or rule.schema.roles.format >= 3:
        return 3
    return 2 if rule.schema.roles.axes else 1


def _checksum(rule: RuleModel) -> int:
    """The CRC-32 of all that bears on a decision, so that an edited threshold is refused.

    The order is part of the format. Settings that were added later count only where they are used.
    """
    promise, roles = rule.promise, rule.schema.roles
    numbers = [promise.target, promise.assurance, promise.within, promise.either_side]
    numbers += [roles.percent, roles.logits]
    numbers += [decision.threshold for decision in rule.decisions]
    numbers += [number for track in rule.schema.tracks for number in track.numbers.values()]
    if roles.odds or roles.out_of:
        numbers += [roles.odds, roles.out_of]
    if roles.log_prob:
        numbers.append(roles.log_prob)
    if rule.without_prediction is not None:
        numbers.append(rule.without_prediction)
    return crc32([promise.goal, [-1.0 if number is None else number for number in numbers]])
