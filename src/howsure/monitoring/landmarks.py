"""What is usual for the reference's forecasts, by which the rows of any period are told apart."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import Dataset
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.stats.summary import Moments, Sums, ratio
from howsure.text import Key

AXES = ("center", "spread")
_STEPS = np.array([-1, -0.25, 0.25, 1])  # standard deviations from the mean
CUTS = len(_STEPS)
_FLAT = 1e-9
_FLAT_STEP = 0.5  # of the usual spread, for what never varies in the reference


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Of one track. `pivots` has each event's usual probability.

    For numbers, `models` gives each model a row of `usual_spread` and of `cuts`, which is (models,
    axes, cuts). The last row is for the models that the reference lacks.
    """

    pivots: tuple[float, ...]
    models: dict[Key, int] = field(default_factory=dict)
    usual_spread: Floats = field(default_factory=lambda: np.zeros(1))
    cuts: Floats = field(default_factory=lambda: np.zeros((1, len(AXES), CUTS)))

    @classmethod
    def of_numbers(cls, moments: dict[Key, list[Moments]]) -> Self:
        usual, cuts = [], []
        for *axes, stated in moments.values():
            usual.append(float(stated.mean[0]))
            cuts.append([_cuts(each, usual[-1]) for each in axes])
        models = {key: index for index, key in enumerate(moments)}
        unknown = np.zeros((len(AXES), CUTS))
        return cls((), models, np.array([*usual, 0.0]), np.array([*cuts, unknown]))

    def rows_of(self, cases: Cases) -> Ints:
        """Each row's place in the arrays, or one place for all."""
        if not cases.schema.roles.model:
            return np.zeros(1, np.intp)
        return cases.groups("model").among(self.models)


def _cuts(moments: Moments, usual_spread: float) -> Floats:
    """Rounded to the digits that a message shows."""
    mean, step = float(moments.mean[0]), float(moments.sd()[0])
    if step <= _FLAT * (abs(mean) + usual_spread):
        step = _FLAT_STEP * (usual_spread or abs(mean) or 1.0)
    decimals = 1 - int(np.floor(np.log10(step)))
    return np.array([round(cut, decimals) + 0.0 for cut in (mean + step * _STEPS).tolist()])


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
    return [
        Landmarks.of_numbers({key: list(each.values()) for key, each in models.items()})
        for models in reference.total(_moments).values()
    ]


def _two_digits(share: float) -> float:
    return float(f"{share:.2g}") if share < 0.5 else 1 - float(f"{1 - share:.2g}")


def _stated_totals(cases: Cases) -> Sums:
    totals = Sums()
    for track, forecast in enumerate(cases.forecasts):
        present = forecast.present
        weights = np.ones(len(present)) if cases.weights is None else np.nan_to_num(cases.weights)
        weights = weights[present]
        events = forecast[present].events(np.zeros(len(weights)))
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
        placing = own.forecast.placing(own.outcome)
        values = [*(placing[axis] for axis in AXES), own.forecast.spread]
        for key, rows in own.groups("model").rows().items():
            weights = None if own.weights is None else own.weights[rows]
            alone = np.zeros(len(rows), np.intp)
            moments = (Moments.of(alone, each[rows], weights, 1) for each in values)
            found[track][key] = Sums(enumerate(moments))
    return found
