"""Numbers as people write them."""

import math
import re
from collections.abc import Iterable

import polars as pl

from howsure.tables.column import Column

# In lower case. The second set could well be labels, so it counts only among numbers and times.
MISSING_LABELS = frozenset({"", "na", "nan", "null", "n/a", "#n/a", "<na>", "\\n"})
MISSING = MISSING_LABELS | {"none", "nat", "-nan"}
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Postgres and R write these. They are kept apart since a column may well be named t or f.
_TRUTH_LETTERS = {"t": 1.0, "f": 0.0}

_SPACES = " \u00a0\u202f\u2009"
_GAP = f"[{_SPACES}'\u2019]"
_SIGN = "[-+−]?"
_TAIL = f"[{_SPACES}]?%?"


def _written_with(decimal: str, thousands: str) -> str:
    grouped = "|".join(f"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in (thousands, _GAP))
    fraction = f"(?:{decimal}[0-9]*)?"
    ungrouped = f"(?:[0-9]+{fraction}|{decimal}[0-9]+)(?:[eE]{_SIGN}[0-9]+)?"
    return f"{_SIGN}(?:{ungrouped}|(?:{grouped}){fraction}){_TAIL}"


_FORMS = {"point": _written_with(r"\.", ","), "comma": _written_with(",", r"\.")}
LOOKS_NUMERIC = f"(?:{_FORMS['point']}|{_FORMS['comma']}|{_SIGN}(?i:inf|infinity))"
# 1,234 and 1.234 are numbers under either mark, but not the same number.
_EITHER = f"^{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}{_TAIL}$"


def is_missing(text: pl.Series, markers: frozenset[str] = MISSING) -> pl.Series:
    return text.is_null() | text.str.strip_chars().str.to_lowercase().is_in(list(markers))


def looks_numeric(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.contains(f"^{LOOKS_NUMERIC}$").fill_null(False)


def decimal_signs(text: pl.Series) -> dict[str, pl.Series]:
    """The values that can be read with only one of the marks, and those like 1,234."""
    text = text.str.strip_chars()
    point = text.str.contains(f"^{_FORMS['point']}$")
    comma = text.str.contains(f"^{_FORMS['comma']}$")
    either = point & comma & text.str.contains(",", literal=True)
    return {"point": point & ~comma, "comma": comma & ~point, "either": either}


def more_than_numbers(text: pl.Series) -> bool:
    """Whether floats would lose a percent sign, the zeros of a code or the end of a long number."""
    return text.str.contains(r"%|^\s*-?0[0-9]|^\s*-?[0-9]{16}").any()


class MixedColumns:
    """The columns of one source that hold text beside true numbers.

    A true number says nothing about the mark of the text 1.234. A column with such text is noted
    as `unsettled`, and is then read only by `decimal`, the mark that the user stated.
    """

    def __init__(self, decimal: str | None) -> None:
        self._decimal = decimal
        self.unsettled: set[str] = set()

    def spell(self, name: str, text: pl.Series, numeric: pl.Series) -> pl.Series:
        """The column's text, in which the true numbers, marked `numeric`, read as themselves."""
        if leaves_mark_open(text.filter(~numeric)):
            self.unsettled.add(name)
            if self._decimal == "comma":
                return text.str.replace("^(-?[0-9]+)[.]", "${1},").zip_with(numeric, text)
        return unmistakable(text, numeric)


def unmistakable(text: pl.Series, numeric: pl.Series) -> pl.Series:
    """Beside text with commas, a true 1.234 could be taken for 1234, so it becomes 1.2340."""
    if not text.str.contains(",", literal=True).any():
        return text
    return (text + "0").zip_with(numeric & text.str.contains(_EITHER).fill_null(False), text)


def leaves_mark_open(text: pl.Series) -> bool:
    """Whether some of the text is like 1.234 or 1,234, and none of it shows which mark it has."""
    if not text.str.strip_chars().str.contains(_EITHER).any():
        return False
    signs = decimal_signs(text)
    return not (signs["point"].any() or signs["comma"].any())


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks without which some of the cells cannot be read."""
    point, comma = (re.compile(_FORMS[mark]).fullmatch for mark in ("point", "comma"))
    marked = {cell.strip() for cell in cells if "." in cell or "," in cell}
    fits = {(bool(point(cell)), bool(comma(cell))) for cell in marked}
    return {
        mark for mark, fit in (("point", (True, False)), ("comma", (False, True))) if fit in fits
    }


def read_numbers(
    column: Column, mark: str | None, percent: bool = False, truths: bool = False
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
            values.str.strip_chars().str.contains(_EITHER),
            "the mark may be a decimal one or stand between thousands. "
            "Say which with --decimal point or --decimal comma.",
        )
    numbers, stray = parse_numbers(values, mark or "point", percent, truths)
    if stray.any():
        column.refuse_any(
            stray & looks_numeric(values),
            f"the column is otherwise read with a decimal {mark or 'point'}. Use one mark "
            "throughout; --decimal says which.",
        )
        column.refuse_any(
            stray, "that is not a number. Correct it, or leave the cell empty if it is missing."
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
    stray = numbers.is_null() & text.is_not_null()
    if stray.any():
        places = stray.arg_true()
        rest = text.gather(places).str.strip_chars()
        parsed = _parse_loosely(rest, mark, percent)
        if truths:
            words = rest.str.to_lowercase().replace_strict(TRUTH | _TRUTH_LETTERS, default=None)
            parsed = parsed.fill_null(words.cast(pl.Float64))
        numbers = numbers.scatter(places, parsed)
        stray = stray.scatter(places, parsed.is_null() & ~is_missing(rest))
    return without_nan(numbers), stray


def without_nan(numbers: pl.Series) -> pl.Series:
    # A sum shows any NaN without the query that `is_nan` plans, which wide tables pay per column.
    return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers


def _parse_loosely(text: pl.Series, mark: str, percent: bool) -> pl.Series:
    cell = pl.col("text")
    bare = cell.str.replace_all(f"{_GAP}|%|" + ("," if mark == "point" else r"\."), "")
    number = bare.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)
    valid = cell.str.contains(f"^(?:{_FORMS[mark]}|{_SIGN}(?i:inf|infinity))$")
    numbers = text.to_frame("text").select(pl.when(valid).then(number)).to_series()
    if percent:
        return _hundredth(numbers)
    return _hundredth(numbers).zip_with(text.str.ends_with("%"), numbers)


def _hundredth(numbers: pl.Series) -> pl.Series:
    """Move the decimal point: 0.7 / 100 is not the float that 0.007 is, and bins would tell."""
    moved = (numbers.cast(pl.String) + "e-2").cast(pl.Float64, strict=False)
    return moved.fill_null(numbers / 100)
