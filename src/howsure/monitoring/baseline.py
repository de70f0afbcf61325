"""What the reference sets for each series: one check for each side of each term."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.noise import Noise, thresholds
from howsure.monitoring.rates import SURE, Rate
from howsure.monitoring.totals import Series, SeriesName
from howsure.stats.summary import ratio
from howsure.stats.verdict import FALSE_ALARMS

FEWEST_PERIODS = 4
ENOUGH_PERIODS = 12
# A reference may lean this share of the tolerance, and a log that leans as much is still healthy.
# The allowance fades as the reference leans past the tolerance, since that is no health.
_MOST_LEAN = 2 / 3
# As in an audit, misses that are stated to be this rare may be at most twice as frequent.
_RARE = 1 - SURE + 1e-9


class Sides(NamedTuple):
    """For each check: its term's position, and +1 if a high rate is the fault, else −1."""

    term: Ints
    sign: Floats
    unstated: Bools
    base: Ints
    scaled: Bools


@cache
def sides_of(terms: tuple[Rate, ...]) -> Sides:
    position = {term.name: index for index, term in enumerate(terms)}
    found = [
        (index, sign, term.unstated, position[term.scaled or term.name], bool(term.scaled))
        for index, term in enumerate(terms)
        for sign, direction in ((-1.0, term.when_low), (1.0, term.when_high))
        if direction
    ]
    return Sides(*map(np.array, zip(*found, strict=True)))


@dataclass(frozen=True, eq=False)
class Baseline:
    """`scale` is 1, or 4p(1 − p) for a probability's base rate p. `expected` stands in for the
    stated rate of the terms that have none. `jump` is what one case adds to a period's rate.
    `rare` marks the checks whose slack is the stated rate of misses, as that is the smaller.
    """

    sides: Sides
    periods: int
    scale: Floats
    slack: Floats
    rare: Bools
    lean: Floats
    expected: Floats
    noise: Noise
    jump: float
    threshold: Floats
    borrowed: bool = False

    @classmethod
    def of(cls, reference: Series, tolerance: float) -> Self:
        """From the reference's periods that have outcomes. The threshold is set later."""
        sides = sides_of(reference.terms)
        weight = reference.weight.sum()
        cases = reference.weight**2 / reference.squares
        stated, met = (
            totals.sum(axis=0)[sides.term] / weight
            for totals in (reference.stated, reference.strict)
        )
        rates = np.array([reference.stated, reference.strict]).sum(axis=1)[:, sides.base] / weight
        scale = np.where(sides.scaled, (4 * rates * (1 - rates)).max(axis=0).clip(1e-9), 1.0)
        # Half a case on each side keeps a reference with no misses from ruling either out.
        misses = (met + 0.5 / cases.sum()) * sides.unstated
        expected = ratio(misses, misses.sum()) * (stated * sides.unstated).sum()
        lopsided = sides.sign * (1 - 2 * np.where(sides.unstated, expected, stated))
        noise = Noise.of(*gaps_of(reference, sides, expected), lopsided)
        error, slack = np.sqrt(noise.variance / noise.periods), tolerance * scale
        missed = np.where(sides.sign > 0, stated, 1 - stated)
        rare = ~sides.scaled & ~sides.unstated & (missed <= _RARE) & (missed < slack - 1e-9)
        slack = np.where(rare, missed, slack)
        doubt = 2 * error * sides.unstated
        lean = np.minimum(noise.mean - error, 2 * slack - noise.mean).clip(0, _MOST_LEAN * slack)
        jump = float(1 / np.sort(cases)[-1 - len(cases) // 4])
        unset = np.full(len(slack), np.inf)
        return cls(
            sides, len(cases), scale, slack + doubt, rare, lean, expected, noise, jump, unset
        )

    @property
    def lead(self) -> int:
        """The stricter check of the leading term."""
        return int(np.argmin(self.slack[self.sides.term == 0]))


def gaps_of(series: Series, sides: Sides, expected: Floats) -> tuple[Floats, Floats]:
    """(periods, checks): how far the rate is off towards the fault, and its independent variance.

    Ties count for the forecast: on each side, as whatever makes the gap smaller.
    """
    observed, stated = rates_of(series, sides, expected)
    weight = series.weight[:, None]
    least = (0.1 * series.squares[:, None] / weight**2) ** 2  # certainty is no ground for 0
    return sides.sign * (observed - stated), np.maximum(
        series.noise[:, sides.term] / weight**2, least
    )


def rates_of(series: Series, sides: Sides, expected: Floats) -> tuple[Floats, Floats]:
    met = np.where(sides.sign > 0, series.strict[:, sides.term], series.inclusive[:, sides.term])
    weight = series.weight[:, None]
    return met / weight, np.where(sides.unstated, expected, series.stated[:, sides.term] / weight)


def set_baselines(
    watched: list[SeriesName],
    reference: dict[SeriesName, Series],
    tolerance: float,
    horizon: float,
) -> dict[SeriesName, Baseline]:
    """The checks of each watched series that the reference can speak for."""
    own = {}
    for name, series in reference.items():
        labelled = series[series.weight > 0]
        if len(labelled.numbers) >= FEWEST_PERIODS:
            own[name] = Baseline.of(labelled, tolerance)
    found = {name: own[name] for name in watched if name in own}
    found |= _borrowed([name for name in watched if name not in own], own)

    # The wholes and the groups each get half of the false alarms, shared among their checks.
    # Series that only the reference has count too, so that thresholds stay put when they appear.
    grouped = [name.group is not None for name in own | found]
    counts = {view: grouped.count(view) for view in set(grouped)}
    risks = [
        np.full(len(c.slack), FALSE_ALARMS / len(counts) / counts[n.group is not None])
        / len(c.slack)
        for n, c in found.items()
    ]
    return dict(zip(found, _with_thresholds(list(found.values()), risks, horizon), strict=True))


def _borrowed(
    names: list[SeriesName], own: dict[SeriesName, Baseline]
) -> dict[SeriesName, Baseline]:
    """A group that is new, or rare in the reference, is taken to wander like the most restless."""
    lenders: dict[SeriesName, Baseline] = {}
    for name, checks in sorted(own.items(), key=lambda item: item[1].noise.shared[0]):
        if checks.periods >= ENOUGH_PERIODS:
            lenders[name._replace(group=None)] = checks
    found = {}
    for name in names:
        if name.group is not None and (lender := lenders.get(name._replace(group=None))):
            # How another group's misses divide between the two sides says nothing of this one's.
            slack = np.where(lender.sides.unstated, 1.0, lender.slack)
            found[name] = replace(lender, slack=slack, borrowed=True)
    return found


def _with_thresholds(found: list[Baseline], risks: list[Floats], horizon: float) -> list[Baseline]:
    if not found:
        return []
    spread = np.concatenate([checks.noise.spread(checks.slack - checks.lean) for checks in found])
    room = np.concatenate([checks.slack - checks.lean for checks in found])
    df, risk = np.concatenate([checks.noise.df for checks in found]), np.concatenate(risks)
    jump = np.concatenate([np.full(len(checks.slack), checks.jump) for checks in found])
    # The last term is Bernstein's: counts of a few cases have longer tails than a normal.
    heights = spread * thresholds(room / spread, df, risk, horizon) - jump * np.log(risk) / 3
    parts = np.split(heights, np.cumsum([len(checks.slack) for checks in found])[:-1])
    return [replace(checks, threshold=part) for checks, part in zip(found, parts, strict=True)]
