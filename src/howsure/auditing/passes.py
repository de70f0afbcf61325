"""The two passes over the rows. Each turns a batch into sums, on whichever machine has it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from howsure.auditing.checks.base import Check
from howsure.auditing.comparisons import comparable_scores, summarise_pairs
from howsure.auditing.joint import summarise_jointly
from howsure.auditing.plan import Plan, Positions
from howsure.data.cases import Cases, rows_where
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.rounding import recorded_step, summarise_rounding
from howsure.stats.summary import Moments, Sums, sum_by

_DIFFERING = (
    "outcomes that differ within one case (which is right only if each says whether its own call "
    "was correct: otherwise add columns to --case)"
)


class _Scored(NamedTuple):
    """One track's rows: those that state a forecast, and those of them that can be scored."""

    stated: Bools
    usable: Bools
    rows: Ints | slice
    cases: Cases


@dataclass(frozen=True, eq=False)
class Passes:
    """Sums are keyed by (track, grouped), and within that by each check's name."""

    plan: Plan
    checks: tuple[Check, ...]

    def prepare(self, cases: Cases) -> Sums:
        positions, tracks = Positions.of(cases, self.plan), _scored(cases)
        unused = ~np.any([track.usable for track in tracks], axis=0)
        sums = Sums(
            skipped=int(unused.sum()), remarks=Sums({_DIFFERING: _differing(tracks[0].cases)})
        )
        sums["empty"] = cases[unused].empty_cells() if unused.any() else Counter()
        for index, track in enumerate(tracks):
            sums["remarks"] += Sums(track.cases.forecast.remarks())
            if cases.schema.can(Ability.CLAIMS):
                own = track.cases
                sums[index, "rounding"] = summarise_rounding(own.outcome, own.forecast.spread)
            unlabelled = track.stated & np.isnan(cases.outcomes[index])
            lost, ragged = _lost(cases, tracks, index), int((~track.cases.forecast.present).sum())
            for grouped in self.plan.views:
                units = positions.units(grouped, track.rows)
                common = Sums(rows=sum_by(units.stratum, None, units.size), ragged=ragged)
                found = sums[index, grouped] = common + Sums(
                    skipped=positions.count(grouped, ~track.usable),
                    unlabelled=positions.count(grouped, unlabelled),
                    lost=_count_lost(positions, grouped, lost),
                )
                for check in self.checks:
                    found[check.name] = common + check.prepare(track.cases, units)
        return sums

    def summarise(self, cases: Cases, prepared: Sums) -> Sums:
        schema, positions, tracks = self.plan.schema, Positions.of(cases, self.plan), _scored(cases)
        sums, scored = Sums(), []
        several = len(schema.tracks) * len(self.plan.models) > len(schema.outputs)
        several &= bool(schema.forecast_type.main_score)
        for index, track in enumerate(tracks):
            rounding = prepared.get((index, "rounding"))
            # A copy, whose scores and shares are let go of once this track is done.
            own = replace(track.cases, step=recorded_step(rounding) if rounding else 0.0)
            for grouped in self.plan.views:
                units, known = positions.units(grouped, track.rows), prepared[index, grouped]
                found = sums[index, grouped] = Sums(counted=units.count())
                for check in self.checks:
                    found[check.name] = check.summarise(own, units, known[check.name])
            if several:
                scored.append(comparable_scores(own, track.usable))
        if several and (schema.case_keys or not schema.roles.model):
            sums += summarise_pairs(positions, scored)
        if len(schema.outputs) > 1:
            sums += summarise_jointly(cases, positions, [track.usable for track in tracks])
        return sums


def _scored(cases: Cases) -> list[_Scored]:
    tracks, placed = [], cases.placed
    for index, forecast in enumerate(cases.forecasts):
        stated = forecast.stated
        usable = stated & ~np.isnan(cases.outcomes[index]) & placed
        rows = rows_where(usable)
        tracks.append(_Scored(stated, usable, rows, cases.tracks([index])[rows]))
    return tracks


def _differing(cases: Cases) -> int:
    """Rows whose outcome is not that of the other models or replicates on their case."""
    case, roles = cases.case_ids, cases.schema.roles
    if case is None or roles.prediction or not (roles.outcome and (roles.model or roles.replicate)):
        return 0
    spans = Moments.of(case, cases.outcome, None, int(case.max(initial=0)) + 1)
    return int((spans.most > spans.least)[case].sum())


def _lost(cases: Cases, tracks: list[_Scored], index: int) -> Bools:
    """The rows that have an outcome and were meant to count, and yet cannot be scored."""
    lost = ~tracks[index].usable & ~np.isnan(cases.outcomes[index])
    if cases.weights is not None:
        lost &= cases.weights != 0
    if not lost.any():
        return lost
    # Side by side, a row that only other forecasters fill is one that long form would not have.
    own = cases.schema.tracks_of(cases.schema.tracks[index].model)
    filled = np.array([track.stated for track in tracks])
    return np.asarray(lost & (filled[own].any(axis=0) | ~filled.any(axis=0)))


def _count_lost(positions: Positions, grouped: bool, lost: Bools) -> Floats:
    """(strata, 2): rows and weight. A row that names no model could be any model's."""
    rows, groups = np.flatnonzero(lost), positions.plan.group_count(grouped)
    rows = rows[(positions.group[rows] >= 0) | (not grouped)]
    # The model -1 comes first, and is then added to the others.
    cell, size = positions.stratum(grouped, rows) + groups, positions.plan.strata(grouped) + groups
    weights = None if positions.weights is None else np.nan_to_num(positions.weights[rows])
    by_model = np.column_stack([sum_by(cell, w, size) for w in (None, weights)]).reshape(
        -1, groups, 2
    )
    return np.asarray((by_model[1:] + by_model[0]).reshape(-1, 2))
