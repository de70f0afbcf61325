"""Summarise and judge forecasts of numbers: their claims, their skill and their spread."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from howsure.auditing.claims import ClaimsReading, tally_claims
from howsure.auditing.pictures import Pictures, SpreadAndError
from howsure.auditing.plan import Plan
from howsure.auditing.reading import Criteria, Fault, Lens, skill_metrics
from howsure.forecasts.base import NumberForecast
from howsure.maths.types import Floats
from howsure.stats.estimates import Metric
from howsure.stats.summary import Moments, Sums, ratio
from howsure.stats.units import Term, Units
from howsure.stats.verdict import BEYOND_CHANCE
from howsure.text import few_digits

# The constant forecast is the outcomes' own distribution, kept as the means of these cells of
# standard scores: 0.01 wide at the centre, and widening in proportion out to 1,700.
_HALF, _STEP, _STRETCH = 191, 0.05, 4.0
_CELLS = 2 * _HALF + 1
_CENTRES = np.sinh(np.arange(-_HALF, _HALF + 1) * _STEP) / _STRETCH
_NORMAL_MASS = np.diff(ndtr((_CENTRES[1:] + _CENTRES[:-1]) / 2), prepend=0, append=1)

_SPREAD_BINS = 8
_SPREAD_EDGES = ndtri((np.arange(1, _SPREAD_BINS) + 1e-3) / _SPREAD_BINS)


@dataclass(frozen=True)
class NumberLens(Lens[NumberForecast]):
    joint: bool

    def background(self, forecast: NumberForecast, outcome: Floats, units: Units) -> Sums:
        return Sums(
            outcome=Moments.of(units.stratum, outcome, units.weights, units.size),
            spread=Moments.of(units.stratum, forecast.spread, units.weights, units.size),
            distance=units.totals(np.abs(outcome - forecast.center)),
        )

    def summarise(
        self,
        forecast: NumberForecast,
        outcome: Floats,
        score: Floats,
        units: Units,
        background: Sums,
    ) -> Sums:
        stratum, outcomes = units.stratum, background["outcome"]
        sd = outcomes.sd()[stratum]
        z = ratio(outcome - outcomes.mean[stratum], sd)
        cell = np.rint(np.arcsinh(z * _STRETCH) / _STEP).clip(-_HALF, _HALF).astype(np.intp) + _HALF
        # A normal constant stands in row by row; the reading rescales it to the real one.
        stand_in = sd * forecast.constant_scores(_CENTRES, _NORMAL_MASS)[cell]

        error = outcome - forecast.center
        summary = Sums(
            claims=tally_claims(forecast.shares(outcome), units, bool(background["ragged"])),
            skill=units.summarise(Term(score, stand_in)),
            cell_weight=units.totals(None, cell, _CELLS),
            cell_sum=units.totals(z, cell, _CELLS),
            error=units.totals(error),
            error_with_outcome=units.totals(error * z),
        )
        if units.dependent:
            summary["side"] = units.summarise(Term(np.sign(error)))
        return summary + _spread_against_error(forecast.spread, error, units, background)

    def read(self, summary: Sums, background: Sums, criteria: Criteria) -> "NumberReading":
        return NumberReading(summary, criteria, background, self)


def _spread_against_error(spread: Floats, error: Floats, units: Units, background: Sums) -> Sums:
    spreads, stratum = background["spread"], units.stratum
    wider = ratio(spread, spreads.center()[stratum], 1.0)
    worse = ratio(np.abs(error), ratio(background["distance"][:, 0], spreads.weight)[stratum], 1.0)
    # Bounded, so that a few huge spreads do not decide the slope.
    lever = (wider - 1) / (wider + 1)
    variance = _log_variance(spreads)[stratum]
    scores = ratio(np.log(np.maximum(wider, 1e-300)) + variance / 2, np.sqrt(variance))
    bins = np.searchsorted(_SPREAD_EDGES, scores)
    binned = Term(error**2, np.ones(len(error)), bins=bins, ranges=np.eye(_SPREAD_BINS))
    return Sums(
        slope=units.summarise(Term(lever * (worse - 1), lever * (wider - 1))),
        squared_error=units.summarise(binned),
        squared_spread=units.totals(spread**2, bins, _SPREAD_BINS),
    )


def _log_variance(spreads: Moments) -> Floats:
    """That of the log of the spread, were it log-normal; 0 where it varies only by rounding."""
    variation = ratio(spreads.sd(), spreads.mean)
    return np.where(variation > 1e-6, np.log1p(variation**2), 0.0)


class NumberReading(ClaimsReading):
    def __init__(
        self, summary: Sums, criteria: Criteria, background: Sums, lens: NumberLens
    ) -> None:
        super().__init__(summary, criteria, at_least=lens.joint)
        constant = np.zeros(len(summary["error"]))
        self.outcome_sd = sd = background["outcome"].sd()
        for stratum in np.flatnonzero(sd):
            weights = summary["cell_weight"][stratum]
            used = weights > 0
            values, weights = summary["cell_sum"][stratum, used] / weights[used], weights[used]
            constant[stratum] = sd[stratum] * (
                weights @ lens.blank.constant_scores(values, weights)
            )
        correction = ratio(summary["skill"]["b"].sum(axis=(1, 2)), constant, np.nan)
        relative = self.evidence.merged_for([summary["skill"]]).rate(summary["skill"])
        # One output's share of a joint band is wider than its level, and would be scored as waste.
        self.skill = skill_metrics(relative, np.nan if lens.joint else correction[:, None])

        # Errors grow in proportion to a sound spread, less what the sampling of members blurs.
        self.slope = self.evidence.rate(summary["slope"])
        variance, noise = _log_variance(background["spread"]), lens.blank.spread_noise
        expected = ratio(variance - noise, variance)
        ceiling = (self.slope.value + self.slope.margin(criteria.risk))[:, 0]
        self.uninformative = (variance > 0.01 + 1.2 * noise) & (ceiling < expected / 2)
        if noise:
            # Heavy-tailed members blur more. Flat ranks show that the spread is theirs, and sound.
            self.uninformative &= self.gaps.shown.any(axis=1)

    def metrics(self, stratum: int) -> dict[str, Metric]:
        skill = self.skill[stratum]
        return super().metrics(stratum) | ({} if skill is None else {"skill": skill})

    def faults(self, stratum: int) -> list[Fault]:
        found = [self._explained(fault, stratum) for fault in super().faults(stratum)]
        log_score = self.summary["scores"].get("log_score")
        impossible = log_score is not None and not log_score["v"][stratum].sum() < np.inf
        if impossible and not self.too_certain[stratum].any():
            found.append(Fault("certain-and-wrong", "It stated a spread of 0, and was wrong."))
        if self.uninformative[stratum]:
            growth = 2 ** float(self.slope.value[stratum, 0])
            told = (
                f"Its spread says little about which rows are far off: where it is twice as wide, "
                f"errors are about {growth:.1f} times as large."
            )
            found.append(Fault("spread-uninformative", told))
        return found

    def hides_skill(self, stratum: int) -> bool:
        weight, sd = self.evidence.counted["weight"][stratum, 0], self.outcome_sd[stratum]
        error, shared = (
            self.summary[n][stratum, 0] / weight for n in ("error", "error_with_outcome")
        )
        squares = self.summary["squared_error"]["v"][stratum].sum() / weight
        # The centre is the outcome less the error, which gives its variance and correlation.
        variance = sd**2 - 2 * sd * shared + squares - error**2
        correlation = (sd - shared) / np.sqrt(variance) if variance > 1e-9 * squares else 0.0
        return bool(
            correlation * np.sqrt(self.effective_rows[stratum]) > BEYOND_CHANCE
            or self.slope.value[stratum, 0] > BEYOND_CHANCE * self.slope.error[stratum, 0]
        )

    def _explained(self, fault: Fault, stratum: int) -> Fault:
        """Add the size of the fault in the outcome's own terms, where that points the same way."""
        summary = self.summary
        if "crps" not in summary["scores"]:
            return fault  # only a whole distribution states a mean and a standard deviation
        squares = (
            summary["squared_error"]["v"][stratum].sum(),
            summary["squared_spread"][stratum].sum(),
        )
        times = float(np.sqrt(ratio(*squares, np.nan)))
        error = float(summary["error"][stratum, 0] / self.evidence.counted["weight"][stratum, 0])
        too_low = self.gaps.value[stratum, ~self.central].sum() < 0
        scaled = {"overconfident": times > 1.1, "underconfident": 0 < times < 0.9}
        more = ""
        if scaled.get(fault.code):
            more = f" Errors are {few_digits(times, 2)} times the stated spread."
        elif fault.code == "biased" and (error > 0) == too_low:
            side = "low" if too_low else "high"
            more = f" Its mean is {few_digits(abs(error), 3)} too {side} on average."
        return Fault(fault.code, fault.message + more)

    def pictures(self, stratum: int, plan: Plan) -> Pictures:
        pictures, tally = super().pictures(stratum, plan), self.summary["squared_error"]
        weight = tally["b"][stratum].sum(axis=0)
        used = weight > 0
        if used.sum() < 2:
            return pictures
        estimate = self.evidence.rate(tally)
        square, margin = estimate.value[stratum, used], estimate.margin()[stratum, used]
        margin = np.where(np.isfinite(margin), margin, np.nan)
        spread = np.sqrt(self.summary["squared_spread"][stratum, used] / weight[used])
        low, high = np.sqrt(np.maximum(square - margin, 0)), np.sqrt(square + margin)
        return replace(pictures, spread=SpreadAndError(spread, np.sqrt(square), low, high))
