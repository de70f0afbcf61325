import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from howsure import InputError, NotFittedError, PosteriorCalibrator

FIXTURE = Path(__file__).parents[1] / "fixtures/posterior_calibrator.json"
FACTORS = np.array([0.1, 0.5, 3, 30])
ERRORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "biased": lambda rng, shape: rng.normal(2, 1, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "student": lambda rng, shape: rng.standard_t(3, shape),
}


def forecasts(rng, rows, errors=ERRORS["normal"]):
    """Outcomes, predictions and stated sigmas, whose true spread is FACTORS times the stated."""
    prediction, sigma = rng.normal(size=(rows, 4)), rng.uniform(0.5, 2, (rows, 4))
    return prediction + sigma * FACTORS * errors(rng, (rows, 4)), prediction, sigma


@pytest.fixture(scope="module")
def data():
    arrays = forecasts(np.random.default_rng(0), 2000)
    for array in arrays:
        array.flags.writeable = False
    return arrays


@pytest.fixture(scope="module")
def fitted(data):
    return PosteriorCalibrator().fit(*data)


def test_calibrated_std_is_within_five_percent(fitted, data):
    assert_allclose(fitted.calibrated_std(data[2]), data[2] * FACTORS, rtol=0.05)


@pytest.mark.parametrize("errors", ERRORS.values(), ids=ERRORS)
def test_draws_cover(errors):
    rng = np.random.default_rng(1)
    calibrator = PosteriorCalibrator().fit(*forecasts(rng, 2000, errors))
    y, prediction, sigma = forecasts(rng, 20_000, errors)
    assert calibrator.calibration_error(y, prediction, sigma) < 0.02
    draws = calibrator.predict_posterior(prediction[:20], sigma[:20], 20_000, rng)
    ends = np.quantile((draws - prediction[:20]) / sigma[:20], [0.05, 0.95, 0.005, 0.995], (0, 1))
    z = (y - prediction) / sigma
    assert_allclose(((ends[0] <= z) & (z <= ends[1])).mean(axis=0), 0.9, atol=0.02)
    assert ((ends[2] <= z) & (z <= ends[3])).mean(axis=0).min() >= 0.98


@pytest.mark.parametrize("correlation", [0.9, -0.9, 0])
def test_draws_keep_the_dependence_between_outputs(correlation):
    rng = np.random.default_rng(0)
    y = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 2000) * [1, 100]
    calibrator = PosteriorCalibrator().fit(y, 0 * y, 0 * y + 1)
    draws = calibrator.predict_posterior(np.zeros((2, 2)), np.ones((2, 2)), 10_000, rng)
    assert np.corrcoef(draws[:, 0].T)[0, 1] == pytest.approx(correlation, abs=0.05)
    assert abs(np.corrcoef(draws[:, :, 0].T)[0, 1]) < 0.04


def test_calibration_error_by_its_definition(fitted, data):
    y, prediction, sigma = data
    values, levels = fitted.cdf(y, prediction, sigma / 3), np.linspace(0, 1, 102)
    plain = np.abs((values[..., None] <= levels).mean(axis=0) - levels).mean()
    assert fitted.calibration_error(y, prediction, sigma / 3) == pytest.approx(plain)
    assert plain > 0.1


def test_cdf_inverts_quantile(fitted, data):
    levels = [1e-9, 0.05, 0.5, 0.999]
    quantiles = fitted.quantile(levels, *data[1:])
    assert quantiles.shape == (2000, 4, 4)
    for position, level in enumerate(levels):
        assert_array_equal(fitted.quantile(level, *data[1:]), quantiles[..., position])
        assert_allclose(fitted.cdf(quantiles[..., position], *data[1:]), level, rtol=1e-6)


@pytest.mark.parametrize("make", [list, pd.Series, pl.Series])
def test_one_output(make, fitted, data):
    y, prediction, sigma = (make(array[:, 2]) for array in data)
    alone = PosteriorCalibrator().fit(y, prediction, sigma)
    assert_array_equal(alone.cdf(y, prediction, sigma), fitted.cdf(*data)[:, 2])
    assert alone.predict_posterior(prediction, sigma, 3).shape == (3, 2000)
    assert alone.predict_posterior([[0]], [1], 3).shape == (3, 1, 1)
    assert alone.quantile([0.1, 0.9], prediction, sigma).shape == (2000, 2)
    assert alone.calibrated_std(sigma).shape == (2000,)


def test_row_order_units_precision_and_batching_change_nothing(fitted, data):
    def draws(rows):
        return PosteriorCalibrator().fit(*rows).predict_posterior(*data[1:], 2, rng=0)

    order, expected = np.random.default_rng(0).permutation(2000), draws(data)
    assert_array_equal(draws([array[order] for array in data]), expected)
    assert_allclose(draws([array * [1e-30, 1, 7, 1e30] for array in data]), expected, atol=1e-9)
    assert_allclose(draws([array.astype(np.float32) for array in data]), expected, atol=1e-4)
    assert_array_equal(fitted.cdf(*(array[:1] for array in data)), fitted.cdf(*data)[:1])


