"""From past forecasts and outcomes to the rule with the lowest expected cost.

The rule calls each row "yes", "no" or "review", by its probability of an event. `Cutoffs` are the
probability from which the call is "yes", and that under which it is "no". A stratum is the rows of
one model, output and group. Its `tested` rows have all their values, and its `untested` ones have a
forecast but lack the outcome or another value. `Cases` is a batch of rows, and a case is one event,
which several rows may forecast. A novel row has unusual features, and is never called "yes" or
"no". The others are familiar.

A stratum's thresholds come from all its familiar, tested rows. Their cost is estimated by
cross-validation: each fold of the rows is called by the thresholds that the other folds give. A
fold is a span of time, or else whole clusters or cases at random.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from howsure.common.text import moment_at, moment_text
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.deciding.costs.event_rates import EventRates
from howsure.deciding.costs.mean_costs import MeanCosts, RowCalls
from howsure.deciding.costs.model import (
    CostDecision,
    CostDiagnosis,
    CostRule,
    Costs,
    DecisionCurve,
    Shortage,
)
from howsure.deciding.model import Cutoffs, RecentChange
from howsure.deciding.strata import PastRows, Stratum
from howsure.deciding.thresholds import short_threshold_near
from howsure.deciding.units import StrataUnits
from howsure.forecasts.binary import Binary
from howsure.maths.binary.pooling import pool_binary
from howsure.maths.threads import one_blas_thread
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.split import FEWEST_TO_PROMISE, Training, follows_time, ordered
from howsure.stats.estimates import FEWEST_DF, satterthwaite

_FOLDS = 5  # more would overstate the cost a little less, and take longer
_CHANGE_ALPHA = 0.01  # more would warn of more changes that are only chance
_CURVE_POINTS = 100


class _DiagnosedDecision(NamedTuple):
    decision: CostDecision
    diagnosis: CostDiagnosis
    curve: DecisionCurve | None = None


@one_blas_thread()
def cost_rule(dataset: Dataset, costs: Costs) -> CostRule:
    """Fit the rule with the lowest expected cost, with thresholds for each stratum."""
    costs.check(dataset.schema)
    past = PastRows.of(dataset)
    strata = past.strata(could_matter=lambda cases: cases.forecast.present)
    results = [_decide(stratum, costs) for stratum in strata]
    return CostRule(
        past.schema,
        costs,
        decisions=tuple(result.decision for result in results),
        curves=tuple(result.curve for result in results),
        diagnoses=tuple(result.diagnosis for result in results),
        novelty=past.novelty,
        left_out=past.left_out,
    )


def _decide(stratum: Stratum, costs: Costs) -> _DiagnosedDecision:
    """One stratum's thresholds and their cross-validated cost; or why it has none.

    The saving is against the cheapest call that could be given to every row. `training.ranks` puts
    the rows in order from 0 to 1, by time if it can, to cut the folds. If they are in time, the
    last is also tested for a rise in cost.
    """
    decision, novel = CostDecision(**vars(stratum.scope)), stratum.is_novel(stratum.tested)
    without_outcome = int(np.isnan(stratum.untested.outcome).sum())
    unscored = len(stratum.untested) - without_outcome
    diagnosis = CostDiagnosis(without_outcome, unscored, int(novel.sum()))
    familiar = stratum.tested[~novel]
    if shortage := _shortage(familiar):
        return _DiagnosedDecision(decision, replace(diagnosis, too_few=shortage))

    if costs.review is None:  # novel rows then get no call, and so have no cost
        untested = stratum.untested[~stratum.is_novel(stratum.untested)]
        stratum = stratum._replace(tested=familiar, untested=untested)
    tested, cutoffs = stratum.tested, _fit_cutoffs(familiar, costs)
    training = ordered(Training(None, familiar, True, familiar.case_ids is not None))
    fold = (training.ranks * _FOLDS).astype(np.intp)
    held_out = _calls(stratum, cutoffs, _held_out_cutoffs(familiar, fold, costs))
    if follows_time(training):
        yes, no = (mask[: len(tested)] for mask in held_out)
        row_costs = costs.of_calls(yes, no, tested.outcome)
        change = _recent_change(familiar, row_costs[~stratum.is_novel(tested)], fold == fold.max())
        diagnosis = replace(diagnosis, recent_change=change)

    means, final = MeanCosts.of(stratum, costs), _calls(stratum, cutoffs, cutoffs)
    always_yes, always_no = means.cost(means.always("yes")), means.cost(means.always("no"))
    to_beat = costs.cheapest_fixed_call(always_yes.value, always_no.value)
    decision = replace(
        decision,
        threshold=float(cutoffs.yes),
        no_below=float(cutoffs.no),
        yes_share=float(np.average(final.yes, weights=means.weights)),
        no_share=float(np.average(final.no, weights=means.weights)),
        cost=means.cost(held_out),
        always_yes=always_yes,
        always_no=always_no,
        saving=means.saving(held_out, against=means.always(to_beat)),
    )
    return _DiagnosedDecision(decision, diagnosis, _decision_curve(tested, costs))


def _shortage(cases: Cases) -> Shortage | None:
    """What the rows have too few of to fit thresholds: cases, events or non-events. Else None."""
    case_count = len(cases) if cases.case_ids is None else len(np.unique(cases.case_ids))
    if case_count < FEWEST_TO_PROMISE:
        return "rows"
    if not cases.outcome.any():
        return "events"
    return "non-events" if cases.outcome.all() else None


def _prob(cases: Cases) -> Floats:
    return cases.forecast.as_kind(Binary).prob


def _fit_cutoffs(cases: Cases, costs: Costs) -> Cutoffs:
    """The cutoffs by Bayes's rule: each is where the true rate makes two calls cost the same.

    A fitted curve of the true event rate against the stated probability is inverted at the two
    `bayes_rates`: that under which "no" is cheapest, and that from which "yes" is. Each cutoff is
    then rounded to a short decimal.
    """
    pooled = pool_binary(_prob(cases), cases.outcome, cases.weights)
    curve = EventRates.fit(pooled, cases.effective)
    crossings = {
        rate: short_threshold_near(curve.crossing(rate), pooled.values)
        for rate in set(costs.bayes_rates)
    }
    no, yes = (crossings[rate] for rate in costs.bayes_rates)
    return Cutoffs(yes, min(no, yes))  # rounding may have swapped them


def _held_out_cutoffs(cases: Cases, fold: Ints, costs: Costs) -> Cutoffs:
    """For each row, the cutoffs that were fitted without its fold."""
    yes, no = np.empty(len(cases)), np.empty(len(cases))
    for number in np.unique(fold):
        in_fold = fold == number
        yes[in_fold], no[in_fold] = _fit_cutoffs(cases[~in_fold], costs)
    return Cutoffs(yes, no)


def _calls(stratum: Stratum, of_untested: Cutoffs, of_familiar: Cutoffs) -> RowCalls:
    """Masks of the "yes" and "no" calls, over the tested rows and then the untested ones.

    `of_familiar` are the cutoffs of the tested, familiar rows, which may differ by row, and
    `of_untested` those of the untested ones. A novel row gets neither call.
    """
    yes, no = [], []
    for cases, cutoffs in ((stratum.tested, of_familiar), (stratum.untested, of_untested)):
        familiar = ~stratum.is_novel(cases)
        prob = _prob(cases)[familiar]
        yes.append(np.zeros(len(cases), dtype=bool))
        no.append(np.zeros(len(cases), dtype=bool))
        yes[-1][familiar], no[-1][familiar] = prob >= cutoffs.yes, prob < cutoffs.no
    return RowCalls(np.concatenate(yes), np.concatenate(no))


def _recent_change(cases: Cases, row_costs: Floats, is_late: Bools) -> RecentChange | None:
    """The mean costs of the last fold in time and of the earlier rows, if the last costs more.

    That is shown by a one-sided Welch test, with standard errors that allow for correlated rows. It
    is None if the rise is not significant, or the degrees of freedom are too few.
    """
    late = cases[is_late]
    units = StrataUnits.of([cases[~is_late], late])
    estimate = units.mean(np.concatenate([row_costs[~is_late], row_costs[is_late]]))
    if estimate.df.min() < FEWEST_DF:
        return None
    variance, df = satterthwaite(list(estimate.error**2), list(estimate.df))
    earlier, since = estimate.value[:, 0].tolist()
    if not variance[0] or stdtr(df[0], (earlier - since) / np.sqrt(variance[0])) > _CHANGE_ALPHA:
        return None
    start = moment_at(late.values("time").min(), cases.calendar)
    return RecentChange(moment_text(start), observed=since, earlier=earlier)


def _decision_curve(cases: Cases, costs: Costs) -> DecisionCurve:
    """The decision curve: the net benefit of saying "yes" from each probability t up.

    Net benefit = (true "yes" calls − false ones × t / (1 − t)) / rows. The values of t go on well
    past both the base rate and the `break_even` rate, at which "yes" and "no" cost the same.
    """
    pooled = pool_binary(_prob(cases), cases.outcome, cases.weights)
    total_weight = pooled.weights.sum()
    base_rate = float(pooled.events.sum() / total_weight)
    highest = max(min(3 * max(costs.break_even, base_rate), 0.99), costs.break_even)
    rates = np.linspace(0, min(highest, 1 - 1e-12), _CURVE_POINTS)
    first_yes = pooled.values.searchsorted(rates)
    true_yes, all_yes = (
        np.append(np.cumsum(weights[::-1])[::-1], 0)[first_yes] / total_weight
        for weights in (pooled.events, pooled.weights)
    )
    return DecisionCurve(rates, true_yes - (all_yes - true_yes) * rates / (1 - rates), base_rate)
