import gzip
import os
import random
from pathlib import Path

import polars as pl
import pytest

from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.opening import open_table
from howsure.tables.source import ReadOptions
from howsure.tables.steps.column_types import Label, Number
from tests.tables.formats.test_registry import FORMS, LINES, TYPED, written
from tests.tables.samples import CLEAN, ROWS, WANTED, put, refusal, rows_of


def test_several_files_of_several_forms(save, either_way):
    turned = TYPED.select(reversed(TYPED.columns)).rename(str.upper)
    names = [save(CLEAN), save(written("parquet", turned), "b.parquet"), save(LINES, "c.jsonl")]
    table = open_table(names)
    assert rows_of(table) == ROWS * 3
    numbers = table.read(WANTED).collect()[ROW]
    assert numbers.is_sorted()
    assert table.locate(numbers.gather([0, 2, 4, 11])) == (
        "lines 2 and 4 of a.csv, row 1 of b.parquet and line 4 of c.jsonl"
    )
    assert table.extend({}, lambda typed: pl.DataFrame()).collect().shape == (12, 5)


def test_a_glob_is_in_natural_order(save):
    for number in (10, 2, 1):
        save(f"n\n{number}\n", f"day{number}.csv")
    save("n\n", "day0.csv")
    assert rows_of("day*.csv", {"n": Number("n")}) == [(1,), (2,), (10,)]
    assert open_table("day*.csv").paths == ("day*.csv",)


def test_a_partitioned_folder(save, either_way):
    pl.DataFrame({"g": ["a b", "a b", "c"], "n": [1, 2, 3]}).write_parquet("log", partition_by="g")
    os.mkdir("log/g=d")
    pl.DataFrame({"n": [4.5]}).write_parquet("log/g=d/0.parquet")
    save("", "log/_SUCCESS")
    wanted = {"g": Label("g"), "n": Number("n")}
    assert rows_of("log", wanted) == [("a b", 1), ("a b", 2), ("c", 3), ("d", 4.5)]
    assert rows_of("log/g=d", {"n": Number("n")}) == [(4.5,)]
    assert rows_of("log/*d/*.parquet", {"g": Label("g")}) == [("d",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMS["parquet"][:-20], "as Parquet"),
        (FORMS["xlsx"][:-200], "as a workbook"),
        (FORMS["json lines, gzipped"][:-20], "as gzip"),
        (b"\xd0\xcf\x11\xe0\0\0", "old or password-protected Excel"),
        (LINES + "{broken\n", "Line 5 of a.csv is not valid JSON"),
        (LINES + "3\n", "no record at line 5"),
        ("# saved today\n" + LINES, "Line 1 of a.csv is not valid JSON"),
        (LINES + '{"prob": 1, "prob": 0}\n', "named 'prob' in line 5"),
        ('{"prob": {"0": 0.5}, "y": {"0": 1}}', "orient='records'"),
        ("[" * 100_000, "as JSON"),
    ],
    ids=range(10),
)
def test_damaged_files(content, message, save):
    with pytest.raises(InputError, match=message):
        rows_of(save(content))


def test_refused_paths(save):
    save(CLEAN)
    for data, message in [
        ("absent.csv", "no file 'absent.csv'"),
        (["a.csv", "*.csv"], "given twice"),
        (".", "no Parquet file"),
        (["a.csv", save("prob,other\n1,2\n", "b.txt")], "same columns"),
        (3.5, "Cannot read a table"),
        ([], "Cannot read a table"),
    ]:
        with pytest.raises(InputError, match=message):
            open_table(data)


def test_a_wrong_name_gets_the_nearest():
    table = open_table({"Prob ": [1], "outcome": [1], "a": [1], "A": [2]})
    assert (table.find(" prob"), table.find("A")) == ("Prob ", "A")
    with pytest.raises(InputError, match="Did you mean 'outcome'"):
        table.find("outcom")
    with pytest.raises(InputError, match="could be column 'a' and 'A'"):
        table.find("a ")


@pytest.mark.parametrize("option", ["decimal", "dates", "encoding", "separator"])
def test_a_wrong_option(option):
    with pytest.raises(InputError, match=f"{option}="):
        ReadOptions(**{option: "other"})


def test_packed_files_do_not_run_into_each_other(save, either_way):
    packed = gzip.compress(CLEAN.rstrip().encode("utf-16"))
    assert rows_of([save(packed, "a.gz"), save(packed, "b.gz")]) == ROWS * 2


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


def log(days, name="log.csv"):
    chance = random.Random(2)
    table = pl.DataFrame({"date": days, "outcome": [chance.randint(0, 1) for _ in days]})
    table = table.with_columns(prob=0.5)
    table.write_parquet(name) if name.endswith("parquet") else table.write_csv(name)
    return name
