import numpy as np
import pytest
from scipy.signal import lfilter

from howsure.monitoring.detection.cusum import Cusum, cusum, damp_outliers
from howsure.monitoring.detection.thresholds import crossing_chance, cusum_thresholds
from howsure.monitoring.estimates.noise import GapNoise


def test_cusum_is_pages_recursion():
    steps, expected = np.random.default_rng(0).normal(-0.2, 1, 500), [0.0]
    for step in steps:
        expected.append(max(0, expected[-1] + step))
    np.testing.assert_allclose(cusum(steps), expected[1:], atol=1e-10)


@pytest.mark.parametrize(("slack", "height"), [(0, 36), (0.05, 27), (0.3, 10), (1, 3.5)])
def test_crossing_chance_against_simulation(slack, height):
    steps = np.random.default_rng(1).normal(-slack, 1, (250, 10_000))
    chance = crossing_chance(np.array(height), np.array(slack), 250)
    assert (cusum(steps).max(axis=0) > height).mean() == pytest.approx(chance, rel=0.2)


def test_a_threshold_allows_for_an_estimated_variance():
    random, runs = np.random.default_rng(2), 4000
    estimated = np.sqrt(random.chisquare(15, runs) / 15)
    climbs = cusum(random.normal(-0.5, 1, (250, runs))).max(axis=0)

    def crossed(df):
        heights = cusum_thresholds(0.5 / estimated, np.full(runs, df), np.full(runs, 0.05), 250)
        return (climbs > heights * estimated).mean()

    assert 0.03 < crossed(15) < 0.07
    assert crossed(10**6) > 0.12


def test_noise_finds_what_periods_share_and_how_long_it_lasts():
    random = np.random.default_rng(3)
    fresh = random.normal(size=(4000, 1))
    independent, flat = np.full((4000, 1), 0.25), np.zeros(1)
    alone = GapNoise.of(fresh, independent, flat)
    assert alone.between_variance == pytest.approx(0.75, rel=0.1)
    assert alone.long_run_variance == pytest.approx(1, rel=0.3)
    lasting = GapNoise.of(lfilter([1], [1, -0.5], fresh, axis=0), independent, flat)
    assert lasting.long_run_variance == pytest.approx(1 / (1 - 0.5) ** 2, rel=0.3)


def test_one_period_must_be_twice_the_threshold():
    steps = damp_outliers(np.array([-5, 0.4, 1.9, 2.1]), np.array(1.0), np.array(0.1))
    assert steps[:2].tolist() == [-5, 0.4]
    assert steps[2] < 1 < steps[3]


def test_an_episode_knows_its_beginning_and_its_end():
    gaps = np.concatenate([np.zeros(700), np.full(400, 0.1), np.zeros(10)])
    detector = Cusum(0, gaps, np.ones(len(gaps)), gaps - 0.03, 0.03, threshold=0.2, sd=0.02)
    (episode,), pressure = detector.run()
    assert episode[1:5] == (700, 702, 1100, 1102)
    assert pressure[[699, 700, 900, 1105]] == pytest.approx([0, 0.35, 1, 0])
