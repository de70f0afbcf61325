"""The answer to an audit's question: the verdict in words, why, and what to do."""

from collections.abc import Iterable, Sequence

from howsure.auditing.findings.faults import CasesMismatched, LacksBaselineCases, WorseThanBaseline
from howsure.auditing.results import ALL_OUTPUTS, Audit, Checked, Result
from howsure.common.text import listed, points
from howsure.forecasts.base import Ability
from howsure.render.audit.advice import remedies, suggested_repair, what_a_fit_repairs
from howsure.render.audit.findings import findings_of, huge_misses, main_finding
from howsure.render.audit.ranking import compares_by_ratio, judged, leads, worst_first
from howsure.render.audit.sections import lead_sentence
from howsure.render.audit.value_at_risk import breaches_headline
from howsure.render.blocks import Answer, EntryLimit, Paragraph, Sentence, followed_by, sentences
from howsure.render.names import VERDICT_WORDS, first_few, group_name, result_name

_SKIPPED_SHARE_FOR_HEADLINE = 0.2
_REASONS = EntryLimit(text=3, page=3, rest="see the comparisons")
_MOST_REMEDIES = 3  # more would push the command off a phone's first screen


def audit_answer(audit: Audit, whole: Sequence[Result], groups: Sequence[Result]) -> Answer:
    steps = _steps(audit, judged([*worst_first(whole), *groups]))
    return Answer(audit.verdict, VERDICT_WORDS[audit.verdict], _headline(audit), steps)


def _headline(audit: Audit) -> str:
    """The answer to "can I trust it?", in a sentence or two."""
    whole = [result for result in audit.results if result.group is None]
    # One result for each model: that of all its outputs together, where it has several.
    models = [result for result in whole if result.output == ALL_OUTPUTS] or whole
    parts = [
        _trust(audit, models),
        breaches_headline(audit),
        _against_the_baseline(audit),
        _failing_groups(audit, models),
        _huge_misses(whole),
        _lack_of_skill(audit, judged(whole), several_models=len(models) > 1),
        _many_skipped(audit, models),
    ]
    return " ".join(filter(None, parts))


def _trust(audit: Audit, models: Sequence[Result]) -> str:
    if len(models) > 1:
        return _trust_by_model(audit, worst_first(judged(models)))
    if models[0].verdict == "fail":
        return "The stated uncertainty cannot be trusted."
    if any(result.verdict == "fail" for result in audit.results):
        return "The whole table does not fail."
    if audit.verdict == "pass":
        return "The stated uncertainty can be trusted, on rows like these."
    return _what_is_shown(models[0], timed=bool(audit.schema.roles.time))


def _what_is_shown(result: Result, timed: bool) -> str:
    """For one that is unsure."""
    bound = result.shown.gap_bound
    if result.shown.leans:
        return "The stated uncertainty is probably miscalibrated, though not shown to fail."
    if bound >= 1 and timed:
        return "This record is too short, or too alike, to show the stated uncertainty right."
    if bound >= 1:
        return "These rows are too few, or too alike, to show the stated uncertainty right."
    return f"The stated uncertainty is shown right to within {points(bound)}, short of a pass."


def _trust_by_model(audit: Audit, models: Sequence[Result]) -> str:
    """One whose verdict rests on the baseline is left to `_against_the_baseline`."""
    failing, leaning, bounded, unknown, passing = (list[str]() for _ in range(5))
    bound = 0.0
    only_worse = _fail_only_for_their_score(audit)
    for result in models:
        if result.verdict == "fail" and result.model in only_worse:
            continue
        if _is_unpaired(result) and not result.shown.leans:
            continue
        if result.verdict != "unsure":
            names = failing if result.verdict == "fail" else passing
        elif result.shown.leans:
            names = leaning
        elif result.shown.gap_bound < 1:
            names, bound = bounded, max(bound, result.shown.gap_bound)
        else:
            names = unknown
        names.append(result.model or "")
    lists = {
        "Cannot be trusted": failing,
        "Probably miscalibrated": leaning,
        f"Shown right to within {points(bound)}": bounded,
        "Not enough evidence": unknown,
        "Can be trusted": passing,
    }
    return " ".join(
        f"{words}: {first_few(names, ', ')}." for words, names in lists.items() if names
    )


