"""A lone time or number, such as an argument of a call, read as a table's cell is."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from howsure.common.text import EPOCH
from howsure.errors import InputError
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Number, Time

_MOST_REMEMBERED = 2**10  # cells, each of which takes a table a millisecond or more to read


def time_of(given: object, name: str, expects_date: bool = False) -> tuple[float, bool]:
    """One moment on the scale of a time column, and whether it is a calendar time.

    Digits such as 20240131 are a date only if the caller `expects_date`, since one value cannot
    show what a whole column does.
    """
    moment = given
    if isinstance(given, np.datetime64):
        moment = given.astype("datetime64[us]").item()
    elif isinstance(given, str):
        moment = _written_time(given.strip())
    if expects_date and isinstance(moment, Real) and math.isfinite(moment):
        moment = _cell(float(moment), Time)
    if isinstance(moment, Real) and math.isfinite(moment):
        return float(moment), False
    if not isinstance(moment, date) or moment != moment:  # pandas' NaT is a datetime
        raise InputError(
            f"{name} is {given!r}. Write a time like 2024-01-31 or 2024-01-31 14:30:00+01:00, or "
            "a plain number where times are plain numbers."
        )
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return float((moment - EPOCH) // timedelta(microseconds=1)), True


def number_of(text: str, name: str) -> float:
    """NaN where the text marks a missing value, as NA does."""
    try:
        number = _cell(text, Number)
    except InputError:
        raise InputError(f"{name} is {text!r}. Write a number like 1234.5.") from None
    return math.nan if number is None else float(number)


def _written_time(text: str) -> Any:
    """A number or a datetime. None if it is neither, or in doubt as 01/02/2024 is."""
    if text == "now":
        return datetime.now(UTC)
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(InputError):
        return _cell(text, Time)
    return None


@lru_cache(_MOST_REMEMBERED)
def _cell(value: str | float, column_type: type[Number | Time]) -> Any:
    return open_table({"cell": [value]}).read({"cell": column_type("cell")}).collect()["cell"][0]
