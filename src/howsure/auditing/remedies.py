"""What to do about each finding."""

import shlex
from dataclasses import asdict, dataclass, replace
from typing import Any

from howsure.auditing.reading import Fault
from howsure.auditing.results import Finding
from howsure.data.schema import Schema
from howsure.roles import COLUMN_ROLES, Roles, flag
from howsure.tables.table import Table

_REPAIRED = {
    "overconfident": "Until it is repaired, take it as less sure than it says.",
    "underconfident": "It knows more than it says, and a repair will sharpen it.",
    "biased": "Until it is repaired, allow for the bias.",
    "certain-and-wrong": "Do not act on its near-certainties as they stand.",
    "spread-uninformative": "Do not rank rows by the spread. A repair takes widths from errors.",
    "confidently-wrong": "Do not take the replicates' agreement as evidence.",
    "no-skill": "Repair it before you discard it: a miscalibration can hide skill.",
}
_OTHERS = {
    "no-skill": "Calibration adds no skill: improve the model, or use the constant forecast.",
    "rows-skipped": "Fill in their empty cells, or leave them out on purpose with --where.",
    "thin-evidence": "Gather outcomes of new days or cases, not copies, and audit again.",
    "replicates-disagree": "Keep looking: train on more data. Meanwhile, average the replicates.",
    "replicates-identical": "Check that the seed reaches the model, and count copies as one run.",
    "out-of-reference": "The reference cannot vouch for these rows. Refit on data like them.",
    "missing-outcomes": "Find out why. If bad outcomes arrive late, or never, this audit flatters.",
}


@dataclass(frozen=True)
class Remedies:
    """Writes `fit` calls as the user called the audit: on files, on a frame, or on arrays."""

    schema: Schema
    table: Table | None

    def finding(self, fault: Fault, model: str | None) -> Finding:
        if fault.code == "reversed":
            return Finding(fault.code, fault.message, self._turning_round())
        if fault.code in _OTHERS and not fault.repairable:
            return Finding(fault.code, fault.message, _OTHERS[fault.code])
        return Finding(fault.code, fault.message, _REPAIRED[fault.code], self._fit(model))

    def _turning_round(self) -> str:
        if self.schema.roles.classes:
            return "Check that each column is named for the class that it is about."
        if self.schema.roles.positive is not None:
            return "If it is the probability of the other label, give that one as --positive."
        return (
            "If it is the probability that the outcome is 0 (false, no), say so with --positive 0."
        )

    def _fit(self, model: str | None) -> str:
        roles = self._roles(model)
        if self.table is None:
            given = {role: value for role, value in roles.given().items() if value}
            words = (f"{r}=..." if r in COLUMN_ROLES else f"{r}={v!r}" for r, v in given.items())
            return f"howsure.fit({', '.join(words)})"
        if not self.table.paths:
            return f"howsure.fit({', '.join(['data', *roles.keywords()])})"
        options = asdict(self.table.options) | {"scheduler": None, "reference_sheet": None}
        reading = [f"{flag(name)} {shlex.quote(value)}" for name, value in options.items() if value]
        files = ("FILE" if path == "-" else shlex.quote(path) for path in self.table.paths)
        return " ".join(["howsure fit", *files, *roles.flags(), *reading, "-o repair.json"])

    def _roles(self, model: str | None) -> Roles:
        """Of forecasters side by side, only this one's columns."""
        own = [track for track in self.schema.tracks if model and track.model == model]
        columns: dict[str, Any] = {
            role: tuple(track.columns[role][0] for track in own)
            for role in (own[0].columns if own else ())
        }
        return replace(self.schema.roles, regime=None, **columns)