def _worse_than_baseline(audit: Audit) -> list[str]:
    worse = (
        item
        for item in findings_of(worst_first(audit.results))
        if item.finding.code == WorseThanBaseline.code
    )
    return _names(result for result, _ in worse)


def _fail_only_for_their_score(audit: Audit) -> set[str | None]:
    """A result's first finding is the one that fails it, and a score's comes first only alone."""
    models: set[str | None] = set(_worse_than_baseline(audit))
    for result in audit.results:
        fault = result.findings[0].fault if result.findings and result.group is None else None
        if fault and fault.fails and not isinstance(fault, WorseThanBaseline):
            models.discard(result.model)
    return models


def _against_the_baseline(audit: Audit) -> str:
    """Only a named baseline holds the others to its score."""
    if all(result.judged for result in audit.results):
        return ""
    whole = [result for result in audit.results if result.group is None and result.judged]
    failing = _names(result for result in whole if result.verdict == "fail")
    whole = [result for result in whole if result.model not in failing]
    lists = {
        "Worse than the baseline": _worse_than_baseline(audit),
        "Not compared with the baseline on all its cases": _names(filter(_is_unpaired, whole)),
        "Behind the baseline, perhaps by over the margin": _names(filter(_is_behind, whole)),
    }
    sentences = [f"{words}: {first_few(names, ', ')}." for words, names in lists.items() if names]
    return " ".join(sentences) or "None is shown to be worse than the baseline by over the margin."


def _names(results: Iterable[Result]) -> list[str]:
    return list(dict.fromkeys(result.model or "" for result in results))


def _is_unpaired(result: Result) -> bool:
    """Whether it is unsure, and lacks some of the baseline's cases or differs on them."""
    faults = (finding.fault for finding in result.findings)
    unpaired = any(isinstance(fault, LacksBaselineCases | CasesMismatched) for fault in faults)
    return unpaired and result.verdict == "unsure"


def _is_behind(result: Result) -> bool:
    """Whether it is unsure, and its skill is shown to be negative."""
    skill = result.metrics.get("skill")
    return result.verdict == "unsure" and skill is not None and (skill.high or 0) < 0


def _huge_misses(whole: Sequence[Result]) -> str:
    names = [result_name(result) for result, _ in huge_misses(judged(whole))]
    if not names:
        return ""
    if len(whole) == 1:
        return "Some of its misses are huge."
    return f"Some misses are huge for {first_few(names, '; ')}."


def _failing_groups(audit: Audit, models: Sequence[Result]) -> str:
    """They are not named where every model fails on the whole table too."""
    failing = [
        result
        for result in audit.results
        if result.group and result.verdict == "fail" and result.judged
    ]
    if not failing or all(result.verdict == "fail" for result in judged(models)):
        return ""
    names = list(dict.fromkeys(group_name(result.group) for result in worst_first(failing)))
    opening = "Groups in which some fail:" if len(models) > 1 else "It cannot be trusted for"
    return f"{opening} {first_few(names, '; ')}."


def _lack_of_skill(audit: Audit, whole: Sequence[Result], several_models: bool) -> str:
    unskilled = [item for item in findings_of(whole) if item.finding.code == "no-skill"]
    if not unskilled:
        return ""
    names = [result_name(result) for result, _ in unskilled]
    if audit.baseline is not None:
        return f"Not shown to beat the baseline: {first_few(names, '; ')}."
    if len(unskilled) != sum("skill" in result.metrics for result in whole):
        return f"No skill is shown for {first_few(names, '; ')}."
    statement = "None shows skill" if several_models else "It shows no skill"
    repairable = any(finding.command for _, finding in unskilled)
    return f"{statement} before a repair." if repairable else f"{statement}."


def _many_skipped(audit: Audit, models: Sequence[Result]) -> str:
    # With --model, each row belongs to one model. Without it, the models share their rows.
    rows = [result.rows for result in models]
    scored = sum(rows) if audit.schema.roles.model else max(rows)
    share = audit.skipped / (audit.skipped + scored)
    return f"{share:.0%} of the rows were skipped." if share >= _SKIPPED_SHARE_FOR_HEADLINE else ""


