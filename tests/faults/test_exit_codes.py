"""Output is complete, or the exit code is 2."""

import os
import shlex
import subprocess
import sys

import pytest

import howsure
from tests.commands import run
from tests.samples import sample

needs_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exits")
    table = sample("binary", 300)[0].select(prob="p", outcome="y")
    table.write_parquet(folder / "t.parquet")
    howsure.fit(table, method="platt").save(folder / "r.json")
    return folder


def shell(line, folder):
    command = line.replace("howsure", f"{shlex.quote(sys.executable)} -m howsure")
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    settings = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": paths}
    return subprocess.run(
        command, shell=True, cwd=folder, capture_output=True, env=os.environ | settings
    )


@pytest.mark.parametrize(
    "line",
    [
        "ulimit -f 1; howsure apply r.json t.parquet -o - > cut",
        "ulimit -f 1; howsure audit t.parquet --json - > cut",
        "ulimit -f 1; howsure audit --help > cut",
        "howsure --version >&-",
        pytest.param("howsure audit --gate 2> /dev/full", marks=needs_full),
        pytest.param("howsure --version > /dev/full 2>&1", marks=needs_full),
    ],
)
def test_a_stream_that_takes_less_than_all(line, folder):
    done = shell(line, folder)
    assert done.returncode == 2, done.stderr
    assert b"Traceback" not in done.stderr
    assert b"Wrote" not in done.stderr


def test_a_closed_standard_error_is_not_swapped_for_standard_output(folder):
    done = shell("howsure fit t.parquet -o - 2>&-", folder)
    assert (done.returncode, done.stdout) == (2, b"")


def test_an_argument_in_another_encoding(folder):
    assert run("audit", folder / "t.parquet", "--where \"prob = 'Z\udcfcrich'\"").code == 2


@pytest.mark.parametrize("place", ["run", "run_on_scheduler"])
@pytest.mark.parametrize(("version", "message"), [(None, "lacks"), ("0.0.1", "has howsure 0.0.1")])
def test_a_cluster_without_this_howsure(place, version, message, folder, monkeypatch):
    distributed = pytest.importorskip("distributed")

    class Client:
        def __init__(self, *_, **__):
            self.close = lambda: None

        def answer(self, where, ask, *arguments):
            assert not ask.__module__.startswith("howsure")
            if where == place and version is None:
                raise ModuleNotFoundError("No module named 'howsure'")
            return version if where == place else ask(*arguments)

        def run(self, *question):
            return {"worker": self.answer("run", *question)}

        def run_on_scheduler(self, *question):
            return self.answer("run_on_scheduler", *question)

    monkeypatch.setattr(distributed, "Client", Client)
    ran = run("audit", folder / "t.parquet", "--scheduler tcp://127.0.0.1:1")
    assert ran.code == 2
    assert message in ran.err
    assert f"Install howsure {howsure.__version__}" in ran.err
