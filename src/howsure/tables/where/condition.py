"""The row filter: an SQL condition over columns that may all be stored as text.

Every value is worked out as the sort that its place asks for: a number, text, a label, a time or a
truth. So `n > 9` compares numbers and `day < '2024-02-01'` compares times.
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
from howsure.tables.column import Column
from howsure.tables.parsing.labels import read_labels, spelled
from howsure.tables.parsing.numbers import read_numbers
from howsure.tables.parsing.times import INSTANT, ORDERS, parse_instants
from howsure.tables.steps.column_types import Converter, Seconds, Time
from howsure.tables.where.functions import CHOOSERS, EXACT, FUNCTIONS, alike, compare, large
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


class Condition(NamedTuple):
    text: str
    tree: Node
    columns: tuple[str, ...]


def parse_where(text: str, find: Callable[[str], str]) -> Condition:
    """`find` gives a column's exact name."""
    parser = Parser(text, find, _CALLABLE)
    with _refusing(text):
        tree = parser.parse()
        if not parser.columns:
            raise UnusableError("it names no column")
    return Condition(text, tree, tuple(parser.columns))


@dataclass(frozen=True)
class Filter:
    """Keeps the rows of a batch that meet a condition."""

    condition: Condition
    converter: Converter
    dated: frozenset[str]  # the columns that are stored as times
    all_text: bool  # the files have no types

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        with _refusing(self.condition.text):
            if _gives(self.condition.tree) not in ("truth", None):
                raise UnusableError("it is not true or false")
            try:
                return frame.filter(_Evaluator(self, frame).value(self.condition.tree, "truth"))
            except InputError as error:
                raise InputError(f"In --where: {error.message}") from None

    def common_sort(self, nodes: Sequence[Node], ordered: bool) -> str:
        """The sort in which values meet. "digits" is text that may be meant as numbers."""
        leaves = [leaf for node in nodes for leaf in _leaves(node)]
        fixed = {"number" if sort == "truth" else sort for sort in map(_gives, leaves) if sort}
        if len(fixed) > 1:
            raise UnusableError(
                f"it mixes {' with '.join(map(_PLURALS.__getitem__, sorted(fixed)))}"
            )
        names = [leaf.value for leaf in leaves if leaf.name == "column"]
        if fixed == {"text"} and ordered and self.converter.numeric.intersection(names):
            raise UnusableError("it mixes numbers with text")
        if fixed:
            return fixed.pop()
        texts = [
            leaf.value for leaf in leaves if leaf.name == "constant" and leaf.value is not None
        ]
        held = {sort for name in names for sort in self._sorts_held(name)}
        numbers = all(map(_is_number, texts))
        if held == {"time"} and (ordered or "" not in texts):
            return "time"
        if "time" in held and ordered and all(map(_instant, texts)):
            return "time"
        if held == {"number"} and not any(map(_is_number, texts)) and any(map(_instant, texts)):
            return "time"
        if numbers and self.converter.numeric.intersection(names):
            return "number"
        if not ordered:
            return "digits" if held == {"number"} and not texts else "label"
        return "digits" if "number" in held and (numbers or held == {"number"}) else "text"

    def _sorts_held(self, name: str) -> list[str]:
        """The sorts of value in the whole column."""
        if name in self.dated or name in self.converter.numeric:
            return ["time" if name in self.dated else "number"]
        sorts = ("number", "time", "truth", "text")
        return [sort for sort in sorts if self.converter.inference.shows(name, sort)]


