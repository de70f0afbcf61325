"""The call of `fit` that would repair what an audit found."""

import shlex
from dataclasses import asdict

from howsure.data.schema import Schema
from howsure.roles import ROLES, flag
from howsure.tables.table import Table


def fit_call(schema: Schema, table: Table | None) -> str | None:
    """The text of a `fit` call on the audit's columns (`roles`); None if `fit` cannot repair them.

    It is written as the user called the audit: a shell command for files, and a Python call for a
    frame or, with no table, for arrays.
    """
    if not schema.repairable:
        return None
    roles = schema.read_by("fit").roles
    if table is None:
        keywords = (
            f"{name}=..." if name in ROLES else f"{name}={value!r}"
            for name, value in roles.given().items()
            if value
        )
        return f"howsure.fit({', '.join(keywords)})"
    if not table.paths:
        return f"howsure.fit({', '.join(['data', *roles.keywords()])})"
    options = asdict(table.options) | {"scheduler": None, "reference_sheet": None}
    reading = [f"{flag(name)} {shlex.quote(value)}" for name, value in options.items() if value]
    files = ("FILE" if path == "-" else shlex.quote(path) for path in table.paths)
    return " ".join(["howsure fit", *files, *roles.flags(), *reading, "-o repair.json"])
