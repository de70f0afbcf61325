"""Arrow's extension types as the plain values that their writers would show."""

import json
import re
import uuid

import polars as pl

from howsure.errors import InputError

_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
# A pandas period is a count of its own unit from 1970: the seconds in one, and how it is written.
_EVEN_PERIODS = {
    "D": (86_400, "%Y-%m-%d"),
    **dict.fromkeys(["h", "H"], (3_600, "%Y-%m-%d %H:%M")),
    **dict.fromkeys(["min", "T"], (60, "%Y-%m-%d %H:%M")),
    **dict.fromkeys(["s", "S"], (1, "%Y-%m-%d %H:%M:%S")),
}


def unwrapped(values: pl.Series) -> pl.Series:
    if not isinstance(dtype := values.dtype, pl.BaseExtension):
        return values
    stored = values.alias("").ext.storage()
    if dtype.ext_name() == "arrow.bool8":
        return stored != 0
    if dtype.ext_name() not in ("pandas.period", "pandas.interval"):
        return stored
    try:
        settings = json.loads(dtype.ext_metadata() or "")
        if dtype.ext_name() == "pandas.interval":
            return _intervals(stored, settings["closed"])
        return _periods(stored, settings["freq"])
    except (KeyError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        column = f"Column {values.name!r}" if values.name else "A column"
        raise InputError(
            f"{column} holds a kind of {dtype.ext_name()} that cannot be read. "
            "Save it as text, with astype(str)."
        ) from error


def from_bytes(value: bytes) -> str:
    """Polars gives a UUID as its 16 bytes, with nothing else to tell it from other bytes."""
    text = value.decode(errors="backslashreplace")
    if len(value) == 16 and not (text.isprintable() and text.encode() == value):
        return str(uuid.UUID(bytes=value))
    return text


def _intervals(ends: pl.Series, closed: str) -> pl.Series:
    brackets = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}[closed]
    left, right = (ends.struct.field(end).cast(pl.String) for end in ("left", "right"))
    return brackets[0] + left + ", " + right + brackets[1]


def _periods(counts: pl.Series, frequency: str) -> pl.Series:
    def written(seconds: pl.Series, form: str) -> pl.Series:
        return (seconds * 1000).cast(pl.Datetime("ms")).dt.to_string(form)

    def year(periods_in_one: int) -> pl.Series:
        return (1970 + counts // periods_in_one).cast(pl.String)

    unit, _, last = re.sub("^[0-9]+", "", frequency).partition("-")
    if unit in ("Y", "A"):
        return year(1)
    if unit == "Q":
        return year(4) + "Q" + (counts % 4 + 1).cast(pl.String)
    if unit == "M":
        return year(12) + "-" + (counts % 12 + 1).cast(pl.String).str.zfill(2)
    if unit == "W":
        end = 7 * counts - 4 + _WEEKDAYS.index(last)
        return written((end - 6) * 86_400, "%Y-%m-%d/") + written(end * 86_400, "%Y-%m-%d")
    seconds, form = _EVEN_PERIODS[unit]
    return written(counts * seconds, form)