def _steps(audit: Audit, results: Sequence[Result]) -> list[Paragraph]:
    """The finding that best explains the verdict, and what to do. A pass first says its scope."""
    steps = []
    passing = [result for result in results if result.group is None and result.verdict == "pass"]
    several_models = len({result.model for result in audit.results}) > 1
    scope = []
    if passing and (audit.verdict != "fail" or several_models):
        scope = sentences(_scope_of_pass(audit, passing))

    passed = audit.verdict == "pass"
    if main := main_finding(audit, results):
        topic = "But note" if passed else "Why"
        steps.append(Paragraph([main.sentence], topic=topic, page_only=True))
    steps.append(_what_to_do(audit, results))
    if passed:
        return [
            _why_it_passes(audit, passing),
            Paragraph(scope, topic="What a pass covers"),
            *steps,
        ]
    return [*steps, Paragraph(scope, topic="Scope")]


def _why_it_passes(audit: Audit, passing: Sequence[Result]) -> Paragraph:
    """The gap of the result with the highest bound, and the leads against a named baseline."""
    result = max(passing, key=lambda result: result.shown.gap_bound)
    gap, bound = result.metrics["calibration_gap"].value, result.shown.gap_bound
    text = f"Its calibration gap is {points(gap)}"
    if gap < bound < 1:
        text += f", and could be up to {points(bound)}"
    reasons = [
        Sentence(f"{text}. The tolerance is {points(result.tolerance)}.", result_name(result))
    ]
    baselines = {result.model for result in audit.results if not result.judged}
    for lead in leads(audit):
        if lead.group is None and baselines & {lead.a, lead.b}:
            reasons.append(lead_sentence(lead, compares_by_ratio(audit)))
    return Paragraph(reasons, topic="Why", limit=_REASONS, page_only=True)


def _what_to_do(audit: Audit, results: Sequence[Result]) -> Paragraph:
    advice = remedies(audit, results)
    if len(advice) > _MOST_REMEDIES:
        advice[_MOST_REMEDIES:] = sentences("Advice for the others follows the findings.")
    closing = ""
    if audit.verdict == "pass":
        advice = advice or sentences("No repair is needed.")
        closing = "Audit again when the model or the data changes."
    advice = advice or sentences("Do not rely on it until the findings below are dealt with.")
    if commands := suggested_repair(audit, results):
        closing = f"To repair {what_a_fit_repairs(audit)}:"
    return Paragraph(
        followed_by(advice, closing), commands=commands, topic="What to do", page_only=True
    )


def _scope_of_pass(audit: Audit, passing: Sequence[Result]) -> str:
    """What was checked in all of these results, and what a pass says nothing of."""
    checked = [
        where for where in passing[0].checked if all(where in result.checked for result in passing)
    ]
    unchecked = _unchecked(audit, checked)
    return f"Checked: {listed(['on average', *checked])}. Not checked: {listed(unchecked)}."


def _unchecked(audit: Audit, checked: Sequence[Checked]) -> list[str]:
    schema, roles = audit.schema, audit.schema.roles
    unchecked = []
    if schema.can(Ability.CLAIMS):
        if Checked.TAILS not in checked:
            unchecked.append("far tails")
        if Checked.FAR_MISSES not in checked and Checked.SHORTFALL not in checked:
            reason = " (no values of --shortfall)" if len(schema.spec.levels) == 1 else ""
            unchecked.append(f"the size of its misses{reason}")
    if len(schema.outputs) > 1:
        unchecked.append("the dependence between its outputs")
    if Checked.OVER_TIME not in checked:
        reason = "these rows cannot show it" if roles.time else "no --time"
        unchecked.append(f"change over time ({reason})")
    if Checked.SLICES in checked:
        unchecked.append("kinds of rows that these features do not tell apart")
    elif roles.features:
        unchecked.append("slices of its features (these rows cannot show them)")
    elif roles.by:
        unchecked.append("kinds of rows other than these groups")
    else:
        unchecked.append("kinds of rows (no --by)")
    return unchecked
