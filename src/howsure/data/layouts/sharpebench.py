"""SharpeBench's submissions and forecast ledgers, as rows.

Agents that state no confidence are left out, and named. The agent is the model, unless the path has
a `{model}`; its agents are then groups. In a ledger, the contract is the case, `resolves_at` is the
time, and the delay runs from `submitted_at` to `available_at`. Point and direction claims state no
uncertainty, and are not judged.
"""

import os
from dataclasses import replace

from howsure.common.files import Scratch
from howsure.common.text import listed, quoted
from howsure.data.layouts.delay import LeadColumns
from howsure.data.layouts.named import Named
from howsure.data.layouts.sharpebench_rows import (
    CLAIM_COLUMNS,
    CLAIM_KINDS,
    RETURNS,
    RUN_COLUMNS,
    Row,
    drop_windows_of_one_run,
    read_document,
    rows_and_agents,
    source_of,
)
from howsure.errors import InputError, give_notices
from howsure.maths.types import Floats
from howsure.roles import Roles
from howsure.tables.batches import ROW
from howsure.tables.formats.content import File
from howsure.tables.formats.folders import expand
from howsure.tables.formats.patterns import as_glob
from howsure.tables.opening import with_named_parts
from howsure.tables.source import ReadOptions, reading
from howsure.tables.steps.column_types import Label
from howsure.tables.table import Selection, Table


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
        rows_by_file: dict[str, list[Row]] = {}
        silent: list[str] = []
        for path in files:
            file = File(path, {}, options, scratch)
            document = read_document(file, sure=bool(roles.layout or rows_by_file))
            if document is None:
                if path != files[0] or path == "-":
                    raise InputError(f"{file.name} is not SharpeBench's. It needs {cls.needs}.")
                return None
            with reading(
                file.name, "SharpeBench's", LookupError, TypeError, AttributeError, ValueError
            ):
                rows, agents = rows_and_agents(document, roles.seeds, file.name)
            silent += sorted(agents - {row["agent"] for row in rows})
            if rows:
                rows_by_file[path] = rows
        if not rows_by_file:
            raise InputError(f"No agent in {quoted(paths)} states a confidence or a forecast.")
        if not roles.seeds:
            drop_windows_of_one_run([row for rows in rows_by_file.values() for row in rows])
        sources = [
            source_of(rows, "standard input" if path == "-" else path)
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
        return all(map(table.has, RUN_COLUMNS)) or all(map(table.has, CLAIM_COLUMNS))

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
        kind = f"kind = '{roles.output_type}'" if roles.output_type in CLAIM_KINDS else None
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
    offered = [kind for kind in CLAIM_KINDS if kind in present]
    if (kind := roles.output_type or next(iter(offered), "")) not in offered:
        raise InputError(
            f"The kinds of claim that can be judged are {listed(list(CLAIM_KINDS))}, and the "
            f"ledger holds {quoted(present)}. Choose one that is among both with --output-type."
        )
    if kind == "interval":
        levels = [float(x) for (x,) in table.distinct(["level"]) if x]
        if roles.level is None and len(levels) > 1:
            raise InputError(f"The intervals state {quoted(levels)}. Choose one with --level.")
        roles = roles.filled(level=levels[0])
    if not roles.names_forecast:
        roles = roles.filled(**{r: ("p_*" if r == "classes" else r,) for r in CLAIM_KINDS[kind]})
    if table.has("unit"):
        of_kind = table.within(Sharpebench.rows(table, replace(roles, output_type=kind)))
        where = None if roles.truth else roles.where  # the truth's columns are not joined yet
        if (units := len(of_kind.distinct(["unit"], where))) > 1:
            roles = _also_by(roles, "unit").with_notes(
                f"Each of the {units} units is scored apart."
            )
    others = " or ".join(f"--output-type {other}" for other in offered if other != kind)
    certain = [other for other in present if other not in CLAIM_KINDS]
    return roles.filled(output_type=kind, case=("contract",), time=("resolves_at",)).with_notes(
        f"Took each {kind} claim once, by its last eligible revision"
        + (f"; for others, give {others}." if others else "."),
        f"Left out claims of kind {quoted(certain)}, which state no uncertainty."
        if certain
        else "",
    )
