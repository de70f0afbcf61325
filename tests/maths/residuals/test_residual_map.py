import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from howsure.maths.residuals.copula import fit_dependence
from howsure.maths.residuals.residual_map import ResidualMap


def test_it_learns_a_skewed_distribution():
    truth = stats.gamma(2, loc=-1)
    z = truth.rvs(50_000, random_state=0)
    fitted, levels = ResidualMap.fit(z), np.linspace(0.001, 0.999, 50)
    assert len(fitted.knots) == 102
    assert fitted.scale == pytest.approx(np.sqrt(np.mean(z**2)))
    assert_allclose(truth.cdf(fitted.quantile(levels)), levels, atol=0.007)


@pytest.mark.parametrize("n_bins", [1, 100])
def test_it_inverts_far_past_its_knots(n_bins):
    fitted = ResidualMap.fit(np.random.default_rng(0).standard_t(3, 500), n_bins=n_bins)
    scores = np.linspace(-50, 50, 1001)
    assert_allclose(fitted.normal_scores(fitted.residuals(scores)), scores, atol=1e-9)
    assert_array_equal(fitted.quantile(np.array([0.0, 1.0])), [-np.inf, np.inf])


def test_few_rows_give_bands_that_cover():
    rng = np.random.default_rng(0)
    ends = [ResidualMap.fit(z).quantile(np.array([0.05, 0.95])) for z in rng.normal(size=(500, 39))]
    assert np.diff(stats.norm.cdf(ends)).mean() == pytest.approx(0.9, abs=0.007)


def test_ties_keep_their_mass():
    fitted = ResidualMap.fit(np.concatenate((np.zeros(1400), np.arange(1.0, 601))))
    assert_array_equal(fitted.quantile(np.array([0.01, 0.4, 0.67])), 0)
    assert fitted.cdf(np.zeros(1)) == pytest.approx(0.35, abs=0.015)
    assert np.all(np.diff(fitted.cdf(np.linspace(-5, 700, 706))) >= 0)


@pytest.mark.parametrize("z", [[0.0, 0.0], [2.0]])
def test_a_single_point(z):
    fitted = ResidualMap.fit(np.array(z))
    assert fitted.scale == z[0]
    assert_array_equal(fitted.quantile(np.array([0.01, 0.99])), z[0])
    assert_array_equal(fitted.cdf(z[0] + np.array([-1, 0, 1])), [0, 0.5, 1])


def test_whole_weights_are_repeats_and_others_have_no_scale():
    rng = np.random.default_rng(0)
    z, weights = rng.normal(size=(80, 2)).round(1), rng.integers(4, size=80)
    weighted, repeated = ResidualMap.fit(z[:, 0], weights * 1.0), z.repeat(weights, axis=0)
    assert_allclose(weighted.knots, ResidualMap.fit(repeated[:, 0]).knots, atol=1e-12)
    assert weighted.scale == pytest.approx(ResidualMap.fit(repeated[:, 0]).scale)
    assert_array_equal(fit_dependence(z, weights * 1.0).ranks, fit_dependence(repeated).ranks)
    even = ResidualMap.fit(z[:, 0], np.full(80, 1 / 80))
    assert_allclose(even.knots, ResidualMap.fit(z[:, 0]).knots, atol=1e-12)
