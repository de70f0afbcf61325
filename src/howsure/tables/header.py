"""Find the header among the first rows of a text file or sheet, below any title."""

import re
from collections import Counter
from collections.abc import Sequence

from howsure.tables.labels import unguarded
from howsure.tables.numbers import LOOKS_NUMERIC, MISSING

SAMPLE_ROWS = 200

_TRUTH = {"true", "false", "yes", "no"}
_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+")


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def usual_length(rows: Sequence[Sequence[str]]) -> int:
    lengths = Counter(len(row) for row in rows if not is_blank(row))
    return max(lengths, key=lambda length: (lengths[length], length), default=0)


def is_value(cell: str) -> bool:
    """Whether a cell looks more like data than like a column's name."""
    text = cell.strip().lower()
    named = text in _TRUTH or text in MISSING
    return bool(text and (named or re.fullmatch(LOOKS_NUMERIC, text) or _DATE.match(text)))


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """The index of the header: the first row to span the table, unless the next is a better one.

    A wrong choice cannot pass unseen, since the columns asked for are then not found.
    """
    filled = {
        index: places
        for index, row in enumerate(rows)
        if (places := [place for place, cell in enumerate(row) if cell.strip()])
    }
    if not filled:
        return None
    order = list(filled)
    counts = sorted(len(filled[index]) for index in order)
    usual = counts[len(counts) // 2]
    for position, index in enumerate(order[:-1]):
        below = order[position + 1]
        count, names_below = len(filled[index]), not any(map(is_value, rows[below]))
        beside_index = count == 1 and usual == 2 and filled[index][0] > 0
        if 2 * count <= usual and not beside_index:
            if count == 1 or any(
                not any(map(is_value, rows[later])) for later in order[position + 1 :][:20]
            ):
                continue
            return index
        values_follow = any(any(map(is_value, rows[later])) for later in order[position + 2 :][:5])
        outdone = len(filled[below]) > count or (len(filled[below]) == count and below > index + 1)
        remark = rows[index][0].startswith("#") or any(map(is_value, rows[index])) or count == 1
        if not (names_below and values_follow and (outdone or remark)):
            return index
    return order[-1] if not any(map(is_value, rows[order[-1]])) else order[0]


def column_names(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[str]:
    """The header's names, without the empty columns that trailing separators make."""
    names = [cell.strip() for cell in header]
    while names and not names[-1]:
        place = len(names) - 1
        if any(len(row) == len(header) and row[place].strip() for row in body):
            break
        names.pop()
    return named(names)


def named(header: Sequence[str]) -> list[str]:
    """An index column keeps its empty name; any other unnamed column is named by its position."""
    names = [unguarded(cell.strip()) for cell in header]
    return [name or (f"column_{place + 1}" if place else "") for place, name in enumerate(names)]
