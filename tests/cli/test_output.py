"""No output replaces an input, however the input was named."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

import howsure
from howsure.cli.main import main
from tests.commands import run
from tests.samples import sample

TABLE, _ = sample("binary", 60)
TABLE = TABLE.select(prob="p", outcome="y")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def untouched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("logs/a/b")
    for name in ("t.csv", "past.csv", "logs/a/b/deep.csv"):
        TABLE.write_csv(name)
    TABLE.write_parquet("logs/part.parquet")
    os.symlink("t.csv", "soft.csv")
    os.link("t.csv", "hard.csv")
    howsure.fit(TABLE, method="platt").save("repair.csv")
    before = contents()
    yield
    assert contents() == before


COMMANDS = [
    "audit {} --json {}",
    "audit {} --html {}",
    "audit past.csv --reference {} --json {}",
    "fit {} -o {}",
    "fit {} -o new.json --html {}",
    "apply repair.csv {} -o {}",
    "monitor {} --reference past.csv --every 10 --json {}",
    "monitor past.csv --reference {} --every 10 --html {}",
]


@pytest.mark.parametrize(
    ("given", "output"),
    [
        ("'logs/**/*.csv'", "logs/a/b/deep.csv"),
        ("logs/a/..", "logs/part.parquet"),
        ("'~/t.csv'", "t.csv"),
        ("soft.csv", "t.csv"),
        ("t.csv", "soft.csv"),
        ("t.csv", "hard.csv"),
        ("-", "t.csv"),
        ("/dev/fd/{}", "t.csv"),
    ],
)
def test_an_input_by_any_name(given, output, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    with open("t.csv") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        for command in COMMANDS:
            ran = run(command.format(given.format(redirected.fileno()), output))
            assert (ran.code, "would be overwritten" in ran.err) == (2, True), (command, ran.err)


def test_python_results_are_not_saved_over_their_tables():
    with pytest.warns(howsure.HowsureWarning, match=r"not read.*deep\.csv"):
        repair = howsure.fit("logs", method="platt")
    report = howsure.audit("t.csv", reference="past.csv")
    watch = howsure.monitor("t.csv", reference="past.csv", every=10)
    for save, path in [
        *((save, "logs/part.parquet") for save in (repair.save, repair.to_html)),
        *(
            (result.to_html, path)
            for result in (report, watch)
            for path in ("soft.csv", "past.csv")
        ),
    ]:
        with pytest.raises(howsure.InputError, match="would be overwritten"):
            save(path)


def test_the_repair_is_an_input():
    assert "would be overwritten" in run("apply repair.csv t.csv -o repair.csv").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit t.csv", "is an input"),
        ("apply repair.csv soft.csv -o -", "is an input"),
        ("audit past.csv --json t.csv", "same file"),
    ],
)
def test_standard_output_appended_to_a_file_in_use(command, message, capsys):
    with open("t.csv", "a") as appended, contextlib.redirect_stdout(appended):
        assert main(command.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit t.csv -o absent/r.json", "Cannot write absent/r.json"),
        ("fit t.csv -o r.json --html absent/r.html", "Cannot write absent/r.html"),
        ("fit t.csv -o r.json --html ./r.json", "same file"),
        ("audit t.csv --json logs", "not a file"),
        ("audit t.csv --json new/", "not a file"),
        ("audit t.csv --json ''", "not a file"),
        ("audit t.csv --json t.csv/r.json", "Cannot write"),
        ("audit t.csv --html -", "saved to a file"),
        ("apply repair.csv t.csv -o new.doc", "End it with .csv"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_before_the_work(command, message):
    # Reading the table would end in a refusal of its own.
    ran = run(command, "--separator x")
    assert (ran.code, message in ran.err) == (2, True), ran.err
