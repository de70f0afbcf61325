import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from howsure import InputError, scores

WEATHER = {"sun": [0.9, 0.2], "rain": [0.1, 0.8]}


def test_log_loss_is_never_clipped():
    prob = np.array([1, 0.5], dtype=np.float32)
    assert scores.log_loss(prob, [1, 0]).mean() == pytest.approx(0.346574, abs=5e-7)
    assert scores.log_loss(prob, [0, 1]).mean() == np.inf
    assert scores.log_loss([1e-20], [0])[0] == 1e-20


def test_a_column_is_never_broadcast():
    assert_allclose(scores.brier([[0.1], [0.9]], [0, 1]), [0.01, 0.01])
    assert scores.crps_normal([[0], [1]], [1, 1], [0, 1]).shape == (2,)
    assert scores.crps_ensemble([[0, 1], [1, 2]], [[0], [1]]).shape == (2,)
    assert scores.interval_score([0, 0], [[1], [1]], 0.9, [[0], [1]]).shape == (2,)


@pytest.mark.parametrize(
    ("prob", "outcome", "labels"),
    [
        (pd.DataFrame(WEATHER), pd.Series(["sun", "rain"]), None),
        (pl.DataFrame(WEATHER), pl.Series(["sun", "rain"], dtype=pl.Categorical), None),
        (pl.DataFrame(WEATHER), [7, 3], [7, 3]),
        ([[0.9, 0.1], [0.2, 0.8]], [0.0, 1.0], None),
        ([[0.9, 0.1], [0.2, 0.8]], [1, "x"], [1, "x"]),
        ([[0.1, 0.9], [0.8, 0.2]], ["sun", "rain"], np.array(["rain", "sun"])),
        ([[0.9, 0.1], [0.2, 0.8]], [[1, 0], [0, 1]], None),
    ],
)
def test_classes_follow_their_columns_not_the_alphabet(prob, outcome, labels):
    assert scores.log_loss(prob, outcome, labels).mean() == pytest.approx(0.164252, abs=5e-7)
    assert_allclose(scores.brier(prob, outcome, labels), [0.02, 0.08])


def test_ece_bins():
    assert scores.ece([0.6, 0.6, 1, 0], [1, 1, 0, 0], bins=2) == pytest.approx(0.05)
    prob, outcome = np.array([0.65, 0.7, 0.3, 0.25, 0.9, 0.85]), [1, 0, 0, 1, 0, 1]
    assert scores.ece(prob, outcome) == pytest.approx(np.abs(prob - outcome).mean())
    assert scores.ece(prob.astype(np.float32), outcome) == pytest.approx(scores.ece(prob, outcome))


def test_published_values(shared):
    def read(name):
        return pd.read_csv(shared / f"data/{name}.csv")

    resnet, cifar, rain = (
        read("resnet110_confidence"),
        read("cifar10_probs"),
        read("rain_innsbruck"),
    )
    hpc, cup = read("hpc_cv_multiclass"), read("fte_world_cup_men")
    probs, members = cifar.filter(regex=r"^p\d$"), rain.filter(like="rainfc")
    computed = [
        scores.ece(resnet["confidence"], resnet["correct"]),
        scores.brier(probs, cifar["label"], labels=range(10)).mean(),
        scores.log_loss(probs, cifar["label"], labels=range(10)).mean(),
        scores.brier(hpc[["VF", "F", "M", "L"]], hpc["obs"]).mean(),
        scores.brier(cup[["prob1", "probtie", "prob2"]], cup.filter(like="outcome")).mean(),
        scores.crps_ensemble(members, rain["rain"]).mean(),
        scores.crps_ensemble(members, rain["rain"], fair=True).mean(),
    ]
    published = [0.047504, 0.109952, 0.249171, 0.421679, 0.537532, 6.977277, 6.543164]
    assert computed == pytest.approx(published, abs=5e-7)


def test_normal_scores_against_their_definitions():
    forecast, y = stats.norm(1, 2), 2.5
    below = integrate.quad(lambda x: forecast.cdf(x) ** 2, -np.inf, y)[0]
    above = integrate.quad(lambda x: forecast.sf(x) ** 2, y, np.inf)[0]
    assert_allclose(scores.crps_normal([1], [2], [y]), below + above)
    assert_allclose(scores.log_score_normal([1], [2], [y]), -forecast.logpdf(y))
    levels = (np.arange(2000) + 0.5) / 2000
    assert_allclose(scores.wis([forecast.ppf(levels)], levels, [y]), below + above, rtol=1e-4)


def test_zero_and_tiny_sd():
    assert_allclose(scores.crps_normal([1, 1, 1], [0, 0, 1e-310], [4, 1, 4]), [3, 0, 3])
    assert_array_equal(scores.log_score_normal([1, 1], [0, 0], [4, 1]), [np.inf, -np.inf])


