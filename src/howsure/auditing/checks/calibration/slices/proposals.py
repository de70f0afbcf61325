"""Propose slices: split the rows into independent folds, and search a sample of each.

A slice is the rows that meet a few conditions on their features. The search seeks those with a
large gap: an observed rate less the stated one. What one fold proposes is later tested on another.
A rate's subject is an event, or a claim: a stated quantile or `central` interval. An event is
`chosen` if the forecaster picks it row by row, as the top class, or the favoured (likelier) side of
a yes or no. Rows that share a case (one event, forecast several times), a cluster or a block of
time are one unit. A score is about the square of a slice's total gap in standard errors. `Cases`
holds rows of forecasts and their outcomes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.checks.calibration.slices.conditions import Condition, Conditions
from howsure.auditing.plan import Plan, Positions
from howsure.data.cases import Cases
from howsure.data.dataset import coin_flips
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.bins import PROBABILITY_BINS, probability_bin
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.rates import FAVOURED_SIDE, Rate, Subject, event_rates
from howsure.stats.slice_search import (
    PROMISING,
    BinnedFeatures,
    Conjunction,
    Overlaps,
    SliceSearch,
    bernstein_score,
)
from howsure.stats.sum_index import sum_by
from howsure.stats.sums import ratio
from howsure.stats.terms import Term
from howsure.stats.time.blocks import BLOCKS


class Danger(IntEnum):
    """What a gap says of the forecast."""

    TOO_SURE = 1
    BIASED = 0
    TOO_CAUTIOUS = -1


_MOST_PROPOSED = {Danger.TOO_SURE: 3, Danger.BIASED: 3, Danger.TOO_CAUTIOUS: 2}  # by each fold
_CLEAR_SCORE = 14.0  # one that the search seldom reaches by chance
_MOST_CLASSES = 8
_FEW = 0.05  # as a share of the rows


class SlicedRate(NamedTuple):
    """A rate, the sign of a gap that is too sure (or 0), and each row's bin of probability."""

    rate: Rate
    too_sure_sign: int
    bins: Ints

    def excess(self, sign: int) -> Term:
        """Observed less stated, where ties count against a gap of this sign."""
        return self.rate.excess(self.rate.observed(sign)).where_known()


def sliced_rates(cases: Cases) -> dict[Subject, SlicedRate]:
    """The rates that are tested in slices, each with the sign of a gap that is too sure.

    For a number they are its main interval, median and stated tails. For probabilities they are
    each event's, binned by the stated probability.
    """
    rates: dict[Subject, SlicedRate] = {}
    if cases.schema.can(Ability.CLAIMS):
        one_bin = np.zeros(len(cases), dtype=np.intp)
        for claim, rate in cases.leading_claim_rates.items():
            too_sure_sign = -1 if claim.central else int(np.sign(0.5 - claim.stated))
            rates[claim] = SlicedRate(rate, too_sure_sign, one_bin)
        return rates
    events = list(event_rates(cases.forecast.as_probabilities, cases.outcome))
    if cases.schema.can(Ability.EVENT):  # too extreme both ways, it can be right on average
        events.append((FAVOURED_SIDE, events[0][1].of_favoured_side()))
    for name, rate in events:
        bins = probability_bin(np.asarray(rate.stated))
        rates[name] = SlicedRate(rate, -1 if name.chosen else 0, bins)
    return rates


def rates_of_subject(cases: Cases, subject: Subject) -> tuple[float, float] | None:
    """The subject's mean stated and observed rates in these rows; None if they do not state it.

    Outcomes on a bound count as whatever brings the observed rate nearest to the stated one.
    """
    cases = cases[cases.forecast.present & ~np.isnan(cases.outcome)]
    if not len(cases):
        return None
    if isinstance(subject, Claim):
        # Two kinds of forecast can state one claim with levels that differ by rounding.
        rates = [rate for claim, rate in cases.claim_rates.items() if np.allclose(claim, subject)]
    else:
        rates = [sliced.rate for name, sliced in sliced_rates(cases).items() if name == subject]
    if not rates:
        return None
    stated = cases.mean(np.broadcast_to(rates[0].stated, len(cases)))
    least, most = cases.mean(rates[0].observed(+1)), cases.mean(rates[0].observed(-1))
    return round(stated, 12), min(max(stated, least), most)


