"""What is usual for the reference's forecasts, by which the rows of any period are told apart."""

from dataclasses import dataclass, field
from typing import Self, cast

import numpy as np

from howsure.auditing.findings.faults import Axis
from howsure.common.text import Key
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.stats.bins import ValueMoments
from howsure.stats.sums import Sums, ratio

AXES: tuple[Axis, ...] = ("center", "spread")
_CHOSEN = [2, 4, 6, 8]  # of an audit's cuts: a period has too few rows for them all
CUTS = len(_CHOSEN)
_FLAT = np.array([-0.5, -0.125, 0.125, 0.5])  # usual spreads from what the reference never varies


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Of one track. `pivots` has each event's usual probability.

    For numbers, `models` gives each model a row of `usual_spread` and of `cuts`, which is (models,
    axes, cuts). The last row is for the models that the reference lacks.
    `step` is that to which the outcomes are recorded, or 0 where it is too fine to matter.
    """

    pivots: tuple[float, ...]
    models: dict[Key, int] = field(default_factory=dict)
    usual_spread: Floats = field(default_factory=lambda: np.zeros(1))
    cuts: Floats = field(default_factory=lambda: np.zeros((1, len(AXES), CUTS)))
    step: float = 0.0

    @classmethod
    def of_numbers(cls, summaries: Sums) -> Self:
        # The geometric mean, which one wild row cannot move.
        logs = (each["stated"] for each in summaries.values())
        usual = [float(np.exp(each.mean[0]) if each.weight[0] else 0) for each in logs]
        cuts = [
            [_cuts(each[axis], spread) for axis in AXES]
            for each, spread in zip(summaries.values(), usual, strict=True)
        ]
        models = {cast(Key, key): index for index, key in enumerate(summaries)}
        unknown = np.zeros((len(AXES), CUTS))
        return cls((), models, np.array([*usual, 0.0]), np.array([*cuts, unknown]))

    def rows_of(self, cases: Cases) -> Ints:
        """Each row's place in the arrays, or one place for all."""
        if not cases.schema.roles.model:
            return np.zeros(1, np.intp)
        return cases.groups("model").among(self.models)


def _cuts(summary: ValueMoments, usual_spread: float) -> Floats:
    cuts, value = summary.cuts()[0, _CHOSEN], float(summary.values.mean[0])
    return cuts if np.isfinite(cuts).all() else value + _FLAT * (usual_spread or abs(value) or 1)


def no_landmarks(schema: Schema) -> list[Landmarks]:
    return [Landmarks((0.5,) * (len(schema.spec.labels) + 1))] * len(schema.tracks)


def find_landmarks(reference: Dataset) -> list[Landmarks]:
    schema = reference.schema
    if schema.can(Ability.PROBABILITIES):
        totals = reference.total(_stated_totals)
        means = (ratio(total[1:], total[0], 0.5) for total in totals.values())
        return [Landmarks(tuple(map(_two_digits, mean))) for mean in means]
    if schema.joint or not schema.can(Ability.NUMBER):
        return no_landmarks(schema)
    return [Landmarks.of_numbers(models) for models in reference.total(_moments).values()]


def _two_digits(share: float) -> float:
    return float(f"{share:.2g}") if share < 0.5 else 1 - float(f"{1 - share:.2g}")


def _stated_totals(cases: Cases) -> Sums:
    totals = Sums()
    for track, forecast in enumerate(cases.forecasts):
        present = forecast.present
        weights = np.ones(len(present)) if cases.weights is None else np.nan_to_num(cases.weights)
        weights = weights[present]
        events = forecast[present].as_probabilities.events(np.zeros(len(weights)))
        totals[track] = np.array([weights.sum(), *((weights * e.prob).sum() for e in events)])
    return totals


def _moments(cases: Cases) -> Sums:
    """By track and model: those of each axis, then of the spread as it is stated."""
    found = Sums()
    for track, forecast in enumerate(cases.forecasts):
        found[track] = Sums()
        usable = cases.placed & forecast.present & ~np.isnan(cases.outcomes[track])
        own = cases.tracks([track])[rows_where(usable)]
        if not len(own):
            continue
        placing, spread = (
            own.forecast.as_numbers.placing(own.outcome),
            own.forecast.as_numbers.spread,
        )
        for key, rows in own.groups("model").rows().items():
            alone = np.zeros(len(rows), np.intp)
            axes = {axis: ValueMoments.of(alone, placing[axis][rows], 1) for axis in AXES}
            stated = ValueMoments.of(alone, spread[rows], 1).logs
            found[track][key] = Sums({**axes, "stated": stated})
    return found
