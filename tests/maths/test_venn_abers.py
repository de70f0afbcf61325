import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from howsure.maths import venn_abers
from howsure.maths.isotonic import pool_binary
from howsure.maths.venn_abers import lower_steps, upper_steps


@pytest.mark.parametrize("seed", range(12))
def test_it_is_isotonic_regression_with_the_new_row_added(seed):
    random = np.random.default_rng(seed)
    prob = random.random(random.integers(1, 80)).round(1 + seed % 2)
    outcome = (random.random(len(prob)) < prob ** (seed % 3)).astype(float)
    weights = random.uniform(0.2, 3, len(prob)) if seed % 4 == 3 else np.ones(len(prob))
    pooled, new = pool_binary(prob, outcome, weights), np.r_[prob[:10], random.random(10), 0, 1]
    for added, steps, side in ((0, lower_steps, "right"), (1, upper_steps, "left")):
        edges, rates = steps(pooled)
        wanted = [
            IsotonicRegression().fit([*prob, x], [*outcome, added], [*weights, 1]).predict([x])[0]
            for x in new
        ]
        np.testing.assert_allclose(rates[edges.searchsorted(new, side)], wanted, atol=1e-12)


def test_the_steps_are_bounded_in_number(monkeypatch):
    prob = np.linspace(0, 1, 5000)
    pooled = pool_binary(prob, prob > 0.5)
    edges, rates = upper_steps(pooled)
    monkeypatch.setattr(venn_abers, "MOST_STEPS", 100)
    few_edges, few_rates = upper_steps(pooled)
    assert len(few_rates) <= 101 < len(rates)
    found, wanted = few_rates[few_edges.searchsorted(prob)], rates[edges.searchsorted(prob)]
    np.testing.assert_allclose(found, wanted, atol=0.01)
