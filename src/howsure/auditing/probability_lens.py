"""Summarise probabilities: outcome less probability, within ranges of probability."""

from dataclasses import dataclass

import numpy as np

from howsure.auditing.pooling import bins_for, pool
from howsure.auditing.probability_reading import ProbabilityReading
from howsure.auditing.ranges import BINS, RANGES, bin_of
from howsure.auditing.reading import Criteria, Lens
from howsure.forecasts.base import Event, ProbabilityForecast
from howsure.maths.scores import probability_bins
from howsure.maths.types import Floats
from howsure.stats.summary import Sums, sum_by
from howsure.stats.units import Term, Units

_ECE_BINS = 10


@dataclass(frozen=True)
class ProbabilityLens(Lens[ProbabilityForecast]):
    """Past `exact_rows`, the isotonic step pools forecasts into fine bins."""

    exact_rows: int

    def background(self, forecast: ProbabilityForecast, outcome: Floats, units: Units) -> Sums:
        return Sums(classes=units.totals(None, outcome.astype(np.intp), forecast.classes))

    def summarise(
        self,
        forecast: ProbabilityForecast,
        outcome: Floats,
        score: Floats,
        units: Units,
        background: Sums,
    ) -> Sums:
        totals = background["classes"]
        shares = totals / np.maximum(totals.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        constant = forecast.constant_scores(shares)[units.stratum, outcome.astype(np.intp)]
        summary = Sums(skill=units.summarise(Term(score, constant)), events=Sums())
        ones = np.ones(len(outcome))
        for event in forecast.events(outcome):
            bins, excess = bin_of(event.prob), event.happened - event.prob
            noise = np.sqrt(event.prob * (1 - event.prob))
            tally = units.summarise(Term(excess, ones, noise, bins, RANGES))
            tally["stated"] = units.totals(event.prob, bins, BINS)
            if not summary["events"]:
                side = np.sign(np.round(event.prob - 1 / forecast.classes, 7))
                summary["lean"] = units.summarise(Term(excess * side, noise=noise * np.abs(side)))
                summary["side"] = units.totals(side)
                if units.dependent:
                    surprise = event.happened - shares[units.stratum, -1]
                    summary["outcome"] = units.summarise(Term(surprise))
                    summary["outcome_lean"] = units.summarise(Term(surprise * side))
                summary |= self._leading(event, excess, side, units, background["rows"])
            summary["events"][event.subject, event.chosen] = tally
        return summary

    def _leading(
        self, event: Event, excess: Floats, side: Floats, units: Units, rows: Floats
    ) -> Sums:
        prob = event.prob
        found = Sums(
            ece=units.totals(excess, probability_bins(prob, _ECE_BINS), _ECE_BINS),
            favoured=units.totals(np.where(side < 0, 1 - prob, prob)),
            impossible=sum_by(units.stratum, (np.abs(excess) == 1) * 1.0, units.size),
            pooled=pool(event, units, *bins_for(rows, self.exact_rows)),
        )
        if units.block is not None:
            found["stated_by_block"] = units.block_totals(prob)
        return found

    def read(self, summary: Sums, background: Sums, criteria: Criteria) -> ProbabilityReading:
        return ProbabilityReading(summary, criteria)
