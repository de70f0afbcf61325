"""Find the rows at the foot of a table that sum up the others."""

import re
from collections.abc import Callable, Iterable, Sequence

import polars as pl

from howsure.tables.parts import ROW

# No model or group has such a name, however often it occurs.
_SUBTOTAL = re.compile("(?:sub-?total|zwischensumme|sous-total):?")
_TOTAL = re.compile(
    "(?:(?:grand |overall )?(?:totals?|sum|average|avg\\.?|mean|median)|overall"
    "|summe|gesamt(?:summe|ergebnis)?|insgesamt|mittelwert|durchschnitt"
    "|somme|moyenne|total g[eé]n[eé]ral|totale|promedio|totaal|gemiddelde):?"
)


def find_totals(
    last_rows: Sequence[Sequence[str]], column: Callable[[int], Iterable[pl.DataFrame]]
) -> frozenset[int]:
    """The last rows that begin with a word like Total, unless their column has it elsewhere too.

    `column` gives the text at a place in the row, and ROW, for the whole table in pieces.
    """
    firsts = [
        next((place, cell.strip().lower()) for place, cell in enumerate(row) if cell.strip())
        for row in last_rows
        if "".join(row).strip()
    ]
    labels = set()
    for place, label in reversed(firsts[2:]):
        if not (_TOTAL.fullmatch(label) or _SUBTOTAL.fullmatch(label)):
            break
        labels.add((place, label))
    totals: set[int] = set()
    for place, label in labels:
        rows: list[int] = []
        for piece in column(place):
            text = piece.to_series().str.strip_chars().str.to_lowercase()
            rows += piece[ROW].filter(text == label).head(2).to_list()
        if len(rows) == 1 or _SUBTOTAL.fullmatch(label):
            totals.update(rows)
    return frozenset(totals)
