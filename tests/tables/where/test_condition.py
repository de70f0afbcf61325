import datetime

import polars as pl
import pytest

import howsure
from howsure.errors import InputError
from howsure.tables.steps.column_types import Indicator, Number
from tests.commands import run
from tests.tables.samples import rows_of

TEXT = """\
id,n,result,split,date,rlz.C1,flag,zip,end
1,9,1,fit,2019-12-31,1,true,007,10
2,10,0.5,test,2020-01-01,0,false,7,9
3,100,0,test,2020-10-02,1,true,NA,100
4,,1,it's,2021-02-03,0,false,,2
"""
KEPT = {
    "n > 9": [2, 3],
    "n > '9'": [2, 3],
    "10 <= n": [2, 3],
    "N = 10.0": [2],
    "n = '10'": [2],
    "n > end": [2],
    "n between 9 and 10": [1, 2],
    "n not in (9, 10)": [3],
    "n / 4 = 2.25": [1],
    "abs(n - 10) < 2": [1, 2],
    "n is null": [4],
    "n > -1 and id != 1": [2, 3],
    "result != 0.5": [1, 3, 4],
    "split = 'test'": [2, 3],
    "split = 'it''s'": [4],
    "split in ('fit', 'select')": [1],
    "split like 't%' or upper(split) = 'FIT'": [1, 2, 3],
    "split > 'g'": [2, 3, 4],
    "date >= '2020-01-01'": [2, 3, 4],
    "date = '2020-01-01'": [2],
    "date in ('2020-01-01', '2021-02-03')": [2, 4],
    "date between '2020-01-01' and '2020-12-31 12:00'": [2, 3],
    "date > date '2020-06-01'": [3, 4],
    "year(date) = 2020": [2, 3],
    "cast(date as date) = '2020-10-02'": [3],
    "extract(month from date) = 10": [3],
    '"rlz.C1" = 1': [1, 3],
    "rlz.C1 = 1": [1, 3],
    "flag": [1, 3],
    "not flag and id > 2": [4],
    "flag = true": [1, 3],
    "flag is not true": [2, 4],
    "flag = 0": [2, 4],
    "zip = '007'": [1],
    "zip = 'NA'": [3],
    "n is distinct from 9": [2, 3, 4],
    "cast(n as int) % 2 = 1": [1],
    "case when id < 3 then n else 0 end > 9": [2],
}


def ids(data, where):
    return [int(row[0]) for row in rows_of(data, {"id": Number("id")}, where)]


@pytest.mark.parametrize("where", KEPT)
def test_text_and_typed_tables_keep_the_same_rows(where, save, either_way):
    typed = pl.read_csv(TEXT.encode(), try_parse_dates=True)
    assert ids(save(TEXT), where) == KEPT[where]
    assert ids(typed, where) == KEPT[where]


def test_cells_are_compared_by_meaning(save, either_way):
    name = save("id;p;day;ok\n1;0,5;31.12.2019;yes\n2;10%;02.01.2020;no\n3;NA;01.02.2020;no\n")
    assert ids(name, "p = 0.1") == [2]
    assert ids(name, "p is null") == [3]
    assert ids(name, "day > '2020-01-15'") == [3]
    assert ids(name, "ok") == ids(name, "ok = 'yes'") == [1]
    assert ids({"id": [1, 2], "p": pl.Series([0.1, 0.2], dtype=pl.Float32)}, "p = 0.1") == [1]


