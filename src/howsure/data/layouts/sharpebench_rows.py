"""SharpeBench's JSON files as rows: one for each confidence of a run, or each claim of a ledger.

A submission lists an agent's runs. A window is the prices that some runs share, each with a seed. A
ledger lists an agent's claims, each about a contract, with their revisions and resolutions.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.tables.formats.content import File
from howsure.tables.formats.frames import from_objects
from howsure.tables.source import InMemorySource, Source, numbered

RETURNS = "returns"

Row = dict[str, Any]
_SIGNATURE = re.compile(
    rb'"runs"\s*:\s*\[\s*\{|"(?:contracts|candidates)"\s*:|"sharpe\.forecast-evidence'
)
RUN_COLUMNS = ("agent", "run", "step", "confidence", "outcome")
CLAIM_COLUMNS = ("agent", "claim", "contract", "kind", "resolves_at", "outcome")
# The kinds of claim that state uncertainty, in the order of choice, with their roles.
CLAIM_KINDS = {
    "probability": ("prob",),
    "categorical": ("classes",),
    "normal": ("mean", "sd"),
    "interval": ("lower", "upper"),
}

# Unrelated runs pass this about once in 700. Merging them only widens the intervals a little.
_SAME_WINDOW_Z = 3


def read_document(file: File, sure: bool) -> Any:
    """A list of submissions, or a ledger, or None for any other file.

    Unless the layout is `sure`, a file is parsed only if its start looks like one.
    """
    if file.start.startswith((b"PAR1", b"ARROW", b"PK")) or file.opening[:1] not in (b"[", b"{"):
        return None
    if not (sure or _SIGNATURE.search(file.opening)):
        return None
    try:
        whole = json.loads(file.text.read(0, file.text.size))
    except (ValueError, RecursionError):
        return None
    if isinstance(whole, dict) and "sharpe.forecast-evidence" in str(whole.get("schema_version")):
        return whole
    agents = whole if isinstance(whole, list) else [whole]
    known = all(isinstance(a, dict) and {"agent_id", "runs"} <= a.keys() for a in agents)
    return agents if agents and known else None


def rows_and_agents(document: Any, seeds: int | None, name: str) -> tuple[list[Row], set[str]]:
    """A row for each confidence or claim, and every agent, whether it states any or not."""
    if isinstance(document, list):
        rows = [row for submission in document for row in _runs(submission, seeds, name)]
        return rows, {submission["agent_id"] for submission in document}
    return list(_claims(document, name)), {document["identity"]["agent_id"]}


def source_of(rows: list[Row], name: str) -> Source:
    columns = dict.fromkeys(key for row in rows for key in row if key != RETURNS)
    frame = pl.DataFrame({c: from_objects([row.get(c) for row in rows]) for c in columns})
    return InMemorySource(frame.schema, frame.get_column, numbered(1, len(rows)), name, "forecast")


def _runs(submission: Row, seeds: int | None, name: str) -> Iterator[Row]:
    """A row for each confidence. SharpeBench lists a window's seeds together."""
    agent, runs = submission["agent_id"], submission["runs"]
    if seeds and len(runs) % seeds:
        raise InputError(
            f"{agent!r} has {len(runs)} runs in {name}, which make no whole number of windows "
            f"with --seeds {seeds}. Check that number."
        )
    windows = [] if seeds else _likely_windows(runs)
    windows_with_returns = set()
    for index, run in enumerate(runs):
        stated = run.get("confidences") or []
        outcomes = run.get("outcomes") or [None] * len(stated)
        if stated and len(stated) != len(outcomes):
            raise InputError(
                f"Run {index + 1} of {agent!r} in {name} has {len(stated):,} confidences and "
                f"{len(outcomes):,} outcomes. Give one outcome for each."
            )
        position: Row = (
            {"window": index // seeds + 1, "seed": index % seeds + 1}
            if seeds
            else {"window": windows[index]}
        )
        # The last bar has no outcome, and so no confidence.
        if seeds and (silent_bars := len(run.get("returns") or ()) - 1 - len(stated)) > 0:
            position["silent_bars"] = silent_bars
        returns = np.array(run.get(RETURNS) or (), dtype=float)
        returns = returns[np.isfinite(returns)]
        if stated and len(returns) and position["window"] not in windows_with_returns:
            windows_with_returns.add(position["window"])
            position[RETURNS] = returns
        for step, pair in enumerate(zip(stated, outcomes, strict=False), 1):
            yield dict(zip(RUN_COLUMNS, (agent, index + 1, step, *pair), strict=True)) | position


def _likely_windows(runs: list[Row]) -> list[int]:
    """Each run's window. Seeds trade the same prices, so that their returns are correlated."""
    returns = [np.array(run.get("returns") or (), dtype=float) for run in runs]
    starts = (not _correlated(*pair) for pair in pairwise(returns))
    return list(accumulate(starts, initial=1))


def _correlated(first: Floats, second: Floats) -> bool:
    """Whether Pearson's r is more than a few standard errors, 1/√n, above 0."""
    if len(first) != len(second) or len(first) < 2:
        return False
    with np.errstate(all="ignore"):  # a run that never trades has no correlation
        return bool(np.corrcoef(first, second)[0, 1] * np.sqrt(len(first)) > _SAME_WINDOW_Z)


def drop_windows_of_one_run(rows: list[Row]) -> None:
    """Where no two runs share a window, the column would only repeat `run`."""
    if all(row.get("window") == row.get("run") for row in rows):
        for row in rows:
            row.pop("window", None)


def _claims(ledger: Row, name: str) -> Iterator[Row]:
    """A row for each claim, at its last eligible revision."""
    contracts: dict[str, Row] = {}
    labels: dict[str, None] = {}
    for listed_contract in ledger["contracts"]:
        contracts |= dict.fromkeys(_digests(listed_contract), listed_contract)
        labels |= dict.fromkeys(listed_contract.get("categories") or ())
    eligible = [revision for revision in ledger["revisions"] if revision["status"] == "eligible"]
    eligible.sort(key=lambda revision: revision["ordinal"])
    last_revisions = {revision["claim_id"]: revision for revision in eligible}
    resolved = {
        resolution["claim_id"]: resolution
        for resolution in ledger["resolutions"]
        if resolution["status"] == "resolved"
    }
    for claim, revision in last_revisions.items():
        if (contract := contracts.get(revision["contract_sha256"])) is None:
            raise InputError(
                f"The claim {claim!r} in {name} names a contract that the ledger does not hold, "
                "or that has been changed. Export the ledger again."
            )
        kind, stated, resolution = contract["kind"], revision["prediction"], resolved.get(claim, {})
        row = {
            "agent": ledger["identity"]["agent_id"],
            "claim": claim,
            "contract": f"{contract['contract_id']} {next(_digests(contract))[:8]}",
            **{key: contract[key] for key in ("kind", "instrument", "target", "resolves_at")},
            "submitted_at": revision.get("submitted_at"),
            "available_at": resolution.get("available_at", contract["resolves_at"]),
            "outcome": resolution["outcome"] if resolution else None,
        }
        if "unit" in contract:
            row["unit"] = contract["unit"]
        columns = CLAIM_KINDS.get(kind, ())
        if kind == "categorical":
            row |= {f"p_{label}": 0.0 for label in labels}
            columns = tuple(f"p_{label}" for label in contract["categories"])
        if kind == "interval":
            row["level"] = round(1 - contract["interval_alpha"], 12)
        if columns and len(columns) != len(stated):
            raise InputError(
                f"The {kind} claim {claim!r} in {name} needs {len(columns)} numbers in its "
                f"prediction, and has {len(stated)}. Export the ledger again."
            )
        yield row | dict(zip(columns, stated, strict=False))


def _digests(contract: Row) -> Iterator[str]:
    """A revision names its contract by a hash: of SharpeBench's canonical JSON, or its legacy."""
    body = _written(contract, _canonical_number)
    framed = b"sharpebench/canonical-json/v1\0" + len(body).to_bytes(8) + body
    legacy = (_written(contract, spell) for spell in (repr, _rust_number))
    return (hashlib.sha256(text).hexdigest() for text in (framed, *legacy))


def _written(contract: Row, spell: Callable[[float], str]) -> bytes:
    """As compact JSON with sorted keys, and with floats as `spell` writes them."""

    def text(value: Any) -> str:
        if isinstance(value, float):
            return spell(value)
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    members = ",".join(f"{text(key)}:{text(value)}" for key, value in sorted(contract.items()))
    return f"{{{members}}}".encode()


def _canonical_number(value: float) -> str:
    if value == 0 or 1e-6 <= abs(value) < 1e21:
        return f"{Decimal(repr(value + 0.0)).normalize():f}"
    return re.sub(r"e([-+])0", r"e\1", repr(value))


def _rust_number(value: float) -> str:
    return f"{Decimal(repr(value)):f}" if 1e-5 <= abs(value) < 1e-4 else repr(value)
