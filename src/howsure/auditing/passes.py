"""The two passes over the rows. Each turns a batch into sums, on whichever machine has it.

Many outputs, or forecasters side by side, go through in stacks. A stack's tracks are laid end to
end, each with strata of its own, so that a check pays for each array operation once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from howsure.auditing.checks.base import Check
from howsure.auditing.comparisons import comparable_scores, summarise_pairs
from howsure.auditing.joint import summarise_jointly
from howsure.auditing.left_out import summarise_left_out
from howsure.auditing.plan import Plan, Positions, take
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.left_out import row_status
from howsure.forecasts.base import Ability
from howsure.maths.threads import map_threads
from howsure.maths.types import Bools, Ints
from howsure.stats.rounding import recorded_step, summarise_rounding
from howsure.stats.summary import Moments, Sums, sum_by

_FEWEST_TRACKS = 8  # fewer do not repay the look at the rows
_MOST_ROWS, _MOST_STRATA = 100_000, 500

Stack = tuple[int, ...]


class _Scored(NamedTuple):
    """One track's rows that can be scored."""

    usable: Bools
    rows: Ints | slice
    cases: Cases


def _scored(cases: Cases) -> list[_Scored]:
    tracks, placed = [], cases.placed
    for index, forecast in enumerate(cases.forecasts):
        usable = forecast.stated & ~np.isnan(cases.outcomes[index]) & placed
        rows = rows_where(usable)
        tracks.append(_Scored(usable, rows, cases.tracks([index])[rows]))
    return tracks


def find_stacks(dataset: Dataset, plan: Plan) -> tuple[Stack, ...]:
    """Tracks share a stack only where that changes none of their results."""
    schema, count = plan.schema, len(plan.schema.tracks)
    # Probabilities are binned by what the whole track shows; a reference and slices go by track.
    apart = schema.features or plan.has_reference or not schema.can(Ability.CLAIMS)
    if count < _FEWEST_TRACKS or apart:
        return tuple((track,) for track in range(count))
    found, alike = dataset.total(_survey), defaultdict(list)
    for index, track in enumerate(schema.tracks):
        widths = tuple(map(len, track.columns.values()))
        ragged = index if found[index, "ragged"] else None
        alike[widths, recorded_step(found[index, "rounding"]), ragged].append(index)
    rows = max(found["rows"]) * len(next(iter(schema.tracks[0].columns.values()))) ** 0.5
    size = max(min(int(_MOST_ROWS / rows), _MOST_STRATA // plan.strata(plan.views[-1])), 1)
    return tuple(
        tuple(own[start : start + size])
        for own in alike.values()
        for start in range(0, len(own), size)
    )


def _survey(cases: Cases) -> Sums:
    sums = Sums(rows=[len(cases)])
    for index, (*_, own) in enumerate(_scored(cases)):
        sums[index, "rounding"] = summarise_rounding(own.outcome, own.forecast.spread)
        sums[index, "ragged"] = int((~own.forecast.present).sum())
    return sums


class _Laid(NamedTuple):
    """A stack's rows that can be scored, as if they were one track's.

    `rows` are their positions in the batch, and `layer` those of their tracks in the stack.
    """

    cases: Cases
    rows: Ints | slice
    layer: Ints | None

    @classmethod
    def of(cls, batch: Cases, tracks: Sequence[_Scored]) -> "_Laid":
        if len(tracks) == 1:
            return cls(tracks[0].cases, tracks[0].rows, None)
        own = [track.cases for track in tracks]
        rows = np.concatenate([np.flatnonzero(track.usable) for track in tracks])
        arrays = [each.forecast.arrays for each in own]
        forecast = replace(
            own[0].forecast, **{k: np.concatenate([each[k] for each in arrays]) for k in arrays[0]}
        )
        outcome = np.concatenate([each.outcome for each in own])
        cases = Cases(
            own[0].schema, (forecast,), (outcome,), take(batch.weights, rows), batch.context[rows]
        )
        return cls(cases, rows, np.repeat(np.arange(len(own)), list(map(len, own))))


_DIFFERING = (
    "outcomes that differ within one case (which is right only if each says whether its own call "
    "was correct: otherwise add columns to --case)"
)


@dataclass(frozen=True, eq=False)
class Passes:
    """Sums are keyed by (a stack's first track, grouped), and within that by each check's name."""

    plan: Plan
    checks: tuple[Check, ...]
    stacks: tuple[Stack, ...]

    def prepare(self, cases: Cases) -> Sums:
        positions, tracks = Positions.of(cases, self.plan), _scored(cases)
        sums = Sums(
            left_out=summarise_left_out(
                cases, positions, row_status(cases, self.plan.last_outcome)
            ),
            remarks=Sums({_DIFFERING: _differing(tracks[0].cases)}),
        )
        for index, track in enumerate(tracks):
            sums["remarks"] += Sums(track.cases.forecast.remarks())
            if cases.schema.can(Ability.CLAIMS):
                own = track.cases
                sums[index, "rounding"] = summarise_rounding(own.outcome, own.forecast.spread)
        for stack in self.stacks:
            own, rows, layer = _Laid.of(cases, [tracks[index] for index in stack])
            ragged = int((~own.forecast.present).sum())
            for grouped in self.plan.views:
                units = positions.units(grouped, rows, layer, len(stack))
                common = Sums(rows=sum_by(units.stratum, None, units.size), ragged=ragged)
                found = sums[stack[0], grouped] = Sums(common)
                for check in self.checks:
                    found[check.name] = common + check.prepare(own, units)
        return sums

    def summarise(self, cases: Cases, prepared: Sums) -> Sums:
        schema, positions = self.plan.schema, Positions.of(cases, self.plan)
        tracks, sums, scored = _scored(cases), Sums(), {}
        several = len(schema.tracks) * len(self.plan.models) > len(schema.outputs)
        several &= bool(schema.forecast_type.main_score)

        def summarise_stack(stack: Stack) -> Sums:
            laid, rows, layer = _Laid.of(cases, [tracks[index] for index in stack])
            rounding, sums = prepared.get((stack[0], "rounding")), Sums()
            # A copy, whose scores and shares are let go of once this stack is done.
            own = replace(laid, step=recorded_step(rounding) if rounding else 0.0)
            for grouped in self.plan.views:
                units = positions.units(grouped, rows, layer, len(stack))
                found = sums[stack[0], grouped] = Sums(counted=units.count())
                for check in self.checks:
                    known = prepared[stack[0], grouped][check.name]
                    found[check.name] = check.summarise(own, units, known)
            for index in stack if several else ():
                alone = own if layer is None else replace(tracks[index].cases)
                scored[index] = comparable_scores(alone, tracks[index].usable)
            return sums

        # Lone tracks are as large as a batch, and the batches have the threads.
        stacked = len(self.stacks) < len(tracks)
        for found in (map_threads if stacked else map)(summarise_stack, self.stacks):
            sums |= found
        if several and (schema.case_keys or not schema.roles.model):
            sums += summarise_pairs(positions, [scored[index] for index in range(len(tracks))])
        if len(schema.outputs) > 1:
            sums += summarise_jointly(cases, positions, [track.usable for track in tracks])
        return sums


def _differing(cases: Cases) -> int:
    """Rows whose outcome is not that of the other models or replicates on their case."""
    case, roles = cases.case_ids, cases.schema.roles
    if case is None or roles.prediction or not (roles.outcome and (roles.model or roles.replicate)):
        return 0
    spans = Moments.of(case, cases.outcome, None, int(case.max(initial=0)) + 1)
    return int((spans.most > spans.least)[case].sum())
