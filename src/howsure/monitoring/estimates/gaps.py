"""One check for each side of each rate, and its gap in each period."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.rates import SURE, Scope, WatchedRate
from howsure.monitoring.sums.totals import Series


class Sides(NamedTuple):
    """For each check: its term's position, and +1 if a high rate is the fault, else −1.

    `parent` is the same check on all the rows. The masks from `overall` on follow `Scope`.
    The last check is that of missing outcomes.
    """

    term: Ints
    sign: Floats
    unstated: Bools
    base: Ints
    scaled: Bools
    parent: Ints
    partial: Bools
    overall: Bools
    tail: Bools
    far: Bools
    confident: Bools
    ranged: Bools
    missing: Bools


@lru_cache(maxsize=256)
def sides_of(terms: tuple[WatchedRate, ...]) -> Sides:
    position = {term.name: index for index, term in enumerate(terms)}
    checks = [
        (index, sign, term)
        for index, term in enumerate(terms)
        for sign, direction in ((-1.0, term.when_low), (1.0, term.when_high))
        if direction
    ]
    check = {(term.name, sign): place for place, (_, sign, term) in enumerate(checks)}
    found = [
        (
            *(index, sign, term.unstated, position[term.scaled or term.name], bool(term.scaled)),
            *(check[term.parent or term.name, sign], term.scope.partial),
            *(term.scope is scope for scope in Scope),
        )
        for index, sign, term in checks
    ]
    return Sides(*map(np.array, zip(*found, strict=True)))


def gaps_of(series: Series, sides: Sides, expected: Floats) -> tuple[Floats, Floats]:
    """(periods, checks): how far the rate is off towards the fault, and its independent variance.

    Ties count for the forecast: on each side, as whatever makes the gap smaller. Where a period
    has no rows for a check, the variance is infinite.
    """
    observed, stated = rates_of(series, sides, expected)
    base, noise = series.base[:, sides.term], series.noise[:, sides.term]
    # No forecast states how many go missing, and a reference with none is no ground for 0.
    usual = min(max(expected[-1], 1 - SURE), SURE)
    noise[:, -1] *= usual * (1 - usual)
    with np.errstate(divide="ignore", invalid="ignore"):
        least = (0.1 * series.squares / series.weight**2) ** 2  # certainty is no ground for 0
        least = least[:, None] * (sides.overall | sides.tail | sides.ranged)
        independent = np.where(base > 0, np.fmax(noise / base**2, least), np.inf)
    return sides.sign * (observed - stated), independent


def rates_of(series: Series, sides: Sides, expected: Floats) -> tuple[Floats, Floats]:
    """Observed and stated. Those of no rows are 0."""
    met = np.where(sides.sign > 0, series.strict[:, sides.term], series.inclusive[:, sides.term])
    base = np.where(series.base > 0, series.base, np.inf)[:, sides.term]
    stated = series.stated[:, sides.term] / base
    return met / base, np.where(sides.unstated | sides.missing, expected, stated)
