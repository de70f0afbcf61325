"""Paired differences between the scores of models, on the cases that both have.

A case is one event, which each model forecasts. A track is one forecaster's columns for one output.
An output's contenders are its tracks' models, in order. Each pair of them is compared in the whole
table, and in each group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.checks.base import CheckResults
from howsure.auditing.checks.scores import skill_metrics, skill_result
from howsure.auditing.estimates.shared import Estimates
from howsure.auditing.plan import Plan, Positions, at_rows
from howsure.auditing.results import Comparison
from howsure.auditing.verdict.assessment import Assessment
from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Metric, satterthwaite, t_critical
from howsure.stats.sums import Additive, SumsByKey, ratio, sum_by
from howsure.stats.time.blocks import BLOCKS
from howsure.stats.units import Term, TermSums, UnitCounts, Units
from howsure.stats.variance import ClusterRobustVariance
from howsure.stats.verdict import FALSE_ALARMS


class CaseScores(NamedTuple):
    """Some `rows` of a batch, and the main score of each."""

    rows: Ints
    scores: Floats


@dataclass(frozen=True, eq=False)
class _PairSums(Additive):
    """By group, over the cases that two models share.

    `relative` is the other's score over the baseline's, if one of them is that. A case that recurs
    over time is cut into one piece for each block of time that it is in.
    """

    counts: UnitCounts
    difference: TermSums
    relative: TermSums | None
    pieces: int

    @property
    def independent_counts(self) -> UnitCounts:
        """Without the blocks of time, where cases recur in most of them: those are no units."""
        counts = self.counts
        if counts.block_weights is None:
            return counts
        if_in_every_block = counts.cases @ (counts.block_weights > 0).sum(axis=1)
        recur = self.pieces > max(if_in_every_block / 2, counts.cases.sum())
        return replace(counts, block_weights=None) if recur else counts


_Pairs = SumsByKey[tuple[int, int], _PairSums]  # by the two contenders
PairSumsByOutput = SumsByKey[tuple[str | None, bool], _Pairs]  # and whether it is by group


def comparable_scores(cases: Cases, usable: Bools) -> CaseScores:
    """One track's main scores, on what all of a case's rows state. `usable` marks its rows."""
    forecast = cases.forecast
    alike = forecast if cases.case_ids is None else forecast.on_equal_terms(cases.case_ids)
    scores = cases.scores if alike is forecast else alike.scores(cases.outcome, cases.schema.level)
    values = scores[forecast.main_score].values
    return CaseScores(np.flatnonzero(usable)[~np.isnan(values)], values[~np.isnan(values)])


def summarise_pairs(positions: Positions, by_track: Sequence[CaseScores]) -> PairSumsByOutput:
    plan, sums = positions.plan, PairSumsByOutput()
    for output in plan.schema.outputs:
        contenders = []
        for track, model in plan.contenders(output):
            rows, scores = by_track[track]
            of_model = positions.model[rows] == model
            contenders.append(CaseScores(rows[of_model], scores[of_model]))
        for grouped in plan.groupings:
            sums[output, grouped] = _summarise_contenders(positions, grouped, contenders)
    return sums


@dataclass(frozen=True, eq=False)
class _Pieces:
    """A batch's cases, each cut into a piece for each block of time that it has rows in.

    `case_of_row` numbers the cases, and `case` gives each piece's. Its `portion` is its share of
    the case's rows.
    """

    units: Units
    case_count: int
    case_of_row: Ints
    case: Ints
    portion: Floats

    @classmethod
    def of(cls, positions: Positions, grouped: bool, rows: Ints) -> Self:
        size = len(positions.model)
        group = positions.group if grouped else np.zeros(size, dtype=np.intp)
        key = np.arange(size) if positions.case is None else positions.case
        key_in_group = (group * (key.max(initial=0) + 1) + key)[rows]
        _, first, numbered = np.unique(key_in_group, return_index=True, return_inverse=True)
        case_of_row = np.zeros(size, dtype=np.intp)
        case_of_row[rows] = numbered
        case, portion = np.arange(len(first)), np.ones(len(first))
        if (block := positions.common_blocks(grouped, rows)) is not None:
            pieces, row_counts = np.unique_counts(numbered * BLOCKS + block)
            case, block = np.divmod(pieces, BLOCKS)
            portion = row_counts / np.bincount(numbered)[case]
        first_row = rows[first][case]
        units = Units.of(
            size=positions.plan.group_count(grouped),
            stratum=group[first_row],
            weights=None,
            case=case if len(case) > len(first) else None,
            cluster=at_rows(positions.cluster, first_row),
            block=block,
        )
        return cls(units, len(first), case_of_row, case, portion)

    def scores_and_weights(self, positions: Positions, model: CaseScores) -> tuple[Floats, Floats]:
        """For each piece: one model's mean score on the case, and its weight (0 if it has none)."""
        case, row_weights = self.case_of_row[model.rows], at_rows(positions.weights, model.rows)
        weighted = model.scores if row_weights is None else model.scores * row_weights
        weight = sum_by(case, row_weights, self.case_count)
        mean = ratio(sum_by(case, weighted, self.case_count), weight)
        if positions.plan.schema.roles.replicate:  # a case counts once, however many it has
            weight = ratio(weight, sum_by(case, None, self.case_count))
        return mean[self.case], weight[self.case] * self.portion


