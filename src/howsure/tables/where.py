"""The row filter: a Polars SQL expression over columns that may all be stored as text.

Each mention of a column is read as the sort of value it is compared with, so `n > 9` compares
numbers and `day < '2024-02-01'` compares times. Only listed functions pass: that keeps the
filter to one row at a time, and away from other files.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from howsure.errors import InputError
from howsure.tables.cells import Time
from howsure.tables.conversion import Converter
from howsure.tables.labels import read_labels, spelled_one
from howsure.tables.numbers import read_numbers
from howsure.tables.places import first_line
from howsure.tables.times import parse_instants

_MOST_TOKENS = 20_000
_MOST_OPERATORS = 200  # the parser recurses on each
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`[^`]*`|{_NUMBER}(?!\w)|\w[\w.]*|<=>|[<>!=]=|<>|\|\||::|\S"""
)
_EQUALITIES = {"=", "==", "!=", "<>", "<=>", "in"}
_COMPARISONS = _EQUALITIES | {"<", "<=", ">", ">=", "between"}
_ARITHMETIC = {"+", "-", "*", "/", "%"}
_SYMBOLS = _COMPARISONS | _ARITHMETIC | {"(", ")", ",", "||", "::"}
_LOGIC = {"and", "or", "not", "when", ""}
_KEYWORDS = _LOGIC | {
    *("in", "is", "between", "like", "ilike", "null", "true", "false", "distinct", "from", "as"),
    *("then", "else"),
}
_TEXT_FUNCTIONS = {
    *("lower", "upper", "length", "trim", "ltrim", "rtrim", "left", "right", "substr", "replace"),
    *("starts_with", "ends_with", "regexp_like", "concat"),
}
_FUNCTIONS = _TEXT_FUNCTIONS | {
    *("abs", "ceil", "floor", "round", "sqrt", "exp", "ln", "log10", "pow", "power", "mod", "sign"),
    *("least", "greatest", "coalesce", "nullif", "cast", "extract", "date_part"),
    *("year", "month", "day", "hour", "minute"),
}
_HINT = "Write a condition on one row, such as \"split = 'test' and horizon <= 7\"."


class Where:
    """A filter whose words have been checked and whose columns have been found."""

    def __init__(self, text: str, find: Callable[[str], str]) -> None:
        self.text = text
        self._tokens = _TOKEN.findall(text)
        self._words = [token.lower() for token in self._tokens]
        operators = sum(word in _KEYWORDS or word in _SYMBOLS - {","} for word in self._words)
        if len(self._tokens) > _MOST_TOKENS or operators > _MOST_OPERATORS:
            raise InputError("--where is too long. Use `in (...)`, or filter the table beforehand.")
        self._mentions: dict[int, str] = {}
        for index, token in enumerate(self._tokens):
            if self._names_column(index):
                name = token[1:-1].replace('""', '"') if token[0] in '"`' else token
                try:
                    self._mentions[index] = find(name)
                except InputError as error:
                    hint = "Text goes in single quotes, and a column's name in double quotes."
                    raise InputError(f"In --where: {error} {hint}") from None
        self.columns = tuple(dict.fromkeys(self._mentions.values()))
        if not self.columns:
            raise self._refusal("it names no column")

    def bind(self, converter: Converter, dated: frozenset[str]) -> "Filter":
        """Settle how each mention is read. `dated` are the columns stored as dates or times."""
        tokens = list(self._tokens)
        readings: dict[tuple[str, str], str] = {}
        for index, name in self._mentions.items():
            operator, others = self._compared_with(index)
            texts = {at: _unquoted(self._tokens[at]) for at in others if self._tokens[at][0] == "'"}
            sort = self._sort(index, operator, others, _sorts_held(converter, dated, name))
            for at, text in texts.items():
                tokens[at] = self._literal(text, sort) if operator in _COMPARISONS else tokens[at]
            tokens[index] = readings.setdefault((name, sort), f"c{len(readings)}")
        # Without the brackets, a stray last word would be taken for an alias and ignored.
        return Filter(self.text, f"({' '.join(tokens)})", readings, converter)

    def _word(self, index: int) -> str:
        return self._words[index] if 0 <= index < len(self._words) else ""

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"Cannot use --where {self.text!r}: {reason}. {_HINT}")

    def _names_column(self, index: int) -> bool:
        before, word, after = (self._word(index + step) for step in (-1, 0, 1))
        if word in ("select", "over") or (
            word == "from" and before != "distinct" and self._word(index - 3) != "extract"
        ):
            raise self._refusal(f"{word.upper()} looks beyond the row")
        if word in _KEYWORDS or word in _SYMBOLS or re.fullmatch(f"{_NUMBER}|'.*'", word, re.S):
            return False
        if len(word) == 1 and not re.match(r"\w", word):
            raise self._refusal(f"{word!r} is out of place")
        if after == "(":
            if word not in _FUNCTIONS:
                raise self._refusal(f"{word!r} is not among the functions of one row")
            return False
        if word in ("case", "end") and "when" in self._words:
            return False
        type_name = before in ("as", "::") or (after.startswith("'") and word[0] not in '"`')
        return not type_name and not (after == "from" and self._word(index - 2) == "extract")

    def _compared_with(self, index: int) -> tuple[str, list[int]]:
        """The comparison that a mention stands in, and where its other sides start."""
        at = index + 1 + (self._word(index + 1) == "not")
        operator = self._word(at)
        if operator == "in":
            end = self._words.index(")", at) if ")" in self._words[at:] else at
            return operator, [i for i in range(at + 2, end) if self._word(i - 1) in "(,"]
        if operator == "between" and "and" in self._words[at:-1]:
            return operator, [at + 1, self._words.index("and", at) + 1]
        if operator == "is" and "from" in self._words[at : min(at + 4, len(self._words) - 1)]:
            return "=", [self._words.index("from", at) + 1]
        if operator in _COMPARISONS | {"like", "ilike"} and self._word(at + 1):
            return operator, [at + 1]
        if self._word(index - 1) in _COMPARISONS - {"in", "between"} and index > 1:
            return self._word(index - 1), [index - 2]
        return "", []

    def _sort(self, index: int, operator: str, others: list[int], held: set[str]) -> str:
        before, after = self._word(index - 1), self._word(index + 1)
        words = [self._word(at) for at in others]
        if operator in ("like", "ilike") or "||" in (before, after):
            return "label"
        if before == "(" and self._word(index - 2) in _TEXT_FUNCTIONS:
            return "label"
        if {before, after} & _ARITHMETIC and "time" not in held:
            return "number"
        if words and all(word[0] == "'" for word in words):
            texts = [_unquoted(word) for word in words]
            if "time" in held and (operator not in _EQUALITIES or all(map(_instant, texts))):
                return "time"
            ordered_numbers = operator not in _EQUALITIES and "number" in held
            if ordered_numbers and (held == {"number"} or all(map(_is_number, texts))):
                return "number"
            return "label"
        if operator in _EQUALITIES and any(word.isdigit() and len(word) > 15 for word in words):
            raise self._refusal("a number that long is matched exactly only in single quotes")
        if any(_is_number(word) or word in ("-", "+") for word in words):
            return "number"
        if (
            {"true", "false"} & {*words, self._word(index + 2), self._word(index + 3)}
            and (words or after == "is")
            and "text" not in held
        ):
            return "truth"
        if self._stands_alone(index):
            return "truth"
        if "text" in held and after == "is":
            return "label"
        return (
            "time"
            if "time" in held
            else "label"
            if "text" in held and "number" not in held
            else "number"
        )

    def _stands_alone(self, index: int) -> bool:
        """Whether the mention is a condition in itself, as in `not withdrawn`."""
        start, end = index - 1, index + 1
        while self._word(start) == "(":
            start -= 1
        while self._word(end) == ")":
            end += 1
        upper_bound = (
            self._word(start) == "and" and "between" in self._words[max(0, start - 3) : start]
        )
        return (
            self._word(start) in _LOGIC
            and self._word(end) in ("and", "or", "then", "")
            and not upper_bound
        )

    def _literal(self, text: str, sort: str) -> str:
        if sort == "time":
            if not (instant := _instant(text)):
                raise self._refusal(f"{text!r} is compared with times: write it as '2024-01-31'")
            return f"TIMESTAMP '{instant}'"
        if sort == "number":
            if not _is_number(text):
                raise self._refusal(f"{text!r} is compared with numbers, and is not one")
            return text
        return "'" + spelled_one(text).replace("'", "''") + "'"


