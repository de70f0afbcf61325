"""Refuse a feature that was made from the outcome: all that is learnt from it would be false."""

from collections.abc import Iterator

import numpy as np

from howsure.data.cases import Cases
from howsure.data.groups import Groups
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats

_MOST_ROWS = 2_000
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 50, 15
_CLOCK_STEPS = 5  # as between trading days
_LEFT = 0.001  # of the disorder in the ranks that the forecast leaves
_STANDARD_ERRORS = 3  # of a rank correlation; fewer would refuse more trends by chance
_OUTCOME = "the outcome"


def refuse_leaks(cases: Cases) -> None:
    """`cases` has its usual labels. Only a near copy can be told from a feature that is good."""
    numbers = cases.schema.can(Ability.NUMBER)
    for track in range(len(cases.outcomes)) if cases.schema.repairable else ():
        own = cases.tracks([track])
        rows = np.flatnonzero(own.forecast.present & ~np.isnan(own.outcome))
        if own.case_ids is not None:
            rows = rows[np.unique(own.case_ids[rows], return_index=True)[1]]
        if len(rows) < _FEWEST_ROWS:
            continue
        own = own[rows]
        for what, leaking in (_in_step if numbers else _separating)(own):
            for index in np.flatnonzero(leaking):
                _refuse(own, int(index), what)


def _refuse(cases: Cases, index: int, what: str) -> None:
    """Unless the feature only tells the time, and the outcome may well move with that."""
    feature, values = cases.schema.features[index], cases.features[:, index]
    outcome = cases.schema.tracks[0].outcome[0]
    if feature.role != "features":
        return
    if feature.sort == "time" or (feature.sort != "label" and _counts_rows(values, cases.outcome)):
        if _follows_time(values, cases) or (what == _OUTCOME and _foresees_trend(values, cases)):
            return
        key = repr(outcome) if what == _OUTCOME else "that"
        raise InputError(
            f"The feature {feature.column!r} gives away {what}: in its order, the rows are sorted "
            f"by {key}, which would not hold for new rows. Leave it out of --features. If it is "
            "the order in time, name it with --time instead."
        )
    raise InputError(
        f"The feature {feature.column!r} gives away {what}: it matches {outcome!r} too closely to "
        "have been known when the forecast was made. Leave it out of --features."
    )


