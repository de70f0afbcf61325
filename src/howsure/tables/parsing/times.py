"""Dates and times as people write them.

These are ISO dates, weeks and ordinal days; dates with a month's English name; dates with the day
or the month first; and digits such as 20240131 or 202401311430, if the whole column holds such
dates from 1900 to 2099. One date such as 13/02/2024 settles the order of day and month for its
column. If none does, --dates must.
"""

from collections.abc import Sequence

import polars as pl

from howsure.tables.column import StoredColumn, in_utc
from howsure.tables.parsing.numbers import is_missing

INSTANT = pl.Datetime("us")

_ISO_FORMATS = (
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.fZ",
    "%Y-%m-%d %H:%M:%S%.f%:z",
    "%Y-%m-%dT%H:%M:%S%.f%:z",
    "%Y-%m-%d %H:%M",
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, 9)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_CLOCK = (
    r"(?:(?:t|_|,?\s+(?:at\s+)?)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?\s*(?P<half>[ap])?(?:\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[01][0-9]):?(?P<minutes>[0-5][0-9])?)?)?"
)
_YEAR, _NAME = "(?P<year>[0-9]{4}|[0-9]{2})", r"(?P<month>[a-z]{3,9})\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
# A date such as 01/02/2024 or 24.1.2, whose reading depends on the order of its fields.
_SHORT_FIELDS = r"^\s*([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{1,2})(?:[^0-9]|$)"
# Each date is rewritten as year, month and day.
_DATE_FORMS = {
    "^([0-9]{4})[-/.]([0-9]{1,2}|[a-z]{3,9})[-/.]([0-9]{1,2})$": "${1} ${2} ${3}",
    "^([0-9]{4})([0-9]{2})([0-9]{2})$": "${1} ${2} ${3}",
    "^([0-9]{4})[-/]([0-9]{2})$": "${1} ${2} 1",
    f"^{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}$": "${year} ${month} ${day}",
    f"^{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}$": "${year} ${month} ${day}",
    f"^{_NAME},?[-/ ](?P<year>[0-9]{{4}})$": "${year} ${month} 1",
}
_YEAR_LAST = "^([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})$"
_ORDERS = {
    "day-first": {_YEAR_LAST: "${3} ${2} ${1}"},
    "month-first": {_YEAR_LAST: "${3} ${1} ${2}"},
    "year-first": {
        "^([0-9]{2})[-/.] ?([0-9]{1,2}|[a-z]{3,9})[-/.] ?([0-9]{1,2})$": "${1} ${2} ${3}"
    },
}
ORDERS = tuple(_ORDERS)
# ISO's other spellings, each rewritten as its usual one.
_ISO_SPELLINGS = {
    r"^([0-9]{8})\.0$": "${1}",
    r"^([0-9]{8})([0-9]{4}|[0-9]{6})(?:\.0)?$": "${1}t${2}",
    "([0-9])t([0-9]{2})([0-9]{2})([0-9]{2})": "${1}t${2}:${3}:${4}",
    "([0-9])t([0-9]{2})([0-9]{2})": "${1}t${2}:${3}",
    "([0-9])t([0-9]{2})($|[-+z])": "${1}t${2}:00${3}",
    "^([0-9]{4})([0-9]{3})t": "${1}-${2}t",
    "^([0-9]{4})-?w([0-9]{2})$": "${1}-w${2}-1",
    "^([0-9]{4})w([0-9]{2})([1-7])": "${1}-w${2}-${3}",
}
_ISO_DAYS = {"^[0-9]{4}-w[0-9]{2}-[1-7]$": "%G-w%V-%u", "^[0-9]{4}-[0-9]{3}$": "%Y-%j"}


def order_signs(text: pl.Series) -> dict[str, pl.Series]:
    """The dates that rule an order out, as 13/01/2024 does all but day-first.

    A day that its month lacks rules out nothing: one typing error must not change the order of a
    whole column.
    """
    if not text.str.contains(_SHORT_FIELDS).any():
        return {}
    fields = text.str.extract_groups(_SHORT_FIELDS).struct.unnest()
    first, second, third = (field.cast(pl.Int16) for field in fields)
    first_may_be_year, _, third_may_be_year = (field.str.len_bytes() > 1 for field in fields)

    def fits(month: pl.Series, day: pl.Series) -> pl.Series:
        return month.is_between(1, 12) & day.is_between(1, 31)

    possible = {
        "day-first": third_may_be_year & fits(month=second, day=first),
        "month-first": third_may_be_year & fits(month=first, day=second),
        "year-first": first_may_be_year & fits(month=second, day=third),
    }
    is_date = possible["day-first"] | possible["month-first"] | possible["year-first"]
    return {f"not {order}": is_date & ~fit for order, fit in possible.items()}


