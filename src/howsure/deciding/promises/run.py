"""From past forecasts and outcomes to a rule, which says on which rows to act.

The `Promise` is a target for the rule's error rate, precision or recall. A *stratum* is the rows of
one model, one output and one `--by` group, and its *decision* is a threshold that keeps the
promise, or none. Its `tested` rows can be scored; its `untested` rows lack some value, and count as
failures. Where the promise is for each *side*, the rows whose event has a probability of at least a
half ("yes") and the rest ("no") are separate strata.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from howsure.data.dataset import Dataset
from howsure.deciding.model import RuleModel, overall_share
from howsure.deciding.promise import Promise, has_prediction, says_yes
from howsure.deciding.promises.missing_rows import could_be_failures
from howsure.deciding.promises.search import search_thresholds
from howsure.deciding.strata import PastRows, Stratum
from howsure.maths.empirical import evenly_spaced
from howsure.maths.threads import one_blas_thread

# Strata for which the report says what else could be promised. More would take longer.
_MOST_EXPLAINED = 40


@one_blas_thread()
def promise_rule(dataset: Dataset, promise: Promise, offer_either_side: bool) -> RuleModel:
    """Fit the rule: for each stratum, the loosest threshold that keeps the promise, if any does.

    With `offer_either_side`, it also tries acting on low probabilities, to say if that would help.
    That needs a `two_sided` forecast: an event's probability, so that a low one is a sure "no". The
    rule also records how many rows have a forecast but an empty predicted label.
    """
    promise.check(dataset.schema)
    past = PastRows.of(dataset)
    schema = past.schema
    results = search_thresholds(_strata(past, promise), promise, explained=_MOST_EXPLAINED)
    rule = RuleModel(
        schema,
        promise,
        decisions=tuple(result.decision for result in results),
        curves=tuple(result.curve for result in results),
        diagnoses=tuple(result.diagnosis for result in results),
        novelty=past.novelty,
        left_out=past.left_out,
    )
    if schema.roles.prediction:
        lacks_prediction = past.cases.forecast.present & ~has_prediction(past.cases)
        rule = replace(rule, without_prediction=int(lacks_prediction.sum()))
    if offer_either_side and promise.goal == "max_error" and schema.two_sided:
        rule = replace(rule, either_side_share=_either_side_share(past, rule))
    return rule


def _strata(past: PastRows, promise: Promise) -> list[Stratum]:
    """The strata that each get a threshold, keeping the untested rows that could be failures."""
    strata = past.strata(partial(could_be_failures, promise=promise))
    if promise.each_side:
        return [side for stratum in strata for side in _sides(stratum)]
    return list(strata)


def _sides(stratum: Stratum) -> Iterator[Stratum]:
    """The stratum split in two: the rows that predict "yes", then those that predict "no"."""
    for side in ("yes", "no"):
        tested, untested = (
            cases[says_yes(cases.forecast) == (side == "yes")]
            for cases in (stratum.tested, stratum.untested)
        )
        scope = replace(stratum.scope, rows=len(tested), side=side)
        yield stratum._replace(scope=scope, tested=tested, untested=untested)


def _either_side_share(past: PastRows, rule: RuleModel) -> float | None:
    """The share of rows acted on if a low probability also counted as a sure "no".

    It is None unless that exceeds this rule's share, to the nearest percent. Of many strata, an
    evenly spaced sample stands for all.
    """
    if all(says_yes(forecast[forecast.present]).all() for forecast in past.cases.forecasts):
        return None
    promise = replace(rule.promise, either_side=True)
    strata = [stratum for stratum in _strata(past, promise) if stratum.scope.rows]
    sample = evenly_spaced(len(strata), _MOST_EXPLAINED)
    results = search_thresholds(strata[sample], promise, explained=0)
    share = overall_share([result.decision for result in results])
    share_now = overall_share(rule.decisions[: len(strata)][sample])
    return share if round(share, 2) > round(share_now, 2) else None
