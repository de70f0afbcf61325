import multiprocessing
import threading

import numpy as np
import pytest

import howsure
from howsure.maths.threads import map_chunks, map_threads, set_threads, thread_count


@pytest.fixture(autouse=True)
def _restore_the_default():
    yield
    set_threads(None)


def test_results_do_not_depend_on_the_count():
    rng = np.random.default_rng(0)
    prob, outcome = rng.random(300_000), rng.integers(2, size=300_000)
    results = set()
    for count in (1, 2, 5):
        set_threads(count)
        crps = howsure.scores.crps_ensemble(prob.reshape(-1, 10), prob[:30_000]).tobytes()
        results.add(
            (howsure.brier_score(prob, outcome), howsure.decompose_brier(prob, outcome), crps)
        )
    assert len(results) == 1


@pytest.mark.parametrize(("rows", "width"), [(0, 1), (1, 1), (200_000, 1), (7, 10**6)])
def test_chunks_cover_each_row_once_in_order(rows, width):
    chunks = map_chunks(lambda chunk: range(chunk.start, chunk.stop), rows, width)
    assert [row for chunk in chunks for row in chunk] == list(range(rows))


def test_a_nested_call_stays_on_its_thread():
    def stays(_):
        return set(map_threads(lambda _: threading.get_ident(), range(4))) == {
            threading.get_ident()
        }

    set_threads(2)
    assert all(map_threads(stays, range(4)))


def test_an_error_reaches_the_caller():
    set_threads(2)
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda x: 1 / x, [3, 2, 1, 0])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_threads_work_after_a_fork():
    set_threads(2)
    map_threads(abs, [-1, -2])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(map_threads, (abs, [-1, -2])).get(timeout=30) == [1, 2]


def test_the_call_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("HOWSURE_THREADS", "7")
    assert thread_count() == 7
    set_threads(3)
    assert thread_count() == 3


@pytest.mark.parametrize("count", [0, -1, 1.5, "many", True])
def test_bad_counts(monkeypatch, count):
    with pytest.raises(howsure.InputError, match="whole number"):
        set_threads(count)
    monkeypatch.setenv("HOWSURE_THREADS", str(count))
    with pytest.raises(howsure.InputError, match="HOWSURE_THREADS"):
        thread_count()
