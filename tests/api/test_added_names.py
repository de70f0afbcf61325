"""What `apply` calls the columns and variables that it adds."""

import numpy as np
import xarray as xr

import howsure


def test_a_rule_for_classes_adds_act_to_a_dataset():
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.2, 0.2, 0.2], 400)
    happened = random.multinomial(1, chances).argmax(axis=1)
    data = xr.Dataset({"y": ("row", happened), "p": (("row", "class"), chances)})
    rule = howsure.decide(data, outcome="y", classes="p", max_error=0.2)
    decided = rule.apply(data)
    assert set(decided) == {"y", "p", "act"}
    assert decided["act"].any()
    np.testing.assert_array_equal(decided["act"], rule.act(classes=chances))
