"""One new row, given as a dict from columns to plain values, as `Cases`.

Numbers go straight into the forecast and the features. Any other cell is read as a table's is,
which takes a millisecond, so what each label was read as is remembered.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeGuard

import numpy as np

from howsure.common.limits import LARGEST
from howsure.data.cases import Cases
from howsure.data.checks import ValueChecker
from howsure.data.columns.binding import column_types
from howsure.data.columns.fractions import could_be_fractions, question_fraction_arrays
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.roles import FORECAST_ROLES, LONG_ROLES, ROLES
from howsure.tables.opening import open_table

Row = Mapping[str, Any]

_LABEL_ROLES = ("model", "by", "prediction")
_NUMBER_TYPES = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})
_USUAL_TYPES = _NUMBER_TYPES | {str, bool, type(None)}
_MOST_REMEMBERED = 2**14  # cells; more would hold more memory, and parse rare labels less often
_MOST_GROUPS_REMEMBERED = 2**12  # likewise, at a few kB each


def is_plain_row(data: Any) -> TypeGuard[Row]:
    """Whether it is a dict of one row, and not of columns. Any lone value shows that.

    A key that is not read may hold a list, and `require_cells` refuses one in a key that is.
    """
    if not isinstance(data, (dict, Mapping)):  # a dict is quicker to recognise
        return False
    values = data.values()
    return not _USUAL_TYPES.isdisjoint(map(type, values)) or any(map(_is_cell, values))


def holds_only_cells(row: Row) -> bool:
    return _USUAL_TYPES.issuperset(map(type, row.values())) or all(map(_is_cell, row.values()))


def require_cells(row: Row, schema: Schema) -> None:
    """Refuse a list, a dict or an array in any of the schema's columns, however it is spelled."""
    if holds_only_cells(row):
        return
    several = {
        str(key): value
        for key, value in row.items()
        if not _is_cell(value) and getattr(value, "ndim", None) != 0
    }
    keys = open_table({key: [None] for key in row})
    for column in map(keys.find, filter(keys.has, _read_columns(schema))):
        if column in several:
            lone = next(key for key, value in row.items() if _is_cell(value))
            raise InputError(
                f"{column!r} holds a {type(several[column]).__name__}, and {lone!r} a lone value. "
                "Give lone values for one row, or a column in every key for a table."
            )


def _read_columns(schema: Schema) -> list[str]:
    """Those of the forecast, its labels and its features."""
    tracks = schema.tracks if schema.roles.names_forecast else ()
    return [
        *(name for track in tracks for name in track.read_columns),
        *(name for role in (*_LABEL_ROLES, *LONG_ROLES) for name in schema.roles.names(role)),
        *(feature.column for feature in schema.features),
    ]


def _is_cell(value: Any) -> bool:
    return isinstance(value, Hashable) and (isinstance(value, str) or not hasattr(value, "__len__"))


def as_table(row: Row) -> dict[str, list[Any]]:
    return {column: [cell] for column, cell in row.items()}


class RowReader:
    """`schema` has the roles that are read: any of a forecast, its labels and its features."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._checker = ValueChecker(schema, lambda _: "row 0")
        self._could_be_fractions = could_be_fractions(schema.roles)
        self._tracks = schema.tracks if schema.roles.names_forecast else ()
        self._fixed_numbers = {
            track.columns[role][0]: number
            for track in self._tracks
            for role, number in track.numbers.items()
        }
        self._forecast_columns = [name for track in self._tracks for name in track.read_columns]
        self._label_columns = [name for role in _LABEL_ROLES for name in schema.roles.names(role)]
        self._columns = set(_read_columns(schema))
        self._has_layout = bool(schema.roles.layout or schema.long_form)
        self._feature_columns = [
            (position, feature.column, feature.sort == "number")
            for position, feature in enumerate(schema.features)
        ]
        self._no_context = Cases.blank(schema)
        # By type too, since 1, 1.0 and True are equal as keys.
        self._feature = lru_cache(_MOST_REMEMBERED, typed=True)(self._parsed_feature)
        self._labels = lru_cache(_MOST_GROUPS_REMEMBERED, typed=True)(self._parsed_labels)

    def can_read(self, row: Row) -> bool:
        """If not, read `as_table(row)`, which also finds names loosely and says what is missing."""
        if self._has_layout or not row.keys() >= self._columns:
            return False
        return holds_only_cells(row) or all(_is_cell(row[column]) for column in self._columns)

    def read(self, row: Row) -> tuple[Cases, bool]:
        """The case, and True where it is known to have a forecast in every track."""
        numbers, all_plain = self._forecast_numbers(row)
        forecasts = []
        for track in self._tracks:
            values = {
                role: np.array([[numbers[name] for name in names]], np.float64)
                for role, names in track.columns.items()
            }
            forecasts.append(self._checker.forecast(track, values, known_finite=all_plain))
            if self._could_be_fractions and all_plain:  # a table has asked already
                question_fraction_arrays(self._schema.roles, values)
        context = self._no_context
        if self._label_columns:
            context = self._labels(*(row[column] for column in self._label_columns))
        if self._schema.features:
            context = context.with_features(np.array([self._features(row)], np.float64))
        return context.with_forecast(*forecasts, rows=1), all_plain

    def _forecast_numbers(self, row: Row) -> tuple[dict[str, float], bool]:
        """By column; and whether all were finite numbers, which needed no parsing."""
        numbers = {column: row[column] for column in self._forecast_columns}
        all_plain = not self._schema.roles.percent and all(map(_is_number, numbers.values()))
        if numbers and not all_plain:
            schema = self._schema.without(*_LABEL_ROLES, "features")
            table = open_table(as_table(numbers))
            frame = table.read(column_types(table, schema)).collect()
            numbers = {column: frame[f"forecast:{column}"].to_numpy()[0] for column in numbers}
        return numbers | self._fixed_numbers, all_plain

    def _features(self, row: Row) -> list[float]:
        """The row of a `feature_matrix`."""
        values = []
        for position, column, holds_numbers in self._feature_columns:
            cell = row[column]
            is_ready = holds_numbers and _is_number(cell)
            values.append(cell if is_ready else self._feature(position, cell))
        return values

    def _parsed_feature(self, position: int, cell: Any) -> float:
        feature = self._schema.features[position]
        schema = replace(self._schema.without(*ROLES), features=(feature,))
        return float(_parsed({feature.column: cell}, schema).features[0, 0])

    def _parsed_labels(self, *cells: Any) -> Cases:
        """Blank cases with the row's model and group."""
        schema = self._schema.without(*FORECAST_ROLES, "features")
        parsed = _parsed(dict(zip(self._label_columns, cells, strict=True)), schema)
        return Cases.blank(self._schema, parsed.context.frame)


def _is_number(cell: Any) -> bool:
    """A finite one, that is not too large to compute with."""
    if type(cell) is float or type(cell) is int:  # a huge int has no float
        return -LARGEST <= cell <= LARGEST
    return type(cell) in _NUMBER_TYPES and abs(float(cell)) <= LARGEST


def _parsed(row: Row, schema: Schema) -> Cases:
    table = open_table(as_table(row))
    return Cases.of(table.read(column_types(table, schema)).collect(), schema, table.locate)
