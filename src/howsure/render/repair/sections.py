"""The parts of a repair's report that are sentences: its method, its promise and its use."""

from collections.abc import Sequence

from howsure.common.text import counted
from howsure.render.blocks import BulletList, EntryLimit, Paragraph, Sentence, sentences
from howsure.render.names import model_and_output
from howsure.render.repair.answer import harm_warning
from howsure.repairs.story import Account, Story

LISTED = EntryLimit(text=12, page=40, rest="see the story in the saved repair")


def chosen_method(account: Account, with_meaning: bool = True) -> Paragraph:
    """That of a repair with one model and one output."""
    texts = [f"Repair: {account.method}, from {_rows_and_reason(account)}"]
    if with_meaning:
        texts.append(_meaning(account))
    return Paragraph(sentences(*texts), topic="Chosen", prominent=True)


def chosen_methods(accounts: Sequence[Account]) -> BulletList:
    entries = [
        Paragraph(
            sentences(f"{account.method}. {_meaning(account)}"),
            model_and_output(account.model, account.output),
            details=sentences(f"From {_rows_and_reason(account)}"),
        )
        for account in accounts
    ]
    return BulletList("", entries, limit=LISTED)


def _rows_and_reason(account: Account) -> str:
    return f"{counted(account.rows, 'row')}. {account.reason}"


def _meaning(account: Account) -> str:
    if not account.groups:
        return account.meaning
    counts = ", ".join(f"{count:,} {method}" for method, count in account.groups.items())
    return f"{account.meaning} Groups, by their method: {counts}."


def harm_paragraph(story: Story) -> Paragraph:
    return Paragraph([Sentence(harm_warning(story), verbatim=True)], "Warning", prominent=True)


def promise_paragraph(story: Story, with_held_out: bool = False) -> Paragraph:
    text = f"{story.held_out} {story.guarantee}" if with_held_out else story.guarantee
    if story.no_promise:
        return Paragraph(sentences(text), "Warning", topic="No promise", prominent=True)
    return Paragraph(sentences(text), topic="Its promise", prominent=True)


def closing_paragraphs(story: Story, apply_command: str | None) -> list[Paragraph]:
    """The fit's notices; or, from the command, which has printed those, how to use its file.

    The command's report still repeats the notices about rows that were left out.
    """
    if apply_command is None:
        return [Paragraph(sentences(*story.notices), "Note")]
    notes = list(story.unused_row_notices)
    if story.missing_warning and not story.guarantee_repeats_missing_warning:
        notes.append(story.missing_warning)
    return [
        Paragraph(sentences(*notes), "Note"),
        Paragraph(sentences("Saved. To use it on new forecasts:"), commands=[apply_command]),
    ]
