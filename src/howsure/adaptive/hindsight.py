"""Whether a log holds the rows that its repair was fitted on, whose outcomes it thus knew."""

from collections.abc import Iterator

import numpy as np

from howsure.maths.types import Floats
from howsure.monitoring.durations import time_of
from howsure.repairs.conformal import Bands
from howsure.repairs.model import RepairModel
from howsure.repairs.number_steps import nearest_base
from howsure.repairs.outputs import NumberRepair
from howsure.repairs.requests import Request
from howsure.text import counted

_SO = "so their intervals use hindsight and flatter it. Judge it on later rows alone."
_FEWEST_SCORES = 15


def by_time(last: str, times: Floats) -> Iterator[str]:
    if early := int((times <= time_of(last, "The fit's last time")[0]).sum()):
        yield (
            f"The repair was fitted on rows up to {last}, and the log has "
            f"{counted(early, 'row')} from then or before, {_SO}"
        )


def scores_of(bands: Bands, outcome: Floats) -> Floats:
    return bands.band.scores(outcome, bands.limits)["upper"]


def by_scores(fitted: RepairModel, request: Request, scores: Floats) -> Iterator[str]:
    """For a fit with no times. A repair holds its rows' scores, and here they all come again."""
    scores, base = np.sort(scores), nearest_base(fitted.bases, request.level, request.side)
    for part in fitted.parts:
        repair = part.outputs[0]
        assert isinstance(repair, NumberRepair)
        table = repair.margins_from(base).upper
        saved, counts = np.unique(table.scores, return_counts=True)
        found = scores.searchsorted(saved, "right") - scores.searchsorted(saved)
        # A long log of rounded numbers holds any score, but then it holds far more of them.
        if len(saved) >= _FEWEST_SCORES and (found >= counts).all() and found.sum() < 1.2 * table.n:
            yield f"The log holds rows that the repair was fitted on, {_SO}"
            return
