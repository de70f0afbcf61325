"""Fill in the roles that were left out, from a short list of usual column names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from howsure.data.names import added_by_apply
from howsure.errors import InputError
from howsure.roles import COLUMN_ROLES, FORECAST_ROLES, LONG_ROLES, Roles, flag

USUAL_NAMES = {
    "outcome": ("outcome", "y", "y_true", "label", "obs", "observed", "observation", "actual"),
    "prob": ("prob", "probability", "p", "y_prob"),
    "mean": ("mean", "mu"),
    "sd": ("sd", "std", "sigma"),
    "lower": ("lower",),
    "upper": ("upper",),
    "quantile_level": ("quantile_level",),
    "value": ("value", "predicted"),
    "model": ("model",),
    "replicate": ("replicate", "seed"),
    "case": ("case",),
    "time": ("time", "date", "timestamp", "datetime"),
}
GUESSED_ROLES = ("model", "replicate", "case", "time")
_FORECASTS = (("prob",), ("mean", "sd"), ("lower", "upper"), LONG_ROLES)
_QUANTILE = re.compile(r"q0?\.\d+", re.IGNORECASE)


def fill_in(roles: Roles, columns: Sequence[str]) -> Roles:
    def named(*apart_from: str) -> set[str]:
        used = (role for role in COLUMN_ROLES if role not in apart_from)
        return {name.lower() for role in used for name in roles.names(role)}

    # Any column may also be the regime, and a time may also name a case or a group.
    taken, taken_outright = named("regime"), named("regime", "case", "by")
    found: dict[str, Any] = {}
    for role, names in USUAL_NAMES.items():
        used = taken_outright if role == "time" else taken
        free = tuple(c for c in columns if c.lower() in names and c.lower() not in used)
        if free and getattr(roles, role) is None:
            found[role] = free
    chosen = ["outcome", *GUESSED_ROLES]
    if any(map(roles.names, LONG_ROLES)):
        chosen += LONG_ROLES
    filled: dict[str, Any] = {}
    if not any(roles.names(role) for role in (*FORECAST_ROLES, *LONG_ROLES)):
        found["quantiles"] = tuple(c for c in columns if _QUANTILE.fullmatch(c))
        chosen += _forecast_roles(found, columns)
    for role in chosen:
        if len(found.get(role, ())) > 1 and role != "quantiles":
            raise InputError(
                f"The columns {' and '.join(map(repr, found[role]))} could each be the {role}. "
                f"Name one with {flag(role)}."
            )
        if role in found:
            filled[role] = found[role]
    return replace(roles, **filled)


def _forecast_roles(found: dict[str, Any], columns: Sequence[str]) -> tuple[str, ...]:
    if repaired := sorted(added_by_apply(columns)):
        raise InputError(
            f"The table holds repaired columns, such as {repaired[0]!r}, so it is not clear which "
            "forecast is meant. Name it, with --prob, --classes, --quantiles, or --lower, --upper "
            "and --level."
        )
    whole = [roles for roles in (*_FORECASTS, ("quantiles",)) if all(map(found.get, roles))]
    if len(whole) > 1:
        choices = ", or ".join(" ".join(f"{flag(r)} {found[r][0]}" for r in rs) for rs in whole)
        raise InputError(f"The table holds more than one forecast. Choose: {choices}.")
    return whole[0] if whole else ("mean",)
