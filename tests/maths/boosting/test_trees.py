"""Trees that were exported from LightGBM, against its own predictions."""

import lightgbm
import numpy as np
import pytest

from howsure.maths.boosting.fitting import trees_from_lightgbm


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "huber", "num_leaves": 16},
        {"objective": "l2", "num_leaves": 3, "extra_trees": True},
        {"objective": "multiclass", "num_class": 3, "num_leaves": 8},
    ],
)
def test_they_give_what_lightgbm_gives(settings):
    random = np.random.default_rng(0)
    x = np.c_[random.normal(size=(900, 2)), random.integers(12, size=900), random.poisson(1, 900)]
    x[random.random(900) < 0.2, 0] = np.nan
    y = np.isnan(x[:, 0]) + (x[:, 2] % 3 == 1) * (x[:, 1] > 0) + (x[:, 3] == 0)
    data = lightgbm.Dataset(x[:600], y[:600] % 3, categorical_feature=[2])
    common = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    booster = lightgbm.train(settings | common, data, 270)
    trees = trees_from_lightgbm(
        [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    )
    x[-1, 2], x[-2, 1] = 40, 1e90
    sums = settings.get("num_class", 1)
    trees.check(4, sums)
    wanted = booster.predict(x, raw_score=True, num_threads=1).reshape(900, sums)
    np.testing.assert_allclose(trees.sums(x, sums), wanted, rtol=1e-5, atol=2e-5)
