"""What the reference sets for each check of each series: its slack, noise and threshold."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from howsure.data.cases import rows_where
from howsure.maths.types import Bools, Floats
from howsure.monitoring.estimates.gaps import Sides, gaps_of, sides_of
from howsure.monitoring.estimates.missing import Opening, opening, telling
from howsure.monitoring.estimates.noise import Noise, thresholds
from howsure.monitoring.rates import FAR_ALLOWED, SURE
from howsure.monitoring.sums.totals import Series, SeriesName
from howsure.stats.sums import ratio
from howsure.stats.verdict import BEYOND_CHANCE, FALSE_ALARMS, LOCAL_TOLERANCE

FEWEST_PERIODS = 4
ENOUGH_PERIODS = 12
# A reference may lean this share of the tolerance, and a log that leans as much is still healthy.
# The allowance fades as the reference leans past the tolerance, since that is no health.
_MOST_LEAN = 2 / 3
# As in an audit, misses that are stated to be this rare may be at most twice as frequent.
_RARE = 1 - SURE + 1e-9
_FURTHER_RISK = 0.1  # the share of the false alarms that goes to all but the overall rates
_LEAST_PART = 0.02  # of the reference's rows: fewer say too little of how a part wanders
_CONFIDENT_SLACK = 1 / 3  # of the tolerance, however sure the forecast
# Outages are the wildest periods, and `telling` and the limit on bursts already allow for them.
_WILDEST_MISSING = 0.05
_LEAST_MISSING_THRESHOLD = 10  # tolerances, so that a limited step up outweighs a step down


@dataclass(frozen=True, eq=False)
class Baseline:
    """`scale` is 1, or 4p(1 − p) for a probability's base rate p. `expected` stands in for the
    stated rate of the terms that have none. `jump` is what one case adds to a period's rate.
    `rare` marks the checks of what comes in bursts. `met` is the reference's own rate, where it
    is clearly off towards the fault, and otherwise NaN.
    """

    sides: Sides
    periods: int
    scale: Floats
    slack: Floats
    rare: Bools
    lean: Floats
    expected: Floats
    noise: Noise
    jump: Floats
    met: Floats
    threshold: Floats
    borrowed: bool = False
    opening: Opening | None = None

    @classmethod
    def of(cls, reference: Series, tolerance: float, start: Opening | None = None) -> Self:
        """From the reference's `telling` periods. Until it is set, the threshold is its floor."""
        sides, labelled = sides_of(reference.terms), reference.weight > 0
        weight, base = reference.weight.sum(), reference.base[:, sides.term]
        cases = ratio(reference.weight**2, reference.squares)
        totals = np.array([reference.stated, reference.strict]).sum(axis=1)
        rates = ratio(totals, reference.base.sum(axis=0))
        stated, met = rates[:, sides.term]
        rates = rates[:, sides.base]
        scale = np.where(sides.scaled, (4 * rates * (1 - rates)).max(axis=0).clip(1e-9), 1.0)
        # Half a case on each side keeps a reference with no misses from ruling either out.
        misses = (met + 0.5 / cases.sum()) * sides.unstated
        expected = ratio(misses, misses.sum()) * (stated * sides.unstated).sum()
        expected[sides.missing] = met[sides.missing]

        share = base.sum(axis=0) / weight
        thin = sides.partial & ((share < _LEAST_PART) | ((base > 0).sum(axis=0) < ENOUGH_PERIODS))
        sure = np.where(sides.sign > 0, tolerance, 1 - tolerance)
        stated = np.where(share > 0, stated, np.where(sides.confident, sure, stated[sides.parent]))
        noise = _noise(reference, sides, expected, stated, thin)
        error = np.sqrt(noise.variance / noise.periods)
        slack, rare = _slacks(sides, stated, share, tolerance * scale)
        doubt = 2 * error * (sides.unstated | sides.missing)
        lean = np.minimum(noise.mean - error, 2 * slack - noise.mean).clip(0, _MOST_LEAN * slack)
        if start is not None:
            expected[sides.missing], doubt[sides.missing] = start
        own = np.where(sides.partial & ~thin, ratio(base, reference.weight[:, None]), 1.0)
        jump = 1 / _well_filled(own * cases[:, None]).clip(1)
        off = noise.mean > np.maximum(_MOST_LEAN * slack, BEYOND_CHANCE * error)
        return cls(
            sides,
            int(labelled.sum()),
            scale,
            slack + doubt,
            rare,
            lean,
            expected,
            noise,
            jump,
            np.where(off, met, np.nan),
            np.where(sides.missing, _LEAST_MISSING_THRESHOLD * slack, 0.0),
            opening=start,
        )

    @property
    def lead(self) -> int:
        """The stricter check of the leading term."""
        return int(np.argmin(self.slack[self.sides.term == 0]))

    @property
    def risks(self) -> Floats:
        """Each check's share of the series' false alarms."""
        overall = self.sides.overall
        each = (1 - _FURTHER_RISK) / int(overall.sum()), _FURTHER_RISK / int((~overall).sum())
        return np.where(overall, *each)


def _well_filled(cases: Floats) -> Floats:
    """Each column's upper quartile, among the periods that have any."""
    places = -1 - (cases > 0).sum(axis=0) // 4
    return np.asarray(np.sort(cases, axis=0)[places, np.arange(len(places))])


