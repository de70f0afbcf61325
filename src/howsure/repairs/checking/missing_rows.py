"""A worst-case bound on what the rows that a fit could not use could do to its coverage.

A row is *missing* if it should have counted, but lacks its outcome or cannot be scored. A *repair*
is a fitted correction of a forecast's stated uncertainty, and `has_thresholds` if it gives
conformal sets or intervals. A *part* is the repair of one group, or of all of a forecaster's rows
pooled. A *track* is one output of one forecaster, and *joint* intervals hold all of a row's outputs
at once. `Cases` holds rows of forecasts and their outcomes. A `RowStatus` holds (tracks, rows)
arrays that say which rows were used or missing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.left_out import RowStatus
from howsure.data.schema import Schema
from howsure.maths.types import Floats, Ints
from howsure.repairs.checking.coverage_test import MISS_TOLERANCE
from howsure.repairs.model import Part, RepairModel, has_thresholds

# Commoner events are held to this one's margin: 1 point, a third of an audit's tolerance.
_COMMON_RATE = 0.1


class MissingRows(NamedTuple):
    """Those of one part's output. `share` is of the weight of the rows that should have counted.

    Up to the share `harmless`, the worst case adds no more misses than a held-out check allows.
    """

    model: str | None
    output: str | None
    group: Key | None
    without_outcome: int
    unscored: int
    share: float
    harmless: float


def missing_rows(fitted: RepairModel, cases: Cases, status: RowStatus) -> Iterator[MissingRows]:
    """The count and weighted share of missing rows, for each output of each part that has any."""
    schema, missing = fitted.schema, status.missing
    if not missing.any():
        return
    weights = np.ones(len(cases))
    if cases.weights is not None:  # a row that lacks its weight is given the mean
        weights = np.nan_to_num(cases.weights, nan=float(np.nanmean(cases.weights)))
    for part, rows in _rows_by_part(fitted, cases):
        tracks = schema.tracks_of(part.model)
        for track in tracks:
            # One missing output leaves a row's joint intervals unchecked.
            cells = np.ix_(np.array(tracks if schema.joint else [track]), rows)
            is_missing = missing[cells].any(axis=0)
            if not is_missing.any():
                continue
            should_count = is_missing | status.used[cells].any(axis=0)
            without_outcome = int(status.without_outcome[cells].any(axis=0).sum())
            yield MissingRows(
                part.model,
                schema.tracks[track].output,
                part.group,
                without_outcome,
                unscored=int(is_missing.sum()) - without_outcome,
                share=float(weights[rows[is_missing]].sum() / weights[rows[should_count]].sum()),
                harmless=_harmless_share(schema, cases.outcomes[track][rows]),
            )


def _rows_by_part(fitted: RepairModel, cases: Cases) -> Iterator[tuple[Part, Ints]]:
    """Each model's pooled part with all its rows, and then each group's part with that group's.

    A row that names no model could be any model's, so it counts for each.
    """
    groups, all_rows, no_rows = cases.groups("by"), np.arange(len(cases)), np.empty(0, np.intp)
    by_model = cases.groups("model").rows() if fitted.schema.roles.model else {}
    for pooled in fitted.pooled:
        rows = all_rows
        if by_model:
            named = all_rows[by_model.get((pooled.model,), no_rows)]
            unnamed = all_rows[by_model.get((None,), no_rows)]
            rows = np.concatenate([named, unnamed])
        yield pooled, rows
        if fitted.schema.roles.by:
            for key, group_rows in groups[rows].rows().items():
                if part := fitted.by_key.get((pooled.model, key)):
                    yield part, rows[group_rows]


def _harmless_share(schema: Schema, outcomes: Floats) -> float:
    """The share of missing rows that, at worst, raises a rate by the tolerated 10% of itself.

    For sets and intervals, each could be a miss: a share s adds s × level to the 1 − level misses.
    For an event, each could have the rarer outcome.
    """
    tolerance = MISS_TOLERANCE - 1
    if has_thresholds(schema):
        return tolerance * (1 - schema.level) / schema.level
    event_rate = float(np.nanmean(outcomes))
    return tolerance * min(event_rate, 1 - event_rate, _COMMON_RATE)
