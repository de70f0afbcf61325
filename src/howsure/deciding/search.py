"""Find the threshold of one rule by Learn then Test, or say why there is none.

Each row has a *score*, which is higher where its forecast is surer. A rule *acts* on the rows whose
score is at or above its threshold. A row is *wrong* if acting on it would be an error. The
`Promise` limits a rate of *failures* among *trials*:
- for an error rate or a precision, the trials are the rows acted on, and the wrong ones fail;
- for a recall, the trials are the events (the rows that are not wrong), which fail if not acted on.

`Cases` are rows of forecasts and outcomes. A `Decision` holds the result, and a `Diagnosis` what
else the test showed.

A *unit* is a cluster or a time stamp, whose rows may depend on each other. `FEWEST_TO_PROMISE` is
the fewest units on which a promise may rest.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from howsure.common.text import roughly
from howsure.data.cases import Cases
from howsure.deciding.effective_sample_size import Proportion, effective_sample_sizes
from howsure.deciding.learn_then_test import FailureRates
from howsure.deciding.missing_rows import WorstCase
from howsure.deciding.model import Calls, Decision, Diagnosis, FewUnits, RecentChange
from howsure.deciding.promise import Promise
from howsure.deciding.recent_change import recent_change
from howsure.deciding.thresholds import candidate_thresholds
from howsure.forecasts.binary import Binary
from howsure.maths.binary.pooling import Pooled, coarsened, pool_binary
from howsure.maths.binary.ranking import ErrorCurve, auroc, error_curve
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.split import FEWEST_TO_PROMISE

# Thresholds at which the effective sample size is estimated. More would lose less between them,
# at the cost of a pass over the rows for each.
_SIZE_ESTIMATES = 16
_REVERSED_Z = 3.0  # a lower one would call more scores reversed by chance


class Stratum(NamedTuple):
    """The rows of one model, output and group, which get a threshold of their own.

    `abstention` is the decision that names them and has no threshold. The `untested` rows lack a
    value that the test needs, and could be failures.
    """

    abstention: Decision
    tested: Cases
    untested: Cases


class SearchResult(NamedTuple):
    """All that the search gives for one stratum."""

    decision: Decision
    diagnosis: Diagnosis
    curve: ErrorCurve | None  # the error rate against the share of rows acted on


@dataclass(frozen=True, eq=False)
class _ScoredRows:
    """The tested rows.

    `pooled` has the distinct scores in rising order, as `values`. Each has the total `weights` of
    its rows and, as `events`, that of its wrong rows.
    """

    cases: Cases
    scores: Floats
    wrong: Bools
    pooled: Pooled

    @classmethod
    def of(cls, cases: Cases, promise: Promise) -> Self:
        """Score each row, mark the wrong ones, and total both by distinct score."""
        scores = promise.scores(cases.schema, cases.forecast)
        wrong = promise.is_wrong(cases.forecast, cases.outcome)
        if promise.sign(cases.schema) > 0:
            return cls(cases, scores, wrong, pool_binary(scores, wrong, cases.weights))
        # Pooling takes no negative values, so the scores are turned round and back.
        turned = pool_binary(-scores, wrong, cases.weights)
        pooled = Pooled(-turned.values[::-1], turned.weights[::-1], turned.events[::-1])
        return cls(cases, scores, wrong, pooled)

    @property
    def total_weight(self) -> float:
        return float(self.pooled.weights.sum())

    @property
    def mean_weight(self) -> float:
        return self.total_weight / len(self.cases)


class _Candidates(NamedTuple):
    """The thresholds in testing order, each with its total weight of three sorts of row."""

    thresholds: Floats
    acted: Floats
    trials: Floats
    failures: Floats


class _TestResult(NamedTuple):
    """`chosen` is the position of the last safe candidate, if there is one.

    The `worst_case` rates count the untested rows as failures. Those rows are `decisive` if they
    change the choice. They are `overwhelming` if they alone exceed the limit, at the threshold that
    the tested rows support. The tested rows are then no fair sample of the failures.
    """

    chosen: int | None
    observed: FailureRates
    worst_case: FailureRates
    decisive: bool = False
    overwhelming: bool = False


def search_threshold(stratum: Stratum, promise: Promise, explain: bool) -> SearchResult:
    """The loosest threshold that is shown to keep the promise, or else an abstention.

    With `explain`, an abstention also says what could be promised, and how many rows might do.
    """
    without_outcome = int(np.isnan(stratum.untested.outcome).sum())
    diagnosis = Diagnosis(without_outcome, unscored=len(stratum.untested) - without_outcome)
    if not len(stratum.tested):
        return SearchResult(stratum.abstention, diagnosis, None)
    rows = _ScoredRows.of(stratum.tested, promise)
    curve = error_curve(rows.pooled)
    if promise.is_recall and rows.wrong.all():  # there is no event to recall
        return SearchResult(stratum.abstention, diagnosis, curve)
    few_units, highest_threshold = _check_independent_units(rows, promise)
    if few_units:
        return SearchResult(stratum.abstention, replace(diagnosis, few_units=few_units), curve)

    candidates = _candidates(rows, highest_threshold, promise)
    test = _test_candidates(candidates, rows, stratum.untested, promise)
    diagnosis = replace(diagnosis, decisive=test.decisive)
    abstention = replace(stratum.abstention, effective_rows=round(test.observed.n[-1]))
    if test.overwhelming:
        return SearchResult(abstention, diagnosis, curve)
    if change := _change_over_time(rows, candidates.thresholds, test, promise):
        diagnosis = replace(diagnosis, recent_change=change, decisive=False)
        return SearchResult(abstention, diagnosis, curve)
    if test.chosen is None:
        if explain:
            abstention = _with_alternatives(abstention, test.worst_case, promise)
        n = test.observed.n[-1] / candidates.trials[-1] * rows.total_weight  # of all the rows
        looks_reversed = _looks_reversed(rows.pooled, min(n, len(rows.cases)))
        return SearchResult(abstention, replace(diagnosis, looks_reversed=looks_reversed), curve)

    threshold = candidates.thresholds[test.chosen]
    if promise.either_side:
        acted = rows.scores >= threshold
        says_yes = rows.cases.forecast.as_kind(Binary).prob >= 0.5
        yes_calls, no_calls = _calls(rows, acted & says_yes), _calls(rows, acted & ~says_yes)
        diagnosis = replace(diagnosis, yes_calls=yes_calls, no_calls=no_calls)
    decision = replace(
        abstention,
        effective_rows=round(test.observed.n[test.chosen]),
        threshold=float(promise.sign(rows.cases.schema) * threshold) + 0.0,  # never −0
        share=_share_acted_on(
            threshold, candidates.acted[test.chosen], rows, stratum.untested, promise
        ),
        observed=promise.on_goal_scale(float(test.observed.rate[test.chosen])),
    )
    return SearchResult(decision, diagnosis, curve)


def _check_independent_units(rows: _ScoredRows, promise: Promise) -> tuple[FewUnits | None, float]:
    """The trials must span enough clusters, and enough time stamps, wherever rows share those.

    It gives what is too few even among all the rows, or else None; and the highest threshold at
    which the trials still span enough. A recall's trials are the same at every threshold.
    """
    highest_threshold = np.inf
    labels_by_role: dict[Literal["cluster", "time"], Ints | Floats | None] = {
        "cluster": rows.cases.cluster_ids,
        "time": rows.cases.times,
    }
    for role, labels in labels_by_role.items():
        if labels is None:
            continue
        if promise.is_recall:
            labels = labels[~rows.wrong]
        units, unit_of_row = np.unique(labels, return_inverse=True)
        if len(units) == len(labels):  # no rows share one
            continue
        if len(units) < FEWEST_TO_PROMISE:
            return FewUnits(role, len(units)), -np.inf
        if not promise.is_recall:
            top_scores = np.full(len(units), -np.inf)
            np.maximum.at(top_scores, unit_of_row, rows.scores)
            highest_with_enough = float(np.sort(top_scores)[-FEWEST_TO_PROMISE])
            highest_threshold = min(highest_threshold, highest_with_enough)
    return None, highest_threshold


def _candidates(rows: _ScoredRows, highest_threshold: float, promise: Promise) -> _Candidates:
    """Thresholds at quantiles of the scores, from the likeliest to be safe, with their totals.

    For an error rate that is the highest. For a recall it is the lowest, which misses no event.
    """
    pooled = rows.pooled
    right = pooled.weights - pooled.events
    quantile_weights = right if promise.is_recall else pooled.weights
    thresholds = candidate_thresholds(pooled.values, quantile_weights, upward=promise.is_recall)
    thresholds = thresholds[thresholds <= highest_threshold]
    first_acted_on = pooled.values.searchsorted(thresholds)

    def total_acted_on(weight_by_score: Floats) -> Floats:
        return np.asarray(np.cumsum(weight_by_score[::-1])[::-1][first_acted_on])

    acted = total_acted_on(pooled.weights)
    if promise.is_recall:
        events = np.full(len(thresholds), right.sum())
        return _Candidates(thresholds, acted, events, failures=events - total_acted_on(right))
    return _Candidates(thresholds, acted, trials=acted, failures=total_acted_on(pooled.events))


def _test_candidates(
    candidates: _Candidates, rows: _ScoredRows, untested: Cases, promise: Promise
) -> _TestResult:
    """Run Learn then Test, with each untested row as a failure wherever it could be one."""
    limit, alpha = promise.max_failure_rate, promise.alpha
    rate = np.clip(candidates.failures / candidates.trials, 0, 1)
    observed = FailureRates(rate, _sample_sizes(candidates, rows, promise), promise.is_recall)
    best_case_choice = observed.last_safe(limit, alpha)
    if not len(untested):
        return _TestResult(best_case_choice, observed, worst_case=observed)

    # The untested rows raise the rate, but add nothing to the sample size.
    missing = WorstCase.of(untested, promise, rows.cases, rows.mean_weight)
    added = missing.failures(candidates.thresholds, promise.is_recall)
    trials = candidates.trials + added
    worst_case = replace(observed, rate=np.clip((candidates.failures + added) / trials, 0, 1))
    chosen = worst_case.last_safe(limit, alpha)
    overwhelming = False
    if best_case_choice is not None:
        overwhelming = added[best_case_choice] > limit * trials[best_case_choice]
    return _TestResult(chosen, observed, worst_case, chosen != best_case_choice, overwhelming)


def _sample_sizes(candidates: _Candidates, rows: _ScoredRows, promise: Promise) -> Floats:
    """The effective sample size of each candidate's failure rate.

    Under weights, clusters or time, it is estimated at a few candidates, as a size for each unit of
    the trials' weight. A candidate between two of those takes the smaller of their figures.
    """
    cases = rows.cases
    if cases.weights is None and not cases.schema.keys("time", "cluster"):
        return candidates.trials
    count = len(candidates.thresholds)
    spacing = np.linspace(0, 1, _SIZE_ESTIMATES) ** 2  # closer among the first candidates
    sampled = np.unique(np.rint(spacing * (count - 1))).astype(int)
    thresholds = candidates.thresholds[sampled]
    proportions = (_proportion(rows, threshold, promise) for threshold in thresholds)
    sizes = effective_sample_sizes(cases, proportions, promise.alpha)
    size_per_weight = sizes / candidates.trials[sampled]
    if promise.is_recall and cases.schema.roles.weight:
        size_per_weight = np.minimum(size_per_weight, _limits_from_rows_below(rows, thresholds))
    before = sampled.searchsorted(np.arange(count), "right") - 1
    after = sampled.searchsorted(np.arange(count))
    return np.asarray(
        candidates.trials * np.minimum(size_per_weight[before], size_per_weight[after])
    )


def _proportion(rows: _ScoredRows, threshold: float, promise: Promise) -> Proportion:
    """Which rows are failures, and which are trials, at this threshold."""
    acted = rows.scores >= threshold
    if promise.is_recall:
        is_event = ~rows.wrong
        return Proportion(failures=is_event & ~acted, trials=is_event)
    return Proportion(failures=rows.wrong & acted, trials=acted)


def _limits_from_rows_below(rows: _ScoredRows, thresholds: Floats) -> Floats:
    """For a weighted recall, a cap on the sample size per unit of weight, at each threshold.

    A heavy row below the threshold could have been a missed event, even if none was. So the cap is
    Σw / Σw² over all the rows below it. There is no cap where the weight depends on the outcome
    alone, as when non-events were subsampled, since no event could then be heavier.
    """
    weights = rows.cases.weights
    assert weights is not None
    limits = np.full(len(thresholds), np.inf)
    by_outcome = weights[rows.wrong], weights[~rows.wrong]
    if all(len(group) and np.ptp(group) <= 1e-9 * group[0] for group in by_outcome):
        return limits
    for index, threshold in enumerate(thresholds):
        below = weights[rows.scores < threshold]
        if len(below):
            limits[index] = below.sum() / (below @ below)
    return limits


def _change_over_time(
    rows: _ScoredRows, thresholds: Floats, test: _TestResult, promise: Promise
) -> RecentChange | None:
    """Look for a late rise in the failure rate, if there are times and some rate is in the limit.

    It is sought at the chosen threshold, and at the loosest whose observed rate is in the limit.
    """
    within_limit = thresholds[test.observed.rate <= promise.max_failure_rate]
    if rows.cases.times is None or not len(within_limit):
        return None
    loosest = within_limit[-1]
    chosen = loosest if test.chosen is None else thresholds[test.chosen]
    acted, acted_by_loosest = rows.scores >= chosen, rows.scores >= loosest
    return recent_change(rows.cases, rows.wrong, acted, acted_by_loosest, promise)


def _with_alternatives(abstention: Decision, rates: FailureRates, promise: Promise) -> Decision:
    """Add the best target that these rows support, and about how many rows the asked one needs."""
    limit = rates.lowest_safe_limit(promise.max_failure_rate, promise.alpha)
    growth = rates.growth_needed(promise.max_failure_rate, promise.alpha)
    return replace(
        abstention,
        best=None if limit is None else promise.on_goal_scale(limit),
        rows_needed=None if growth is None else roughly(abstention.rows * growth),
    )


def _looks_reversed(pooled: Pooled, n: float) -> bool:
    """Whether wrong rows score higher than right ones, by the Mann-Whitney test on n rows.

    With no such tendency, the AUROC has mean 1/2 and variance 1 / (12np(1 − p)), where a share p of
    the rows is wrong.
    """
    cells = coarsened(pooled)
    area_and_variance = auroc(cells, cells)
    if area_and_variance is None:
        return False
    area, _ = area_and_variance
    share_wrong = cells.events.sum() / cells.weights.sum()
    z = (area - 0.5) * np.sqrt(12 * n * share_wrong * (1 - share_wrong))
    return bool(z > _REVERSED_Z)


def _calls(rows: _ScoredRows, selected: Bools) -> Calls:
    """The number of the selected rows, and their weighted error rate."""
    if not selected.any():
        return Calls(rows=0, error=None)
    error = rows.cases[selected].mean(rows.wrong[selected].astype(np.float64))
    return Calls(int(selected.sum()), error)


def _share_acted_on(
    threshold: float, acted_weight: float, rows: _ScoredRows, untested: Cases, promise: Promise
) -> float:
    """The share of all weight at or above the threshold, given the tested rows' `acted_weight`.

    Rows without an outcome count too: the share needs none, and they may be unlike the rest.
    """
    total_weight = rows.total_weight
    lacks_outcome = np.isnan(untested.outcome)
    if lacks_outcome.any():
        others = WorstCase.of(untested[lacks_outcome], promise, rows.cases, rows.mean_weight)
        acted_weight += others.weights[others.scores >= threshold].sum()
        total_weight += others.weights.sum()
    return min(float(acted_weight / total_weight), 1.0)
