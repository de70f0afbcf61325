"""Dates and times as people write them."""

import polars as pl

from howsure.tables.column import Column
from howsure.tables.numbers import is_missing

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
_PAIR = r"^\s*([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?(?:[0-9]{4}|[0-9]{2})(?:[^0-9]|$)"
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
    "year-first": {"^([0-9]{2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{1,2})$": "${1} ${2} ${3}"},
}
_THREE_PAIRS = r"^\s*[0-9]{2}[-/.][0-9]{2}[-/.][0-9]{2}(?:[^0-9]|$)"


def order_signs(text: pl.Series) -> dict[str, pl.Series]:
    """The dates, such as 13/01/2024, that can be read in only one order."""
    if not text.str.contains(_PAIR).any():
        return {}
    first, second = _pair(text)
    # 24-01-15 may well have the year first, so it settles nothing.
    sure = ~text.str.contains(r"^\s*[0-9]{2}-[0-9]{2}-[0-9]{2}(?:[^0-9]|$)")
    return {
        "day-first": sure & (first > 12) & (second <= 12),
        "month-first": sure & (second > 12) & (first <= 12),
    }


def read_instants(column: Column, order: str | None) -> pl.Series:
    """Datetime("us") in UTC. `order` is a value of --dates, or None if nothing settles it."""
    values = column.values
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if values.dtype in (pl.Datetime, pl.Date):
        return values.cast(INSTANT)
    if values.dtype.is_numeric():
        column.refuse_any(
            values.cast(pl.Float64).is_not_nan(), "other rows hold dates. Use one form throughout."
        )
        return pl.repeat(None, len(values), dtype=INSTANT, eager=True)
    if values.dtype != pl.String:
        column.refuse_type("dates or numbers")
    instants = parse_instants(values, order or "day-first")
    if order is None and values.str.contains(_PAIR).any():
        first, second = _pair(values)
        column.refuse_any(
            (first != second) & values.str.contains(_THREE_PAIRS),
            "nothing in the column shows whether the year, the day or the month comes first. "
            "Say which with --dates year-first, --dates day-first or --dates month-first.",
        )
        column.refuse_any(
            (first != second) & (instants.is_not_null() | (first <= 12)),
            "nothing in the column shows whether the day or the month comes first. "
            "Say which with --dates day-first or --dates month-first.",
        )
    if instants.null_count() > values.null_count():
        stray = instants.is_null() & ~is_missing(values)
        if order:
            column.refuse_any(
                stray & values.str.contains(_PAIR),
                f"that is no date when read {order}, as the column is. Correct it, or set --dates.",
            )
        column.refuse_any(
            stray,
            "that is not a time. Write times like 2024-01-31 or 2024-01-31 14:30:00+01:00, "
            "or as plain numbers throughout.",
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


def _pair(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    return text.str.extract(_PAIR, 1).cast(pl.Int8), text.str.extract(_PAIR, 2).cast(pl.Int8)


def _parse_loosely(text: pl.Series, order: str) -> pl.Series:
    tidy = text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", " ")
    tidy = tidy.str.replace("^([0-9]{8})t([0-9]{2})([0-9]{2})([0-9]{2})", "${1}t${2}:${3}:${4}")
    fields = tidy.str.extract_groups(f"^{_WEEKDAY}(?P<date>.+?){_CLOCK}$").struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    hour, half = number("hour"), pl.col("half")
    hour_of_day = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    ahead = (60 * number("hours") + number("minutes")) * (1 - 2 * pl.col("sign").eq_missing("-"))
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    seconds = 60 * (60 * hour_of_day + number("minute") - ahead) + number("second")
    end_of_day = (hour == 24) & (number("minute") == 0) & (number("second") == 0)
    valid = ((hour < 24) | end_of_day) & (number("minute") < 60) & (number("second") <= 60)
    valid &= half.is_null() | (hour <= 12)
    clock = pl.when(valid).then(pl.duration(microseconds=seconds * 10**6 + fraction))
    return _dates(fields["date"], order) + fields.select(clock).to_series()


def _dates(text: pl.Series, order: str) -> pl.Series:
    distinct = text.unique().drop_nulls()
    forms = _DATE_FORMS | _ORDERS[order]
    cell = pl.col("text")
    rewritten = pl.coalesce(
        pl.when(cell.str.contains(form)).then(cell.str.replace(form, fields))
        for form, fields in forms.items()
    )
    pieces = distinct.to_frame("text").select(rewritten.str.splitn(" ", 3).struct.unnest())
    year, month, day = (pl.nth(place) for place in range(3))
    written = pl.concat_str(year, month.replace(_MONTH_NUMBERS), day, separator="-")
    dates = pieces.select(
        pl.when(year.str.len_bytes() == 2)
        .then(written.str.to_date("%y-%m-%d", strict=False))
        .otherwise(written.str.to_date("%Y-%m-%d", strict=False))
    ).to_series()
    return text.replace_strict(distinct, dates, default=None, return_dtype=pl.Date).cast(INSTANT)
