"""howsure decide"""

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
    role_options,
    truth_in,
    with_options,
)
from howsure.cli.output import UNSURE, check_outputs, show
from howsure.errors import InputError


@with_options(role_options("decide"), READING)
def command(
    files: Files,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Where to save the rule.")
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The most wrong, of the rows acted on.")
    ] = None,
    min_precision: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The least events, of the rows acted on.")
    ] = None,
    min_recall: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The least acted on, of the events.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=AMOUNT", help="Of a miss, a false-alarm and perhaps a review."),
    ] = None,
    within: Annotated[
        float | None, typer.Option(metavar="X", help="A number is wrong if it misses by more.")
    ] = None,
    assurance: Annotated[
        float, typer.Option(metavar="SHARE", help="How sure the promise must be.")
    ] = 0.95,
    either_side: Annotated[
        bool | None,
        typer.Option(
            "--either-side/--high-only",
            help="Also act on a low --prob, as a sure 'no'. Default: only on a high one.",
        ),
    ] = None,
    each_side: Annotated[
        bool, typer.Option("--each-side", help="--max-error holds for 'yes' and for 'no' apart.")
    ] = False,
    delay: OutcomeDelay = None,
    full: Full = False,
    markdown_path: MarkdownPath = None,
    html_path: HtmlPath = None,
    json_path: JsonPath = None,
    **roles: Any,
) -> None:
    """Find where it is safe to act on a forecast, and save that rule as JSON.

    Give one of --max-error, --min-precision and --min-recall. Where no threshold is shown to keep
    the promise, it exits with 3 and saves no rule. Or give what errors cost, as in --cost miss=20
    --cost false-alarm=1, for the calls with the lowest expected cost.
    """
    from howsure.api.decide import decide
    from howsure.repairs.applying.audit_commands import apply_command

    if output == "-":
        raise InputError("A rule is saved to a file. Name one, such as -o rule.json.")
    check_outputs([files, truth_in(roles)], [output, html_path, json_path, markdown_path])
    rule = decide(
        files,
        max_error=max_error,
        min_precision=min_precision,
        min_recall=min_recall,
        costs=_costs(cost) if cost else None,
        within=within,
        assurance=assurance,
        either_side=either_side,
        each_side=each_side,
        delay=delay,
        **roles,
    )
    if rule.safe and output is not None:
        rule.save(output)
    if html_path is not None:
        rule.to_html(html_path)
    if output is not None:
        rule._apply_command = apply_command(output, "decided.csv", roles)
    show(rule, full, markdown_path, json_path)
    if not rule.safe:
        raise typer.Exit(UNSURE)


def _costs(words: list[str]) -> dict[str, float]:
    amounts = {}
    for word in words:
        kind, _, amount = word.partition("=")
        if kind in amounts:
            raise InputError(f"--cost has {kind!r} twice. Give each kind once.")
        try:
            amounts[kind] = float(amount)
        except ValueError:
            raise InputError(f"--cost is {word!r}. Give a kind and an amount: miss=20.") from None
    return amounts
