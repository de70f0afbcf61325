"""The features: which columns they are, what sort each is, and their values as one matrix.

Digits are numbers, also as text, unless the column is categorical or any has a leading zero.
Numbers mixed with text are categories, with a notice. A length of time counts as its seconds. Dates
are taken in UTC, and new rows are refused if they state a zone where the fitted ones did not, or
the reverse.
"""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howsure.common.durations import DAY
from howsure.common.limits import MAX_FEATURES
from howsure.common.text import Key
from howsure.data.columns import names
from howsure.data.groups import Groups, array_of
from howsure.data.schema import Feature, FeatureLayout, FeatureSort, Track
from howsure.errors import HowsureWarning, InputError
from howsure.maths.types import Bools, Floats
from howsure.roles import CONTEXT_ROLES, LONG_ROLES, Roles
from howsure.tables.parsing.inference import FEATURE_SORTS
from howsure.tables.parsing.labels import loose_spelling
from howsure.tables.parsing.numbers import MISSING_LABELS, TRUTH
from howsure.tables.parsing.timedeltas import respelled_timedelta
from howsure.tables.table import Table

RARE = -1.0  # the code of a label that is not among a feature's usual ones
_FEWEST_ROWS = 5  # a rarer label can show nothing, and saving it would give a row's value away
_MOST_LABELS = 250  # more make the trees slower and a saved repair larger
HASH_DIGITS = 32  # hexadecimal, of a SHA-256
_QUANTITIES: dict[FeatureSort, str] = {
    "number": "numbers",
    "time": "dates",
    "duration": "lengths of time",
}
# For each sort of feature, whether each column that it gives a novelty model holds labels.
_IS_LABEL = {"number": [False], "duration": [False], "label": [True], "time": [True, False]}


def find_features(table: Table, roles: Roles, tracks: Sequence[Track]) -> tuple[Feature, ...]:
    """A glob passes over the columns that have another role, and those that `apply` added."""
    outcomes = {column for track in tracks for column in track.outcome}
    taken = {*outcomes, *names.added_by_apply(table.columns)}
    taken.update(column for track in tracks for column in track.read_columns)
    taken.update(column for role in (*CONTEXT_ROLES, *LONG_ROLES) for column in roles.names(role))
    columns = []
    for name in roles.names("features"):
        columns += names.expand(table, name, taken=taken)
    columns = list(dict.fromkeys(columns))
    if leaking := [column for column in columns if column in outcomes]:
        raise InputError(
            f"The column {leaking[0]!r} is the outcome, so it cannot be one of --features. Name "
            "only what was known when the forecast was made."
        )
    if len(columns) > MAX_FEATURES:
        raise InputError(
            f"--features names {len(columns):,} columns; the limit is {MAX_FEATURES:,}. Name "
            "those that matter most to the model."
        )
    value_types = table.value_types(columns)
    return tuple(_feature(table, column, value_types[column]) for column in columns)


def _feature(table: Table, column: str, value_types: Mapping[str, int]) -> Feature:
    sort = _sort(table, column, value_types)
    if sort == "time" and ("zoned" in value_types) != ("local" in value_types):
        return Feature(column, sort, zoned="zoned" in value_types)
    return Feature(column, sort)


def _sort(table: Table, column: str, value_types: Mapping[str, int]) -> FeatureSort:
    """`value_types` has the first row of each sort of value in the column."""
    sorts = value_types.keys() & FEATURE_SORTS
    if "code" in value_types and "fraction" not in value_types:
        return "label"
    for sort in _QUANTITIES:
        if sorts == {sort}:
            return sort
    if "text" in value_types and (
        mixed := [name for sort, name in _QUANTITIES.items() if sort in value_types]
    ):
        first_text = table.locate([value_types["text"]])
        warnings.warn(
            f"The feature {column!r} holds {mixed[0]}, and text on {first_text}, "
            "so each of its values is taken as a category. If it is a quantity, empty the cells "
            "that hold text.",
            HowsureWarning,
            stacklevel=2,
        )
    return "label"


def with_usual_labels(feature: Feature, groups: Groups, outcomes: Floats) -> Feature:
    """With the hashes of the commonest labels, commonest first.

    The salt is a digest of the fitted rows, in any order. So the same rows give the same file, and
    other rows give a label another hash.
    """
    counts = [(label, rows) for (label,), rows in groups.counts().most_common() if label]
    usual = [(label, rows) for label, rows in counts[:_MOST_LABELS] if rows >= _FEWEST_ROWS]
    digest = hashlib.sha256(json.dumps([feature.column, usual]).encode())
    digest.update(np.sort(outcomes[~np.isnan(outcomes)]).astype("<f8").tobytes())
    salt = digest.hexdigest()[:HASH_DIGITS]
    return feature._replace(
        salt=salt,
        labels=tuple(_hash(salt, label) for label, _ in usual),
        alike=tuple(_standard_hash(salt, label) for label, _ in usual),
    )


