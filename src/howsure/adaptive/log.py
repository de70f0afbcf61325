"""Read a log that is to be replayed in time order. A stream is the rows of one model and group."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from howsure.common.durations import Duration
from howsure.common.text import Key, counted
from howsure.data.cases import Cases
from howsure.data.columns.binding import column_types
from howsure.data.dataset import Dataset
from howsure.data.groups import Groups
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.types import Floats, Ints
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table


def delay_of(given: object) -> Duration:
    if given is None:
        raise InputError(
            "--adapt needs --delay: how long after a row's time its outcome is known, as in "
            "--delay 1d. Too short a delay would let forecasts use what was not yet known."
        )
    return Duration.of(given, "--delay")


def read_log(table: Table, schema: Schema) -> Batches[Cases]:
    try:
        types = column_types(table, schema)
    except InputError as error:
        needs = "times, weights and outcomes" if schema.roles.weight else "times and outcomes"
        raise InputError(f"--adapt needs the log's {needs}. {error.message}") from None
    if schema.long_form:  # a forecast is spread over several rows, which must be brought together
        return Dataset.read(table, schema).batches
    return table.read(types).map(partial(Cases.of, schema=schema, locate=table.locate))


def times_of(cases: Cases, delay: Duration) -> Floats:
    """∞ for a row with no time, which is refused if it has a forecast."""
    times = cases.values("time")[:, 0]
    has_time = np.isfinite(times)
    has_forecast = np.any([forecast.present for forecast in cases.forecasts], axis=0)
    if len(undated := np.flatnonzero(has_forecast & ~has_time)):
        raise InputError(
            f"The column {cases.schema.roles.names('time')[0]!r} is empty in "
            f"{counted(len(undated), 'row')} or more, first in {cases.locate(undated[:1])}. "
            "With --adapt every forecast needs a time."
        )
    if has_time.any():
        delay.require_suits(cases.calendar, "--delay")
    return np.where(has_time, times, np.inf)


def streams_in_time_order(log: pl.DataFrame, times: Floats) -> Iterator[tuple[Key, Ints | slice]]:
    """Each stream's rows that have a time. A log that is one stream in order is not copied.

    The columns of `log` before the rows' numbers are their model and group labels.
    """
    label_columns = log.columns[: log.columns.index(ROW)]
    if not label_columns and np.isfinite(times[-1]) and (times[1:] >= times[:-1]).all():
        yield (), slice(None)
        return
    for key, rows in Groups.of(log, label_columns).rows().items():
        dated = rows[np.isfinite(times[rows])]
        if len(dated):
            yield key, dated[np.argsort(times[dated], kind="stable")]


def nothing_to_adapt_from(outcome: str, delay: Duration) -> InputError:
    return InputError(
        f"No {outcome} is {delay} older than a later row, so there is nothing to adapt from. Give "
        "the whole log with its past outcomes, check --delay, or leave out --adapt."
    )
