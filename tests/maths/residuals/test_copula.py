import numpy as np
from numpy.testing import assert_array_equal
from scipy import stats

from howsure.maths.residuals.copula import draw_uniforms, fit_dependence


def test_dependence_is_bounded_and_ignores_row_order():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(12_000, 3)).round(1)
    assert fit_dependence(z).ranks.shape == (5_000, 3)
    assert_array_equal(fit_dependence(z).ranks, fit_dependence(rng.permutation(z)).ranks)


def test_draws_are_uniform_and_keep_dependence_that_correlation_misses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    z = np.column_stack((x, x**2, rng.random(2000) < 0.1))
    u = draw_uniforms(fit_dependence(z), (100, 200), rng).reshape(-1, 3)
    assert all(stats.kstest(column, "uniform").statistic < 0.02 for column in u.T)
    assert np.corrcoef(np.abs(u[:, 0] - 0.5), u[:, 1])[0, 1] > 0.99
    assert abs(np.corrcoef(u[:, 0], u[:, 2])[0, 1]) < 0.08
