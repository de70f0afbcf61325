"""An audit as a page: the answer, the findings, the pictures, the tables and the method."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from howsure.auditing.judging import points
from howsure.auditing.results import ALL_OUTPUTS, MISCALIBRATION_CODES, Audit, Result
from howsure.render import phrases
from howsure.render.audit_charts import audit_charts
from howsure.render.audit_order import ROUTINE_IN_GROUPS, whole_and_groups
from howsure.render.audit_tables import audit_tables, name_cell
from howsure.render.page import Cell, render
from howsure.render.phrases import capital
from howsure.text import few_digits, percent

FINDING_TITLES = {
    "reversed": "Reversed",
    "rows-skipped": "Too many rows skipped",
    "overconfident": "Surer than it should be",
    "underconfident": "Less sure than it could be",
    "biased": "Leans one way",
    "certain-and-wrong": "Near certain, and wrong",
    "no-skill": "No skill shown",
    "thin-evidence": "Too little evidence",
    "spread-uninformative": "The spread says little",
    "replicates-disagree": "Runs disagree",
    "replicates-identical": "Runs are copies",
    "confidently-wrong": "Runs agree, and are wrong",
    "out-of-reference": "Unfamiliar data",
    "missing-outcomes": "Outcomes are missing",
}
VERDICT_WORDS = {"pass": "Pass", "fail": "Fail", "unsure": "Unsure"}
_MOST_TOLD = 4
_MOST_TILES = 10


@dataclass
class Topic:
    """The findings that share a code: each different message, and whom it is about."""

    code: str
    remedy: str
    messages: dict[str, list[str]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return FINDING_TITLES.get(self.code, self.code)

    @property
    def told(self) -> list[tuple[str, str]]:
        return _told(self.messages)

    @property
    def others(self) -> str:
        rest = list(self.messages.values())[_MOST_TOLD:]
        return phrases.some([name for names in rest for name in names], "; ")


def audit_page(audit: Audit) -> str:
    whole, groups = whole_and_groups(audit)
    worst_whole, worst = phrases.worst_first(whole), phrases.worst_first(whole + groups)
    evidence: dict[str, list[str]] = {}
    for result in whole:
        evidence.setdefault(result.evidence, []).append(_name(result))
    findings = [finding for result in worst_whole + groups for finding in result.findings]
    tolerances = [result.tolerance for result in whole]
    return render(
        "audit.html",
        audit=audit,
        word=VERDICT_WORDS[audit.verdict],
        headline=phrases.headline(audit),
        reason=_reason(audit, worst_whole, worst),
        commands=list(dict.fromkeys(finding.command for finding in findings if finding.command)),
        tiles=_key_figures(audit, whole),
        topics=topics(worst_whole),
        group_topics=topics(groups, without=ROUTINE_IN_GROUPS),
        charts=audit_charts(audit),
        tables=list(audit_tables(audit)),
        tolerance=" to ".join(dict.fromkeys(map(points, (min(tolerances), max(tolerances))))),
        roles=phrases.roles_used(audit.schema.roles),
        evidence=_told(evidence) if len(evidence) > 1 else [("", whole[0].evidence)],
        more_evidence=len(evidence) > _MOST_TOLD,
    )


def topics(results: Sequence[Result], without: Sequence[str] = ()) -> list[Topic]:
    found: dict[str, Topic] = {}
    for result in results:
        for finding in result.findings:
            if finding.code not in without:
                topic = found.setdefault(finding.code, Topic(finding.code, finding.remedy))
                topic.messages.setdefault(finding.message, []).append(_name(result))
    return list(found.values())


def _name(result: Result) -> str:
    return name_cell(phrases.result_name(result)).text


def _told(texts: dict[str, list[str]]) -> list[tuple[str, str]]:
    return [(phrases.some(names, "; "), text) for text, names in list(texts.items())[:_MOST_TOLD]]


def _reason(
    audit: Audit, whole: Sequence[Result], every: Sequence[Result]
) -> tuple[str, str, str] | None:
    """Whose finding best explains the verdict, its message and its remedy."""
    for result in (*whole, *every):
        if result.verdict == audit.verdict and (audit.verdict == "fail" or result.group is None):
            for finding in result.findings:
                explains = {
                    "fail": finding.code in MISCALIBRATION_CODES,
                    "unsure": finding.code == "thin-evidence",
                    "pass": finding.code not in MISCALIBRATION_CODES,
                }
                if explains[audit.verdict]:
                    return _name(result), finding.message, finding.remedy
    return None


def _key_figures(audit: Audit, whole: Sequence[Result]) -> list[tuple[str, Cell]]:
    if len(whole) > 1:
        joint = [result for result in whole if result.output == ALL_OUTPUTS]
        shown = joint if len(joint) > 1 else [r for r in whole if r.output != ALL_OUTPUTS]
        if len(shown) > _MOST_TILES:
            verdicts: list[str] = [result.verdict for result in shown]
            return [
                (word, Cell(f"{verdicts.count(verdict):,} of {len(shown):,}", mark=verdict))
                for verdict, word in VERDICT_WORDS.items()
            ]
        tiles = [(_name(r), Cell(r.verdict, f"gap of {_gap(r)}", r.verdict)) for r in shown]
        if len(joint) == 1 and (together := joint[0].metrics.get("coverage")):
            tiles.append(("All covered", Cell(percent(together.value, 1), "of rows")))
        return tiles
    result = whole[0]
    tiles = [
        ("Calibration gap", Cell(_gap(result), f"the tolerance is {points(result.tolerance)}"))
    ]
    for name in ("coverage", "accuracy", "skill"):
        if (metric := result.metrics.get(name)) is not None:
            ends = [percent(end, 1) for end in (metric.low, metric.high) if end is not None]
            cell = Cell(percent(metric.value, 1), " to ".join(ends))
            if name == "skill":
                cell = Cell(phrases.figure(metric.value, 3), "0 is none, 1 is perfect")
            if name == "coverage" and (reachable := result.metrics.get("coverage_reachable")):
                cell = Cell(cell.text, f"so few members can reach {percent(reachable.value, 1)}")
            tiles.append((capital(phrases.metric_name(audit, name)), cell))
    worth = f"worth about {few_digits(result.effective_rows, 2)} independent ones"
    rows = Cell(f"{result.rows:,}", worth if result.effective_rows < result.rows else "")
    return [*tiles, ("Rows checked", rows)]


def _gap(result: Result) -> str:
    return points(result.metrics["calibration_gap"].value)
