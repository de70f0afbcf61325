"""howsure apply"""

import sys
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from howsure.cli.options import NEW_ROWS, READING, Files, HtmlPath, truth_in, with_options
from howsure.cli.output import check_outputs
from howsure.errors import InputError, give_notices

if TYPE_CHECKING:
    import polars as pl

    from howsure.api.decide import Rule
    from howsure.data.schema import Schema
    from howsure.render.blocks import ReportContent
    from howsure.repairs.replacing.table import Replacement
    from howsure.tables.batches import Batches
    from howsure.tables.table import Table


@with_options(NEW_ROWS, READING)
def command(
    repair: Annotated[str, typer.Argument(metavar="REPAIR", help="What fit or decide saved.")],
    files: Files,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="CSV, Parquet, xlsx, npz or nc; - for standard output.",
        ),
    ],
    level: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Coverage of intervals or sets. Default: as fitted."),
    ] = None,
    joint: Annotated[
        bool | None,
        typer.Option("--joint/--per-output", help="The level is for all outputs at once, or each."),
    ] = None,
    side: Annotated[
        str, typer.Option(metavar="both|upper|lower", help="An interval, or one bound.")
    ] = "both",
    quantile: Annotated[
        list[float] | None, typer.Option(metavar="SHARE", help="Add this quantile; repeatable.")
    ] = None,
    sets: Annotated[
        str, typer.Option(metavar="smallest|adaptive|per-class", help="The rule for class sets.")
    ] = "smallest",
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Do not add the top class to every set.")
    ] = False,
    adapt: Annotated[
        bool, typer.Option("--adapt", help="Let forecasts follow the table's own past outcomes.")
    ] = False,
    delay: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="With --adapt: when outcomes are known.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COL", help="With --adapt: the times. Default: as fitted.")
    ] = None,
    base_rate: Annotated[
        list[str] | None,
        typer.Option(metavar="SHARE", help="The share of events in these rows; or CLASS=SHARE."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Write the repair in the forecast's own columns.")
    ] = False,
    html_path: HtmlPath = None,
    along: Annotated[
        str | None,
        typer.Option(metavar="COL", help="With --html: the rows' positions. Default: their times."),
    ] = None,
    **reading: Any,
) -> None:
    """Add repaired columns, or a rule's act, to new forecasts. Every row and column is kept.

    The table needs the fit's forecast, model, by and feature columns; outcomes only with --adapt.
    """
    from howsure.adaptive.probabilities.stated import extend_at_base_rate
    from howsure.adaptive.replay import extend_adaptively, refuse_with_adapt, refuse_without_adapt
    from howsure.api.decide import Rule
    from howsure.api.load import load
    from howsure.api.shown import refuse_along_without_page
    from howsure.data.columns.binding import types_to_restore
    from howsure.data.opening import open_later
    from howsure.forecasts.base import Ability
    from howsure.render.repair.answer import failure_warnings, repair_failed
    from howsure.render.repair.applied import apply_text, novelty_lines
    from howsure.repairs.applying.apply import extend
    from howsure.repairs.applying.notices import filter_notices
    from howsure.repairs.applying.requests import Request
    from howsure.repairs.replacing.forecast import require_replaceable
    from howsure.repairs.replacing.table import Replacement
    from howsure.tables.source import ReadOptions
    from howsure.tables.writing.destinations import ARRAY_FORMS, form_of, write_table

    check_outputs([files, truth_in(reading)], [output, html_path], repair)
    refuse_along_without_page(along, html_path)
    form = form_of(output)
    loaded = load(repair)
    schema = loaded.fitted.schema
    truth, on, rows = (reading.pop(name, None) for name in NEW_ROWS)
    table = open_later(files, ReadOptions(**reading), schema, truth, on, adapt, rows)
    if form in ARRAY_FORMS and getattr(table, "stored", None) is None:
        raise InputError(f".{form} is written for one .npz or netCDF file. Write CSV or Parquet.")
    if form == "parquet":
        table.restore_types(types_to_restore(table, schema, time))
    if isinstance(loaded, Rule):
        given = any(option is not None for option in (level, joint, quantile, delay, time))
        if given or adapt or allow_empty or (side, sets) != ("both", "smallest"):
            raise InputError("A rule takes no options for intervals or sets. Leave them out.")
        if base_rate:
            raise InputError("A rule holds only at its own base rate. Leave out --base-rate.")
        if replace:
            raise InputError("A rule adds its decisions, and repairs nothing. Leave out --replace.")
        _apply_rule(loaded, table, output, html_path, along)
        return

    fitted, last_time = loaded.fitted, loaded.story.last_time
    notices: list[str] = []
    # Intervals that adapt do not rest on the thresholds that failed.
    failed = not adapt and repair_failed(loaded.story)
    failures = [] if adapt else failure_warnings(loaded.story)
    request = Request.of(fitted, level, side, joint, quantile or (), sets, allow_empty)
    if replace:
        require_replaceable(fitted, request, adapt)
    if adapt:
        refuse_with_adapt(base_rate)
        extended, usage, notices = extend_adaptively(fitted, last_time, table, request, delay, time)
    else:
        refuse_without_adapt(delay, time)
        if base_rate:
            extended, usage, notices = extend_at_base_rate(fitted, table, request, base_rate)
        else:
            extended, usage = extend(fitted, table, request)
    replacement = Replacement.of(usage, table, request) if replace else None
    of_rows = replacement.notices if replacement else usage.notices(request)
    notices = [*failures, *filter_notices(schema, "repair"), *of_rows, *notices]
    if html_path is not None:
        from howsure.render.applied.report import Applied, applied_repair

        applied = Applied(table, extended, notices, along)
        _write_page(html_path, applied_repair(applied, usage, request, failed))
    if replacement:
        summary = _write_replaced(replacement, table, schema, output, failed)
        give_notices(notices)
        _print_summary(summary, output)
        return
    if form in ARRAY_FORMS:
        _write_as_arrays(extended, table, schema, output)
        sys.stdout.writelines(line + "\n" for line in novelty_lines(usage))
        give_notices(notices)
        return
    count = write_table(extended, output, table)
    give_notices(notices)
    stream = _summary_stream(output)
    if adapt:
        forecasts = "intervals" if schema.can(Ability.NUMBER) else "probabilities"
        stream.write(f"The {forecasts} adapt to outcomes at least {delay} old.\n")
    stream.write(apply_text(usage, request, table, output, count, stream.isatty(), failed))


