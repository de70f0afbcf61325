from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.maths.conformal import Thresholds
from howsure.repairs.applying.apply import RepairedRows
from howsure.repairs.conformal.bands import ConformalThresholds
from howsure.tables.opening import open_table
from tests.repairs.cases import fitted, table


def one_to(n, **more):
    outcome = np.arange(1.0, n + 1)
    return howsure.fit(outcome=outcome, mean=0 * outcome, method="conformal", **more)


@pytest.mark.parametrize(
    ("n", "level", "threshold"),
    [
        (14, 0.8, 12),
        (9, 0.9, 9),
        (19, 0.9, 18),
        (99, 0.9, 90),
        (99, 0.55, 55),
        (99_999, 0.9, 90_000),
    ],
)
def test_the_threshold_is_the_exact_rank(n, level, threshold):
    _, lower, upper = one_to(n).intervals(mean=[0], level=level)
    assert (lower[0], upper[0]) == (-threshold, threshold)


def test_one_sided_bounds_take_their_own_rank():
    repair = one_to(19)
    assert np.ravel(repair.intervals(mean=[0], side="upper")[1:]).tolist() == [-np.inf, 18]
    assert np.ravel(repair.intervals(mean=[0], side="lower")[1:]).tolist() == [2, np.inf]


def test_too_few_rows_give_an_infinite_band_that_survives_saving(tmp_path):
    with pytest.warns(howsure.HowsureWarning, match="9 rows are needed"):
        one_to(6).save(tmp_path / "r.json")
    with pytest.warns(howsure.HowsureWarning, match="9 rows are needed"):
        _, lower, upper = howsure.load(tmp_path / "r.json").intervals(mean=[0])
    assert (lower[0], upper[0]) == (-np.inf, np.inf)


@pytest.mark.parametrize("method", ["auto", "conformal"])
def test_replicates_are_not_extra_cases(method):
    data = pl.DataFrame({"case": np.repeat(range(12), 5), "seed": [*range(5)] * 12, "mean": 0.0})
    repair = howsure.fit(data.with_columns(y=pl.col("case") + 1), method=method)
    with pytest.warns(howsure.HowsureWarning, match="19 rows are needed.* it has 12"):
        assert repair.intervals(mean=[0], level=0.95)[2][0] == np.inf
    assert repair.intervals(mean=[0], level=0.9)[2][0] == 12


@pytest.mark.parametrize("method", ["auto", "conformal", "per-side"])
def test_a_band_that_would_cross_shrinks_to_its_midpoint(method):
    repair = howsure.fit(outcome=[0] * 9, lower=[-5] * 9, upper=[5] * 9, level=0.8, method=method)
    _, lower, upper = repair.intervals(lower=[-1, -7], upper=[1, 7])
    assert (lower.tolist(), upper.tolist()) == ([0, -2], [0, 2])


def test_levels_are_not_matched_by_float_equality():
    stated = {0.1 + 0.05: [-1] * 9, 0.85: [1] * 9, 0.05: [-100] * 9, 0.95: [100] * 9}
    repair = howsure.fit(outcome=[0.5] * 9, quantiles=stated, method="conformal")
    new = [[-300, -2, 2, 300]]
    assert np.ravel(repair.intervals(quantiles=new, level=0.7)[1:]).tolist() == [-1.5, 1.5]


def test_outcomes_that_tie_with_the_threshold_are_held():
    random = np.random.default_rng(0)
    for mean, sd, outcome in random.uniform(0.1, 9, (60, 3)).round(1):
        same = {"mean": [mean] * 20, "sd": [sd] * 20}
        repair = howsure.fit(outcome=[outcome] * 20, method="conformal", **same)
        for side in ("both", "upper", "lower"):
            _, lower, upper = repair.intervals(side=side, **same)
            assert lower[0] <= outcome <= upper[0]


def test_it_agrees_with_the_core_classes():
    old, new = table("normal"), table("normal", 9, seed=1)
    repair = fitted("normal", "conformal", old)

    class Stored:
        def predict_with_uncertainty(self, rows):
            return rows["center"].to_numpy(), rows["spread"].to_numpy()

    core = howsure.ConformalPredictor(Stored()).calibrate(old, old["y"])
    np.testing.assert_allclose(repair.intervals(new)[1:], core.predict_intervals(new)[1:])
    posterior = howsure.PosteriorCalibrator().fit(old["y"], old["center"], old["spread"])
    wanted = posterior.quantile([0.1, 0.7], new["center"], new["spread"])
    np.testing.assert_allclose(repair.quantiles(new, [0.1, 0.7]), wanted)


def test_a_zero_spread_that_misses_is_set_aside_by_default():
    given = {"outcome": np.arange(1.0, 20), "mean": [0] * 19, "sd": [0] * 19}
    assert howsure.fit(**given).intervals(mean=[0], sd=[0])[2][0] == 18
    with pytest.warns(howsure.HowsureWarning, match="stated no spread and missed"):
        howsure.fit(**given, method="conformal")


@pytest.mark.parametrize("side", ["both", "upper", "lower"])
@pytest.mark.parametrize(
    ("kind", "method"),
    [("ensemble", "regression"), ("interval", "per-side"), ("quantiles", "proportional")],
)
def test_bands_can_be_steered_by_a_threshold(kind, method, side):
    def grouped(data):
        return data.with_columns(pl.col("y").clip(8), g=pl.int_range(pl.len()) % 2)

    repair, new = fitted(kind, method, grouped(table(kind)), by="g", floor=8), table(kind, 200, 1)
    new = grouped(new)
    bands = RepairedRows.of_table(repair.fitted, open_table(new)).repaired.bands(
        0, Fraction(9, 10), side
    )
    static = repair.intervals(new, 0.9, side=side)[1:]
    np.testing.assert_array_equal(bands.bounds(), static)
    np.testing.assert_allclose(bands.bounds(bands.threshold), static)
    assert len(set(bands.threshold)) == len(set(bands.scale)) == 2
    assert bands.scale.min() > 0
    outcome, steered = new["y"].to_numpy(), bands.threshold - bands.scale * np.linspace(-1, 1, 200)
    lower, upper = bands.bounds(steered)
    assert ((bands.scores(outcome) <= steered) == ((lower <= outcome) & (outcome <= upper))).all()


def test_per_side_thresholds_each_take_half_of_the_misses():
    scores = np.arange(1.0, 100)
    both, upper, lower = (Thresholds.fit(scale * scores, None, 99) for scale in (3, 2, 1))
    thresholds = ConformalThresholds(both, upper, lower)
    assert thresholds.at(Fraction(9, 10), "both", per_side=True) == (95, 2 * 95)
