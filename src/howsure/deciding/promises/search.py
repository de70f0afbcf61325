"""Find each threshold of a rule by Learn then Test, or say why there is none.

Each row has a *score*, which is higher where its forecast is surer. A rule *acts* on the rows whose
score is at or above its threshold. A row is *wrong* if acting on it would be an error. The
`Promise` limits a rate of *failures* among *trials*:
- for an error rate or a precision, the trials are the rows acted on, and the wrong ones fail;
- for a recall, the trials are the events (the rows that are not wrong), which fail if not acted on.

Learn then Test tries candidate thresholds in a fixed order, by binomial tests with a family-wise
error of `alpha`. A candidate is *safe* if its true rate is shown to be within the limit.

`Cases` are rows of forecasts and outcomes. A *stratum* is the rows that get one threshold. Its
*tested* rows can be scored, and its *untested* rows lack an outcome or some other value. A *novel*
row has unusual features, and is never acted on. A `Decision` holds the result, which is an
*abstention* if it has no threshold, and a `Diagnosis` what else the test showed. A *unit* is a
cluster or a time stamp, whose rows may depend on each other. `Pooled` holds rows totalled by
distinct score; its `events` are here the weight of the wrong rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from howsure.common.text import roughly
from howsure.data.cases import Cases, rows_where
from howsure.deciding.model import Calls, Decision, Diagnosis, FewUnits, RecentChange
from howsure.deciding.promise import Promise, says_yes
from howsure.deciding.promises.effective_sample_size import Proportion, effective_sample_sizes
from howsure.deciding.promises.learn_then_test import FailureRates
from howsure.deciding.promises.missing_rows import WorstCase
from howsure.deciding.promises.recent_change import recent_change
from howsure.deciding.strata import Stratum
from howsure.deciding.thresholds import candidate_thresholds
from howsure.deciding.units import StrataUnits
from howsure.maths.binary.pooling import Pooled, coarsened, pool_binary
from howsure.maths.binary.ranking import ErrorCurve, auroc, error_curve
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.split import FEWEST_TO_PROMISE
from howsure.stats.sum_index import for_each_row

# Where, along the candidates, the effective sample size is estimated: closer among the first ones.
# More would lose less between them, at the cost of a pass over the rows for each.
_SAMPLED_SHARES = np.linspace(0, 1, 16) ** 2
_BATCH_ROWS = 50_000  # more would save calls, and no longer fit the processor's cache
_NO_ROWS = Pooled(np.empty(0), np.empty(0), np.empty(0))
_REVERSED_Z = 3.0  # a lower one would call more scores reversed by chance


class SearchResult(NamedTuple):
    """All that the search gives for one stratum."""

    decision: Decision
    diagnosis: Diagnosis
    curve: ErrorCurve | None  # the error rate against the share of rows acted on


@dataclass(frozen=True, eq=False)
class _ScoredRows:
    """The tested rows. A novel row has the score −∞, since it is never acted on.

    `pooled` has the other rows' distinct scores in rising order, as `values`. Each has the total
    `weights` of its rows and, as `events`, that of its wrong rows. `novel` has the same two totals
    for the novel rows, under one value or none.
    """

    cases: Cases
    scores: Floats
    wrong: Bools
    pooled: Pooled
    novel: Pooled

    @classmethod
    def of(cls, cases: Cases, is_novel: Bools, promise: Promise) -> Self:
        """Score each row, mark the wrong ones, and total both by distinct score."""
        scores = promise.scores(cases.schema, cases.forecast)
        wrong = promise.is_wrong(cases.forecast, cases.outcome)
        sign, familiar, novel = promise.sign(cases.schema), rows_where(~is_novel), _NO_ROWS
        # Pooling takes no negative values, so such scores are turned round and back.
        weights = None if cases.weights is None else cases.weights[familiar]
        pooled = pool_binary(sign * scores[familiar], wrong[familiar], weights)
        if sign < 0:
            pooled = Pooled(-pooled.values[::-1], pooled.weights[::-1], pooled.events[::-1])
        if is_novel.any():
            scores = np.where(is_novel, -np.inf, scores)
            weights = None if cases.weights is None else cases.weights[is_novel]
            novel = pool_binary(np.zeros(is_novel.sum()), wrong[is_novel], weights)
        return cls(cases, scores, wrong, pooled, novel)

    @property
    def total_weight(self) -> float:
        return float(self.pooled.weights.sum() + self.novel.weights.sum())

    @property
    def curve(self) -> ErrorCurve:
        """The error rate against the share of rows taken, from the surest down to the novel."""
        fields = zip(vars(self.novel).values(), vars(self.pooled).values(), strict=True)
        return error_curve(Pooled(*map(np.concatenate, fields)))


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


class _Search(NamedTuple):
    """A stratum whose candidates are ready to test. `abstention` is its result if none passes."""

    stratum: Stratum
    abstention: SearchResult
    rows: _ScoredRows
    candidates: _Candidates


def search_thresholds(
    strata: Sequence[Stratum], promise: Promise, explained: int
) -> list[SearchResult]:
    """For each stratum, the loosest threshold that is shown to keep the promise, or an abstention.

    In the first `explained`, an abstention says what could be promised, and how many rows might do.
    """
    results: list[SearchResult] = []
    for batch in _batches(strata):
        steps = [_prepare(stratum, promise) for stratum in batch]
        sizes = _sample_sizes([step for step in steps if isinstance(step, _Search)], promise)
        for step in steps:
            if isinstance(step, _Search):
                results.append(_choose(step, next(sizes), promise, len(results) < explained))
            else:
                results.append(step)
    return results


def _batches(strata: Sequence[Stratum]) -> Iterator[list[Stratum]]:
    """Runs of small strata, whose sample sizes are estimated together. A large one is alone."""
    batch: list[Stratum] = []
    most_rows = 0
    for stratum in strata:
        most_rows = max(most_rows, stratum.scope.rows)
        if batch and most_rows * (len(batch) + 1) > _BATCH_ROWS:
            yield batch
            batch, most_rows = [], stratum.scope.rows
        batch.append(stratum)
    yield batch


def _prepare(stratum: Stratum, promise: Promise) -> _Search | SearchResult:
    """The stratum's candidates; or its abstention, where there is nothing to test."""
    decision, is_novel = Decision(**vars(stratum.scope)), stratum.is_novel(stratum.tested)
    without_outcome = int(np.isnan(stratum.untested.outcome).sum())
    unscored = len(stratum.untested) - without_outcome
    diagnosis = Diagnosis(without_outcome, unscored, novel=int(is_novel.sum()))
    if is_novel.all():  # as it is where there are no rows
        return SearchResult(decision, diagnosis, None)
    rows = _ScoredRows.of(stratum.tested, is_novel, promise)
    abstention = SearchResult(decision, diagnosis, rows.curve)
    if promise.is_recall and (rows.wrong | is_novel).all():  # there is no event to recall
        return abstention
    few_units, highest_threshold = _check_independent_units(rows, promise)
    if few_units:
        return abstention._replace(diagnosis=replace(diagnosis, few_units=few_units))
    return _Search(stratum, abstention, rows, _candidates(rows, highest_threshold, promise))


