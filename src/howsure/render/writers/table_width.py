"""Whether a table's columns fit side by side on a phone.

A page runs no script, so the width is reckoned from the text. The sizes are those of `style.css`,
in pixels.
"""

from collections.abc import Sequence

from howsure.render.blocks import Cell, ColumnHead, TableBlock
from howsure.render.plots.style import ems

_PHONE = 358  # a screen of 390, within the page's margins
_TYPE, _SMALL_TYPE = 13.6, 12.8
_BETWEEN_COLUMNS, _MARK, _INDENT = 8, 24, 19


def too_wide_for_a_phone(table: TableBlock) -> bool:
    widths = [
        _least_width(head, [row[index] for row in table.rows])
        for index, head in enumerate(table.columns)
    ]
    return sum(widths) + _BETWEEN_COLUMNS * (len(widths) - 1) > _PHONE


def _least_width(head: ColumnHead, cells: Sequence[Cell]) -> float:
    """Heads and names wrap between words. Figures and verdicts do not wrap."""
    widths = [_longest_word(f"{head.name} {head.under}") * _SMALL_TYPE]
    is_figure = head.align == "right"
    for cell in cells:
        text = ems(cell.text) if is_figure or cell.mark else _longest_word(cell.text)
        under = ems(cell.under) if is_figure else _longest_word(cell.under)
        before_text = _MARK if cell.mark else _INDENT if cell.indented else 0
        widths += [before_text + text * _TYPE, under * _SMALL_TYPE]
    return max(widths)


def _longest_word(text: str) -> float:
    return max(map(ems, text.split()), default=0.0)