class _Evaluator:
    """Works out the nodes of a filter on one batch."""

    def __init__(self, owner: Filter, frame: pl.DataFrame) -> None:
        self._filter, self._frame = owner, frame
        self._columns: dict[tuple[str, str], pl.Series] = {}

    def value(self, node: Node, sort: str) -> pl.Series:
        name, arguments = node.name, node.arguments
        if name == "column":
            if (key := (node.value, sort)) not in self._columns:
                self._columns[key] = self._read(*key)
            return self._columns[key]
        if name == "constant":
            return _constants([node.value], sort).new_from_index(0, self._frame.height)
        if name in ("least", "greatest"):
            own = self._filter.common_sort(arguments, ordered=True)
            if own == "digits":
                for pair in combinations(arguments, 2):
                    self._compared("<", *pair)  # refuses where text has another order
                own = "number"
            return _converted(CHOOSERS[name](*(self.value(a, own) for a in arguments)), own, sort)
        if name in CHOOSERS:
            return CHOOSERS[name](*(self.value(each, sort) for each in arguments))
        if name == "nullif":
            _check_count(node, 2, 2)
            same = self.value(call("=", *arguments), "truth").fill_null(False)
            return self.value(arguments[0], sort).set(same, None)
        if name == "case":
            *results, chosen = alike(*(self.value(each, sort) for each in _results(node)))
            for test, result in reversed(list(zip(arguments[:-1:2], results, strict=True))):
                chosen = result.zip_with(self.value(test, "truth").fill_null(False), chosen)
            return chosen
        return _converted(self._computed(node), _gives(node) or sort, sort)

    def _computed(self, node: Node) -> pl.Series:
        name, arguments = node.name, node.arguments
        if name in _COMPARISONS:
            return self._compared(name, *arguments)
        if name == "in":
            return self._among(*arguments)
        if name == "is null":
            sort = self._filter.common_sort(arguments, ordered=False).replace("digits", "number")
            return self.value(arguments[0], sort).is_null()
        if name == "concat":
            return reduce(operator.add, (self.value(a, "text").fill_null("") for a in arguments))
        function = FUNCTIONS[name]
        _check_count(node, len(function.takes) - function.optional, len(function.takes))
        values: list[Any] = []
        for each, taken in zip(arguments, function.takes, strict=False):
            if taken == "duration" and each.name != "column":
                raise UnusableError(f"{name} takes a column that holds lengths of time")
            if isinstance(taken, str):
                values.append(self.value(each, taken))
            elif each.name == "constant" and type(each.value) is taken:
                values.append(each.value)
            else:
                wanted = "a whole number" if taken is int else "text in single quotes"
                raise UnusableError(f"argument {len(values) + 1} of {name} must be {wanted}")
        return function.work(*values)

    def _compared(self, name: str, *sides: Node) -> pl.Series:
        def result(sort: str) -> pl.Series:
            return compare(_COMPARISONS[name], *(self.value(side, sort) for side in sides))

        sort = self._filter.common_sort(sides, ordered=name not in _EQUALITIES)
        if name == "=":
            self._refuse_empty_text(sides)
        if sort != "digits":
            return result(sort)
        leaves = [leaf for side in sides for leaf in _leaves(side) if leaf.name == "column"]
        codes = not self._filter.all_text or any(
            self.value(leaf, "text").str.contains("^0[0-9]").any() for leaf in leaves
        )
        try:
            numeric = result("number")
        except InputError as error:
            raise InputError(f"{error.message} To compare text, write cast(... as text).") from None
        stored = self._filter.converter.numeric.intersection(leaf.value for leaf in leaves)
        if codes and not stored and (numeric != result("text")).any():
            raise UnusableError(
                f"column {leaves[0].value!r} holds digits as text, which compare differently as "
                "numbers. Say which is meant, with cast(... as text) or cast(... as real)"
            )
        return numeric

    def _among(self, subject: Node, *items: Node) -> pl.Series:
        if any(item.name != "constant" for item in items):
            return reduce(operator.or_, (self._compared("=", subject, item) for item in items))
        self._refuse_empty_text([subject, *items])
        sort = self._filter.common_sort([subject, *items], False).replace("digits", "number")
        given = _constants([item.value for item in items], sort)
        values, listed = alike(self.value(subject, sort), given)
        found = values.is_in(listed.drop_nulls().implode())
        return found.set(~found.fill_null(True), None) if listed.has_nulls() else found

    def _refuse_empty_text(self, sides: Sequence[Node]) -> None:
        if (
            self._filter.all_text
            and sides[0].name == "column"
            and any(s.value == "" for s in sides)
        ):
            raise UnusableError("an empty cell is a missing value, which only `is null` finds")

    def _read(self, name: str, sort: str) -> pl.Series:
        converter, all_text = self._filter.converter, self._filter.all_text
        column = converter.column(self._frame, name)
        values = column.values
        if sort == "time":
            times = converter.read(Time(name), column)
            if times.dtype != INSTANT:
                column.refuse_any(times.is_not_null(), "that is a plain number, and not a time.")
            return times.cast(INSTANT)
        if sort == "duration":
            return converter.read(Seconds(name), column)
        if sort in ("number", "truth"):
            return _converted(converter.by_mark(_numbers, column), "number", sort)
        if values.dtype != pl.String:
            return read_labels(column)
        if not all_text:  # only a text file cannot tell empty text from a missing value
            return values if sort == "text" else _labels(values)
        if sort == "label":
            return read_labels(column)
        return values.str.strip_chars().str.replace(r"^'(\s*[-+=@])", "${1}").replace("", None)


