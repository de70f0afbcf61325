"""From past forecasts and outcomes to a rule."""

from dataclasses import replace

import numpy as np

from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.deciding.ladder import Ladder, thresholds
from howsure.deciding.model import Decision, RuleModel
from howsure.deciding.promise import Promise
from howsure.deciding.worth import effective_rows
from howsure.maths.isotonic import ErrorCurve, Pooled, error_curve, pool_binary
from howsure.maths.types import Bools, Floats
from howsure.repairs.split import trainings
from howsure.text import counted, key_names, roughly

_MOST_EXPLAINED = 40  # decisions that learn what else they could promise
_WEIGHED_RUNGS = 16


def decide_dataset(dataset: Dataset, promise: Promise) -> tuple[RuleModel, list[str]]:
    """The rule, and notices."""
    promise.check(dataset.schema)
    dataset.require_levels()
    every = dataset.collect()
    decisions: list[Decision] = []
    curves = []
    for training in trainings(every):
        for cases in training.outputs:
            groups = cases.groups("by").rows() if cases.schema.roles.by else {(): slice(None)}
            for group, rows in groups.items():
                own, explain = cases[rows], len(decisions) < _MOST_EXPLAINED
                blank = Decision(training.model, cases.schema.tracks[0].output, group, len(own))
                decision, curve = _decide(blank, own, promise, explain)
                decisions.append(decision)
                curves.append(curve)
    notices = []
    if skipped := len(every) * len(every.outcomes) - sum(each.rows for each in decisions):
        notices.append(f"Skipped {counted(skipped, 'row')} with an empty cell or no weight.")
    rule = RuleModel(dataset.schema, promise, tuple(decisions), tuple(curves))
    if rule.acting and (idle := [(d.name,) for d in decisions if d.threshold is None]):
        notices.append(
            f"No threshold is shown to be safe for {key_names(idle)}: it abstains there."
        )
    return rule, notices


def _decide(
    blank: Decision, cases: Cases, promise: Promise, explain: bool
) -> tuple[Decision, ErrorCurve]:
    sign, recall = promise.sign(cases.schema), promise.goal == "min_recall"
    measured = promise.measured(cases.schema, cases.forecast)
    wrong = promise.wrong(cases.forecast, cases.outcome)
    pooled = pool_binary(measured, wrong, cases.weights)
    scores, weights, errors = sign * pooled.values[::sign], pooled.weights[::sign], pooled.events
    errors = errors[::sign]
    curve = error_curve(Pooled(scores, weights, errors))
    hits = weights - errors
    if recall and wrong.all():
        return blank, curve
    tested = hits > 0 if recall else slice(None)
    rungs = thresholds(scores[tested], (hits if recall else weights)[tested], upward=recall)

    def from_each_rung(values: Floats) -> Floats:
        return np.asarray(np.cumsum(values[::-1])[::-1][scores.searchsorted(rungs)])

    acted = from_each_rung(weights)
    among = np.full(len(rungs), hits.sum()) if recall else acted
    mistakes = among - from_each_rung(hits) if recall else from_each_rung(errors)
    risk, worth = 1 - promise.assurance, among
    if cases.weights is not None or cases.schema.keys("time", "cluster"):
        worth = _worth(cases, sign * measured, wrong, rungs, among, promise)
    ladder = Ladder(np.clip(mistakes / among, 0, 1), worth, nested=recall)
    if (rung := ladder.climb(promise.most_wrong, risk)) is not None:
        return replace(
            blank,
            effective_rows=round(worth[rung]),
            threshold=float(sign * rungs[rung]) + 0.0,
            share=min(float(acted[rung] / weights.sum()), 1.0),
            observed=promise.as_stated(float(ladder.wrong[rung])),
        ), curve
    best = ladder.least_wrong(promise.most_wrong, risk) if explain else None
    growth = ladder.growth_needed(promise.most_wrong, risk) if explain else None
    return replace(
        blank,
        effective_rows=round(worth[-1]),
        best=best and promise.as_stated(best),
        rows_needed=roughly(len(cases) * growth) if growth else None,
    ), curve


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
