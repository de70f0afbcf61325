"""The parts of an audit that are sentences: slices, remedies, comparisons, evidence and legs."""

import re
import shlex
from collections.abc import Sequence

from howsure.auditing.results import Audit, Comparison, Leg, Result, Slice
from howsure.common.text import capital, counted, percent
from howsure.render.audit.advice import ALL_ROWS, what_a_fit_repairs
from howsure.render.audit.findings import finding_title, findings_of, fit_commands, merge_repeats
from howsure.render.audit.ranking import compares_by_ratio, leads
from howsure.render.blocks import BulletList, EntryLimit, Paragraph, Section, Sentence, sentences
from howsure.render.digits import fixed_decimals, interval_text, rounded_cell
from howsure.render.names import first_few, group_name, joined, metric_name, result_name
from howsure.roles import Roles
from howsure.stats.estimates import Metric
from howsure.tables.where.syntax import column_text, constant_text

_SLICES = EntryLimit(text=8, page=24)
_COMPARISONS = EntryLimit(text=20, page=40)
_WITHIN_A_PARAGRAPH = EntryLimit(text=6, page=8)
_RATIO_DIGITS = Metric(1.0, 0.9, 1.1)  # rounded like this, a ratio keeps two decimals or more
_SPECIAL_WITHIN_DOUBLE_QUOTES = re.compile(r'["$`\\!]')


# Slices.


def slices_section(results: Sequence[Result], roles: Roles) -> Section:
    """The slices in which a forecast is wrong, each with the flag that picks its rows."""
    paragraphs: list[Paragraph] = []
    for result in results:
        for row_slice in result.slices:
            number = len(paragraphs) + 1
            rates = Sentence(_slice_rates(row_slice), result_name(result), verbatim=True)
            flag = where_flag(row_slice, result, roles)
            paragraphs.append(Paragraph([rates], f"{number}.", [flag], topic=f"Slice {number}"))
    return Section("Slices where it is wrong, worst first", paragraphs, limit=_SLICES)


def _slice_rates(row_slice: Slice) -> str:
    observed = rounded_cell("coverage", Metric(row_slice.observed, row_slice.low, row_slice.high))
    stated = percent(row_slice.stated, 1 if 0.01 < row_slice.stated < 0.99 else 3)
    return (
        f"{capital(row_slice.subject)}: {observed.text} ({observed.under}) against {stated} "
        f"stated, in {counted(row_slice.rows, 'row')}."
    )


def where_flag(row_slice: Slice, result: Result, roles: Roles) -> str:
    """With all that narrowed this result's rows, so that it can replace the user's --where."""
    conditions = [f"({roles.where})"] if roles.where and roles.where.strip() else []
    if roles.model and result.model is not None:
        conditions.append(f"{column_text(roles.model[0])} = {constant_text(result.model)}")
    where = " AND ".join([*conditions, row_slice.where])
    if _SPECIAL_WITHIN_DOUBLE_QUOTES.search(where):
        return f"--where {shlex.quote(where)}"
    return f'--where "{where}"'


# Remedies.


def remedies_list(audit: Audit, results: Sequence[Result]) -> BulletList:
    """Each remedy, with the names of those that it is for."""
    has_several = len(audit.results) > 1
    names_of: dict[tuple[str, str], dict[str, None]] = {}
    for result, finding in findings_of(results):
        name = (result_name(result) or ALL_ROWS) if has_several else ""
        names_of.setdefault((finding.code, finding.remedy), {})[name] = None
    entries = [
        Paragraph([Sentence(remedy, first_few(list(names), "; "))], code, topic=finding_title(code))
        for (code, remedy), names in names_of.items()
    ]
    label = f"To repair {what_a_fit_repairs(audit)}"
    repair = Paragraph([], label, fit_commands(results), limit=_WITHIN_A_PARAGRAPH)
    return BulletList("What to do", [*entries, repair])


# Comparisons of models.