def _apply_rule(
    rule: "Rule", table: "Table", output: str, html_path: str | None, along: str | None
) -> None:
    from howsure.common.text import counted, listed
    from howsure.deciding.apply import RuleApplier
    from howsure.repairs.applying.notices import filter_notices
    from howsure.tables.writing.destinations import ARRAY_FORMS, form_of, write_table

    schema = rule.fitted.schema
    applier = RuleApplier(rule.fitted)
    extended, notices = applier.extend(table, wide=False)
    notices = [*filter_notices(schema, "rule"), *notices]
    if html_path is not None:
        from howsure.render.applied.report import Applied, applied_rule

        _write_page(html_path, applied_rule(Applied(table, extended, notices, along), rule.fitted))
    give_notices(notices)
    if form_of(output) in ARRAY_FORMS:
        _write_as_arrays(extended, table, schema, output)
        return
    rows = counted(write_table(extended, output, table), "row")
    destination = "standard output" if output == "-" else output
    added = listed(applier.added_names)
    _print_summary(f"Wrote {rows} to {destination}, with {added}.", output)


def _write_page(path: str, report: "ReportContent") -> None:
    from howsure.render.writers.html import as_page, write_page

    write_page(path, as_page(report))


def _write_as_arrays(
    extended: "Batches[pl.DataFrame]", table: "Table", schema: "Schema", output: str
) -> None:
    """The input file's arrays, and the new columns in the same shape."""
    from howsure.api.shaped import as_given
    from howsure.common.text import listed
    from howsure.tables.writing.destinations import write_arrays

    arrays = as_given(table, schema, extended)
    write_arrays(arrays, output, getattr(table, "original", b""))
    added = [name for name in arrays if name not in getattr(table, "stored", ())]
    _print_summary(f"Wrote {output}, with {listed(added)}.", output)


def _write_replaced(
    replacement: "Replacement", table: "Table", schema: "Schema", output: str, failed: bool
) -> str:
    """Returns what to say of it."""
    from howsure.api.shaped import as_replaced
    from howsure.data.arrays.replacing import variable_of_column
    from howsure.data.arrays.variables import ArrayTable
    from howsure.render.repair.replaced import replace_text
    from howsure.tables.writing.destinations import ARRAY_FORMS, form_of, write_arrays, write_table

    names, rows = list(replacement.columns), None
    if isinstance(table, ArrayTable) and form_of(output) in ARRAY_FORMS:
        names = list(dict.fromkeys(variable_of_column(table, schema, names).values()))
        write_arrays(as_replaced(table, schema, replacement), output, table.original, names)
    else:
        rows = write_table(replacement.batches, output, table)
    return replace_text(output, rows, names, replacement.repaired_rows, failed)


def _summary_stream(output: str) -> TextIO:
    """Standard output, unless the table goes there."""
    return sys.stderr if output == "-" else sys.stdout


def _print_summary(text: str, output: str) -> None:
    from howsure.render.lines import wrap

    _summary_stream(output).write("\n".join(wrap(text)) + "\n")
