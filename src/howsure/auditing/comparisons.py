"""Paired differences between models, on the cases that both have."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from howsure.auditing.checks.base import Strata
from howsure.auditing.checks.scores import add_skill, skills_from
from howsure.auditing.plan import Positions, take
from howsure.auditing.results import Comparison, Group
from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Evidence, Metric, critical
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.terms import Term, Units
from howsure.stats.time_blocks import BLOCKS
from howsure.stats.verdict import FALSE_ALARMS


def comparable_scores(cases: Cases, usable: Bools) -> tuple[Ints, Floats]:
    """One track's rows in the batch, and their main scores on what all of a case's rows state."""
    forecast, scores = cases.forecast, cases.scores
    if (
        cases.case_ids is not None
        and (alike := forecast.on_equal_terms(cases.case_ids)) is not forecast
    ):
        scores = alike.scores(cases.outcome, cases.schema.level)
    values = scores[forecast.main_score].values
    return np.flatnonzero(usable)[~np.isnan(values)], values[~np.isnan(values)]


def summarise_pairs(positions: Positions, scored: Sequence[tuple[Ints, Floats]]) -> Sums:
    """For each output and view, the pairs of its models. `scored` follows the tracks."""
    plan, sums = positions.plan, Sums()
    for output in plan.schema.outputs:
        models = []
        for track, (rows, scores) in zip(plan.schema.tracks, scored, strict=True):
            for model in range(len(plan.models)) if track.output == output else ():
                own = positions.model[rows] == model
                models.append((rows[own], scores[own]))
        for grouped in plan.views:
            sums["pairs", output, grouped] = _pairs(positions, grouped, models)
    return sums


def _pairs(positions: Positions, grouped: bool, scored: Sequence[tuple[Ints, Floats]]) -> Sums:
    """For each pair of models, the sums of their difference. `scored` has each one's rows."""
    rows = np.unique(np.concatenate([own for own, _ in scored]))
    size = len(positions.model)
    group = positions.group if grouped else np.zeros(size, dtype=np.intp)
    case = np.arange(size) if positions.case is None else positions.case
    _, first, position = np.unique(
        (group * (case.max(initial=0) + 1) + case)[rows], return_index=True, return_inverse=True
    )
    case_of, cases = np.zeros(size, dtype=np.intp), len(first)
    case_of[rows] = position
    # A case that recurs over time is shared out among its blocks, by its rows in each.
    block, of_piece, portion = (
        positions.common_blocks(grouped, rows),
        np.arange(cases),
        np.ones(cases),
    )
    if block is not None:
        pieces, counts = np.unique_counts(position * BLOCKS + block)
        of_piece, block = np.divmod(pieces, BLOCKS)
        portion = counts / np.bincount(position)[of_piece]
    groups, leading = positions.plan.group_count(grouped), rows[first][of_piece]
    recurring = of_piece if len(of_piece) > cases else None
    units = Units.of(
        groups, group[leading], None, recurring, take(positions.cluster, leading), block
    )

    means, weights = [], []
    for own, score in scored:
        index, row_weights = case_of[own], take(positions.weights, own)
        weight = sum_by(index, row_weights, cases)
        total = sum_by(index, score if row_weights is None else score * row_weights, cases)
        means.append(ratio(total, weight)[of_piece])
        # A case counts once, however many replicates it has.
        if positions.plan.schema.roles.replicate:
            weight = ratio(weight, sum_by(index, None, cases))
        weights.append(weight[of_piece] * portion)
    pairs, baseline = Sums(), positions.plan.baseline_position
    for a, b in combinations(range(len(scored)), 2):
        paired = units.reweighted(
            (weights[a] + weights[b]) / 2 * (weights[a] > 0) * (weights[b] > 0)
        )
        common = (weights[a] > 0) & (weights[b] > 0)
        scores = {model: np.where(common, means[model], 0) for model in (a, b)}
        with np.errstate(invalid="ignore"):  # scores may be infinite
            difference = Term(scores[a] - scores[b])
        pairs[a, b] = Sums(counted=paired.count(), difference=paired.summarise(difference))
        pairs[a, b]["pieces"] = int(common.sum())
        if baseline in (a, b):
            other = scores[a + b - baseline]
            pairs[a, b]["relative"] = paired.summarise(Term(other, scores[baseline]))
    return pairs


class _Contender(NamedTuple):
    """A model in each group: how often its blocks were merged, and its replicates' variance."""

    name: str
    halvings: Ints
    variance: Floats
    df: Floats


