import compileall
import functools
import gc
import os
from pathlib import Path

import pytest
import typer

from tests.cluster import close_if_unused, needs_cluster

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

# Before NumPy loads. On arrays this small, spare threads only spin on the other workers' cores.
for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(_name, "1")


def pytest_xdist_auto_num_workers(config):
    """The whole suite gets a worker a core. Named files run in place, which starts sooner."""
    return 0 if config.args_source == pytest.Config.ArgsSource.ARGS else None


def pytest_configure(config):
    # With so many libraries loaded, frequent collections are a good share of the suite's time.
    gc.set_threshold(50_000)
    if not hasattr(config, "workerinput"):
        # Where Python keeps no bytecode, each process that a test starts would compile it anew.
        compileall.compile_dir(ROOT / "src", quiet=2)
    elif "POLARS_MAX_THREADS" not in os.environ:
        # Only for the worker itself: the processes that tests start show Polars on all cores.
        os.environ["POLARS_MAX_THREADS"] = "1"
        import polars

        polars.thread_pool_size()
        del os.environ["POLARS_MAX_THREADS"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not needs_cluster(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    try:
        return (yield)
    finally:
        if not needs_cluster(nextitem):
            close_if_unused()


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _one_parser():
    """Typer would build the same parser anew for each command that runs in this process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", functools.cache(typer.main.get_command))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of reference cases and published forecasts, which the project cannot ship."""
    if not SHARED.is_dir():
        pytest.skip("the reference data (a folder `shared` beside the checkout) is absent")
    return SHARED
