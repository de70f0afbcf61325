"""Audits of rows that are in memory, as a fit needs them.

An *audit* tests a forecast's calibration. `Cases` holds rows of forecasts and their outcomes, and
*roles* say which column holds what. *Features* are the user's extra columns, and a *slice* is the
rows that meet a condition on them. *Claims* are stated quantiles or intervals. *Joint* intervals
hold all of a row's outputs at once.
"""

from dataclasses import replace
from typing import Any

from howsure.auditing.results import Audit
from howsure.auditing.run import audit_dataset
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.forecasts.base import Ability
from howsure.tables.table import Table


def audit_cases(cases: Cases, table: Table | None = None, **roles: Any) -> Audit:
    """The audit of these rows, with these roles changed.

    With the `table` that they came from, groups and slices are audited too.
    """
    # A fit adds the groups to the features of its trees.
    features = tuple(feature for feature in cases.schema.features if feature.role != "by")
    schema = replace(cases.schema, features=features).with_roles(**roles)
    if table is None:
        schema = schema.without("by", "features")
    return audit_dataset(Dataset.of(replace(cases, schema=schema), table))


def audit_stated(cases: Cases, table: Table | None = None) -> Audit | None:
    """The audit of the forecast before its repair; None for a point forecast.

    The fit's level and `joint` describe the repair, so they are kept only if the forecast itself
    states such an interval.
    """
    schema, roles = cases.schema, cases.schema.roles
    if schema.can(Ability.PROBABILITIES):
        return audit_cases(cases, table)
    if not schema.can(Ability.CLAIMS):
        return None
    states_this_level = schema.blank().as_numbers.interval(schema.level) is not None
    level = roles.level if states_this_level else None
    return audit_cases(cases, table, level=level, joint=roles.joint and bool(roles.lower))
