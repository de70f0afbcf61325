"""Numbers as people write them."""

import math
import re
from collections.abc import Iterable

import polars as pl

from howsure.tables.column import StoredColumn

# In lower case. The second set could well be labels, so it counts only among numbers and times.
MISSING_LABELS = frozenset({"", "na", "nan", "null", "n/a", "#n/a", "<na>", "\\n"})
MISSING = MISSING_LABELS | {"none", "nat", "-nan"}
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Postgres and R write these. They are not in TRUTH, since a column may well be named t or f.
_TRUTH_LETTERS = {"t": 1.0, "f": 0.0}

_SPACES = " \u00a0\u202f\u2009"
_THOUSANDS_GAP = f"[{_SPACES}'\u2019]"
_SIGN = "[-+−]?"
_PERCENT_SIGN = f"[{_SPACES}]?%?"


def _number_pattern(decimal: str, thousands: str) -> str:
    separators = (thousands, _THOUSANDS_GAP)
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in separators)
    fraction = f"(?:{decimal}[0-9]*)?"
    ungrouped = f"(?:[0-9]+{fraction}|{decimal}[0-9]+)(?:[eE]{_SIGN}[0-9]+)?"
    return f"{_SIGN}(?:{ungrouped}|(?:{grouped}){fraction}){_PERCENT_SIGN}"


_PATTERNS = {"point": _number_pattern(r"\.", ","), "comma": _number_pattern(",", r"\.")}
LOOKS_NUMERIC = f"(?:{_PATTERNS['point']}|{_PATTERNS['comma']}|{_SIGN}(?i:inf|infinity))"
# 1,234 and 1.234 are numbers under either mark, but not the same number.
_AMBIGUOUS = f"^{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}{_PERCENT_SIGN}$"


def is_missing(text: pl.Series, markers: frozenset[str] = MISSING) -> pl.Series:
    return text.is_null() | text.str.strip_chars().str.to_lowercase().is_in(list(markers))