@contextmanager
def _refusing(text: str) -> Iterator[None]:
    try:
        yield
    except (UnusableError, OverflowError, RecursionError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot use --where {text!r}: {first_line(error)}. {_HINT}") from None


def _results(case: Node) -> list[Node]:
    return [*case.arguments[1::2], case.arguments[-1]]


def _leaves(node: Node) -> list[Node]:
    """The nodes whose values `node` chooses among."""
    if node.name == "case":
        options: Sequence[Node] = _results(node)
    elif node.name == "nullif" or node.name in CHOOSERS:
        options = node.arguments[:1] if node.name == "nullif" else node.arguments
    else:
        return [node]
    return [leaf for option in options for leaf in _leaves(option)]


def _gives(node: Node) -> str | None:
    """The sort of a node's value, unless that depends on its place."""
    if node.name == "constant":
        return {bool: "truth", int: "number", float: "number"}.get(type(node.value))
    if node.name in FUNCTIONS:
        return FUNCTIONS[node.name].gives
    if node.name in (*_COMPARISONS, "in", "is null"):
        return "truth"
    return "text" if node.name == "concat" else None


def _check_count(node: Node, least: int, most: int) -> None:
    if not least <= len(node.arguments) <= most:
        count = str(most) if least == most else f"{least} or {most}"
        raise UnusableError(f"{node.name} takes {count} argument{'s' * (most > 1)}")


def _converted(values: pl.Series, given: str, wanted: str) -> pl.Series:
    if given == wanted:
        return values
    if wanted in ("text", "label"):
        if values.dtype == pl.String:
            return values if wanted == "text" else _labels(values)
        return spelled(values)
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
    return spelled(text).fill_null("").set(text.is_null(), None)


def _constants(values: Sequence[Any], sort: str) -> pl.Series:
    read = [None if value is None else _constant(value, sort) for value in values]
    if sort == "number" and any(type(each) is int and abs(each) >= EXACT for each in read):
        if any(type(each) is float for each in read):
            raise UnusableError("it lists fractions beside very long whole numbers")
        return pl.Series(read, dtype=pl.Int128)
    series = pl.Series(read, dtype=_TYPES.get(sort, pl.String))
    return _labels(series) if sort == "label" else series


def _constant(value: Any, sort: str) -> Any:
    if sort == "time":
        if not isinstance(value, str) or not (instant := _instant(value)):
            raise UnusableError(f"{value!r} is compared with times: write it as '2024-01-31'")
        return instant
    if sort in ("text", "label"):
        return value if isinstance(value, str) else spelled(pl.Series([value])).item()
    if isinstance(value, str):
        if not _is_number(value):
            raise UnusableError(f"{value!r} is compared with numbers, and is not one")
        value = number(value)
    return bool(value) if sort == "truth" else value + 0


def _numbers(column: Column, mark: str | None) -> pl.Series:
    values = column.values
    if values.dtype.is_float() and values.dtype != pl.Float64:
        return values.cast(pl.String).cast(pl.Float64).fill_nan(None)  # so that its 0.1 is 0.1
    floats = read_numbers(column, mark, truths=True)
    if values.dtype.is_float() or not large(floats):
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
