"""The floor and the ceiling of each outcome: as given, or as the outcomes show."""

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
from howsure.data.schema import Limits, Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats

Limit = float | Mapping[str, float] | None
_Given = list[float | None]  # for each track
# Were 0 no limit, about as many outcomes would lie just below it as just above.
_NEAR_A_FLOOR = 5


def _stops_at_zero(forecast: Any, outcome: Floats) -> bool:
    if Ability.NUMBER not in forecast.abilities or (outcome < 0).any():
        return False
    if not (outcome > 0).any():
        return False
    near = forecast.present & (outcome <= np.nanmedian(outcome) / 10)
    # Beside a forecast of 0 or less, a small outcome says nothing of a limit.
    return bool(((outcome[near] == 0) | (forecast[near].center > 0)).sum() >= _NEAR_A_FLOOR)


def given_limits(schema: Schema, floor: Limit, ceiling: Limit) -> tuple[_Given, _Given]:
    limited = floor is not None or ceiling is not None
    if limited and not schema.can(Ability.NUMBER):
        raise InputError("--floor and --ceiling are for forecasts of numbers. Leave them out.")
    outputs = [track.outcome[0] for track in schema.tracks]
    floors = _for_each(floor, outputs, "--floor", -math.inf)
    ceilings = _for_each(ceiling, outputs, "--ceiling", math.inf)
    for output, low, high in zip(outputs, floors, ceilings, strict=True):
        if low is not None and high is not None and low >= high:
            raise InputError(
                f"For {output!r}, --floor {low:g} is not below --ceiling {high:g}. Correct them."
            )
    return floors, ceilings


def with_limits(cases: Cases, floors: _Given, ceilings: _Given) -> tuple[Cases, list[str]]:
    """The cases with each track's limits, and a notice of any floor that was inferred."""
    tracks, from_zero = [], []
    for index, track in enumerate(cases.schema.tracks):
        floor, ceiling = floors[index], ceilings[index]
        if floor is None and _stops_at_zero(cases.forecasts[index], cases.outcomes[index]):
            floor = 0.0
            from_zero.append(track.outcome[0])
        limits = Limits(
            -math.inf if floor is None else floor, math.inf if ceiling is None else ceiling
        )
        tracks.append(replace(track, limits=limits))
        if limits.finite:
            _refuse_outside(cases, tracks[-1], cases.outcomes[index])
    notice = (
        f"The outcomes in {quoted(dict.fromkeys(from_zero))} reach down to 0 and never below, so 0 "
        "is taken as the floor. If they can be negative, fit with --floor=-inf."
    )
    schema = replace(cases.schema, tracks=tuple(tracks))
    return replace(cases, schema=schema), [notice] * bool(from_zero)


def _refuse_outside(cases: Cases, track: Track, outcome: Floats) -> None:
    limits = track.limits
    for name, limit, beyond in (
        ("below --floor", limits.floor, outcome < limits.floor),
        ("above --ceiling", limits.ceiling, outcome > limits.ceiling),
    ):
        if len(at_fault := np.flatnonzero(beyond)[:3]):
            raise InputError(
                f"The column {track.outcome[0]!r} holds "
                f"{', '.join(f'{value:.10g}' for value in outcome[at_fault])} in "
                f"{cases.locate(at_fault)}, {name} {limit:g}. "
                "Correct the limit, or leave these rows out with --where."
            )


def _for_each(limit: Any, outputs: list[str], option: str, none: float) -> _Given:
    given = dict(limit) if isinstance(limit, Mapping) else dict.fromkeys(outputs, limit)
    by_output: dict[str, Any] = {}
    for name, value in given.items():
        named = [name] if name in outputs else [o for o in outputs if fnmatchcase(o, str(name))]
        if not named:
            raise InputError(
                f"{option} names {name!r}, which is not an outcome. "
                f"The outcomes: {quoted(list(dict.fromkeys(outputs)))}."
            )
        by_output |= dict.fromkeys(named, value)
        if value is not None and not (
            isinstance(value, Real) and (value == none or abs(float(value)) <= LARGEST)
        ):
            raise InputError(f"{option} is {value!r}. Give a finite number.")
    return [None if by_output.get(name) is None else float(by_output[name]) for name in outputs]