def _in_step(cases: Cases) -> Iterator[tuple[str, Bools]]:
    """The features whose ranks are those of the outcome, the error or its size."""
    cases = cases[:: -(-len(cases) // _MOST_ROWS)]
    outcome, center = cases.outcome, cases.center
    targets = {_OUTCOME: outcome, "the error": outcome - center}
    targets["the size of the error"] = np.abs(outcome - center)
    known = np.isfinite(cases.features).mean(axis=0) > 0.5
    stated = (
        [center, cases.forecast.as_numbers.spread] if cases.schema.can(Ability.CLAIMS) else [center]
    )
    columns = np.column_stack([cases.features, *stated])
    for what, disorder in zip(targets, _disorder(columns, list(targets.values())), strict=True):
        yield what, known & (disorder[: len(known)] < _LEFT * disorder[len(known) :].min())


def _counts_rows(values: Floats, outcome: Floats) -> bool:
    """Whether it counts the rows off in a few sizes of step, and is no copy of the outcome."""
    known = ~np.isnan(values)
    steps = np.unique(np.diff(np.sort(values[known])).round(9))
    if not len(steps) or steps[0] == 0 or len(steps) > _CLOCK_STEPS:
        return False
    if not np.ptp(outcome[known]):
        return True
    return bool(abs(np.corrcoef(values[known], outcome[known])[0, 1]) < 1 - 1e-12)


def _follows_time(values: Floats, cases: Cases) -> bool:
    """Whether it keeps the order of the times. Held-out rows are then later, as new ones are."""
    if (times := cases.times) is None:
        return False
    known = ~np.isnan(values + times)
    in_time = values[known][np.lexsort((values[known], times[known]))]
    return bool((np.diff(in_time) >= 0).all())


def _foresees_trend(values: Floats, cases: Cases) -> bool:
    """Whether the errors are unrelated to it, as for a running total that is forecast well.

    In a table that was sorted by its outcome, the errors rise along the rows.
    """
    if not cases.schema.can(Ability.NUMBER):
        return False
    errors = cases.outcome - cases.center
    squared_correlation = 1 - _disorder(values[:, None], [errors])[0, 0]
    return bool(squared_correlation * len(cases) < _STANDARD_ERRORS**2)


def _disorder(columns: Floats, targets: list[Floats]) -> Floats:
    """(targets, columns): 1 − the squared rank correlation, over the rows that a column has."""
    gaps = np.isnan(columns).any(axis=0)
    found = np.ones((len(targets), columns.shape[1]))
    for chosen in (np.flatnonzero(~gaps), *np.flatnonzero(gaps)[:, None]):
        rows = ~np.isnan(columns[:, chosen]).any(axis=1)
        if len(chosen) and rows.sum() >= _FEWEST_ROWS:
            wanted, given = _ranks(np.column_stack(targets)[rows]), _ranks(columns[rows][:, chosen])
            found[:, chosen] = np.maximum(1 - np.square(wanted.T @ given), 1e-12)
    return found


def _ranks(columns: Floats) -> Floats:
    """Each column's mean ranks, centred and of length 1."""
    ranks = np.column_stack([fractional_ranks(column) - 0.5 for column in columns.T])
    return np.asarray(ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-9))


def _separating(cases: Cases) -> Iterator[tuple[str, Bools]]:
    """The features that sort the outcomes perfectly, where the forecast does not."""
    event = next(cases.forecast.as_probabilities.events(cases.outcome))
    targets, right = {_OUTCOME: cases.outcome}, "whether the forecast was right"
    if cases.schema.roles.prediction:
        labels = cases.context.get(Groups.of, (f"outcome:{cases.schema.tracks[0].outcome[0]}",))
        targets = {_OUTCOME: labels.codes.astype(np.float64), right: cases.outcome}
    elif event.name.chosen:
        targets[right] = event.happened
    labelled = [feature.sort == "label" for feature in cases.schema.features]
    for what, target in targets.items():
        # Rare outcomes say the most, so each outcome gives the same number of rows if it can.
        classes, counts = np.unique(target, return_counts=True)
        most = max(_MOST_ROWS // len(classes), _FEWEST_OF_A_CLASS)
        each = (np.flatnonzero(target == one) for one in classes)
        rows = np.concatenate([own[:: -(-len(own) // most)] for own in each])
        if len(target) - counts.max() >= _FEWEST_OF_A_CLASS and not _foreseen(cases):
            pairs = zip(cases.features[rows].T, labelled, strict=True)
            yield what, np.array([_gives_away(x, label, target[rows]) for x, label in pairs])


def _foreseen(cases: Cases) -> bool:
    """Whether the forecast is almost never wrong, so that a feature may well be as good."""
    event = next(cases.forecast.as_probabilities.events(cases.outcome))
    wrong = event.happened != (True if event.name.chosen else event.prob > 0.5)
    return bool(wrong.sum() < _FEWEST_OF_A_CLASS / 2)


def _gives_away(values: Floats, labelled: bool, target: Floats) -> bool:
    """With its empty cells as one more value; or, where they are few, without them."""
    filled = ~np.isnan(values)
    few = filled.mean() > 0.9 and not filled.all() and np.ptp(target[filled]) > 0
    return _sorts(values, labelled, target) or bool(
        few and _sorts(values[filled], labelled, target[filled])
    )


def _sorts(values: Floats, labelled: bool, target: Floats) -> bool:
    """Whether each value has one outcome; and for numbers, each outcome one range."""
    order = np.lexsort((target, values))
    values, target = np.nan_to_num(values[order], nan=np.inf), target[order]
    changes = target[1:] != target[:-1]
    if (changes & (values[1:] == values[:-1])).any():
        return False
    return labelled or bool(changes.sum() <= len(np.unique(target)))
