"""Fitting a short report on one screen.

Each verb makes its short report for a given `room`, from `MOST_ROOM` down to 0. With less room it
shows fewer rows and fewer blocks, and says what it left out.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from howsure.common.text import counted
from howsure.data.left_out import Caveat, SkippedRows
from howsure.render.blocks import EntryLimit, Paragraph, ReportContent, sentences
from howsure.render.writers.terminal import as_text

LINES_FOR_ONE_MODEL, LINES_FOR_SEVERAL_MODELS = 24, 40
MOST_ROOM = 5


class Screen(NamedTuple):
    """Its height, and the most rows that a table of models or outputs may take of it."""

    lines: int
    table_rows: int


def screen_for(models: Iterable[str | None], room: int) -> Screen:
    if len(set(models)) > 1:
        return Screen(LINES_FOR_SEVERAL_MODELS, table_rows=11 + room)
    return Screen(LINES_FOR_ONE_MODEL, table_rows=2 + 3 * room)


def on_one_screen(short_report: Callable[[int], ReportContent], keywords: bool) -> str:
    """The text of the report with the most room that fits.

    Where even none is too much, it loses its expendable blocks, the last first.
    """
    for room in range(MOST_ROOM, -1, -1):
        report = short_report(room)
        text = as_text(report, keywords)
        if text.count("\n") < report.screen_lines:
            return text
    for dropped in reversed([block for block in report.blocks if block.expendable]):
        report = replace(report, blocks=[block for block in report.blocks if block is not dropped])
        text = as_text(report, keywords)
        if text.count("\n") < report.screen_lines:
            break
    return text


def at_most(entries: int) -> EntryLimit:
    return EntryLimit(entries, entries, "see --full")


def _notes_shown(room: int) -> int:
    return room // 2


def first_notes(notes: Sequence[str], room: int) -> Paragraph:
    if not _notes_shown(room):
        return Paragraph()
    return Paragraph(sentences(*notes), "Note", limit=at_most(_notes_shown(room)))


def pointer_to_full(notes: Sequence[Caveat], room: int) -> str:
    """Where the rest is. It counts any skipped rows whose note had no room."""
    skipped, first = "", True
    for position, note in enumerate(notes):
        if isinstance(note, SkippedRows):
            if position >= _notes_shown(room):
                # Beside another count, a bare one would be taken for the total.
                skipped += f"{note.summary}. " if first else f"Skipped {note.count:,} more. "
            first = False
    if notes and not _notes_shown(room):
        return f"{skipped}--full prints the rest, with {counted(len(notes), 'note')}."
    return f"{skipped}--full prints the rest."
