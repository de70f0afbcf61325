from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from howsure import InputError
from howsure.common.durations import DAY, Duration
from howsure.data.columns.cells import time_of
from howsure.monitoring.periods import Periods


@pytest.mark.parametrize(
    "given",
    ["1d", "24h", "1 Day", "1440min", timedelta(1), np.timedelta64(1, "D"), pd.Timedelta("1D")],
)
def test_ways_to_write_a_day(given):
    assert Duration.of(given, "--every") == Duration(DAY, "microseconds")


@pytest.mark.parametrize(
    "given", ["1m", "-1d", -1, "", "soon", "1.5mo", np.nan, np.inf, True, "1e30d"]
)
def test_what_is_no_length(given):
    with pytest.raises(InputError, match=r"delay=? is .* 30min"):
        Duration.of(given, "--delay")


@pytest.mark.parametrize("given", ["90min", "3q", "0.25s", "0", 1 / 3, 1e-7, 2.5e20, "0d"])
def test_text_gives_the_length_back(given):
    length = Duration.of(given, "--delay")
    assert Duration.of(str(length), "--delay").length == length.length


def test_ways_to_write_a_moment():
    forms = ["2024-01-02", "2024-01-02T01:00+01:00", date(2024, 1, 2), np.datetime64("2024-01-02")]
    forms += [datetime(2024, 1, 2, tzinfo=UTC), pd.Timestamp("2024-01-02"), "2 Jan 2024"]
    assert {time_of(form, "time") for form in forms} == {(19724.0 * DAY, True)}
    assert time_of("12.5", "time") == (12.5, False)
    for digits in ("20240102", 20240102, "202401020000"):
        assert time_of(digits, "time", expects_date=True) == (19724.0 * DAY, True)
        assert time_of(digits, "time") == (float(digits), False)
    for bad in ("02/01/2024", None, np.nan, pd.NaT, np.datetime64("NaT")):
        with pytest.raises(InputError, match="Write a time like"):
            time_of(bad, "time")


@pytest.mark.parametrize(
    ("every", "moment", "start"),
    [
        ("1w", "2024-01-07 23:59", datetime(2024, 1, 1)),
        ("1w", "1969-12-31", datetime(1969, 12, 29)),
        ("1mo", "2024-02-29 12:00", datetime(2024, 2, 1)),
        ("1q", "2024-06-30", datetime(2024, 4, 1)),
        ("1y", "1950-06-30", datetime(1950, 1, 1)),
        ("6h", "2024-01-07 17:59", datetime(2024, 1, 7, 12)),
        (0.1, 0.3, 0.3),
        (7, -1, -7),
    ],
)
def test_where_a_period_starts(every, moment, start):
    periods = Periods(Duration.of(every, "--every"))
    assert periods.start(periods.number(np.array([time_of(moment, "time")[0]]))[0]) == start
