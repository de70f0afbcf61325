"""Whether the latest rows refute a promise that all the rows together support."""

from functools import cache

import numpy as np
from scipy.special import betainc

from howsure.common.text import moment_at, moment_text
from howsure.data.cases import Cases
from howsure.deciding.ladder import Ladder
from howsure.deciding.model import RecentChange
from howsure.deciding.promise import Promise
from howsure.deciding.worth import effective_rows
from howsure.maths.empirical import effective_count
from howsure.maths.types import Bools, Floats

_FALSE_ALARMS = 0.01  # of each search for a change: more would refuse more sound rules
_FEWEST_ROWS = 8  # in a window


def recent_change(
    cases: Cases, wrong: Bools, chosen: Bools, boldest: Bools, promise: Promise
) -> RecentChange | None:
    """A change after which the rule that acts on the `chosen` rows cannot be promised.

    A timid rule has too few rows to show a change. So one is also sought under the `boldest`
    rule that kept the limit on these rows, and the rows since must then support the chosen one.
    """

    def trials(acts: Bools) -> tuple[Cases, Bools]:
        if promise.goal == "min_recall":
            return cases[~wrong], ~acts[~wrong]
        return cases[acts], wrong[acts]

    promised, errors = trials(chosen)
    if refuted := _clearest_change(promised, errors, promise):
        return refuted[1]
    if not (changed := _clearest_change(*trials(boldest), promise)):
        return None
    start, change = changed
    if (since := promised.values("time")[:, 0] >= start).any():
        rate, rows = _rate(promised, errors, since)
        ladder = Ladder(np.array([rate]), np.array([rows]), nested=True)
        if ladder.climb(promise.most_wrong, 1 - promise.assurance) is not None:
            return None
    return change


def _clearest_change(
    cases: Cases, errors: Bools, promise: Promise
) -> tuple[float, RecentChange] | None:
    """The start of a trailing window that breaks the limit, and is worse than the rows before it.

    The windows are the latest half, quarter, and so on, with Bonferroni's correction. Each gets
    the conditional test of two rates: with no change, its share of all errors is binomial, at its
    share of the effective rows.
    """
    times = cases.values("time")[:, 0]
    if not len(starts := _window_starts(times)):
        return None

    @cache
    def design_effect() -> float:
        """Of the rows before any window, since a change would inflate it."""
        first = times < starts[0]
        every = np.ones(int(first.sum()), dtype=bool)
        worth = effective_rows(cases[first], [(errors[first], every)], _FALSE_ALARMS)[0]
        return max(_rate(cases, errors, first)[1] / float(worth), 1.0)

    least_p_value, clearest = _FALSE_ALARMS / len(starts), None
    for start in starts.tolist():
        late_rate, late_rows = _rate(cases, errors, times >= start)
        if late_rate <= promise.most_wrong:
            continue
        early_rate, early_rows = _rate(cases, errors, times < start)
        counts = np.array([late_rate * late_rows, early_rate * early_rows])
        late_share = late_rows / (late_rows + early_rows)
        p_value = _binomial_tail(counts, late_share)
        if p_value < least_p_value:  # only then is the design effect worth its time
            p_value = _binomial_tail(counts / design_effect(), late_share)
        if p_value < least_p_value:
            since = moment_text(moment_at(start, cases.calendar))
            change = RecentChange(since, *map(promise.as_stated, (late_rate, early_rate)))
            least_p_value, clearest = p_value, (start, change)
    return clearest


def _window_starts(times: Floats) -> Floats:
    halvings = np.arange(1, (len(times) // _FEWEST_ROWS).bit_length())
    starts = np.unique(np.sort(times)[-(len(times) >> halvings)])
    return np.asarray(starts[starts > times.min()])


def _rate(cases: Cases, errors: Bools, rows: Bools) -> tuple[float, float]:
    """The share of errors in these rows, and their number, less what uneven weights cost."""
    if cases.weights is None:
        return float(errors[rows].mean()), int(rows.sum())
    weights = cases.weights[rows]
    return float(np.average(errors[rows], weights=weights)), effective_count(weights)


def _binomial_tail(counts: Floats, share: float) -> float:
    """The chance that so many of both counts together fall to the first, at this share."""
    return float(betainc(counts[0], counts[1] + 1, share))
