"""Summarise probabilities: outcome less probability, within ranges of probability."""

from dataclasses import dataclass

import numpy as np

from howsure.auditing.pooling import bins_for, pool
from howsure.auditing.probability_reading import ProbabilityReading
from howsure.auditing.ranges import BINS, RANGES, bin_of
from howsure.auditing.reading import Lens, Standard
from howsure.auditing.summaries import Sums, sum_by
from howsure.auditing.units import Term, Units
from howsure.forecasts.base import Event, ProbabilityForecast
from howsure.maths.scores import probability_bins
from howsure.maths.types import Floats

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
        constant = forecast.constant_scores(shares)[units.stream, outcome.astype(np.intp)]
        summary = Sums(skill=units.tally(Term(score, constant)), events=Sums())
        ones = np.ones(len(outcome))
        for event in forecast.events(outcome):
            bins, excess = bin_of(event.prob), event.happened - event.prob
            noise = np.sqrt(event.prob * (1 - event.prob))
            tally = units.tally(Term(excess, ones, noise, bins, RANGES))
            tally["stated"] = units.totals(event.prob, bins, BINS)
            if not summary["events"]:
                side = np.sign(np.round(event.prob - 1 / forecast.classes, 7))
                summary["lean"] = units.tally(Term(excess * side, noise=noise * np.abs(side)))
                summary["side"] = units.totals(side)
                if units.dependent:
                    surprise = event.happened - shares[units.stream, -1]
                    summary["outcome"] = units.tally(Term(surprise))
                    summary["outcome_lean"] = units.tally(Term(surprise * side))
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
            impossible=sum_by(units.stream, (np.abs(excess) == 1) * 1.0, units.size),
            pooled=pool(event, units, *bins_for(rows, self.exact_rows)),
        )
        if units.block is not None:
            found["stated_by_block"] = units.block_totals(prob)
        return found

    def read(self, summary: Sums, background: Sums, standard: Standard) -> ProbabilityReading:
        return ProbabilityReading(summary, standard)
