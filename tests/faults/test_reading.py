"""Files that were once read wrongly, or not at all: folders, text and times."""

import csv
import datetime
import gzip
import io
import json
import os
import random
from pathlib import Path

import polars as pl
import pytest

from howsure.common import limits
from tests.commands import run, run_json

TWO = {"prob": [0.25, 0.75], "outcome": [0, 1]}


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, content=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        pl.DataFrame(TWO).write_parquet(name)
    else:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.fixture
def copied():
    """Runs `apply`, and gives the rows that it wrote and its notices."""
    put("past.txt", "prob,outcome\n" + "0.3,0\n0.3,1\n0.7,1\n0.7,0\n0.7,1\n" * 20)
    assert run("fit past.txt --method platt -o repair.txt").code == 0

    def apply(*arguments):
        ran = run("apply repair.txt", *arguments, "-o out.csv")
        assert ran.code == 0, ran.err
        with open("out.csv", encoding="utf-8", newline="") as written:
            return list(csv.DictReader(written)), " ".join(ran.err.split())

    return apply


def refusal(*arguments):
    ran = run(*arguments)
    assert ran.code == 2, ran.out
    return " ".join(ran.err.split())


@pytest.mark.parametrize("path", ["t", "'t/*'", "'t/**'", "'t/**/*'"])
def test_every_parquet_file_is_read_whatever_its_name(path, copied):
    for name in ("a.parquet", "000001_0", "b.parquet.gzip", "_c.parquet", "sub/d.PQ"):
        put(f"t/{name}")
    put("t/e.parquet.gz", gzip.compress(Path("t/a.parquet").read_bytes()))
    put("elsewhere/f.parquet")
    os.symlink("../elsewhere", "t/link")
    put("t/_metadata")
    put("t/_SUCCESS", "")
    put("t/.a.parquet.crc", b"crc\0")
    rows, notices = copied(path)
    assert len(rows) == 14
    assert "not read" not in notices


def test_what_a_folder_leaves_out_is_named(copied):
    for name in ("a.parquet", "_temporary/0/b.parquet", ".c.parquet"):
        put(f"t/{name}")
    put("t/more.csv", "prob,outcome\n0.5,1\n")
    put("t/README", "About")
    rows, notices = copied("t")
    assert len(rows) == 2
    assert all(name in notices for name in ("_temporary", ".c.parquet", "more.csv", "README"))
    rows, notices = copied("'t/**/*.parquet'")
    assert len(rows) == 2
    assert "_temporary" in notices
    assert len(copied("t/_temporary")[0]) == len(copied("'t/_temporary/*/*'")[0]) == 2


@pytest.mark.parametrize("path", ["t", "'t/**/*.parquet'"])
def test_links_count_no_file_twice(path, copied):
    put("t/_day=1/a.parquet")
    for link, target in {"Latest": "_day=1", "one": ".", "two": ".", "_day=1/up": ".."}.items():
        os.symlink(target, f"t/{link}")
    rows, notices = copied(path)
    assert [row["_day"] for row in rows] == ["1", "1"]
    assert "Latest" in notices


def test_a_broken_link_is_refused():
    put("t/a.parquet")
    os.symlink("../unmounted", "t/more")
    assert "t/more is a link to nothing" in refusal("audit t")


@pytest.mark.parametrize("path", ["lake", "lake/t", "lake/t/data", "'lake/t/data/*.parquet'"])
@pytest.mark.parametrize(
    ("log", "form"),
    [
        ("metadata/00001-ab.metadata.json", "Iceberg"),
        ("metadata/v2.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_delta_log/0.json", "Delta"),
    ],
)
def test_a_table_with_a_log_is_refused(path, log, form):
    put("lake/t/data/a.parquet")
    put(f"lake/t/{log}", "{}")
    assert f"{form} table" in refusal("audit", path)


