"""Names, figures and orders that the reports and their charts share."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, replace

from howsure.auditing.results import ALL_OUTPUTS, Audit, Comparison, Group, Result
from howsure.common.text import EMPTY, capital, level_text, percent
from howsure.render.blocks import Cell, Findings, Paragraph, Sentence
from howsure.render.writers.terminal import shorten
from howsure.stats.estimates import Metric

# A metric's name and meaning, and a finding's title. One that is not here goes by its own name.
METRICS = {
    "brier": ("Brier score", "Mean squared error of the probabilities. Lower is better."),
    "miscalibration": ("miscalibration", "The part of the Brier score that a repair could remove."),
    "discrimination": ("discrimination", "What it gains by telling cases apart. Higher is better."),
    "uncertainty": ("uncertainty", "The Brier score of always stating the base rate."),
    "log_loss": (
        "log loss",
        "Punishes confident misses; one certain miss makes it infinite. Lower is better.",
    ),
    "accuracy": ("accuracy", "The share of rows in which the top class was right."),
    "crps": ("CRPS", "Error of the whole forecast, in the outcome's units. Lower is better."),
    "crps_fair": ("fair CRPS", "CRPS, without the handicap of having few members."),
    "log_score": ("log score", "How surprised the forecast was by the outcome. Lower is better."),
    "wis": ("WIS", "Error of the quantiles together, in the outcome's units. Lower is better."),
    "interval_score": ("interval score", "Width, plus a penalty for misses. Lower is better."),
    "coverage": ("coverage", "The share of outcomes inside the interval."),
    "coverage_reachable": (
        "most its members can cover",
        "What a right ensemble of this size would cover.",
    ),
    "width": ("width", "The interval's mean width, in the outcome's units."),
    "skill": (
        "skill against a constant",
        "1 is perfect; 0 is no better than always saying the same.",
    ),
    "calibration_gap": (
        "calibration gap",
        "The largest distance between what was stated and what happened.",
    ),
    "shortfall_ratio": (
        "shortfall ratio",
        "The total loss beyond the quantile, over what is stated. 1 is right.",
    ),
    "auroc": (
        "AUROC",
        "How often an event, or a right top class, ranks above another row. 0.5 is chance.",
    ),
    "aurc": (
        "AURC",
        "Mean error of the likeliest answer, from the surest rows down. Lower is better.",
    ),
    "ece": ("ECE", "Mean gap over ten bins. It decides nothing here."),
    "mace": ("mean calibration error", "Mean distance between stated and observed shares."),
}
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
ALL_INSIDE = "Coverage of all outputs is the share of rows with every output inside."
_SHARES = ("coverage", "coverage_reachable", "accuracy")
_FEW_RESULTS = 4
_MOST_DETAILS = 3
_VERDICT_ORDER = {"fail": 0, "unsure": 1, "pass": 2}


def figure(value: float, decimals: int = 6) -> str:
    """Fixed decimals for ordinary sizes, so that columns of figures line up."""
    size = abs(value)
    if not math.isfinite(value):
        return str(value)
    if size >= 1e9 or 1e-15 < size < 10.0**-decimals:
        return f"{value:.2e}"
    decimals = max(decimals - max(len(str(int(size))) - 1, 0), 0)
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def _decimals(metrics: Sequence[Metric | Comparison]) -> int:
    widths = [m.high - m.low for m in metrics if m.low is not None and m.high is not None]
    widths = [width / 5 for width in widths if 0 < width < math.inf]
    sizes = widths or [abs(m.value) / 100 for m in metrics if 0 < abs(m.value) < math.inf]
    return math.ceil(-math.log10(statistics.median(sizes))) if sizes else 0


def supported(metrics: Sequence[Metric | Comparison]) -> Callable[[float], str]:
    """Writes figures with the digits that these intervals support; with none, three digits."""
    # Whole numbers keep three digits, or close figures would read as one.
    least = min((abs(m.value) for m in metrics if math.isfinite(m.value)), default=0)
    decimals = max(_decimals(metrics), min(3 - len(str(int(least))), 0))

    def written(value: float) -> str:
        if not math.isfinite(value) or abs(value) >= 1e9 or decimals > 7:
            return f"{value:.3g}"
        return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}"

    return written


def _writer(name: str, metrics: Sequence[Metric | Comparison | None]) -> Callable[[float], str]:
    known = [Metric(m.value, m.low, m.high) for m in metrics if m]
    if name not in _SHARES:
        return supported(known)
    written = supported([Metric(*(x and 100 * x for x in astuple(m))) for m in known])
    return lambda share: written(100 * share) + "%"


def short_cell(
    name: str, metric: Metric | Comparison | None, among: Sequence[Metric | None] = ()
) -> Cell:
    """A figure over its interval, with the digits that it supports, or that those `among` do."""
    if metric is None:
        return Cell("")
    if metric.low is None or metric.high is None:
        return Cell(_writer(name, among or [metric])(metric.value))
    # Beside far larger figures, their digits would round this one away.
    finer = _decimals([metric]) > _decimals([each for each in among if each]) + 1
    written = _writer(name, [metric] if finer or not among else among)
    return Cell(written(metric.value), f"{written(metric.low)} to {written(metric.high)}")


def caveats(results: Sequence[Result]) -> Iterator[str]:
    """What a column of their coverages would mislead without."""
    if any(result.output == ALL_OUTPUTS and "coverage" in result.metrics for result in results):
        yield ALL_INSIDE
    found = (result.metrics.get("coverage_reachable") for result in results)
    if reachable := next(filter(None, found), None):
        yield f"With so few members, a right ensemble covers {percent(reachable.value, 1)}."


def lead_told(each: Comparison) -> str:
    size = short_cell("", each)
    within = f" ({size.under})" if size.under else ""
    return f"{each.b} leads {each.a} by {size.text}{within}: {standing(each)}"


def interval(metric: Metric | Comparison, decimals: int = 4) -> str:
    if metric.low is None or metric.high is None:
        return ""
    return f"{figure(metric.low, decimals)} to {figure(metric.high, decimals)}"


def metric_name(name: str, level: float | None = None) -> str:
    """With the `level`, if it is given and the metric is of an interval."""
    words = METRICS[name][0] if name in METRICS else name.replace("_", " ")
    return f"{words} {at_level(name, level)}".rstrip()


def at_level(name: str, level: float | None) -> str:
    of_interval = name in ("coverage", "width", "interval_score")
    return f"at {level_text(level)}" if of_interval and level is not None else ""


def group_name(group: Group | None) -> str:
    pairs = (group or {}).items()
    return ", ".join(f"{column} {EMPTY if value is None else value}" for column, value in pairs)


def result_name(result: Result) -> str:
    """Empty for a lone forecaster's one output on the whole table."""
    output = "all outputs" if result.output == ALL_OUTPUTS else result.output
    return ", ".join(filter(None, (result.model, output, group_name(result.group))))


