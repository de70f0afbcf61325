"""The floor and the ceiling that an outcome cannot pass: as given, or as the outcomes show.

Each *track*, one forecaster's columns for one forecast quantity, has its own pair. Repaired
intervals and quantiles are clipped to it. `Cases` holds rows of forecasts and their outcomes. Its
*schema* lists the tracks.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np

from howsure.common.limits import LARGEST
from howsure.common.text import quoted
from howsure.data.cases import Cases
from howsure.data.layouts.registry import NAMED
from howsure.data.schema import Limits, Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats

Limit = float | Mapping[str, float] | None  # one for all outcomes, or by their names or patterns
_ByTrack = list[float | None]
# Were 0 no limit, about as many outcomes would lie just below it as just above.
_FEWEST_NEAR_ZERO = 5


def given_limits(schema: Schema, floor: Limit, ceiling: Limit) -> tuple[_ByTrack, _ByTrack]:
    """Each track's floor and ceiling as the user gave them, checked; None where not given."""
    if (floor is not None or ceiling is not None) and not schema.can(Ability.NUMBER):
        raise InputError("--floor and --ceiling are for forecasts of numbers. Leave them out.")
    outcomes = [track.outcome[0] for track in schema.tracks]
    floors = _by_track(floor, outcomes, "--floor", no_limit=-math.inf)
    ceilings = _by_track(ceiling, outcomes, "--ceiling", no_limit=math.inf)
    for outcome, low, high in zip(outcomes, floors, ceilings, strict=True):
        if low is not None and high is not None and low >= high:
            raise InputError(
                f"For {outcome!r}, --floor {low:g} is not below --ceiling {high:g}. Correct them."
            )
    return floors, ceilings


def with_limits(cases: Cases, floors: _ByTrack, ceilings: _ByTrack) -> tuple[Cases, list[str]]:
    """The cases with each track's limits, and the outcomes for which a floor of 0 was inferred."""
    tracks, inferred = [], []
    for index, track in enumerate(cases.schema.tracks):
        floor, ceiling = floors[index], ceilings[index]
        if floor is None and _stops_at_zero(cases, index):
            floor = 0.0
            inferred.append(track.outcome[0])
        limits = Limits(
            -math.inf if floor is None else floor, math.inf if ceiling is None else ceiling
        )
        tracks.append(replace(track, limits=limits))
        if limits.finite:
            _refuse_outside(cases, tracks[-1], cases.outcomes[index])
    schema = replace(cases.schema, tracks=tuple(tracks))
    return replace(cases, schema=schema), list(dict.fromkeys(inferred))


def _stops_at_zero(cases: Cases, track: int) -> bool:
    """Whether no outcome is negative, though five or more are under a tenth of the median.

    That is the evidence for a floor of 0: without one, some of so many would have fallen below it.
    In a layout that has counts, it is enough that the outcomes are whole numbers.
    """
    forecast, outcome = cases.forecasts[track], cases.outcomes[track]
    if Ability.NUMBER not in forecast.abilities:
        return False
    if (outcome < 0).any() or not (outcome > 0).any():
        return False
    layout = cases.schema.roles.layout
    if layout in NAMED and NAMED[layout].has_counts and not (outcome % 1 > 0).any():
        return True
    near_zero = forecast.present & (outcome <= np.nanmedian(outcome) / 10)
    # Beside a forecast of 0 or less, a small positive outcome says nothing of a limit.
    suggests_floor = (outcome[near_zero] == 0) | (forecast[near_zero].as_centered.center > 0)
    return bool(suggests_floor.sum() >= _FEWEST_NEAR_ZERO)


def _refuse_outside(cases: Cases, track: Track, outcome: Floats) -> None:
    """Refuse an outcome beyond a limit: no interval clipped to that limit could cover it."""
    floor, ceiling = track.limits
    for where, limit, beyond in (
        ("below --floor", floor, outcome < floor),
        ("above --ceiling", ceiling, outcome > ceiling),
    ):
        if beyond.any():
            rows = np.flatnonzero(beyond)[:3]
            values = ", ".join(f"{value:.10g}" for value in outcome[rows])
            raise InputError(
                f"The column {track.outcome[0]!r} holds {values} in {cases.locate(rows)}, "
                f"{where} {limit:g}. Correct the limit, or leave these rows out with --where."
            )


def _by_track(limit: Any, outcomes: list[str], option: str, no_limit: float) -> _ByTrack:
    """One option's value for each track's outcome. `no_limit` is the infinity that it allows."""
    given = dict(limit) if isinstance(limit, Mapping) else dict.fromkeys(outcomes, limit)
    by_outcome: dict[str, float | None] = {}
    for name, value in given.items():
        matches = [name]
        if name not in outcomes:
            matches = [outcome for outcome in outcomes if fnmatchcase(outcome, str(name))]
        if not matches:
            raise InputError(
                f"{option} names {name!r}, which is not an outcome. "
                f"The outcomes: {quoted(list(dict.fromkeys(outcomes)))}."
            )
        valid = isinstance(value, Real) and (value == no_limit or abs(float(value)) <= LARGEST)
        if value is not None and not valid:
            raise InputError(f"{option} is {value!r}. Give a finite number.")
        by_outcome |= dict.fromkeys(matches, None if value is None else float(value))
    return [by_outcome.get(outcome) for outcome in outcomes]
