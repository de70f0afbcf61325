"""The order in which an audit's results are shown, and which model leads which."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from howsure.auditing.results import ALL_OUTPUTS, Audit, Comparison, Result
from howsure.forecasts.base import Ability

_VERDICT_ORDER = {"fail": 0, "unsure": 1, "pass": 2}


def worst_first(results: Sequence[Result]) -> list[Result]:
    return sorted(results, key=rank_from_worst)


def rank_from_worst(result: Result) -> tuple[int, float, float, int]:
    """By verdict, then by the lower bound of the calibration gap, then by the gap, then by size.

    A named baseline comes last.
    """
    gap = result.metrics["calibration_gap"]
    by_verdict = _VERDICT_ORDER[result.verdict] if result.judged else len(_VERDICT_ORDER)
    return by_verdict, -(gap.low or 0), -round(gap.value, 9), -result.rows


def worse_together(results: Sequence[Result]) -> list[Result]:
    """The results of all outputs together whose verdict is worse than that of any one output."""
    single = [result for result in results if result.output != ALL_OUTPUTS]
    worst = min((_VERDICT_ORDER[result.verdict] for result in single), default=0)
    return [result for result in judged(results) if _VERDICT_ORDER[result.verdict] < worst]


def judged(results: Iterable[Result]) -> list[Result]:
    """Without those of a named baseline."""
    return [result for result in results if result.judged]


def whole_and_groups(audit: Audit) -> tuple[list[Result], list[Result]]:
    """Those of the whole table (models best first, or outputs in order), and groups worst first."""
    whole = [result for result in audit.results if result.group is None]
    groups = [result for result in audit.results if result.group is not None]
    if len(audit.schema.outputs) <= 1:
        whole = _best_first(audit, whole)
    return whole, worst_first(groups)


def _best_first(audit: Audit, results: Sequence[Result]) -> list[Result]:
    """By relative score, so that easier cases gain a model nothing; with none, by score."""

    def rank(result: Result) -> list[float]:
        metrics = (result.metrics.get(key) for key in ("relative_score", audit.main_score))
        return [round(metric.value, 12) if metric else math.inf for metric in metrics]

    return sorted(results, key=rank)


def titled_ranking(
    audit: Audit, results: Sequence[Result], most_rows: int
) -> tuple[str, Sequence[Result]]:
    """The title and the order of a table of `most_rows`, for either list of `whole_and_groups`."""
    if (group := results[0].group) is not None:
        return f"By {', '.join(group)}, worst first", results
    if len(audit.schema.outputs) <= 1:
        compared = any(comparison.group is None for comparison in audit.comparisons)
        return "Models, best first" if compared else "Models", results
    if len(results) <= most_rows:
        return "Outputs", results
    joint_first = sorted(worst_first(results), key=lambda result: result.output != ALL_OUTPUTS)
    return "Outputs, worst first", joint_first


def compares_by_ratio(audit: Audit) -> bool:
    """Scores of numbers are in the outcome's units, so a difference alone says little."""
    return audit.schema.can(Ability.NUMBER)


def leads(audit: Audit) -> list[Comparison]:
    """The comparisons turned so that `value` is the lead of `b` over `a`, real ones first."""
    return sorted(map(_better_model_second, audit.comparisons), key=lambda lead: not lead.real)


def _better_model_second(comparison: Comparison) -> Comparison:
    if not comparison.value < 0:
        return comparison
    return replace(
        comparison,
        a=comparison.b,
        b=comparison.a,
        value=-comparison.value,
        low=None if comparison.high is None else -comparison.high,
        high=None if comparison.low is None else -comparison.low,
        ratio=comparison.ratio.inverse(),
    )
