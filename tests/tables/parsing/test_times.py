import random
from datetime import date, datetime, timedelta, timezone

import polars as pl
import pytest

from howsure.errors import InputError
from howsure.tables.steps.column_types import Time
from tests.commands import run, run_json
from tests.tables.samples import refusal, values_of

X = Time("x")


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31", "2024/01/31", "2024.1.31", " 2024-01-31 ", "2024-Jan-31"),
        *("31/01/2024", "1/31/2024", "31.01.2024", "31-01-2024", "1/31/24"),
        *("31 Jan 2024", "31-Jan-24", "January 31, 2024", "Jan. 31st, 2024", "31JAN2024"),
        *("Wednesday, 31 January 2024", "2024-01-30 24:00", "1/31/2024 12:00 AM"),
    ],
)
def test_dates(text):
    assert values_of([text, "NA", ""], X) == [datetime(2024, 1, 31), None, None]
    assert values_of([text], X) == [datetime(2024, 1, 31)]


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31 14:30", "2024-01-31T14:30:00", "2024-01-31T14:30:00.000Z"),
        *("2024-01-31 15:30:00+01:00", "2024-01-31T09:00-0530", "2024-01-31 16:30:00+02"),
        *("2024-01-31 14:30:00 UTC", "1/31/2024 2:30 PM", "20240131T143000Z"),
        *("Wed, 31 Jan 2024 14:30:00 GMT", "31.01.2024 14:30:00", "2024-01-31 15:30:00 +0100"),
    ],
)
def test_clocks_and_zones(text):
    assert values_of([text], X) == [datetime(2024, 1, 31, 14, 30)]
    assert values_of([text, "2024-02-01"], X) == [
        datetime(2024, 1, 31, 14, 30),
        datetime(2024, 2, 1),
    ]


def test_typed_times_and_plain_numbers(either_way):
    zoned = datetime(2024, 1, 1, 5, tzinfo=timezone(timedelta(hours=2)))
    assert values_of(pl.Series([zoned]).dt.convert_time_zone("Asia/Tokyo"), X) == [
        datetime(2024, 1, 1, 3)
    ]
    assert values_of([date(2024, 1, 1)], X) == [datetime(2024, 1, 1)]
    assert values_of([3, 1], X) == [3.0, 1.0]
    assert values_of(["", "NA", "2024", "1,5"], X) == [None, None, 2024.0, 1.5]


def test_the_whole_column_settles_the_order(either_way):
    early = ["01/02/2024"] * 5
    assert values_of([*early, "13/02/2024"], X)[0] == datetime(2024, 2, 1)
    assert values_of([*early, "02/13/2024"], X)[0] == datetime(2024, 1, 2)
    assert values_of(["01/01/2024", "02/02/2024"], X)[1] == datetime(2024, 2, 2)
    assert values_of(early, X, dates="month-first")[0] == datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (["01/01/2024", "03/03/2024", "01/02/2024"], "'01/02/2024' on row 2.*dates="),
        (["24-01-15"], "dates="),
        (["13/01/2024", "01/01/2024", "01/13/2024"], "'01/13/2024' on row 2.*day-first"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "'2024-02-30' on row 2"),
        (["2024-01-01", "2024-01-02", "45000"], "'45000' on row 2"),
        (["1", "2", "2024-01-01"], "'2024-01-01' on row 2"),
        (["2024-01-01 10:00 EST"], "not a time"),
        (["2024-01-01 25:00"], "not a time"),
        (["soon"], "not a time"),
    ],
)
def test_refusals(text, message, either_way):
    with pytest.raises(InputError, match=message):
        values_of(text, X)


def test_a_stored_date_off_the_calendar():
    assert values_of([datetime.max, datetime.min], X) == [datetime.max, datetime.min]
    with pytest.raises(InputError, match="outside the years 1 to 9999 on row 1"):
        values_of(pl.Series([0, 2**31 - 1]).cast(pl.Date), X)


@pytest.mark.parametrize("year", [1999, 2023])
def test_a_short_year_may_come_first(year):
    text = [f"{year % 100}-01-02", f"{year % 100}-10-27 09:30"]
    expected = [datetime(year, 1, 2), datetime(year, 10, 27, 9, 30)]
    if year % 100 > 31:
        assert values_of(text, X) == expected
    else:
        with pytest.raises(InputError, match="dates='year-first'"):
            values_of(text, X)
    assert values_of(text, X, dates="year-first") == expected
    with pytest.raises(InputError, match="no date when read year-first"):
        values_of(["13/01/2024"], X, dates="year-first")


def log(days, name="log.csv"):
    chance = random.Random(2)
    table = pl.DataFrame({"date": days, "outcome": [chance.randint(0, 1) for _ in days]})
    table = table.with_columns(prob=0.5)
    table.write_parquet(name) if name.endswith("parquet") else table.write_csv(name)
    return name


DAYS = [date(2023, 1, 1) + timedelta(day) for day in range(365)]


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