def _summarise_contenders(
    positions: Positions, grouped: bool, contenders: Sequence[CaseScores]
) -> _Pairs:
    rows = np.unique(np.concatenate([contender.rows for contender in contenders]))
    pieces, baseline = _Pieces.of(positions, grouped, rows), positions.plan.baseline_position
    by_contender = [pieces.scores_and_weights(positions, contender) for contender in contenders]
    pairs = _Pairs()
    for a, b in combinations(range(len(contenders)), 2):
        (score_a, weight_a), (score_b, weight_b) = by_contender[a], by_contender[b]
        common = (weight_a > 0) & (weight_b > 0)
        units = pieces.units.reweighted((weight_a + weight_b) / 2 * common)
        score_a, score_b = np.where(common, score_a, 0), np.where(common, score_b, 0)
        with np.errstate(invalid="ignore"):  # scores may be infinite
            difference = units.summarise(Term(score_a - score_b))
        relative = None
        if baseline in (a, b):
            relative = units.summarise(
                Term(score_b, score_a) if baseline == a else Term(score_a, score_b)
            )
        pairs[a, b] = _PairSums(units.count(), difference, relative, int(common.sum()))
    return pairs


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
                variance = ClusterRobustVariance.of(pair.independent_counts, [pair.difference])
                skills = skill_metrics(variance.ratio(pair.relative))
            first_stratum = (layer * len(plan.models) + model) * groups
            for stratum, skill in enumerate(skills, first_stratum):
                if has_rows[stratum]:
                    yield (
                        stratum,
                        skill_result(skill, estimates.calibration.has_enough_units[stratum]),
                    )


class _Contender(NamedTuple):
    """By group: how often its blocks of time were merged, and its replicates' variance and df."""

    name: str
    merges: Ints
    replicate_variance: Floats
    replicate_df: Floats


def compare_models(
    sums: PairSumsByOutput, assessments: Sequence[Assessment], plan: Plan, grouped: bool
) -> Iterator[Comparison]:
    """The chance of a false winner is shared among outputs, groups and pairs (Bonferroni)."""
    groups, metric = plan.group_labels(grouped), plan.schema.forecast_type.main_score
    contenders = _contenders(assessments, plan, grouped) if sums else {}
    for output in plan.schema.outputs:
        pairs, keys = sums.get((output, grouped), _Pairs()), plan.contenders(output)
        for (first, second), pair in pairs.items():
            a, b = contenders[keys[first]], contenders[keys[second]]
            risk = FALSE_ALARMS / len(groups) / len(plan.schema.outputs) / len(pairs)
            values, margins = _mean_difference(pair, a, b, risk)
            for group in np.flatnonzero((pair.counts.cases > 0) & np.isfinite(values)).tolist():
                value, margin = float(values[group]), float(margins[group])
                low, high = (
                    (value - margin, value + margin) if np.isfinite(margin) else (None, None)
                )
                real, cases = abs(value) > margin, int(pair.counts.cases[group])
                yield Comparison(
                    a.name, b.name, metric, value, low, high, real, cases, output, groups[group]
                )


def _contenders(
    assessments: Sequence[Assessment], plan: Plan, grouped: bool
) -> dict[tuple[int, int], _Contender]:
    """By track and model."""
    groups, contenders = plan.group_count(grouped), {}
    for track in range(len(plan.schema.tracks)):
        for model in range(len(plan.models)):
            name, _ = plan.model_and_group(track, False, model)
            arrays = np.zeros(groups, dtype=np.intp), np.zeros(groups), np.ones(groups)
            contenders[track, model] = _Contender(name or "", *arrays)
    for assessment in assessments:
        model, group = divmod(assessment.stratum, groups)
        contender = contenders[assessment.track, model]
        contender.merges[group] = assessment.merges
        if between := assessment.result.replicate_variance:
            contender.replicate_variance[group], contender.replicate_df[group] = between
    return contenders


def _mean_difference(
    pair: _PairSums, a: _Contender, b: _Contender, risk: float
) -> tuple[Floats, Floats]:
    """By group, with the margin of a two-sided t interval; infinite where the units are too few.

    Its variance is that over the cases, plus what the draw of each model's replicates adds.
    """
    counts = pair.independent_counts
    variance = ClusterRobustVariance(counts, np.maximum(a.merges, b.merges))
    mean = variance.merged_for([pair.difference]).mean(pair.difference)
    total, df = satterthwaite(
        [mean.error[:, 0] ** 2, a.replicate_variance, b.replicate_variance],
        [mean.df[:, 0], a.replicate_df, b.replicate_df],
    )
    margin = t_critical(df, risk / 2) * np.sqrt(total)
    enough_units = ClusterRobustVariance.of(counts).units >= FEWEST_UNITS
    return mean.value[:, 0], np.where(enough_units & np.isfinite(margin), margin, np.inf)
