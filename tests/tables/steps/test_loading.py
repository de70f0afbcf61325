"""Small files are read together, and each still as it would be alone."""

import io

import polars as pl
import pytest

import howsure
from howsure.errors import HowsureWarning, InputError
from howsure.tables.batches import ROW
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Label, Number
from tests.samples import assert_same, sample
from tests.tables.samples import rows_of

X = {"x": Number("x")}


def parquet(table):
    pl.DataFrame(table).write_parquet(file := io.BytesIO())
    return file.getvalue()


def saved(save, *contents):
    return [save(content, f"{at}.dat") for at, content in enumerate(contents)]


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, parquet])
def test_many_files_make_one_batch_and_the_audit_of_one_file(save, write):
    table, roles = sample("normal")
    names = saved(save, *map(write, table.iter_slices(20)))
    assert len(list(open_table(names).read({"y": Number("y")}))) == 1
    assert_same(howsure.audit(names, **roles), howsure.audit(table, **roles), 0)


def test_each_file_keeps_its_decimal_mark(save, either_way):
    comma, point = "x;k\n1.234;a\n0,5;b\n", "x;k\n1.234;a\n0.5;b\n"
    names = saved(save, comma, point, point, comma)
    assert [x for (x,) in rows_of(names, X)] == [1234, 0.5, 1.234, 0.5, 1.234, 0.5, 1234, 0.5]
    assert rows_of(names, X, "x > 2") == [(1234,), (1234,)]
    with pytest.raises(InputError, match=r"line 2 of open.csv: the mark may be"):
        rows_of([*names, save("x;k\n1.234;a\n", "open.csv")], X)


def test_each_file_keeps_its_encoding(save):
    text = "k,x\nZürich,1\nSão Tomé,2\n"
    names = saved(save, text, text.encode("cp1252"), text.encode("utf-16"), text)
    with pytest.warns(HowsureWarning, match="1.dat is not Unicode"):
        assert rows_of(names, {"k": Label("k")}) == [("Zürich",), ("São Tomé",)] * 4


def test_rows_keep_their_files_and_lines(save, either_way):
    texts = ["1,a\n", "2,a", "", "\n3,a\n", '4,"a\nb"\n5,a\r\n', "6,a\n\n"]
    typed = [parquet({"x": x, "k": "a"}) for x in ([7], [8, 9], [10.5])]
    empty = parquet(pl.DataFrame({"x": [0], "k": "a"}).clear())
    table = open_table(saved(save, *("x,k\n" + text for text in texts), empty, *typed))
    loaded = table.read(X).collect()
    assert loaded["x"].to_list() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 10.5]
    assert table.locate(loaded[ROW]) == (
        "line 2 of 0.dat, line 2 of 1.dat, line 3 of 3.dat, lines 2 and 4 of 4.dat, line 2 of "
        "5.dat, row 1 of 7.dat, rows 1 and 2 of 8.dat and row 1 of 9.dat"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1,a\noops,b\n", "'oops' on line 3 of 2.dat"),
        ("1,a\n2\n", "line 3 of 2.dat has 1 cell"),
        ("1,a\nx,k\n", "Line 3 of 2.dat, 'x,k', repeats"),
        ("---,---\n1,a\n", "Line 2 of 2.dat, '---,---', is a rule"),
        ("1,a\n2,a\nTotal,b\n", "line 4 of 2.dat, is labelled as a total"),
    ],
)
def test_a_refusal_names_the_file_at_fault(save, body, message):
    good = "x,k\n1,a\n"
    with pytest.raises(InputError, match=message):
        rows_of(saved(save, good, good, "x,k\n" + body, good), X)


def test_a_damaged_parquet_file_among_others_is_named(save):
    good = parquet({"x": range(100)})
    with pytest.raises(InputError, match=r"Cannot read 1.dat as Parquet"):
        rows_of(saved(save, good, good[:4] + b"\xff" * 30 + good[34:], good), X)
