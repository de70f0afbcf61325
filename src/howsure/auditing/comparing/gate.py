"""Judge each model against the baseline that the user names, such as the version in use.

A case is one event, which each model forecasts. An assessment holds the findings and the verdict
of one model's output, in the whole table or in one group.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from howsure.auditing.findings.faults import (
    CasesMismatched,
    LacksBaselineCases,
    NoSkill,
    WorseThanBaseline,
)
from howsure.auditing.plan import Plan
from howsure.auditing.results import Comparison
from howsure.auditing.verdict.assessment import Assessment
from howsure.auditing.verdict.judgement import Judgement
from howsure.common.text import Key
from howsure.stats.estimates import Metric

_Place = tuple[str | None, Key]  # an output, and a group's labels


def against_baseline(
    assessments: Sequence[Assessment],
    comparisons: Sequence[Comparison],
    plan: Plan,
    differing_outcomes: int,
) -> list[Assessment]:
    """Hold each model to the baseline's cases, and to its score.

    Scores are judged in the whole table, or in each group if their outcomes have different units.
    `differing_outcomes` counts the rows of cases on whose outcome the models disagree.
    """
    with_baseline: dict[tuple[str | None, _Place], Comparison] = {}
    for pair in comparisons:
        if plan.baseline in (pair.a, pair.b):
            other = pair.a if pair.b == plan.baseline else pair.b
            with_baseline[other, (pair.output, tuple((pair.group or {}).values()))] = pair
    named = [(_model_and_place(assessment, plan), assessment) for assessment in assessments]
    baselines = {place: judged for (model, place), judged in named if model == plan.baseline}
    judged = []
    for (model, place), assessment in named:
        judgement, comparison = assessment.judgement, with_baseline.get((model, place))
        if model != plan.baseline and place in baselines:
            # Scores are compared on common cases, which flatters a model that leaves out hard ones.
            cases = baselines[place].sample.cases
            lacking = cases - _common_cases(comparison, assessment, baselines[place], plan)
            if lacking > plan.margin * cases:
                caveat = LacksBaselineCases(cases=lacking, share=lacking / cases)
                judgement = judgement.held_back_by(caveat)
            if not assessment.grouped and differing_outcomes > plan.margin * cases:
                judgement = judgement.held_back_by(CasesMismatched(rows=differing_outcomes))
        if comparison and assessment.grouped == plan.schema.mixes_targets:
            ratio = comparison.ratio if comparison.a == model else comparison.ratio.inverse()
            judgement = _with_score(judgement, ratio, plan.margin)
        judged.append(replace(assessment, judgement=judgement))
    return judged


def _with_score(judgement: Judgement, ratio: Metric, margin: float) -> Judgement:
    """A fail if the score is shown to be over (1 + margin) times the baseline's.

    There is no pass if it is estimated to be, and is shown to be worse at all.
    """
    if ratio.low is not None and ratio.low > 1 + margin:
        return judgement.failed_by(WorseThanBaseline(ratio=ratio))
    for fault in judgement.faults:
        is_worse = isinstance(fault, NoSkill) and (fault.skill.high or 0) < 0
        if is_worse and ratio.value > 1 + margin:
            others = [other for other in judgement.faults if other is not fault]
            return replace(judgement, faults=others).held_back_by(fault)
    return judgement


def _common_cases(
    comparison: Comparison | None, model: Assessment, baseline: Assessment, plan: Plan
) -> int:
    """Two are not compared if they share no case, or if a score is infinite.

    In the second event, all the model's cases are taken as shared.
    """
    if comparison:
        return comparison.cases
    scores = (judged.result.metrics.get(plan.schema.main_score) for judged in (model, baseline))
    are_finite = all(score and math.isfinite(score.value) for score in scores)
    return 0 if are_finite else model.sample.cases


def _model_and_place(assessment: Assessment, plan: Plan) -> tuple[str | None, _Place]:
    model, labels = plan.model_and_group(assessment.track, assessment.grouped, assessment.stratum)
    return model, (plan.schema.tracks[assessment.track].output, tuple((labels or {}).values()))