@dataclass(frozen=True)
class SliceFolds:
    """Rows of opposite folds share no case, cluster or stretch of time, in whichever batch.

    Time is cut into quarters that alternate between two folds, and other units go by a seeded coin.
    Where clusters last through time, both are split, into four folds. `origin` is the number of
    the table's first row.
    """

    by_time: bool
    by_unit: bool
    origin: int

    @classmethod
    def suiting(cls, sample: Cases, positions: Positions) -> Self:
        """The folds for this sample: by time if there is one, and otherwise by unit.

        They are by both if over a tenth of the rows are in clusters that span both folds of time.
        """
        origin = int(sample.row_numbers[0])
        if (blocks := positions.blocks(False, slice(None))) is None:
            return cls(by_time=False, by_unit=True, origin=origin)
        if (cluster := positions.cluster) is None:
            return cls(by_time=True, by_unit=False, origin=origin)
        in_odd_quarters = np.bincount(cluster, _quarter_parity(blocks))[cluster]
        in_both_folds = (in_odd_quarters > 0) & (in_odd_quarters < np.bincount(cluster)[cluster])
        return cls(by_time=True, by_unit=bool(in_both_folds.mean() > 2 * _FEW), origin=origin)

    def of(self, cases: Cases, blocks: Ints | None) -> Ints:
        """Each row's fold, given its block of time."""
        fold = np.zeros(len(cases), dtype=np.intp) if blocks is None else _quarter_parity(blocks)
        return fold * 2 + coin_flips(cases, self.origin) if self.by_unit else fold

    def opposite(self, fold: int) -> int:
        count = 4 if self.by_time and self.by_unit else 2
        return count - 1 - fold


def _quarter_parity(blocks: Ints) -> Ints:
    return blocks * 4 // BLOCKS % 2


class Candidate(NamedTuple):
    """A slice in which one `fold` shows a gap of this `sign`."""

    conditions: tuple[Condition, ...]
    subject: Subject
    sign: int
    danger: Danger
    fold: int


class Proposal(NamedTuple):
    """One model's candidates, with their `scores` and `overlaps` on the whole sample."""

    candidates: list[Candidate]
    scores: Floats
    overlaps: Overlaps


class _Target(NamedTuple):
    """A gap to search for: what each row adds to it, and the variance of that if there is none."""

    subject: Subject
    sign: int
    danger: Danger
    value: Floats
    variance: Floats


def propose(
    cases: Cases, plan: Plan, folds: SliceFolds, conditions: Conditions, features: BinnedFeatures
) -> Proposal | None:
    """One model's candidate slices: the best that a search finds in each fold of its sample.

    Each is then scored on the whole sample, to rank them and to find repeats. It is None if there
    are too few units for two folds. `joint` intervals hold all of a row's outputs at once, so for
    one output only too little coverage is sought.
    """
    positions = Positions.of(cases, plan)
    blocks = positions.blocks(False, slice(None))
    units = [level for level in (positions.case, positions.cluster, blocks) if level is not None]
    if min((len(np.unique(level)) for level in units), default=len(cases)) < 2 * FEWEST_UNITS:
        return None
    weights = np.ones(len(cases)) if positions.weights is None else positions.weights
    weights = weights * (weights.sum() / (weights @ weights))  # they now sum to the effective rows
    fold_of_row, rates = folds.of(cases, blocks), sliced_rates(cases)
    signs = (-1,) if plan.schema.joint else (-1, 1)  # an output of a joint band may cover more
    candidates, conjunctions = [], []
    for fold in np.unique(fold_of_row).tolist() if len(features.feature) else ():
        rows = fold_of_row == fold
        targets = list(_targets(rates, _subjects(rates, rows), signs, weights, rows))
        fold_units = [level[rows] for level in units]
        for conjunction, target in _best_slices(features[rows], targets, weights[rows], fold_units):
            chosen = tuple(conditions[index] for index in conjunction)
            candidates.append(Candidate(chosen, target.subject, target.sign, target.danger, fold))
            conjunctions.append(conjunction)
    subjects = {candidate.subject for candidate in candidates}
    on_all_rows = _targets(rates, subjects, signs, weights, np.ones(len(cases), dtype=bool))
    by_gap = {(target.subject, target.sign): target for target in on_all_rows}
    targets = [by_gap[candidate.subject, candidate.sign] for candidate in candidates]
    slices = list(zip(conjunctions, targets, strict=True))
    return Proposal(candidates, *_scores_and_overlaps(features, slices, weights, units))


