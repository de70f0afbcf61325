"""Warnings about intervals that adapt: at their limits, or judged on the rows of their own fit.

A stream is the rows of one model and group, and its key is their labels. An interval adapts by its
stretch, which is kept within limits. A score is how far an outcome lies outside its static band.
"""

from collections.abc import Iterator

import numpy as np

from howsure.adaptive.tracking import LEAST_STRETCH, MOST_STRETCH
from howsure.common.text import Key, counted, key_names
from howsure.data.columns.cells import time_of
from howsure.maths.types import Floats
from howsure.repairs.applying.requests import Request
from howsure.repairs.model import RepairModel

_FEWEST_DISTINCT_SCORES = 15  # fewer could all recur by chance
# A long log of rounded numbers holds any score, but then more than this many times as often.
_MOST_RECURRENCE = 1.2
_HINDSIGHT = "use hindsight and flatter it. Judge it on later rows alone."


def of_streams(keys: list[Key]) -> str:
    """Such as " of carrier UA"; empty where the log is one stream."""
    return f" of {key_names(keys)}" if any(keys) else ""


def limit_notices(stretches: dict[Key, Floats]) -> Iterator[str]:
    """For the streams whose stretches, or just the extremes of those, include a limit."""
    limits = (MOST_STRETCH, "widest", "less"), (LEAST_STRETCH, "narrowest", "more")
    for limit, extreme, coverage in limits:
        if keys := [key for key, reached in stretches.items() if limit in reached]:
            yield (
                f"Intervals{of_streams(keys)} reached the {extreme} that adapting allows, where "
                f"they can cover {coverage} than stated. Refit on recent rows."
            )


def hindsight_by_time(last_fitted: str, times: Floats, forecasts: str) -> Iterator[str]:
    """If the log has rows from no later than the last time that the repair was fitted on."""
    last_time, _ = time_of(last_fitted, "The fit's last time")
    if early_rows := int((times <= last_time).sum()):
        yield (
            f"The repair was fitted on rows up to {last_fitted}, and the log has "
            f"{counted(early_rows, 'row')} from then or before, so their {forecasts} {_HINDSIGHT}"
        )


def hindsight_by_scores(fitted: RepairModel, request: Request, scores: Floats) -> Iterator[str]:
    """For a fit with no times: if all the scores that it keeps of its rows recur in the log.

    `scores` are those of the first output, for an upper bound.
    """
    scores = np.sort(scores)
    for part in fitted.parts:
        _, thresholds = part.outputs[0].start(fitted.schema.spec, request.level, request.side)
        # A repair that keeps the stated interval has set some of its scores to 0.
        saved = thresholds.upper.scores
        distinct, in_fit = np.unique(saved[saved != 0], return_counts=True)
        in_log = scores.searchsorted(distinct, "right") - scores.searchsorted(distinct)
        all_recur = len(distinct) >= _FEWEST_DISTINCT_SCORES and (in_log >= in_fit).all()
        if all_recur and in_log.sum() < _MOST_RECURRENCE * thresholds.upper.n:
            yield (
                f"The log holds rows that the repair was fitted on, so their intervals {_HINDSIGHT}"
            )
            return
