"""An audit as terminal text: the answer, then why, then the figures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from howsure.auditing.results import ALL_OUTPUTS, Audit, Comparison, Result
from howsure.render import phrases
from howsure.render.audit_order import ROUTINE_IN_GROUPS, leads, row_name, whole_and_groups
from howsure.render.phrases import figure, interval, metric_name, result_name
from howsure.render.terminal import table, wrap, wrap_command, wrap_flags

_MOST_ROWS = 20
_MOST_DETAILED = 6
_SPLIT = {"miscalibration": "  = ", "discrimination": "  - ", "uncertainty": "  + "}


def audit_text(audit: Audit) -> str:
    whole, groups = whole_and_groups(audit)
    groups = list(map(_without_routine, groups))
    sections = [
        list(_heading(audit)),
        _findings(phrases.worst_first(whole), "Findings"),
        _findings(groups, "Findings in groups"),
        _remedies(whole + groups),
    ]
    if len(whole) == 1:
        sections.append(_scores(audit, whole[0]))
    else:
        title = "Models, best first" if audit.comparisons else "Models"
        title = "Outputs" if len(audit.schema.outputs) > 1 else title
        sections.append(_overview(audit, title, whole))
    sections.append(_comparisons(audit, grouped=False))
    if groups:
        title = f"By {', '.join(audit.schema.roles.names('by'))}, worst first"
        sections += [_overview(audit, title, groups), _comparisons(audit, grouped=True)]
    sections.append(["Evidence", *_shared(whole, [result.evidence for result in whole], "  ")])
    sections.append(_legs([result for result in whole if result.legs]))
    sections.append([line for note in audit.notes for line in wrap(note, "Note: ")])
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"


def _heading(audit: Audit) -> Iterator[str]:
    yield from wrap_flags(
        phrases.roles_used(audit.schema.roles), f"{audit.verdict.upper()}  Roles: "
    )
    yield from wrap(phrases.headline(audit))


def _without_routine(result: Result) -> Result:
    kept = (finding for finding in result.findings if finding.code not in ROUTINE_IN_GROUPS)
    return replace(result, findings=tuple(kept))


def _findings(results: Sequence[Result], title: str) -> list[str]:
    lines = []
    for finding, result, others in phrases.findings_by_code(results):
        whose = f" ({result_name(result)})" if result_name(result) else ""
        also = f" Also: {phrases.some(list(map(result_name, others)), '; ')}." if others else ""
        lines += wrap(f"{finding.code}{whose}: {finding.message}{also}", "  * ")
    return [title, *lines] if lines else []


def _remedies(results: Sequence[Result]) -> list[str]:
    findings = [finding for result in phrases.worst_first(results) for finding in result.findings]
    remedies = dict.fromkeys(f"{finding.code}: {finding.remedy}" for finding in findings)
    lines = [line for text in remedies for line in wrap(text, "  * ")]
    commands = list(dict.fromkeys(finding.command for finding in findings if finding.command))
    if commands:
        lines.append("  * To repair it:")
        lines += [
            line
            for command in commands[:_MOST_DETAILED]
            for line in wrap_command(command, "      ")
        ]
    return ["What to do", *lines] if lines else []


def _scores(audit: Audit, result: Result) -> list[str]:
    rows = [["Scores", "", "95% interval"]]
    for name in phrases.METRIC_NAMES:
        if (metric := result.metrics.get(name)) is not None:
            label = "  " + _SPLIT.get(name, "") + metric_name(audit, name)
            extra = (
                f" (tolerance {figure(result.tolerance, 4)})" if name == "calibration_gap" else ""
            )
            rows.append([label, figure(metric.value), interval(metric) + extra])
    return table(rows, "<><", indent="")


def _legs(results: Sequence[Result]) -> list[str]:
    lines = ["Sources of uncertainty"]
    for legs in zip(*(result.legs for result in results), strict=True):
        texts = [
            leg.advice if leg.value is None else f"{figure(leg.value)}. {leg.advice} {leg.beside}"
            for leg in legs
        ]
        lines += _shared(results, texts, f"  {legs[0].name:<16}")
    return lines


def _shared(results: Sequence[Result], texts: Sequence[str], first: str) -> list[str]:
    """Each different text once, after the names of those that it is about."""
    about: dict[str, list[str]] = {}
    for result, text in zip(results, texts, strict=True):
        about.setdefault(text, []).append(result_name(result))
    lines: list[str] = []
    for text, names in list(about.items())[:_MOST_DETAILED]:
        whose = f"{phrases.some(names, '; ')}: " if len(about) > 1 else ""
        start = " " * len(first) if lines else first
        lines += wrap(whose + text, start, " " * (len(first) + 2 * bool(whose)))
    return lines + _more(len(about), _MOST_DETAILED)


def _overview(audit: Audit, title: str, results: Sequence[Result]) -> list[str]:
    second = "coverage" if "coverage" in results[0].metrics else "skill"
    names = (audit.main_score, second, "calibration_gap")
    rows = [["", "verdict", "rows", phrases.METRIC_NAMES[names[0]], second, "gap"]]
    for result in results[:_MOST_ROWS]:
        shares = (result.metrics.get(name) for name in names[1:])
        score = result.metrics.get(names[0])
        figures = [
            figure(score.value) if score else "",
            *(f"{m.value:z.4f}" if m else "" for m in shares),
        ]
        rows.append([row_name(result), result.verdict, f"{result.rows:,}", *figures])
    lines = [*wrap(title), *table(rows, "<<>>>>"), *_more(len(results))]
    if results[0].group is None and "miscalibration" in results[0].metrics:
        lines += ["", "Brier score = miscalibration - discrimination + uncertainty"]
        rows = [["", *_SPLIT, "log loss"]]
        for result in results[:_MOST_ROWS]:
            split = (result.metrics.get(name) for name in (*_SPLIT, "log_loss"))
            rows.append([result_name(result), *(figure(m.value) if m else "" for m in split)])
        lines += table(rows, "<>>>>")
    told = []
    if results[-1].output == ALL_OUTPUTS and "coverage" in results[-1].metrics:
        told.append("Coverage of all outputs is the share of rows with every output inside.")
    if (reachable := results[0].metrics.get("coverage_reachable")) is not None:
        told.append(f"With so few members, a right ensemble covers {figure(reachable.value, 4)}.")
    if results[0].group is None and len({result.rows for result in results}) > 1:
        told.append("Each is scored on its own rows, which differ.")
    return lines + (wrap(" ".join(told), "  ") if told else [])


def _comparisons(audit: Audit, grouped: bool) -> list[str]:
    found = [each for each in leads(audit) if (each.group is not None) == grouped]
    score, within = phrases.METRIC_NAMES[audit.main_score], " within groups" * grouped
    lines = [line for each in found[:_MOST_ROWS] for line in wrap(_comparison(each), "  ", "    ")]
    title = f"Differences in {score}{within}, on common cases"
    return [title, *lines, *_more(len(found))] if found else []


def _comparison(each: Comparison) -> str:
    where = ", ".join(filter(None, (each.output, phrases.group_name(each.group))))
    size = figure(each.value, 4) + ("" if each.low is None else f" ({interval(each)})")
    standing = "real" if each.real else phrases.comparison_verdict(each)
    return f"{where}{': ' * bool(where)}{each.b} leads {each.a} by {size}: {standing}"


def _more(count: int, shown: int = _MOST_ROWS) -> list[str]:
    return [f"  and {count - shown:,} more: see --json"] if count > shown else []
