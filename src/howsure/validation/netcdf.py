"""What the attributes of a netCDF variable say about its values, by the CF conventions.

xarray leaves some of this undone: the default fill, valid ranges, and calendars without cftime.

A value is missing if it is the `_FillValue`, a `missing_value` or the default fill, or lies outside
`valid_range`, `valid_min` or `valid_max`. Units such as "days since 2020-01-01" give dates, also in
the calendars noleap, all_leap and 360_day. Units of just "days" stay numbers.
"""

import re
import warnings
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from howsure.errors import HowsureWarning
from howsure.maths.types import Bools, Floats, Ints

Dates = NDArray[np.datetime64]

# What a cell holds that was never written (netCDF4.default_fillvals). Bytes have none.
_FLOAT_FILL = 9.969209968386869e36
_INTEGER_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
_CODES = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset")
_STORAGE = (*_CODES, *_PACKING, "_Unsigned")
_RANGES = ("valid_range", "valid_min", "valid_max")
STORAGE_ATTRIBUTES = (*_STORAGE, *_RANGES)

_DAY = 86_400_000_000  # microseconds, as all lengths of time here
_UNITS = {
    "week": 7 * _DAY,
    **dict.fromkeys(("day", "d"), _DAY),
    **dict.fromkeys(("hour", "hr", "h"), _DAY // 24),
    **dict.fromkeys(("minute", "min"), 60_000_000),
    **dict.fromkeys(("second", "sec", ""), 1_000_000),
    "millisecond": 1000,
    "microsecond": 1,
    "nanosecond": 0.001,
}
_MONTHS_IN = {"month": 1, "year": 12}
_NO_LEAP = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_MODEL_CALENDARS = {
    **dict.fromkeys(("noleap", "365_day"), _NO_LEAP),
    **dict.fromkeys(("all_leap", "366_day"), (31, 29, *_NO_LEAP[2:])),
    "360_day": (30,) * 12,
}
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian")
_SINCE = re.compile(
    r"(?P<unit>[a-z]+) +since +(?P<year>\d{1,4})(?:-(?P<month>1[0-2]|0?[1-9])"
    r"(?:-(?P<day>\d\d?))?)?"
    r"(?:[ t]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d*)?))?)?)?"
    r" *(?:z|utc|gmt)? *(?:(?P<sign>[-+]?)(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)


class _Epoch(NamedTuple):
    """The moment that times are counted from. `clock` is how far into that day it lies, in UTC."""

    year: int
    month: int
    day: int
    clock: int
    calendar: str


def is_labelled(value: Any) -> bool:
    """Whether it is a DataArray."""
    return hasattr(value, "dims") and hasattr(value, "coords") and hasattr(value, "dtype")


def decoded(variable: Any) -> Any:
    """A DataArray unpacked, with NaN for what is missing and dates for times. Others are as given.

    It may be as the file has it, or as xarray has decoded it. A second decoding changes nothing.
    """
    if not is_labelled(variable) or variable.dtype.kind not in "fiuO":
        return variable
    values = variable.to_numpy()
    if values.dtype.kind == "O":
        holds_dates = values.size and all(map(is_cftime, values.flat))
        result = from_cftime(values) if holds_dates else values
    else:
        result = _numbers(variable, values)
        if time_units := _time_units(variable):
            result = _dates(result, *time_units)
    if result is values:
        return variable
    applied = list(STORAGE_ATTRIBUTES)
    if result.dtype.kind == "M":
        applied += ["units", "calendar"]
    attributes = {key: value for key, value in variable.attrs.items() if key not in applied}
    return type(variable)(result, variable.coords, variable.dims, variable.name, attributes)


def overwrite(stored: Any, values: Floats) -> None:
    """Write numbers over an h5py dataset's. A missing cell gets its fill value, or else NaN.

    Its valid range goes, or a new number outside that would be read as missing.
    """
    if stored.dtype.kind != "f" or any(name in stored.attrs for name in _PACKING):
        raise ValueError(f"{stored.name[1:]!r} is packed or whole, and cannot hold the new values.")
    stored[...] = np.where(np.isnan(values), stored.attrs.get("_FillValue", np.nan), values)
    for name in _RANGES:
        stored.attrs.pop(name, None)


def counts_real_time(variable: Any) -> bool:
    """Whether its numbers are times in a calendar whose every date exists."""
    time_units = _time_units(variable)
    return time_units is not None and time_units[1].calendar in _REAL_CALENDARS


class _Storage(NamedTuple):
    """How a variable lies in its file: value = stored × scale + offset, if it is packed."""

    attributes: dict[str, Any]
    dtype: np.dtype[Any]
    unsigned: bool  # whether its signed integers are to be read as unsigned

    @classmethod
    def of(cls, variable: Any, values: NDArray[Any]) -> "_Storage":
        # xarray moves what it has applied from the attributes to the encoding.
        pending = {key: variable.attrs[key] for key in _STORAGE if key in variable.attrs}
        attributes = variable.encoding | pending
        dtype = np.dtype(attributes.get("dtype", values.dtype))
        if dtype.kind not in "fiu":
            dtype = values.dtype
        unsigned = dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
        return cls(attributes, dtype, unsigned)

    @property
    def packed(self) -> bool:
        return any(key in self.attributes for key in _PACKING)

    def as_stored(self, attribute: Any) -> NDArray[Any]:
        """An attribute's numbers, to be compared with stored values."""
        numbers = _attribute(attribute)
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return numbers.astype(self.dtype)  # a double 1e20 is to match a float 1e20
        if self.unsigned:
            return numbers.astype(self.dtype).astype(f"u{self.dtype.itemsize}")
        return numbers

    def missing_codes(self) -> list[Any]:
        attributes, dtype = self.attributes, self.dtype
        codes = [x for key in _CODES if key in attributes for x in self.as_stored(attributes[key])]
        if dtype.kind == "f":
            # No measurement has this value, so it is missing also where xarray has copied it to a
            # file with another _FillValue. A float16 cannot hold it.
            if dtype.itemsize > 2:
                codes.append(_FLOAT_FILL)
        elif "dtype" in attributes and attributes.get("_FillValue") is None and dtype.itemsize > 1:
            codes.append(_INTEGER_FILLS[dtype.str[1:]])
        return codes


def _numbers(variable: Any, values: NDArray[Any]) -> NDArray[Any]:
    """Unpacked, with NaN for each code of a missing value and for what is out of range."""
    storage = _Storage.of(variable, values)
    stored, values = _stored_and_unpacked(variable, values, storage)
    missing = np.zeros(values.shape, bool)
    for code in storage.missing_codes():
        missing |= stored == code
    for key in _RANGES:
        if key in variable.attrs:
            limits = _attribute(variable.attrs[key])
            # Some archives state the range of packed integers in the unpacked units, as floats.
            if storage.packed and storage.dtype.kind != "f" and limits.dtype.kind == "f":
                invalid = _outside(values, key, limits)
            else:
                invalid = _outside(stored, key, storage.as_stored(limits))
            if _range_holds(variable, key, invalid & ~missing, ~missing & ~np.isnan(values)):
                missing |= invalid
    return np.where(missing, np.nan, values) if missing.any() else values


def _stored_and_unpacked(
    variable: Any, values: NDArray[Any], storage: _Storage
) -> tuple[NDArray[Any], NDArray[Any]]:
    """`values` are the one or the other, according to whether xarray has unpacked them."""
    if storage.unsigned and "_Unsigned" in variable.attrs:
        values = values.astype(f"u{storage.dtype.itemsize}")
    if not storage.packed:
        return values, values
    scale = storage.attributes.get("scale_factor", 1)
    offset = storage.attributes.get("add_offset", 0)
    if any(key in variable.attrs for key in _PACKING):
        return values, values.astype(np.float64) * scale + offset
    stored = (values.astype(np.float64) - offset) / scale
    return stored.astype(storage.dtype) if storage.dtype.kind == "f" else np.rint(stored), values


def _attribute(attribute: Any) -> NDArray[Any]:
    """Its numbers, which some files write as text."""
    numbers = np.ravel(() if attribute is None else attribute)
    if numbers.dtype.kind in "fiu":
        return numbers
    try:
        return np.array(re.findall(r"[^\s,\[\]]+", " ".join(numbers.astype(str))), float)
    except ValueError:
        return np.empty(0)  # such as "none" or "N/A", which no number equals


def _outside(values: NDArray[Any], key: str, limits: NDArray[Any]) -> Bools:
    outside = np.zeros(values.shape, bool)
    if len(limits) == (2 if key == "valid_range" else 1):
        if key != "valid_max":
            outside |= values < limits[0]
        if key != "valid_min":
            outside |= values > limits[-1]
    return outside


def _range_holds(variable: Any, key: str, invalid: Bools, present: Bools) -> bool:
    """Arithmetic in xarray drops the encoding and keeps the range, which may then be out of date.

    So the range of a computed variable is not believed where most of its values lie outside.
    """
    count, total, computed = invalid.sum(), present.sum(), "dtype" not in variable.encoding
    holds = not computed or 2 * count <= total
    if count and (computed or count == total):
        consequence = (
            "They count as missing" if holds else "It is taken to be out of date, and ignored"
        )
        warnings.warn(
            f"{count:,} of the {total:,} values of {variable.name or 'an array'!r} lie outside its "
            f"{key}. {consequence}. If the units have changed, correct or remove that attribute.",
            HowsureWarning,
            stacklevel=2,
        )
    return bool(holds)


def _time_units(variable: Any) -> tuple[str, _Epoch] | None:
    """The unit and the epoch, for numbers with units such as "days since 2020-01-01"."""
    parts = _SINCE.fullmatch(str(variable.attrs.get("units", "")).strip().lower())
    calendar = str(variable.attrs.get("calendar", "standard")).lower()
    if not parts or variable.dtype.kind not in "fiu":
        return None
    unit = parts["unit"].removesuffix("s")
    if unit not in _UNITS | _MONTHS_IN or calendar not in (*_MODEL_CALENDARS, *_REAL_CALENDARS):
        return None
    hour, minute, second, hours, minutes = (
        float(parts[name] or 0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    zone = (60 * hours + minutes) * (-1 if parts["sign"] == "-" else 1)
    clock = round(((60 * hour + minute - zone) * 60 + second) * 1e6)
    year, month, day = (int(parts[name] or 1) for name in ("year", "month", "day"))
    return unit, _Epoch(year, month, day, clock, calendar)


def is_cftime(value: object) -> bool:
    return hasattr(value, "has_year_zero")


def from_cftime(values: NDArray[Any]) -> NDArray[Any]:
    """The dates of cftime's objects, in the real calendar."""
    start = values.flat[0].replace(hour=0, minute=0, second=0, microsecond=0)
    counts = ((values - start) // timedelta(microseconds=1)).astype(np.int64)
    return _dates(
        counts, "microsecond", _Epoch(start.year, start.month, start.day, 0, start.calendar)
    )


def _dates(counts: NDArray[Any], unit: str, epoch: _Epoch) -> NDArray[Any]:
    """Counts of a unit since the epoch. They stay numbers if they leave the years 1 to 9999."""
    known = ~np.isnan(counts)
    numbers = np.where(known, counts, counts[known][0] if known.any() else 0)
    length = _MONTHS_IN[unit] * 31 * _DAY if unit in _MONTHS_IN else _UNITS[unit]
    if np.abs(numbers.astype(np.float64)).max(initial=0) * length > 10_000 * 366 * _DAY:
        return counts
    if unit in _MONTHS_IN:
        dates = _after_months(numbers.astype(np.float64) * _MONTHS_IN[unit], epoch)
    elif epoch.calendar in _MODEL_CALENDARS:
        dates = _in_model_calendar(_elapsed(numbers, length) + epoch.clock, epoch)
    else:
        days = epoch.day - 1 + _julian_lag(epoch)
        elapsed = _elapsed(numbers, length) + epoch.clock + days * _DAY
        dates = _month_starts(12 * epoch.year + epoch.month - 1) + elapsed.astype("m8[us]")
    if ((dates < _month_starts(12)) | (dates >= _month_starts(120_000))).any():
        return counts
    return np.where(known, dates, np.datetime64("NaT", "us"))


def _elapsed(numbers: NDArray[Any], length: float) -> Ints:
    """Whole units are counted apart from their fraction, since a float would round their sum."""
    if length < 1:
        return np.asarray(numbers // round(1 / length), np.int64)
    whole, fraction = np.divmod(
        numbers.astype(np.float64) if numbers.dtype.kind == "f" else numbers, 1
    )
    return np.asarray(
        whole.astype(np.int64) * int(length) + np.rint(fraction * float(length)).astype(np.int64)
    )


def _month_starts(months: Ints | int) -> Dates:
    """Of months counted from January of the year 0."""
    return np.asarray(months - 12 * 1970).astype("M8[M]").astype("M8[us]")


def _julian_lag(epoch: _Epoch) -> int:
    """The days by which a Julian date trails the Gregorian. "standard" is Julian before 1582."""
    mixed = epoch.calendar in ("standard", "gregorian")
    if epoch.calendar != "julian" and not (mixed and epoch[:3] < (1582, 10, 15)):
        return 0
    year = epoch.year - 1 if epoch.month <= 2 else epoch.year
    return year // 100 - year // 400 - 2


def _after_months(months: Floats, epoch: _Epoch) -> Dates:
    """Months are the calendar's, and a fraction is that share of the month that it falls in."""
    whole, fraction = np.divmod(months + 12 * epoch.year + epoch.month - 1, 1)
    start, end = (_month_starts(whole.astype(np.int64) + step) for step in (0, 1))
    within = np.minimum(
        np.timedelta64((epoch.day - 1) * _DAY, "us"), end - start - np.timedelta64(1, "D")
    )
    return np.asarray(start + (end - start) * fraction + within + np.timedelta64(epoch.clock, "us"))


def _in_model_calendar(elapsed: Ints, epoch: _Epoch) -> Dates:
    """Each date keeps its year, month and day.

    29 and 30 February, where there are none, share the last real day.
    So times keep their order and their month, and no two become one.
    """
    lengths = np.array(_MODEL_CALENDARS[epoch.calendar], np.int64) * _DAY
    starts = np.cumsum(lengths) - lengths
    since_new_year = starts[epoch.month - 1] + (epoch.day - 1) * _DAY + elapsed
    years, in_year = np.divmod(since_new_year, lengths.sum())
    month = np.searchsorted(starts, in_year, side="right") - 1
    months, in_month = 12 * (epoch.year + years) + month, in_year - starts[month]
    last_day = (_month_starts(months + 1) - _month_starts(months)).astype(np.int64) - _DAY
    sharing = np.maximum((lengths[month] - last_day) // _DAY, 1)
    in_month = np.minimum(in_month, last_day) + np.maximum(in_month - last_day, 0) // sharing
    return np.asarray(_month_starts(months) + in_month.astype("m8[us]"))
