"""Names, figures and sentences that the terminal and the page both use."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from howsure.auditing.results import ALL_OUTPUTS, Audit, Comparison, Finding, Group, Result
from howsure.render.terminal import shorten
from howsure.roles import Roles
from howsure.stats.estimates import Metric
from howsure.text import level_text

METRIC_NAMES = {
    "brier": "Brier score",
    "miscalibration": "miscalibration",
    "discrimination": "discrimination",
    "uncertainty": "uncertainty",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "crps": "CRPS",
    "crps_fair": "fair CRPS",
    "log_score": "log score",
    "wis": "WIS",
    "interval_score": "interval score",
    "coverage": "coverage",
    "coverage_reachable": "most its members can cover",
    "width": "width",
    "skill": "skill against a constant",
    "calibration_gap": "calibration gap",
    "ece": "ECE",
    "mace": "mean calibration error",
}
_MANY_SKIPPED = 0.2
_FEW_RESULTS = 4
_VERDICT_ORDER = {"fail": 0, "unsure": 1, "pass": 2}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def figure(value: float, decimals: int = 6) -> str:
    """Fixed decimals for ordinary sizes, so that columns of figures line up."""
    size = abs(value)
    if not math.isfinite(value):
        return str(value)
    if size >= 1e9 or 1e-15 < size < 10.0**-decimals:
        return f"{value:.2e}"
    decimals = max(decimals - max(len(str(int(size))) - 1, 0), 0)
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def interval(metric: Metric | Comparison, decimals: int = 4) -> str:
    if metric.low is None or metric.high is None:
        return ""
    return f"{figure(metric.low, decimals)} to {figure(metric.high, decimals)}"


def metric_name(audit: Audit, name: str) -> str:
    at_level = name in ("coverage", "width", "interval_score") and audit.level is not None
    return METRIC_NAMES[name] + (f" at {level_text(audit.level or 0)}" if at_level else "")


def group_name(group: Group | None) -> str:
    pairs = (group or {}).items()
    return ", ".join(f"{column} {'(empty)' if value is None else value}" for column, value in pairs)


def result_name(result: Result) -> str:
    """Empty for a lone forecaster's one output on the whole table."""
    output = "all outputs" if result.output == ALL_OUTPUTS else result.output
    return ", ".join(filter(None, (result.model, output, group_name(result.group))))


def worst_first(results: Sequence[Result]) -> list[Result]:
    def badness(result: Result) -> tuple[int, float, float, int]:
        gap = result.metrics["calibration_gap"]
        return _VERDICT_ORDER[result.verdict], -(gap.low or 0), -round(gap.value, 9), -result.rows

    return sorted(results, key=badness)


def ranked(audit: Audit, results: Sequence[Result]) -> list[Result]:
    """Best first, by wins on common cases: a model scored on easier cases gains nothing."""
    losses = Counter(
        (each.b if each.value < 0 else each.a, each.output)
        for each in audit.comparisons
        if each.group is None and each.value
    )
    return sorted(
        results, key=lambda r: (losses[r.model or "", r.output], r.metrics[audit.main_score].value)
    )


def findings_by_code(results: Sequence[Result]) -> list[tuple[Finding, Result, list[Result]]]:
    """Each finding, whose it is, and the other results that share it.

    Among a few results only equal messages are shared; among many, each code is told once.
    """
    found: dict[tuple[str, str], tuple[Finding, Result, list[Result]]] = {}
    for result in results:
        for finding in result.findings:
            key = finding.code, finding.message if len(results) <= _FEW_RESULTS else ""
            if key in found:
                found[key][2].append(result)
            else:
                found[key] = (finding, result, [])
    return list(found.values())


def roles_used(roles: Roles, most: int = 12) -> str:
    """As flags, less those turned off, and with a long list of columns cut short."""
    shown: dict[str, Any] = {
        role: (value if len(value) <= most else (*value[:2], "...", value[-1])) or None
        for role, value in roles.given().items()
        if isinstance(value, tuple)
    }
    return " ".join(replace(roles, **shown).flags())


def headline(audit: Audit) -> str:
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


def _by_verdict(results: Sequence[Result]) -> list[str]:
    sentences = {
        "fail": "Cannot be trusted",
        "unsure": "Not enough evidence",
        "pass": "Can be trusted",
    }
    named = {v: [r.model or "" for r in results if r.verdict == v] for v in sentences}
    return [f"{sentences[v]}: {some(names, ', ')}." for v, names in named.items() if names]


def some(names: Sequence[str], between: str, most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(shorten(name, 60) for name in names[:most]) + more


def comparison_verdict(comparison: Comparison) -> str:
    if comparison.real:
        return f"{comparison.a if comparison.value < 0 else comparison.b} is better"
    return "too few cases" if comparison.low is None else "could be chance"
