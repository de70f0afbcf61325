import json
import os
import shlex
import subprocess
import sys

import polars as pl
import pytest
import xlsxwriter

import howsure
from howsure.cli.output import INTERNAL_ERROR
from howsure.render.lines import width_of
from tests.commands import run, run_json
from tests.samples import REPAIRABLE, ROLES, flags, sample

COMMAND = [sys.executable, "-m", "howsure"]


@pytest.fixture
def saved(tmp_path):
    def save(kind="binary", name="table.csv", **options):
        table, roles = sample(kind, **options)
        table.write_csv(tmp_path / name)
        return tmp_path / name, flags(roles)

    return save


@pytest.mark.parametrize(
    ("rows", "sureness", "code", "word"),
    [(9000, 1, 0, "PASS"), (2000, 3, 1, "FAIL"), (50, 1, 3, "UNSURE")],
)
def test_the_gate(saved, rows, sureness, code, word):
    path, _ = saved(rows=rows, sureness=sureness)
    gated, plain = run("audit", path, "--gate"), run("audit", path)
    assert (gated.code, plain.code, plain.err) == (code, 0, "")
    assert plain.out.splitlines()[0] == f"{word}  Roles: --outcome y --prob p"


@pytest.mark.parametrize("kind", ROLES)
def test_every_source_gives_the_same_json(kind, saved, tmp_path):
    path, roles = saved(kind)
    table, keywords = sample(kind)
    table.write_parquet(tmp_path / "table.parquet")
    expected = run_json("audit", path, roles)["results"][0]["metrics"]
    assert run_json("audit", tmp_path / "table.parquet", roles)["results"][0]["metrics"] == expected
    for frame in (table, table.to_pandas()):
        assert howsure.audit(frame, **keywords).to_dict()["results"][0]["metrics"] == expected


def test_json_goes_to_a_file_beside_the_text(saved, tmp_path):
    ran = run("audit", saved()[0], "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["format"], report["kind"]) == (1, "binary")
    assert ran.out.startswith(report["verdict"].upper())


def test_an_input_is_never_overwritten(saved):
    path, _ = saved()
    before = path.read_bytes()
    assert run("audit", path, "--json", path).code == 2
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", REPAIRABLE)
def test_the_remedy_is_a_command_that_runs(kind, saved, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    path, roles = saved(kind, "my table.csv", rows=2000, sureness=3)
    remedy = run_json("audit", path, roles)["results"][0]["findings"][0]["remedy"]
    command = remedy[remedy.index("howsure fit") :]
    printed = run("audit", path, roles).out.replace("\\\n", "")
    assert shlex.split(printed[printed.index("howsure fit") :].split("\n")[0]) == shlex.split(
        command
    )
    assert run(command.removeprefix("howsure")).code == 0
    assert (tmp_path / "repair.json").exists()


def test_the_remedy_keeps_the_sheet_and_not_that_of_the_reference(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for name in ("live", "past"):
            sample("binary", sureness=3)[0].write_excel(book, name)
    path = tmp_path / "book.xlsx"
    report = run_json("audit", path, "--sheet live --reference-sheet past --reference", path)
    assert report["results"][0]["findings"][0]["remedy"].endswith("--sheet live -o repair.json")


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        (None, "", "table.csv"),
        ("y,p\n", "", "no rows"),
        ("y,p\n1,0.5\n", "--prob q", "no column 'q'"),
        ("y,p\n1,0.5\n0,85\n", "", "'p' holds 85 in line 3"),
        ("y,p\n0.5,0.5\n", "", "line 2"),
        ("y,mean,sd\n1,1,-2\n", "", "'sd' holds -2 in line 2"),
        ("y,p\n1,0.5\n", "--where 'y = 0'", "No row"),
        ("y,p\n1,0.5\n", "--tolerance much", "--tolerance"),
        ("y,p\n1,0.5\n", "--json no/such/folder.json", "Cannot write"),
        ("y,p\n1,0.5\n", "--nonsense", "--nonsense"),
    ],
)
def test_bad_input(tmp_path, text, more, message):
    if text:
        (tmp_path / "table.csv").write_text(text)
    ran = run("audit", tmp_path / "table.csv", more)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


def test_odd_names_stay_text_within_80_columns(tmp_path):
    names = ["<script>alert(1)</script>", "[bold]", "\x1b[2J\x1b]0;x\x07", "東京" * 30, "x" * 200]
    table, _ = sample("binary", 1000, sureness=3)
    runs = pl.concat(table.with_row_index("case").with_columns(model=pl.lit(n)) for n in names)
    runs.with_columns((pl.col("case") % 2).alias("\x1b[1m")).write_parquet(tmp_path / "t.parquet")
    ran = run("audit", tmp_path / "t.parquet", "--by \x1b[1m")
    assert "\x1b" not in ran.out
    assert all(text in ran.out for text in (names[0], "[bold]", "\\x1b[2J", "東京"))
    assert max(width_of(line) for line in ran.out.splitlines() if str(tmp_path) not in line) <= 80


def test_an_internal_error_has_its_own_code(saved, monkeypatch):
    monkeypatch.delenv("HOWSURE_DEBUG", raising=False)
    monkeypatch.setattr("howsure.api.audit.audit", lambda *_, **__: 1 / 0)
    ran = run("audit", saved()[0], "--gate")
    assert (ran.code, "Traceback" in ran.err) == (INTERNAL_ERROR, False)


def test_standard_input(saved):
    done = subprocess.run(
        [*COMMAND, "audit", "-"], input=saved()[0].read_bytes(), capture_output=True
    )
    assert b"600 rows" in done.stdout


def test_help_and_import_load_nothing_heavy():
    code = (
        "import sys; from howsure.cli.main import main; main(['-h']); main(['audit', '--help']);"
        "sys.exit(bool({'numpy', 'polars', 'scipy', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "--outcome" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("given", "threads"),
    [({}, "1"), ({"OPENBLAS_NUM_THREADS": "2"}, "2"), ({"OMP_NUM_THREADS": "2"}, "None")],
)
def test_the_command_starts_lean_and_keeps_the_users_threads(tmp_path, given, threads):
    (tmp_path / "t.csv").write_text("outcome,mean,sd,place\n1,0,1,Zürich\n0,1,1,Bern\n", "utf-8")
    code = (
        "import atexit, gc, os, sys; from howsure.cli.main import run;"
        "spare = {'chardet', 'rich', 'howsure.cli.fit', 'numpy.f2py.rules'};"
        "atexit.register(lambda: print(os.getenv('OPENBLAS_NUM_THREADS'), gc.isenabled(),"
        " spare & set(sys.modules), sys.modules['numpy'].testing.assert_equal(1, 1))); run()"
    )
    others = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", code, "audit", tmp_path / "t.csv"]
    ran = subprocess.run(command, env=others | given, capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines()[-1] == f"{threads} True set() None"