def test_cells_pass_through_unchanged(copied):
    chance = random.Random(1)
    pieces = ["a", " ", ",", '"', "\n", "\r\n", ', "', '" ,']
    notes = ["x" + "".join(chance.choices(pieces, k=8)) for _ in range(400)]
    text = io.StringIO()
    csv.writer(text).writerows([["prob", "one", "two"], *([0.5, n, n[::-1]] for n in notes)])
    rows, _ = copied(put("a.csv", text.getvalue()))
    assert [(row["one"], row["two"]) for row in rows] == [(note, note[::-1]) for note in notes]


@pytest.mark.parametrize("indent", [None, 2])
def test_records_inside_an_object(indent, copied):
    records = pl.DataFrame(TWO).to_dicts()
    put("a.json", json.dumps({"count": 2, "tags": ["a"], "data": records}, indent=indent))
    assert [row["prob"] for row in copied("a.json")[0]] == ["0.25", "0.75"]
    put("a.json", json.dumps({"old": records, "new": records}, indent=indent))
    assert "holds one object" in refusal("audit a.json")


def log(days, name="log.csv"):
    chance = random.Random(2)
    table = pl.DataFrame({"date": days, "outcome": [chance.randint(0, 1) for _ in days]})
    table = table.with_columns(prob=0.5)
    table.write_parquet(name) if name.endswith("parquet") else table.write_csv(name)
    return name


DAYS = [datetime.date(2023, 1, 1) + datetime.timedelta(day) for day in range(365)]


def watched(name, options=""):
    ran = run(f"monitor {name} --reference {name} --every 1w {options}")
    assert ran.code == 0, ran.err
    return ran.out.replace(name, "").split()


@pytest.mark.parametrize(
    "form",
    [
        *("%G-W%V-%u", "%GW%V%u", "%Y-%j", "%Y%jT0000", "%Y%m%dT0000Z", "%Y%m%dT0130+0130"),
        *("%Y-%m-%dT00Z", "%Y%m%d", "%Y%m%d.0", "%Y%m%d000000", "%m/%d/%y"),
    ],
)
def test_spellings_of_a_date(form):
    assert watched(log([day.strftime(form) for day in DAYS])) == watched(log(DAYS))


def test_whole_numbers_are_dates_only_if_all_of_them_are():
    numbers = [int(day.strftime("%Y%m%d")) for day in DAYS]
    assert watched(log(numbers, "log.parquet")) == watched(log(DAYS, "log.parquet"))
    for name in ("log.csv", "log.parquet"):
        log(list(range(20230101, 20230301)), name)
        assert "the rows have no dates" in refusal(f"monitor {name} --reference {name} --every 1w")
        assert run_json(f"monitor {name} --reference {name} --every 7")


@pytest.mark.parametrize(
    ("form", "order"),
    [("%y/%m/%d", "year-first"), ("%y.%m.%d", "year-first"), ("%d/%m/%y", "day-first")],
)
def test_a_year_that_may_come_first_is_asked_about(form, order):
    expected = watched(log(DAYS))
    name = log([day.strftime(form) for day in DAYS])
    assert f"--dates {order}" in refusal("monitor --every 1w", name, "--reference", name)
    assert watched(name, f"--dates {order}") == expected


@pytest.mark.parametrize("form", ["{0:%y}/{0.month}/{0.day}", "{0.day}.{0.month}.{0:%y}"])
def test_a_single_digit_is_no_year(form):
    assert watched(log([form.format(day) for day in DAYS])) == watched(log(DAYS))


@pytest.mark.parametrize("text", ["2023-W54-1", "2023-366", "20230101T2500"])
def test_times_that_do_not_exist(text):
    assert "not a time" in refusal("audit --time date", log([text]))


def test_gzip_is_not_limited_as_a_workbook_is(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_WORKBOOK_BYTES", 2**20)
    # Members are read one after another, so one small one can be repeated.
    rows = gzip.compress((b"0.5,1," + b"x" * 2**13 + b"\n") * 2**7)
    put("a.csv.gz", gzip.compress(b"prob,outcome,note\n") + rows * 3)
    assert f"{3 * 2**7:,}" in run("audit a.csv.gz").out
