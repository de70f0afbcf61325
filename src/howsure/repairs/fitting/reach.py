"""Fit what a repair needs to widen the rows that lie beyond the range of its features.

A *reach* holds that range, and how steeply the repaired forecast follows each numeric feature.
Nothing was seen beyond the range, so a new row there is widened by an amount that grows with slope
× distance. A *repair* is a fitted correction of a forecast's stated uncertainty. A `Training` is
one forecaster's usable rows among the `Cases`, which hold forecasts and outcomes. A *track* is one
forecaster's columns for one forecast quantity.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.empirical import evenly_spaced
from howsure.maths.novelty.reach import Reach
from howsure.maths.types import Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.model import RepairModel
from howsure.repairs.split import Training

_MOST_ROWS = 5_000  # for the slopes: more would refine them little, and each row must be repaired


def with_reach(fitted: RepairModel, cases: Cases, trainings: Sequence[Training]) -> RepairModel:
    """The repair with each forecaster's reach, if it is of numbers and has a numeric feature.

    The slopes are of the repaired forecast, since a repair may follow a feature that the stated
    forecast ignores.
    """
    schema = fitted.schema
    if not (schema.can(Ability.NUMBER) and len(schema.feature_layout.numbers)):
        return fitted
    by_model = {}
    for training in trainings:
        rows = np.flatnonzero(np.isin(cases.row_numbers, training.cases.row_numbers))
        sample = evenly_spaced(len(rows), _MOST_ROWS)
        repaired = Repaired(fitted, cases[rows[sample]])
        centers = [_centers(repaired, track) for track in schema.tracks_of(training.model)]
        x = schema.feature_layout.number_columns(cases.features)[rows]
        weights = None if cases.weights is None else cases.weights[rows]
        by_model[training.model] = Reach.fit(x, sample, np.column_stack(centers), weights)
    return replace(fitted, reach=tuple(by_model[model] for model in fitted.models))


def _centers(repaired: Repaired, track: int) -> Floats:
    """Each row's repaired median; or for a forecast of one quantile only, that quantile."""
    if lone := repaired.fitted.lone_quantile:
        return repaired.quantiles(track, np.array([lone.quantile]))[:, 0]
    return repaired.medians(track)
