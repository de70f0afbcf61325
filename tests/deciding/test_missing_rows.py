import numpy as np
import pytest

import howsure


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_an_error_without_its_weight_counts_with_the_largest_weight():
    random = np.random.default_rng(0)
    prob, weight = random.uniform(0.5, 1, 6000), random.choice([1.0, 5.0], 6000)
    outcome = 1.0 * (random.random(6000) < prob)
    prob[:40], outcome[:40] = 0.99, 0

    def threshold(first_outcomes, first_weights):
        outcome[:40], weight[:40] = first_outcomes, first_weights
        return howsure.decide(outcome=outcome, prob=prob, weight=weight, max_error=0.15).threshold

    # A row without its outcome counts as an error too, at the weight that it has.
    assert threshold(0, np.nan) == threshold(np.nan, 5) > threshold(np.nan, 1)