def _targets(
    rates: dict[Subject, SlicedRate],
    subjects: Iterable[Subject],
    signs: Sequence[int],
    weights: Floats,
    rows: Bools,
) -> Iterator[_Target]:
    """What to search for, for each subject and sign: each row's weighted, signed gap.

    Any gap of that sign in a whole bin of stated probability is taken out of its rows, since it is
    no fault of a slice. The term's `base` marks the rows that state the rate, and `null_variance`
    is a row's variance if the forecast is right.
    """
    weight = weights[rows]
    for subject in subjects:
        sliced = rates[subject]
        for sign in signs:
            term, bins = sliced.excess(sign), sliced.bins[rows]
            assert term.base is not None
            assert isinstance(term.null_variance, np.ndarray)
            value, base = sign * term.value[rows] * weight, term.base[rows] * weight
            by_bin = ratio(
                sum_by(bins, value, PROBABILITY_BINS), sum_by(bins, base, PROBABILITY_BINS)
            )
            beyond_bin = value - np.maximum(by_bin, 0)[bins] * base
            variance = term.null_variance[rows] * weight**2
            yield _Target(subject, sign, Danger(sign * sliced.too_sure_sign), beyond_bin, variance)


def _subjects(rates: dict[Subject, SlicedRate], rows: Bools) -> list[Subject]:
    """The subjects worth searching in these rows.

    They are all the claims; or the top class and the likeliest classes; or the event and its
    favoured side. That is left out if it is nearly always the same side, as it would repeat the
    event.
    """
    first, *others = rates
    if isinstance(first, Claim):
        return list(rates)
    stated = {subject: np.asarray(sliced.rate.stated)[rows] for subject, sliced in rates.items()}
    if others == [FAVOURED_SIDE]:
        side_varies = _FEW < np.mean(stated[first] < 0.5) < 1 - _FEW
        return [first, FAVOURED_SIDE] if side_varies else [first]
    return [first, *sorted(others, key=lambda subject: -stated[subject].sum())[:_MOST_CLASSES]]


def _best_slices(
    features: BinnedFeatures, targets: Sequence[_Target], weights: Floats, units: Sequence[Ints]
) -> list[tuple[Conjunction, _Target]]:
    """The few best slices of each `Danger`, without repeats, and the gap that each shows.

    Each slice that is tested costs the others some power. So it needs a clear score, unless it is
    the best that is too sure, or the best that is biased.
    """
    slices = [
        (conjunction, target)
        for target in targets
        for conjunction in SliceSearch(features, target.value, target.variance).slices()
    ]
    scores, overlaps = _scores_and_overlaps(features, slices, weights, units)
    promising = [i for i in np.argsort(-scores, kind="stable").tolist() if scores[i] > PROMISING]
    best = []
    for danger, most in _MOST_PROPOSED.items():
        kept = overlaps.without_repeats([i for i in promising if slices[i][1].danger == danger])
        for rank, index in enumerate(kept[:most]):
            if scores[index] > _CLEAR_SCORE or (rank == 0 and danger != Danger.TOO_CAUTIOUS):
                best.append(slices[index])
    return best


def _scores_and_overlaps(
    features: BinnedFeatures,
    slices: Sequence[tuple[Conjunction, _Target]],
    weights: Floats,
    units: Sequence[Ints],
) -> tuple[Floats, Overlaps]:
    """Each slice's score, and how much of its total gap is due to rows shared with each other.

    Unlike the search's own, these scores allow for correlated rows: the variance is the largest of
    that for independent rows and those by case, cluster and block of time.
    """
    shape = len(slices), len(weights)
    members = np.array([features.meets(met) for met, _ in slices], dtype=bool).reshape(shape)
    scores = np.zeros(len(slices))
    for index, (inside, (_, target)) in enumerate(zip(members, slices, strict=True)):
        value = target.value[inside]
        by_level = [_cluster_variance(level[inside], value, weights[inside]) for level in units]
        variance = np.max([target.variance[inside].sum(), *by_level])
        scores[index] = bernstein_score(value.sum(), variance)
    terms = np.array([target.value for _, target in slices]).reshape(shape)
    return scores, Overlaps.of(members, terms, weights)


def _cluster_variance(unit: Ints, values: Floats, weights: Floats) -> float:
    """The cluster-robust variance of the values' total; infinite if the units are too few.

    It is Σ(a unit's total − its share, by weight, of the grand total)².
    """
    totals, weight = np.bincount(unit, values), np.bincount(unit, weights)
    if weight.sum() ** 2 <= (FEWEST_UNITS - 1) * (weight @ weight):
        return np.inf
    return float(((totals - weight * totals.sum() / weight.sum()) ** 2).sum())