def test_rows_left_out_are_not_validated(save, either_way):
    assert rows_of(save(TEXT), {"y": Indicator("result")}, "result != 0.5") == [(1,), (0,), (1,)]
    assert ids(save("id,s\nunknown,a\n2,b\n"), "s = 'b'") == [2]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("id > 9", "No row of a.csv meets"),
        ("splt = 'a'", "Did you mean 'split'"),
        ("split = test", "single quotes"),
        ("split > 1", "'fit'.* line.* not a number"),
        ("n > 'many'", "compared with numbers"),
        ("date > '01/02/2020'", "compared with times"),
        ("date > 2020-01-01", "not a number"),
        ("n > avg(n)", "'avg' is not among"),
        ("row_number() over (order by n) = 1", "not among"),
        ("id in (select id from read_csv('a.csv'))", "SELECT looks beyond the row"),
        ("id in (from 'a.csv')", "FROM looks beyond the row"),
        ("n + 1", "not true or false"),
        ("id = " + "9" * 40, "only in single quotes"),
        ("n = 1; drop", "out of place"),
        ("n > 1 id", "Cannot use"),
        ("n > 1 -- and id = 3", "Cannot use"),
        ("n >", "Cannot use"),
        ("split = 'open", "out of place"),
        ("1 = 1", "names no column"),
        pytest.param("(" * 5000 + "n" + ")" * 5000, "too long", id="deep"),
    ],
)
def test_refusals(where, message, save):
    with pytest.raises(InputError, match=message):
        ids(save(TEXT), where)


def test_stray_text_never_turns_numbers_into_text(save, either_way):
    name = save("id,a,b\n1,9,10\n2,10,9\n3,n.d.,1\n")
    for where in ("a > b", "a > 9", "a > '9'"):
        with pytest.raises(InputError, match=r"'n\.d\.' on line 4"):
            ids(name, where)


def test_a_list_may_hold_thousands_of_values_of_either_sign(save):
    values = ", ".join(map(str, range(-10_000, 10)))
    assert ids(save(TEXT), f"n in ({values})") == [1]
    with pytest.raises(InputError, match="lists may hold about 100,000 values"):
        ids(save(TEXT), f"n in ({'1, ' * 100_000}1)")


BIG = 2**53


SMALL = pl.DataFrame(
    {
        "code": ["007", "7", "7", None],
        "shop": [1, 2, 2, -3],
        "id": [BIG, BIG + 1, BIG + 1, 5],
        "version": ["1.0", "1.5", "2.0", "x"],
        "day": [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)],
        "prob": [0.2, 0.5, 0.8, 0.4],
        "outcome": [0, 1, 1, 0],
    }
)


def saved(frame, folder, form):
    getattr(frame, f"write_{form}")(path := folder / f"t.{form}")
    return path


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("coalesce(code, '') != '007'", 3),
        ("cast(shop as text) != '1'", 3),
        ("concat(code, shop) != '0071'", 3),
        (f"id > {BIG}", 2),
        (f"id in ({BIG + 1}, 5)", 3),
        ("id % 2 = 0", 1),
        ("shop % 2 = -1", 1),
        ("shop * 3002399751580331 % 2 = 1", 1),
        ("round(prob) = 1", 2),
        ("log10(shop * 500) = 3", 2),
        ("1 / (shop - 1) > 0", 2),
        ("version like '1.%'", 2),
        ("version ilike 'X' or version like '1!%' escape '!'", 1),
        ("cast(substr(day, 9) as integer) > 1", 3),
        ("extract(dow from day) = 1", 1),
    ],
)
def test_rows_kept(where, rows, form, tmp_path):
    assert howsure.audit(saved(SMALL, tmp_path, form), where=where).results[0].rows == rows


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("code > '10'", "digits as text"),
        ("least(code, '10') = '7'", "digits as text"),
        ("code = ''", "is null"),
        ("0 < prob < 0.5", "out of place"),
        ("day != '01/02/2024'", "compared with times"),
        ("shop != '2024-01-01'", "not a time"),
        ("upper(version) = 1", "mixes numbers with text"),
        ("coalesce(id, 0.5) > 1", "mixes fractions"),
        ("round(prob, shop) = 1", "whole number"),
        ("abs(prob, 1) = 1", "takes 1 argument"),
        ("regexp_like(version, '(')", "Cannot use"),
    ],
)
def test_what_is_in_doubt_is_refused(where, message, tmp_path):
    ran = run("audit", saved(SMALL, tmp_path, "csv"), f'--where "{where}"')
    assert (ran.code, message in ran.err) == (2, True), ran.err


def test_stored_empty_text_is_not_null():
    frame = SMALL.with_columns(note=pl.Series(["", "", "a", None]))
    assert howsure.audit(frame, where="note != 'a'").results[0].rows == 2
