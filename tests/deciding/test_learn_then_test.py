import numpy as np
import pytest
from scipy import stats

from howsure.deciding.promises.learn_then_test import (
    binomial_p_values,
    fallback_procedure,
    split_alpha,
)


def test_p_values_are_the_binomial_lower_tail():
    failures, n = np.array([0, 3, 10, 40]), np.array([59.0, 100, 100, 40])
    expected = stats.binom.cdf(failures, n, 0.05)
    np.testing.assert_allclose(binomial_p_values(failures / n, n, 0.05), expected)


@pytest.mark.parametrize(
    ("p_values", "last_rejected"),
    [
        ([0.02, 0.02, 0.04, 0.06], 2),  # both starts' levels reach the third
        ([0.02, 0.5, 0.04, 0.0], 0),  # the first start's level is lost at the second
        ([0.5, 0.0, 0.02, 0.02], 3),
        ([0.5, 0.0, 0.5, 0.0], None),  # with no level, not even a p-value of 0 rejects
    ],
)
def test_a_level_passes_on_only_from_a_rejection(p_values, last_rejected):
    alphas = np.array([0.025, 0, 0.025, 0])
    assert fallback_procedure(np.array(p_values), alphas) == last_rejected


@pytest.mark.parametrize("rows", [10, 100, 10**4, 10**7])
def test_the_starts_share_exactly_alpha(rows):
    assert split_alpha(np.linspace(1, rows, 300), 0.05, 0.1).sum() == pytest.approx(0.1)
