"""howsure audit"""

from typing import Annotated, Any

import typer

from howsure.cli.options import (
    READING,
    Files,
    Full,
    HtmlPath,
    JsonPath,
    MarkdownPath,
    OutcomeDelay,
    Tolerance,
    role_options,
    truth_in,
    with_options,
)
from howsure.cli.output import GATE_CODES, check_outputs, show
from howsure.roles import TOLERANCE


@with_options(role_options("audit"), READING)
def command(
    files: Files,
    full: Full = False,
    markdown_path: MarkdownPath = None,
    html_path: HtmlPath = None,
    json_path: JsonPath = None,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit with 0 for pass, 1 for fail, 3 for unsure.")
    ] = False,
    tolerance: Tolerance = TOLERANCE,
    reference: Annotated[
        str | None, typer.Option(metavar="FILE", help="The data that the model was built on.")
    ] = None,
    delay: OutcomeDelay = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Not judged; a model shown to score worse fails."),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="How much worse than the baseline is allowed. Default: 0.01."
        ),
    ] = None,
    reruns: Annotated[
        bool, typer.Option("--reruns", help="The --members are runs of one model, as seeds are.")
    ] = False,
    scale: Annotated[
        str | None, typer.Option(metavar="log", help="Take scores of numbers on log(1 + y).")
    ] = None,
    **roles: Any,
) -> None:
    """Check whether stated uncertainty can be trusted, and say why not.

    Roles left out are filled from usual column names, such as outcome, prob and date. A role that
    takes several columns may be repeated or given a quoted glob.
    """
    from howsure.api.audit import audit

    check_outputs(
        [files, truth_in(roles), [] if reference is None else [reference]],
        [json_path, html_path, markdown_path],
    )
    report = audit(
        files,
        tolerance=tolerance,
        reference=reference,
        delay=delay,
        baseline=baseline,
        margin=margin,
        reruns=reruns,
        scale=scale,
        **roles,
    )
    if html_path is not None:
        report.to_html(html_path)
    show(report, full, markdown_path, json_path)
    if gate:
        raise typer.Exit(GATE_CODES[report.verdict])
