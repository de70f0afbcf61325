"""Probabilities that adapt, for a whole log: replay it in time order, and keep its own order.

They adapt by offsets, the logs of the factors on the classes. A track is one set of forecast
columns, for one output. A stream is the rows of one model and group. Each adapts apart.
"""

from functools import partial

import numpy as np
import polars as pl

from howsure.adaptive.log import (
    delay_of,
    nothing_to_adapt_from,
    read_log,
    streams_in_time_order,
    times_of,
)
from howsure.adaptive.notices import hindsight_by_time, of_streams
from howsure.adaptive.probabilities.offsets import Rescaled, by_class, notices_on_sets
from howsure.adaptive.probabilities.tracking import replay
from howsure.adaptive.tracking import schedule
from howsure.common.durations import Duration
from howsure.data.cases import Cases
from howsure.repairs.applying.apply import Usage, extend
from howsure.repairs.applying.new_rows import for_new_rows
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.model import RepairModel
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table


def extend_following_outcomes(
    fitted: RepairModel,
    last_time: str | None,
    table: Table,
    request: Request,
    delay: object,
    wide: bool,
) -> tuple[Batches[pl.DataFrame], Usage, list[str]]:
    """The table with its new columns, counts of how the repair was used, and notices.

    `fitted` has the log's time role. `last_time` is the latest that it was fitted on.
    """
    wait = delay_of(delay)
    schema = for_new_rows(fitted.schema, wide, "outcome", "prediction", "time", "weight")
    log = read_log(table, schema).map(partial(_figures, fitted, wait)).collect().sort(ROW)
    times, weights = log["time"].to_numpy(), log["weight"].to_numpy()
    tracks = range(len(schema.tracks))
    probs = [log[f"probs:{track}"].to_numpy() for track in tracks]
    outcomes = [log[f"outcome:{track}"].to_numpy() for track in tracks]

    offsets, static_streams, any_adapted = [np.zeros(probs[0].shape[1])], [], False
    chosen = np.zeros((len(tracks), len(times)), np.intp)
    for key, rows in streams_in_time_order(log, times):
        due_count, _ = schedule(times[rows], weights[rows], wait.length)
        for track in tracks:
            path, step = replay(probs[track][rows], outcomes[track][rows], weights[rows], due_count)
            chosen[track, rows] = len(offsets) + step
            offsets += path
            if len(path) > 1:
                any_adapted = True
            elif key not in static_streams:
                static_streams.append(key)
    if not any_adapted:
        raise nothing_to_adapt_from("outcome", wait)

    notices = list(hindsight_by_time(last_time, times, "probabilities")) if last_time else []
    if static_streams:
        whose, which = of_streams(static_streams), "some" if len(tracks) > 1 else "the"
        notices.append(
            f"No outcome{whose} was due in time, so {which} probabilities are static there."
        )
    placer = partial(
        Rescaled, offsets=np.array(offsets), row_numbers=log[ROW].to_numpy(), chosen=chosen
    )
    extended, usage = extend(fitted, table, request, wide, placer)
    return extended, usage, [*notices, *notices_on_sets(schema.spec.labels, request.rule)]


def _figures(fitted: RepairModel, delay: Duration, cases: Cases) -> pl.DataFrame:
    """Each row's model and group labels, then its number, and then what the replay needs."""
    weights = np.ones(len(cases)) if cases.weights is None else np.nan_to_num(cases.weights)
    figures = {"time": times_of(cases, delay), "weight": weights}
    repaired = Repaired(fitted, cases)
    for track, outcomes in enumerate(cases.outcomes):
        figures[f"probs:{track}"] = by_class(repaired.probabilities(track))
        figures[f"outcome:{track}"] = outcomes
    labels = cases.groups("model", "by").labels().to_dict()
    return pl.DataFrame(labels | {ROW: cases.row_numbers} | figures)