def test_interval_score_is_the_pinball_loss_of_its_ends():
    y = np.array([-3.0, 0.0, 1.0, 9.0])
    ends = np.tile([-1.0, 1.0], (4, 1))
    from_ends = scores.pinball(ends, [0.1 + 0.05, 0.85], y).sum(axis=1) / 0.15
    assert_allclose(scores.interval_score(*ends.T, 0.7, y), from_ends)
    assert scores.interval_score([-np.inf], [np.inf], 0.9, [0])[0] == np.inf


def test_pinball_with_one_level():
    assert_array_equal(scores.pinball([1, 5], 0.25, [3, 3]), [0.5, 1.5], strict=True)


def test_ensemble_memory_does_not_grow_with_the_members():
    members = np.random.default_rng(0).random((100_000, 50), dtype=np.float32)
    tracemalloc.start()
    scores.crps_ensemble(members, np.zeros(100_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < members.nbytes / 3


SCORES_IN_UNITS = {
    "crps_normal": lambda m, y: scores.crps_normal(m[..., 0], abs(m[..., 1]), y),
    "crps_ensemble": scores.crps_ensemble,
    "fair": lambda m, y: scores.crps_ensemble(m, y, fair=True),
    "pinball": lambda m, y: scores.pinball(m, [0.1, 0.3, 0.5, 0.9], y),
    "wis": lambda m, y: scores.wis(m, [0.1, 0.3, 0.5, 0.9], y),
    "interval_score": lambda m, y: scores.interval_score(m.min(-1), m.max(-1), 0.8, y),
}


@pytest.mark.parametrize("score", SCORES_IN_UNITS.values(), ids=SCORES_IN_UNITS)
def test_order_batching_precision_units_and_outputs(score):
    rng = np.random.default_rng(0)
    m, y, order = rng.normal(size=(40, 3, 4)), rng.normal(size=(40, 3)), rng.permutation(40)
    m.flags.writeable = y.flags.writeable = False
    whole = score(m, y)
    assert_array_equal(score(m[order], y[order]), whole[order])
    assert_array_equal(score(m[7:8], y[7:8]), whole[7:8])
    assert_array_equal(score(m[:, 1], y[:, 1]), whole[:, 1])
    assert_allclose(score(m.astype(np.float32), y.astype(np.float32)), whole, atol=1e-5)
    assert_allclose(score(m * 1e-12, y * 1e-12) * 1e12, whole, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scores.crps_ensemble([[2, 6, None]], [3]), "members.*row 0 has no value"),
        (lambda: scores.crps_ensemble([[1, 2], [2, np.inf]], [3, 3]), "row 1 has inf"),
        (lambda: scores.crps_ensemble([[-np.inf]], [3]), "row 0 has -inf"),
        (lambda: scores.crps_ensemble([0, 2, 4], [2]), r"a single row is \[\[...\]\]"),
        (lambda: scores.crps_ensemble([[1]], [2], fair=True), "two or more"),
        (lambda: scores.crps_ensemble([[1, 2]], [2, 3]), "has 1 rows? but outcome has 2"),
        (lambda: scores.crps_ensemble([[1, 2]], [[2, 3]]), "shape"),
        (lambda: scores.crps_ensemble([[]], [2]), "shape"),
        (lambda: scores.crps_normal([1], [-1], [4]), "sd cannot be negative"),
        (lambda: scores.crps_normal([1, 2], 1, [4, 4]), "single value"),
        (lambda: scores.crps_normal([], [], []), "no rows"),
        (lambda: scores.wis([[1, 2]], [0.5], [1]), "2 columns but levels has 1"),
        (lambda: scores.wis([[1, 2]], [5, 95], [1]), "below 1"),
        (lambda: scores.interval_score([2], [1], 0.9, [1]), "swapped"),
        (lambda: scores.interval_score([np.inf], [np.inf], 0.9, [1]), "finite"),
        (lambda: scores.interval_score([0], [1], 90, [1]), "level is 90"),
        (lambda: scores.brier([[0.5, 0.3]], [0]), "sum to 1"),
        (lambda: scores.brier([[0.5, 0.5]], ["sun"]), "row 0 has 'sun'.*labels="),
        (lambda: scores.brier([[0.5, 0.5]], [None]), "no value"),
        (lambda: scores.brier([[0.5, 0.5]], [-1]), "row 0 has -1"),
        (lambda: scores.brier([[0.5, 0.5]], [[1, 1]]), "one class"),
        (lambda: scores.brier([[0.5, 0.5]], ["a"], labels=["a", "a"]), "distinct"),
        (lambda: scores.brier([0.5], ["a"], labels=["a", "b"]), "no labels"),
        (lambda: scores.ece([0.5], [1], bins=0), "whole number"),
        (
            lambda: scores.brier(
                pl.DataFrame(WEATHER), pl.DataFrame({"rain": [0, 1], "sun": [1, 0]})
            ),
            "another order",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
