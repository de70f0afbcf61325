"""The features: which columns they are, what sort each is, and their values as one matrix."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from howsure.data import names
from howsure.data.groups import Groups, array_of
from howsure.data.schema import Feature, Track
from howsure.errors import HowsureWarning, InputError
from howsure.limits import MAX_FEATURES
from howsure.maths.types import Floats
from howsure.roles import CONTEXT_ROLES, LONG_ROLES, Roles
from howsure.tables.labels import likeness
from howsure.tables.numbers import MISSING_LABELS, TRUTH
from howsure.tables.table import Table
from howsure.text import Key

RARE = -1.0  # the code of a label that is not among a feature's usual ones
# A rarer label can show nothing, and a saved repair would give a row's own value away.
_FEWEST_ROWS, _MOST_LABELS = 5, 250


def find_features(table: Table, roles: Roles, tracks: Sequence[Track]) -> tuple[Feature, ...]:
    """A glob passes over the columns that have another role, and those that `apply` added."""
    outcomes = {column for track in tracks for column in track.outcome}
    taken = {*outcomes, *names.added_by_apply(table.columns)}
    taken.update(column for track in tracks for column in track.read_columns)
    taken.update(column for role in (*CONTEXT_ROLES, *LONG_ROLES) for column in roles.names(role))
    found = (names.expand(table, name, taken=taken) for name in roles.names("features"))
    columns = list(dict.fromkeys(column for each in found for column in each))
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
    held = table.sorts(columns)
    return tuple(Feature(column, _sort(table, column, held[column])) for column in columns)


def _sort(table: Table, column: str, held: Mapping[str, int]) -> Any:
    if held.keys() <= {"number"} or held.keys() == {"time"}:
        return next(iter(held), "number")
    if "text" in held and held.keys() & {"number", "time"}:
        warnings.warn(
            f"The feature {column!r} holds {'numbers' if 'number' in held else 'dates'}, and text "
            f"on {table.locate([held['text']])}, so each of its values is taken as a category. "
            "If it is a quantity, empty the cells that hold text.",
            HowsureWarning,
            stacklevel=2,
        )
    return "label"


def usual_labels(groups: Groups) -> tuple[str, ...]:
    """The commonest first."""
    counts = groups.counts().most_common()
    usual = (label for (label,), rows in counts if rows >= _FEWEST_ROWS and not is_empty(label))
    return tuple(map(str, usual))[:_MOST_LABELS]


def is_empty(label: str | None) -> bool:
    return label is None or label.lower() in MISSING_LABELS


def _codes(keys: Sequence[Key], labels: Sequence[str]) -> list[float]:
    """A label that is not there may be another spelling of one that is, as 1 is of true."""

    def meaning(label: str) -> str:
        return f"{TRUTH[label.lower()]:g}" if label.lower() in TRUTH else likeness(label)

    exact = {label: float(code) for code, label in enumerate(labels)}
    alike = {meaning(label): code for label, code in reversed(exact.items())}
    return [
        np.nan if is_empty(x) else exact[x] if x in exact else alike.get(meaning(str(x)), RARE)
        for (x,) in keys
    ]


def feature_matrix(frame: pl.DataFrame, features: Sequence[Feature]) -> Floats:
    """(rows, features): numbers, microseconds since 1970, and positions among the usual labels.

    It is NaN where a cell is empty, and `RARE` for any other label.
    """
    matrix = np.empty((frame.height, len(features)), order="F")
    for values, feature in zip(matrix.T, features, strict=True):
        if feature.sort == "label":
            groups = Groups.of(frame, [feature.key])
            values[:] = np.take(_codes(groups.keys, feature.labels), groups.codes)
        elif (
            feature.sort == "time"
            and frame[feature.key].dtype.is_float()
            and frame[feature.key].count()
        ):
            raise InputError(
                f"The feature {feature.column!r} held dates in the fit, and now holds plain "
                "numbers. Give it as dates, such as 2024-01-31 09:00."
            )
        else:
            values[:] = array_of(frame[feature.key].to_physical().cast(pl.Float64))
    return matrix
