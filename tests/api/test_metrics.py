import polars as pl
import pytest

import howsure
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def test_metrics_are_flat_numbers_under_distinct_safe_keys():
    table, roles = sample("binary", 600, sureness=4)
    alone = howsure.audit(table, **roles)
    assert alone.to_metrics()["brier_low"] == alone.results[0].metrics["brier"].low
    assert (alone.to_metrics()["failed"], alone.to_metrics()["rows"]) == (1, 600)
    assert howsure.fit(table, **roles).to_metrics()["after_brier"] > 0
    table = table.with_columns(model=pl.Series(["a|b", "a/b", "../c"] * 200))
    metrics = howsure.audit(table, **roles).to_metrics()
    assert {key for key in metrics if key.endswith("/brier")} == {
        "a_b/brier",
        "a_b.2/brier",
        "_c/brier",
    }
    assert all(type(value) is float for value in metrics.values())
    watched = howsure.monitor(table, reference=table, every=30, **roles)
    assert watched.to_metrics()["alarms"] == len(watched.alarms)
