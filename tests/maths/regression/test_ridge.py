import numpy as np
from sklearn.linear_model import Ridge as PeerRidge

from howsure.maths.regression.ridge import Ridge, k_fold_ridge


def test_each_fold_has_the_slopes_of_the_other_rows_at_the_best_penalty():
    random = np.random.default_rng(0)
    x = random.normal(size=(90, 4))
    y = x @ [1, -1, 0, 0.5] + random.normal(size=90)
    held_out = np.split(np.arange(90), 3)
    slopes, _ = k_fold_ridge(x, y, held_out, np.array([1e4, 2.0, 1e3]))
    for rows, fold_slopes in zip(held_out, slopes, strict=True):
        peer = PeerRidge(2.0, fit_intercept=False).fit(np.delete(x, rows, 0), np.delete(y, rows))
        np.testing.assert_allclose(fold_slopes, peer.coef_)


def test_gcv_finds_the_inputs_that_matter_and_does_not_flatter_its_fit():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(40, 300)), random.normal(size=300)
    y = 3 + 2 * x[0] - x[1] + noise
    fit = Ridge.fit(x, y, np.ones(300), sizes=[0, 2, 40])
    np.testing.assert_allclose([fit.intercept, *fit.slopes], [3, 2, -1], atol=0.15)
    in_sample = fit.intercept + fit.slopes @ x[:2]
    assert np.all(np.abs(y - fit.out_of_sample) > np.abs(y - in_sample))