@dataclass(frozen=True)
class Filter:
    text: str
    sql: str
    readings: dict[tuple[str, str], str]
    converter: Converter

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        values = {alias: self._read(frame, *reading) for reading, alias in self.readings.items()}
        try:
            keep = pl.DataFrame(values).select(pl.sql_expr(self.sql)).to_series()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = first_line(error)
            for (name, _), alias in self.readings.items():
                reason = reason.replace(f"'{alias}'", repr(name))
            raise InputError(f"Cannot use --where {self.text!r}: {reason}. {_HINT}") from error
        if keep.dtype != pl.Boolean:
            raise InputError(f"Cannot use --where {self.text!r}: it is not true or false. {_HINT}")
        return frame.filter(keep)

    def _read(self, frame: pl.DataFrame, name: str, sort: str) -> pl.Series:
        column = self.converter.column(frame, name)
        try:
            if sort == "label":
                return read_labels(column)
            if sort == "time":
                return self.converter.read(Time(name), column)
            if sort == "number" and column.values.dtype == pl.Float32:
                # so that its 0.1 equals the filter's 0.1
                return column.values.cast(pl.String).cast(pl.Float64).fill_nan(None)
            numbers = read_numbers(column, self.converter.decimal_mark(column), truths=True)
        except InputError as error:
            raise InputError(f"In --where: {error}") from None
        return numbers != 0 if sort == "truth" else numbers


def _sorts_held(converter: Converter, dated: frozenset[str], name: str) -> set[str]:
    if name in dated or name in converter.numeric:
        return {"time" if name in dated else "number"}
    return {
        sort for sort in ("number", "time", "truth", "text") if converter.survey.shows(name, sort)
    }


def _unquoted(token: str) -> str:
    return token[1:-1].replace("''", "'")


def _is_number(text: str) -> bool:
    return re.fullmatch(f"[-+]?{_NUMBER}", text) is not None


def _instant(text: str) -> str | None:
    """The time in ISO form, if the text can mean only one."""
    cell = pl.Series([text])
    readings = {parse_instants(cell, order).item() for order in ("day-first", "month-first")}
    readings.discard(None)
    return readings.pop().isoformat(" ") if len(readings) == 1 else None
