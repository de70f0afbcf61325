"""Propose slices: split the units of evidence into folds, and search a sample of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from howsure.auditing.checks.claims import leading, subject_of
from howsure.auditing.checks.probabilities import BINS, bin_of
from howsure.auditing.conditions import Condition, Conditions
from howsure.auditing.plan import Plan, Positions
from howsure.data.cases import Cases
from howsure.data.dataset import coin_flips
from howsure.forecasts.base import Ability, Claim, Event
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.slice_search import PROMISING, Grid, Rule, Search, overlaps, score, told_once
from howsure.stats.summary import ratio, sum_by
from howsure.stats.terms import Term
from howsure.stats.time_blocks import BLOCKS

Subject = Claim | str  # a claim, or words for an event

FAVOURED = "its favoured side"
_PROPOSED = {1: 3, 0: 3, -1: 2}  # by each fold, for each danger
_CLEAR = 14.0  # a score that the search seldom reaches by chance
_MOST_CLASSES = 8
_FEW = 0.05  # as a share of the rows


class Look(NamedTuple):
    """A rate that the forecasts state. `danger` is the sign of a gap that is too sure, or 0."""

    term: Term
    danger: int
    bins: Ints  # ranges of the stated rate

    def excess(self, sign: int) -> Term:
        """Ties count against a gap of this sign."""
        return self.term.sides[0 if sign > 0 else -1].where_known()


def looks_of(cases: Cases) -> dict[Subject, Look]:
    looks: dict[Subject, Look] = {}
    if cases.schema.can(Ability.CLAIMS):
        for claim in leading(list(cases.shares), cases.schema):
            danger = -1 if claim.central else int(np.sign(0.5 - claim.stated))
            bins = np.zeros(len(cases), dtype=np.intp)
            looks[claim] = Look(Term.of_share(cases.shares[claim]), danger, bins)
        return looks
    events = list(cases.forecast.events(cases.outcome))
    if cases.schema.can(Ability.EVENT):  # too bold on both sides, it can be right on average
        prob, happened = events[0].prob, events[0].happened
        right = np.where(prob < 0.5, 1 - happened, happened)
        events.append(Event(FAVOURED, np.maximum(prob, 1 - prob), right, chosen=True))
    for event in events:
        term = Term.of_chance(event.happened, event.prob)
        looks[event.subject] = Look(term, -event.chosen, bin_of(event.prob))
    return looks


def subject_text(subject: Subject) -> str:
    return subject_of(subject) if isinstance(subject, Claim) else subject


@dataclass(frozen=True)
class Folds:
    """Rows of opposite folds share no case, cluster or stretch of time, in whichever batch.

    Time is cut into quarters that alternate. Where clusters last through time, both are split:
    there are then four folds. `origin` is the number of the first row.
    """

    by_time: bool
    by_unit: bool
    origin: int

    @classmethod
    def suiting(cls, sample: Cases, positions: Positions) -> Self:
        origin = int(sample.row_numbers[0])
        if (blocks := positions.blocks(False, slice(None))) is None:
            return cls(False, True, origin)
        if (cluster := positions.cluster) is None:
            return cls(True, False, origin)
        late = np.bincount(cluster, _alternating(blocks))[cluster]
        lasting = (late > 0) & (late < np.bincount(cluster)[cluster])
        return cls(True, bool(lasting.mean() > 2 * _FEW), origin)

    @property
    def count(self) -> int:
        return 4 if self.by_time and self.by_unit else 2

    def of(self, cases: Cases, blocks: Ints | None) -> Ints:
        fold = np.zeros(len(cases), dtype=np.intp) if blocks is None else _alternating(blocks)
        return fold * 2 + coin_flips(cases, self.origin) if self.by_unit else fold

    def opposite(self, fold: int) -> int:
        return self.count - 1 - fold


def _alternating(blocks: Ints) -> Ints:
    return blocks * 4 // BLOCKS % 2


class Candidate(NamedTuple):
    """A slice in which one `fold` shows a gap of this `sign`.

    Its `danger` is 1 where that is too sure, 0 where it is a bias, and −1 where it is too cautious.
    """

    conditions: tuple[Condition, ...]
    subject: Subject
    sign: int
    danger: int
    fold: int


class Proposal(NamedTuple):
    """One model's candidates, with their `scores` and `overlaps` on the whole sample."""

    candidates: list[Candidate]
    scores: Floats
    overlaps: tuple[Floats, Floats]


class _Aim(NamedTuple):
    """A gap to look for: each row's weighted share in it, and the variance of that."""

    subject: Subject
    sign: int
    danger: int
    value: Floats
    variance: Floats


