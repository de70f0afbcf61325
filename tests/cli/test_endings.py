"""A closed pipe, Ctrl-C and an unwritable output end cleanly, and leave no partial file."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import howsure
from howsure.cli.output import INTERRUPTED, PIPE_CLOSED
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
