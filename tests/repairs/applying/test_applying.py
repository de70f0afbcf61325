import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from howsure.tables import batches
from tests.cluster import cluster  # noqa: F401
from tests.repairs.cases import LONG_ROLES, ROLES, fitted, long_quantiles, table


def grouped(kind, rows=600, seed=0):
    return table(kind, rows, seed).with_columns(g=pl.int_range(rows) * 2 // rows)


def as_pandas(frame):
    return pd.DataFrame(frame.to_dict(as_series=False))


@pytest.mark.parametrize("kind", ROLES)
def test_streaming_changes_nothing(kind, tmp_path, monkeypatch):
    repair, new = fitted(kind, data=grouped(kind), by="g"), grouped(kind, 50, seed=1)
    wanted = repair.apply(new)
    monkeypatch.setattr(batches, "BATCH_ROWS", 7)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 1)
    new.write_parquet(tmp_path / "new.parquet")
    assert_frame_equal(repair.apply(tmp_path / "new.parquet"), wanted, rel_tol=1e-14, abs_tol=0)


def test_long_form_keeps_every_row_and_agrees_with_wide_form(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 70)
    repair = howsure.fit(long_quantiles(), **LONG_ROLES, method="conformal")
    new = long_quantiles(10, seed=1).drop("y")
    new = pl.concat(
        [new, new[0].with_columns(event=None), new[0].with_columns(event=pl.lit(77, pl.UInt32))]
    )
    found = repair.apply(new)
    assert_frame_equal(found.select(new.columns), new)
    assert found.tail(2)["value_repaired", "y_upper"].null_count().row(0) == (2, 2)
    np.testing.assert_array_equal(repair.intervals(new)[2], found["y_upper"].to_numpy())
    assert repair.sample(new, n=3, seed=0).shape == (3, len(new))

    wide, levels = table("quantiles", 10, seed=1), [0.05, 0.25, 0.5, 0.75, 0.95]
    wanted = fitted("quantiles", "conformal", table("quantiles", 80)).quantiles(wide, levels)
    own = found.head(-2).filter(model="low").sort("event", "tau")["value_repaired"]
    np.testing.assert_allclose(own.to_numpy().reshape(10, 5), wanted)
    by_arrays = repair.quantiles(
        quantiles=wide.drop("y").to_numpy(), model=["low"] * 10, levels=levels
    )
    np.testing.assert_allclose(by_arrays, wanted)


def test_a_pandas_frame_comes_back_with_its_index():
    new = as_pandas(table("binary", 3)).set_index(pd.Index(list("zxy")))
    found = fitted("binary").apply(new)
    assert list(found.index) == list("zxy")
    assert (list(found.columns), list(new.columns)) == (["p", "y", "p_repaired"], ["p", "y"])


@pytest.mark.parametrize("kind", ["multiclass", "ensemble", "long"])
def test_a_dask_frame_stays_one_and_agrees(kind, cluster):  # noqa: F811
    import dask.dataframe
    from distributed import Client

    if kind == "long":
        repair, new = howsure.fit(long_quantiles(), **LONG_ROLES), long_quantiles(9, seed=1)
    else:
        repair, new = fitted(kind, data=grouped(kind), by="g"), grouped(kind, 40, seed=1)
    with Client(cluster):
        found = repair.apply(dask.dataframe.from_pandas(as_pandas(new), npartitions=3))
        assert found.npartitions == 3
        pd.testing.assert_frame_equal(
            found.compute(), repair.apply(as_pandas(new)), check_dtype=False
        )