def propose(
    cases: Cases, plan: Plan, folds: Folds, conditions: Conditions, grid: Grid
) -> Proposal | None:
    """From one model's sampled rows of one track, which `grid` follows. None if they are few."""
    positions = Positions.of(cases, plan)
    blocks = positions.blocks(False, slice(None))
    fold, looks = folds.of(cases, blocks), looks_of(cases)
    levels = [each for each in (positions.case, positions.cluster, blocks) if each is not None]
    fewest = min((len(np.unique(level)) for level in levels), default=len(cases))
    if fewest < 2 * FEWEST_UNITS:
        return None
    weights = np.ones(len(cases)) if positions.weights is None else positions.weights
    weights = weights * (weights.sum() / (weights @ weights))
    found: list[tuple[Rule, _Aim, int]] = []
    for each in np.unique(fold).tolist() if len(grid.feature) else ():
        own = fold == each
        aims = list(_aims(looks, weights, own, plan.schema.joint))
        best = _best(grid[own], aims, weights[own], [level[own] for level in levels])
        found += [(rule, aim, each) for rule, aim in best]
    everywhere = np.ones(len(cases), dtype=bool)
    whole = {aim[:2]: aim for aim in _aims(looks, weights, everywhere, False, found)}
    rules = [(rule, whole[aim[:2]]) for rule, aim, _ in found]
    return Proposal(
        [
            Candidate(tuple(conditions[c] for c in rule), aim.subject, aim.sign, aim.danger, at)
            for rule, aim, at in found
        ],
        *_weighed(grid, rules, weights, levels),
    )


def _aims(
    looks: dict[Subject, Look],
    weights: Floats,
    rows: Bools,
    joint: bool,
    only: Sequence[tuple[Rule, _Aim, int]] | None = None,
) -> Iterator[_Aim]:
    """What the whole already shows at the same stated rate is taken out of each."""
    subjects = _subjects(looks, rows) if only is None else {aim.subject for _, aim, _ in only}
    for subject in subjects:
        look = looks[subject]
        for sign in (-1,) if joint else (-1, 1):  # an output of a joint band may cover more
            term, bins, weight = look.excess(sign), look.bins[rows], weights[rows]
            assert term.base is not None
            assert isinstance(term.null_sd, np.ndarray)
            value, base = sign * term.value[rows] * weight, term.base[rows] * weight
            usual = np.maximum(ratio(sum_by(bins, value, BINS), sum_by(bins, base, BINS)), 0)
            variance = (term.null_sd[rows] * weight) ** 2
            yield _Aim(subject, sign, sign * look.danger, value - usual[bins] * base, variance)


def _subjects(looks: dict[Subject, Look], rows: Bools) -> list[Subject]:
    """The likeliest of many classes; and no favoured side where that is nearly always the same."""
    first, *others = looks
    if isinstance(first, Claim):
        return list(looks)
    stated = {subject: np.asarray(look.term.expected)[rows] for subject, look in looks.items()}
    if others == [FAVOURED]:
        return [first, *others * bool(_FEW < np.mean(stated[first] < 0.5) < 1 - _FEW)]
    return [first, *sorted(others, key=lambda each: -stated[each].sum())[:_MOST_CLASSES]]


def _best(
    grid: Grid, aims: Sequence[_Aim], weights: Floats, levels: Sequence[Ints]
) -> list[tuple[Rule, _Aim]]:
    found = [(rule, aim) for aim in aims for rule in Search(grid, aim.value, aim.variance).rules()]
    scores, overlapping = _weighed(grid, found, weights, levels)
    best = []
    for danger, most in _PROPOSED.items():
        order = np.argsort(-scores, kind="stable").tolist()
        order = [i for i in order if found[i][1].danger == danger and scores[i] > PROMISING]
        kept = told_once(order, *overlapping)[:most]
        # Each costs the others some power, so only the best of a dangerous sort may be doubtful.
        best += [found[i] for i in kept if scores[i] > _CLEAR or (danger >= 0 and i == kept[0])]
    return best


def _weighed(
    grid: Grid, found: Sequence[tuple[Rule, _Aim]], weights: Floats, levels: Sequence[Ints]
) -> tuple[Floats, tuple[Floats, Floats]]:
    """Their scores by units of evidence, which the search leaves aside; and their overlaps."""
    shape = len(found), len(weights)
    members = np.array([grid.meets(rule) for rule, _ in found], dtype=bool).reshape(shape)
    scores = np.zeros(len(found))
    for at, (met, (_, aim)) in enumerate(zip(members, found, strict=True)):
        value, variance = aim.value[met], aim.variance[met].sum()
        for level in levels:
            totals, weight = (np.bincount(level[met], each) for each in (value, weights[met]))
            if weight.sum() ** 2 <= (FEWEST_UNITS - 1) * (weight @ weight):
                variance = np.inf
                break
            variance = max(variance, ((totals - weight * totals.sum() / weight.sum()) ** 2).sum())
        scores[at] = score(value.sum(), variance)
    terms = np.array([aim.value for _, aim in found]).reshape(shape)
    return scores, overlaps(members, terms, weights)


def track_rows(sample: Cases, plan: Plan, track: int, step: float) -> Iterator[tuple[Ints, Cases]]:
    """Each model's rows that can be scored."""
    own, model = sample.tracks([track]), plan.numbered(sample, "model")
    usable = own.forecast.stated & ~np.isnan(own.outcome) & sample.placed
    for each in range(len(plan.models)):
        rows = np.flatnonzero(usable & (model == each))
        yield rows, replace(own[rows], step=step)
