"""Fitted parameters as the numbers, lists and objects of JSON, and back, by their annotations.

A *record* is a dataclass or a named tuple whose fields are floats, arrays or other records.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from howsure.errors import require
from howsure.maths.types import FloatRows, Floats

# A product of one parameter and any value in a table is then finite.
_LARGEST = 1e200

_Numbers = float | list[float] | list[list[float]]
Parameter = _Numbers | dict[str, _Numbers]
_DIMENSIONS = {float: 0, Floats: 1, FloatRows: 2}
_Record = TypeVar("_Record")


@cache
def _annotations(record_type: type) -> dict[str, Any]:
    hints = get_type_hints(record_type, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def fields_of(record: object) -> dict[str, Any]:
    """Its fields, without the optional ones that are None: older formats do not have those."""
    record_type: type = type(record)
    values = {name: getattr(record, name) for name in _annotations(record_type)}
    return {name: value for name, value in values.items() if value is not None}


def _is_numeric(value: object) -> bool:
    return isinstance(value, float | int | np.ndarray | np.number)


def as_json(value: object) -> Any:
    """A number or an array as floats in lists, and a record as a dict of its fields."""
    if _is_numeric(value):
        return np.asarray(value, np.float64).tolist()
    return {name: as_json(field) for name, field in fields_of(value).items()}


def numbers_of(value: object) -> Iterator[Any]:
    """Every number and array in a record, in the order of their names, for a checksum."""
    if _is_numeric(value):
        yield value
    else:
        for _, field in sorted(fields_of(value).items()):
            yield from numbers_of(field)


def restored(record_type: type[_Record], saved: Any, name: str) -> _Record:
    """The record that `as_json` saved. `name` says what it is, in an error.

    Raises ValueError unless `saved` has just the record's fields, each of the right shape.
    """
    field_types = _expected_fields(record_type, saved)
    expected = f"the parameters of {name}: {', '.join(field_types) or 'none'}"
    require(isinstance(saved, Mapping) and saved.keys() == field_types.keys(), expected)
    values = {}
    for field, field_type in field_types.items():
        value = saved[field]
        if field_type in _DIMENSIONS:
            dimensions = _DIMENSIONS[field_type]
            require(_has_dimensions(value, dimensions), expected)
            require(moderate(value), "parameters within ±1e200")
            values[field] = np.array(value, np.float64) if dimensions else value
        elif isinstance(value, field_type):  # a nested method, which the caller has restored
            values[field] = value
        else:
            values[field] = restored(field_type, value, field)
    return record_type(**values)


def _expected_fields(record_type: type, saved: Any) -> dict[str, Any]:
    """The type of each required field, and of each optional one that was saved."""
    field_types = {}
    for field, hint in _annotations(record_type).items():
        if not isinstance(hint, UnionType):
            field_types[field] = hint
        elif isinstance(saved, Mapping) and field in saved:
            (field_types[field],) = set(get_args(hint)) - {NoneType}
    return field_types


def _has_dimensions(value: object, dimensions: int) -> bool:
    """Whether it is a float (0), a flat list (1), or a list of equally long lists (2)."""
    if dimensions == 0:
        return isinstance(value, float)
    if not isinstance(value, list):
        return False
    if dimensions == 1:
        return not any(isinstance(item, list) for item in value)
    return all(isinstance(row, list) for row in value) and len({len(row) for row in value}) < 2


def moderate(values: Any) -> bool:
    """Whether all are within ±1e200."""
    return bool((np.abs(values) <= _LARGEST).all())