def _choose(search: _Search, sizes: Floats, promise: Promise, explain: bool) -> SearchResult:
    """Test the candidates, whose effective sample `sizes` are given, and take the last safe one.

    The result is an abstention if none is safe, if the untested rows alone exceed the limit, or if
    the failure rate has lately risen. With `explain`, the first of those says what could be
    promised. Where one threshold serves both "yes" and "no" predictions, the error rate of each is
    reported too, since the promise holds only for the two together.
    """
    stratum, (abstention, diagnosis, curve), rows, candidates = search
    test = _test_candidates(candidates, sizes, stratum, promise)
    diagnosis = replace(diagnosis, decisive=test.decisive)
    abstention = replace(abstention, effective_rows=round(test.observed.n[-1]))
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
    if promise.either_side and not promise.each_side:
        acted, yes = rows.scores >= threshold, says_yes(rows.cases.forecast)
        yes_calls, no_calls = _calls(rows, acted & yes), _calls(rows, acted & ~yes)
        diagnosis = replace(diagnosis, yes_calls=yes_calls, no_calls=no_calls)
    decision = replace(
        abstention,
        effective_rows=round(test.observed.n[test.chosen]),
        # The sign turns a score back into a spread or a width, where lower is surer.
        threshold=float(promise.sign(rows.cases.schema) * threshold) + 0.0,  # never −0
        share=_share_acted_on(threshold, candidates.acted[test.chosen], rows, stratum, promise),
        observed=promise.on_goal_scale(float(test.observed.rate[test.chosen])),
    )
    return SearchResult(decision, diagnosis, curve)


