"""howsure fit"""

from typing import Annotated, Any

import typer

from howsure.cli.options import (
    READING,
    Files,
    Full,
    HtmlPath,
    MarkdownPath,
    role_options,
    truth_in,
    with_options,
)
from howsure.cli.output import FAILED, check_outputs, show
from howsure.errors import InputError

_LIMIT = "X|OUTCOME=X"


@with_options(role_options("fit"), READING)
def command(
    files: Files,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where to save the repair.")
    ],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="A method to fit directly, with no contest.")
    ] = "auto",
    floor: Annotated[
        list[str] | None,
        typer.Option(metavar=_LIMIT, help="The least an outcome can be; -inf for none."),
    ] = None,
    ceiling: Annotated[
        list[str] | None, typer.Option(metavar=_LIMIT, help="The most an outcome can be.")
    ] = None,
    cross_fit: Annotated[
        bool,
        typer.Option(help="Let every row set the thresholds, or hold some out to keep them exact."),
    ] = True,
    full: Full = False,
    markdown_path: MarkdownPath = None,
    html_path: HtmlPath = None,
    **roles: Any,
) -> None:
    """Learn a repair from past forecasts and outcomes, and save it as JSON.

    A few methods are compared by cross-validation, and a forecast that needs nothing stays as it
    is. To name one: for an event, none, blend, platt, beta, isotonic, venn-abers. For classes:
    conformal, temperature, vector, curved, matrix. For a mean or members: none, conformal,
    residuals, scale, regression, smooth, log, across, stated-tails, members, padded. For quantiles
    or an interval: none, conformal, per-side, proportional, log. With --features: boosted.

    A repair that fails on rows that it did not see is still saved, and the exit code is 1.
    """
    from howsure.api.fit import fit
    from howsure.render.repair.answer import repair_answer
    from howsure.repairs.applying.audit_commands import apply_command

    if output == "-":
        raise InputError("A repair is saved to a file. Name one, such as -o repair.json.")
    check_outputs([files, truth_in(roles)], [output, html_path, markdown_path])
    least, most = _limit(floor, "--floor"), _limit(ceiling, "--ceiling")
    repair = fit(files, method=method, floor=least, ceiling=most, cross_fit=cross_fit, **roles)
    repair.save(output)
    if html_path is not None:
        repair.to_html(html_path)
    repair._apply_command = apply_command(output, "repaired.csv", roles)
    show(repair, full, markdown_path)
    if repair_answer(repair.story).verdict == "fail":
        raise typer.Exit(FAILED)


def _limit(given: list[str] | None, option: str) -> float | dict[str, float] | None:
    """One number for every output, or a number for each that is named."""
    if not given:
        return None
    limits = {}
    for text in given:
        name, _, number = text.rpartition("=")
        try:
            limits[name] = float(number)
        except ValueError:
            raise InputError(f"{option} is {text!r}. Give a number, or OUTCOME=NUMBER.") from None
    if len(limits) < len(given) or ("" in limits and len(given) > 1):
        raise InputError(f"Give {option} once, or once for each outcome as OUTCOME=NUMBER.")
    return limits.get("", limits)
