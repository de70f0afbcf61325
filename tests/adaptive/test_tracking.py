import numpy as np
import pytest

from howsure.adaptive.tracking import DAMPING, GAIN, LEAST_STRETCH, MOST_STRETCH, replay, schedule


def plainly(times, weights, needed, delay, level):
    def is_due(early, late):
        return (early < late) & (early + delay <= late)

    issued, used, stretch = [], np.zeros(len(times), bool), 0.0
    for now in times:
        for row in np.flatnonzero(is_due(times, now) & ~used & ~np.isnan(needed)):
            ahead = (times >= times[row]) & ~is_due(times[row], times)
            behind = (times < times[row]) & ~is_due(times, times[row])
            step = GAIN / (max(ahead.sum(), behind.sum()) + DAMPING)
            step *= weights[row] / weights[ahead].mean()
            stretch += step * (level if needed[row] > issued[row] else level - 1)
            used[row] = True
        issued.append(stretch := min(max(stretch, LEAST_STRETCH), MOST_STRETCH))
    return issued


@pytest.mark.parametrize("delay", [0, 1, 3.5])
@pytest.mark.parametrize("distinct", [12, 150, 10**4])
@pytest.mark.parametrize("center", [0, -99, 99])
def test_replay_against_the_definition(delay, distinct, center):
    random = np.random.default_rng(distinct)
    times = np.sort(random.integers(distinct, size=2200)).astype(float)
    weights, needed = random.uniform(0.1, 2, len(times)), random.normal(center, 1, len(times))
    needed[random.random(len(times)) < 0.1] = np.nan
    found = replay(needed, *schedule(times, weights, delay), 0.8)
    np.testing.assert_allclose(found, plainly(times, weights, needed, delay, 0.8), atol=1e-10)