def _check_independent_units(rows: _ScoredRows, promise: Promise) -> tuple[FewUnits | None, float]:
    """Whether the trials span too few units, and the highest threshold at which they span enough.

    Rows of one unit may be worth a single row, so a promise needs `FEWEST_TO_PROMISE` clusters, and
    as many time stamps, wherever rows share those. The first result names what is too few even
    among all the rows, or is None. A recall's trials are the same at every threshold.
    """
    highest_threshold = np.inf
    labels_by_role: dict[Literal["cluster", "time"], Ints | Floats | None] = {
        "cluster": rows.cases.cluster_ids,
        "time": rows.cases.times,
    }
    is_trial = ~rows.wrong if promise.is_recall else rows.scores > -np.inf
    for role, labels in labels_by_role.items():
        if labels is None:
            continue
        labels = labels[is_trial]
        units, unit_of_row = np.unique(labels, return_inverse=True)
        if len(units) == len(labels):  # no rows share one
            continue
        if len(units) < FEWEST_TO_PROMISE:
            return FewUnits(role, len(units)), -np.inf
        if not promise.is_recall:
            top_scores = np.full(len(units), -np.inf)
            np.maximum.at(top_scores, unit_of_row, rows.scores[is_trial])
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
        events = np.full(
            len(thresholds), right.sum() + (rows.novel.weights - rows.novel.events).sum()
        )
        return _Candidates(thresholds, acted, events, failures=events - total_acted_on(right))
    return _Candidates(thresholds, acted, trials=acted, failures=total_acted_on(pooled.events))


def _test_candidates(
    candidates: _Candidates, sizes: Floats, stratum: Stratum, promise: Promise
) -> _TestResult:
    """Run Learn then Test, with each untested row as a failure wherever it could be one."""
    limit, alpha = promise.max_failure_rate, promise.alpha
    rate = np.clip(candidates.failures / candidates.trials, 0, 1)
    observed = FailureRates(rate, sizes, promise.is_recall)
    best_case_choice = observed.last_safe(limit, alpha)
    if not len(stratum.untested):
        return _TestResult(best_case_choice, observed, worst_case=observed)

    # The untested rows raise the rate, but add nothing to the sample size.
    missing = WorstCase.of(stratum, promise)
    added = missing.failures(candidates.thresholds, promise.is_recall)
    trials = candidates.trials + added
    worst_case = replace(observed, rate=np.clip((candidates.failures + added) / trials, 0, 1))
    chosen = worst_case.last_safe(limit, alpha)
    overwhelming = False
    if best_case_choice is not None:
        overwhelming = added[best_case_choice] > limit * trials[best_case_choice]
    return _TestResult(chosen, observed, worst_case, chosen != best_case_choice, overwhelming)


