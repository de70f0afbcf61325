"""Paired differences between the scores of models, on the cases that both have.

A case is one event, which each model forecasts. A track is one forecaster's columns for one output;
a --model column may divide its rows among several models. An output's contenders are its tracks'
models, in order. Each pair of them is compared in the whole table, and if `grouped`, in each group.
A stratum is one model's rows in either. Time is cut into up to 20 blocks, and the overlap is for
how many blocks errors stay correlated. The `base` of a pair's `difference` is their mean score.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from howsure.auditing.checks.base import CheckResults
from howsure.auditing.checks.scores import skill_metrics, skill_result
from howsure.auditing.comparing.pair_sums import PairSums, PairSumsByOutput, SumsByPair
from howsure.auditing.estimates.shared import Estimates
from howsure.auditing.plan import Plan
from howsure.auditing.results import Comparison
from howsure.auditing.verdict.assessment import Assessment
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.estimates import (
    FEWEST_STRETCHES_TO_FAIL,
    FEWEST_UNITS,
    Estimate,
    Metric,
    satterthwaite,
    t_critical,
)
from howsure.stats.multiple_tests import benjamini_hochberg_level
from howsure.stats.sums import ratio
from howsure.stats.terms import TermSums
from howsure.stats.time.blocks import Packing
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import FALSE_ALARMS

_LEAST_SCALE = 0.01  # of the mean score: so that one quiet stretch cannot outweigh all the others


def skill_against_baseline(sums: PairSumsByOutput, estimates: Estimates) -> CheckResults:
    """For each model and group: 1 − its score over the baseline's, on the cases that both have."""
    plan, (tracks, grouped) = estimates.plan, estimates.view
    if (baseline := plan.baseline_position) is None:
        return
    groups, has_rows = plan.group_count(grouped), estimates.counts.rows > 0
    for layer, track in enumerate(tracks):
        output = plan.schema.tracks[track].output
        for model in range(len(plan.models)):
            contender = plan.contenders(output).index((track, model))
            skills: Sequence[Metric | None] = [Metric(0.0)] * groups
            if contender != baseline:
                pair = sums[output, grouped][min(contender, baseline), max(contender, baseline)]
                assert pair.relative is not None
                variance = ClusterRobustVariance.of(pair.independent_counts).allowing_for(
                    pair.difference
                )
                skills = skill_metrics(variance.ratio(pair.relative))
            first_stratum = (layer * len(plan.models) + model) * groups
            for stratum, skill in enumerate(skills, first_stratum):
                if has_rows[stratum]:
                    yield (
                        stratum,
                        skill_result(skill, estimates.calibration.has_enough_units[stratum]),
                    )


class _Contender(NamedTuple):
    """By group: its errors' overlap in blocks of time, and its replicates' variance and df."""

    name: str
    overlap: Floats
    replicate_variance: Floats
    replicate_df: Floats


class _Pair(NamedTuple):
    """Two contenders for an output, with arrays by group.

    `mean_score` is that of the two, and `difference` is a's less b's. What is `tested` is that
    difference, or one that gives each stretch of time a like say, with its `error` and `df`.
    """

    output: str | None
    a: _Contender
    b: _Contender
    cases: Floats
    mean_score: Floats
    difference: Floats
    tested: Floats
    error: Floats
    df: Floats

    @property
    def p_values(self) -> Floats:
        """Two-sided, for the groups that can be tested. They are 1 where the two signs differ."""
        t = np.where(
            self.tested * self.difference > 0, ratio(np.abs(self.tested), self.error, np.inf), 0
        )
        return np.asarray(2 * stdtr(np.maximum(self.df, 1), -t))[np.isfinite(self.error)]


def compare_models(
    sums: PairSumsByOutput, assessments: Sequence[Assessment], plan: Plan, grouped: bool
) -> Iterator[Comparison]:
    """Each pair's difference in mean score, with whether it is significant.

    The Benjamini-Hochberg procedure holds the false discovery rate to 5%, among the pairs with the
    baseline and, separately, among the others.
    """
    contenders, pairs = _contenders(assessments, plan, grouped) if sums else {}, []
    for output in plan.schema.outputs:
        keys = plan.contenders(output)
        for (a, b), pair_sums in sums.get((output, grouped), SumsByPair()).items():
            by_ratio = plan.schema.can(Ability.NUMBER)
            pairs.append(
                _estimate(output, contenders[keys[a]], contenders[keys[b]], pair_sums, by_ratio)
            )
    has_baseline = [plan.baseline in (pair.a.name, pair.b.name) for pair in pairs]
    levels = {}
    for family in set(has_baseline):
        p_values = np.concatenate(
            [pair.p_values for pair in compress(pairs, np.equal(has_baseline, family))]
        )
        levels[family] = (
            benjamini_hochberg_level(p_values, FALSE_ALARMS) if len(p_values) else FALSE_ALARMS
        )
    for pair, family in zip(pairs, has_baseline, strict=True):
        yield from _comparisons(pair, levels[family], plan, grouped)


