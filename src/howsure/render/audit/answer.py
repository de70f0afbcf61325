"""The answer to an audit's question: the verdict in words, why, and what to do."""

from collections.abc import Sequence
from dataclasses import replace

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.auditing.results import (
    ALL_OUTPUTS,
    Audit,
    Checked,
    Finding,
    Result,
)
from howsure.common.text import listed
from howsure.forecasts.base import Ability
from howsure.render import phrases
from howsure.render.blocks import (
    Answer,
    Paragraph,
    Sentence,
)
from howsure.render.phrases import (
    VERDICT_WORDS,
    gloss,
    group_name,
    result_name,
    some,
    worst_first,
)

_MANY_SKIPPED = 0.2
# In a group these findings are the rule, and its row in the table tells them.
_ROUTINE_IN_GROUPS = ("thin-evidence", "missing-outcomes", "no-skill")
_WHY_UNSURE = ("thin-evidence", "missing-outcomes", "rows-skipped")


def _headline(audit: Audit) -> str:
    """The answer to "can I trust it?", in a sentence or two."""
    whole = [result for result in audit.results if result.group is None]
    leading = [result for result in whole if result.output == ALL_OUTPUTS] or whole
    failing = [result for result in audit.results if result.verdict == "fail"]
    unskilled = [r for r in whole if any(finding.code == "no-skill" for finding in r.findings)]
    if len(leading) > 1:
        told = " ".join(_by_verdict(leading))
    elif leading[0].verdict == "fail":
        told = "The stated uncertainty cannot be trusted."
    elif failing:
        told = "The whole table does not fail."
    elif audit.verdict == "pass":
        told = "The stated uncertainty can be trusted, on rows like these."
    else:
        told = "There is not enough evidence to say whether the stated uncertainty can be trusted."
    groups = list(dict.fromkeys(group_name(r.group) for r in worst_first(failing) if r.group))
    if groups and any(r.verdict != "fail" for r in leading):
        fails = "Groups in which some fail:" if len(leading) > 1 else "It cannot be trusted for"
        told += f" {fails} {some(groups, '; ')}."
    if unskilled and len(unskilled) == len([r for r in whole if "skill" in r.metrics]):
        told += " None shows skill." if len(leading) > 1 else " It shows no skill."
        if any(f.code == "no-skill" and f.command for r in unskilled for f in r.findings):
            told = f"{told[:-1]} before a repair."
    elif unskilled:
        told += f" No skill is shown for {some(list(map(result_name, unskilled)), '; ')}."
    rows = [result.rows for result in leading]
    share = audit.skipped / (audit.skipped + (sum(rows) if audit.schema.roles.model else max(rows)))
    return told + (f" {share:.0%} of the rows were skipped." if share >= _MANY_SKIPPED else "")


def _scope(audit: Audit, passed: Sequence[Result]) -> str:
    """What a pass rests on, and what it says nothing of."""
    roles = audit.schema.roles
    checked = [where for where in passed[0].checked if all(where in r.checked for r in passed)]
    unchecked = []
    if audit.schema.can(Ability.CLAIMS) and "in its stated tails" not in checked:
        unchecked.append("far tails")
    sized = {"for huge misses", "in its expected shortfall"} & set(checked)
    if audit.schema.can(Ability.CLAIMS) and not sized:
        lone = len(audit.schema.spec.levels) == 1
        unchecked.append("the size of its misses" + " (no values of --shortfall)" * lone)
    if "over time" not in checked:
        unchecked.append(
            "change over time" + (" (these rows cannot show it)" if roles.time else " (no --time)")
        )
    if Checked.SLICES in checked:
        unchecked.append("kinds of rows that these features do not tell apart")
    elif roles.features:
        unchecked.append("slices of its features (these rows cannot show them)")
    else:
        unchecked.append(
            "kinds of rows other than these groups" if roles.by else "kinds of rows (no --by)"
        )
    return f"Checked: {listed(['on average', *checked])}. Not checked: {listed(unchecked)}."


def _by_verdict(results: Sequence[Result]) -> list[str]:
    sentences = {
        "fail": "Cannot be trusted",
        "unsure": "Not enough evidence",
        "pass": "Can be trusted",
    }
    named = {v: [r.model or "" for r in results if r.verdict == v] for v in sentences}
    return [f"{sentences[v]}: {some(names, ', ')}." for v, names in named.items() if names]


def _steps(audit: Audit, results: Sequence[Result]) -> list[Paragraph]:
    """A page opens with the finding that best explains the verdict, and with what to do."""
    passed, steps = audit.verdict == "pass", []
    if sound := [r for r in results if r.group is None and r.verdict == "pass"] * (
        audit.verdict != "fail" or len({r.model for r in results}) > 1
    ):
        steps.append(Paragraph([Sentence(_scope(audit, sound))], topic="What a pass covers"))
    advice = "Do not rely on it until the findings below are dealt with."
    advice = "No repair is needed." if passed else advice
    for result, finding in explaining(audit, results)[:1]:
        told, advice = Sentence(finding.message, result_name(result)), finding.remedy
        steps.append(Paragraph([told], topic="But note" if passed else "Why", page_only=True))
    commands = fit_commands(results)[:1] if audit.verdict == "fail" else []
    advice += " Audit again when the model or the data changes." * passed
    advice += " This fits a repair:" * len(commands)
    return [*steps, replace(gloss("What to do", advice), commands=commands)]


def explaining(audit: Audit, results: Sequence[Result]) -> list[tuple[Result, Finding]]:
    found = [
        (result, finding)
        for result in results
        if result.verdict == audit.verdict and (audit.verdict == "fail" or result.group is None)
        for finding in result.findings
    ]
    if audit.verdict == "pass":
        return [pair for pair in found if pair[1].code not in MISCALIBRATION_CODES]
    if audit.verdict == "unsure":
        return [pair for pair in found if pair[1].code in _WHY_UNSURE]
    faults = [pair for pair in found if pair[1].code in MISCALIBRATION_CODES]
    return faults or [pair for pair in found if pair[1].code not in phrases.FINDING_TITLES]


def without_routine(result: Result) -> Result:
    kept = (finding for finding in result.findings if finding.code not in _ROUTINE_IN_GROUPS)
    return replace(result, findings=tuple(kept))


def fit_commands(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(f.command for r in results for f in r.findings if f.command))


def leading_metrics(audit: Audit, results: Sequence[Result]) -> tuple[str, str, str]:
    second = "coverage" if "coverage" in results[0].metrics else "skill"
    scored = audit.main_score and not (audit.schema.mixes_targets and results[0].group is None)
    return audit.main_score if scored else "mace", second, "calibration_gap"


def audit_answer(audit: Audit, whole: Sequence[Result], groups: Sequence[Result]) -> Answer:
    steps = _steps(audit, [*worst_first(whole), *groups])
    return Answer(audit.verdict, VERDICT_WORDS[audit.verdict], _headline(audit), steps)