def _sample_sizes(searches: Sequence[_Search], promise: Promise) -> Iterator[Floats]:
    """For each search, the effective sample size of each candidate's failure rate.

    For independent rows it is the number of trials. Under weights, clusters or time, it is
    estimated at a few candidates, as a ratio to the trials' total weight. A candidate between two
    of those takes the smaller of their ratios.
    """
    is_plain = [_are_independent(search.rows.cases) for search in searches]
    others = [search for search, plain in zip(searches, is_plain, strict=True) if not plain]
    estimated = iter(_sizes_at_sampled(others, promise) if others else ())
    for (_, _, rows, candidates), plain in zip(searches, is_plain, strict=True):
        if plain:
            yield candidates.trials
            continue
        sampled, positions = _sampled(candidates), np.arange(len(candidates.thresholds))
        size_per_weight = next(estimated) / candidates.trials[sampled]
        if promise.is_recall and rows.cases.schema.roles.weight:
            limits = _limits_from_rows_below(rows, candidates.thresholds[sampled])
            size_per_weight = np.minimum(size_per_weight, limits)
        before, after = (
            sampled.searchsorted(positions, "right") - 1,
            sampled.searchsorted(positions),
        )
        yield candidates.trials * np.minimum(size_per_weight[before], size_per_weight[after])


def _are_independent(cases: Cases) -> bool:
    return cases.weights is None and not (cases.schema.roles.time or cases.schema.roles.cluster)


def _sampled(candidates: _Candidates) -> Ints:
    """The positions at which sizes are estimated. Among few candidates, some repeat."""
    return np.rint(_SAMPLED_SHARES * (len(candidates.thresholds) - 1)).astype(np.intp)


def _sizes_at_sampled(searches: Sequence[_Search], promise: Promise) -> Floats:
    """(searches, sampled candidates): the effective sample size of each failure rate.

    It comes from the rate's cluster-robust variance. All the strata's rows are put end to end, so
    that one pass serves the same candidate position in every stratum.
    """
    strata = StrataUnits.of([search.rows.cases for search in searches])
    scores = np.concatenate([search.rows.scores for search in searches])
    wrong = np.concatenate([search.rows.wrong for search in searches])
    thresholds = [candidates.thresholds[_sampled(candidates)] for *_, candidates in searches]
    proportions = (
        _proportion(scores >= for_each_row(by_stratum, strata.units.stratum), wrong, promise)
        for by_stratum in np.transpose(thresholds)
    )
    return effective_sample_sizes(strata, proportions, promise.alpha)


def _proportion(acted: Bools, wrong: Bools, promise: Promise) -> Proportion:
    """Which rows are failures, and which are trials."""
    if promise.is_recall:
        is_event = ~wrong
        return Proportion(failures=is_event & ~acted, trials=is_event)
    return Proportion(failures=wrong & acted, trials=acted)


def _limits_from_rows_below(rows: _ScoredRows, thresholds: Floats) -> Floats:
    """For a weighted recall, a cap on sample size / total weight, at each threshold.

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
    """A late rise in the failure rate that refutes the promise, or None.

    It is sought at the chosen threshold, and at the loosest whose observed rate is in the limit. So
    it is None where no rate is in the limit, or the rows have no times.
    """
    within_limit = thresholds[test.observed.rate <= promise.max_failure_rate]
    if rows.cases.times is None or not len(within_limit):
        return None
    loosest = within_limit[-1]
    chosen = loosest if test.chosen is None else thresholds[test.chosen]
    acted, acted_by_loosest = rows.scores >= chosen, rows.scores >= loosest
    return recent_change(rows.cases, rows.wrong, acted, acted_by_loosest, promise)


def _with_alternatives(abstention: Decision, rates: FailureRates, promise: Promise) -> Decision:
    """Add the best target that these rows support, and about how many rows the asked one needs.

    `growth` is the factor by which the sample must grow, at the same rates, for a safe candidate.
    `on_goal_scale` turns a failure rate into a precision or a recall, if that is the goal.
    """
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
    threshold: float, acted_weight: float, rows: _ScoredRows, stratum: Stratum, promise: Promise
) -> float:
    """The share of all weight at or above the threshold, given the tested rows' `acted_weight`.

    Rows without an outcome count too: the share needs none, and they may be unlike the rest.
    """
    total_weight = rows.total_weight
    lacks_outcome = np.isnan(stratum.untested.outcome)
    if lacks_outcome.any():
        others = WorstCase.of(stratum._replace(untested=stratum.untested[lacks_outcome]), promise)
        acted_weight += others.weights[others.scores >= threshold].sum()
        total_weight += others.weights.sum()
    return min(float(acted_weight / total_weight), 1.0)
