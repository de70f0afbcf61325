"""A batch's sums of events against their stated probability p, within bins of p.

The events are one event; or that the top class is right, and then each class. The first is called
the leading one. The top class is `chosen`: it differs from row to row. A rate's `stated` is each
row's p, and its `least` is the 0/1 outcome. A stratum is one model's rows, in the whole table or in
one group. A gap is an observed rate less the stated one. `Units` gives each stratum's weighted
`totals` over a batch of rows (`Cases`). To `summarise` a `Term` (a value for each row, perhaps with
a denominator, its `base`) also keeps what its standard error needs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import EventName
from howsure.maths.types import Floats, Ints
from howsure.stats.bins import (
    PROBABILITY_BINS,
    PROBABILITY_RANGES,
    crowded_deciles,
    decile_bin,
    probability_bin,
    probability_histogram,
)
from howsure.stats.rates import Rate
from howsure.stats.sums import Additive, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units

_MOST_GROUPS_WITH_DECILES = 200  # over all models; more would cost each batch 32 kB apiece


def class_weights(units: Units, cases: Cases) -> Floats:
    """The weight of each outcome, shaped (strata, classes)."""
    classes = cases.forecast.as_probabilities.classes
    return units.totals(None, cases.outcome.astype(np.intp), classes)


@dataclass(frozen=True, eq=False)
class EventAverages(Additive):
    """From the first pass: each stratum's totals, whose means the second pass needs."""

    rows: Floats
    leading_prob: Floats  # unweighted
    weight: Floats
    last_class: Floats  # the weight of the rows with that outcome; of an event, where it happened
    histogram: Floats | None  # of the leading event's probability; not for very many groups

    @classmethod
    def of(cls, cases: Cases, units: Units, grouped: bool) -> Self:
        """One batch's totals of p and of the outcome, and the histogram that gives p's deciles."""
        with_histogram = not grouped or units.size <= _MOST_GROUPS_WITH_DECILES
        if with_histogram and units.in_groups and units.in_groups.size > _MOST_GROUPS_WITH_DECILES:
            return cls._of(units, cases, with_histogram)
        return units.once(cls._of, cases, with_histogram)

    @classmethod
    def _of(cls, units: Units, cases: Cases, with_histogram: bool) -> Self:
        prob, histogram = np.asarray(cases.leading_event[1].stated), None
        by_class = units.once(class_weights, cases)
        if with_histogram:
            histogram = probability_histogram(prob, units.stratum, units.size)
        weight, last_class = by_class.sum(axis=1, keepdims=True), by_class[:, -1:]
        return cls(units.count_rows(), units.count_rows(prob), weight, last_class, histogram)

    @cached_property
    def deciles(self) -> Floats | None:
        return None if self.histogram is None else crowded_deciles(self.histogram)

    @property
    def mean_prob(self) -> Floats:
        return ratio(self.leading_prob, self.rows)


@dataclass(frozen=True, eq=False)
class BinnedSums(Additive):
    """One event's sums by bin of p: of outcome − p, over a base of 1, and of p."""

    excess: TermSums
    stated: Floats

    @classmethod
    def of(cls, rate: Rate, bins: Ints, units: Units) -> Self:
        """Total outcome − p, the weight and p in each bin, for the gap in any range of bins."""
        excess = replace(rate.excess(rate.least), bins=bins, ranges=PROBABILITY_RANGES.matrix)
        return cls(
            units.summarise(excess), units.totals(np.asarray(rate.stated), bins, PROBABILITY_BINS)
        )


@dataclass(frozen=True, eq=False)
class _LeadingSums(Additive):
    """Of the leading event. A row's side is +1 where p is above an even chance, and −1 below.

    `toward_side` is (outcome − p) × side, and `slope` is (outcome − p)(2p − 1).
    """

    toward_side: TermSums
    side: Floats
    favoured_prob: Floats
    certain_misses: Floats
    slope: TermSums | None
    stated_by_block: Floats | None

    @classmethod
    def of(cls, units: Units, cases: Cases) -> Self:
        """The sums that tell overconfidence from a bias.

        Overconfidence makes `toward_side` and `slope` negative. `favoured_prob` totals the
        probability of the row's side, and `certain_misses` counts the wrong forecasts of 0 or 1.
        """
        (name, rate), side = cases.leading_event, cases.favoured_sides
        prob, excess = np.asarray(rate.stated), rate.least - rate.stated

        def weighted_excess(factor: Floats) -> TermSums:
            return units.summarise(Term(excess * factor, None, rate.null_variance * factor**2))

        return cls(
            toward_side=weighted_excess(side),
            side=units.totals(side),
            favoured_prob=units.totals(np.abs((side < 0) - prob)),
            certain_misses=units.count_rows(np.abs(excess) == 1),
            slope=None if name.chosen else weighted_excess(2 * prob - 1),
            stated_by_block=None if units.block is None else units.totals_by_block(prob),
        )


@dataclass(frozen=True, eq=False)
class EventSums(Additive):
    """`by_decile` is the leading event again, binned by its own deciles.

    `nearest_to_certain` has, for each batch and event, the least p or 1 − p that is not 0. Where
    cases may be correlated, `outcomes` are the leading outcome less its mean, alone and times the
    row's side. They tell dependent outcomes from a drift.
    """

    by_event: SumsByKey[EventName, BinnedSums]
    leading: _LeadingSums
    nearest_to_certain: list[float]
    by_decile: BinnedSums | None = None
    outcomes: SumsByKey[str, TermSums] | None = None

    @classmethod
    def of(cls, cases: Cases, units: Units, averages: EventAverages) -> Self:
        """Sum each event's outcome − p within bins of p."""
        (_, rate), by_decile, outcomes = cases.leading_event, None, None
        if averages.deciles is not None:
            bins = decile_bin(np.asarray(rate.stated), units.stratum, averages.deciles)
            by_decile = BinnedSums.of(rate, bins, units)
        if units.dependent:
            mean = ratio(averages.last_class, averages.weight)[:, 0]
            centred = rate.least - units.for_each_row(mean)
            terms = {"alone": Term(centred), "toward side": Term(centred * cases.favoured_sides)}
            outcomes = SumsByKey({name: units.summarise(term) for name, term in terms.items()})
        sums = units.once(cls._in_fixed_bins, cases)
        return replace(sums, by_decile=by_decile, outcomes=outcomes)

    @classmethod
    def _in_fixed_bins(cls, units: Units, cases: Cases) -> Self:
        by_event, nearest = SumsByKey[EventName, BinnedSums](), []
        for name, rate in cases.event_rates():
            prob = np.asarray(rate.stated)
            by_event[name] = BinnedSums.of(rate, probability_bin(prob), units)
            nearest.append(_nearest_to_certain(prob))
        return cls(by_event, _LeadingSums.of(units, cases), nearest)


def _nearest_to_certain(prob: Floats) -> float:
    """The nearest that any probability comes to 0 or 1 without being there."""
    to_zero = prob.min(initial=1.0) or prob.min(initial=1.0, where=prob > 0)
    to_one = 1 - prob.max(initial=0.0) or 1 - prob.max(initial=0.0, where=prob < 1)
    return float(min(to_zero, to_one))
