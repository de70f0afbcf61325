"""Refuse a feature that was made from the outcome: all that is learnt from it would be false.

Only a near copy can be told from a feature that is merely good. For a number, that is a feature
with almost the ranks of the outcome, the error or its size. For classes, it is one that separates
them perfectly.
"""

import math
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from howsure.data.cases import Cases
from howsure.data.groups import Groups
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.empirical import fractional_ranks
from howsure.maths.types import Bools, Floats, Ints

_MOST_ROWS = 2_000  # a near copy shows in a sample, and ranking more takes time
# With fewer rows, or fewer outside the commonest class, a good feature could match by chance.
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 50, 15
_CLOCK_STEPS = 5  # different gaps between the values of a time, as between trading days
# A leak leaves less than this share of the rank variance that the forecast leaves unexplained.
_UNEXPLAINED_SHARE = 0.001
_STANDARD_ERRORS = 3  # of a rank correlation; fewer would refuse more trends by chance


class _Leaked(Enum):
    OUTCOME = auto()
    ERROR = auto()
    ERROR_SIZE = auto()
    CORRECTNESS = auto()


_WORDS = {
    _Leaked.OUTCOME: "the outcome",
    _Leaked.ERROR: "the error",
    _Leaked.ERROR_SIZE: "the size of the error",
    _Leaked.CORRECTNESS: "whether the forecast was right",
}


def refuse_leaks(cases: Cases) -> None:
    """`cases` has its usual labels."""
    if not cases.schema.repairable:
        return
    suspects = _rank_copies if cases.schema.can(Ability.NUMBER) else _perfect_separators
    for track in range(len(cases.outcomes)):
        one_track = cases.tracks([track])
        rows = np.flatnonzero(one_track.forecast.present & ~np.isnan(one_track.outcome))
        if one_track.case_ids is not None:  # one row of each case
            rows = rows[np.unique(one_track.case_ids[rows], return_index=True)[1]]
        if len(rows) < _FEWEST_ROWS:
            continue
        scored = one_track[rows]
        for leaked, by_feature in suspects(scored):
            for index in np.flatnonzero(by_feature):
                _refuse(scored, int(index), leaked)


def _refuse(cases: Cases, index: int, leaked: _Leaked) -> None:
    """Unless the feature is only a clock, with which the outcome may well move."""
    feature, values = cases.schema.features[index], cases.features[:, index]
    if feature.role != "features":
        return
    outcome, of_outcome = cases.schema.tracks[0].outcome[0], leaked is _Leaked.OUTCOME
    problem = f"The feature {feature.column!r} gives away {_WORDS[leaked]}"
    is_clock = feature.sort == "time" or (
        feature.sort != "label" and _is_counter(values, cases.outcome)
    )
    if not is_clock:
        raise InputError(
            f"{problem}: it matches {outcome!r} too closely to have been known when the forecast "
            "was made. Leave it out of --features."
        )
    if _follows_time(values, cases) or (of_outcome and _errors_are_unrelated(values, cases)):
        return
    raise InputError(
        f"{problem}: in its order, the rows are sorted by "
        f"{repr(outcome) if of_outcome else 'that'}, which would not hold for new rows. Leave it "
        "out of --features. If it is the order in time, name it with --time instead."
    )


def _is_counter(values: Floats, outcome: Floats) -> bool:
    """Whether its values are distinct, with few sizes of gap, and no linear copy of the outcome."""
    known = ~np.isnan(values)
    gaps = np.unique(np.diff(np.sort(values[known])).round(9))
    if not len(gaps) or gaps[0] == 0 or len(gaps) > _CLOCK_STEPS:
        return False
    if not np.ptp(outcome[known]):
        return True
    return bool(abs(np.corrcoef(values[known], outcome[known])[0, 1]) < 1 - 1e-12)


def _follows_time(values: Floats, cases: Cases) -> bool:
    """Whether it keeps the order of the times. Held-out rows are then later, as new ones are."""
    if (times := cases.times) is None:
        return False
    known = ~np.isnan(values + times)
    in_time_order = values[known][np.lexsort((values[known], times[known]))]
    return bool((np.diff(in_time_order) >= 0).all())


def _errors_are_unrelated(values: Floats, cases: Cases) -> bool:
    """Whether Spearman's correlation of the errors with it is within 3 standard errors, 3/√n, of 0.

    It is, for a running total that is forecast well. In a table that was sorted by its outcome,
    the errors rise along the rows.
    """
    if not cases.schema.can(Ability.NUMBER):
        return False
    errors = cases.outcome - cases.center
    squared_correlation = 1 - _unexplained(values[:, None], [errors])[0, 0]
    return bool(squared_correlation * len(cases) < _STANDARD_ERRORS**2)


