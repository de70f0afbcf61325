"""Numbers and names as they stand in a sentence."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

Key = tuple[str | None, ...]  # a label for each of some columns
EMPTY = "(empty)"


def percent(share: float, decimals: int | None = None) -> str:
    """A share as a percentage: by default with the decimals that tell it from 0% and 100%."""
    decimals = _decimals(min(abs(share), abs(1 - share))) if decimals is None else decimals
    return f"{round(share * 100, decimals) + 0.0:.10g}%"  # adding 0.0 turns -0.0 into 0.0


def _decimals(distance: float) -> int:
    """The decimals of a percentage that show this distance to within about a tenth."""
    if distance < 1e-9:
        return 0
    decimals = -math.floor(math.log10(distance * 25))
    return min(max(decimals, 0), 4)


def level_text(level: float) -> str:
    """With all the digits of a level such as 0.25%, and one decimal for one such as 2/3."""
    exact = math.isclose(level, round(level, 5), abs_tol=1e-9)
    return percent(level, 1 if 0.001 < level < 0.999 and not exact else 4)


def rates(observed: float, margin: float, stated: float) -> tuple[str, str]:
    """An observed rate with its interval, and the stated one, in digits that tell them apart."""
    gap_decimals = _decimals(abs(observed - stated) * 2)
    decimals = max(gap_decimals, _decimals(min(observed, 1 - observed)))
    stated_decimals = max(gap_decimals, _decimals(min(stated, 1 - stated)))
    observed_text = f"{percent(observed, decimals)} of the time"
    # A symmetric margin on a few rows can span every rate, and would then say nothing.
    if margin < max(observed, 1 - observed):
        low, high = max(observed - margin, 0.0), min(observed + margin, 1.0)
        decimals = max(decimals, _decimals(margin * 4))
        observed_text += f" ({percent(low, decimals)[:-1]} to {percent(high, decimals)})"
    return observed_text, percent(stated, stated_decimals)


def few_digits(value: float, digits: int) -> str:
    """The value to this many significant digits, with commas between thousands."""
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def roughly(count: float, digits: int = 2) -> int:
    """Rounded up to a few leading digits."""
    step = 10 ** max(math.floor(math.log10(max(count, 1))) + 1 - digits, 0)
    return int(math.ceil(count / step - 1e-9) * step)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(words: Sequence[str]) -> str:
    """The words as in 'a, b and c'."""
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def quoted(values: Iterable[object], most: int = 12) -> str:
    """The user's values for a message: few, short, and with control characters escaped."""
    texts = [str(value) for value in values]
    shown = [repr(text if len(text) <= 60 else f"{text[:57]}...") for text in texts[:most]]
    return listed([*shown, f"{len(texts) - most:,} more"] if len(texts) > most else shown)


def first_line(error: BaseException) -> str:
    """The first line of a library's error, cut down to fit in one of our messages."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
    return "".join(letter if letter.isprintable() else "?" for letter in line)


def key_names(keys: Iterable[Key]) -> str:
    """The first few keys, in order and quoted."""
    names = (", ".join(value or EMPTY for value in key) for key in sorted(keys, key=text_order))
    return quoted(dict.fromkeys(names), 5)


def text_order(key: Key) -> list[tuple[bool, str]]:
    """Sorts keys by their labels as text, with missing labels last."""
    return [(value is None, value or "") for value in key]


EPOCH = datetime(1970, 1, 1)
Moment = datetime | float


def moment_at(time: float, calendar: bool) -> Moment:
    """A time column's value as a datetime, if it counts `calendar` microseconds, or a number."""
    if calendar:
        return EPOCH + timedelta(microseconds=int(time))
    return int(time) if time == int(time) else float(f"{time:.15g}")


def moment_text(moment: Moment) -> str:
    """ISO 8601, without the parts that are zero."""
    if not isinstance(moment, datetime):
        return f"{moment:.15g}"
    return moment.isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")


def points(share: float) -> str:
    """A difference of two shares, in percentage points."""
    size = few_digits(share * 100, 2)
    return "1 point" if size == "1" else f"{size} points"
