import numpy as np
import pytest
from scipy import stats

import howsure


@pytest.mark.parametrize("assurance", [0.95, 0.999])
def test_clustered_rows_count_as_korn_and_graubard_say(assurance):
    """The size is p(1 − p) / Var(p) × (z / t)², where t has clusters − 1 degrees of freedom."""
    errors = np.tile([10, 20, 30], 10)  # in each of 30 clusters of 100 rows
    correct = np.arange(100) >= errors[:, None]

    rule = howsure.decide(
        outcome=correct.ravel(),
        prob=np.full(correct.size, 0.8),
        cluster=np.repeat(np.arange(30), 100),
        max_error=0.3,
        assurance=assurance,
    )

    rates = errors / 100
    by_design_effect = rates.mean() * (1 - rates.mean()) / stats.sem(rates) ** 2
    discount = (stats.norm.ppf(assurance) / stats.t.ppf(assurance, 29)) ** 2
    assert rule.decisions[0].effective_rows == round(by_design_effect * discount)


def test_a_delay_leaves_fewer_effective_rows_and_needs_a_time():
    correct = np.random.default_rng(0).uniform(size=1000) < 0.9
    arrays = {"outcome": correct, "prob": np.full(1000, 0.9), "max_error": 0.3}

    def effective_rows(delay):
        rule = howsure.decide(**arrays, time=np.arange(1000), delay=delay)
        return rule.decisions[0].effective_rows

    assert effective_rows(0) == effective_rows(1) > 1.3 * effective_rows(250)
    with pytest.raises(howsure.InputError, match="the rows have none"):
        howsure.decide(**arrays, delay=5)
    with pytest.raises(howsure.InputError, match="calendar time"):
        effective_rows("5d")


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
@pytest.mark.parametrize("roles", [["time"], ["cluster", "weight"], ["time", "cluster"]])
def test_groups_that_are_estimated_together_get_what_each_gets_alone(roles):
    rng = np.random.default_rng(0)
    group, prob = rng.choice(4, 4000, p=[0.5, 0.3, 0.19, 0.01]), rng.uniform(0.6, 1, 4000)
    time = np.arange(4000) // 8
    outcome = stats.norm.cdf(0.9 * rng.normal(size=4000) + 0.6 * np.sin(time / 9)) < prob
    context = {"time": time, "cluster": rng.integers(60, size=4000), "weight": rng.random(4000)}
    arrays = {"prob": prob, "outcome": outcome} | {role: context[role] for role in roles}

    together = howsure.decide(**arrays, by=group, max_error=0.25).decisions

    for label, decision in enumerate(together):
        rows = {role: values[group == label] for role, values in arrays.items()}
        (alone,) = howsure.decide(**rows, max_error=0.25).decisions
        assert (decision.threshold, decision.effective_rows) == (
            alone.threshold,
            alone.effective_rows,
        )
