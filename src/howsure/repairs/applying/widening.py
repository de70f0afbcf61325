"""Find the rows that lie beyond the fitted range, and stretch their distributions.

The range is that of the features on which a repair (a correction of stated uncertainty) was fitted.
A row's *reach* is how far its forecast may be off for lying beyond it. Its whole distribution is
then stretched about the median by one factor, so intervals stay nested and quantiles in order. A
*track* is one forecaster's columns for one output. A *band* is an interval for each row, which a
conformal threshold widens in multiples of the row's *unit*. `Cases` holds rows of forecasts.
"""

from typing import NamedTuple

import numpy as np

from howsure.common.text import EMPTY
from howsure.data.cases import Cases
from howsure.maths.types import Floats, Ints
from howsure.repairs.conformal.bands import Band
from howsure.repairs.model import RepairModel


class RowsOutside(NamedTuple):
    """Their positions in a batch, and their `reach` as (rows, tracks)."""

    rows: Ints
    reach: Floats


def rows_outside(fitted: RepairModel, cases: Cases) -> RowsOutside | None:
    """The rows with a numeric feature beyond their forecaster's fitted range, and their reach.

    None if there are none, or the repair widens no row. `fitted.pooled` and `fitted.reach` each
    have an entry for each forecaster.
    """
    if not fitted.reach:
        return None
    schema, reach = fitted.schema, None
    x = schema.feature_layout.number_columns(cases.features)
    for part, model_reach in zip(fitted.pooled, fitted.reach, strict=True):
        is_beyond = model_reach.beyond(x)
        if not np.count_nonzero(is_beyond):
            continue
        outside = is_beyond.any(axis=1)
        if schema.roles.model:
            models = cases.groups("model")
            outside &= np.array([(key[0] or EMPTY) == part.model for key in models.keys])[
                models.codes
            ]
        if reach is None:
            reach = np.zeros((len(cases), len(schema.tracks)))
        cells = np.ix_(np.flatnonzero(outside), np.array(schema.tracks_of(part.model)))
        reach[cells] = model_reach.of_rows(x[outside])
    if reach is None or not len(rows := np.flatnonzero(reach.any(axis=1))):
        return None
    return RowsOutside(rows, reach[rows])


class WideningFactors(NamedTuple):
    """For some rows of one track: v becomes center + factor × (v − center)."""

    rows: Ints
    center: Floats
    factor: Floats

    def of_values(self, values: Floats) -> Floats:
        """A copy of (rows,) or (rows, levels), in which the other rows keep every digit."""
        stretched = values.copy()
        stretched[self.rows] = (self.center + self.factor * (values[self.rows].T - self.center)).T
        return stretched

    def of_band(self, band: Band) -> Band:
        """With the unit stretched too, the interval of every threshold is."""
        unit = band.unit.copy()
        unit[self.rows] *= self.factor
        return Band(self.of_values(band.lower), self.of_values(band.upper), unit)
