"""The saved JSON of a rule. docs/format.md says what it promises.

A rule says on which rows to act. It either keeps a `Promise`, a target for its error rate,
precision or recall, or minimises the `Costs` of misses, false alarms and reviews. It has a
*decision* (thresholds, or none) for each model, output and group; with `each_side`, one for "yes"
predictions and one for "no". Its `novelty` test, saved as `familiar`, keeps it from acting on rows
with unusual features.

A `Record` is a strictly validated part of a file, with the same fields as the object that it
stores. `later` marks a field that a later format added, which is left out where unused. `require`
raises ValueError, naming what the file should have had. A *schema* describes a table's forecasts,
and its *roles* say which column holds what, and on what scale. A *track* is one forecaster's
columns for one output.
"""

from dataclasses import asdict, astuple
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from howsure.common.files import PathLike
from howsure.common.text import Key
from howsure.deciding.costs.model import (
    LEAST_COST,
    MOST_COST,
    AnyRule,
    CostDecision,
    CostRule,
    Costs,
)
from howsure.deciding.model import Decision, DecisionScope, RuleModel, Side
from howsure.deciding.promise import Goal, Measure, Promise
from howsure.errors import require
from howsure.repairs.saved.document import FamiliarRecord
from howsure.repairs.saved.parameters import numbers_of
from howsure.repairs.saved.schema_record import SchemaRecord
from howsure.repairs.saved.story_record import MetricRecord
from howsure.stats.estimates import Metric
from howsure.validation.documents import (
    Number,
    Record,
    SavedFile,
    crc32,
    later,
    load_document,
    save_document,
)

_Share = Annotated[float, Field(ge=0, le=1)]
_Cost = Annotated[float, Field(ge=LEAST_COST, le=MOST_COST)]


class _PromiseRecord(Record):
    goal: Goal
    target: float = Field(gt=0, lt=1)
    assurance: float = Field(ge=0.5, lt=1)
    within: float | None = Field(ge=0)
    either_side: bool
    each_side: bool = later(False)


class _DecisionRecord(Record):
    model: str | None
    output: str | None
    group: tuple[str | None, ...]
    rows: int = Field(ge=0)
    side: Side | None = later(None)
    effective_rows: int = Field(ge=0)
    threshold: float | None
    share: _Share
    observed: _Share | None
    best: _Share | None
    rows_needed: int | None


class _CostsRecord(Record):
    miss: _Cost
    false_alarm: _Cost
    review: _Cost | None


class _CostDecisionRecord(Record):
    model: str | None
    output: str | None
    group: tuple[str | None, ...]
    rows: int = Field(ge=0)
    threshold: Number | None
    no_below: Number | None
    yes_share: _Share
    no_share: _Share
    cost: MetricRecord | None
    always_yes: MetricRecord | None
    always_no: MetricRecord | None
    saving: MetricRecord | None

    @classmethod
    def of(cls, decision: CostDecision) -> Self:
        return cls.model_validate(
            {name: x for name, x in asdict(decision).items() if name != "side"}
        )

    def decision(self) -> CostDecision:
        """The stored decision, which must have all its thresholds and mean costs, or none.

        It calls "yes" from `threshold` up and "no" under `no_below`, so those must be in order.
        """
        fields: dict[str, Any] = {
            name: Metric(**dict(value)) if isinstance(value, MetricRecord) else value
            for name, value in self
        }
        figures = (self.cost, self.always_yes, self.always_no, self.saving)
        are_missing = {value is None for value in (self.threshold, self.no_below, *figures)}
        require(len(are_missing) == 1, "both thresholds and their costs, or none")
        require(0 <= (self.no_below or 0) <= (self.threshold or 0), "its thresholds in order")
        return CostDecision(**fields)


