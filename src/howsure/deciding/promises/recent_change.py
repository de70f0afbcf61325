"""A change-point test: whether the latest rows refute a promise that all the rows support.

A rule acts on the rows whose forecast passes a threshold. Its `Promise` sets a limit,
`max_failure_rate`, on a rate among *trials*: errors among the rows acted on or, for a recall,
misses among the events. `Cases` are rows of forecasts and outcomes, and here have times. A
`RecentChange` reports when the rate rose, and its values since and before, on the scale of the
user's goal: an error rate, a precision or a recall.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from howsure.common.text import moment_at, moment_text
from howsure.data.cases import Cases
from howsure.deciding.model import RecentChange
from howsure.deciding.promise import Promise
from howsure.deciding.promises.effective_sample_size import Proportion, effective_sample_sizes
from howsure.deciding.promises.learn_then_test import binomial_p_values
from howsure.deciding.units import StrataUnits
from howsure.maths.empirical import effective_count
from howsure.maths.types import Bools, Floats

_ALPHA = 0.01  # of each search for a change; more would refuse more sound rules
_FEWEST_ROWS = 8  # in a window; fewer would add windows that can show little, and cost alpha


class _Sample(NamedTuple):
    """A weighted failure rate, and Kish's effective size of the sample."""

    rate: float
    n: float


class _Trials(NamedTuple):
    """The rows that a failure rate is among, and which of them are failures."""

    cases: Cases
    failed: Bools

    @property
    def times(self) -> Floats:
        return self.cases.values("time")[:, 0]

    def sample(self, rows: Bools) -> _Sample:
        """The failure rate and the sample size of some of the trials."""
        if self.cases.weights is None:
            return _Sample(float(self.failed[rows].mean()), int(rows.sum()))
        weights = self.cases.weights[rows]
        rate = float(np.average(self.failed[rows], weights=weights))
        return _Sample(rate, effective_count(weights))


class _ChangePoint(NamedTuple):
    """The time from which the failure rate is higher, and the rates before and since."""

    time: float
    description: RecentChange


def recent_change(
    cases: Cases, wrong: Bools, acted: Bools, acted_by_loosest: Bools, promise: Promise
) -> RecentChange | None:
    """A late rise in the failure rate, because of which the promise cannot be made; or None.

    `wrong` marks the rows on which acting is an error, and `acted` those that the rule acts on.

    A cautious rule may have too few trials to show a change. So one is also sought under the
    loosest rule whose observed rate is within the limit, which acts on `acted_by_loosest`. If that
    shows a change, the chosen rule must pass its binomial test on the rows since then alone.
    """
    trials = _trials(cases, wrong, acted, promise)
    if change := _most_significant_change(trials, promise):
        return change.description
    change = _most_significant_change(_trials(cases, wrong, acted_by_loosest, promise), promise)
    if change is None:
        return None
    since = trials.times >= change.time
    if since.any():
        rate, n = trials.sample(since)
        p_value = binomial_p_values(np.array(rate), np.array(n), promise.max_failure_rate)
        if p_value <= promise.alpha:
            return None
    return change.description


def _trials(cases: Cases, wrong: Bools, acted: Bools, promise: Promise) -> _Trials:
    """The rows that the failure rate is among, and which of them fail.

    For a recall they are the events, which fail if not acted on. Otherwise they are the rows acted
    on, which fail if wrong.
    """
    if promise.is_recall:
        is_event = ~wrong
        return _Trials(cases[is_event], failed=~acted[is_event])
    return _Trials(cases[acted], failed=wrong[acted])


def _most_significant_change(trials: _Trials, promise: Promise) -> _ChangePoint | None:
    """The start of a trailing window whose rate is over the limit, and above that of earlier rows.

    The windows are the latest half, quarter, and so on. Each is compared with the rows before it,
    with Bonferroni's correction. Of those that differ, the one with the least p-value is given.
    """
    times = trials.times
    starts = _window_starts(times)
    if not len(starts):
        return None

    @cache
    def design_effect() -> float:
        """Measured on the rows before any window, since a change would inflate it."""
        return _design_effect(trials, times < starts[0])

    least_p_value, change = _ALPHA / len(starts), None
    for start in starts.tolist():
        late = trials.sample(times >= start)
        if late.rate <= promise.max_failure_rate:
            continue
        early = trials.sample(times < start)
        p_value = _two_rates_p_value(late, early, design_effect=1.0)
        if p_value < least_p_value:  # the design effect is slow, and is only needed to confirm
            p_value = _two_rates_p_value(late, early, design_effect())
        if p_value < least_p_value:
            description = RecentChange(
                since=moment_text(moment_at(start, trials.cases.calendar)),
                observed=promise.on_goal_scale(late.rate),
                earlier=promise.on_goal_scale(early.rate),
            )
            least_p_value, change = p_value, _ChangePoint(start, description)
    return change


def _window_starts(times: Floats) -> Floats:
    """The times, in rising order, at which the latest half, quarter, ... of the rows begin."""
    halvings = np.arange(1, (len(times) // _FEWEST_ROWS).bit_length())
    window_sizes = len(times) // 2**halvings
    starts = np.unique(np.sort(times)[-window_sizes])
    return np.asarray(starts[starts > times.min()])


def _design_effect(trials: _Trials, rows: Bools) -> float:
    """The factor, 1 or more, by which correlation inflates the variance of these rows' rate.

    It is Kish's sample size over the one that also allows for clusters and blocks of time.
    """
    failed = trials.failed[rows]
    proportion = Proportion(failed, trials=np.ones(len(failed), dtype=bool))
    effective_n = effective_sample_sizes(StrataUnits.of([trials.cases[rows]]), [proportion], _ALPHA)
    return max(trials.sample(rows).n / float(effective_n[0, 0]), 1.0)


def _two_rates_p_value(late: _Sample, early: _Sample, design_effect: float) -> float:
    """The one-sided conditional test that the late rate is the higher.

    With equal rates, and given all the failures, the late ones are binomial, with the late share of
    the sample size as their probability. Both counts are first divided by the design effect.
    """
    late_failures = late.rate * late.n / design_effect
    early_failures = early.rate * early.n / design_effect
    return float(betainc(late_failures, early_failures + 1, late.n / (late.n + early.n)))