def comparisons_section(audit: Audit, within_groups: bool) -> Section:
    scope = " within groups" if within_groups else ""
    by_ratio = compares_by_ratio(audit)
    figures = "Ratios of" if by_ratio else "Differences in"
    title = f"{figures} {metric_name(audit.main_score)}{scope}, on common cases"
    paragraphs = [
        Paragraph([lead_sentence(lead, by_ratio)], details=sentences(counted(lead.cases, "case")))
        for lead in leads(audit)
        if (lead.group is not None) == within_groups
    ]
    return Section(title, paragraphs, limit=_COMPARISONS)


def lead_sentence(lead: Comparison, by_ratio: bool) -> Sentence:
    """As in "b leads a by 0.012 (0.004 to 0.020): real", or with b's score over a's."""
    about = joined(lead.output, group_name(lead.group))
    if lead.value == lead.low == lead.high == 0:
        tie = f"{lead.b} and {lead.a} score the same on their common cases"
        return Sentence(tie, about=about, verbatim=True, rounded=tie)
    if lead.real:
        judgement = "real"
    elif lead.low is None:
        judgement = "too few cases"
    else:
        judgement = "could be chance"

    def worded(size: str, interval: str) -> str:
        bounds = f" ({interval})" if interval else ""
        how_far = f", at {size}{bounds} times its score" if by_ratio else f" by {size}{bounds}"
        return f"{lead.b} leads {lead.a}{how_far}: {judgement}"

    figure = lead.ratio.inverse() if by_ratio else Metric(lead.value, lead.low, lead.high)
    rounded = rounded_cell(lead.metric, figure, [_RATIO_DIGITS] if by_ratio else [])
    return Sentence(
        worded(fixed_decimals(figure.value, 4), interval_text(figure)),
        about=about,
        verbatim=True,
        rounded=worded(rounded.text, rounded.under),
    )


# Evidence, and the legs of uncertainty.


def evidence_section(results: Sequence[Result]) -> Section:
    texts = [Sentence(result.evidence, result_name(result)) for result in results]
    return Section("Evidence", [_named_where_they_differ(texts)])


def _named_where_they_differ(texts: Sequence[Sentence], label: str = "") -> Paragraph:
    different = merge_repeats(texts)
    if len(different) == 1:
        different = [different[0]._replace(about="")]
    return Paragraph(different, label, limit=_WITHIN_A_PARAGRAPH)


def _legs_by_name(results: Sequence[Result]) -> dict[str, list[tuple[str, Leg]]]:
    """For each leg of uncertainty, each result's name and its reading."""
    readings: dict[str, list[tuple[str, Leg]]] = {}
    for result in results:
        for leg in result.legs:
            readings.setdefault(leg.name, []).append((result_name(result), leg))
    return readings


def legs_section(results: Sequence[Result]) -> Section:
    """Those that were measured, or asked for."""
    paragraphs = []
    for leg_name, readings in _legs_by_name(results).items():
        if any(leg.wanted for _, leg in readings):
            texts = [_leg_sentence(leg, about=name) for name, leg in readings]
            paragraphs.append(_named_where_they_differ(texts, leg_name))
    return Section("Sources of uncertainty", paragraphs)


def _leg_sentence(leg: Leg, about: str) -> Sentence:
    if leg.value is None:
        return Sentence(leg.advice, about)
    advice = f"{leg.advice} {leg.beside}"
    return Sentence(
        f"{fixed_decimals(leg.value)}. {advice}", about, rounded=f"{leg.value:.3f}. {advice}"
    )


def legs_summary(results: Sequence[Result]) -> Paragraph:
    """A line for each leg that was measured: the highest readings, or one with its advice."""
    lines = []
    for leg_name, readings in _legs_by_name(results).items():
        measured = [(n, leg.value) for n, leg in readings if leg.wanted and leg.value is not None]
        if not measured:
            continue
        measured.sort(key=lambda reading: -round(reading[1], 2))
        values = [f"{name} {value:.2f}".strip() for name, value in measured]
        text = f"{capital(leg_name)} leg: {first_few(values, ', ', most=4)}."
        if len(readings) == 1:
            ((_, only_leg),) = readings
            text += f" {only_leg.advice}"
        lines.append(Sentence(text, verbatim=True))
    return Paragraph(lines)