def _hash(salt: str, text: str) -> str:
    return hashlib.sha256(f"{salt}:{text}".encode()).hexdigest()[:HASH_DIGITS]


def standard_spelling(label: str) -> str:
    """Equal for the spellings of one label, such as 1 and true, or 007 and 7."""
    return f"{TRUTH[label.lower()]:g}" if label.lower() in TRUTH else loose_spelling(label)


def _standard_hash(salt: str, label: str) -> str:
    return _hash(f"{salt}~", standard_spelling(label))


def _codes(keys: Sequence[Key], feature: Feature) -> list[float]:
    """Each label's position among the usual ones: as it is spelled, or else as it could be."""
    salt = feature.salt
    spellings = feature.alike if salt else list(map(standard_spelling, feature.labels))
    exact = {label: float(code) for code, label in enumerate(feature.labels)}
    alike = {spelling: float(code) for code, spelling in reversed(list(enumerate(spellings)))}
    if not salt:
        exact = {respelled_timedelta(label): code for label, code in exact.items()} | exact

    def code_of(label: str | None) -> float:
        if label is None:
            return np.nan
        if salt:
            code = exact.get(_hash(salt, label))
            return alike.get(_standard_hash(salt, label), RARE) if code is None else code
        # Format 2 has plain labels, and its trees were grown with NA and the like as empty.
        if label.lower() in MISSING_LABELS:
            return np.nan
        return exact.get(label, alike.get(standard_spelling(label), RARE))

    return [code_of(label) for (label,) in keys]


def describes_one_row(given: Any, features: Sequence[Feature]) -> bool:
    """Whether these are plain values, one for each feature, and not a column for each."""
    if given is None or hasattr(given, "columns"):
        return False
    if isinstance(given, Mapping):
        return all(np.ndim(cell) == 0 for cell in given.values())
    cells = np.asarray(given, dtype=object) if isinstance(given, list | tuple) else given
    return np.ndim(cells) == 0 or (len(features) > 1 and np.shape(cells) == (len(features),))


def as_one_row(features: Any) -> Any:
    """One row's features, by name or in order, as columns with one value each."""
    if hasattr(features, "items") and not hasattr(features, "columns"):
        return {name: [cell] if np.ndim(cell) == 0 else cell for name, cell in features.items()}
    if np.ndim(features) == 0:
        return [features]
    return [list(features)] if np.ndim(features) == 1 else features


def feature_matrix(frame: pl.DataFrame, features: Sequence[Feature]) -> Floats:
    """(rows, features): numbers, seconds, microseconds since 1970, and usual labels' positions.

    It is NaN where a cell is empty, and `RARE` for any other label.
    """
    matrix = np.empty((frame.height, len(features)), order="F")
    for values, feature in zip(matrix.T, features, strict=True):
        column = frame[feature.key]
        if feature.sort == "label":
            groups = Groups.of(frame, [feature.key])
            values[:] = np.take(_codes(groups.keys, feature), groups.codes)
        elif feature.sort == "time" and column.dtype.is_float() and column.count():
            raise InputError(
                f"The feature {feature.column!r} held dates in the fit, and now holds plain "
                "numbers. Give it as dates, such as 2024-01-31 09:00."
            )
        else:
            values[:] = array_of(column.to_physical().cast(pl.Float64))
    return matrix


def date_parts(microseconds: Floats) -> list[Floats]:
    """Days since 1970, the day of the year, the weekday from Monday, and the share of the day."""
    days = microseconds / DAY
    weekday = (days + 3) % 7 // 1  # 1 January 1970 was a Thursday
    return [days, days % 365.2425, weekday, days % 1]


def novelty_columns(matrix: Floats, layout: FeatureLayout) -> Floats:
    """What a novelty model reads of a `feature_matrix`, as (rows, columns).

    Every new row is later, so a date counts only by weekday and time of day.
    """
    if not (layout.has_groups or layout.dates):
        return matrix
    columns: list[Floats] = []
    for feature, values in zip(layout.features, matrix.T, strict=True):
        if feature.role != "features":
            continue
        if feature.sort == "time":
            *_, weekday, time_of_day = date_parts(values)
            columns += [weekday, time_of_day]
        else:
            columns.append(values)
    return np.array(columns).T


def label_columns(features: Sequence[Feature]) -> Bools:
    """Which of the `novelty_columns` hold labels."""
    return np.array([is_label for f in _user_features(features) for is_label in _IS_LABEL[f.sort]])


def column_names(features: Sequence[Feature]) -> list[str]:
    """The feature that each of the `novelty_columns` comes from."""
    return [f.column for f in _user_features(features) for _ in _IS_LABEL[f.sort]]


def _user_features(features: Sequence[Feature]) -> list[Feature]:
    """Those given as features, without the groups that boosting also reads."""
    return [feature for feature in features if feature.role == "features"]
