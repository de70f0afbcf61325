"""Fitted parameters as the numbers, lists and records of JSON, and back, by their annotations."""

from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

import numpy as np

from howsure.errors import require
from howsure.maths.types import FloatRows, Floats

# A product of one parameter and any value in a table is then finite.
_LARGEST = 1e200

_Numbers = float | list[float] | list[list[float]]
Parameter = _Numbers | dict[str, _Numbers]
_AXES = {float: 0, Floats: 1, FloatRows: 2}


@cache
def _annotations(record: type) -> dict[str, Any]:
    hints = get_type_hints(record, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def parts_of(record: Any) -> dict[str, Any]:
    """Without the optional parts that it lacks, which older formats do not have."""
    record_type: type = type(record)
    parts = {name: getattr(record, name) for name in _annotations(record_type)}
    return {name: part for name, part in parts.items() if part is not None}


def as_json(value: Any) -> Any:
    if isinstance(value, float | int | np.ndarray | np.number):
        return np.asarray(value, np.float64).tolist()
    return {name: as_json(part) for name, part in parts_of(value).items()}


def numbers_of(value: Any) -> Iterator[Any]:
    """Every number and array, in the order of their names."""
    if isinstance(value, float | int | np.ndarray | np.number):
        yield value
    else:
        for _, part in sorted(parts_of(value).items()):
            yield from numbers_of(part)


def restored(record: type, given: Any, name: str) -> Any:
    """Raises ValueError unless `given` has just the record's fields, each of the right shape."""
    wanted = {}
    for field, hint in _annotations(record).items():
        if not isinstance(hint, UnionType):
            wanted[field] = hint
        elif isinstance(given, Mapping) and field in given:
            (wanted[field],) = set(get_args(hint)) - {NoneType}
    told = f"the parameters of {name}: {', '.join(wanted) or 'none'}"
    require(isinstance(given, Mapping) and given.keys() == wanted.keys(), told)
    found = {}
    for field, hint in wanted.items():
        value = given[field]
        if hint not in _AXES:
            found[field] = value if isinstance(value, hint) else restored(hint, value, field)
            continue
        require(isinstance(value, list if _AXES[hint] else float), told)
        rows = value if _AXES[hint] else []
        lengths = {len(row) if isinstance(row, list) else -1 for row in rows}
        require(len(lengths) < 2 and all((n >= 0) == (_AXES[hint] > 1) for n in lengths), told)
        require(moderate(value), "parameters within ±1e200")
        found[field] = np.array(value, np.float64) if _AXES[hint] else value
    return record(**found)


def moderate(values: Any) -> bool:
    return bool((np.abs(values) <= _LARGEST).all())
