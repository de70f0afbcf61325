"""An audit's findings: which of them explains the verdict, and how they are listed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from howsure.auditing.findings.faults import (
    MISCALIBRATION_CODES,
    TooManyFarMisses,
    WorseThanBaseline,
)
from howsure.auditing.results import Audit, Finding, Result
from howsure.common.text import capital
from howsure.render.audit.ranking import judged
from howsure.render.blocks import BulletList, Paragraph, Sentence
from howsure.render.names import first_few, result_name
from howsure.stats.verdict import Verdict

# The findings of a check that is not here go by their code.
FINDING_TITLES = {
    "reversed": "Reversed",
    "rows-skipped": "Too many rows skipped",
    "overconfident": "Surer than it should be",
    "underconfident": "Less sure than it could be",
    "biased": "Leans one way",
    "certain-and-wrong": "Near certain, and wrong",
    "wrong-in-range": "Wrong in part of its range",
    "wrong-in-slice": "Wrong in a slice of rows",
    "changed-over-time": "Changed over time",
    "misses-cluster": "Misses come in runs",
    "worse-than-baseline": "Worse than the baseline",
    "no-skill": "No skill shown",
    "thin-evidence": "Too little evidence",
    "spread-uninformative": "The spread says little",
    "replicates-disagree": "Runs disagree",
    "replicates-identical": "Runs are copies",
    "confidently-wrong": "Runs agree, and are wrong",
    "out-of-reference": "Unfamiliar data",
    "missing-outcomes": "Outcomes are missing",
}
FAILING_CODES = (*MISCALIBRATION_CODES, WorseThanBaseline.code)
# Small groups usually have these, and their rows in the table of groups show as much.
_ROUTINE_IN_GROUPS = ("thin-evidence", "missing-outcomes", "no-skill")
_REASONS_TO_BE_UNSURE = ("thin-evidence", "missing-outcomes", "rows-skipped")
_MOST_RESULTS_LISTED_APART = 4
_MOST_DETAILS = 3


class ResultFinding(NamedTuple):
    """A finding, with the result that has it."""

    result: Result
    finding: Finding

    @property
    def sentence(self) -> Sentence:
        return Sentence(self.finding.message, about=result_name(self.result))


def findings_of(results: Iterable[Result]) -> list[ResultFinding]:
    return [ResultFinding(result, finding) for result in results for finding in result.findings]


def main_finding(audit: Audit, results: Sequence[Result]) -> ResultFinding | None:
    """The first that explains a fail or an unsure; after a pass, the first that qualifies it."""
    deciding = [result for result in judged(results) if result.verdict == audit.verdict]
    if audit.verdict != "fail":
        deciding = [result for result in deciding if result.group is None]
    return finding_behind(audit.verdict, deciding)


def finding_behind(verdict: Verdict, deciding: Sequence[Result]) -> ResultFinding | None:
    """The same, among results that all have this verdict."""
    candidates = findings_of(deciding)
    codes = {candidate.finding.code for candidate in candidates}
    if verdict == "pass":
        if huge := huge_misses(deciding):
            return huge[0]
        relevant = codes.difference(MISCALIBRATION_CODES)
    elif verdict == "unsure":
        relevant = codes.intersection(_REASONS_TO_BE_UNSURE)
    else:
        # With none of these, the fail must come from a check that is not known here.
        relevant = codes.intersection(FAILING_CODES) or codes.difference(FINDING_TITLES)
    return next((candidate for candidate in candidates if candidate.finding.code in relevant), None)


def huge_misses(results: Iterable[Result]) -> list[ResultFinding]:
    """The far misses of results that do not fail, which their verdicts give no hint of."""
    candidates = findings_of(result for result in results if result.verdict != "fail")
    return [item for item in candidates if isinstance(item.finding.fault, TooManyFarMisses)]


def without_routine_findings(group: Result) -> Result:
    kept = (finding for finding in group.findings if finding.code not in _ROUTINE_IN_GROUPS)
    return replace(group, findings=tuple(kept))


def fit_commands(results: Sequence[Result]) -> list[str]:
    """Each different command that would repair them."""
    commands = (finding.command for _, finding in findings_of(results) if finding.command)
    return list(dict.fromkeys(commands))


def finding_title(code: str) -> str:
    return FINDING_TITLES.get(code) or capital(code.replace("-", " ").replace("_", " "))


def findings_list(title: str, results: Sequence[Result], page_only: bool = False) -> BulletList:
    """Among a few results, only identical findings share an entry. Among many, each code does."""
    few_results = len(results) <= _MOST_RESULTS_LISTED_APART
    by_entry: dict[tuple[str, str], list[Sentence]] = {}
    for item in findings_of(results):
        key = item.finding.code, item.finding.message if few_results else ""
        by_entry.setdefault(key, []).append(item.sentence)
    entries = []
    for (code, _), (first, *others) in by_entry.items():
        sentence = first._replace(also_about=first_few([other.about for other in others], "; "))
        details = merge_repeats(other for other in others if other.text != first.text)
        entries.append(
            Paragraph([sentence], code, topic=finding_title(code), details=details[:_MOST_DETAILS])
        )
    return BulletList(title, entries, page_only=page_only)


def merge_repeats(sentences: Iterable[Sentence]) -> list[Sentence]:
    """Each different text once, with the names of all those that it is about."""
    names_of: dict[Sentence, list[str]] = {}
    for sentence in sentences:
        names_of.setdefault(sentence._replace(about=""), []).append(sentence.about)
    return [sentence._replace(about=first_few(names, "; ")) for sentence, names in names_of.items()]
