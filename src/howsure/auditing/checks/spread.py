"""Are the errors larger where the stated spread is, and of the size that it states?"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from howsure.auditing.checks.base import Check, Fault, Strata
from howsure.auditing.pictures import SpreadAndError
from howsure.common.text import few_digits
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.ranges import bins_of
from howsure.stats.summary import Moments, Sums, of_rows, ratio
from howsure.stats.terms import Term, Units
from howsure.stats.verdict import BEYOND_CHANCE

_BINS = 8
_EDGES = ndtri((np.arange(1, _BINS) + 1e-3) / _BINS)


class Spread(Check):
    needs = Ability.NUMBER | Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> Sums:
        forecast = cases.forecast
        return Sums(
            spread=Moments.of(units.stratum, forecast.spread, units.weights, units.size),
            outcome=units.totals(cases.outcome),
            distance=units.totals(np.abs(cases.outcome - forecast.center)),
        )

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        spreads, stratum = prepared["spread"], units.stratum
        spread, error = cases.forecast.spread, cases.outcome - cases.forecast.center
        distance, usual = (
            ratio(prepared[n][:, 0], spreads.weight) for n in ("distance", "outcome")
        )
        wider = ratio(spread, of_rows(spreads.center(), stratum), 1.0)
        worse = ratio(np.abs(error), of_rows(distance, stratum), 1.0)
        # Bounded, so that a few huge spreads do not decide the slope.
        lever = (wider - 1) / (wider + 1)
        variance = of_rows(_log_variance(spreads), stratum)
        scores = ratio(np.log(np.maximum(wider, 1e-300)) + variance / 2, np.sqrt(variance))
        bins = bins_of(scores, stratum, _EDGES[None])
        binned = Term(error**2, np.ones(len(error)), bins=bins, ranges=np.eye(_BINS))
        surprise = cases.outcome - of_rows(usual, stratum)
        return Sums(
            slope=units.summarise(Term(lever * (worse - 1), lever * (wider - 1))),
            squared_error=units.summarise(binned),
            squared_spread=units.totals(spread**2, bins, _BINS),
            error=units.totals(error),
            squared_surprise=units.totals(surprise**2),
            shared=units.totals(error * surprise),
        )

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        # Errors grow in proportion to a sound spread, less what the sampling of members blurs.
        schema, slope = self.plan.schema, strata.evidence.rate(sums["slope"])
        variance, noise = _log_variance(prepared["spread"]), schema.blank().spread_noise
        ceiling = (slope.value + slope.margin(strata.criteria.risk))[:, 0]
        uninformative = (variance > 0.01 + 1.2 * noise) & (
            ceiling < ratio(variance - noise, variance) / 2
        )
        if noise:
            # Heavy-tailed members blur more. Flat ranks show that the spread is theirs, and sound.
            uninformative &= strata.gaps.shown.any(axis=1)

        @cache
        def squares() -> tuple[Floats, Floats]:
            estimate = strata.evidence.rate(sums["squared_error"])
            return estimate.value, estimate.margin()

        for each in strata:
            stratum = each.stratum
            if each.faults:
                means = _Means.of(sums, stratum, strata.counted["weight"][stratum, 0])
                if schema.can(Ability.SPREAD):
                    each.faults = [means.explained(fault) for fault in each.faults]
                ranks_errors = slope.value[stratum, 0] > BEYOND_CHANCE * slope.error[stratum, 0]
                each.tracking = means.correlation(each.effective_rows) or float(ranks_errors)
                if each.tracking < 0 and each.verdict == "fail":
                    told = (
                        "Its forecasts run the wrong way: the higher it predicts, the lower the "
                        f"outcome (the correlation is {each.tracking:.2f})."
                    )
                    remedy = "Check the sign of the forecast, and that the columns belong together."
                    each.faults.insert(
                        0, Fault("reversed", told, remedy, schema.can(Ability.CENTER))
                    )
            if uninformative[stratum] and each.units >= FEWEST_UNITS:
                growth = 2 ** float(slope.value[stratum, 0])
                told = (
                    "Its spread says little about which rows are far off: where it is twice as "
                    f"wide, errors are about {growth:.1f} times as large."
                )
                remedy = "Do not rank rows by the spread. A repair takes widths from errors."
                each.faults.append(Fault("spread-uninformative", told, remedy, repairable=True))
            if not strata.grouped:
                each.pictures["spread"] = _picture(sums, stratum, *squares())


class _Means(NamedTuple):
    """One stratum's. The surprise is the outcome less its mean; `shared` is that × the error."""

    error: float
    squared_error: float
    squared_spread: float
    squared_surprise: float
    shared: float

    @classmethod
    def of(cls, sums: Sums, stratum: int, weight: float) -> Self:
        totals = sums | {"squared_error": sums["squared_error"]["v"]}
        return cls(*(float(totals[name][stratum].sum() / weight) for name in cls._fields))

    def explained(self, fault: Fault) -> Fault:
        """Add the size of the fault in the outcome's own terms, where that points the same way."""
        times = float(np.sqrt(ratio(self.squared_error, self.squared_spread, np.nan)))
        scaled = {"overconfident": times > 1.1, "underconfident": 0 < times < 0.9}
        more = ""
        if scaled.get(fault.code) and not fault.local:
            more = f" Errors are {few_digits(times, 2)} times the stated spread."
        elif fault.direction and (self.error > 0) == (fault.direction > 0):
            side = "low" if fault.direction > 0 else "high"
            more = f" Its mean is {few_digits(abs(self.error), 3)} too {side} on average."
        return fault._replace(message=fault.message + more)

    def correlation(self, rows: int) -> float:
        """Of the centre, which is the outcome less the error, with the outcome; 0 unless it is
        beyond chance.
        """
        variance = self.squared_surprise - 2 * self.shared + self.squared_error - self.error**2
        if variance <= 1e-9 * self.squared_error or not self.squared_surprise:
            return 0.0
        found = (
            (self.squared_surprise - self.shared)
            / math.sqrt(variance)
            / math.sqrt(self.squared_surprise)
        )
        return found if abs(found) * math.sqrt(rows) > BEYOND_CHANCE else 0.0


def _picture(sums: Sums, stratum: int, squares: Floats, margins: Floats) -> SpreadAndError | None:
    weight = sums["squared_error"]["b"][stratum].sum(axis=0)
    used = weight > 0
    if used.sum() < 2:
        return None
    square, margin = squares[stratum, used], margins[stratum, used]
    margin = np.where(np.isfinite(margin), margin, np.nan)
    spread = np.sqrt(sums["squared_spread"][stratum, used] / weight[used])
    low, high = np.sqrt(np.maximum(square - margin, 0)), np.sqrt(square + margin)
    return SpreadAndError(spread, np.sqrt(square), low, high)


def _log_variance(spreads: Moments) -> Floats:
    """That of the log of the spread, were it log-normal; 0 where it varies only by rounding."""
    variation = ratio(spreads.sd(), spreads.mean)
    return np.where(variation > 1e-6, np.log1p(variation**2), 0.0)
