"""From past forecasts and outcomes to a rule."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from howsure.common.text import Key, key_names
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.left_out import LeftOut, RowStatus, row_status
from howsure.deciding.missing_rows import could_break_promise
from howsure.deciding.model import Decision, Diagnosis, RuleModel
from howsure.deciding.promise import Promise, has_prediction
from howsure.deciding.search import Search, search_threshold
from howsure.repairs.split import trainings

_MOST_EXPLAINED = 40  # decisions that learn what else they could promise


class _Stratum(NamedTuple):
    """One model's rows for one output and group: those `tested`, and those counted `against`."""

    blank: Decision
    tested: Cases
    against: Cases


def decide_dataset(
    dataset: Dataset, promise: Promise, offer_either_side: bool
) -> tuple[RuleModel, list[str]]:
    """The rule, and notices."""
    schema = dataset.schema
    promise.check(schema)
    dataset.require_levels()
    every = dataset.collect()
    status = row_status(every)
    strata = list(_strata(every, status, promise))
    searches = [
        _search(stratum, promise, explain=index < _MOST_EXPLAINED)
        for index, stratum in enumerate(strata)
    ]
    decisions, diagnoses, curves = zip(*searches, strict=True)
    rule = RuleModel(schema, promise, decisions, None, curves, diagnoses, LeftOut.of(every, status))
    if schema.roles.prediction:
        lacking = every.forecast.present & ~has_prediction(every)
        rule = replace(rule, without_prediction=int(lacking.sum()))
    if offer_either_side and promise.goal == "max_error" and schema.two_sided:
        rule = replace(rule, either_side_share=_either_side_share(every, status, rule))
    notices = []
    if rule.acting and (idle := [(d.name,) for d in decisions if d.threshold is None]):
        notices.append(
            f"No threshold is shown to be safe for {key_names(idle)}: it abstains there."
        )
    return rule, notices


def _search(stratum: _Stratum, promise: Promise, explain: bool) -> Search:
    if len(stratum.tested):
        return search_threshold(*stratum, promise, explain)
    unknown = int(np.isnan(stratum.against.outcome).sum())
    return Search(stratum.blank, Diagnosis(unknown, len(stratum.against) - unknown), None)


def _strata(every: Cases, status: RowStatus, promise: Promise) -> Iterator[_Stratum]:
    """Those with rows to test; and then those that have only rows against them."""
    schema = every.schema
    against: dict[tuple[int, Key], Cases] = {}
    for track in np.flatnonzero(~status.used.all(axis=1)).tolist():
        rows = np.flatnonzero(~status.used[track])
        unused = every.tracks([track])[rows]
        unused = unused[could_break_promise(unused, promise, status.pending[track, rows])]
        for key, rows in unused.groups("model", "by").rows().items():
            against[track, key] = unused[rows]
    for training in trainings(every):
        model: Key = (training.model,) if schema.roles.model else ()
        for track, cases in zip(schema.tracks_of(training.model), training.outputs, strict=True):
            groups = cases.groups("by").rows() if schema.roles.by else {(): slice(None)}
            for group, chosen in groups.items():
                tested = cases[chosen]
                blank = Decision(training.model, schema.tracks[track].output, group, len(tested))
                yield _Stratum(blank, tested, against.pop((track, model + group), tested[:0]))
    for (track, key), cases in against.items():
        name, group = (key[0], key[1:]) if schema.roles.model else (schema.tracks[track].model, key)
        if name is not None or not schema.roles.model:  # a row of no model never acts
            yield _Stratum(Decision(name, schema.tracks[track].output, group, 0), cases[:0], cases)


def _either_side_share(every: Cases, status: RowStatus, rule: RuleModel) -> float | None:
    """The share of rows that a rule for both sides would act on, if that is more."""
    if not any((forecast.prob < 0.5).any() for forecast in every.forecasts):
        return None
    promise = replace(rule.promise, either_side=True)
    decisions = [_search(s, promise, False).decision for s in _strata(every, status, promise)]
    high_only, either_side = (
        sum(d.share * d.rows for d in side) / sum(d.rows for d in side)
        for side in (rule.decisions, decisions)
    )
    return either_side if round(either_side, 2) > round(high_only, 2) else None
