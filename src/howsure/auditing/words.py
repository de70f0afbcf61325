"""Numbers as they stand in a sentence."""

import math


def percent(share: float) -> str:
    """With the digits that tell it from 0 and from 100."""
    nearest = min(abs(share), abs(1 - share)) * 100
    if nearest < 1e-7:
        return f"{round(share * 100)}%"
    digits = 0 if nearest >= 10 else 1 - math.floor(math.log10(nearest))
    text = f"{share * 100:.{digits}f}"
    return (text.rstrip("0").rstrip(".") if digits else text) + "%"


def level_text(level: float) -> str:
    return f"{round(level * 100, 1 if 0.001 < level < 0.999 else 4):g}%"


def span(low: float, high: float) -> str:
    return f"{percent(max(low, 0.0))[:-1]} to {percent(min(high, 1.0))}"


def rate_text(rate: float, margin: float) -> str:
    known = f" ({span(rate - margin, rate + margin)})" if math.isfinite(margin) else ""
    return f"{percent(rate)} of the time{known}"


def few_digits(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def roughly(count: float, digits: int = 2) -> int:
    """Rounded up to a few leading digits."""
    step = 10 ** max(math.floor(math.log10(max(count, 1))) + 1 - digits, 0)
    return int(math.ceil(count / step - 1e-9) * step)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
