"""In memory, streamed or on a cluster, and however rows are split, an audit is the same."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.auditing.checks import decomposition
from howsure.data.dataset import Dataset
from howsure.stats.time import blocks as time_blocks
from howsure.tables import batches
from tests.cluster import two_workers
from tests.samples import LEVELS, ROLES, assert_same, figures, sample

CONTEXTS = {
    "plain": {},
    "time and groups": {"time": "t", "by": "g", "weight": "w"},
    "groups without weights": {"time": "t", "by": "g"},
    "clusters": {"cluster": "site", "time": "t", "by": "g"},
    "models and replicates": {
        "model": "agent",
        "replicate": "run",
        "case": "id",
        "time": "t",
        "by": "g",
    },
    "time as the case": {"model": "agent", "replicate": "run", "time": "id", "cluster": "site"},
}


def table_of(kind, cases=500):
    random = np.random.default_rng(0)
    context = {
        "id": np.arange(cases),
        "t": np.arange(cases) // 7,
        "g": random.integers(0, 3, cases),
        "site": random.integers(0, 25, cases),
        "w": random.random(cases),
    }
    runs = []
    for index, sureness in enumerate((1.0, 1.2, 2.0, 3.0)):
        table, roles = sample(kind, cases, sureness=sureness)
        runs.append(table.with_columns(**context, agent=index // 2, run=index % 2))
    shuffled = pl.concat(runs).sample(fraction=0.97, shuffle=True, seed=0)
    return shuffled, roles | {"reference": sample(kind, 400, seed=5)[0]}


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("kind", ROLES)
def test_streamed(kind, context, tmp_path, monkeypatch):
    table, roles = table_of(kind)
    roles |= CONTEXTS[context]
    expected = howsure.audit(table, **roles)
    table.write_parquet(tmp_path / "table.parquet", row_group_size=300)
    monkeypatch.setattr(batches, "BATCH_ROWS", 330)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    assert_same(howsure.audit(tmp_path / "table.parquet", **roles), expected)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("kind", ROLES)
def test_groups_add_up_to_the_figures_of_the_whole_table(kind, weight):
    table, roles = sample(kind, 6000, sureness=1.5)
    row = np.arange(6000)
    table = table.with_columns(t=row // 30, g=row % 3, w=1.0 + row % 7)
    roles |= {"time": "t", "weight": weight}
    alone, with_groups = (howsure.audit(table, **roles, by=by).results[0] for by in (None, "g"))
    del alone.metrics["calibration_gap"]  # its interval allows for the tests of the groups
    for name, metric in alone.metrics.items():
        assert vars(with_groups.metrics[name]) == pytest.approx(vars(metric)), name


@pytest.mark.parametrize(("sorted_by", "readings"), [("t", 2), ("g", 3)])
def test_a_file_is_read_again_only_if_its_first_batch_lacks_a_group(
    sorted_by, readings, tmp_path, monkeypatch
):
    table, roles = table_of("binary")
    table, roles = table.sort(sorted_by), {"prob": roles["prob"], "time": "t", "by": "g"}
    expected = howsure.audit(table, outcome="y", **roles)
    table.write_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(batches, "BATCH_ROWS", 330)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    passes, total = [], Dataset.total
    monkeypatch.setattr(Dataset, "total", lambda *call: passes.append(call) or total(*call))
    assert_same(howsure.audit(tmp_path / "table.parquet", outcome="y", **roles), expected)
    assert len(passes) == readings


@pytest.mark.parametrize("kind", ROLES)
def test_batches_with_no_usable_row(kind, monkeypatch):
    table, roles = table_of(kind, 200)
    roles |= {"time": "t", "by": "g", "weight": "w", "model": "agent"}
    row = pl.int_range(pl.len())
    table = table.with_columns(y=pl.when(row >= 250).then("y"), g=pl.when(row < 700).then("g"))
    expected = howsure.audit(table, **roles)
    monkeypatch.setattr(batches, "BATCH_ROWS", 100)
    assert_same(howsure.audit(table, **roles), expected)
    assert expected.results[-1].group == {"g": None}


def test_streamed_long_quantiles_match_wide_ones(tmp_path, monkeypatch):
    wide, roles = sample("quantiles")
    long = wide.with_row_index("case").unpivot([f"q{x}" for x in LEVELS], index=["case", "y"])
    long.with_columns(quantile_level=pl.col("variable").str.slice(1)).write_csv(
        tmp_path / "long.csv"
    )
    monkeypatch.setattr(batches, "BATCH_ROWS", 400)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    assert_same(howsure.audit(tmp_path / "long.csv"), howsure.audit(wide, **roles))


def test_many_times_are_coarsened_alike_in_any_batches(monkeypatch):
    monkeypatch.setattr(time_blocks, "_MOST_TICKS", 64)
    times = np.append(np.random.default_rng(0).lognormal(0, 1, 5000), -1e9)
    whole = time_blocks.TimeBlocks.of(times)
    first, *rest = map(time_blocks.TimeBlocks.of, np.array_split(np.sort(times), 37))
    added = sum(rest, first)
    assert (added.ticks.tolist(), added.rows.tolist()) == (
        whole.ticks.tolist(),
        whole.rows.tolist(),
    )
    assert len(np.unique(whole.blocks(whole.position(times)))) > 8


def test_groups_are_binned_alike_in_any_batches(monkeypatch):
    table, roles = sample("binary", 6000)
    table = table.with_columns(g=np.minimum(np.arange(6000) % 40, 2))  # two are too small to bin
    monkeypatch.setattr(decomposition, "EXACT_ROWS", 1000)
    monkeypatch.setattr(decomposition, "_MOST_BINS", 256)
    expected = howsure.audit(table, **roles, by="g")
    monkeypatch.setattr(batches, "BATCH_ROWS", 250)
    assert_same(howsure.audit(table, **roles, by="g"), expected)


def test_the_binned_split_is_close_and_says_so(monkeypatch):
    table, roles = sample("binary", 150_000, sureness=1.5)
    exact = howsure.audit(table, **roles)
    monkeypatch.setattr(decomposition, "EXACT_ROWS", 1000)
    binned = howsure.audit(table, **roles)
    assert figures(binned) != figures(exact)
    assert_same(binned, exact, 1e-5)
    assert (exact.notes, "65,536 or more bins" in binned.notes[0]) == ((), True)


@pytest.fixture(scope="module")
def client():
    with two_workers() as cluster, cluster.get_client() as attached:
        yield attached


@pytest.mark.parametrize(
    ("kind", "context"), list(zip(ROLES, [*CONTEXTS, *["clusters"] * 2], strict=True))
)
def test_a_dask_frame(kind, context, client):
    import dask.dataframe

    table, roles = table_of(kind)
    roles |= CONTEXTS[context]
    frame = dask.dataframe.from_pandas(table.to_pandas(), npartitions=5)
    assert_same(howsure.audit(frame, **roles), howsure.audit(table, **roles))


def test_slices_are_confirmed_on_workers(client):
    import dask.dataframe

    (right, roles), wrong = sample("normal", 2000)[:2], sample("normal", 600, 1, sureness=3)[0]
    table = pl.concat([right.with_columns(shop=pl.lit("a")), wrong.with_columns(shop=pl.lit("b"))])
    frame = dask.dataframe.from_pandas(table.to_pandas(), npartitions=3)
    (found,) = howsure.audit(frame, features="shop", **roles).results[0].slices
    assert (found.where, found.rows) == ("shop = 'b'", 600)


def test_a_parquet_folder_on_a_cluster_that_loses_a_worker(client, tmp_path):
    table, roles = table_of("binary", 3000)
    roles |= CONTEXTS["models and replicates"]
    for index, piece in enumerate(table.iter_slices(600)):
        piece.write_parquet(tmp_path / f"{index:02}.parquet")
    with ThreadPoolExecutor(1) as pool:
        running_audit = pool.submit(
            howsure.audit, tmp_path, scheduler=client.scheduler.address, **roles
        )
        while not (holders := [w for w, keys in client.has_what().items() if keys]):
            assert not running_audit.done(), running_audit.result()
            time.sleep(0.005)
        client.restart_workers(holders[:1])
        assert_same(running_audit.result(), howsure.audit(table, **roles))