def row_name(result: Result) -> str:
    """Without the names of the grouping columns, which a heading gives once."""
    values = [value or EMPTY for value in (result.group or {}).values()]
    return ", ".join(filter(None, (*values, result_name(replace(result, group=None)))))


def some(names: Sequence[str], between: str, most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(shorten(name, 60) for name in names[:most]) + more


def worst_first(results: Sequence[Result]) -> list[Result]:
    def badness(result: Result) -> tuple[int, float, float, int]:
        gap = result.metrics["calibration_gap"]
        return _VERDICT_ORDER[result.verdict], -(gap.low or 0), -round(gap.value, 9), -result.rows

    return sorted(results, key=badness)


def whole_and_groups(audit: Audit) -> tuple[list[Result], list[Result]]:
    """Models best first, or outputs in their own order; and groups, worst first."""
    whole = [result for result in audit.results if result.group is None]
    groups = worst_first([result for result in audit.results if result.group is not None])
    return (whole if len(audit.schema.outputs) > 1 else _ranked(audit, whole)), groups


def models_title(audit: Audit) -> str:
    """An order is claimed only where the models were compared on the whole table."""
    compared = any(comparison.group is None for comparison in audit.comparisons)
    return "Models, best first" if compared else "Models"


def _ranked(audit: Audit, results: Sequence[Result]) -> list[Result]:
    """Best first, by wins on common cases: a model scored on easier cases gains nothing."""
    losses = Counter(
        (each.b if each.value < 0 else each.a, each.output)
        for each in audit.comparisons
        if each.group is None and each.value
    )

    def place(result: Result) -> tuple[int, float]:
        score = result.metrics.get(audit.main_score)
        return losses[result.model or "", result.output], score.value if score else math.inf

    return sorted(results, key=place)


def leads(audit: Audit) -> list[Comparison]:
    """The comparisons turned so that `value` is the lead of `b` over `a`, real ones first."""
    return sorted(map(_as_lead, audit.comparisons), key=lambda each: not each.real)


def standing(each: Comparison) -> str:
    return "real" if each.real else "too few cases" if each.low is None else "could be chance"


def _as_lead(each: Comparison) -> Comparison:
    if not each.value < 0:
        return each
    low, high = (None if end is None else -end for end in (each.high, each.low))
    return replace(each, a=each.b, b=each.a, value=-each.value, low=low, high=high)


def gloss(topic: str, *texts: str) -> Paragraph:
    """A paragraph that only a page has room for."""
    return Paragraph(list(map(Sentence, texts)), topic=topic, page_only=True)


def findings(title: str, results: Sequence[Result], page_only: bool = False) -> Findings:
    """Among a few results only equal messages are told together; among many, each code once."""
    found: dict[tuple[str, str], list[Sentence]] = {}
    for result in results:
        for finding in result.findings:
            key = finding.code, finding.message if len(results) <= _FEW_RESULTS else ""
            found.setdefault(key, []).append(Sentence(finding.message, result_name(result)))
    entries = []
    for (code, _), (first, *others) in found.items():
        told = first._replace(also=some([each.whose for each in others], "; "))
        details = by_text(each for each in others if each.text != first.text)[:_MOST_DETAILS]
        entries.append(Paragraph([told], code, topic=finding_title(code), details=details))
    return Findings(title, entries, page_only=page_only)


def finding_title(code: str) -> str:
    return FINDING_TITLES.get(code) or capital(code.replace("-", " ").replace("_", " "))


def by_text(told: Iterable[Sentence]) -> list[Sentence]:
    """Each different text once, with the names of all those that it is about."""
    about: dict[Sentence, list[str]] = {}
    for sentence in told:
        about.setdefault(sentence._replace(whose=""), []).append(sentence.whose)
    return [each._replace(whose=some(names, "; ")) for each, names in about.items()]
