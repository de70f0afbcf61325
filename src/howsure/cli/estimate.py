"""howsure estimate"""

from typing import Annotated, Any

import typer

from howsure.cli.options import (
    READING,
    Files,
    Full,
    HtmlPath,
    JsonPath,
    MarkdownPath,
    role_options,
    truth_in,
    with_options,
)
from howsure.cli.output import FAILED, UNSURE, check_outputs, show

_GATE_CODES = {"familiar": 0, "shifted": UNSURE, "outside": FAILED}


@with_options(role_options("estimate"), READING)
def command(
    files: Files,
    reference: Annotated[
        str, typer.Option(metavar="FILE", help="Past rows with the same columns, and outcomes.")
    ],
    rule: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also estimate this rule's error, precision or recall."),
    ] = None,
    full: Full = False,
    markdown_path: MarkdownPath = None,
    html_path: HtmlPath = None,
    json_path: JsonPath = None,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit with 0 for familiar, 3 for shifted, 1 for outside.")
    ] = False,
    reference_where: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Like --where, for the reference.")
    ] = None,
    **roles: Any,
) -> None:
    """Estimate an audit's figures for new rows whose outcomes are not known yet.

    Roles are as for audit. A shift is seen only in the forecast and the --features.
    """
    from howsure.api.estimate import estimate

    outputs = [json_path, html_path, markdown_path]
    check_outputs([files, truth_in(roles), [reference]], outputs, rule)
    report = estimate(
        files, reference=reference, rule=rule, reference_where=reference_where, **roles
    )
    if html_path is not None:
        report.to_html(html_path)
    show(report, full, markdown_path, json_path)
    if gate:
        raise typer.Exit(_GATE_CODES[report.verdict])
