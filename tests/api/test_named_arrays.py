"""The names in a dict or a frame of new rows must agree with the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import howsure
from howsure import InputError

RANDOM = np.random.default_rng(0)
MEAN = RANDOM.normal(size=600)
PAST = {
    "outcome": MEAN + RANDOM.normal(size=600),
    "quantiles": {0.05: MEAN - 1.6, 0.95: MEAN + 1.6},
}


@pytest.fixture(scope="module")
def repair():
    return howsure.fit(**PAST, method="conformal")


@pytest.mark.parametrize("names", [(0.25, 0.75), ("q0.05", "q0.9"), ("p10", "p90")])
def test_quantiles_at_other_levels_are_refused(repair, names):
    quantiles = dict(zip(names, ([-1.0], [1.0]), strict=True))
    rule = howsure.decide(**PAST, within=3, max_error=0.1)
    for ask in (repair.intervals, repair.apply, rule.act):
        for given in (quantiles, pd.DataFrame(quantiles)):
            with pytest.raises(InputError, match=r"fitted levels: \(0.05, 0.95\)"):
                ask(quantiles=given)


def test_a_lone_quantile_at_another_level_is_refused():
    repair = howsure.fit(outcome=PAST["outcome"], quantiles={0.01: MEAN - 2.3})
    with pytest.raises(InputError, match="fitted levels"):
        repair.intervals(quantiles={0.05: [-1.6]})


@pytest.mark.parametrize(
    "given",
    [
        {0.95: [2.0], 0.05: [-1.0]},
        {"95%": [2.0], "5%": [-1.0]},
        {"low": [-1.0], "high": [2.0]},
        {"lo-90": [-1.0], "hi-90": [2.0]},
        pd.DataFrame([[-1.0, 2.0]]),
    ],
)
def test_quantiles_go_by_their_levels_or_else_by_position(repair, given):
    assert_array_equal(repair.intervals(quantiles=given), repair.intervals(quantiles=[[-1.0, 2.0]]))


@pytest.mark.parametrize(("labels", "others"), [("abc", "acd"), ("123", "234")])
def test_other_classes_are_refused(labels, others):
    random = np.random.default_rng(0)
    probs = random.dirichlet([1, 1, 1], 300)
    outcome = [random.choice(list(labels), p=row) for row in probs]
    classes = pd.DataFrame(probs, columns=list(labels))
    repair = howsure.fit(outcome=outcome, classes=classes, method="temperature")
    with pytest.raises(InputError, match="Give the fitted classes"):
        repair.probabilities(classes=pd.DataFrame(probs, columns=list(others)))
    for same in (classes.iloc[:, ::-1], pd.DataFrame(probs)):
        assert_array_equal(repair.probabilities(classes=same), repair.probabilities(classes=probs))