def _comparisons(pair: _Pair, level: float, plan: Plan, grouped: bool) -> Iterator[Comparison]:
    """One pair's difference in each group, which is `real` if significant at this `level`.

    The interval is that of the tested difference, widened to hold the plain one. To be real, the
    two must also have the same sign.
    """
    margins, groups = t_critical(pair.df, level / 2) * pair.error, plan.group_labels(grouped)
    for group in np.flatnonzero((pair.cases > 0) & np.isfinite(pair.difference)).tolist():
        value, tested, margin = (float(x[group]) for x in (pair.difference, pair.tested, margins))
        difference = Metric(value)
        if np.isfinite(margin):
            difference = Metric(value, min(tested - margin, value), max(tested + margin, value))
        yield Comparison(
            pair.a.name,
            pair.b.name,
            plan.schema.main_score,
            difference.value,
            difference.low,
            difference.high,
            real=abs(tested) > margin and tested * value > 0,
            cases=int(pair.cases[group]),
            output=pair.output,
            group=groups[group],
            ratio=_as_ratio(difference, float(pair.mean_score[group])),
        )


def _as_ratio(difference: Metric, mean_score: float) -> Metric:
    """a / b = (2m + d) / (2m − d), for two scores with the mean m and the difference d."""

    def of(d: float) -> float:
        if d >= 2 * mean_score:
            return math.inf if d else 1.0
        return max(2 * mean_score + d, 0) / (2 * mean_score - d)

    if difference.low is None or difference.high is None:
        return Metric(of(difference.value))
    return Metric(of(difference.value), of(difference.low), of(difference.high))


def _contenders(
    assessments: Sequence[Assessment], plan: Plan, grouped: bool
) -> dict[tuple[int, int], _Contender]:
    """What the audit of each model adds to the variance of its comparisons, by track and model.

    That is its errors' overlap in time, and the variance between its replicates (repeated
    trainings).
    """
    groups, contenders = plan.group_count(grouped), {}
    for track in range(len(plan.schema.tracks)):
        for model in range(len(plan.models)):
            name, _ = plan.model_and_group(track, False, model)
            arrays = np.zeros(groups), np.zeros(groups), np.ones(groups)
            contenders[track, model] = _Contender(name or "", *arrays)
    for assessment in assessments:
        model, group = divmod(assessment.stratum, groups)
        contender = contenders[assessment.track, model]
        contender.overlap[group] = assessment.overlap
        if between := assessment.result.replicate_variance:
            contender.replicate_variance[group], contender.replicate_df[group] = between
    return contenders


def _estimate(
    output: str | None, a: _Contender, b: _Contender, sums: PairSums, by_ratio: bool
) -> _Pair:
    """Two models' mean difference in score, with its standard error and degrees of freedom.

    The variance is that over the cases, plus what the draw of each model's replicates adds
    (Satterthwaite). With `by_ratio` and a time, differences are tested relative to the scores
    around that time. The error is infinite with too few cases, clusters or independent periods.
    """
    counts = sums.independent_counts
    variance = ClusterRobustVariance(counts, np.maximum(a.overlap, b.overlap))
    difference = replace(sums.difference, base=None)
    mean_score = ratio(sums.difference.base_by_bin, counts.weight)
    tested = plain = variance.allowing_for(difference).mean(difference)
    if by_ratio and variance.timed:
        tested = _on_local_scale(sums.difference, variance, mean_score)
    total, df = satterthwaite(
        [tested.error[:, 0] ** 2, a.replicate_variance, b.replicate_variance],
        [tested.df[:, 0], a.replicate_df, b.replicate_df],
    )
    testable = (variance.untimed_units >= FEWEST_UNITS) & (
        variance.units >= FEWEST_STRETCHES_TO_FAIL
    )
    error = np.where(testable & np.isfinite(total), np.sqrt(total), np.inf)
    return _Pair(
        output,
        a,
        b,
        counts.cases,
        mean_score[:, 0],
        plain.value[:, 0],
        tested.value[:, 0],
        error,
        df,
    )


def _on_local_scale(
    difference: TermSums, variance: ClusterRobustVariance, mean_score: Floats
) -> Estimate:
    """The mean difference, with each block's divided by the mean score of its two neighbours.

    So one peak does not swamp the rest. The block's own scores have no say in its scale: that
    would favour an overconfident model, which wins most blocks and loses a few by far. The result
    is put back in the units of the scores. Its error is at least that between any clusters.
    """
    counts = variance.counts
    assert counts.block_weights is not None
    assert difference.base is not None
    packing, scores = Packing.of(counts.block_weights), difference.base[:, :, 0]

    def of_neighbours(totals: Floats) -> Floats:
        padded = np.pad(packing(totals), ((0, 0), (1, 1)))
        return packing.undone(padded[:, :-2] + padded[:, 2:])

    with np.errstate(invalid="ignore"):  # scores may be infinite
        local_score = ratio(of_neighbours(scores), of_neighbours(counts.block_weights))
        scale = np.maximum(local_score, _LEAST_SCALE * mean_score)
        scaled = variance.mean_of_blocks(ratio(difference.value[:, :, 0], scale))
        units = ratio(scores.sum(axis=1), ratio(scores, scale).sum(axis=1))[:, None]
        scaled = replace(scaled, value=scaled.value * units, error=scaled.error * units)
        if "cluster" not in counts.units:
            return scaled
        by_cluster = ClusterRobustVariance.of(replace(counts, block_weights=None)).ratio(difference)
        error = np.maximum(scaled.error, by_cluster.error * mean_score)
    return replace(scaled, error=error, df=np.minimum(scaled.df, by_cluster.df))
