"""Page's CUSUM: when a check raises an alarm, when its fault began, and when it has recovered.

A *check* is a one-sided test of one rate, and its *gap* is observed less stated, signed towards the
fault. Each period's *step* is weight × (gap − allowance), where the *allowance* is the gap that is
let pass. The weight is an inverse variance, and is 1 for a *well-filled* period, one with ample
rows. *Pressure* is CUSUM / threshold. A `Baseline` has each check's allowance, threshold and noise,
from the *reference*: an earlier table, from a time when all was well. An `overall` check is of a
main rate in all the rows, a `partial` one of some rows only, a `bursty` one of rare misses, and a
`missing` one of rows with no outcome. `LOCAL_TOLERANCE` is the larger gap that is let pass in a
subset of the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats
from howsure.monitoring.detection.baseline import Baseline
from howsure.monitoring.estimates.gaps import OneSidedChecks
from howsure.stats.verdict import LOCAL_TOLERANCE

# Rare misses come in bursts that a reference is too short to show. So a period adds at most this
# share of the threshold, plus whatever lies past a gap that no burst explains.
MOST_BURST_SHARE = 0.3
_MOST_BURST_GAP = 0.25
_FIRST_SEARCH = 256  # periods: longer wastes work on early alarms, shorter repeats it on late ones
_RECENT_PERIODS = 7  # over which rows are averaged, so that a weekend is not taken for their end


class Episode(NamedTuple):
    """One check's alarm. Times are positions among the periods that were tested."""

    check: int
    since: int  # the fault's likeliest first period
    raised: int
    stop: int  # one past its likeliest last period
    cleared: int | None  # None while the alarm is open
    z_score: float  # the mean gap from `since` to `stop`, in standard errors


def cusum(steps: Floats) -> Floats:
    """S = max(0, S + step) along the first axis, from 0."""
    walk = np.cumsum(steps, axis=0)
    return np.asarray(walk - np.minimum(np.minimum.accumulate(walk, axis=0), 0))


def damp_outliers(steps: Floats, threshold: Floats, sd: Floats) -> Floats:
    """The steps with large ones damped: past a knee k, a step x becomes √(kx).

    Freak periods are wilder than any reference shows. The knee is 2 sd, kept within ½ to 1
    threshold. With it at a half, one period alone raises an alarm only at twice the threshold.
    """
    knee = np.maximum(threshold / 2, np.minimum(2 * sd, threshold))
    return np.where(steps > knee, np.sqrt(np.maximum(steps, 0) * knee), steps)


def run_cusums(
    baseline: Baseline, gaps: Floats, weights: Floats
) -> tuple[list[list[Episode]], Floats]:
    """Run each check's CUSUM, for the alarms (lists of overlapping episodes) and the pressure.

    `gaps`, `weights` and the pressure are (periods, checks). Large steps are damped, and those of
    bursty checks limited, so that one odd period seldom raises an alarm. Overall checks run first,
    since their recovery can end the others' episodes.
    """
    checks, sd = baseline.checks, np.sqrt(baseline.noise.long_run_variance)
    steps = damp_outliers(weights * (gaps - baseline.allowance), baseline.threshold, sd)
    beyond_a_burst = np.where(checks.missing, 0.0, weights * np.maximum(gaps - _MOST_BURST_GAP, 0))
    largest_step = MOST_BURST_SHARE * baseline.threshold + beyond_a_burst
    steps = np.where(baseline.bursty, np.minimum(steps, largest_step), steps)
    pressure = cusum(steps) / baseline.threshold

    crossed = np.flatnonzero((pressure > 1).any(axis=0)).tolist()
    episodes: list[Episode] = []
    overall_episodes: list[Episode] = []
    for check in sorted(crossed, key=lambda check: not checks.overall[check]):
        new_episodes, pressure[:, check] = Cusum(
            check,
            gaps[:, check],
            weights[:, check],
            steps[:, check],
            baseline.allowance[check],
            baseline.threshold[check],
            sd[check],
            partial=bool(checks.partial[check]),
            overall_episodes=() if checks.overall[check] else tuple(overall_episodes),
        ).run()
        episodes += new_episodes
        if checks.overall[check]:
            overall_episodes += new_episodes
    return merge_overlapping(episodes, _opposite_checks(checks)), pressure


