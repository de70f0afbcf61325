"""What an estimate needs of a rule: on which rows it acts, and in which of those it is wrong.

A schema describes a table's columns, and has a *track* for each forecaster and output.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.deciding.apply import act_or_abstain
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
# What a rule must share with the estimate. With anything else, its thresholds would mean another.
_SHARED = ("model", "by", "prediction", "positive", *PLAIN_SCALE)
_ABOUT_ITS_OWN_ROWS = ("where", "truth", "on")


def with_roles_of(rule: RuleModel, arguments: dict[str, Any]) -> dict[str, Any]:
    """The rule fills in the roles that were left out: all, unless a forecast is named."""
    stated = {name: value for name, value in arguments.items() if value is not None}
    roles = rule.schema.roles.given()
    if stated.keys() & {*FORECAST_ROLES, *LONG_ROLES}:
        roles = {name: value for name, value in roles.items() if name in _SHARED}
    return {name: x for name, x in roles.items() if name not in _ABOUT_ITS_OWN_ROWS} | stated


def applied_rule(rule: RuleModel, schema: Schema) -> AppliedRule:
    """`schema` is the estimate's. A rule that was made for other forecasts is refused."""
    theirs, ours = rule.schema, schema
    differing = [flag(role) for role in _SHARED if _setting(theirs, role) != _setting(ours, role)]
    if _forecasts(theirs) != _forecasts(ours):
        differing.insert(0, "forecast")
    if differing:
        raise InputError(
            f"The rule was made with another {differing[0]}. Its roles: "
            f"{' '.join(theirs.roles.flags())}. Give the same here."
        )
    promise = rule.promise
    target = RuleTarget(_METRICS[promise.goal], promise.target, promise.goal == "max_error")
    return AppliedRule(target, partial(_rule_rows, replace(rule, schema=schema)))


def _setting(schema: Schema, name: str) -> object:
    return getattr(schema.roles, name) or None


def _forecasts(schema: Schema) -> object:
    tracks = [(track.model, track.output, track.columns) for track in schema.tracks]
    return schema.kind, schema.spec.labels, schema.spec.levels, tracks


def _rule_rows(rule: RuleModel, cases: Cases) -> list[RuleRows]:
    """For each track. A row with no outcome is neither right nor wrong."""
    promise, by_track = rule.promise, []
    for track, column in enumerate(act_or_abstain(rule, cases)):
        acts, forecast, outcome = column.to_numpy(), cases.forecasts[track], cases.outcomes[track]
        scored = forecast.present & ~np.isnan(outcome)
        wrong = np.zeros(len(cases), dtype=bool)
        if scored.any():
            wrong[scored] = promise.is_wrong(forecast[scored], outcome[scored])
        right = scored & ~wrong  # for precision and recall: the event happened
        numerator = acts & (wrong if promise.goal == "max_error" else right)
        denominator = right if promise.is_recall else acts
        by_track.append(RuleRows(_METRICS[promise.goal], acts, numerator, denominator))
    return by_track
