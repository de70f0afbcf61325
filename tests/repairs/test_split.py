from collections import Counter

import numpy as np
import polars as pl
import pytest

from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.repairs.split import ordered, trainings


def marked(data, **roles):
    (training,) = trainings(Dataset.read(*open_forecasts(data, roles)).collect())
    return data.with_columns(held=ordered(training).held_out)


def coarse(rows=600):
    """Few distinct values, so that many rows tie."""
    random = np.random.default_rng(0)
    columns = {"p": random.integers(1, 5, rows) / 5, "y": random.integers(0, 2, rows)}
    return pl.DataFrame(columns | {"site": random.integers(0, 30, rows), "t": np.arange(rows)})


def test_a_third_is_held_out():
    assert marked(coarse())["held"].sum() == 200


def test_with_a_time_the_latest_rows_are_held_out():
    assert marked(coarse(), time="t").filter("held")["t"].min() == 400
    assert marked(coarse(), time="t", cluster="site").filter("held")["t"].min() == 400


@pytest.mark.parametrize(
    "roles", [{"cluster": "run"}, {"case": "run"}, {"cluster": "run", "time": "t"}]
)
def test_a_cluster_or_a_case_is_never_split(roles):
    found = marked(coarse().with_columns(run=pl.col("t") // 7), **roles)
    assert found.group_by("run").agg(pl.col("held").n_unique())["held"].max() == 1
    assert found["held"].mean() == pytest.approx(1 / 3, abs=0.02)


def test_one_time_stamp_is_no_order():
    assert marked(coarse().with_columns(t=1), time="t")["held"].sum() == 200


@pytest.mark.parametrize("role", ["cluster", "by"])
def test_order_and_labels_change_nothing_even_among_tied_rows(role):
    def held(data):
        found = marked(data.with_columns(label="label"), **{role: "label"}).filter("held")
        return Counter(found["site", "p", "y"].rows())

    data = coarse()
    other = data.with_columns(label=100 - pl.col("site")).sample(fraction=1, shuffle=True, seed=1)
    assert held(other) == held(data.with_columns(label="site"))


def test_no_rank_of_the_outcome_is_favoured():
    counts = np.zeros(9)
    for seed in range(300):
        data = pl.DataFrame({"y": np.sort(np.random.default_rng(seed).normal(size=9)), "mean": 0})
        counts += marked(data)["held"].to_numpy()
    assert counts / 300 == pytest.approx([1 / 3] * 9, abs=0.09)
