"""`howsure monitor`, and `howsure apply --adapt`."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import howsure
from tests.commands import run, run_json
from tests.monitoring.logs import REFERENCE, ROLES, log, watch

LOG = log([1] * 30 + [1.6] * 10, rows=100)
FLAGS = "--lower lower --upper upper --level 0.9 --reference past.csv --every 1d"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in (("log.csv", LOG), ("past.csv", REFERENCE)):
        frame.select("date", "site", "y", "lower", "upper").write_csv(name)


@pytest.mark.parametrize(
    ("more", "code", "word"),
    [
        ("", 1, "ALARM"),
        ("--as-of 2024-01-25", 0, "NO ALARM"),
        ("--delay 1y --as-of 2024-02-09", 3, "UNSURE"),
    ],
)
def test_the_gate(more, code, word):
    ran = run("monitor log.csv", FLAGS, more, "--gate")
    assert (ran.code, ran.err) == (code, "")
    assert ran.out.startswith(word)
    assert run("monitor log.csv", FLAGS, more).code == 0


def test_json_is_that_of_python_and_files_are_written_before_the_gate(tmp_path):
    report = run_json("monitor log.csv", FLAGS, "--by site")
    assert report == watch(LOG, by="site").to_dict()
    assert (report["alarm"]["since"], report["alarm"]["end"]) == ("2024-01-31T00:00:00", None)
    more = "--by site --json a.json --html a.html --as-of 2024-02-09 --gate"
    assert run("monitor log.csv", FLAGS, more).code == 1
    assert json.loads((tmp_path / "a.json").read_text()) == report
    assert "<svg" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [("--every daily", "--every"), ("--html past.csv", "overwritten"), ("--as-of x", "--as-of")],
)
def test_bad_input(more, message):
    ran = run("monitor log.csv", FLAGS, more)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


def test_apply_adapts_as_python_does():
    earlier = REFERENCE.with_columns(pl.col("date").dt.offset_by("-1y"))
    repair = howsure.fit(earlier, **ROLES["interval"])
    repair.save("repair.json")
    ran = run("apply repair.json log.csv -o out.csv --adapt --delay 1d")
    assert (ran.code, ran.err) == (0, "")
    expected = repair.apply(LOG, adapt=True, delay="1d")
    assert_frame_equal(*(f.select("^y_.*$") for f in (pl.read_csv("out.csv"), expected)))
    for flags in ("--adapt", "--delay 1d", "--adapt --delay 1y"):
        assert run("apply repair.json log.csv -o none.csv", flags).code == 2
