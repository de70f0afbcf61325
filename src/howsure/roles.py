"""Roles as the user gives them: one vocabulary for the command line and for Python."""

import difflib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, TypedDict

from howsure.errors import InputError

FORECAST_ROLES = ("prob", "classes", "mean", "sd", "members", "quantiles", "lower", "upper")
LONG_ROLES = ("quantile_level", "value")
SINGLE_ROLES = (*LONG_ROLES, "model", "replicate", "time", "cluster", "weight")
COLUMN_ROLES = ("outcome", *FORECAST_ROLES, *SINGLE_ROLES, "case", "by", "regime")

Names = tuple[str, ...] | None


class RoleArguments(TypedDict, total=False):
    """The keywords of `audit`, `fit` and `monitor`: column names with a table, else arrays."""

    outcome: Any
    prob: Any
    classes: Any
    mean: Any
    sd: Any
    members: Any
    quantiles: Any
    lower: Any
    upper: Any
    quantile_level: Any
    value: Any
    model: Any
    replicate: Any
    case: Any
    time: Any
    cluster: Any
    by: Any
    weight: Any
    regime: Any
    level: float | None
    joint: bool
    percent: bool
    logits: bool
    positive: Any
    where: str | None
    sheet: str | None
    reference_sheet: str | None
    decimal: str | None
    dates: str | None
    encoding: str | None
    separator: str | None
    scheduler: str | None


@dataclass(frozen=True)
class Roles:
    """Names or globs for each role. None leaves a role to the usual names; () turns it off."""

    outcome: Names = None
    prob: Names = None
    classes: Names = None
    mean: Names = None
    sd: Names = None
    members: Names = None
    quantiles: Names = None
    lower: Names = None
    upper: Names = None
    quantile_level: Names = None
    value: Names = None
    model: Names = None
    replicate: Names = None
    case: Names = None
    time: Names = None
    cluster: Names = None
    by: Names = None
    weight: Names = None
    regime: Names = None
    level: float | None = None
    joint: bool = False
    percent: bool = False
    logits: bool = False
    positive: str | None = None
    where: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Roles":
        settled = {role: value for role, value in given.items() if value is not None}
        for role in COLUMN_ROLES:
            if role in settled:
                settled[role] = _names(role, settled[role])
        if "positive" in settled:
            settled["positive"] = str(settled["positive"])
        if "level" in settled:
            settled["level"] = checked_level(settled["level"])
        return cls(**settled)

    def names(self, role: str) -> tuple[str, ...]:
        return getattr(self, role) or ()

    def given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {role: value for role, value in values.items() if value not in (None, False)}

    def flags(self) -> list[str]:
        """The roles as words of a shell command, already quoted."""
        words = []
        for role, value in self.given().items():
            if value is True:
                words.append(flag(role))
            else:
                for item in (value or ("",)) if isinstance(value, tuple) else (value,):
                    words += [flag(role), shell_word(str(item))]
        return words

    def keywords(self) -> list[str]:
        """The roles as keyword arguments of a Python call."""
        words = []
        for role, value in self.given().items():
            if isinstance(value, tuple):
                value = list(value) if len(value) > 1 else "".join(value)
            words.append(f"{role}={value!r}")
        return words


def flag(role: str) -> str:
    return "--" + role.replace("_", "-")


def shell_word(text: str) -> str:
    """Double quotes read better around an SQL string, and are safe where nothing expands."""
    plain = "'" in text and not set(text.replace("!=", "")) & set('"$`\\!')
    return f'"{text}"' if plain else shlex.quote(text)


def checked_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"--level is {level!r}. Give a share between 0 and 1, such as 0.9.")
    return float(f"{level!s}")  # through its decimal, so that a float32 0.9 is 0.9


def refuse_unknown(given: Mapping[str, Any]) -> None:
    known = RoleArguments.__annotations__
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The roles: {', '.join(known)}."
            raise InputError(f"There is no role or option {name!r}. {hint}")


def _names(role: str, value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)
    if not all(isinstance(item, str) for item in items):
        raise InputError(
            f"With a table, {role} takes column names as text. Add the values to the table as a "
            "column, or leave the table out and give every role as an array."
        )
    return tuple(item for item in items if item)
