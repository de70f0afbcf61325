"""What both calibrators take: eps, other keyword names, outputs of any shape, and tensors."""

import json

import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import howsure
from howsure import ConformalPredictor, InputError, NotFittedError, PosteriorCalibrator, scores
from tests.samples import unit_normal


class Stated:
    """X is the pair that it states."""

    def predict_with_uncertainty(self, X):
        return X


class Tensor:
    """Like torch's, it refuses NumPy while it requires grad."""

    def __init__(self, values, requires_grad=True):
        self.values, self.requires_grad = np.asarray(values), requires_grad

    def detach(self):
        return Tensor(self.values, requires_grad=False)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad:
            raise RuntimeError("It requires grad.")
        return self.values


def forecasts(*shape):
    rng = np.random.default_rng(0)
    center, spread = rng.normal(size=shape), rng.uniform(0.5, 2, shape)
    return center + 3 * spread * rng.normal(size=shape), center, spread


@pytest.mark.parametrize("shape", [(200, 3, 4), (200, 1, 1), (200, 2, 1, 3)])
def test_outputs_of_any_shape_give_the_flat_results_in_that_shape(shape):
    def results(y, center, spread):
        bands = ConformalPredictor(Stated()).calibrate((center, spread), y)
        posterior = PosteriorCalibrator().fit(y, center, spread)
        return [
            *bands.predict_intervals((center, spread)),
            posterior.calibrated_std(spread),
            posterior.cdf(y, center, spread),
            *posterior.predict_posterior(center, spread, 2, rng=0),
            *np.moveaxis(posterior.quantile([0.1, 0.9], center, spread), -1, 0),
        ]

    given = forecasts(*shape)
    flat = results(*(array.reshape(200, -1) for array in given))
    for actual, expected in zip(results(*given), flat, strict=True):
        np.testing.assert_array_equal(actual, expected.reshape(shape), strict=True)


@pytest.mark.parametrize(
    ("shape", "eps", "format"), [((50, 6), 0, 1), ((50, 6), 0.5, 2), ((50, 2, 3), 0, 2)]
)
def test_only_a_file_that_needs_it_has_the_later_format(tmp_path, shape, eps, format):
    y, *stated = forecasts(*shape)
    bands = ConformalPredictor(Stated(), eps=eps).calibrate(stated, y)
    posterior = PosteriorCalibrator(eps=eps).fit(y, *stated)
    for name, calibrator in {"bands": bands, "posterior": posterior}.items():
        calibrator.save(tmp_path / name)
        saved = json.loads((tmp_path / name).read_text())
        assert (saved["format"], bool(saved.keys() & {"eps", "axes"})) == (format, format == 2)
    loaded = ConformalPredictor.load(tmp_path / "bands", Stated())
    np.testing.assert_array_equal(loaded.predict_intervals(stated), bands.predict_intervals(stated))
    again = PosteriorCalibrator.load(tmp_path / "posterior")
    np.testing.assert_array_equal(again.cdf(y, *stated), posterior.cdf(y, *stated))
    turned = np.ones((50, 3, 2))
    with pytest.raises(InputError, match="shape"):
        loaded.predict_intervals((turned, turned))
    with pytest.raises(InputError, match="shape"):
        again.calibrated_std(turned)


def test_named_axes_in_another_order_are_refused():
    y, center, spread = (xr.DataArray(a, dims=("row", "x", "z")) for a in forecasts(20, 2, 2))
    with pytest.raises(InputError, match="same axes in another order"):
        PosteriorCalibrator().fit(y.transpose("row", "z", "x"), center, spread)


def test_eps_is_in_the_band_as_well_as_the_score():
    y, center, _ = forecasts(99)
    stated = center, np.zeros(99)
    bands = ConformalPredictor(Stated(), 0.1, 1e-10).calibrate(stated, y)
    assert bands.coverage(X_test=stated, y_test=y) == 90 / 99
    std = PosteriorCalibrator(eps=1e-10).fit(y, *stated).calibrated_std([0])
    assert std == pytest.approx(np.sqrt(np.mean((y - center) ** 2)))
    with pytest.raises(InputError, match="negative"):
        ConformalPredictor(Stated(), eps=2).calibrate((center, -np.ones(99)), y)


