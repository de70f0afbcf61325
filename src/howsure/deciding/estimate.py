"""What an estimate needs of a rule: on which rows it acts, and in which of those it is wrong.

A rule acts on the rows whose forecast is sure enough. Its promise is a `target` for a `goal`: the
error rate, the precision or the recall. An estimate says how that figure stands on new rows that
have no outcomes yet. A schema describes a table's columns: its roles say which column holds what,
and it has a track for each forecaster and output. `Cases` is a batch of rows.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.deciding.apply import RuleApplier
from howsure.deciding.costs.model import AnyRule, CostRule
from howsure.deciding.model import RuleModel
from howsure.errors import InputError
from howsure.estimating.compare import RuleRows
from howsure.estimating.results import RuleTarget
from howsure.estimating.run import AppliedRule
from howsure.roles import FORECAST_ROLES, LONG_ROLES, PLAIN_SCALE, flag

_METRICS = {
    "max_error": "rule_error",
    "min_precision": "rule_precision",
    "min_recall": "rule_recall",
}
# The roles and settings that a rule and an estimate must share, for its thresholds to apply.
_SHARED = ("model", "by", "prediction", "positive", *PLAIN_SCALE)
_ABOUT_ITS_OWN_ROWS = ("where", "truth", "on")


def with_roles_of(rule: AnyRule, arguments: dict[str, Any]) -> dict[str, Any]:
    """The estimate's arguments, with the roles that the user left out taken from the rule.

    If the user names a forecast, only the features and the `_SHARED` roles are taken. The filter
    and the table of outcomes that the rule was made with are never taken.
    """
    stated = {name: value for name, value in arguments.items() if value is not None}
    roles = rule.schema.roles.given()
    if stated.keys() & {*FORECAST_ROLES, *LONG_ROLES}:
        roles = {name: value for name, value in roles.items() if name in (*_SHARED, "features")}
    return {name: x for name, x in roles.items() if name not in _ABOUT_ITS_OWN_ROWS} | stated


def applied_rule(rule: AnyRule, schema: Schema) -> AppliedRule:
    """The rule as an estimate uses it: its target, and a function that marks the rows it acts on.

    `schema` is the estimate's. A rule that was made for other forecasts, groups or features is
    refused. So is one with no single target: made from costs, or for "yes" and "no" calls apart.
    """
    if isinstance(rule, CostRule) or rule.promise.each_side:
        raise InputError(
            "--rule takes a rule with one promise for all its calls, and this was made with "
            "--cost or --each-side. Leave --rule out, or decide with --either-side."
        )
    theirs, ours = rule.schema, schema
    differing = [flag(role) for role in _SHARED if _setting(theirs, role) != _setting(ours, role)]
    if _forecasts(theirs) != _forecasts(ours):
        differing.insert(0, "forecast")
    if not _features(theirs) <= _features(ours):
        differing.append("set of --features")
    if differing:
        raise InputError(
            f"The rule was made with another {differing[0]}. Its roles: "
            f"{' '.join(theirs.roles.flags())}. Give the same here."
        )
    promise = rule.promise
    target = RuleTarget(_METRICS[promise.goal], promise.target, promise.goal == "max_error")
    return AppliedRule(target, partial(_rule_rows, rule))


def _setting(schema: Schema, name: str) -> object:
    return getattr(schema.roles, name) or None


def _features(schema: Schema) -> set[tuple[str, str]]:
    return {(feature.key, feature.sort) for feature in schema.features}


def _forecasts(schema: Schema) -> object:
    tracks = [(track.model, track.output, track.columns) for track in schema.tracks]
    return schema.kind, schema.spec.labels, schema.spec.levels, tracks


def _rule_rows(rule: RuleModel, cases: Cases) -> list[RuleRows]:
    """For each track: the rows that the rule acts on, and masks whose ratio of sums is its goal.

    The error rate is the wrong rows among those acted on, and the precision the right ones. The
    recall is the rows acted on among those in which the event happened. A row with no outcome is
    neither right nor wrong.
    """
    promise, by_track = rule.promise, []
    # Its test of novelty reads its own features, and codes their labels as it did when it was made.
    cases = replace(cases, schema=replace(cases.schema, features=rule.schema.features))
    for track, acts in enumerate(RuleApplier(rule).answers(cases).acts):
        forecast, outcome = cases.forecasts[track], cases.outcomes[track]
        scored = forecast.present & ~np.isnan(outcome)
        wrong = np.zeros(len(cases), dtype=bool)
        if scored.any():
            wrong[scored] = promise.is_wrong(forecast[scored], outcome[scored])
        right = scored & ~wrong  # for precision and recall: the event happened
        numerator = acts & (wrong if promise.goal == "max_error" else right)
        denominator = right if promise.is_recall else acts
        by_track.append(RuleRows(_METRICS[promise.goal], acts, numerator, denominator))
    return by_track
