"""Whether the held-out rows refute the coverage that a repair would promise."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level
from howsure.maths.empirical import effective_count, fractional_ranks
from howsure.maths.types import Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.model import Part, has_thresholds
from howsure.repairs.split import Training
from howsure.repairs.story import CoverageShortfall

_CHANCE = 0.01  # of any false warning in a fit, shared among its models, outputs and groups
SLACK = 1.1  # times the stated misses: 89% will do for 90%
_BLOCKS = 12


class _Claim(NamedTuple):
    """`missed` runs over the held-out rows. `output` is a position; None for all at once."""

    name: str | None
    output: int | None
    missed: Floats

    def cases(self, part: Part) -> float:
        joint = self.output is None
        return (
            part.joint[0].thresholds.both.n
            if joint
            else part.outputs[self.output or 0].calibration_size
        )


def shortfalls(repaired: Repaired, test: Training) -> Iterator[CoverageShortfall]:
    """Of all the rows, and of each group with its own repair. `repaired` is of those rows."""
    fitted, model = repaired.fitted, test.model
    if not has_thresholds(fitted.schema):
        return
    assert test.place is not None
    weights = np.ones(len(test)) if test.cases.weights is None else test.cases.weights
    parts = [(fitted.by_key[model, None], np.arange(len(test)))]
    groups, none = test.cases.groups("by").rows(), np.empty(0, np.intp)
    parts += [
        (part, groups.get(part.group, none)) for part in fitted.parts if part.group is not None
    ]
    claims, stated = list(_claims(repaired, model)), 1 - fitted.schema.level
    bar = _CHANCE / (len(fitted.models) * len(claims))
    for claim in claims:
        for part, rows in parts:
            if not len(own := rows[~np.isnan(claim.missed[rows])]):
                continue
            missed, share = claim.missed[own], weights[own] / weights[own].sum()
            if (rate := float(share @ missed)) <= SLACK * stated:
                continue
            chance = _chance(missed, share, test.place[own], claim.cases(part), stated)
            if chance < bar / (1 if part.group is None else len(parts) - 1):
                yield CoverageShortfall(model, claim.name, part.group, 1 - rate)


def _claims(repaired: Repaired, model: str | None) -> Iterator[_Claim]:
    schema, outcomes = repaired.fitted.schema, repaired.cases.outcomes
    level, tracks = exact_level(schema.level), schema.tracks_of(model)
    if not repaired.fitted.schema.can(Ability.NUMBER):
        sets = repaired.sets(level, "smallest", allow_empty=False)
        held = sets[np.arange(len(sets)), outcomes[0].astype(np.intp)]
        yield _Claim(None, 0, np.where(held, 0.0, 1.0))
        return
    joint, side, missed = schema.joint, Request.of(repaired.fitted).side, []
    for track in tracks:
        lower, upper = repaired.bands(track, level, side, joint).bounds()
        outcome = outcomes[track]
        known = ~np.isnan(lower) & ~np.isnan(outcome)
        missed.append(np.where(known, (outcome < lower) | (outcome > upper), np.nan))
    if joint:
        yield _Claim(ALL_OUTPUTS, None, np.fmax.reduce(missed))
        return
    for output, track in enumerate(tracks):
        yield _Claim(schema.tracks[track].output, output, missed[output])


def _chance(missed: Floats, share: Floats, place: Floats, cases: float, stated: float) -> float:
    """Of so many misses from a sound repair, whose threshold is itself a draw from `cases`."""
    from scipy.special import betainc, betaincinv

    rate, rows = float(share @ missed), effective_count(share)
    block = np.unique((fractional_ranks(place) * _BLOCKS).astype(np.intp), return_inverse=True)[1]
    sums = np.bincount(block, share * (missed - rate))
    # Rows that move together count for less. Neighbouring blocks show it, and hide no drift.
    variance = np.square(np.diff(sums)).sum() / 2 * len(sums) / max(len(sums) - 1, 1)
    copies = max(variance * rows / max(rate * (1 - rate), 1e-12), 1.0)
    rows, cases = rows / copies, cases / copies + 1
    # The threshold's true rate of misses is a beta; its far tail decides, so it is sliced finely.
    edges = np.append(0, np.geomspace(1e-7, 1, 100))
    rates = 1 - betaincinv(cases * (1 - stated), cases * stated, (edges[:-1] + edges[1:]) / 2)
    return float(np.diff(edges) @ betainc(rate * rows, (1 - rate) * rows + 1, rates))
