"""From past forecasts and outcomes to a rule, which says on which rows to act.

A *stratum* is the rows of one model, one output and one `--by` group. Each gets its own threshold,
which must keep the `Promise`. A *track* is one forecaster's columns for one output, and `Cases` are
rows of forecasts and outcomes. `RowStatus` marks, for each track, the rows that are `used`, and
those that are `pending` because they are later than the last known outcome.

A *schema* describes a table's forecasts; its *roles* say which column holds what.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.common.text import Key, key_names
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.left_out import LeftOut, RowStatus, row_status
from howsure.deciding.missing_rows import could_be_failures
from howsure.deciding.model import Decision, RuleModel
from howsure.deciding.promise import Promise, has_prediction
from howsure.deciding.search import Stratum, search_threshold
from howsure.forecasts.binary import Binary
from howsure.repairs.split import trainings

_MOST_EXPLAINED = 40  # strata for which an abstention says what else could be promised; it is slow


def decide_dataset(
    dataset: Dataset, promise: Promise, offer_either_side: bool
) -> tuple[RuleModel, list[str]]:
    """The rule, with a decision for each stratum; and notices for the user.

    With `offer_either_side`, it also tries acting on low probabilities, to say if that would help.
    """
    schema = dataset.schema
    promise.check(schema)
    dataset.require_levels()
    cases = dataset.collect()
    schema.checked_delay(cases.calendar)
    status = row_status(cases)
    strata = list(_strata(cases, status, promise))
    results = [
        search_threshold(stratum, promise, explain=index < _MOST_EXPLAINED)
        for index, stratum in enumerate(strata)
    ]
    rule = RuleModel(
        schema,
        promise,
        decisions=tuple(result.decision for result in results),
        curves=tuple(result.curve for result in results),
        diagnoses=tuple(result.diagnosis for result in results),
        left_out=LeftOut.of(cases, status),
    )
    if schema.roles.prediction:
        lacks_prediction = cases.forecast.present & ~has_prediction(cases)
        rule = replace(rule, without_prediction=int(lacks_prediction.sum()))
    if offer_either_side and promise.goal == "max_error" and schema.two_sided:
        rule = replace(rule, either_side_share=_either_side_share(cases, status, rule))

    abstaining = [(decision.name,) for decision in rule.decisions if decision.threshold is None]
    if rule.acting and abstaining:
        names = key_names(abstaining)
        return rule, [f"No threshold is shown to be safe for {names}: it abstains there."]
    return rule, []


def _strata(cases: Cases, status: RowStatus, promise: Promise) -> Iterator[Stratum]:
    """First the strata that have rows to test, then those that have only untested rows."""
    schema = cases.schema
    untested = _untested_rows(cases, status, promise)
    for forecaster in trainings(cases):  # one model's usable rows, for each of its outputs
        model_key: Key = (forecaster.model,) if schema.roles.model else ()
        tracks = schema.tracks_of(forecaster.model)
        for track, track_cases in zip(tracks, forecaster.outputs, strict=True):
            groups = track_cases.groups("by").rows() if schema.roles.by else {(): slice(None)}
            for group, rows in groups.items():
                tested = track_cases[rows]
                output = schema.tracks[track].output
                abstention = Decision(forecaster.model, output, group, rows=len(tested))
                no_rows = tested[:0]
                yield Stratum(abstention, tested, untested.pop((track, model_key + group), no_rows))

    for (track, key), remaining in untested.items():
        if schema.roles.model:
            model, group = key[0], key[1:]
            if model is None:  # a row that names no model is never acted on
                continue
        else:
            model, group = schema.tracks[track].model, key
        abstention = Decision(model, schema.tracks[track].output, group, rows=0)
        yield Stratum(abstention, tested=remaining[:0], untested=remaining)


def _untested_rows(
    cases: Cases, status: RowStatus, promise: Promise
) -> dict[tuple[int, Key], Cases]:
    """The unused rows that could break the promise, by track and by labels of model and group."""
    by_stratum = {}
    for track in np.flatnonzero(~status.used.all(axis=1)).tolist():
        unused_rows = np.flatnonzero(~status.used[track])
        unused = cases.tracks([track])[unused_rows]
        untested = unused[could_be_failures(unused, promise, status.pending[track, unused_rows])]
        for key, rows in untested.groups("model", "by").rows().items():
            by_stratum[track, key] = untested[rows]
    return by_stratum


def _either_side_share(cases: Cases, status: RowStatus, rule: RuleModel) -> float | None:
    """The share of rows acted on if a low probability also counted as a sure "no".

    It is None unless that exceeds this rule's share, to the nearest percent.
    """
    if not any((forecast.as_kind(Binary).prob < 0.5).any() for forecast in cases.forecasts):
        return None
    promise = replace(rule.promise, either_side=True)
    decisions = [
        search_threshold(stratum, promise, explain=False).decision
        for stratum in _strata(cases, status, promise)
    ]
    share = _overall_share(decisions)
    return share if round(share, 2) > round(_overall_share(rule.decisions), 2) else None


def _overall_share(decisions: Sequence[Decision]) -> float:
    """The share of all the strata's rows that are acted on."""
    rows_acted_on = sum(decision.share * decision.rows for decision in decisions)
    return rows_acted_on / sum(decision.rows for decision in decisions)
