"""One figure for each model that is fair when models forecast different cases.

A model's relative score is the geometric mean of the ratios of its mean score to that of every
model, itself included, each on the cases that the two have in common. Where there is a baseline, it
is divided by the baseline's. So a model gains nothing by leaving out the hard cases.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean

from howsure.auditing.results import Comparison, Result
from howsure.stats.estimates import Metric


def with_relative_scores(
    results: Sequence[Result], comparisons: Sequence[Comparison], baseline: str | None
) -> list[Result]:
    """The results, each with its model's relative score for that output and group, if any."""
    pairs = defaultdict(list)
    for comparison in comparisons:
        pairs[_output_and_group(comparison)].append(comparison)
    scores = {key: _relative_scores(compared, baseline) for key, compared in pairs.items()}
    scored = []
    for result in results:
        score = scores.get(_output_and_group(result), {}).get(result.model or "")
        if score is not None:
            result = replace(result, metrics=result.metrics | {"relative_score": Metric(score)})
        scored.append(result)
    return scored


def _output_and_group(of: Result | Comparison) -> tuple[str | None, ...]:
    return of.output, *(of.group or {}).values()


def _relative_scores(pairs: Sequence[Comparison], baseline: str | None) -> dict[str, float]:
    """Each model's relative score, from each pair's `ratio`: the mean score of `a` over `b`'s.

    There are none if some score is 0, or if the baseline is in no pair.
    """
    ratios: dict[str, list[float]] = defaultdict(lambda: [1.0])
    for pair in pairs:
        if not 0 < pair.ratio.value < math.inf:
            return {}
        ratios[pair.a].append(pair.ratio.value)
        ratios[pair.b].append(1 / pair.ratio.value)
    means = {model: geometric_mean(of_model) for model, of_model in ratios.items()}
    if baseline is None:
        return means
    if baseline not in means:
        return {}
    return {model: mean / means[baseline] for model, mean in means.items()}
