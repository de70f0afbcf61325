"""The operators and functions of `--where`, with SQL's meaning where Polars has another.

Numbers are Float64, or Int128 where a float would lose digits of a whole number.

Where dialects differ, this holds:

- 7 / 2 is 3.5, −7 % 2 is −1, and 7.5 % 2 is 1.5. 1 / 0, sqrt(−1) and ln(0) are missing.
- round(2.5) is 3, cast(2.7 as integer) is 2, and cast(2.0 as text) is '2'.
- `like` heeds letter case, and a backslash in its pattern needs an `escape` clause. Patterns,
  positions and replacements are constants.
- `concat`, `least` and `greatest` pass over a missing value.
- In `extract` and `date_part`, `dow` counts from Sunday as 0. `epoch` is a length of time in
  seconds.
"""

import operator
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from howsure.tables.where.syntax import UnusableError

EXACT = 2**53  # a float holds every whole number up to here

_TIME_PARTS = {
    **{part: part for part in ("year", "quarter", "month", "week", "day", "hour", "minute")},
    **{"second": "second", "doy": "ordinal_day", "isodow": "weekday", "dow": "weekday"},
}


class Function(NamedTuple):
    """A function's types, such as "number". `int` and `str` stand for constants of that type."""

    result_type: str
    parameter_types: tuple[str | type, ...]
    compute: Callable[..., pl.Series]
    optional: int = 0  # how many of the last parameters may be left out


def exceeds_exact(numbers: pl.Series) -> bool:
    """Whether any is so large that a float may have rounded it."""
    return bool((numbers.cast(pl.Float64).abs() >= EXACT).any())


def _is_whole(numbers: pl.Series) -> bool:
    """Whether they are whole, and none is a float that may have been rounded."""
    return numbers.dtype.is_integer() or (
        (numbers == numbers.floor()).all() and not exceeds_exact(numbers)
    )


def in_one_dtype(*values: pl.Series) -> list[pl.Series]:
    """In one type that holds them all."""
    if len({series.dtype for series in values}) == 1:
        return list(values)
    if all(map(_is_whole, values)):
        return [series.cast(pl.Int128) for series in values]
    if any(series.dtype.is_integer() and exceeds_exact(series) for series in values):
        raise UnusableError("it mixes fractions with whole numbers too long to be held beside them")
    return [series.cast(pl.Float64) for series in values]


def compare(test: Callable[[Any, Any], pl.Series], a: pl.Series, b: pl.Series) -> pl.Series:
    if a.dtype == b.dtype:
        return test(a, b)
    # Rounding keeps the order, so only a tie between the floats needs the digits.
    float_a, float_b = a.cast(pl.Float64), b.cast(pl.Float64)
    exact = test(a.cast(pl.Int128, strict=False), b.cast(pl.Int128, strict=False))
    return exact.zip_with((float_a == float_b).fill_null(False), test(float_a, float_b))


def _on_floats(compute: Callable[..., pl.Series], *numbers: pl.Series) -> pl.Series:
    return compute(*(series.cast(pl.Float64) for series in numbers)).fill_nan(None)


def _arithmetic(compute: Callable[[Any, Any], pl.Series], a: pl.Series, b: pl.Series) -> pl.Series:
    rounded = _on_floats(compute, a, b)
    if any(map(exceeds_exact, (a, b, rounded))) and _is_whole(a) and _is_whole(b):
        if (rounded.abs() > 1e38).any():
            raise UnusableError("a whole number in it grows past 38 digits")
        return compute(a.cast(pl.Int128), b.cast(pl.Int128))
    return rounded


def _null_unless(numbers: pl.Series, valid: pl.Series) -> pl.Series:
    return numbers.set(~valid.fill_null(False), None)


def _remainder(a: pl.Series, b: pl.Series) -> pl.Series:
    """The remainder of a / b with the sign of `a`, as in SQL."""
    a, b = in_one_dtype(a, b)
    if a.dtype.is_float() and exceeds_exact(a):
        raise UnusableError("it takes the remainder of a number whose last digits are not known")
    if a.dtype.is_integer():
        return a.abs() % b.abs() * a.sign()
    with np.errstate(invalid="ignore"):
        return pl.Series(np.fmod(a.to_numpy(), b.to_numpy())).fill_nan(None)


def _round(numbers: pl.Series, digits: int = 0) -> pl.Series:
    if not 0 <= digits <= 15:
        raise UnusableError("round keeps from 0 to 15 decimals")
    return numbers.round(digits, mode="half_away_from_zero")


def _log10(numbers: pl.Series) -> pl.Series:
    """Polars makes log10(1000) fall short of 3."""
    return pl.Series(np.log10(numbers.to_numpy()))


def _truncate(numbers: pl.Series) -> pl.Series:
    return numbers.abs().floor() * numbers.sign()


def _like(flags: str, text: pl.Series, pattern: str, escape: str = "") -> pl.Series:
    pieces = re.findall(f"{re.escape(escape)}.|.", pattern, re.S)
    if "\\" in pieces:
        raise UnusableError("dialects differ on a backslash in LIKE: add ESCAPE and a character")
    wild = {"%": ".*", "_": "."}
    body = "".join(wild.get(piece) or pl.escape_regex(piece[-1]) for piece in pieces)
    return text.str.contains(f"(?{flags})^{body}$")


