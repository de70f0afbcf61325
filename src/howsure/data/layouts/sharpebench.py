"""SharpeBench's submissions and forecast ledgers, as rows.

Agents that state no confidence are left out, and named. The agent is the model, unless the path has
a `{model}`; its agents are then groups. In a ledger, the contract is the case, `resolves_at` is the
time, and the delay runs from `submitted_at` to `available_at`. Point and direction claims state no
uncertainty, and are not judged.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from howsure.common.files import Scratch
from howsure.common.text import listed, quoted
from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.named import Named
from howsure.errors import InputError, give_notices
from howsure.maths.types import Floats
from howsure.roles import Roles
from howsure.tables.batches import ROW
from howsure.tables.formats.content import File
from howsure.tables.formats.folders import expand
from howsure.tables.formats.frames import from_objects
from howsure.tables.formats.patterns import as_glob
from howsure.tables.opening import with_named_parts
from howsure.tables.source import InMemorySource, ReadOptions, Source, numbered, reading
from howsure.tables.steps.column_types import Label
from howsure.tables.table import Selection, Table

RETURNS = "returns"

_Row = dict[str, Any]
_SIGNATURE = re.compile(
    rb'"runs"\s*:\s*\[\s*\{|"(?:contracts|candidates)"\s*:|"sharpe\.forecast-evidence'
)
_RUNS = ("agent", "run", "step", "confidence", "outcome")
_CLAIMS = ("agent", "claim", "contract", "kind", "resolves_at", "outcome")
# The kinds of claim that state uncertainty, in the order of choice, with their roles.
_KINDS = {
    "probability": ("prob",),
    "categorical": ("classes",),
    "normal": ("mean", "sd"),
    "interval": ("lower", "upper"),
}

# Unrelated runs pass this about once in 700. Merging them only widens the intervals a little.
_SAME_WINDOW_Z = 3


class Submissions(Table):
    """`returns` has those of each row's run, if that is the first of its window to state any.

    They are no column, since a confidence names no bar. The other seeds trade the same prices.
    """

    returns: list[Floats | None]

    def returns_by_window(
        self, model: str | None, where: str | None = None
    ) -> dict[str | None, list[Floats]]:
        """For each label in the column `model`, if one is named: the windows that `where` keeps."""
        run = {"run": Label("run")}
        every_row = self.read(run).collect()[ROW].sort()
        kept = self.read({"model": Label(model)} if model else run, where).collect().sort(ROW)
        models = kept["model"] if model else [None] * kept.height
        by_model: dict[str | None, dict[int, Floats]] = {}
        for name, position in zip(models, every_row.search_sorted(kept[ROW]), strict=True):
            if (returns := self.returns[position]) is not None:
                by_model.setdefault(name, {})[id(returns)] = returns  # a run's rows share one array
        return {name: list(windows.values()) for name, windows in by_model.items()}


class Sharpebench(Named):
    name = "sharpebench"
    needs = "JSON files of submissions, each with agent_id and runs, or of forecast ledgers"
    settings = ("output_type", "seeds")
    is_a_table = False

    @classmethod
    def opened(cls, paths: tuple[str, ...], options: ReadOptions, roles: Roles) -> Table | None:
        named = as_glob(paths[0]).lower().endswith((".json", ".json.gz"))
        if not (named or (roles.layout and (paths == ("-",) or os.path.isfile(paths[0])))):
            return None
        matched, scratch = expand(paths), Scratch()
        files = tuple(matched)
        if files[0] != "-" and not os.path.isfile(files[0]):  # a pipe can be read only once
            return None
        rows_by_file: dict[str, list[_Row]] = {}
        silent: list[str] = []
        for path in files:
            file = File(path, {}, options, scratch)
            document = _document(file, sure=bool(roles.layout or rows_by_file))
            if document is None:
                if path != files[0] or path == "-":
                    raise InputError(f"{file.name} is not SharpeBench's. It needs {cls.needs}.")
                return None
            with reading(
                file.name, "SharpeBench's", LookupError, TypeError, AttributeError, ValueError
            ):
                rows, agents = _rows_and_agents(document, roles.seeds, file.name)
            silent += sorted(agents - {row["agent"] for row in rows})
            if rows:
                rows_by_file[path] = rows
        if not rows_by_file:
            raise InputError(f"No agent in {quoted(paths)} states a confidence or a forecast.")
        if not roles.seeds:
            _drop_windows_of_one_run([row for rows in rows_by_file.values() for row in rows])
        sources = [
            _source(rows, "standard input" if path == "-" else path)
            for path, rows in rows_by_file.items()
        ]
        all_rows = [row for rows in rows_by_file.values() for row in rows]
        table = Table(sources, options, paths, files, ragged=True)
        if table.has("run"):
            table = Submissions(sources, options, paths, files, ragged=True)
            table.returns = [row.get(RETURNS) for row in all_rows]
        if len({"run" in source.schema for source in sources}) > 1:
            raise InputError("Give submissions or forecast ledgers, not both at once.")
        table.remarks = matched.remarks
        give_notices(matched.remarks)
        if silent:
            table.remarks += (f"Left out {quoted(silent, 6)}, with no confidences or claims.",)
        return with_named_parts(table, list(rows_by_file))

    @classmethod
    def shown_by(cls, table: Table) -> bool:
        return all(map(table.has, _RUNS)) or all(map(table.has, _CLAIMS))

    @classmethod
    def filled_roles(cls, table: Table, roles: Roles) -> Roles:
        roles = _with_model(table, roles.filled(outcome=("outcome",)))
        if table.has("claim"):
            return _for_claims(table, roles)
        if roles.output_type:
            raise InputError("--output-type is for a ledger, and these are runs. Leave it out.")
        roles = roles if roles.names_forecast else replace(roles, prob=("confidence",))
        if not roles.seeds and table.has("window"):
            return roles.filled(cluster=("window",), replicate=()).with_notes(
                "Took neighbouring runs whose returns move together as one window, and each "
                "window as a cluster. To say how many seeds a window has, give --seeds."
            )
        if not (seeds := roles.seeds):
            return roles.filled(cluster=("run",)).with_notes(
                "Took each run as a cluster. If a window has several seeds, say how many with "
                "--seeds: they are not independent evidence."
            )
        roles = roles.filled(cluster=("window",))
        roles = roles.with_notes(
            f"Took each {roles.seeds} runs in turn as the seeds of one window."
        )
        if seeds > 1 and _steps_are_bars(table, roles):
            return roles.filled(replicate=("seed",), case=("window", "step"))
        return roles.filled(replicate=())

    @classmethod
    def rows(cls, table: Table, roles: Roles) -> Selection:
        if roles.output_type == "interval" and table.has("level"):
            return {"kind": ["interval"], "level": [str(roles.level)]}
        return {"kind": [roles.output_type]} if roles.output_type else {}

    @classmethod
    def lead_columns(cls, table: Table) -> LeadColumns:
        return LeadColumns("submitted_at", "available_at", also_times=("resolves_at",))

    @classmethod
    def roles_after_apply(cls, table: Table, roles: Roles) -> Roles:
        kind = f"kind = '{roles.output_type}'" if roles.output_type in _KINDS else None
        where = " AND ".join(filter(None, (kind, roles.where)))
        return replace(super().roles_after_apply(table, roles), where=where or None)


def _with_model(table: Table, roles: Roles) -> Roles:
    """A `{model}` in the path tells apart files that hold the same agents."""
    if roles.model is not None or not table.has("model"):
        return roles.filled(model=("agent",))
    pairs = table.distinct(["model", "agent"])
    if len(pairs) > len({model for model, _ in pairs}):
        roles = _also_by(roles, "agent")
    return replace(roles, model=("model",))


def _also_by(roles: Roles, column: str) -> Roles:
    return replace(roles, by=tuple(dict.fromkeys((column, *roles.names("by")))))


def _steps_are_bars(table: Table, roles: Roles) -> bool:
    """Whether the seeds of a window state their confidences at the same bars.

    A confidence names no bar, so that is known only where no run passes one over.
    """
    if table.has("silent_bars"):
        return False
    steps = table.distinct([*roles.names("model"), "agent", "window", "step", "seed"])
    return len(steps) == (roles.seeds or 1) * len({row[:-1] for row in steps})


def _for_claims(table: Table, roles: Roles) -> Roles:
    if roles.seeds:
        raise InputError("--seeds is for runs, and this is a ledger. Leave it out.")
    present = [kind for (kind,) in table.distinct(["kind"])]
    offered = [kind for kind in _KINDS if kind in present]
    if (kind := roles.output_type or next(iter(offered), "")) not in offered:
        raise InputError(
            f"The kinds of claim that can be judged are {listed(list(_KINDS))}, and the ledger "
            f"holds {quoted(present)}. Choose one that is among both with --output-type."
        )
    if kind == "interval":
        levels = [float(x) for (x,) in table.distinct(["level"]) if x]
        if roles.level is None and len(levels) > 1:
            raise InputError(f"The intervals state {quoted(levels)}. Choose one with --level.")
        roles = roles.filled(level=levels[0])
    if not roles.names_forecast:
        roles = roles.filled(**{r: ("p_*" if r == "classes" else r,) for r in _KINDS[kind]})
    if table.has("unit"):
        of_kind = table.within(Sharpebench.rows(table, replace(roles, output_type=kind)))
        where = None if roles.truth else roles.where  # the truth's columns are not joined yet
        if (units := len(of_kind.distinct(["unit"], where))) > 1:
            roles = _also_by(roles, "unit").with_notes(
                f"Each of the {units} units is scored apart."
            )
    others = " or ".join(f"--output-type {other}" for other in offered if other != kind)
    certain = [other for other in present if other not in _KINDS]
    return roles.filled(output_type=kind, case=("contract",), time=("resolves_at",)).with_notes(
        f"Took each {kind} claim once, by its last eligible revision"
        + (f"; for others, give {others}." if others else "."),
        f"Left out claims of kind {quoted(certain)}, which state no uncertainty."
        if certain
        else "",
    )


def _document(file: File, sure: bool) -> Any:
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


def _rows_and_agents(document: Any, seeds: int | None, name: str) -> tuple[list[_Row], set[str]]:
    """A row for each confidence or claim, and every agent, whether it states any or not."""
    if isinstance(document, list):
        rows = [row for submission in document for row in _runs(submission, seeds, name)]
        return rows, {submission["agent_id"] for submission in document}
    return list(_claims(document, name)), {document["identity"]["agent_id"]}


def _source(rows: list[_Row], name: str) -> Source:
    columns = dict.fromkeys(key for row in rows for key in row if key != RETURNS)
    frame = pl.DataFrame({c: from_objects([row.get(c) for row in rows]) for c in columns})
    return InMemorySource(frame.schema, frame.get_column, numbered(1, len(rows)), name, "forecast")


def _runs(submission: _Row, seeds: int | None, name: str) -> Iterator[_Row]:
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
        position: _Row = (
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
            yield dict(zip(_RUNS, (agent, index + 1, step, *pair), strict=True)) | position


def _likely_windows(runs: list[_Row]) -> list[int]:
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


def _drop_windows_of_one_run(rows: list[_Row]) -> None:
    """Where no two runs share a window, the column would only repeat `run`."""
    if all(row.get("window") == row.get("run") for row in rows):
        for row in rows:
            row.pop("window", None)


def _claims(ledger: _Row, name: str) -> Iterator[_Row]:
    """A row for each claim, at its last eligible revision."""
    contracts: dict[str, _Row] = {}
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
        columns = _KINDS.get(kind, ())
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


def _digests(contract: _Row) -> Iterator[str]:
    """A revision names its contract by a hash: of SharpeBench's canonical JSON, or its legacy."""
    body = _written(contract, _canonical_number)
    framed = b"sharpebench/canonical-json/v1\0" + len(body).to_bytes(8) + body
    legacy = (_written(contract, spell) for spell in (repr, _rust_number))
    return (hashlib.sha256(text).hexdigest() for text in (framed, *legacy))


def _written(contract: _Row, spell: Callable[[float], str]) -> bytes:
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
