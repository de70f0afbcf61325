"""Each model's response (`outside`, `keep-looking` or `stop`), with its reason."""

from collections.abc import Sequence

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.render.audit.findings import merge_repeats
from howsure.render.audit.ranking import leads
from howsure.render.audit.tables import ResultColumn
from howsure.render.blocks import Cell, ColumnHead, EntryLimit, Paragraph, Sentence, sentences
from howsure.render.names import first_few

# In the order in which they are shown.
_TOPICS = {"outside": "Outside", "keep-looking": "Keep looking", "stop": "Stop looking"}
# What each means, where there is no room for every model's own reason.
_MEANINGS = {
    "outside": "These rows are unlike the reference, which cannot vouch for them.",
    "keep-looking": "The runs disagree, and their mean scores better than one run.",
    "stop": "What is left looks like noise, but agreement is only a lower bound.",
}
_REASONS = EntryLimit(text=20, page=3, rest="see the table of models")


def response_column(shown: Sequence[Result]) -> ResultColumn | None:
    """Of models or outputs, if any has one. A group's response is left to the JSON."""
    if shown[0].group is not None or not any(result.response for result in shown):
        return None
    cells = [Cell(result.response or "") for result in shown]
    return ResultColumn(ColumnHead("response", "left"), cells)


def limit_of_stop(shown: Sequence[Result]) -> list[Sentence]:
    """The note for a table in which only outputs get `stop`, as no model's reason then says it."""
    stopped = [result for result in shown if result.response == "stop" and result.group is None]
    of_outputs = [result for result in stopped if result.output not in (None, ALL_OUTPUTS)]
    if stopped and len(of_outputs) == len(stopped):
        return sentences(f"stop: {_MEANINGS['stop']}")
    return []


def _models_by_response(whole: Sequence[Result]) -> dict[str, list[Result]]:
    """A model with several outputs has the response of them all."""
    models = [result for result in whole if result.output == ALL_OUTPUTS] or whole
    by_response = {name: [r for r in models if r.response == name] for name in _TOPICS}
    return {name: results for name, results in by_response.items() if results}


def _reasons(results: Sequence[Result]) -> list[Sentence]:
    """Each different one, with the models that have it."""
    return merge_repeats(Sentence(r.response_reason or "", r.model or "") for r in results)


def response_lines(whole: Sequence[Result], room: int) -> list[Sentence]:
    """For one screen. Where `room` is short, what a response means replaces its reasons."""
    lines = []
    for name, results in _models_by_response(whole).items():
        reasons = _reasons(results)
        # Only its reason has the gain of averaging, so a lone one always stays.
        most_reasons = max((room + 1) // 2, name == "keep-looking")
        if len(reasons) > most_reasons:
            reasons = [Sentence(_MEANINGS[name])]  # the table says whose it is
        for reason in reasons:
            label = f"{name} ({reason.about})" if reason.about else name
            lines.append(reason._replace(about=label))
    return lines


def response_paragraphs(audit: Audit, whole: Sequence[Result]) -> list[Paragraph]:
    """For a full report. A page lifts them into its answer."""
    paragraphs = []
    for name, results in _models_by_response(whole).items():
        details = _beaten(audit, results) if name == "stop" else []
        paragraphs.append(
            Paragraph(
                _reasons(results),
                name,
                topic=_TOPICS[name],
                details=details,
                prominent=True,
                limit=_REASONS,
            )
        )
    return paragraphs


def _beaten(audit: Audit, stopped: Sequence[Result]) -> list[Sentence]:
    """What looks like noise to one model is not all noise, if another really leads it."""
    behind = {lead.a for lead in leads(audit) if lead.real and lead.group is None}
    names = [result.model for result in stopped if result.model in behind]
    if not names:
        return []
    text = "Another model scores better, so other inputs or another design can still help."
    return [Sentence(text, first_few(names, "; "))]
