import os
import socket

import numpy as np
import pandas as pd
import polars as pl
import pytest

from howsure.errors import InputError
from howsure.tables import dask
from howsure.tables.batches import ROW
from howsure.tables.opening import open_table
from howsure.tables.source import ReadOptions
from howsure.tables.steps.column_types import Indicator, Label, Number, Time
from tests.cluster import cluster  # noqa: F401
from tests.tables.samples import rows_of

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "p": RANDOM.random(120),
        "y": RANDOM.choice(["late", "ok"], 120),
        "g": RANDOM.integers(9, size=120),
        "day": ["01/02/2024"] * 119 + ["13/02/2024"],
    },
    index=np.arange(120) * 2,
)
WANTED = {"p": Number("p"), "y": Indicator("y", "late"), "g": Label("g"), "day": Time("day")}


@pytest.fixture
def client(cluster):  # noqa: F811
    with distributed.Client(cluster) as attached:
        yield attached


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        FRAME[10 * number :][:10].to_parquet(tmp_path / f"part.{number}.parquet", index=False)
    return tmp_path


def test_a_dask_frame_is_worked_on_by_the_workers(client):
    read = open_table(dd.from_pandas(FRAME, npartitions=5)).read(WANTED, "g > 1")
    assert read.remote
    assert read.collect().drop(ROW).rows() == rows_of(FRAME, WANTED, "g > 1")
    assert os.getpid() not in read.total(lambda frame: [os.getpid()])
    frames = list(read.regroup(["g"]))
    assert sum(frame["g"].n_unique() for frame in frames) == 7
    assert all(frame[ROW].is_sorted() for frame in frames)
    assert pl.concat(frames).sort(ROW).equals(read.collect())


def test_a_refusal_comes_back_as_it_is(client):
    damaged = FRAME.assign(p=["0.5"] * 61 + ["high"] * 59)
    read = open_table(dd.from_pandas(damaged, npartitions=4)).read({"p": Number("p")})
    for refused in (read, read.regroup(["p"])):
        with pytest.raises(InputError, match="'high' on rows 1, 2 and 3 of partition 2"):
            refused.total(len)


def test_a_dask_frame_comes_back_lazy(client):
    frame = dd.from_pandas(FRAME, npartitions=4)
    frame = frame.query("index >= 70")  # empties the first partition
    table = open_table(frame)
    result = table.to_native(table.extend(WANTED, lambda typed: typed.select(q=pl.col("p") / 2)))
    assert isinstance(result, dd.DataFrame)
    pd.testing.assert_frame_equal(result.compute(), frame.assign(q=frame.p / 2).compute())


def test_a_folder_runs_on_the_named_cluster(cluster, folder):  # noqa: F811
    address = cluster.scheduler_address
    assert rows_of(folder, WANTED, scheduler=address) == rows_of(FRAME, WANTED)
    read = open_table(folder, ReadOptions(scheduler=address)).read({"p": Number("p")})
    assert os.getpid() not in read.total(lambda frame: [os.getpid()])
    with pytest.raises(ValueError, match="No clients found"):
        distributed.default_client()


def test_a_lost_worker_changes_nothing(cluster, folder, tmp_path_factory):  # noqa: F811
    fuse = tmp_path_factory.mktemp("fuse") / "whole"
    fuse.touch()

    def dying_once(frame):
        try:
            fuse.unlink()
        except FileNotFoundError:
            return frame.select(ROW, "p").rows()
        os._exit(1)

    table = open_table(folder, ReadOptions(scheduler=cluster.scheduler_address))
    rows = table.read(WANTED).regroup(["g"]).total(dying_once)
    assert not fuse.exists()
    assert [p for _, p in sorted(rows)] == FRAME.p.tolist()


def test_scheduler_refusals(folder, monkeypatch):
    monkeypatch.setattr(dask, "CONNECT_SECONDS", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match="Cannot reach the Dask scheduler"):
            rows_of(folder, WANTED, scheduler=address)
        with pytest.raises(InputError, match="needs Parquet"):
            rows_of(FRAME, WANTED, scheduler=address)
