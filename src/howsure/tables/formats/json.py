"""JSON Lines, and a JSON array of records, bare or inside one object."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from howsure.common import limits
from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.formats.content import Content, File, lines
from howsure.tables.formats.frames import from_objects
from howsure.tables.parsing.numbers import MixedColumns
from howsure.tables.source import InMemorySource, Source, check_names, check_width, reading

_EXAMPLE = 'Each row is a record, such as {"prob": 0.3, "outcome": 1}.'


def open_records(file: File) -> Source:
    with reading(file.name, "JSON", ValueError, RecursionError):
        return _source(file)


def _source(file: File) -> Source:
    content, name = file.text, file.name
    columns: dict[str, list[Any]] = {}
    row_numbers: list[int] = []
    records = _whole_file_records(content, name, array=file.opening.startswith(b"["))
    unit = "line" if records is None else "record"
    for number, record in _lines(content, name) if records is None else enumerate(records, 1):
        if not isinstance(record, _JsonObject):
            raise InputError(f"There is no record at {unit} {number} of {name}. {_EXAMPLE}")
        for key, value in record:
            if (column := columns.get(key)) is None:
                column = columns[key] = []
                check_width(len(columns), name)
            if len(column) > len(row_numbers):
                check_names([key, key], f"{unit} {number} of {name}")
            if len(column) < len(row_numbers):
                column += [None] * (len(row_numbers) - len(column))
            nested = isinstance(value, list)
            column.append(json.dumps(_plain(value), ensure_ascii=False) if nested else value)
        row_numbers.append(number)
        # Records that each bring new keys would make a table far larger than the file.
        if len(columns) * len(row_numbers) > max(content.size, limits.MAX_SHEET_CELLS):
            raise InputError(f"The records of {name} have few keys in common. {_EXAMPLE}")
    if not columns:
        raise InputError(f"{name} holds no records. {_EXAMPLE}")
    if len(row_numbers) == 1 and all(str(values[0])[:1] in "[{" for values in columns.values()):
        raise InputError(
            f"{name} holds one object, not a list of rows. {_EXAMPLE} From pandas, save with "
            "orient='records'."
        )
    names = [key.encode(errors="backslashreplace").decode() for key in columns]
    check_names(names, name)
    mixed = MixedColumns(file.options.decimal)
    frame = pl.DataFrame(
        {
            key: from_objects(
                values + [None] * (len(row_numbers) - len(values)), partial(mixed.spell, key)
            )
            for key, values in zip(names, columns.values(), strict=True)
        }
    )
    return InMemorySource(
        frame.schema, frame.get_column, pl.Series(ROW, row_numbers), name, unit, mixed.unsettled
    )


class _JsonObject(list[tuple[str, Any]]):
    """An object as its pairs, since a dict would hide a repeated key."""


_DECODER = json.JSONDecoder(object_pairs_hook=_JsonObject)


def _plain(value: Any) -> Any:
    if isinstance(value, _JsonObject):
        return {key: _plain(inner) for key, inner in value}
    return [_plain(inner) for inner in value] if isinstance(value, list) else value


def _decoded(text: str, name: str, line: int) -> Any:
    try:
        return _DECODER.decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {line + error.lineno - 1} of {name} is not valid JSON: {error.msg}. Give "
            "one record on each line, or one array of records."
        ) from error


def _lines(content: Content, name: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines(content, name), 1):
        if line.strip():
            yield number, _decoded(line.rstrip(), name, number)


def _whole_file_records(content: Content, name: str, array: bool) -> list[Any] | None:
    """The records of a file that is one JSON value, or None if it has one on each line."""
    if not array:
        first, *more = islice(filter(str.strip, lines(content, name)), 2)
        with suppress(InputError):  # the first line may only open the value
            _decoded(first, name, 1)
            if more:
                return None
    whole: list[Any] = _decoded(content.read(0, content.size).decode(), name, 1)
    if not isinstance(whole, _JsonObject):
        return whole
    # An object may wrap the rows, as in {"data": [...]}.
    inner = [value for _, value in whole if type(value) is list and _are_records(value)]
    return inner[0] if len(inner) == 1 else [whole]


def _are_records(values: list[Any]) -> bool:
    return any(isinstance(value, _JsonObject) for value in values)