def _rank_copies(cases: Cases) -> Iterator[tuple[_Leaked, Bools]]:
    """The features whose ranks are those of the outcome, the error or its size."""
    cases = cases[:: math.ceil(len(cases) / _MOST_ROWS)]
    error = cases.outcome - cases.center
    targets = {
        _Leaked.OUTCOME: cases.outcome,
        _Leaked.ERROR: error,
        _Leaked.ERROR_SIZE: np.abs(error),
    }
    stated = [cases.center]
    if cases.schema.can(Ability.CLAIMS):
        stated.append(cases.forecast.as_numbers.spread)
    mostly_known = np.isfinite(cases.features).mean(axis=0) > 0.5
    unexplained = _unexplained(np.column_stack([cases.features, *stated]), list(targets.values()))
    for leaked, by_column in zip(targets, unexplained, strict=True):
        by_feature, by_forecast = np.split(by_column, [len(mostly_known)])
        yield leaked, mostly_known & (by_feature < _UNEXPLAINED_SHARE * by_forecast.min())


def _unexplained(columns: Floats, targets: list[Floats]) -> Floats:
    """(targets, columns): 1 − the square of Spearman's correlation, over a column's known rows."""
    has_gaps = np.isnan(columns).any(axis=0)
    unexplained = np.ones((len(targets), columns.shape[1]))
    # The complete columns are ranked together, and each of the others on its own rows.
    for chosen in (np.flatnonzero(~has_gaps), *np.flatnonzero(has_gaps)[:, None]):
        rows = ~np.isnan(columns[:, chosen]).any(axis=1)
        if len(chosen) and rows.sum() >= _FEWEST_ROWS:
            target_ranks = _unit_ranks(np.column_stack(targets)[rows])
            correlations = target_ranks.T @ _unit_ranks(columns[rows][:, chosen])
            unexplained[:, chosen] = np.maximum(1 - np.square(correlations), 1e-12)
    return unexplained


def _unit_ranks(columns: Floats) -> Floats:
    """Each column's mean ranks, centred and of length 1, so that a product is a correlation."""
    ranks = np.column_stack([fractional_ranks(column) - 0.5 for column in columns.T])
    return np.asarray(ranks / np.maximum(np.linalg.norm(ranks, axis=0), 1e-9))


def _perfect_separators(cases: Cases) -> Iterator[tuple[_Leaked, Bools]]:
    """The features that separate the outcomes perfectly, where the forecast does not."""
    event = next(cases.forecast.as_probabilities.events(cases.outcome))
    called = True if event.name.chosen else event.prob > 0.5
    if (event.happened != called).sum() < _FEWEST_OF_A_CLASS / 2:
        return  # the forecast is almost never wrong, and a feature may well be as good
    targets = {_Leaked.OUTCOME: cases.outcome}
    if cases.schema.roles.prediction:  # the outcome is then whether the predicted label was right
        labels = cases.context.get(Groups.of, (f"outcome:{cases.schema.tracks[0].outcome[0]}",))
        targets[_Leaked.OUTCOME] = labels.codes.astype(np.float64)
        targets[_Leaked.CORRECTNESS] = cases.outcome
    elif event.name.chosen:
        targets[_Leaked.CORRECTNESS] = event.happened
    for leaked, target in targets.items():
        classes, counts = np.unique(target, return_counts=True)
        if len(target) - counts.max() < _FEWEST_OF_A_CLASS:
            continue
        rows = _balanced_sample(target, classes)
        columns = zip(cases.features[rows].T, cases.schema.features, strict=True)
        separating = [
            _gives_away(values, feature.sort == "label", target[rows])
            for values, feature in columns
        ]
        yield leaked, np.array(separating)


def _balanced_sample(target: Floats, classes: Floats) -> Ints:
    """Rare classes say the most, so each gives the same number of rows if it can."""
    per_class = max(_MOST_ROWS // len(classes), _FEWEST_OF_A_CLASS)
    by_class = (np.flatnonzero(target == value) for value in classes)
    return np.concatenate([rows[:: math.ceil(len(rows) / per_class)] for rows in by_class])


def _gives_away(values: Floats, is_label: bool, target: Floats) -> bool:
    """With its empty cells as one more value; or, where they are few, without them."""
    if _separates(values, is_label, target):
        return True
    filled = ~np.isnan(values)
    few_empty = 0.9 < filled.mean() < 1 and np.ptp(target[filled]) > 0
    return bool(few_empty) and _separates(values[filled], is_label, target[filled])


def _separates(values: Floats, is_label: bool, target: Floats) -> bool:
    """Whether each value has one class; and for numbers, each class about one range of values."""
    order = np.lexsort((target, values))
    values, target = np.nan_to_num(values[order], nan=np.inf), target[order]
    class_changes = target[1:] != target[:-1]
    if (class_changes & (values[1:] == values[:-1])).any():
        return False
    return is_label or bool(class_changes.sum() <= len(np.unique(target)))
