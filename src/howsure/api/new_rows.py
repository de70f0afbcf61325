"""The rows that a repair or a rule is asked about."""

import warnings
from collections.abc import Iterable
from typing import Any

from howsure.arrays import as_levels
from howsure.data.from_arrays import table_for
from howsure.data.resolve import open_arranged, split_options
from howsure.data.schema import Schema
from howsure.errors import HowsureWarning, InputError
from howsure.roles import ROLES
from howsure.tables.table import Table, open_table


def new_rows(schema: Schema, data: Any, keywords: dict[str, Any]) -> Table:
    roles, options = split_options(keywords)
    for role, value in roles.items():
        if value is not None and (data is not None or role not in ROLES):
            raise InputError(
                f"Its roles are known from the fit. Leave {role} out; if a column has "
                "another name now, rename it, or give the forecast as arrays and no table."
            )
    if data is not None:
        return open_arranged(data, options, schema)
    if roles.get("quantiles") is not None and roles.get("quantile_level") is not None:
        given = as_levels(roles.pop("quantile_level"), "quantile_level")
        if given.round(6).tolist() != list(schema.spec.levels):
            raise InputError(f"Give the quantiles at the fitted levels: {schema.spec.levels}.")
    needed = [
        *(r for r in schema.forecast_type.roles if r not in schema.tracks[0].numbers),
        *(r for r in ("model", "by", "features") if schema.roles.names(r)),
    ]
    if any(roles.get(role) is None for role in needed):
        raise InputError(
            f"Give a table as the first argument, or {' and '.join(needed)} as arrays."
        )
    return open_table(table_for(schema, roles))


def give_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        warnings.warn(notice, HowsureWarning, stacklevel=3)