def test_the_global_random_state_is_untouched(data):
    before = np.random.get_state()  # noqa: NPY002
    PosteriorCalibrator().fit(*data).predict_posterior(*data[1:], 2)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_state(fitted):
    fresh = PosteriorCalibrator()
    assert "not fitted" in repr(fresh)
    assert "fitted on 2,000 rows" in repr(fitted)
    for method, arguments in [
        (fresh.calibrated_std, 1),
        (fresh.predict_posterior, 2),
        (fresh.cdf, 3),
        (fresh.quantile, 3),
        (fresh.calibration_error, 3),
        (fresh.save, 1),
    ]:
        with pytest.raises(NotFittedError):
            method(*[[0.5]] * arguments)


ROW = [[1, 1, 1, 1]]
FRAME = pd.DataFrame(ROW, columns=list("abcd"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.fit([1, 2, 3], [0, 0, 0], [1, 0, 0]), "sigma_cal.*row 1 has 0, row 2 has 0"),
        (lambda c: c.fit([1, 2], [0, 0], [1, 1e-320]), "large enough"),
        (lambda c: c.fit([1, None], [0, 0], [1, 1]), "y_cal.*row 1 has no value"),
        (lambda c: c.fit([1], [0], [1]), "fewer than 2"),
        (lambda c: c.fit(np.ones((2, 2)), np.ones((2, 2)), [1, 1]), "shape"),
        (lambda c: c.calibrated_std([1, 1, 1, 1]), r"\(rows, 4\)"),
        (lambda c: c.calibrated_std([[1, 1, -1, 1]]), "above 0"),
        (lambda c: c.cdf(FRAME, FRAME[list("dcba")], ROW), "another order"),
        (lambda c: c.quantile(95, ROW, ROW), "below 1"),
        (lambda c: c.calibration_error(*np.ones((3, 0, 4))), "no rows"),
        (lambda c: c.predict_posterior(ROW, ROW, 0), "n_samples is 0"),
        (lambda c: c.predict_posterior(ROW, ROW, 10**8), "in batches"),
        (lambda c: c.predict_posterior(ROW, ROW, rng="seed"), "rng is 'seed'"),
        (lambda c: PosteriorCalibrator(n_bins=2.5), "n_bins is 2.5"),
    ],
)
def test_bad_input(fitted, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted)


def test_columns_in_another_order_than_at_fit_are_refused(tmp_path, data):
    PosteriorCalibrator().fit(*(pl.DataFrame(a, list("abcd")) for a in data)).save(tmp_path / "a")
    loaded = PosteriorCalibrator.load(tmp_path / "a")
    assert_array_equal(loaded.calibrated_std(FRAME), loaded.calibrated_std(ROW))
    with pytest.raises(InputError, match="another order"):
        loaded.calibrated_std(FRAME[list("dcba")])


def test_a_new_process_loads_identical_numbers(tmp_path, fitted):
    fitted.save(tmp_path / "a.json")
    program = f"""
import sys, howsure
print(howsure.PosteriorCalibrator.load(sys.argv[1]).predict_posterior({ROW}, {ROW}, 50, 0).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.json"])
    assert json.loads(printed) == fitted.predict_posterior(ROW, ROW, 50, 0).tolist()


def test_a_file_of_the_first_format_keeps_its_results():
    loaded, zero, one = PosteriorCalibrator.load(FIXTURE), [[0, 0]], [[1, 1]]
    assert_allclose(loaded.calibrated_std(one), [[1.725756534, 1.347597813]])
    assert_allclose(loaded.cdf(one, zero, one), [[0.782223599, 0.76239469]])
    assert_allclose(
        loaded.quantile([0.001, 0.6], zero, one),
        [[[-12.828982099, -0.209374958], [-4.687402019, 0.171555847]]],
    )
    assert_allclose(loaded.predict_posterior(zero, one, 1, rng=0), [[[-1.296710778, -0.854037915]]])


@pytest.mark.parametrize(
    "change",
    [
        {"maps": []},
        {"maps": [{"scale": 1, "knots": [2, 1, 3], "reach": 1}] * 2},
        {"maps": [{"scale": 1, "knots": [1, 2, 3], "reach": 0}] * 2},
        {"dependence": {"ranks": [[0]]}},
        {"dependence": {"ranks": [[0, 0], [1]]}},
        {"dependence": {"ranks": [[0, 0], [1, 10**30]]}},
    ],
)
def test_a_file_that_contradicts_itself(tmp_path, change):
    (tmp_path / "a.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(InputError, match="damaged"):
        PosteriorCalibrator.load(tmp_path / "a.json")