def comparisons(tracks: Sequence[Strata], sums: Sums) -> Iterator[Comparison]:
    """From every track's strata in one view, once they are assessed."""
    plan, grouped = tracks[0].plan, tracks[0].grouped
    schema, groups = plan.schema, plan.group_labels(grouped)
    risk = FALSE_ALARMS / len(groups) / len(schema.outputs)
    for output in schema.outputs:
        if (found := sums.get(("pairs", output, grouped))) is not None:
            pairs = Sums({pair: _timeless(summary) for pair, summary in found.items()})
            own = (each for each in tracks if schema.tracks[each.track].output == output)
            contenders = [contender for strata in own for contender in _contenders(strata)]
            if plan.baseline is not None:
                _add_skills(pairs, [t for t in tracks if schema.tracks[t.track].output == output])
            yield from _compare(
                pairs, contenders, schema.forecast_type.main_score, output, groups, risk
            )


def _timeless(summary: Sums) -> Sums:
    """Without the blocks, where cases recur in most of them: then they are no units."""
    counted = summary["counted"]
    if "blocks" not in counted:
        return summary
    everywhere = counted["case", "units"] @ (counted["blocks"] > 0).sum(axis=1)
    recur = summary["pieces"] > max(everywhere / 2, counted["case", "units"].sum())
    return (
        Sums(summary | {"counted": Sums({k: v for k, v in counted.items() if k != "blocks"})})
        if recur
        else summary
    )


def _add_skills(pairs: Sums, tracks: Sequence[Strata]) -> None:
    """Each model's skill against the baseline, on the cases that both have."""
    plan = tracks[0].plan
    size, baseline = plan.group_count(tracks[0].grouped), plan.baseline_position
    for place, strata in enumerate(tracks):
        for model in range(len(plan.models)):
            position = place * len(plan.models) + model
            own = [each for each in strata if each.stratum // size == model]
            if position == baseline:
                for each in own:
                    each.metrics["skill"] = Metric(0.0)
                continue
            assert baseline is not None
            summary = pairs[min(position, baseline), max(position, baseline)]
            evidence = Evidence.of(summary["counted"], [summary["difference"]])
            skills = skills_from(evidence.rate(summary["relative"]))
            for each in own:
                add_skill(each, skills[each.stratum % size], plan.baseline)


def _contenders(strata: Strata) -> Iterator[_Contender]:
    plan, halvings = strata.plan, strata.evidence.halvings
    variance, df = strata.luck or (np.zeros(len(halvings)), np.ones(len(halvings)))
    side, size = plan.schema.tracks[strata.track].model, plan.group_count(strata.grouped)
    for index, model in enumerate(plan.models):
        own = slice(index * size, (index + 1) * size)
        yield _Contender(side or model or "", halvings[own], variance[own], df[own])


def _compare(
    pairs: Sums,
    contenders: Sequence[_Contender],
    metric: str,
    output: str | None,
    groups: Sequence[Group | None],
    risk: float,
) -> Iterator[Comparison]:
    """`risk` is the chance of a false winner that each group and output may take."""
    for pair, summary in pairs.items():
        assert isinstance(pair, tuple)
        a, b = (contenders[index] for index in pair)
        counted, difference = summary["counted"], summary["difference"]
        evidence = Evidence(counted, np.maximum(a.halvings, b.halvings)).merged_for([difference])
        estimate, unmerged = evidence.mean(difference), Evidence.of(counted)
        parts = [
            (estimate.error[:, 0] ** 2, estimate.df[:, 0]),
            (a.variance, a.df),
            (b.variance, b.df),
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            variance = np.sum([part for part, _ in parts], axis=0)
            # Satterthwaite's degrees of freedom for a sum of variances.
            shares = np.sum([ratio(ratio(part, variance) ** 2, df) for part, df in parts], axis=0)
            margins = critical(ratio(1, shares, 1.0), risk / 2 / len(pairs)) * np.sqrt(variance)
        for index in np.flatnonzero(counted["case", "units"]).tolist():
            value, margin = float(estimate.value[index, 0]), float(margins[index])
            if not np.isfinite(value):
                continue
            known = unmerged.units[index] >= FEWEST_UNITS and np.isfinite(margin)
            low, high = (value - margin, value + margin) if known else (None, None)
            real = bool(known and abs(value) > margin)
            cases = int(counted["case", "units"][index])
            yield Comparison(
                a.name, b.name, metric, value, low, high, real, cases, output, groups[index]
            )