def looks_numeric(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.contains(f"^{LOOKS_NUMERIC}$").fill_null(False)


def decimal_signs(text: pl.Series) -> dict[str, pl.Series]:
    """Masks of the values that need a decimal "point", a "comma", or take "either", as 1,234."""
    text = text.str.strip_chars()
    point = text.str.contains(f"^{_PATTERNS['point']}$")
    comma = text.str.contains(f"^{_PATTERNS['comma']}$")
    either = point & comma & text.str.contains(",", literal=True)
    return {"point": point & ~comma, "comma": comma & ~point, "either": either}


def floats_would_lose_text(text: pl.Series) -> bool:
    """Whether floats would lose a percent sign, the zeros of a code or the end of a long number."""
    return text.str.contains(r"%|^\s*-?0[0-9]|^\s*-?[0-9]{16}").any()


class MixedColumns:
    """The columns of one source that hold text beside stored numbers, as a workbook's can.

    A stored number says nothing about the mark of the text 1.234. A column with such text is noted
    as `unsettled`, and is then read only by `decimal`, the mark that the user stated.
    """

    def __init__(self, decimal: str | None) -> None:
        self._decimal = decimal
        self.unsettled: set[str] = set()

    def spell(self, name: str, text: pl.Series, numeric: pl.Series) -> pl.Series:
        """The column's text, written so that the stored numbers (`numeric`) keep their values."""
        if mark_is_ambiguous(text.filter(~numeric)):
            self.unsettled.add(name)
            if self._decimal == "comma":
                return text.str.replace("^(-?[0-9]+)[.]", "${1},").zip_with(numeric, text)
        return disambiguated(text, numeric)


def disambiguated(text: pl.Series, numeric: pl.Series) -> pl.Series:
    """Beside text with commas, a stored 1.234 could be taken for 1234, so it becomes 1.2340."""
    if not text.str.contains(",", literal=True).any():
        return text
    return (text + "0").zip_with(numeric & text.str.contains(_AMBIGUOUS).fill_null(False), text)


def mark_is_ambiguous(text: pl.Series) -> bool:
    """Whether some of the text is like 1.234 or 1,234, and none of it shows which mark it has."""
    if not text.str.strip_chars().str.contains(_AMBIGUOUS).any():
        return False
    signs = decimal_signs(text)
    return not (signs["point"].any() or signs["comma"].any())


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some of the cells cannot be read."""
    point, comma = (re.compile(_PATTERNS[mark]).fullmatch for mark in ("point", "comma"))
    marked = {cell.strip() for cell in cells if "." in cell or "," in cell}
    readings = {(bool(point(cell)), bool(comma(cell))) for cell in marked}
    marks = set()
    if (True, False) in readings:
        marks.add("point")
    if (False, True) in readings:
        marks.add("comma")
    return marks


def read_numbers(
    column: StoredColumn, mark: str | None, percent: bool = False, truths: bool = False
) -> pl.Series:
    """Float64 with nulls. `mark` is the column's decimal mark, or None where nothing settles it."""
    values = column.values
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = without_nan(values.cast(pl.Float64))
        return _hundredth(numbers) if percent else numbers
    if values.dtype != pl.String:
        column.refuse_type("numbers")
    if mark is None:
        column.refuse_any(
            values.str.strip_chars().str.contains(_AMBIGUOUS),
            "the mark may be a decimal one or stand between thousands. "
            "Say which with --decimal point or --decimal comma.",
        )
    numbers, unparsed = parse_numbers(values, mark or "point", percent, truths)
    if unparsed.any():
        column.refuse_any(
            unparsed & looks_numeric(values),
            f"the column is otherwise read with a decimal {mark or 'point'}. Use one mark "
            "throughout; --decimal says which.",
        )
        column.refuse_any(
            unparsed, "that is not a number. Correct it, or leave the cell empty if it is missing."
        )
    return numbers


def parse_numbers(
    text: pl.Series, mark: str, percent: bool = False, truths: bool = False
) -> tuple[pl.Series, pl.Series]:
    """The numbers, and a mask of the text that is neither a number nor a missing value."""
    if mark == "point":
        numbers = text.cast(pl.Float64, strict=False)
    else:
        swapped = text.str.replace_many([".", ","], ["_", "."])
        numbers = swapped.cast(pl.Float64, strict=False)
    if percent:
        numbers = _hundredth(numbers)
    unparsed = numbers.is_null() & text.is_not_null()
    if unparsed.any():
        positions = unparsed.arg_true()
        leftover = text.gather(positions).str.strip_chars()
        parsed = _parse_loosely(leftover, mark, percent)
        if truths:
            words = leftover.str.to_lowercase().replace_strict(TRUTH | _TRUTH_LETTERS, default=None)
            parsed = parsed.fill_null(words.cast(pl.Float64))
        numbers = numbers.scatter(positions, parsed)
        unparsed = unparsed.scatter(positions, parsed.is_null() & ~is_missing(leftover))
    return without_nan(numbers), unparsed


def without_nan(numbers: pl.Series) -> pl.Series:
    # A sum shows any NaN without the query that `is_nan` plans, which wide tables pay per column.
    return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers


def _parse_loosely(text: pl.Series, mark: str, percent: bool) -> pl.Series:
    """The slower parser, for thousands separators, percent signs and the minus sign of print."""
    cell = pl.col("text")
    bare = cell.str.replace_all(f"{_THOUSANDS_GAP}|%|" + ("," if mark == "point" else r"\."), "")
    number = bare.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
    valid = cell.str.contains(f"^(?:{_PATTERNS[mark]}|{_SIGN}(?i:inf|infinity))$")
    numbers = text.to_frame("text").select(pl.when(valid).then(number)).to_series()
    if percent:
        return _hundredth(numbers)
    return _hundredth(numbers).zip_with(text.str.ends_with("%"), numbers)


def _hundredth(numbers: pl.Series) -> pl.Series:
    """Move the decimal point: 0.7 / 100 is not the float 0.007, and could change bins."""
    moved = (numbers.cast(pl.String) + "e-2").cast(pl.Float64, strict=False)
    return moved.fill_null(numbers / 100)
