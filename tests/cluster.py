"""A real two-worker Dask cluster on loopback. Import the fixture `cluster` to use it.

It takes seconds to start and is busy even when idle, so its tests run in a row and share it.
"""

from contextlib import ExitStack, contextmanager
from functools import cache

import pytest

_running, _users = ExitStack(), []


def needs_cluster(test):
    return not {"cluster", "client"}.isdisjoint(getattr(test, "fixturenames", ()))


def close_if_unused():
    if not _users:
        _running.close()
        _shared.cache_clear()


@contextmanager
def two_workers():
    _users.append(started := _shared())
    try:
        started.wait_for_workers(2)
        yield started
    finally:
        _users.pop()


@cache
def _shared():
    return _running.enter_context(_started())


@contextmanager
def _started():
    distributed = pytest.importorskip("distributed")
    # By default, a peer waits 30 s for a worker that has died.
    impatient = pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"})
    with (
        impatient,
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        ) as started,
    ):
        yield started


@pytest.fixture
def cluster():
    """Its address is `cluster.scheduler_address`. No client is attached."""
    with two_workers() as started:
        yield started
