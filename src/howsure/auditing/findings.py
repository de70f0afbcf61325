"""A fault that a check finds, and the call that repairs it."""

import shlex
from dataclasses import asdict
from typing import NamedTuple

from howsure.data.schema import Schema
from howsure.roles import ROLES, flag
from howsure.tables.table import Table

_MISCALIBRATION = {
    "overconfident": "Until it is repaired, take it as less sure than it says.",
    "underconfident": "It knows more than it says, and a repair will sharpen it.",
    "biased": "Until it is repaired, allow for the bias.",
    "certain-and-wrong": "Do not act on its near-certainties as they stand.",
}


class Fault(NamedTuple):
    """A finding, and whether `fit` can repair it.

    It may be `local` to one stretch of time. The `direction` of a bias throughout is +1 where
    outcomes run higher than forecast.
    """

    code: str
    message: str
    remedy: str
    repairable: bool = False
    local: bool = False
    direction: int = 0


def miscalibration(code: str, message: str) -> Fault:
    return Fault(code, message, _MISCALIBRATION[code], repairable=True)


def fit_call(schema: Schema, table: Table | None, model: str | None) -> str:
    """Written as the user called the audit: on files, on a frame, or with no table on arrays."""
    # Of forecasters side by side, only this one's columns.
    own = [track for track in schema.tracks if model and track.model == model]
    columns = {
        role: tuple(track.columns[role][0] for track in own)
        for role in (own[0].columns if own else ())
    }
    roles = schema.read_by("fit").with_roles(**columns).roles
    if table is None:
        given = {role: value for role, value in roles.given().items() if value}
        words = (f"{r}=..." if r in ROLES else f"{r}={v!r}" for r, v in given.items())
        return f"howsure.fit({', '.join(words)})"
    if not table.paths:
        return f"howsure.fit({', '.join(['data', *roles.keywords()])})"
    options = asdict(table.options) | {"scheduler": None, "reference_sheet": None}
    reading = [f"{flag(name)} {shlex.quote(value)}" for name, value in options.items() if value]
    files = ("FILE" if path == "-" else shlex.quote(path) for path in table.paths)
    return " ".join(["howsure fit", *files, *roles.flags(), *reading, "-o repair.json"])