class RuleDocument(SavedFile):
    """The whole file. `forecast` has the columns to read; `measure`, what thresholds are on.

    It has a `promise` and its `decisions`, or else `costs` and `cost_decisions`. `familiar` is the
    test of novelty, as a repair saves it.

    Their fields are those of `Promise`, `Decision`, `Costs` and `CostDecision`.
    `without_prediction` counts the past rows that had a forecast and no predicted label.
    """

    howsure: Literal["rule"] = "rule"
    format: int = Field(default=3, ge=1)
    forecast: SchemaRecord
    promise: _PromiseRecord | None = later(None)
    costs: _CostsRecord | None = later(None)
    measure: Measure
    decisions: list[_DecisionRecord] = later([])
    cost_decisions: list[_CostDecisionRecord] = later([])
    without_prediction: Annotated[int, Field(ge=0)] | None = later(None)
    familiar: FamiliarRecord | None = later(None)
    checksum: int

    @classmethod
    def of(cls, rule: AnyRule) -> Self:
        """The file's contents for this rule, in the oldest format that holds it."""
        aim: dict[str, Any] = {}
        if isinstance(rule, CostRule):
            aim["costs"] = _CostsRecord(**asdict(rule.costs))
            aim["cost_decisions"] = [_CostDecisionRecord.of(entry) for entry in rule.decisions]
        else:
            aim["promise"] = _PromiseRecord(**asdict(rule.promise))
            aim["decisions"] = [_DecisionRecord(**asdict(entry)) for entry in rule.decisions]
        return cls(
            format=_format(rule),
            forecast=SchemaRecord.of(rule.schema),
            measure=rule.measure,
            without_prediction=rule.without_prediction,
            familiar=FamiliarRecord.of(rule.novelty) if rule.novelty else None,
            checksum=_checksum(rule),
            **aim,
        )

    def rule(self) -> AnyRule:
        """The rule that the file describes. Raises ValueError where its fields do not agree."""
        schema = self.forecast.resolved()
        require(bool(self.familiar) == bool(schema.features), "familiar just with features")
        novelty = self.familiar.familiar(schema) if self.familiar else None
        require(bool(self.promise) == bool(self.decisions), "decisions just with a promise")
        require(bool(self.costs) == bool(self.cost_decisions), "cost_decisions just with costs")
        require(bool(self.promise) != bool(self.costs), "a promise, or else costs")
        if self.costs:
            costs = Costs(**dict(self.costs))
            costs.check(schema)
            cost_decisions = tuple(record.decision() for record in self.cost_decisions)
            return CostRule(schema, costs, cost_decisions, novelty=novelty)

        assert self.promise is not None
        promise = Promise(**dict(self.promise))
        promise.check(schema)
        decisions = tuple(Decision(**dict(record)) for record in self.decisions)
        rule = RuleModel(
            schema, promise, decisions, novelty=novelty, without_prediction=self.without_prediction
        )
        require(None not in [decision.observed for decision in rule.acting], "what it observed")
        sides = ("yes", "no") if promise.each_side else (None,)
        expected = [(*_scope(first), side) for first in decisions[:: len(sides)] for side in sides]
        stated = [(*_scope(decision), decision.side) for decision in decisions]
        require(stated == expected, "a 'yes' and then a 'no' decision, just with each_side")
        return rule

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse a file whose parts contradict each other, or whose numbers were changed."""
        rule = self.rule()
        require(self.measure == rule.measure, "the measure of its forecast")
        keys = [_scope(scope) for scope, _ in rule.cutoffs()]
        require(len(set(keys)) == len(keys), "one decision for each model, output and group")
        by_columns = len(rule.schema.roles.names("by"))
        require(
            all(len(group) == by_columns for *_, group in keys), "a group's value for each of by"
        )
        require(self.without_prediction is None or rule.schema.roles.prediction, "a prediction")
        require(self.checksum == _checksum(rule), "the numbers that it was saved with")
        return self


def _scope(scope: DecisionScope) -> tuple[str | None, str | None, Key]:
    return scope.model, scope.output, scope.group


def save_rule(path: PathLike, rule: AnyRule) -> None:
    save_document(path, RuleDocument.of(rule))


def load_rule(path: PathLike) -> AnyRule:
    return load_document(path, RuleDocument, "rule").rule()


def _format(rule: AnyRule) -> int:
    """The oldest format that can hold this rule, so that older versions can load it if possible.

    Format 2 added the axes of array outputs. Format 3 added rules that state a "yes" or "no"
    call, the novelty test, predicted labels, and further roles.
    """
    if rule.makes_calls or rule.novelty or rule.without_prediction is not None:
        return 3
    if rule.schema.roles.format >= 3:
        return 3
    return 2 if rule.schema.roles.axes else 1


def _checksum(rule: AnyRule) -> int:
    """The CRC-32 of all that bears on a decision, so that an edited threshold is refused.

    That is the goal, the thresholds, the scale on which forecasts are read, any constants given in
    place of columns, and the novelty test with its features' hashed labels.

    The order is part of the format. Settings that were added later count only where they are used.
    """
    roles = rule.schema.roles
    numbers: list[float | None]
    if isinstance(rule, CostRule):
        goal, numbers = "costs", [*astuple(rule.costs)]
        numbers += [decision.no_below for decision in rule.decisions]
    else:
        promise = rule.promise
        goal = "each_side" if promise.each_side else promise.goal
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
    pieces = [goal, [-1.0 if number is None else number for number in numbers]]
    if rule.novelty:
        pieces += numbers_of(rule.novelty)
        for feature in rule.schema.features:
            pieces += [feature.salt, *feature.labels, *feature.alike]
    return crc32(pieces)
