"""A closed pipe, Ctrl-C and an unwritable output end cleanly, and leave no partial file."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

import howsure
from howsure.cli.output import INTERRUPTED, PIPE_CLOSED
from tests.commands import run
from tests.samples import sample

COMMAND = [sys.executable, "-m", "howsure"]
APPLY = ["apply", "repair.json", "table.csv", "-o"]
# The signal then comes at the worst moment: written, and not yet in place.
SIGNAL_BEFORE_RENAME = """
import os, pathlib, signal, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from howsure.cli.main import run
def signalled(*_):
    os.kill(os.getpid(), {number})
    time.sleep(30)
pathlib.Path.replace = signalled
run()
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    made = tmp_path_factory.mktemp("endings")
    table, roles = sample("binary", 2000, sureness=2)
    table.write_csv(made / "table.csv")
    howsure.fit(table, method="platt", **roles).save(made / "repair.json")
    return made


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))
    (tmp_path / "earlier.csv").write_text("kept")
    before = sorted(os.listdir())
    yield
    assert sorted(os.listdir()) == before
    assert (tmp_path / "earlier.csv").read_text() == "kept"


@pytest.mark.parametrize("arguments", [["audit", "table.csv", "--gate"], [*APPLY, "-"]])
def test_a_closed_pipe_is_quiet_and_no_failed_gate(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (PIPE_CLOSED, b"")


@pytest.mark.parametrize(
    ("number", "arguments"),
    [
        (signal.SIGHUP, [*APPLY, "earlier.csv"]),
        (signal.SIGINT, ["fit", "table.csv", "-o", "earlier.csv"]),
        (signal.SIGTERM, ["audit", "table.csv", "--json", "earlier.csv"]),
    ],
)
def test_an_interrupted_write_leaves_the_earlier_file(number, arguments):
    script = SIGNAL_BEFORE_RENAME.format(number=int(number))
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert (done.returncode, done.stderr) == (INTERRUPTED, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("arguments", [["audit", "table.csv"], [*APPLY, "-"]])
def test_a_full_standard_output(arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert b"No space left" in done.stderr
    assert b"Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["earlier.csv", "new.parquet", "new.xlsx"])
def test_a_disk_that_fills_up(name):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [*COMMAND, *APPLY, name],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, b"Traceback" in done.stderr) == (2, False), done.stderr
    assert name.encode() in done.stderr


needs_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


@pytest.fixture(scope="module")
def fitted_folder(tmp_path_factory):
    fitted_folder = tmp_path_factory.mktemp("exits")
    table = sample("binary", 300)[0].select(prob="p", outcome="y")
    table.write_parquet(fitted_folder / "t.parquet")
    howsure.fit(table, method="platt").save(fitted_folder / "r.json")
    return fitted_folder


def shell(line, fitted_folder):
    command = line.replace("howsure", f"{shlex.quote(sys.executable)} -m howsure")
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    settings = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": paths}
    return subprocess.run(
        command, shell=True, cwd=fitted_folder, capture_output=True, env=os.environ | settings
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
def test_a_stream_that_takes_less_than_all(line, fitted_folder):
    done = shell(line, fitted_folder)
    assert done.returncode == 2, done.stderr
    assert b"Traceback" not in done.stderr
    assert b"Wrote" not in done.stderr


def test_a_closed_standard_error_is_not_swapped_for_standard_output(fitted_folder):
    done = shell("howsure fit t.parquet -o - 2>&-", fitted_folder)
    assert (done.returncode, done.stdout) == (2, b"")


def test_an_argument_in_another_encoding(fitted_folder):
    assert run("audit", fitted_folder / "t.parquet", "--where \"prob = 'Z\udcfcrich'\"").code == 2


@pytest.mark.parametrize("place", ["run", "run_on_scheduler"])
@pytest.mark.parametrize(("version", "message"), [(None, "lacks"), ("0.0.1", "has howsure 0.0.1")])
def test_a_cluster_without_this_howsure(place, version, message, fitted_folder, monkeypatch):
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
    ran = run("audit", fitted_folder / "t.parquet", "--scheduler tcp://127.0.0.1:1")
    assert ran.code == 2
    assert message in ran.err
    assert f"Install howsure {howsure.__version__}" in ran.err
