"""The roles and settings under headings, for `--help` and for `help()`."""

import re
from collections.abc import Callable
from inspect import cleandoc
from textwrap import fill
from typing import Any, TypeVar

from howsure.roles import PLAIN_SCALE, ROLES, SETTINGS, Role, Setting

_Verb = TypeVar("_Verb", bound=Callable[..., Any])

READING = {
    "sheet": Setting("The sheet of a workbook.", str, "NAME"),
    "reference_sheet": Setting("The sheet of the --reference workbook.", str, "NAME"),
    "truth_sheet": Setting("The sheet of the --truth workbook.", str, "NAME"),
    "decimal": Setting("The decimal mark, where the file leaves it open.", str, "point|comma"),
    "dates": Setting("day-first, month-first or year-first, where in doubt.", str, "ORDER"),
    "encoding": Setting("The text encoding, such as cp1252.", str, "NAME"),
    "separator": Setting("The character between cells.", str, "CHAR"),
    "scheduler": Setting("Run a Parquet folder on this Dask cluster.", str, "ADDRESS"),
}


def _roles(*parts: str) -> list[str]:
    return [name for name, role in ROLES.items() if role.part in parts]


HEADINGS = {
    "Outcome": [*_roles("outcome"), "prediction", "positive", "truth", "on"],
    "Forecast": [*_roles("forecast"), "shortfall", "level", "joint", "ordered", *PLAIN_SCALE],
    "Long tables": [*_roles("long"), "layout", "output_type", "target", "seeds"],
}
HEADINGS["Rows, time and groups"] = [
    name
    for name in (*ROLES, *SETTINGS)
    if name != "rows" and not any(name in names for names in HEADINGS.values())
]
HEADINGS["Reading files"] = ["rows", *READING]


def lists_roles(verb: str, *left_out: str) -> Callable[[_Verb], _Verb]:
    """End a function's docstring with the keywords that it takes as `**roles`."""
    unused = {*left_out, *(name for name, role in ROLES.items() if verb not in role.verbs)}
    described: dict[str, Role | Setting] = {**ROLES, **SETTINGS, **READING}

    def line(name: str) -> str:
        text = re.sub(r"--(\w+)", r"`\1`", described[name].help)
        return fill(text, 92, initial_indent=f"- `{name}`: ", subsequent_indent="  ")

    def extend(function: _Verb) -> _Verb:
        sections = (
            "\n".join([f"{heading}:\n", *(line(name) for name in names if name not in unused)])
            for heading, names in HEADINGS.items()
        )
        function.__doc__ = "\n\n".join([cleandoc(function.__doc__ or ""), *sections])
        return function

    return extend