@dataclass(frozen=True, eq=False)
class Cusum:
    """One check's CUSUM, which restarts after each recovery. Arrays run over the periods.

    A fault of all the rows shows in other checks too, which are slower to recover. So an episode
    also ends with any of the `overall_episodes`, if its gap closed when that one's did.
    """

    check: int
    gaps: Floats
    weights: Floats
    steps: Floats
    allowance: float
    threshold: float
    sd: float  # of a well-filled period's gap
    partial: bool = False
    overall_episodes: tuple[Episode, ...] = ()

    def run(self) -> tuple[list[Episode], Floats]:
        """The episodes, and the pressure, which is 1 throughout an alarm."""
        episodes, pressure, start = [], np.ones(len(self.gaps)), 0
        while start < len(self.gaps):
            path, crossed = _cusum_until_crossing(self.steps[start:], self.threshold)
            pressure[start : start + len(path)] = np.minimum(path / self.threshold, 1)
            if not crossed:
                break
            episode = self._episode(start + _after_last_zero(path), start + len(path) - 1)
            episodes.append(episode)
            if episode.cleared is None:
                break
            pressure[episode.cleared] = 0
            start = episode.cleared + 1
        return episodes, pressure

    def _episode(self, left_zero: int, raised: int) -> Episode:
        """The episode of a CUSUM that has been positive from `left_zero`, and crosses at `raised`.

        It ends at its own recovery, or sooner with an overall episode, if its mean gap was under
        the allowance while that one recovered.
        """
        since, mean_gap = self._change_point(left_zero, raised)
        stop, cleared = self._recovery(since, raised, mean_gap)
        for overall in self.overall_episodes:
            end = len(self.gaps) if cleared is None else cleared
            if overall.cleared is not None and raised < overall.cleared < end:
                recovering = slice(max(overall.stop, raised + 1), overall.cleared + 1)
                if self.weights[recovering] @ (self.gaps[recovering] - self.allowance) < 0:
                    stop, cleared = recovering.start, overall.cleared
        weights = self.weights[since:stop]
        z_score = (weights * self.gaps[since:stop]).sum() / np.sqrt(weights.sum()) / self.sd
        return Episode(self.check, since, raised, stop, cleared, z_score)

    def _change_point(self, earliest: int, raised: int) -> tuple[int, float]:
        """The maximum-likelihood start of a shift in the mean gap, and the mean gap since.

        It is the start from which Σ weight × gap / √Σ weight, up to the alarm, is greatest.
        """
        weights = self.weights[earliest : raised + 1][::-1]
        totals = np.cumsum(weights * self.gaps[earliest : raised + 1][::-1])
        periods_back = int(np.argmax(totals / np.sqrt(np.cumsum(weights))))
        return raised - periods_back, totals[periods_back] / weights[: periods_back + 1].sum()

    def _recovery(self, since: int, raised: int, mean_gap: float) -> tuple[int, int | None]:
        """When the fault likeliest ended, and when its alarm clears: `stop` and `cleared`.

        A second CUSUM adds up how far each later gap is under a target: half the fault's
        `mean_gap`, kept between one and two allowances (for a partial check, up to
        `LOCAL_TOLERANCE` if more). Its threshold shrinks as the target grows, but not under 3 sd.
        So a large fault is quicker to rule out than one at the allowance.
        """
        highest_target = 2 * self.allowance
        if self.partial:
            highest_target = max(highest_target, LOCAL_TOLERANCE)
        target = min(max(mean_gap / 2, self.allowance), highest_target)
        threshold = max(self.threshold * self.allowance / target, 3 * self.sd)
        steps = self.weights[raised + 1 :] * (target - self.gaps[raised + 1 :])
        if self.partial:
            steps += target * self._lost_weight(since, raised)
        path, crossed = _cusum_until_crossing(steps, threshold)
        if not crossed:
            return len(self.gaps), None
        return raised + 1 + _after_last_zero(path), raised + len(path)

    def _lost_weight(self, since: int, raised: int) -> Floats:
        """After the alarm: how far the moving mean of the weight is under half that of the fault.

        By this, a partial check also recovers when its rows stop coming.
        """
        weights, fault_periods = self.weights[since:], raised + 1 - since
        moving_mean = np.convolve(weights, np.ones(_RECENT_PERIODS) / _RECENT_PERIODS)
        after_alarm = moving_mean[fault_periods : len(weights)]
        return np.asarray(np.maximum(weights[:fault_periods].mean() / 2 - after_alarm, 0))


def _cusum_until_crossing(steps: Floats, threshold: float) -> tuple[Floats, bool]:
    """The CUSUM up to its first crossing, if any, and whether there is one.

    The search is over ever longer prefixes, so that a long log with many alarms takes linear time.
    """
    length = _FIRST_SEARCH
    while True:
        path = cusum(steps[:length])
        crossings = np.flatnonzero(path > threshold)
        if len(crossings):
            return path[: crossings[0] + 1], True
        if length >= len(steps):
            return path, False
        length *= 4


def _after_last_zero(path: Floats) -> int:
    return int(np.flatnonzero(path <= 0).max(initial=-1)) + 1


def _opposite_checks(checks: OneSidedChecks) -> dict[int, int]:
    """For each check of a rate that has two, which are neighbours: the other one."""
    firsts = np.flatnonzero(np.diff(checks.rate) == 0).tolist()
    return {first: first + 1 for first in firsts} | {first + 1: first for first in firsts}


def merge_overlapping(episodes: list[Episode], opposite: dict[int, int]) -> list[list[Episode]]:
    """Episodes that overlap make one alarm, unless a rate swings to its other side.

    Such a swing closes the alarm and opens another, which takes over the faults that go on.
    """
    alarms: list[list[Episode]] = []
    for episode in sorted(episodes, key=lambda episode: (episode.raised, episode.check)):
        now, other_side = episode.raised, opposite.get(episode.check)
        alarm = alarms[-1] if alarms else []
        still_open = [old for old in alarm if old.cleared is None or old.cleared > now]
        if still_open and all(old.check != other_side for old in alarm):
            alarm.append(episode)
            continue
        for index, old in enumerate(alarm):
            if old in still_open:
                alarm[index] = old._replace(cleared=now, stop=min(old.stop, now))
        going_on = [old for old in still_open if old.check != other_side and old.stop > now]
        alarms.append([episode, *(old._replace(raised=now) for old in going_on)])
    return alarms


def raised_and_cleared(alarm: list[Episode]) -> tuple[int, int | None]:
    """An alarm is raised with its first episode, and cleared when all of them are."""
    cleared = [episode.cleared for episode in alarm if episode.cleared is not None]
    return alarm[0].raised, max(cleared) if len(cleared) == len(alarm) else None