def cannot_be_dates(numbers: pl.Series) -> pl.Series:
    """The numbers that cannot be dates written as 20240131, with or without 1430 or 143000."""
    are_dates = numbers.is_between(1900_01_01, 2099_12_31_23_59_59)
    if are_dates.any():
        stamps = numbers.cast(pl.Int64, strict=False)
        for digits, to_seconds in ((8, 10**6), (12, 100)):
            stamps = (stamps * to_seconds).zip_with(stamps // 10**digits == 0, stamps)
        days = stamps // 10**6
        distinct_days = days.filter(days.is_between(1900_01_01, 2099_12_31)).unique()
        calendar_days = distinct_days.filter(
            distinct_days.cast(pl.String).str.to_date("%Y%m%d", strict=False).is_not_null()
        )
        are_dates &= days.is_in(calendar_days.implode()) & (numbers == numbers.floor())
        are_dates &= (stamps % 10**6 < 24_00_00) & (stamps % 10**4 < 60_00) & (stamps % 100 < 60)
    return ~are_dates & numbers.is_not_nan()


def has_zone(values: pl.Series) -> pl.Series:
    """For each time, whether it states its zone or its offset from UTC. Null where it is empty."""
    if values.dtype == pl.String:
        stated = values.str.contains(r"(?i)[0-9]:[0-9]{2}[0-9:., apm]*(?:z|utc|gmt|[-+][0-9]{2})")
        return stated.set(is_missing(values), None)
    zoned = isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone is not None
    return (values.is_not_null() & zoned).set(values.is_null(), None)


def read_instants(column: StoredColumn, orders: Sequence[str]) -> pl.Series:
    """Datetime("us") in UTC. `orders` are the values of --dates that the column leaves open."""
    values = in_utc(column.values)
    if values.dtype in (pl.Datetime, pl.Date):
        return values.cast(INSTANT)
    if values.dtype.is_numeric():
        numbers = values.cast(pl.Float64).fill_nan(None)
        column.refuse_any(
            cannot_be_dates(numbers), "other rows hold dates. Use one form throughout."
        )
        values = numbers.cast(pl.Int64).cast(pl.String)
    if values.dtype != pl.String:
        column.refuse_type("dates or numbers")
    instants = parse_instants(values, orders[0])
    order_matters = values.str.contains(_SHORT_FIELDS)
    for other in orders[1:] if order_matters.any() else ():
        column.refuse_any(
            order_matters & instants.ne_missing(parse_instants(values, other)),
            "nothing in the column shows whether "
            f"{' or '.join('the ' + order.removesuffix('-first') for order in orders)} comes "
            f"first. Say which with {' or '.join(f'--dates {order}' for order in orders)}.",
        )
    if instants.null_count() > values.null_count():
        unparsed = instants.is_null() & ~is_missing(values)
        if len(orders) == 1:
            column.refuse_any(
                unparsed & order_matters,
                f"that is no date when read {orders[0]}, as the column is. Correct it, or set "
                "--dates.",
            )
        column.refuse_any(
            unparsed,
            "that is not a time. Write times like 2024-01-31 or 2024-01-31 14:30:00+01:00, "
            "or as plain numbers throughout. If the table has no times, give --time ''.",
        )
    return instants


def parse_instants(text: pl.Series, order: str) -> pl.Series:
    """Null where the text is not a time."""
    first = text.drop_nulls().head(1)
    # The parser would take 01-02-03 for a day of the year 1.
    if text.str.contains("^[0-9]{4}-").all():
        for form in _ISO_FORMATS:
            if _by_format(first, form).null_count() == 0:
                instants = _by_format(text, form)
                if instants.null_count() == text.null_count():
                    return instants
    distinct = text.unique().drop_nulls()
    parsed = _parse_loosely(distinct, order)
    return text.replace_strict(distinct, parsed, default=None, return_dtype=INSTANT).cast(INSTANT)


def _by_format(text: pl.Series, form: str) -> pl.Series:
    return text.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)


def _parse_loosely(text: pl.Series, order: str) -> pl.Series:
    """The slower parser, for any written date with or without a time of day. It gives UTC."""
    normalised = text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", " ")
    if normalised.str.contains("|".join(_ISO_SPELLINGS)).any():
        for spelling, usual in _ISO_SPELLINGS.items():
            normalised = normalised.str.replace(spelling, usual)
    fields = normalised.str.extract_groups(f"^{_WEEKDAY}(?P<date>.+?){_CLOCK}$").struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    hour, am_or_pm = number("hour"), pl.col("half")
    hour_of_day = (
        pl.when(am_or_pm.is_null()).then(hour).otherwise(hour % 12 + 12 * (am_or_pm == "p"))
    )
    offset_sign = pl.when(pl.col("sign").eq_missing("-")).then(-1).otherwise(1)
    offset_minutes = offset_sign * (60 * number("hours") + number("minutes"))
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    seconds = 60 * (60 * hour_of_day + number("minute") - offset_minutes) + number("second")
    end_of_day = (hour == 24) & (number("minute") == 0) & (number("second") == 0)
    valid = ((hour < 24) | end_of_day) & (number("minute") < 60) & (number("second") <= 60)
    valid &= am_or_pm.is_null() | (hour <= 12)
    clock = pl.when(valid).then(pl.duration(microseconds=seconds * 10**6 + fraction))
    return _dates(fields["date"], order) + fields.select(clock).to_series()


def _dates(text: pl.Series, order: str) -> pl.Series:
    """Midnight of each written date, or null."""
    distinct = text.unique().drop_nulls()
    forms = _ORDERS[order] | _DATE_FORMS
    cell = pl.col("text")
    rewritten = pl.coalesce(
        pl.when(cell.str.contains(form)).then(cell.str.replace(form, fields))
        for form, fields in forms.items()
    )
    pieces = distinct.to_frame("text").select(rewritten.str.splitn(" ", 3).struct.unnest())
    year, month, day = (pl.nth(position) for position in range(3))
    written = pl.concat_str(year, month.replace(_MONTH_NUMBERS), day, separator="-")
    dates = pieces.select(
        pl.when(year.str.len_bytes() == 2)
        .then(written.str.to_date("%y-%m-%d", strict=False))
        .otherwise(written.str.to_date("%Y-%m-%d", strict=False))
    ).to_series()
    for shape, form in _ISO_DAYS.items():
        if (shaped := distinct.str.contains(shape)).any():
            dates = distinct.str.to_date(form, strict=False).zip_with(shaped, dates)
    return text.replace_strict(distinct, dates, default=None, return_dtype=pl.Date).cast(INSTANT)
