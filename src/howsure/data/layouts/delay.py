"""How long outcomes take to be known, from the columns of a layout that say so.

A forecast's *lead* runs from when it was made to when its outcome is known. Two forecasts can
share a surprise only if they are less than the longest lead apart, so that is the delay.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from howsure.common.durations import Duration
from howsure.errors import InputError
from howsure.tables.steps.column_types import Time
from howsure.tables.table import Table


class LeadColumns(NamedTuple):
    """The columns of when a forecast was `made`, and when its outcome is `due`.

    With `a_step_late`, the outcome that is due on a date is known only on the next. The delay holds
    where the rows' time is one of the two columns, or one of `also_times`.
    """

    made: str
    due: str
    a_step_late: bool = False
    also_times: tuple[str, ...] = ()


def longest_lead(
    table: Table, columns: LeadColumns, time: str, where: str | None
) -> Duration | None:
    """That of the rows which `where` keeps. None unless every one of them states its lead."""
    if not (table.has(columns.made) and table.has(columns.due)):
        return None
    times = filter(table.has, (columns.made, columns.due, *columns.also_times))
    if table.find(time) not in map(table.find, times):
        return None
    try:
        frames = table.read({"made": Time(columns.made), "due": Time(columns.due)}, where)
        pairs = pl.concat(frames.total(_distinct_pairs))
    except InputError:  # the user named only one of them as a time, so the other need not be one
        return None
    made, due = pairs["made"], pairs["due"]
    if pairs.is_empty() or made.dtype != due.dtype or made.has_nulls() or due.has_nulls():
        return None
    calendar = made.dtype.is_temporal()
    made_at, due_at = made.to_physical().to_numpy(), due.to_physical().to_numpy()
    lead = float((due_at - made_at).max())
    if lead < 0:  # only the past is estimated, and nothing says when it is settled
        return None
    if columns.a_step_late:
        steps = np.concatenate([np.diff(np.unique(made_at)), np.diff(np.unique(due_at))])
        lead += float(steps.min()) if len(steps) else 0.0
    return Duration(lead, "microseconds" if calendar else "plain")


def _distinct_pairs(frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [frame.select("made", "due").unique()]
