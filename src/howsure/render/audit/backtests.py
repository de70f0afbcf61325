"""The table of each stated tail's backtest."""

from collections.abc import Sequence

from howsure.auditing.results import Result, Tail
from howsure.common.text import level_text
from howsure.render.blocks import Cell, Column, Limit, Sentence, Table
from howsure.render.phrases import result_name

_ZONES = ("red", "yellow", "green")


def backtests(results: Sequence[Result], limit: Limit) -> Table:
    def chance(p: float | None) -> Cell:
        return Cell("" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}")

    tails = [(result, tail) for result in results for tail in result.tails]
    if cut := len(tails) > limit.text:
        tails.sort(key=lambda pair: (_ZONES.index(pair[1].zone), pair[1].kupiec_p))
    rows = [
        [
            Cell(", ".join(filter(None, (result_name(result), _name(tail))))),
            Cell(f"{tail.breaches:,}"),
            Cell(f"{tail.expected:,.1f}"),
            chance(tail.kupiec_p),
            chance(tail.christoffersen_p),
            Cell(tail.zone),
        ]
        for result, tail in tails
    ]
    notes = [
        Sentence(_shortfall(tail), result_name(result))
        for result, tail in tails
        if tail.shortfall_p is not None
    ]
    names = ("breaches", "due", "Kupiec p", "Christoffersen p")
    columns = [Column("", "<"), *map(Column, names), Column("zone", "<")]
    return Table(
        "Backtests" + ", worst first" * cut,
        columns,
        rows[: limit.page],
        limit=limit,
        count=len(rows),
        notes=notes[: limit.text],
        gloss="Kupiec tests the number of breaches, and Christoffersen whether one follows "
        "another; a p near 0 counts against the forecast. The zone is Basel's traffic light. "
        "They take rows as independent; the verdict does not.",
    )


def _name(tail: Tail) -> str:
    return f"{tail.side} {level_text(tail.level)}"


def _shortfall(tail: Tail) -> str:
    z2 = (
        ""
        if tail.shortfall_z2 is None
        else f" Acerbi and Székely's Z2 is {tail.shortfall_z2:z.2f}."
    )
    return f"The test of its expected shortfall has p = {tail.shortfall_p:.2g}.{z2}"
