"""The two passes over the rows. Each turns a batch into sums, on whichever machine has it.

A track is one forecaster's columns for one output. Many tracks go through in stacks: a stack's
tracks are laid end to end, each with strata (a model's rows, or those in one group) of its own, so
that a check pays for each array operation once. A view is a stack, cut by group or not.

`Cases` holds rows of forecasts and their outcomes. A case is one event, which several rows may
forecast. `Positions` numbers each row's model, group and time, and its `units` place each row in a
stratum and in an independent unit: a case, a cluster or a block of time. An `Overview` has each
stratum's counts and averages from the first pass. Claims are stated quantiles or intervals. Roles
say which column holds what.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from howsure.auditing.checks.base import AnyCheck
from howsure.auditing.comparing.pair_sums import (
    CaseScores,
    PairSumsByOutput,
    comparable_scores,
    summarise_pairs,
)
from howsure.auditing.estimates.shared import Overview, SharedSums, View
from howsure.auditing.joint import JointSumsByForecaster, summarise_jointly
from howsure.auditing.passes.stacks import Stack, TrackStack, divide_into_stacks
from howsure.auditing.plan import Plan, Positions
from howsure.auditing.verdict.missing_rows import MissingSums
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.groups import order_by_code
from howsure.data.left_out import row_status
from howsure.forecasts.base import Ability
from howsure.maths.threads import map_threads
from howsure.maths.types import Bools, Ints
from howsure.stats.rounding import RoundingSums
from howsure.stats.sums import Additive, Extremes, SumsByKey

_FEWEST_TRACKS = 8  # stacking fewer saves less than the pass that it takes to plan the stacks
_MOST_ROWS, _MOST_STRATA = 100_000, 500  # in a stack, whose arrays then stay in the cache

ByCheck = SumsByKey[type, Any]  # by the class of the check, which reads only its own


@dataclass(frozen=True, eq=False)
class PreparedView(Additive):
    overview: Overview
    by_check: ByCheck


@dataclass(frozen=True, eq=False)
class FirstPass(Additive):
    """`rounding` is by track. `remarks` count the rows with each oddity that the forecasts note."""

    views: SumsByKey[View, PreparedView]
    rounding: SumsByKey[int, RoundingSums]
    remarks: SumsByKey[str, int]
    differing_outcomes: int

    def step(self, track: int) -> float:
        """That to which the track's outcomes were rounded, or 0."""
        return self.rounding[track].step() if track in self.rounding else 0.0


@dataclass(frozen=True, eq=False)
class SummarisedView(Additive):
    shared: SharedSums
    by_check: ByCheck


@dataclass(frozen=True, eq=False)
class SecondPass(Additive):
    views: SumsByKey[View, SummarisedView]
    pairs: PairSumsByOutput
    joint: JointSumsByForecaster
    missing: MissingSums


class _ScoredTrack(NamedTuple):
    """One track's rows that can be scored: as a mask of the batch, as positions, and as cases."""

    usable: Bools
    rows: Ints | slice
    cases: Cases


def _scored_tracks(batch: Cases) -> list[_ScoredTrack]:
    """Each track's rows that have a forecast and an outcome, and are `placed`.

    That is, they have any model, case or time that is needed, and a positive weight.
    """
    tracks, placed = [], batch.placed
    for index, forecast in enumerate(batch.forecasts):
        usable = forecast.stated & ~np.isnan(batch.outcomes[index]) & placed
        rows = rows_where(usable)
        tracks.append(_ScoredTrack(usable, rows, batch.tracks([index])[rows]))
    return tracks


def _stacked_rows(
    batch: Cases, tracks: Sequence[_ScoredTrack], stack: Stack
) -> tuple[Cases, Ints | slice, Ints | None]:
    """A stack's rows that can be scored, their positions in the batch, and any layers."""
    if len(stack) == 1:
        return tracks[stack[0]].cases, tracks[stack[0]].rows, None
    stacked = TrackStack.of(batch, stack, [tracks[index].usable for index in stack])
    return stacked.cases, stacked.rows, stacked.layer_of_row


