"""Whether the rows that a fit could not use could overturn what it would promise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from howsure.common.text import Key, key_names, level_text, percent
from howsure.data.cases import Cases
from howsure.data.left_out import (
    DEPENDS_ON_FORECAST,
    LeftOut,
    RowStatus,
    missing_at_random_remedy,
    missing_rows_text,
)
from howsure.data.schema import Schema
from howsure.maths.types import Floats, Ints
from howsure.repairs.checking.coverage_test import SLACK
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
    """For each output of each model, and of each group with its own repair, that has any."""
    schema, missing = fitted.schema, status.missing
    if not missing.any():
        return
    weights = np.ones(len(cases))
    if cases.weights is not None:
        weights = np.nan_to_num(cases.weights, nan=float(np.nanmean(cases.weights)))
    for part, rows in _rows_of_parts(fitted, cases):
        tracks = schema.tracks_of(part.model)
        for track in tracks:
            # One missing output leaves a row's joint band unchecked.
            deciding = np.ix_(np.array(tracks if schema.joint else [track]), rows)
            if not (lost := missing[deciding].any(axis=0)).any():
                continue
            counting = lost | status.used[deciding].any(axis=0)
            without_outcome = int(status.without_outcome[deciding].any(axis=0).sum())
            yield MissingRows(
                part.model,
                schema.tracks[track].output,
                part.group,
                without_outcome,
                int(lost.sum()) - without_outcome,
                float(weights[rows[lost]].sum() / weights[rows[counting]].sum()),
                _harmless_share(schema, cases.outcomes[track][rows]),
            )


def missing_rows_warning(schema: Schema, missing: Sequence[MissingRows], left_out: LeftOut) -> str:
    """It speaks of the worst, and of a whole model before any group. Empty if there are none."""
    if not missing:
        return ""
    worst = max(missing, key=lambda rows: (rows.group is None, rows.share))
    group = f"the group {key_names([worst.group])}" if worst.group else None
    names = ", ".join(filter(None, (worst.model, None if schema.joint else worst.output, group)))
    opening = missing_rows_text(worst.without_outcome, worst.unscored, worst.share)
    if names:
        opening = f"For {names}, {opening}"
    if has_thresholds(schema):
        least = percent(schema.level * (1 - worst.share))
        effect = f"so {level_text(schema.level)} cannot be promised: coverage could be {least}"
    else:
        effect = "so the repair cannot be relied on: it could make a right forecast wrong"
    sentences = [f"{opening}, {effect}."]
    if left_out.depends_on_forecast:
        sentences.append(DEPENDS_ON_FORECAST)
    columns = left_out.empty_columns or list(filter(None, [worst.output]))
    # The warning is saved, and the values in the fit's own condition must not be.
    sentences.append(missing_at_random_remedy(schema.with_roles(where=None), columns))
    if schema.roles.where:
        sentences.append("Join that to your own condition.")
    return " ".join(sentences)


def _rows_of_parts(fitted: RepairModel, cases: Cases) -> Iterator[tuple[Part, Ints]]:
    """A row that names no model could be any model's."""
    groups, nobody = cases.groups("by"), np.empty(0, np.intp)
    everyone = np.arange(len(cases))
    by_model = cases.groups("model").rows() if fitted.schema.roles.model else {}
    for pooled in fitted.pooled:
        rows = everyone
        if by_model:
            named = (everyone[by_model.get((model,), nobody)] for model in (pooled.model, None))
            rows = np.concatenate(list(named))
        yield pooled, rows
        for key, members in groups[rows].rows().items() if fitted.schema.roles.by else ():
            if part := fitted.by_key.get((pooled.model, key)):
                yield part, rows[members]


def _harmless_share(schema: Schema, outcomes: Floats) -> float:
    """At worst each missing row is a miss, or has the rarer outcome of an event."""
    if has_thresholds(schema):
        return (SLACK - 1) * (1 - schema.level) / schema.level
    rate = float(np.nanmean(outcomes))
    return (SLACK - 1) * min(rate, 1 - rate, _COMMON_RATE)
