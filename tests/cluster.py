"""A real two-worker Dask cluster on loopback. Import the fixture `cluster` to use it."""

from contextlib import contextmanager

import pytest


@contextmanager
def two_workers():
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
        started.wait_for_workers(2)
        yield started


@pytest.fixture(scope="module")
def cluster():
    """Its address is `cluster.scheduler_address`. No client is attached."""
    with two_workers() as started:
        yield started
