"""A batch's sums of the differences between models' scores, on the cases that both have.

A case is one event, which each model forecasts. A track is one forecaster's columns for one output;
a --model column may divide its rows among several models. An output's contenders are its tracks'
models, in order. Each pair of them is summed in the whole table, and if `grouped`, in each group.
`Positions` numbers each row's model, group, case and cluster. Time is cut into up to 20 blocks. A
`Term` is a value for each row, perhaps with a denominator (its `base`); `Units.summarise` keeps
what the cluster-robust standard error of its mean or ratio needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.plan import Positions, at_rows
from howsure.data.cases import Cases
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums, UnitCounts
from howsure.stats.time.blocks import BLOCKS
from howsure.stats.units import Units


class CaseScores(NamedTuple):
    """Some `rows` of a batch, and the main score of each."""

    rows: Ints
    scores: Floats


@dataclass(frozen=True, eq=False)
class PairSums(Additive):
    """By group, over the cases that two models share.

    The `difference` of their scores has the mean of the two as its base.
    `relative` is the other's score over the baseline's, if one of them is that. A case that recurs
    over time is cut into one piece for each block of time that it is in.
    """

    counts: UnitCounts
    difference: TermSums
    relative: TermSums | None
    pieces: int

    @property
    def independent_counts(self) -> UnitCounts:
        """The counts of independent units, without blocks of time if cases recur in most blocks.

        Such blocks hold the same cases, and so are not independent of each other.
        """
        counts = self.counts
        if counts.block_weights is None:
            return counts
        if_in_every_block = counts.cases @ (counts.block_weights > 0).sum(axis=1)
        recur = self.pieces > max(if_in_every_block / 2, counts.cases.sum())
        return replace(counts, block_weights=None) if recur else counts


SumsByPair = SumsByKey[tuple[int, int], PairSums]  # by the two contenders
PairSumsByOutput = SumsByKey[tuple[str | None, bool], SumsByPair]  # and whether it is by group


def comparable_scores(cases: Cases, usable: Bools) -> CaseScores:
    """One track's main score in each `usable` row, on terms that are fair between models.

    What only some forecasts of a case state, such as an extra quantile, is left out first.
    """
    forecast, outcome = cases.as_scored.forecast, cases.as_scored.outcome
    alike = forecast if cases.case_ids is None else forecast.on_equal_terms(cases.case_ids)
    scores = cases.scores if alike is forecast else alike.scores(outcome, cases.schema.level)
    values = scores[forecast.main_score].values
    return CaseScores(np.flatnonzero(usable)[~np.isnan(values)], values[~np.isnan(values)])


def summarise_pairs(positions: Positions, by_track: Sequence[CaseScores]) -> PairSumsByOutput:
    """The sums of every pair of contenders, for each output, with and without groups."""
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
        """Cut these rows' cases into pieces, so that differences can be totalled by block of time.

        A case that lies in several groups counts as one in each.
        """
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
) -> SumsByPair:
    """The sums of each pair's score differences, on the cases that both have.

    A case has the mean of its two weights. A pair with the baseline also gets the sums for the
    other's score over the baseline's, which gives its skill.
    """
    rows = np.unique(np.concatenate([contender.rows for contender in contenders]))
    pieces, baseline = _Pieces.of(positions, grouped, rows), positions.plan.baseline_position
    by_contender = [pieces.scores_and_weights(positions, contender) for contender in contenders]
    pairs = SumsByPair()
    for a, b in combinations(range(len(contenders)), 2):
        (score_a, weight_a), (score_b, weight_b) = by_contender[a], by_contender[b]
        common = (weight_a > 0) & (weight_b > 0)
        units = pieces.units.reweighted((weight_a + weight_b) / 2 * common)
        score_a, score_b = np.where(common, score_a, 0), np.where(common, score_b, 0)
        with np.errstate(invalid="ignore"):  # scores may be infinite
            difference = units.summarise(Term(score_a - score_b, base=(score_a + score_b) / 2))
        relative = None
        if baseline in (a, b):
            relative = units.summarise(
                Term(score_b, score_a) if baseline == a else Term(score_a, score_b)
            )
        pairs[a, b] = PairSums(units.count(), difference, relative, int(common.sum()))
    return pairs