def _slacks(sides: Sides, stated: Floats, share: Floats, tolerance: Floats) -> tuple[Floats, Bools]:
    """The gap that each check lets pass, and whether its misses are rare."""
    # As in an audit, a range may be off by the tolerance over all rows, up to a limit of its own.
    local = np.minimum(ratio(tolerance, share, np.inf), np.maximum(LOCAL_TOLERANCE, tolerance))
    slack = np.where(sides.ranged, local, tolerance)
    missed = np.where(sides.sign > 0, stated, 1 - stated)
    promised = ~(sides.scaled | sides.unstated | sides.missing)
    rare = promised & (missed <= _RARE) & (missed < slack - 1e-9)
    slack = np.where(rare, missed, slack)
    slack = np.where(sides.confident, np.maximum(missed, _CONFIDENT_SLACK * tolerance), slack)
    slack = np.where(sides.far, np.maximum(missed, FAR_ALLOWED), slack)
    return slack, rare | sides.confident | sides.far | sides.missing


def _noise(reference: Series, sides: Sides, expected: Floats, stated: Floats, thin: Bools) -> Noise:
    """A part that is `thin` in the reference is taken to wander as all its rows do."""
    gaps, independent = gaps_of(reference, sides, expected)
    lacking = gaps[:, -1]
    gaps[:, -1] = np.minimum(lacking, np.sort(lacking)[-1 - int(_WILDEST_MISSING * len(gaps))])
    if thin.any():
        parent = sides.parent[thin]
        per_case = reference.noise[:, sides.term[parent]].sum(axis=0) / reference.squares.sum()
        times = np.where(sides.confident[thin], SURE * (1 - SURE) / per_case.clip(1e-9), 1.0)
        gaps[:, thin] = gaps[:, parent] * np.sqrt(times)
        independent[:, thin] = independent[:, parent] * times
    lopsided = sides.sign * (1 - 2 * np.where(sides.unstated | sides.missing, expected, stated))
    noise = Noise.of(gaps, independent, lopsided, sides.overall)
    return replace(noise, mean=np.where(thin, 0.0, noise.mean))


def set_baselines(
    watched: dict[SeriesName, Series],
    reference: dict[SeriesName, Series],
    tolerance: float,
    horizon: float,
) -> dict[SeriesName, Baseline]:
    """The checks of each watched series that the reference can speak for.

    `watched` has the log's settled, `telling` periods.
    """
    own = {}
    for name, series in reference.items():
        if (series.weight > 0).sum() >= FEWEST_PERIODS:
            start = opening(watched[name], series, tolerance) if name in watched else None
            own[name] = Baseline.of(series[rows_where(telling(series.weight))], tolerance, start)
    found = {name: own[name] for name in watched if name in own}
    found |= _borrowed({name: watched[name] for name in watched if name not in own}, own)

    # The wholes and the groups each get half of the false alarms, shared among their checks.
    # Series that only the reference has count too, so that thresholds stay put when they appear.
    grouped = [name.group is not None for name in own | found]
    counts = {view: grouped.count(view) for view in set(grouped)}
    risks = [
        c.risks * FALSE_ALARMS / len(counts) / counts[n.group is not None] for n, c in found.items()
    ]
    return dict(zip(found, _with_thresholds(list(found.values()), risks, horizon), strict=True))


def _borrowed(
    names: dict[SeriesName, Series], own: dict[SeriesName, Baseline]
) -> dict[SeriesName, Baseline]:
    """A group that is new, or rare in the reference, is taken to wander like the most restless."""
    lenders: dict[SeriesName, Baseline] = {}
    for name, checks in sorted(own.items(), key=lambda item: item[1].noise.shared[0]):
        if checks.periods >= ENOUGH_PERIODS:
            lenders[name._replace(group=None)] = checks
    found = {}
    for name in names:
        if name.group is not None and (lender := lenders.get(name._replace(group=None))):
            sides = sides_of(names[name].terms)
            kept = _first_and_last(lender, len(sides.term))
            # Another group's split of its misses, or missing share, says nothing of this one's.
            slack = np.where(sides.unstated | sides.missing, 1.0, kept.slack)
            found[name] = replace(kept, sides=sides, slack=slack, met=np.nan * slack, borrowed=True)
    return found


def _first_and_last(checks: Baseline, count: int) -> Baseline:
    """Less the ranges, which a whole has before its last check and a group does not."""
    kept = [*range(count - 1), -1]
    arrays: dict[str, Any] = {
        name: each[kept] for name, each in vars(checks).items() if isinstance(each, np.ndarray)
    }
    noise = Noise(*(each[kept] for each in vars(checks.noise).values()))
    return replace(checks, **arrays, noise=noise, opening=None)


def _with_thresholds(found: list[Baseline], risks: list[Floats], horizon: float) -> list[Baseline]:
    if not found:
        return []
    spread = np.concatenate([checks.noise.spread(checks.slack - checks.lean) for checks in found])
    room = np.concatenate([checks.slack - checks.lean for checks in found])
    df, risk = np.concatenate([checks.noise.df for checks in found]), np.concatenate(risks)
    jump = np.concatenate([checks.jump for checks in found])
    # The last term is Bernstein's: counts of a few cases have longer tails than a normal.
    heights = spread * thresholds(room / spread, df, risk, horizon) - jump * np.log(risk) / 3
    heights = np.maximum(heights, np.concatenate([checks.threshold for checks in found]))
    parts = np.split(heights, np.cumsum([len(checks.slack) for checks in found])[:-1])
    return [replace(checks, threshold=part) for checks, part in zip(found, parts, strict=True)]
