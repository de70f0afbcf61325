"""Find a sheet's or text file's header below any title, and the totals at its foot."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise, tee
from statistics import median_high

import polars as pl

from howsure.tables.batches import ROW
from howsure.tables.parsing.labels import without_formula_guard
from howsure.tables.parsing.numbers import LOOKS_NUMERIC, MISSING, TRUTH

SAMPLE_ROWS = 200

_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def usual_length(rows: Sequence[Sequence[str]]) -> int:
    """The commonest number of cells in a row; of several, the largest."""
    lengths = Counter(len(row) for row in rows if not is_blank(row))
    return max(lengths, key=lambda length: (lengths[length], length), default=0)


def is_value(cell: str) -> bool:
    """Whether a cell looks more like data than like a column's name."""
    text = cell.strip().lower()
    named = text in TRUTH or text in MISSING
    return bool(text and (named or re.fullmatch(LOOKS_NUMERIC, text) or _DATE.match(text)))


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The index of the header: the first row to span the table, unless the next is a better one.

    A row spans the table if it fills more than half as many cells as a usual row. The next is
    better if it holds only names above values, and is wider, or follows a gap or a remark. A wrong
    choice cannot pass unseen, since the columns asked for are then not found.
    """
    filled = {
        index: positions
        for index, row in enumerate(rows)
        if (positions := [position for position, cell in enumerate(row) if cell.strip()])
    }
    if not filled:
        return None
    filled_rows = list(filled)
    counts = [len(filled[index]) for index in filled_rows]
    # Notes above the table may outnumber its rows, so the last rows count too.
    usual_count = max(median_high(counts), median_high(counts[-3:]))
    has_values = [any(map(is_value, rows[index])) for index in filled_rows]
    for rank, (index, below) in enumerate(pairwise(filled_rows)):
        count = counts[rank]
        beside_index = count == 1 and usual_count == 2 and filled[index][0] > 0
        if 2 * count <= usual_count and not beside_index:
            if count > 1 and all(has_values[rank + 1 :]):
                return index
            continue
        if count > 1 and "-+-" in rows[below][0]:  # psql's rule, under its padded names
            return index
        names_below = not has_values[rank + 1] and any(has_values[rank + 2 : rank + 7])
        set_apart = below > index + 1 and counts[rank + 1] == count
        prose = _has_padded_cells(rows[index]) and not _has_padded_cells(rows[below])
        remark = rows[index][0].startswith("#") or has_values[rank] or prose
        if not (names_below and (counts[rank + 1] > count or set_apart or remark)):
            return index
    return filled_rows[0] if has_values[-1] else filled_rows[-1]


def _has_padded_cells(row: Sequence[str]) -> bool:
    return any(cell.startswith(" ") for cell in row[1:])


def column_names(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[str]:
    """The header's names, without the empty columns that trailing separators make."""
    names = [cell.strip() for cell in header]
    while names and not names[-1]:
        position = len(names) - 1
        if any(len(row) == len(header) and row[position].strip() for row in body):
            break
        names.pop()
    return named(names)


def named(header: Sequence[str]) -> list[str]:
    """An index column keeps its empty name; any other unnamed column is named by its position."""
    names = [without_formula_guard(cell.strip()) for cell in header]
    return [
        name or (f"column_{position + 1}" if position else "")
        for position, name in enumerate(names)
    ]


# No model or group has such a name, however often it occurs.
_SUBTOTAL = re.compile("(?:sub-?total|zwischensumme|sous-total):?")
_TOTAL = re.compile(
    "(?:(?:grand |overall )?(?:totals?|sum|average|avg\\.?|mean|median)|overall"
    "|summe|gesamt(?:summe|ergebnis)?|insgesamt|mittelwert|durchschnitt"
    "|somme|moyenne|total g[eé]n[eé]ral|totale|promedio|totaal|gemiddelde):?"
)


def find_totals(
    upward: Iterable[Sequence[str]], column: Callable[[int], Iterable[pl.DataFrame]]
) -> frozenset[int]:
    """The last rows that begin with a word like Total, unless their column has it elsewhere too.

    `upward` are some rows, from the last one up. The two highest of them are never totals.
    `column` gives the text at a position in the row, and ROW, for the whole table in batches.
    """
    firsts, above = tee(
        next((position, cell.strip().lower()) for position, cell in enumerate(row) if cell.strip())
        for row in upward
        if not is_blank(row)
    )
    labels = set()
    for (position, label), _ in zip(firsts, islice(above, 2, None), strict=False):
        if not (_TOTAL.fullmatch(label) or _SUBTOTAL.fullmatch(label)):
            break
        labels.add((position, label))
    totals: set[int] = set()
    for position, label in labels:
        rows: list[int] = []
        for batch in column(position):
            text = batch.to_series().str.strip_chars().str.to_lowercase()
            rows += batch[ROW].filter(text == label).head(2).to_list()
        if len(rows) == 1 or _SUBTOTAL.fullmatch(label):
            totals.update(rows)
    return frozenset(totals)
