import math
from decimal import Decimal

import polars as pl
import pytest

from howsure.errors import InputError
from howsure.tables.steps.column_types import Number
from tests.tables.samples import rows_of, values_of

X = Number("x")


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ([".31", "1e-3", "+2", "−4", " 5 ", "1E−2", "7."], [0.31, 0.001, 2, -4, 5, 0.01, 7]),
        (["85%", "0.7 %", "0.5", "-5%"], [0.85, 0.007, 0.5, -0.05]),
        (["0,5", "1,234", "1.234", "12,5%", "1,5e-3"], [0.5, 1.234, 1234, 0.125, 0.0015]),
        (["1,234", "1.234", "0.5"], [1234, 1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "2"], [1.234, 2]),
        (["1 234,5", "1\u202f000"], [1234.5, 1000]),
        (["1'234.5"], [1234.5]),
        (["inf", "-Inf", "−inf"], [math.inf, -math.inf, -math.inf]),
        (["", " ", "NA", "NaN", "null", "N/A", "#N/A", "None", None, "1"], [None] * 9 + [1]),
    ],
)
def test_spellings(text, numbers, either_way):
    assert values_of(text, X) == numbers


def test_percent_scales_once_and_exactly():
    percent = Number("x", percent=True)
    assert values_of(["85", "85%", "0.7", "NA"], percent) == [0.85, 0.85, 0.007, None]
    assert values_of([85, 0.7, 1e-9, math.nan], percent) == [
        0.85,
        0.007,
        pytest.approx(1e-11),
        None,
    ]


def test_typed_columns():
    assert values_of([1.5, math.nan, None], X) == [1.5, None, None]
    assert values_of(pl.Series([Decimal("0.1")]), X) == [0.1]
    assert values_of(pl.Series(["0.5"], dtype=pl.Categorical), X) == [0.5]
    assert values_of(pl.Series([None, None]), X) == [None, None]
    with pytest.raises(InputError, match="type List"):
        values_of(pl.Series([[1.0]]), X)


@pytest.mark.parametrize(
    "stray", ["high", "-", "1,2,3", "1_000", "0x10", "5%%", "$5", "1 2", "<0.1"]
)
def test_stray_text_is_refused(stray, either_way):
    with pytest.raises(InputError, match="on row 2: that is not a number"):
        values_of(["0.5", "1", stray], X)


def test_an_ambiguous_mark_is_asked_about(either_way):
    text = ["7", "8", "1,234"]
    with pytest.raises(InputError, match=r"'1,234' on row 2.*decimal="):
        values_of(text, X)
    assert values_of(text, X, decimal="comma")[2] == 1.234
    assert values_of(text, X, decimal="point")[2] == 1234
    assert values_of(["1.234"], X, decimal="comma") == [1234]


def test_the_last_row_settles_the_first(save, either_way):
    name = save("x;y\n1.234;1\n" + "7;1\n" * 50 + "0,5;1\n")
    assert rows_of(name, {"x": X})[0] == (1234,)


def test_mixed_marks_are_refused(either_way):
    with pytest.raises(InputError, match=r"'0,5' on row 2.*decimal point"):
        values_of(["0.5", "1", "0,5"], X)


def test_decimal_commas_elsewhere_in_the_file(save, either_way):
    wanted = {"p": Number("p"), "x": X}
    assert rows_of(save("p;x\n0,5;1,234\n"), wanted) == [(0.5, 1.234)]
    for read in (wanted, {"x": X}):
        with pytest.raises(InputError, match=r"'1\.234' on line 2.*decimal="):
            rows_of(save("p;x\n0,5;1.234\n"), read)


def test_each_file_has_its_own_mark(save, either_way):
    names = [save("x;y\n0,5;1\n1,234;1\n"), save("x,y\n1.234,1\n", "b.csv")]
    assert rows_of(names, {"x": X}) == [(0.5,), (1.234,), (1.234,)]


def test_a_true_number_among_decimal_commas_is_not_taken_for_thousands():
    with pytest.raises(InputError, match="on row 1"):
        values_of(["0,5", 1.234], X)


@pytest.mark.parametrize("separator", ";\t|")
def test_points_that_may_stand_between_thousands_are_asked_about(separator, save, either_way):
    name = save("x,y\n718,290\n5.718,290\n".replace(",", separator))
    with pytest.raises(InputError, match=r"'5\.718' on line 3.*decimal="):
        rows_of(name, {"x": X})
    assert rows_of(name, {"x": X}, decimal="comma") == [(718,), (5718,)]
    assert rows_of(name, {"x": X}, decimal="point") == [(718,), (5.718,)]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n5.718,290\n",
        "x;y\n5.718;0.525\n",
        "x;y\n5.718e0;290\n",
        "x;y\n" + "5.718;290\n" * 300 + "12.5;290\n",
    ],
    ids=["commas", "another column", "exponent", "late"],
)
def test_three_decimals_need_no_option_where_the_file_settles_it(text, save, either_way):
    assert rows_of(save(text), {"x": X})[0] == (5.718,)
