import io
import sys
import tempfile
import threading

import numpy as np
import polars as pl
import pytest

from howsure.common import files
from howsure.errors import InputError
from howsure.tables import batches
from howsure.tables.batches import ROW
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Label, Number
from tests.tables.samples import force_streaming

RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RANDOM.normal(size=300), "g": RANDOM.choice(list("abcdefg "), 300)})
WANTED = {"x": Number("x"), "g": Label("g")}


@pytest.fixture(params=[False, True], ids=["held", "streamed"])
def cut(request, save, monkeypatch):
    force_streaming(monkeypatch, rows=40)
    FRAME.write_parquet("a.parquet")
    read = open_table("a.parquet" if request.param else FRAME).read(WANTED)
    assert (read.streamed, read.remote) == (request.param, False)
    return read


def test_a_total_adds_in_order_on_any_number_of_threads(cut, monkeypatch):
    for threads in (1, 3):
        monkeypatch.setattr(batches, "thread_count", lambda threads=threads: threads)
        assert cut.total(lambda frame: frame["x"].to_list()) == FRAME["x"].to_list()
    assert [len(frame) for frame in cut] == [40] * 7 + [20]


def test_only_batches_in_memory_are_kept(cut):
    calls = []
    mapped = cut.map(lambda frame: calls.append(1) or len(frame))
    assert not calls
    assert mapped.total(int) == sum(mapped) == 300
    assert len(calls) == (16 if cut.streamed else 8)


def test_the_first_refusal_is_the_one_raised(cut):
    def refuse(frame):
        raise InputError(f"at {frame['x'][0]}")

    with pytest.raises(InputError, match=f"at {FRAME['x'][0]}"):
        cut.total(refuse)


def test_regroup(cut, monkeypatch, tmp_path):
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    monkeypatch.setattr(files, "_IN_MEMORY_BYTES", 1)
    calls = []
    grouped = cut.map(lambda frame: calls.append(1) or frame).regroup(["g"])
    frames = list(grouped)
    assert len(frames) > 1
    assert sum(frame["g"].n_unique() for frame in frames) == 8
    assert all(len(frame) and frame[ROW].is_sorted() for frame in frames)
    assert grouped.collect().sort(ROW).equals(cut.collect())
    assert grouped.regroup(["x"]).total(len) == 300
    assert len(calls) == 8
    assert not list((tmp_path / "spill").iterdir())


def test_wide_tables_have_fewer_rows_in_a_batch(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_VALUES", 100)
    assert max(map(len, open_table(FRAME).read(WANTED))) == 50


def test_a_filter_leaves_no_empty_batch(monkeypatch):
    force_streaming(monkeypatch)
    assert {len(frame) for frame in open_table(FRAME).read(WANTED, "x > 2")} <= {1, 2}


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_for_streams_on_a_terminal(cut, terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("howsure.common.progress.PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    cut.total(len)
    assert ("Reading" in screen.getvalue()) == (terminal and cut.streamed)


def test_large_buckets_are_cut_again(cut, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BUCKETS", 2)
    frames = list(cut.regroup(["x"]))
    assert max(map(len, frames)) < 80
    assert pl.concat(frames).sort(ROW).equals(cut.collect())


def test_passes_share_their_threads_and_one_may_run_within_another(monkeypatch):
    monkeypatch.setenv("HOWSURE_THREADS", "2")
    numbers = batches.LocalBatches([lambda n=n: [n] for n in range(8)], streamed=True)
    assert numbers.total(lambda n: n * numbers.total(int)) == 28 * 28
    used = [numbers.total(lambda n: [threading.current_thread()]) for _ in range(3)]
    assert len(set().union(*used)) <= 2
