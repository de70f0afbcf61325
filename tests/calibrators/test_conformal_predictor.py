import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from howsure import ConformalPredictor, HowsureWarning, InputError, NotFittedError

FIXTURE = Path(__file__).parents[1] / "fixtures/conformal_predictor.json"


class Stated:
    """X is the pair (center, spread) itself."""

    def predict_with_uncertainty(self, X):
        return X


class Echo:
    def predict(self, X):
        return X


def on_scores(n, alpha=0.1):
    return ConformalPredictor(Echo(), alpha).calibrate(np.zeros(n), np.arange(n, 0, -1))


def threshold(predictor, alpha=None):
    return predictor.predict_intervals([0], alpha)[2][0]


@pytest.mark.parametrize(
    ("n", "alpha", "expected"), [(14, 0.2, 12), (9, 0.1, 9), (19, 0.1, 18), (99, 0.45, 55)]
)
def test_known_thresholds(n, alpha, expected):
    assert threshold(on_scores(n, alpha)) == expected
    assert threshold(on_scores(n, 0.5), alpha) == expected
    assert threshold(on_scores(n, np.float32(alpha))) == expected


@pytest.mark.parametrize("outputs", [1, 5])
@pytest.mark.parametrize("n", [9, 50, 500])
def test_joint_coverage_is_k_over_n_plus_one(n, outputs):
    rng, predictor, shares = np.random.default_rng([n, outputs]), ConformalPredictor(Stated()), []
    for _ in range(2000):
        center, spread = rng.random((2, n + 50, outputs)) + 0.5
        y = center + spread * (rng.pareto(2.0, center.shape) - 0.3)  # skewed, infinite variance
        predictor.calibrate((center[:n], spread[:n]), y[:n])
        shares.append(predictor.coverage((center[n:], spread[n:]), y[n:]))
    error = np.std(shares) / np.sqrt(len(shares))
    assert np.mean(shares) == pytest.approx(-(-9 * (n + 1) // 10) / (n + 1), abs=3.5 * error)


def trees(X, y):
    return [DecisionTreeRegressor(splitter="random", random_state=s).fit(X, y) for s in range(8)]


@pytest.mark.parametrize(
    ("train", "has_spread", "outputs"),
    [
        (GaussianProcessRegressor(alpha=0.1).fit, True, 1),
        (GaussianProcessRegressor(alpha=0.1).fit, True, 2),
        (trees, True, 2),
        (LinearRegression().fit, False, 1),
        (make_pipeline(StandardScaler(), BayesianRidge()).fit, True, 1),
        (make_pipeline(StandardScaler(), LinearRegression()).fit, False, 2),
        (TransformedTargetRegressor(BayesianRidge()).fit, False, 1),
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore:The 98% band is infinite")  # trees can agree exactly
def test_scikit_learn_models(train, has_spread, outputs):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4100, 2)), columns=["a", "b"])
    y = (np.sin(X) + rng.normal(0, 0.3, X.shape)).iloc[:, :outputs].squeeze()
    bands = ConformalPredictor(train(X[:100], y[:100])).calibrate(X[100:2100], y[100:2100])
    center, lower, upper = bands.predict_intervals(X[2100:])
    assert center.shape == lower.shape == upper.shape == y[2100:].shape
    assert (np.ptp(upper - lower) > 1e-6) == has_spread
    assert bands.coverage(X[2100:], y[2100:]) == pytest.approx(0.9, abs=0.03)
    diagnostics = bands.coverage_diagnostics(X[2100:], y[2100:])
    assert_allclose(list(diagnostics), np.linspace(0.02, 0.5, 25))
    assert_allclose(list(diagnostics.values()), 1 - np.array(list(diagnostics)), atol=0.05)


def test_the_soundings(shared):
    table = pd.read_csv(shared / "data/soundings.csv")
    y = table.filter(regex=r"^(rho|h)\d$")
    members = np.stack([table.filter(regex=f"^{name}_m") for name in y], axis=1)
    center, spread, fit = members.mean(axis=2), members.std(axis=2), table["split"] == "fit"
    bands = ConformalPredictor(Stated()).calibrate((center[fit], spread[fit]), y[fit])
    _, lower, upper = bands.predict_intervals((center[~fit], spread[~fit]))
    assert bands.coverage((center[~fit], spread[~fit]), y[~fit]) == pytest.approx(0.9015)
    assert np.exp(np.log((upper - lower).mean(axis=0)).mean()) == pytest.approx(55.2, abs=0.05)


@pytest.mark.parametrize("shape", [(150_000,), (50_000, 3)])
def test_tuned_path_against_a_plain_one(shape):
    rng = np.random.default_rng(0)
    center, spread, y = rng.random((3, *shape))
    center.flags.writeable = spread.flags.writeable = y.flags.writeable = False
    scores = np.sort((np.abs(y - center) / spread).reshape(len(y), -1).max(axis=1))
    bands = ConformalPredictor(Stated()).calibrate((center, spread), y)
    for alpha in (0.1, 0.123456):
        k = math.ceil((len(y) + 1) * (1 - alpha))
        plain = center, center - scores[k - 1] * spread, center + scores[k - 1] * spread
        assert_allclose(bands.predict_intervals((center, spread), alpha), plain, atol=1e-13)
        assert bands.coverage((center, spread), y, alpha) == k / len(y)


def test_row_order_units_and_batching_change_nothing():
    rng = np.random.default_rng(0)
    data, units = rng.random((3, 200, 2)), np.array([1e-30, 1e30])

    def upper(rows, new):
        bands = ConformalPredictor(Stated()).calibrate(tuple(rows[:2]), rows[2])
        return bands.predict_intervals(tuple(new[:2]))[2]

    assert_array_equal(upper(data[:, rng.permutation(200)], data), upper(data, data))
    assert_array_equal(upper(data, data[:, :1]), upper(data, data)[:1])
    assert_allclose(upper(data * units, data * units) / units, upper(data, data))
    assert_allclose(upper(data.astype(np.float32), data), upper(data, data), rtol=1e-5)


def test_tied_outcomes_are_not_lost_to_rounding():
    for center, spread, y in [
        (0, 49, 1),
        *np.random.default_rng(0).random((300, 3)).round(2) + 0.1,
    ]:
        X = np.full(9, center), np.full(9, spread)
        assert ConformalPredictor(Stated()).calibrate(X, [y] * 9).coverage(X, [y] * 9) == 1


def test_too_few_rows_give_an_infinite_band_that_survives_saving(tmp_path):
    with pytest.warns(HowsureWarning, match="9 rows are needed"):
        on_scores(6).save(tmp_path / "a.json")
    loaded = ConformalPredictor.load(tmp_path / "a.json", Echo())
    with pytest.warns(HowsureWarning, match="9 rows are needed") as caught:
        assert_array_equal(loaded.predict_intervals([0]), [[0], [-np.inf], [np.inf]])
    assert caught[0].filename == __file__
    assert threshold(loaded, 0.5) == 4


def test_zero_spread():
    X = np.zeros(9), np.zeros(9)
    hits = ConformalPredictor(Stated()).calibrate(X, np.zeros(9))
    assert_array_equal(hits.predict_intervals(([1], [5])), [[1], [1], [1]])
    with pytest.warns(HowsureWarning, match="spread of 0"):
        misses = ConformalPredictor(Stated()).calibrate(X, -np.ones(9))
    with pytest.warns(HowsureWarning):
        assert misses.coverage(X, np.ones(9)) == 1


def test_members_that_agree_have_no_spread():
    with pytest.warns(HowsureWarning, match="spread of 0"):
        ConformalPredictor([Echo()] * 3).calibrate([0.1] * 9, [1] * 9)


def test_memory_is_linear_in_the_rows():
    tracemalloc.start()
    upper = on_scores(99_999).predict_intervals(np.zeros(100_000))[2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(upper) == {90_000}
    assert peak < 20e6


def test_state():
    bands = ConformalPredictor(Echo())
    assert "not calibrated" in repr(bands)
    for use in (
        lambda: threshold(bands),
        lambda: bands.coverage([0], [0]),
        lambda: bands.save("a"),
    ):
        with pytest.raises(NotFittedError):
            use()
    assert bands.calibrate(pl.Series([0] * 14), pl.DataFrame({"y": range(1, 15)}), 0.2) is bands
    with pytest.raises(InputError):
        bands.calibrate([0], [None], alpha=0.5)
    assert (bands.alpha, threshold(bands)) == (0.2, 12)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (([0, np.nan], [1, 1]), "prediction.*row 1 has no value"),
        (([0, np.inf], [1, 0]), "prediction.*row 1 has inf"),
        (([0, 0], [1, -1]), "spread cannot be negative"),
        (([0, 0], [1, np.inf]), "spread must be finite"),
        (([0, 0], [None, 1]), "spread.*row 0 has no value"),
        (([0, 0], [1]), "shape"),
        (([[0, 0], [0, 0]], [[1, 1], [1, 1]]), "outputs"),
        (np.zeros(2), "did not return a pair"),
    ],
)
def test_bad_predictions(X, message):
    bands = ConformalPredictor(Stated(), 0.5).calibrate(([0, 0], [1, 1]), [0, 0])
    with pytest.raises(InputError, match=message):
        bands.predict_intervals(X)
    with pytest.raises(InputError, match=message):
        bands.calibrate(X, [1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ConformalPredictor(Echo(), alpha=10), "alpha is 10"),
        (lambda: ConformalPredictor(len), "cannot predict"),
        (lambda: ConformalPredictor([Echo()]), "two or more"),
        (lambda: on_scores(0), "no rows"),
        (lambda: on_scores(9).calibrate([0, 0], [1]), "y_cal has 1"),
        (lambda: on_scores(9).calibrate([0, 0], [1, np.inf]), "y_cal.*row 1 has inf"),
        (lambda: on_scores(9).coverage([0, 0], [1, None]), "row 1 has no value"),
        (lambda: on_scores(9).coverage(pd.Series([0, 1]), pd.Series([0, 1])[::-1]), "indexes"),
        (lambda: on_scores(9).coverage_diagnostics([0], [0], 0.1), "Give a list"),
        (lambda: ConformalPredictor.load(FIXTURE, Stated()), "same model"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_saved_file_stops_growing_and_never_narrows_a_band(tmp_path):
    bands, path = on_scores(200_000, alpha=0.05 / 7), tmp_path / "a.json"
    bands.save(path)
    ConformalPredictor.load(path, Echo()).save(path)
    loaded = ConformalPredictor.load(path, Echo())
    assert len(json.loads(path.read_text())["thresholds"]["scores"]) == 10_000
    assert "200,000 rows" in repr(loaded)
    for alpha in (None, 0.1, 0.0001, 0.4321):
        assert threshold(loaded, alpha) == threshold(bands, alpha)
    assert 0 < threshold(loaded, 0.12345) - threshold(bands, 0.12345) <= 20


def test_a_file_of_the_first_format_keeps_its_results():
    loaded = ConformalPredictor.load(FIXTURE, Echo())
    assert (threshold(loaded), threshold(loaded, 0.5)) == (12, 8)


@pytest.mark.parametrize(
    "change", [{"threshold": 3}, {"alpha": 0.01}, {"spread": "eval"}, {"outputs": 0}]
)
def test_a_file_that_contradicts_itself(tmp_path, change):
    (tmp_path / "a.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(InputError, match="damaged"):
        ConformalPredictor.load(tmp_path / "a.json", Echo())