@pytest.mark.parametrize("eps", [-1, np.nan, np.inf, "1"])
def test_a_bad_eps_is_refused(eps):
    with pytest.raises(InputError, match="eps is"):
        ConformalPredictor(Stated(), eps=eps)


def test_diagnostics_by_either_name_and_by_the_alphas_given():
    y, *stated = forecasts(99, 2)
    bands, alphas = ConformalPredictor(Stated()).calibrate(stated, y), np.linspace(0.02, 0.5, 25)
    actual = bands.coverage_diagnostics(X_test=stated, y_test=y, alphas=alphas)
    assert [actual[a] for a in alphas] == [bands.coverage(X=stated, y=y, alpha=a) for a in alphas]
    with pytest.raises(TypeError, match="either y or y_test"):
        bands.coverage(stated, y, y_test=y)


def test_an_ensemble_that_rescales_its_spread_later_keeps_its_coverage():
    class Ensemble:
        scale = 1

        def predict_with_uncertainty(self, X, _use_calibrated=True):
            return X[0], X[1] * (self.scale if _use_calibrated else 1)

    (y, *stated), model = forecasts(99, 2), Ensemble()
    bands = ConformalPredictor(model).calibrate(stated, y)
    model.scale = 3
    assert bands.coverage(stated, y) == 90 / 99


@pytest.mark.parametrize(
    "call",
    [
        lambda y, m, s: ConformalPredictor(Stated()).calibrate((m, s), y).coverage((m, s), y),
        lambda y, m, s: PosteriorCalibrator().fit(y, m, s).cdf(y, m, s),
        lambda y, m, s: scores.crps_normal(m, s, y),
        lambda y, m, s: scores.crps_ensemble([m, s], [0, 1]),
        lambda y, m, s: scores.interval_score(m, m, 0.9, y),
        lambda y, m, s: howsure.distributional_uncertainty(y, m),
    ],
)
def test_a_tensor_that_requires_grad_is_taken_as_its_values(call):
    given = forecasts(30)
    np.testing.assert_array_equal(call(*map(Tensor, given)), call(*given))


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_a_clone_is_uncalibrated_and_keeps_its_fitted_model():
    x, y = unit_normal().select("mean").to_numpy(), unit_normal()["outcome"].to_numpy()
    model = LinearRegression().fit(x[:200], y[:200])
    x, y = x[200:], y[200:]
    bands = howsure.ConformalPredictor(model, alpha=0.2).calibrate(x, y)
    copy = clone(bands)
    with pytest.raises(NotFittedError):
        copy.predict_intervals(x)
    np.testing.assert_equal(copy.calibrate(x, y).predict_intervals(x), bands.predict_intervals(x))
    posterior = clone(howsure.PosteriorCalibrator(7).fit(y, x[:, 0], np.ones(400)))
    assert repr(posterior) == "PosteriorCalibrator(n_bins=7, not fitted)"


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_the_calibrators_refuse_a_classifier():
    x, y = unit_normal().select("mean").to_numpy(), unit_normal()["outcome"].to_numpy() > 0
    model, piped = (
        LogisticRegression().fit(x, y),
        make_pipeline(StandardScaler(), LinearSVC(dual=False)),
    )
    for classifier in (model, piped.fit(x, y), [model, model]):
        for calibrator in (howsure.ConformalPredictor, howsure.PosteriorCalibrator):
            with pytest.raises(InputError, match="class sets"):
                calibrator(classifier)
    with pytest.raises(InputError, match="class sets"):
        howsure.PosteriorCalibrator().fit(y * 1, model.predict(x) * 1, np.ones(600))