def _substr(text: pl.Series, start: int, length: int | None = None) -> pl.Series:
    if start < 1 or (length or 0) < 0:
        raise UnusableError("substr counts from 1; for the end of a text, use right")
    return text.str.slice(start - 1, length)


def _replace(text: pl.Series, old: str, new: str) -> pl.Series:
    return text.str.replace_many([old], [new]) if old else text


def _regexp_like(text: pl.Series, pattern: str, flags: str = "") -> pl.Series:
    return text.str.contains(f"(?{flags}){pattern}" if flags else pattern)


def _time_part(part: str, times: pl.Series) -> pl.Series:
    if (part := part.lower()) not in _TIME_PARTS:
        raise UnusableError(f"the parts of a time are {', '.join(_TIME_PARTS)}")
    values: pl.Series = getattr(times.dt, _TIME_PARTS[part])().cast(pl.Float64)
    return values % 7 if part == "dow" else values


def _identity(values: pl.Series) -> pl.Series:
    return values


def _of_numbers(count: int, compute: Callable[..., pl.Series]) -> Function:
    return Function("number", ("number",) * count, compute)


def _trimming(method: str) -> Function:
    return Function(
        "text", ("text", str), lambda text, characters=" ": getattr(text.str, method)(characters), 1
    )


FUNCTIONS = {
    "and": Function("truth", ("truth", "truth"), operator.and_),
    "or": Function("truth", ("truth", "truth"), operator.or_),
    "not": Function("truth", ("truth",), operator.invert),
    "+": _of_numbers(2, partial(_arithmetic, operator.add)),
    "-": _of_numbers(2, partial(_arithmetic, operator.sub)),
    "*": _of_numbers(2, partial(_arithmetic, operator.mul)),
    "/": _of_numbers(2, partial(_on_floats, lambda a, b: a / _null_unless(b, b != 0))),
    **dict.fromkeys(("%", "mod"), _of_numbers(2, _remainder)),
    **dict.fromkeys(("pow", "power"), _of_numbers(2, partial(_on_floats, operator.pow))),
    **{name: _of_numbers(1, getattr(pl.Series, name)) for name in ("abs", "ceil", "floor", "sign")},
    "sqrt": _of_numbers(1, partial(_on_floats, pl.Series.sqrt)),
    "exp": _of_numbers(1, partial(_on_floats, pl.Series.exp)),
    "ln": _of_numbers(1, partial(_on_floats, lambda x: _null_unless(x, x > 0).log())),
    "log10": _of_numbers(1, partial(_on_floats, lambda x: _log10(_null_unless(x, x > 0)))),
    "round": Function("number", ("number", int), _round, 1),
    "||": Function("text", ("text", "text"), operator.add),
    "like": Function("truth", ("text", str, str), partial(_like, "s"), 1),
    "ilike": Function("truth", ("text", str, str), partial(_like, "si"), 1),
    "lower": Function("text", ("text",), lambda text: text.str.to_lowercase()),
    "upper": Function("text", ("text",), lambda text: text.str.to_uppercase()),
    "length": Function("number", ("text",), lambda text: text.str.len_chars().cast(pl.Float64)),
    "trim": _trimming("strip_chars"),
    "ltrim": _trimming("strip_chars_start"),
    "rtrim": _trimming("strip_chars_end"),
    "left": Function("text", ("text", int), lambda text, count: text.str.head(count)),
    "right": Function("text", ("text", int), lambda text, count: text.str.tail(count)),
    "substr": Function("text", ("text", int, int), _substr, 1),
    "replace": Function("text", ("text", str, str), _replace),
    "starts_with": Function("truth", ("text", "text"), lambda a, b: a.str.starts_with(b)),
    "ends_with": Function("truth", ("text", "text"), lambda a, b: a.str.ends_with(b)),
    "regexp_like": Function("truth", ("text", str, str), _regexp_like, 1),
    "date_part": Function("number", (str, "time"), _time_part),
    **{
        part: Function("number", ("time",), partial(_time_part, part))
        for part in ("year", "month", "day", "hour", "minute")
    },
    "epoch": Function("number", ("duration",), _identity),
    "as text": Function("text", ("text",), _identity),
    "as integer": _of_numbers(1, _truncate),
    "as real": _of_numbers(1, partial(_on_floats, _identity)),
    "as boolean": Function("truth", ("truth",), _identity),
    "as timestamp": Function("time", ("time",), _identity),
    "as date": Function("time", ("time",), lambda times: times.dt.truncate("1d")),
}


def _extreme(beats: Callable[[Any, Any], pl.Series], a: pl.Series, b: pl.Series) -> pl.Series:
    return a.zip_with(beats(a, b).fill_null(b.is_null()), b)


def _folding(step: Callable[[pl.Series, pl.Series], pl.Series]) -> Callable[..., pl.Series]:
    return lambda *values: reduce(step, in_one_dtype(*values))


# Each gives one of its arguments, so those are read as whatever the result is compared with.
CHOOSERS = {
    "coalesce": _folding(lambda a, b: a.zip_with(a.is_not_null(), b)),
    "least": _folding(partial(_extreme, operator.lt)),
    "greatest": _folding(partial(_extreme, operator.gt)),
}
