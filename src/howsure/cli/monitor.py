"""howsure monitor"""

from typing import Annotated, Any

import typer

from howsure.cli.options import (
    READING,
    Files,
    Full,
    HtmlPath,
    JsonPath,
    MarkdownPath,
    Tolerance,
    role_options,
    truth_in,
    with_options,
)
from howsure.cli.output import GATE_CODES, check_outputs, show
from howsure.roles import TOLERANCE


@with_options(role_options("monitor"), READING)
def command(
    files: Files,
    reference: Annotated[
        str, typer.Option(metavar="FILE", help="Earlier rows, from a time when all was well.")
    ],
    every: Annotated[
        str,
        typer.Option(
            metavar="LENGTH", help="A period: 6h, 1d, 1w, 1mo. With no time, a number of rows."
        ),
    ],
    delay: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="How long outcomes can take to arrive.")
    ] = None,
    as_of: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The present. Default: now with --gate, else the log's last time."
        ),
    ] = None,
    full: Full = False,
    markdown_path: MarkdownPath = None,
    html_path: HtmlPath = None,
    json_path: JsonPath = None,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit with 0 for no alarm, 1 for alarm, 3 for unsure.")
    ] = False,
    tolerance: Tolerance = TOLERANCE,
    reference_where: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Like --where, for the reference.")
    ] = None,
    shifts: Annotated[
        bool,
        typer.Option("--shifts/--no-shifts", help="Also watch the forecasts and the --features."),
    ] = True,
    **roles: Any,
) -> None:
    """Follow a log period by period, and raise an alarm when its calibration slips.

    The log is the only state: run it again on the whole log as that grows. Roles are as for audit.
    """
    from howsure.api.monitor import monitor
    from howsure.common.durations import Duration

    check_outputs([files, truth_in(roles), [reference]], [json_path, html_path, markdown_path])
    if gate and as_of is None and Duration.of(every, "--every").calendar:
        as_of = "now"  # or a log that has stopped would pass for ever
    report = monitor(
        files,
        reference=reference,
        every=every,
        delay=delay,
        as_of=as_of,
        tolerance=tolerance,
        reference_where=reference_where,
        shifts=shifts,
        **roles,
    )
    if html_path is not None:
        report.to_html(html_path)
    show(report, full, markdown_path, json_path)
    if gate:
        raise typer.Exit(GATE_CODES[report.verdict])
