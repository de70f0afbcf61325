"""The threshold for one model, output and group; or why there is none."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from howsure.common.text import roughly
from howsure.data.cases import Cases
from howsure.deciding.ladder import Ladder
from howsure.deciding.missing_rows import WorstCase
from howsure.deciding.model import Calls, Decision, Diagnosis, FewUnits
from howsure.deciding.promise import Promise
from howsure.deciding.recent_change import recent_change
from howsure.deciding.thresholds import candidate_thresholds
from howsure.deciding.worth import effective_rows
from howsure.maths.binary.pooling import Pooled, coarsened, pool_binary
from howsure.maths.binary.ranking import ErrorCurve, auroc, error_curve
from howsure.maths.types import Bools, Floats
from howsure.repairs.split import FEWEST_TO_PROMISE

_WEIGHED_RUNGS = 16
_BEYOND_CHANCE = 3.0  # standard errors of the AUROC, before a score is called reversed


class Search(NamedTuple):
    decision: Decision
    diagnosis: Diagnosis
    curve: ErrorCurve | None


def search_threshold(
    blank: Decision, cases: Cases, against: Cases, promise: Promise, explain: bool
) -> Search:
    """Test the thresholds on `cases`, with each row of `against` as an error wherever it can be.

    A score is the measure with the sign that makes higher surer. With `explain`, a decision that
    abstains learns what it could promise.
    """
    sign, recall = promise.sign(cases.schema), promise.goal == "min_recall"
    measured = promise.measured(cases.schema, cases.forecast)
    scores, wrong = sign * measured, promise.wrong(cases.forecast, cases.outcome)
    pooled = pool_binary(measured, wrong, cases.weights)
    pooled = Pooled(sign * pooled.values[::sign], pooled.weights[::sign], pooled.events[::sign])
    curve, hits = error_curve(pooled), pooled.weights - pooled.events
    lacks_outcome, typical_weight = np.isnan(against.outcome), pooled.weights.sum() / len(cases)
    unknown = int(lacks_outcome.sum())
    diagnosis = Diagnosis(unknown, len(against) - unknown)
    if recall and wrong.all():
        return Search(blank, diagnosis, curve)

    few_units, highest = _spread_over_units(cases, scores, ~wrong if recall else None)
    if few_units:
        return Search(blank, replace(diagnosis, few_units=few_units), curve)
    rungs = candidate_thresholds(pooled.values, hits if recall else pooled.weights, upward=recall)
    rungs = rungs[rungs <= highest]

    def from_each_rung(values: Floats) -> Floats:
        return np.asarray(np.cumsum(values[::-1])[::-1][pooled.values.searchsorted(rungs)])

    acted = from_each_rung(pooled.weights)
    among = np.full(len(rungs), hits.sum()) if recall else acted
    mistakes = among - from_each_rung(hits) if recall else from_each_rung(pooled.events)
    risk, worth = 1 - promise.assurance, among
    if cases.weights is not None or cases.schema.keys("time", "cluster"):
        worth = _worth(cases, scores, wrong, rungs, among, promise)
    ladder = observed = Ladder(np.clip(mistakes / among, 0, 1), worth, nested=recall)
    rung = ladder.climb(promise.most_wrong, risk)
    if len(against):
        # They add to the errors, and nothing to the evidence.
        worst_case = WorstCase.of(against, promise, cases, typical_weight)
        added = worst_case.errors(rungs, recall)
        ladder = replace(ladder, wrong=np.clip((mistakes + added) / (among + added), 0, 1))
        hoped, rung = rung, ladder.climb(promise.most_wrong, risk)
        diagnosis = replace(diagnosis, decisive=rung != hoped)
        # Where they alone exceed the limit, the rows that remain are no fair sample of the errors.
        if hoped is not None and added[hoped] > promise.most_wrong * (among + added)[hoped]:
            return Search(replace(blank, effective_rows=round(worth[-1])), diagnosis, curve)

    abstaining = replace(blank, effective_rows=round(worth[-1]))
    if cases.times is not None and len(within_limit := rungs[observed.wrong <= promise.most_wrong]):
        boldest = scores >= within_limit[-1]
        chosen = boldest if rung is None else scores >= rungs[rung]
        if change := recent_change(cases, wrong, chosen, boldest, promise):
            diagnosis = replace(diagnosis, recent_change=change, decisive=False)
            return Search(abstaining, diagnosis, curve)
    if rung is None:
        if explain:
            best = ladder.least_wrong(promise.most_wrong, risk)
            growth = ladder.growth_needed(promise.most_wrong, risk)
            abstaining = replace(
                abstaining,
                best=best and promise.as_stated(best),
                rows_needed=roughly(len(cases) * growth) if growth else None,
            )
        effective = min(worth[-1] / among[-1] * pooled.weights.sum(), len(cases))
        looks_reversed = _looks_reversed(pooled, effective)
        return Search(abstaining, replace(diagnosis, looks_reversed=looks_reversed), curve)

    acts = scores >= rungs[rung]
    if promise.either_side:
        yes = cases.forecast.prob >= 0.5
        yes_calls, no_calls = (_calls(cases, wrong, acts & side) for side in (yes, ~yes))
        diagnosis = replace(diagnosis, yes_calls=yes_calls, no_calls=no_calls)
    acted_on, total = acted[rung], pooled.weights.sum()
    if unknown:  # the share needs no outcome, and the rows without one may be unlike the rest
        untested = WorstCase.of(against[lacks_outcome], promise, cases, typical_weight)
        acted_on += untested.weights[untested.scores >= rungs[rung]].sum()
        total += untested.weights.sum()
    decision = replace(
        blank,
        effective_rows=round(worth[rung]),
        threshold=float(sign * rungs[rung]) + 0.0,
        share=min(float(acted_on / total), 1.0),
        observed=promise.as_stated(float(observed.wrong[rung])),
    )
    return Search(decision, diagnosis, curve)


def _spread_over_units(
    cases: Cases, scores: Floats, events: Bools | None
) -> tuple[FewUnits | None, float]:
    """Whether there are too few clusters or time stamps; and the highest score that has enough.

    A promise rests on the rows acted on. With `events`, it rests on those, at any threshold.
    """
    highest = np.inf
    roles: tuple[Literal["cluster", "time"], ...] = ("cluster", "time")
    for role, labels in zip(roles, (cases.cluster_ids, cases.times), strict=True):
        if labels is None:
            continue
        units, unit = np.unique(labels if events is None else labels[events], return_inverse=True)
        if len(units) == len(unit):  # no rows share one
            continue
        if len(units) < FEWEST_TO_PROMISE:
            return FewUnits(role, len(units)), -np.inf
        if events is None:
            surest = np.full(len(units), -np.inf)
            np.maximum.at(surest, unit, scores)
            highest = min(highest, float(np.sort(surest)[-FEWEST_TO_PROMISE]))
    return None, highest


def _looks_reversed(wrong: Pooled, rows: float) -> bool:
    """Whether errors outrank right calls, by the Mann-Whitney test at this many effective rows."""
    cells = coarsened(wrong)
    if (ranked := auroc(cells, cells)) is None:
        return False
    rate = cells.events.sum() / cells.weights.sum()
    return bool((ranked[0] - 0.5) * np.sqrt(12 * rows * rate * (1 - rate)) > _BEYOND_CHANCE)


def _calls(cases: Cases, wrong: Bools, chosen: Bools) -> Calls:
    rows = int(chosen.sum())
    return Calls(rows, cases[chosen].mean(wrong[chosen].astype(np.float64)) if rows else None)


def _weighted_by_outcome(cases: Cases, wrong: Bools) -> bool:
    """Whether each outcome has one weight, as where the rows without an event were thinned."""
    assert cases.weights is not None
    sides = [cases.weights[rows] for rows in (wrong, ~wrong)]
    return all(len(side) and np.ptp(side) <= 1e-9 * side[0] for side in sides)


def _worth(
    cases: Cases, scores: Floats, wrong: Bools, rungs: Floats, among: Floats, promise: Promise
) -> Floats:
    """It is measured at a few rungs. Between two, a unit of weight is worth the lesser."""
    at = np.unique(np.rint(np.linspace(0, 1, _WEIGHED_RUNGS) ** 2 * (len(rungs) - 1))).astype(int)
    acts = (scores >= rung for rung in rungs[at])
    recall = promise.goal == "min_recall"
    shares = ((~wrong & ~act, ~wrong) if recall else (wrong & act, act) for act in acts)
    each = effective_rows(cases, shares, 1 - promise.assurance) / among[at]
    if recall and cases.schema.roles.weight and not _weighted_by_outcome(cases, wrong):
        # A heavy row below the threshold could have been an event, though none was.
        assert cases.weights is not None
        below = [cases.weights[scores < rung] for rung in rungs[at]]
        each = np.minimum(each, [w.sum() / (w @ w) if len(w) else np.inf for w in below])
    every = np.arange(len(rungs))
    before, after = at.searchsorted(every, "right") - 1, at.searchsorted(every)
    return np.asarray(among * np.minimum(each[before], each[after]))
