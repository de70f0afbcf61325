import csv
import gzip
import io
import random

import pytest

from howsure.common import limits
from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Label, Number
from tests.tables.samples import CLEAN, ROWS, WANTED, force_streaming, put, rows_of

HEADER, *BODY = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_cell(change, separator=",", text=CLEAN):
    lines = (map(change, line.split(",")) for line in text.splitlines())
    return "".join(separator.join(cells) + "\n" for cells in lines)


def indexed(header, separator=","):
    lines = [header, *(f"{number},{line}" for number, line in enumerate(BODY, 1))]
    return "\n".join(lines).replace(",", separator)


FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le without a bom": CLEAN.encode("utf-16-le"),
    "utf-16-be without a bom": CLEAN.encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of cp1252": gzip.compress(CLEAN.encode("cp1252")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "decimal commas, titled": "Prognosen, Mai\n\n" + GERMAN,
    "quoted decimal commas": each_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "all quoted": each_cell(lambda cell: f'"{cell}"'),
    "all quoted, bom, crlf": each_cell(lambda c: f'"{c}"')
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "spaces": each_cell(lambda cell: f" {cell}\u00a0 "),
    "spaces around quotes": each_cell(lambda cell: f' "{cell}" '),
    "spellings": CLEAN.replace("0.31", ".31").replace("0.001", "1e-3").replace("0.85", "85%"),
    "unicode minus": CLEAN.replace("-1.5", "−1.5"),
    "thousands": CLEAN.replace("2000", '"2,000"'),
    "thousands, german": GERMAN.replace("2000", "2.000"),
    "title": "Forecasts\n" + CLEAN,
    "title with a comma": "Forecasts, 2024\n\n" + CLEAN,
    "padded titles": "Forecasts,,,,\nSaved,2024-05-01,,,\n,,,,\n" + CLEAN,
    "title with a lone quote": 'Rain over 5"\n' + CLEAN,
    "long preamble": "".join(f"# note {number}\n" for number in range(30)) + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "blank rows above": "\n\n" + CLEAN,
    "blank rows between": CLEAN.replace("\n", "\n\n"),
    "empty cells between": CLEAN.replace("\n", "\n,,,,\n"),
    "blank rows after": CLEAN + "\n \n" + ",,,,\n" * 300,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators on rows": HEADER + "\n" + ",\n".join(BODY) + ",\n",
    "trailing separator on the header": CLEAN.replace("\n", ",\n", 1),
    "leading separators": "".join(f",,{line}\n" for line in CLEAN.splitlines()),
    "index": indexed("," + HEADER),
    "row names from R": indexed(HEADER, "\t"),
    "upper-case names": CLEAN.replace(HEADER, HEADER.upper()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.filterwarnings("ignore:a.csv is not Unicode")
def test_a_form_reads_as_the_clean_file(form, save, either_way):
    assert rows_of(save(FORMS[form])) == ROWS


@pytest.mark.parametrize("text", ["p\n0,5\n0,25\n", "p\n0.5\n0.25", "Title\n\np\n0.5\n0.25\n"])
def test_one_column(text, save, either_way):
    assert rows_of(save(text), {"p": Number("p")}) == [(0.5,), (0.25,)]


@pytest.mark.parametrize(
    "text",
    [
        "p;y\n0,5;1\n0,25;0\n",
        "Rain, daily\np,y\n0.5,1\n0.25,0\n",
        "Rain\np,y\n0.5,1\n0.25,0\n",
        ",p\n0,0.5\n1,0.25\n",
        "p,tags\n0.5,a;b|c\n0.25,d;e|f\n",
        "p,y,a,b,c,d,e\n0.5,,,,,,\n0.25,,,,,,\n",
        "0,1,p\n3,4,0.5\n5,6,0.25\n",
    ],
)
def test_narrow_and_sparse_tables(text, save):
    assert rows_of(save(text), {"p": Number("p")}) == [(0.5,), (0.25,)]


def test_a_late_first_decimal_is_exact(save, monkeypatch):
    name = save("x,y\n" + "1,0\n" * 100_000 + "0.7,1\n")
    assert rows_of(name, {"x": Number("x")})[-1] == (0.7,)
    force_streaming(monkeypatch, 30_000, 2**16)
    assert rows_of(name, {"x": Number("x")})[-2:] == [(1.0,), (0.7,)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Müller", "€", "a–b", "×"])
@pytest.mark.filterwarnings("ignore:a.csv is not Unicode")
def test_a_lone_late_accent(encoding, word, save):
    name = save(("x,y\n" + "plain,0\n" * 150_000 + f"{word},1\n").encode(encoding))
    assert open_table(name).read({"x": Label("x")}).collect()["x"][-1] == word


def test_stated_encoding_and_separator(save):
    name = save("щит:p\nПёщ:0.5\n".encode("cp1251"))
    assert rows_of(name, {"x": Label("щит")}, encoding="cp1251", separator=":") == [("Пёщ",)]
    with pytest.raises(InputError, match=r"Line 1 of a\.csv is not utf-8 text.*encoding="):
        rows_of(name, encoding="utf-8")


def test_names_with_glob_and_regex_characters(save):
    name = save("*,^p.*$,p[1],p?\n1,2,3,4\n", "run[1]*.csv")
    wanted = {column: Number(column) for column in ("*", "^p.*$", "p[1]", "p?")}
    assert rows_of(name, wanted, where='"^p.*$" = 2 and "*" = 1') == [(1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("p,y\n", "no rows in a.csv"),
        ("Title\n\np,y,p\n1,2,3\n", "named 'p' in the header on line 3 of a.csv"),
        ("p,y\n1,0\n1\n1,0\n", "line 3 of a.csv has 1 cell"),
        ("p,y\n1,0\n0,5,1\n1,0\n", "line 3 of a.csv has 3 cells"),
        ("p,y\n0,5,1\n0,6,0\n", "line 2 of a.csv has 3 cells"),
        ("p,y\n1,0\n1,0,1\n1\n1,0\n1,0\n", "line 3 of a.csv has 3 cells"),
        ("p,y,note\n1,0,\n1,0,\n0,5,1,\n", "line 4 of a.csv has 4 cells"),
        ('p,y\n1,0\n"1,0\n1,0\n', "quote on line 3 of a.csv"),
        ('Title\n\np,y\n1,"a\nb"\n\nhigh,0\n', "'p' holds 'high' on line 7 of a.csv"),
        ("p,y\n1,0\np,y\n1,0\n", "Line 3 of a.csv, 'p,y', repeats the header. Remove"),
        ("\ufeffp,y\r\n1,0\r\n" * 2, "Line 3 of a.csv, 'p,y', repeats the header"),
        ("p,y\n1,0\n1,0\n\n(2 rows affected)\n", r"line 5 .*'\(2 rows affected\)'. Remove"),
        (" p | y\n---+---\n 1 | 0\n 1 | 0\n(2 rows)\n", r"Line 2 .*'---\+---', is a rule.*Remove"),
        ("p,y\n---,---\n1,0\n1,0\n", "Line 2 .* is a rule"),
    ],
)
def test_refusals_name_the_line(text, message, save, either_way):
    with pytest.raises(InputError, match=message):
        rows_of(save(text), {"p": Number("p")})


def test_random_tables_match_the_csv_module(save, monkeypatch):
    chance = random.Random(0)
    words = ["a", "b c", "", "x,y", 'say "hi"', "two\nlines", "é", "1;2", "x^", '"', "a\r\nb"]
    for _ in range(60):
        force_streaming(monkeypatch, chance.randint(1, 9), chance.randint(1, 90))
        pool = chance.sample(words, 3)
        rows = [[str(n), chance.choice(pool), chance.choice(pool)] for n in range(20)]
        text = io.StringIO()
        quoting = chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(text, quoting=quoting).writerows([["n", "u", "v"], *rows])
        table = open_table(save(text.getvalue()))
        kept = table.extend({}, lambda typed: typed.select(line=ROW)).collect()
        assert [list(row) for row in kept.drop("line").fill_null("").rows()] == rows
        lines = text.getvalue().split("\n")
        assert [lines[at - 1].split(",")[0].strip('"') for at in kept["line"]] == [
            r[0] for r in rows
        ]


def test_rows_added_during_a_run_join_no_pass(save, monkeypatch):
    force_streaming(monkeypatch)
    table = open_table(save(CLEAN))
    save(CLEAN + "0.5,1,half a li")
    assert table.read(WANTED).total(len) == 4


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("MAX_COLUMNS", ",".join(f"c{n}" for n in range(1001)), "more than 1,000 columns"),
        ("MAX_LINE_BYTES", "p\n" + "9" * 1001, "longer than the limit"),
    ],
    ids=["columns", "line"],
)
def test_limits(limit, content, message, save, monkeypatch):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(InputError, match=message):
        rows_of(save(content))


