import datetime
import math

import polars as pl
import pytest

from howsure.errors import HowsureWarning, InputError
from howsure.tables.steps.column_types import Choice, Indicator, Label
from tests.tables.samples import rows_of, values_of


def test_text_labels_stay():
    text = ["NA", " 007 ", "1.10", "null", "", None]
    assert values_of(text, Label("x")) == ["NA", "007", "1.10", "null", None, None]


@pytest.mark.parametrize(
    ("typed", "written", "label"),
    [
        (pl.Series([1.0]), ["1", "1.0"], "1"),
        (pl.Series([0.1], dtype=pl.Float32), ["0.1"], "0.1"),
        (pl.Series([1e15]), ["1000000000000000"], "1000000000000000"),
        (pl.Series([math.nan]), [""], None),
        (pl.Series([True]), ["TRUE", "True", "true"], "true"),
        (pl.Series([datetime.datetime(2024, 1, 2)]), ["2024-01-02 00:00:00"], "2024-01-02"),
        (pl.Series([datetime.date(2024, 1, 2)]), ["2024-01-02"], "2024-01-02"),
        (
            pl.Series([datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC)]),
            ["2024-01-02T03:00:00.000Z", "2024-01-02 03:00:00+00:00"],
            "2024-01-02 03:00:00",
        ),
    ],
)
def test_a_label_is_the_same_typed_or_written(typed, written, label):
    assert {*values_of(typed, Label("x")), *values_of(written, Label("x"))} == {label}


def test_events(either_way):
    text = ["1", "0", "1.0", "TRUE", "False", " yes", "NO", "1,0", "NA", ""]
    assert values_of(text, Indicator("x")) == [1, 0, 1, 1, 0, 1, 0, 1, None, None]
    assert values_of([True, False, None], Indicator("x")) == [1, 0, None]
    assert values_of([1.0, math.nan], Indicator("x")) == [1, None]


@pytest.mark.parametrize("values", [[1, 2], [1.0, 0.5], ["1", "0,5"], ["yes", "maybe"], [1, -1]])
def test_other_outcomes_are_refused(values):
    with pytest.raises(InputError, match=r"on row 1.*positive=.*where="):
        values_of(values, Indicator("x"))


def test_positive(either_way):
    assert values_of(["ok", "ok", "", "late"], Indicator("x", "late")) == [0, 0, None, 1]
    assert values_of(["ok", "LATE"], Indicator("x", "late")) == [0, 1]
    assert values_of([2.0, 1.0], Indicator("x", "1")) == [0, 1]
    assert values_of(["2.0", "1.0"], Indicator("x", "2")) == [1, 0]
    assert values_of(["EU", "NA"], Indicator("x", "NA")) == [0, 1]


def test_positive_counts_nothing_as_zero_in_silence():
    with pytest.warns(HowsureWarning, match="'NA' is read as a missing outcome"):
        assert values_of(["ok", "NA", "late"], Indicator("x", "late")) == [0, None, 1]
    with pytest.warns(HowsureWarning, match="did not happen where it holds 'ok' and 'pending'"):
        assert values_of(["ok", "pending", "late"], Indicator("x", "late")) == [0, 0, 1]
    with pytest.raises(InputError, match="'Late' and 'late'"):
        values_of(["ok", "Late", "late"], Indicator("x", "late"))


def test_a_positive_that_never_occurs(either_way):
    with pytest.raises(InputError, match=r"never holds.*'late' and 'ok'"):
        values_of(["ok", "ok", "late"], Indicator("x", "lat"))
    table = {"x": ["ok", "late"], "n": [1, 2]}
    assert rows_of(table, {"x": Indicator("x", "late")}, "n = 1") == [(0,)]


def test_choices(either_way):
    assert values_of(["b", " a", "NA", "", "B"], Choice("x", ("a", "b"))) == [1, 0, None, None, 1]
    assert values_of(["NA", "EU"], Choice("x", ("EU", "NA"))) == [1, 0]
    assert values_of(["a", "A"], Choice("x", ("A", "a"))) == [1, 0]
    for values in (["3.0", "10"], [3.0, 10.0], [3, 10]):
        assert values_of(values, Choice("x", ("10", "03"))) == [1, 0]
    assert values_of([None, None], Choice("x", ("a", "b"))) == [None, None]
    with pytest.raises(InputError, match="'c' on row 2: the classes are 'a' and 'b'"):
        values_of(["a", "b", "c"], Choice("x", ("a", "b")))


def test_labels_that_look_the_same_are_the_same():
    assert set(values_of(["São Tomé", "Sa\u0303o\u00a0Tome\u0301"], Label("x"))) == {"São Tomé"}


def test_outcomes_as_postgres_writes_them():
    assert values_of(["t", "f", "T", ""], Indicator("x")) == [1, 0, 1, None]


def test_numeric_labels_match_across_decimal_marks():
    commas = values_of(["1,5", "2,0", "-0,125", "1,000"], Label("x"))
    assert commas == [*values_of(["1.5", "2.0", "-0.125"], Label("x")), "1,000"]
