"""Summarise and judge forecasts of numbers: their claims, their skill and their spread."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from howsure.auditing.claims import ClaimsReading, tally_claims
from howsure.auditing.pictures import Pictures, SpreadAndError
from howsure.auditing.plan import Plan
from howsure.auditing.reading import Fault, Lens, Standard, skill_metrics
from howsure.auditing.results import Metric
from howsure.auditing.summaries import Moments, Sums, ratio
from howsure.auditing.units import Term, Units
from howsure.auditing.words import few_digits
from howsure.forecasts.base import NumberForecast
from howsure.maths.types import Bools, Floats

# The constant forecast is the outcomes' own distribution, kept as the means of these cells of
# standard scores: 0.01 wide at the centre, and widening in proportion out to 2,000.
_HALF, _STEP, _STRETCH = 127, 0.082, 8.0
_CELLS = 2 * _HALF + 1
_CENTRES = np.sinh(np.arange(-_HALF, _HALF + 1) * _STEP) / _STRETCH
_NORMAL_MASS = np.diff(ndtr((_CENTRES[1:] + _CENTRES[:-1]) / 2), prepend=0, append=1)

_SPREAD_BINS = 8
_SPREAD_EDGES = ndtri((np.arange(1, _SPREAD_BINS) + 1e-3) / _SPREAD_BINS)


def _logs(forecast: NumberForecast, outcome: Floats) -> tuple[Bools, Floats, Floats]:
    """The rows with a spread and an error beyond rounding, and the logs of those; else 0."""
    error, least = np.abs(outcome - forecast.center), 1e-12 * np.abs(outcome)
    spread = forecast.spread
    usable = (error > least) & (spread > least)
    return usable, np.log(np.where(usable, spread, 1)), np.log(np.where(usable, error, 1))


@dataclass(frozen=True)
class NumberLens(Lens[NumberForecast]):
    joint: bool

    def background(self, forecast: NumberForecast, outcome: Floats, units: Units) -> Sums:
        usable, spread, error = _logs(forecast, outcome)
        weights = units.weighted(usable * 1.0)
        return Sums(
            outcome=Moments.of(units.stream, outcome, units.weights, units.size),
            log_spread=Moments.of(units.stream, spread, weights, units.size),
            log_error=units.totals(error),
        )

    def summarise(
        self,
        forecast: NumberForecast,
        outcome: Floats,
        score: Floats,
        units: Units,
        background: Sums,
    ) -> Sums:
        stream, outcomes = units.stream, background["outcome"]
        sd = outcomes.sd()[stream]
        z = ratio(outcome - outcomes.mean[stream], sd)
        cell = np.rint(np.arcsinh(z * _STRETCH) / _STEP).clip(-_HALF, _HALF).astype(np.intp) + _HALF
        # A normal constant stands in row by row; the reading rescales it to the real one.
        stand_in = sd * forecast.constant_scores(_CENTRES, _NORMAL_MASS)[cell]

        usable, log_spread, log_error = _logs(forecast, outcome)
        spreads = background["log_spread"]
        wider = (log_spread - spreads.mean[stream]) * usable
        worse = log_error - ratio(background["log_error"][:, 0], spreads.weight)[stream]
        varies = np.where(spreads.sd() > 1e-6, spreads.sd(), 0)
        bins = np.searchsorted(_SPREAD_EDGES, ratio(wider, varies[stream]))
        error, stated = outcome - forecast.center, forecast.spread
        bins[stated == 0] = 0
        binned = Term(error**2, np.ones(len(z)), bins=bins, ranges=np.eye(_SPREAD_BINS))
        return Sums(
            claims=tally_claims(forecast.shares(outcome), units),
            skill=units.tally(Term(score, stand_in)),
            cell_weight=units.totals(None, cell, _CELLS),
            cell_sum=units.totals(z, cell, _CELLS),
            slope=units.tally(Term(wider * worse, wider**2)),
            squared_error=units.tally(binned),
            squared_spread=units.totals(stated**2, bins, _SPREAD_BINS),
            error=units.totals(error),
        )

    def read(self, summary: Sums, background: Sums, standard: Standard) -> "NumberReading":
        return NumberReading(summary, standard, background, self)


class NumberReading(ClaimsReading):
    def __init__(
        self, summary: Sums, standard: Standard, background: Sums, lens: NumberLens
    ) -> None:
        super().__init__(summary, standard, at_least=lens.joint)
        constant = np.zeros(len(summary["error"]))
        sd = background["outcome"].sd()
        for stream in np.flatnonzero(sd):
            weights = summary["cell_weight"][stream]
            used = weights > 0
            values, weights = summary["cell_sum"][stream, used] / weights[used], weights[used]
            constant[stream] = sd[stream] * (weights @ lens.blank.constant_scores(values, weights))
        correction = ratio(summary["skill"]["b"].sum(axis=(1, 2)), constant, np.nan)
        relative = self.evidence.merged_for([summary["skill"]]).rate(summary["skill"])
        self.skill = skill_metrics(relative, correction[:, None])

        # The log of a sound spread's error rises one for one with its own log, less what the
        # sampling of an ensemble's members blurs.
        self.slope = self.evidence.rate(summary["slope"])
        variance = background["log_spread"].sd() ** 2
        real = variance - lens.blank.spread_noise
        expected = ratio(real, variance)
        ceiling = (self.slope.value + self.slope.margin(standard.risk))[:, 0]
        self.uninformative = (real > 0.01) & (ceiling < expected / 2)

    def metrics(self, stream: int) -> dict[str, Metric]:
        skill = self.skill[stream]
        return super().metrics(stream) | ({} if skill is None else {"skill": skill})

    def faults(self, stream: int) -> list[Fault]:
        found = [self._explained(fault, stream) for fault in super().faults(stream)]
        if self.uninformative[stream]:
            growth = 2 ** float(self.slope.value[stream, 0])
            told = (
                f"Its spread says little about which rows are far off: where it is twice as wide, "
                f"errors are {growth:.2f} times as large."
            )
            found.append(Fault("spread-uninformative", told))
        return found

    def _explained(self, fault: Fault, stream: int) -> Fault:
        """Add the size of the fault in the outcome's own terms, where that points the same way."""
        summary = self.summary
        squares = (
            summary["squared_error"]["v"][stream].sum(),
            summary["squared_spread"][stream].sum(),
        )
        times = float(np.sqrt(ratio(*squares, np.nan)))
        error = float(summary["error"][stream, 0] / self.evidence.counted["weight"][stream, 0])
        too_low = self.gaps.value[stream, ~self.central].sum() < 0
        scaled = {"overconfident": times > 1.1, "underconfident": 0 < times < 0.9}
        more = ""
        if "crps" not in summary["scores"]:
            pass  # only a whole distribution states a mean and a standard deviation
        elif scaled.get(fault.code):
            more = f" Errors are {few_digits(times, 2)} times the stated spread."
        elif fault.code == "biased" and (error > 0) == too_low:
            side = "low" if too_low else "high"
            more = f" Its mean is {few_digits(abs(error), 3)} too {side} on average."
        return Fault(fault.code, fault.message + more)

    def pictures(self, stream: int, plan: Plan) -> Pictures:
        pictures, tally = super().pictures(stream, plan), self.summary["squared_error"]
        weight = tally["b"][stream].sum(axis=0)
        used = weight > 0
        if used.sum() < 2:
            return pictures
        estimate = self.evidence.rate(tally)
        square, margin = estimate.value[stream, used], estimate.margin()[stream, used]
        margin = np.where(np.isfinite(margin), margin, np.nan)
        spread = np.sqrt(self.summary["squared_spread"][stream, used] / weight[used])
        low, high = np.sqrt(np.maximum(square - margin, 0)), np.sqrt(square + margin)
        return replace(pictures, spread=SpreadAndError(spread, np.sqrt(square), low, high))