def test_a_row_of_totals_is_not_taken_for_a_forecast(save, either_way):
    wanted, rows = {"x": Number("x")}, "site,x\na,1\nb,2\n"
    name = save(rows + '\n"Total",3\n\n')
    with pytest.raises(InputError, match=r"line 5 of a\.csv, is labelled as a total"):
        rows_of(name, wanted)
    assert rows_of(name, wanted, "site != 'Total'") == [(1,), (2,)]
    assert len(rows_of(save(rows + "Total,3\na,1\nb,2\nTotal,3\n"), wanted)) == 6


def test_how_a_file_ends_does_not_change_its_batches(save):
    assert [len(part) for part in open_table(save(CLEAN.rstrip())).read(WANTED)] == [4]


def test_a_stray_zero_byte_is_no_sign_of_utf_16(save):
    assert rows_of(save(CLEAN.replace("007", "0\0 7")))[1] == ROWS[1]


def test_cells_pass_through_unchanged(copied):
    chance = random.Random(1)
    pieces = ["a", " ", ",", '"', "\n", "\r\n", ', "', '" ,']
    notes = ["x" + "".join(chance.choices(pieces, k=8)) for _ in range(400)]
    text = io.StringIO()
    csv.writer(text).writerows([["prob", "one", "two"], *([0.5, n, n[::-1]] for n in notes)])
    rows, _ = copied(put("a.csv", text.getvalue()))
    assert [(row["one"], row["two"]) for row in rows] == [(note, note[::-1]) for note in notes]