@dataclass(frozen=True, eq=False)
class Passes:
    plan: Plan
    checks: tuple[AnyCheck, ...]
    stacks: tuple[Stack, ...]

    def first(self, batch: Cases) -> FirstPass:
        """One batch's first sums: what the second pass must know, such as means and rounding."""
        positions, tracks = Positions.of(batch, self.plan, timed=False), _scored_tracks(batch)
        remarks, rounding = SumsByKey[str, int](), SumsByKey[int, RoundingSums]()
        for index, track in enumerate(tracks):
            remarks += SumsByKey(track.cases.forecast.remarks())
            if batch.schema.can(Ability.CLAIMS):
                rounding[index] = _rounding(track.cases)
        views = SumsByKey[View, PreparedView]()
        for stack in self.stacks:
            cases, rows, layer = _stacked_rows(batch, tracks, stack)
            for grouped, units in positions.units_by_grouping(rows, layer, len(stack)).items():
                by_check = ByCheck(
                    {type(check): check.prepare(cases, units) for check in self.checks}
                )
                views[View(stack, grouped)] = PreparedView(
                    Overview.of(cases, units, grouped), by_check
                )
        return FirstPass(views, rounding, remarks, _differing_outcomes(tracks[0].cases))

    def with_samples(self, first: FirstPass, dataset: Dataset) -> FirstPass:
        """The first pass's sums, with what some checks learn from a sample of the rows.

        `steps` are those to which each track's outcomes were rounded.
        """
        steps = [first.step(track) for track in range(len(self.plan.schema.tracks))]
        views = SumsByKey(first.views)
        for check in self.checks:
            for track, prepared in check.prepare_from_sample(dataset, steps).items():
                view = View((track,), grouped=False)
                by_check = ByCheck(views[view].by_check | {type(check): prepared})
                views[view] = replace(views[view], by_check=by_check)
        return replace(first, views=views)

    def second(self, batch: Cases, first: FirstPass) -> SecondPass:
        """One batch's sums: each check's, those of pairs of models, and those of all outputs.

        They also count the rows that cannot be scored, by what they lack.
        """
        positions = Positions.of(batch, self.plan)
        missing = MissingSums.of(batch, positions, row_status(batch, self.plan.last_outcome))
        batch, positions = _in_order_of_strata(batch, positions)
        tracks = _scored_tracks(batch)
        views, scores = SumsByKey[View, SummarisedView](), dict[int, CaseScores]()

        def summarise_stack(stack: Stack) -> None:
            stacked, rows, layer = _stacked_rows(batch, tracks, stack)
            # A copy, so that the scores and rates that it caches are freed with this stack.
            cases = replace(stacked, step=first.step(stack[0]))
            for grouped, units in positions.units_by_grouping(rows, layer, len(stack)).items():
                view = View(stack, grouped)
                overview, prepared = first.views[view].overview, first.views[view].by_check
                by_check = ByCheck()
                for check in self.checks:
                    by_check[type(check)] = check.summarise(
                        cases, units, prepared[type(check)], overview
                    )
                views[view] = SummarisedView(SharedSums.of(cases, units, overview), by_check)
            if self.plan.compares_models:
                for index in stack:
                    alone = cases if layer is None else replace(tracks[index].cases)
                    scores[index] = comparable_scores(alone, tracks[index].usable)

        # A lone track is as large as a batch, and the batches have the threads already.
        in_threads = len(self.stacks) < len(tracks)
        list((map_threads if in_threads else map)(summarise_stack, self.stacks))
        pairs, joint = PairSumsByOutput(), JointSumsByForecaster()
        if scores:
            pairs = summarise_pairs(positions, [scores[index] for index in range(len(tracks))])
        if len(self.plan.schema.outputs) > 1:
            joint = summarise_jointly(batch, positions, [track.usable for track in tracks])
        return SecondPass(views, pairs, joint, missing)


def _in_order_of_strata(batch: Cases, positions: Positions) -> tuple[Cases, Positions]:
    """The batch sorted by stratum, since neighbouring rows are summed several times faster."""
    plan, grouped = positions.plan, positions.plan.groupings[-1]
    if plan.strata(grouped) == 1:
        return batch, positions
    # A row that lacks its model or group is not scored, so it may go anywhere.
    stratum = np.maximum(positions.stratum(grouped, slice(None)), 0)
    order = order_by_code(stratum, plan.strata(grouped))
    return batch[order], positions[order]


def _rounding(cases: Cases) -> RoundingSums:
    return RoundingSums.of(cases.outcome, cases.forecast.as_numbers.spread)


def _differing_outcomes(cases: Cases) -> int:
    """How many rows belong to a case whose models or replicates disagree on its outcome.

    With a predicted label, each row's outcome is whether it was right, and may rightly differ.
    """
    case, roles = cases.case_ids, cases.schema.roles
    if case is None or roles.prediction or not (roles.outcome and (roles.model or roles.replicate)):
        return 0
    outcomes = Extremes.of(case, cases.outcome, int(case.max(initial=0)) + 1)
    return int((outcomes.most > outcomes.least)[case].sum())


@dataclass(frozen=True, eq=False)
class _TrackSurvey(Additive):
    """The size of each batch; and by track, its rounding and its incomplete forecasts."""

    batch_rows: list[int]
    rounding: SumsByKey[int, RoundingSums]
    incomplete_rows: Ints

    @classmethod
    def of(cls, batch: Cases) -> Self:
        tracks = [track.cases for track in _scored_tracks(batch)]
        incomplete = np.array([(~cases.forecast.present).sum() for cases in tracks])
        return cls([len(batch)], SumsByKey(enumerate(map(_rounding, tracks))), incomplete)


def tracks_apart(plan: Plan) -> tuple[Stack, ...] | None:
    """A stack for each track, if they are not to be stacked whatever their rows hold."""
    schema, count = plan.schema, len(plan.schema.tracks)
    # Probabilities are binned by what the whole track shows; a reference and slices go by track.
    must_be_apart = schema.features or plan.has_reference or not schema.can(Ability.CLAIMS)
    apart = count < _FEWEST_TRACKS or must_be_apart
    return tuple((track,) for track in range(count)) if apart else None


def plan_stacks(dataset: Dataset, plan: Plan) -> tuple[Stack, ...]:
    """Divide the tracks into stacks, for speed, where that changes none of their results.

    A stack's tracks have the same rounding of outcomes, and no forecast with missing values.
    """
    if apart := tracks_apart(plan):
        return apart
    survey = dataset.total(_TrackSurvey.of)
    sorts = {
        track: (survey.rounding[track].step(), track if incomplete else None)
        for track, incomplete in enumerate(survey.incomplete_rows)
    }
    rows, most_tracks = max(survey.batch_rows), _MOST_STRATA // plan.strata(plan.groupings[-1])
    return tuple(divide_into_stacks(plan.schema, sorts, rows, _MOST_ROWS, most_tracks))
