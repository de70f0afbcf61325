"""The row filter: an SQL condition over columns that may all be stored as text.

Every value is read as the type that its place in the condition asks for: "number", "text", "label"
(text in its canonical spelling), "time" or "truth" (true or false). So `n > 9` compares numbers
and `day < '2024-02-01'` compares times.

`=`, `!=` and `in` compare text as labels, so `shop = '1'` finds the group that a report calls 1.
`like` and the text functions see text as it is written. Digits such as 007 are refused if they
would keep other rows as numbers than as text; a `cast` settles that.
"""

import datetime
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import combinations
from typing import Any, NamedTuple

import polars as pl

from howsure.common.text import first_line
from howsure.errors import InputError
from howsure.tables.column import StoredColumn
from howsure.tables.parsing.labels import canonical_labels, read_labels
from howsure.tables.parsing.numbers import read_numbers
from howsure.tables.parsing.times import INSTANT, ORDERS, parse_instants
from howsure.tables.steps.column_types import Converter, Seconds, Time
from howsure.tables.where.functions import (
    CHOOSERS,
    EXACT,
    FUNCTIONS,
    compare,
    exceeds_exact,
    in_one_dtype,
)
from howsure.tables.where.syntax import NUMBER, Node, Parser, UnusableError, call, number

_EQUALITIES = ("=", "!=", "<=>")
_COMPARISONS: dict[str, Callable[[Any, Any], pl.Series]] = {
    **{"=": operator.eq, "!=": operator.ne, "<=>": pl.Series.eq_missing},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_CALLABLE = frozenset({*FUNCTIONS, *CHOOSERS, "nullif", "concat"})
_TYPES = {"number": pl.Float64(), "time": INSTANT, "truth": pl.Boolean()}
_PLURALS = {"number": "numbers", "text": "text", "time": "times", "truth": "true or false"}
_HINT = "Write a condition on one row, such as \"split = 'test' and horizon <= 7\"."


class WhereClause(NamedTuple):
    """A parsed --where, and the columns that it names."""

    text: str
    tree: Node
    columns: tuple[str, ...]


def parse_where(text: str, find: Callable[[str], str]) -> WhereClause:
    """`find` gives a column's exact name."""
    parser = Parser(text, find, _CALLABLE)
    with _explaining_failure(text):
        tree = parser.parse()
        if not parser.columns:
            raise UnusableError("it names no column")
    return WhereClause(text, tree, tuple(parser.columns))


@dataclass(frozen=True)
class Filter:
    """Keeps the rows of a batch that meet a condition."""

    condition: WhereClause
    converter: Converter
    dated: frozenset[str]  # the columns that are stored as times
    all_text: bool  # the files have no types

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        with _explaining_failure(self.condition.text):
            if _result_type(self.condition.tree) not in ("truth", None):
                raise UnusableError("it is not true or false")
            try:
                return frame.filter(_Evaluator(self, frame).value(self.condition.tree, "truth"))
            except InputError as error:
                raise InputError(f"In --where: {error.message}") from None

    def common_type(self, nodes: Sequence[Node], ordered: bool) -> str:
        """The type in which these values are compared; `ordered` if by < or >, and not only by =.

        "digits" is text that may be meant as numbers.
        """
        leaves = [leaf for node in nodes for leaf in _leaves(node)]
        fixed_types = {
            "number" if value_type == "truth" else value_type
            for value_type in map(_result_type, leaves)
            if value_type
        }
        if len(fixed_types) > 1:
            plurals = [_PLURALS[value_type] for value_type in sorted(fixed_types)]
            raise UnusableError(f"it mixes {' with '.join(plurals)}")
        names = [leaf.value for leaf in leaves if leaf.name == "column"]
        if fixed_types == {"text"} and ordered and self.converter.numeric.intersection(names):
            raise UnusableError("it mixes numbers with text")
        if fixed_types:
            return fixed_types.pop()
        texts = [
            leaf.value for leaf in leaves if leaf.name == "constant" and leaf.value is not None
        ]
        column_types = {value_type for name in names for value_type in self._types_in_column(name)}
        texts_are_numbers = all(map(_is_number, texts))
        if column_types == {"time"} and (ordered or "" not in texts):
            return "time"
        if "time" in column_types and ordered and all(map(_instant, texts)):
            return "time"
        if (
            column_types == {"number"}
            and not any(map(_is_number, texts))
            and any(map(_instant, texts))
        ):
            return "time"
        if texts_are_numbers and self.converter.numeric.intersection(names):
            return "number"
        if not ordered:
            return "digits" if column_types == {"number"} and not texts else "label"
        return (
            "digits"
            if "number" in column_types and (texts_are_numbers or column_types == {"number"})
            else "text"
        )

    def _types_in_column(self, name: str) -> list[str]:
        """The types of value in the whole column."""
        if name in self.dated or name in self.converter.numeric:
            return ["time" if name in self.dated else "number"]
        value_types = ("number", "time", "truth", "text")
        return [
            value_type
            for value_type in value_types
            if self.converter.inference.shows(name, value_type)
        ]


class _Evaluator:
    """Evaluates the nodes of a filter on one batch."""

    def __init__(self, owner: Filter, frame: pl.DataFrame) -> None:
        self._filter, self._frame = owner, frame
        self._columns: dict[tuple[str, str], pl.Series] = {}

    def value(self, node: Node, value_type: str) -> pl.Series:
        """The node's value on each row, as `value_type`."""
        name, arguments = node.name, node.arguments
        if name == "column":
            if (key := (node.value, value_type)) not in self._columns:
                self._columns[key] = self._read(*key)
            return self._columns[key]
        if name == "constant":
            return _constants([node.value], value_type).new_from_index(0, self._frame.height)
        if name in ("least", "greatest"):
            compared_as = self._filter.common_type(arguments, ordered=True)
            if compared_as == "digits":
                for pair in combinations(arguments, 2):
                    self._compared("<", *pair)  # refuses where text has another order
                compared_as = "number"
            extreme = CHOOSERS[name](*(self.value(argument, compared_as) for argument in arguments))
            return _converted(extreme, compared_as, value_type)
        if name in CHOOSERS:
            return CHOOSERS[name](*(self.value(argument, value_type) for argument in arguments))
        if name == "nullif":
            _check_count(node, 2, 2)
            same = self.value(call("=", *arguments), "truth").fill_null(False)
            return self.value(arguments[0], value_type).set(same, None)
        if name == "case":
            *results, chosen = in_one_dtype(
                *(self.value(argument, value_type) for argument in _case_results(node))
            )
            for test, result in reversed(list(zip(arguments[:-1:2], results, strict=True))):
                chosen = result.zip_with(self.value(test, "truth").fill_null(False), chosen)
            return chosen
        return _converted(self._computed(node), _result_type(node) or value_type, value_type)

    def _computed(self, node: Node) -> pl.Series:
        name, arguments = node.name, node.arguments
        if name in _COMPARISONS:
            return self._compared(name, *arguments)
        if name == "in":
            return self._in_list(*arguments)
        if name == "is null":
            value_type = self._filter.common_type(arguments, ordered=False).replace(
                "digits", "number"
            )
            return self.value(arguments[0], value_type).is_null()
        if name == "concat":
            texts = (self.value(argument, "text").fill_null("") for argument in arguments)
            return reduce(operator.add, texts)
        function = FUNCTIONS[name]
        _check_count(
            node, len(function.parameter_types) - function.optional, len(function.parameter_types)
        )
        values: list[Any] = []
        for argument, parameter_type in zip(arguments, function.parameter_types, strict=False):
            if parameter_type == "duration" and argument.name != "column":
                raise UnusableError(f"{name} takes a column that holds lengths of time")
            if isinstance(parameter_type, str):
                values.append(self.value(argument, parameter_type))
            elif argument.name == "constant" and type(argument.value) is parameter_type:
                values.append(argument.value)
            else:
                wanted = "a whole number" if parameter_type is int else "text in single quotes"
                raise UnusableError(f"argument {len(values) + 1} of {name} must be {wanted}")
        return function.compute(*values)

    def _compared(self, name: str, *sides: Node) -> pl.Series:
        def result(value_type: str) -> pl.Series:
            return compare(_COMPARISONS[name], *(self.value(side, value_type) for side in sides))

        value_type = self._filter.common_type(sides, ordered=name not in _EQUALITIES)
        if name == "=":
            self._refuse_empty_text(sides)
        if value_type != "digits":
            return result(value_type)
        leaves = [leaf for side in sides for leaf in _leaves(side) if leaf.name == "column"]
        may_be_codes = not self._filter.all_text or any(
            self.value(leaf, "text").str.contains("^0[0-9]").any() for leaf in leaves
        )
        try:
            as_numbers = result("number")
        except InputError as error:
            raise InputError(f"{error.message} To compare text, write cast(... as text).") from None
        stored_as_numbers = self._filter.converter.numeric.intersection(
            leaf.value for leaf in leaves
        )
        if may_be_codes and not stored_as_numbers and (as_numbers != result("text")).any():
            raise UnusableError(
                f"column {leaves[0].value!r} holds digits as text, which compare differently as "
                "numbers. Say which is meant, with cast(... as text) or cast(... as real)"
            )
        return as_numbers

    def _in_list(self, subject: Node, *items: Node) -> pl.Series:
        if any(item.name != "constant" for item in items):
            return reduce(operator.or_, (self._compared("=", subject, item) for item in items))
        self._refuse_empty_text([subject, *items])
        value_type = self._filter.common_type([subject, *items], ordered=False).replace(
            "digits", "number"
        )
        given = _constants([item.value for item in items], value_type)
        values, listed = in_one_dtype(self.value(subject, value_type), given)
        is_listed = values.is_in(listed.drop_nulls().implode())
        return is_listed.set(~is_listed.fill_null(True), None) if listed.has_nulls() else is_listed

    def _refuse_empty_text(self, sides: Sequence[Node]) -> None:
        if (
            self._filter.all_text
            and sides[0].name == "column"
            and any(side.value == "" for side in sides)
        ):
            raise UnusableError("an empty cell is a missing value, which only `is null` finds")

    def _read(self, name: str, value_type: str) -> pl.Series:
        converter, all_text = self._filter.converter, self._filter.all_text
        column = converter.column(self._frame, name)
        values = column.values
        if value_type == "time":
            times = converter.read(Time(name), column)
            if times.dtype != INSTANT:
                column.refuse_any(times.is_not_null(), "that is a plain number, and not a time.")
            return times.cast(INSTANT)
        if value_type == "duration":
            return converter.read(Seconds(name), column)
        if value_type in ("number", "truth"):
            return _converted(converter.by_mark(_numbers, column), "number", value_type)
        if values.dtype != pl.String:
            return read_labels(column)
        if not all_text:  # only a text file cannot tell empty text from a missing value
            return values if value_type == "text" else _labels(values)
        if value_type == "label":
            return read_labels(column)
        return values.str.strip_chars().str.replace(r"^'(\s*[-+=@])", "${1}").replace("", None)


@contextmanager
def _explaining_failure(text: str) -> Iterator[None]:
    try:
        yield
    except (UnusableError, OverflowError, RecursionError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot use --where {text!r}: {first_line(error)}. {_HINT}") from None


def _case_results(case: Node) -> list[Node]:
    return [*case.arguments[1::2], case.arguments[-1]]


def _leaves(node: Node) -> list[Node]:
    """The nodes whose values `node` chooses among."""
    if node.name == "case":
        options: Sequence[Node] = _case_results(node)
    elif node.name == "nullif" or node.name in CHOOSERS:
        options = node.arguments[:1] if node.name == "nullif" else node.arguments
    else:
        return [node]
    return [leaf for option in options for leaf in _leaves(option)]


def _result_type(node: Node) -> str | None:
    """The type of a node's value, unless that depends on its place."""
    if node.name == "constant":
        return {bool: "truth", int: "number", float: "number"}.get(type(node.value))
    if node.name in FUNCTIONS:
        return FUNCTIONS[node.name].result_type
    if node.name in (*_COMPARISONS, "in", "is null"):
        return "truth"
    return "text" if node.name == "concat" else None


def _check_count(node: Node, least: int, most: int) -> None:
    if not least <= len(node.arguments) <= most:
        count = str(most) if least == most else f"{least} or {most}"
        noun = "arguments" if most > 1 else "argument"
        raise UnusableError(f"{node.name} takes {count} {noun}")


def _converted(values: pl.Series, given: str, wanted: str) -> pl.Series:
    if given == wanted:
        return values
    if wanted in ("text", "label"):
        if values.dtype == pl.String:
            return values if wanted == "text" else _labels(values)
        return canonical_labels(values)
    if (given, wanted) == ("truth", "number"):
        return values.cast(pl.Float64)
    if (given, wanted) == ("number", "truth"):
        return values != 0
    if given == "text" and wanted != "truth":  # as in cast(substr(code, 2) as integer)
        distinct = values.drop_nulls().unique()
        read = _constants(distinct.to_list(), wanted)
        return values.replace_strict(distinct, read, default=None).cast(read.dtype)
    raise UnusableError(f"it uses {_PLURALS[given]} as {_PLURALS[wanted]}")


def _labels(text: pl.Series) -> pl.Series:
    return canonical_labels(text).fill_null("").set(text.is_null(), None)


def _constants(values: Sequence[Any], value_type: str) -> pl.Series:
    constants = [None if value is None else _constant(value, value_type) for value in values]
    if value_type == "number" and any(
        type(constant) is int and abs(constant) >= EXACT for constant in constants
    ):
        if any(type(constant) is float for constant in constants):
            raise UnusableError("it lists fractions beside very long whole numbers")
        return pl.Series(constants, dtype=pl.Int128)
    series = pl.Series(constants, dtype=_TYPES.get(value_type, pl.String))
    return _labels(series) if value_type == "label" else series


def _constant(value: Any, value_type: str) -> Any:
    if value_type == "time":
        if not isinstance(value, str) or not (instant := _instant(value)):
            raise UnusableError(f"{value!r} is compared with times: write it as '2024-01-31'")
        return instant
    if value_type in ("text", "label"):
        return value if isinstance(value, str) else canonical_labels(pl.Series([value])).item()
    if isinstance(value, str):
        if not _is_number(value):
            raise UnusableError(f"{value!r} is compared with numbers, and is not one")
        value = number(value)
    return bool(value) if value_type == "truth" else value + 0  # true and false become 1 and 0


def _numbers(column: StoredColumn, mark: str | None) -> pl.Series:
    """The column as Float64, or as Int128 where floats would lose digits of whole numbers."""
    values = column.values
    if values.dtype.is_float() and values.dtype != pl.Float64:
        return values.cast(pl.String).cast(pl.Float64).fill_nan(None)  # so that its 0.1 is 0.1
    floats = read_numbers(column, mark, truths=True)
    if values.dtype.is_float() or not exceeds_exact(floats):
        return floats
    digits = values.cast(pl.String).str.strip_chars().str.replace(r"[.,]0*$", "")
    whole, rounded = digits.cast(pl.Int128, strict=False), floats.cast(pl.Int128, strict=False)
    if (rounded.cast(pl.Float64).eq_missing(floats)).all():
        return whole.fill_null(rounded)
    column.refuse_any(
        whole != rounded,
        "beside the column's fractions, it cannot be compared exactly. Match it in single quotes.",
    )
    return floats


def _is_number(text: str) -> bool:
    return re.fullmatch(f"[-+]?{NUMBER}", text) is not None


@lru_cache(maxsize=2**14)
def _instant(text: str) -> datetime.datetime | None:
    """The time, if the text can mean only one."""
    readings = {parse_instants(pl.Series([text]), order).item() for order in ORDERS} - {None}
    return readings.pop() if len(readings) == 1 else None
