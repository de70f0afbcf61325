"""Whatever happens to a file or a filter, the result is an answer or an InputError."""

import contextlib
import random

import polars as pl
import pytest

from howsure.errors import InputError
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Choice, Indicator, Label, Number, Time
from howsure.tables.writing.destinations import write_table
from tests.tables.formats import test_delimited, test_registry
from tests.tables.samples import force_streaming
from tests.tables.where import test_condition

pytestmark = pytest.mark.filterwarnings("ignore::howsure.errors.HowsureWarning")

FILES = [
    content.encode() if isinstance(content, str) else content
    for content in [*test_delimited.FORMS.values(), *list(test_registry.FORMS.values()) * 3]
]
INTRUDERS = [
    *(bytes([byte]) for byte in b'\0\xff"\n\r,;\t{[%-e.:/ 9'),
    *(b"1e999", b"NA", b"9" * 400, b"\xef\xbb\xbf", b"13/13/13", b'"\\ud800"', b"null", b"[1]"),
]


def damaged(chance, data):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 1, 1, 5, 40, len(data)])
        middle = chance.choice(
            [
                b"",
                chance.choice(INTRUDERS),
                data[start:end] * 2,
                chance.randbytes(len(data[start:end])),
            ]
        )
        data = data[:start] + middle + data[end:]
    return data


def use(chance, name):
    table = open_table(name)
    for column in table.columns[:6]:
        kinds = [
            Number(column),
            Label(column),
            Time(column),
            Indicator(column),
            Indicator(column, "1"),
        ]
        with contextlib.suppress(InputError):
            table.read({"x": chance.choice([*kinds, Choice(column, ("0", "1"))])}).collect()
    copy = table.extend({}, lambda typed: pl.DataFrame())
    write_table(copy, chance.choice(["out.csv", "out.parquet", "out.xlsx"]), table)


@pytest.mark.parametrize("seed", range(2))
def test_damaged_files(seed, save, monkeypatch):
    if seed % 2:
        force_streaming(monkeypatch)
    chance = random.Random(seed)
    answers = 0
    for _ in range(200):
        with contextlib.suppress(InputError):
            use(chance, save(damaged(chance, chance.choice(FILES))))
            answers += 1
    assert 20 < answers < 180


def test_damaged_filters(save):
    chance = random.Random(0)
    table = open_table(save(test_condition.TEXT))
    words = " ".join(test_condition.KEPT).replace("(", " ( ").replace(")", " ) ").split()
    answers = 0
    for _ in range(400):
        tokens = chance.choice(list(test_condition.KEPT)).split()
        start = chance.randrange(len(tokens) + 1)
        tokens[start : start + chance.randint(0, 2)] = chance.sample(words, chance.randint(0, 2))
        with contextlib.suppress(InputError):
            table.read({"id": Number("id")}, " ".join(tokens)).collect()
            answers += 1
    assert 20 < answers < 380
