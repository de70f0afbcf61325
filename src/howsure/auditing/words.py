"""Numbers as they stand in a sentence."""

import math


def percent(share: float, decimals: int | None = None) -> str:
    """By default, with the digits that tell it from 0 and from 100."""
    decimals = _decimals(min(abs(share), abs(1 - share))) if decimals is None else decimals
    return f"{round(share * 100, decimals) + 0.0:.10g}%"


def _decimals(distance: float) -> int:
    """The decimals of a percentage that show this distance to within about a tenth."""
    return 0 if distance < 1e-9 else min(max(-math.floor(math.log10(distance * 25)), 0), 4)


def level_text(level: float) -> str:
    return percent(level, 1 if 0.001 < level < 0.999 else 4)


def rates(observed: float, margin: float, stated: float) -> tuple[str, str]:
    """An observed rate with its interval, and the stated one, in digits that tell them apart."""
    apart = _decimals(abs(observed - stated) * 2)
    decimals, stated_decimals = (max(apart, _decimals(min(x, 1 - x))) for x in (observed, stated))
    told = f"{percent(observed, decimals)} of the time"
    if math.isfinite(margin):
        low, high = max(observed - margin, 0.0), min(observed + margin, 1.0)
        decimals = max(decimals, _decimals(margin * 4))
        told += f" ({percent(low, decimals)[:-1]} to {percent(high, decimals)})"
    return told, percent(stated, stated_decimals)


def few_digits(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def roughly(count: float, digits: int = 2) -> int:
    """Rounded up to a few leading digits."""
    step = 10 ** max(math.floor(math.log10(max(count, 1))) + 1 - digits, 0)
    return int(math.ceil(count / step - 1e-9) * step)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
