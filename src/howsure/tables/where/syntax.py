"""Parse the SQL of `--where` into a tree. What is not listed here is refused."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from howsure.errors import InputError

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_MOST_TOKENS = 200_000
_MOST_OPERATORS = 200  # parsing and evaluation recurse on each
_TOKEN = re.compile(
    rf"""'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`[^`]*`|{NUMBER}(?!\w)|\w[\w.]*"""
    r"|<=>|[<>!=]=|<>|\|\||::|--|\S"
)
_SPELLINGS = {"==": "=", "<>": "!="}
_OR, _AND, _NOT, _IS, _COMPARISON, _SUM, _PRODUCT, _CONCATENATION, _SIGN = range(1, 10)
_PRECEDENCE = {
    **{"or": _OR, "and": _AND, "is": _IS, "+": _SUM, "-": _SUM, "||": _CONCATENATION, "::": _SIGN},
    **dict.fromkeys(("*", "/", "%"), _PRODUCT),
    **dict.fromkeys(("=", "!=", "<", "<=", ">", ">=", "<=>"), _COMPARISON),
    **dict.fromkeys(("not", "in", "between", "like", "ilike"), _COMPARISON),
}
_CONSTANTS = {"null": None, "true": True, "false": False}
_CASTS = {
    **dict.fromkeys(("text", "varchar", "string"), "as text"),
    **dict.fromkeys(("int", "integer", "bigint", "smallint"), "as integer"),
    **dict.fromkeys(("real", "float", "double", "numeric", "decimal"), "as real"),
    **dict.fromkeys(("bool", "boolean"), "as boolean"),
    **dict.fromkeys(("timestamp", "datetime"), "as timestamp"),
    "date": "as date",
}
# A column of one of these names is written in double quotes.
_RESERVED = frozenset({*_PRECEDENCE, *_CONSTANTS, "select", "from", "case", "when", "over"})


class UnusableError(Exception):
    """Why a filter cannot be used, as a clause."""


@dataclass(frozen=True)
class Node:
    """An operator or function and its arguments, or else a "column" or a "constant"."""

    name: str
    arguments: tuple["Node", ...] = ()
    value: Any = None


def call(name: str, *arguments: Node) -> Node:
    return Node(name, arguments)


def constant(value: object) -> Node:
    return Node("constant", value=value)


def number(text: str) -> int | float:
    if not text.lstrip("-+").isdigit():
        return float(text)
    if len(text) > 38:
        raise UnusableError("a number that long is matched exactly only in single quotes")
    return int(text)


def choosing_columns(tree: Node, needed: Container[str]) -> list[str]:
    """The columns of a condition, apart from its clauses `and NEEDED is not null`."""
    match tree:
        case Node("and", clauses):
            return [name for clause in clauses for name in choosing_columns(clause, needed)]
        case Node("not", (Node("is null", (Node("column", value=name),)),)) if name in needed:
            return []
        case Node("column", value=name):
            return [name]
    return [name for argument in tree.arguments for name in choosing_columns(argument, ())]


def column_text(name: str) -> str:
    """As it is written in a filter."""
    if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in _RESERVED:
        return name
    return '"' + name.replace('"', '""') + '"'


def constant_text(value: str | float) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return repr(value).removesuffix(".0")


class Parser:
    """`find` gives a column's exact name, and `functions` are the names that may be called."""

    def __init__(self, text: str, find: Callable[[str], str], functions: frozenset[str]) -> None:
        self._tokens = [*_TOKEN.findall(text), ""]
        self._words = [_SPELLINGS.get(token, token.lower()) for token in self._tokens]
        self._position, self._find, self._functions = 0, find, functions
        self.columns: dict[str, None] = {}

    def parse(self) -> Node:
        # The sign of an item in a list adds no depth.
        words = (
            word for before, word in pairwise(["", *self._words]) if (before, word) != (",", "-")
        )
        if sum(word in _PRECEDENCE or word in ("(", "when") for word in words) > _MOST_OPERATORS:
            raise InputError("--where is too long. Use `in (...)`, or filter the table beforehand.")
        if len(self._words) > _MOST_TOKENS:
            raise InputError(
                f"--where is too long: its lists may hold about {_MOST_TOKENS // 2:,} values. "
                "Filter the table beforehand."
            )
        tree = self._expression()
        self._expect("")
        return tree

    @property
    def _word(self) -> str:
        return self._words[min(self._position, len(self._words) - 1)]

    def _next(self) -> str:
        if not (word := self._word):
            raise self._misplaced()
        self._position += 1
        return word

    def _take(self, word: str) -> bool:
        """Pass over the next word if it is this one, and say whether it was."""
        if self._word != word:
            return False
        self._position += 1
        return True

    def _expect(self, word: str) -> None:
        if not self._take(word):
            raise self._misplaced()

    def _misplaced(self) -> UnusableError:
        if self._word in ("select", "from", "over"):
            return UnusableError(f"{self._word.upper()} looks beyond the row")
        return UnusableError(f"{self._word!r} is out of place" if self._word else "it ends early")

    def _expression(self, above: int = 0) -> Node:
        """Precedence climbing: take operators for as long as they bind tighter than `above`."""
        left, last = self._operand(), 0
        while (precedence := _PRECEDENCE.get(self._word, 0)) > above:
            # Dialects group `a < b < c` and `a is null = b` differently, and none as it reads.
            if precedence > _AND and (last == _IS or precedence == last == _COMPARISON):
                raise self._misplaced()
            left, last = self._operation(left, precedence), precedence
        return left

    def _operation(self, left: Node, precedence: int) -> Node:
        if self._take("not"):
            if self._word not in ("in", "between", "like", "ilike"):
                raise self._misplaced()
            return call("not", self._operation(left, precedence))
        match word := self._next():
            case "::":
                return self._cast(left)
            case "is":
                return call("not", self._is(left)) if self._take("not") else self._is(left)
            case "in":
                self._expect("(")
                return call("in", left, *self._list())
            case "between":
                low = self._expression(precedence)
                self._expect("and")
                high = self._expression(precedence)
                return call("and", call(">=", left, low), call("<=", left, high))
        right = self._expression(precedence)
        if word in ("like", "ilike") and self._take("escape"):
            return call(word, left, right, self._operand())
        return call(word, left, right)

    def _is(self, left: Node) -> Node:
        if self._take("null"):
            return call("is null", left)
        if self._word in _CONSTANTS:
            return call("<=>", call("as boolean", left), constant(_CONSTANTS[self._next()]))
        self._expect("distinct")
        self._expect("from")
        return call("not", call("<=>", left, self._expression(_COMPARISON)))

    def _list(self) -> list[Node]:
        items = [self._expression()]
        while self._take(","):
            items.append(self._expression())
        self._expect(")")
        return items

    def _cast(self, node: Node) -> Node:
        if (name := self._next()) not in _CASTS:
            raise UnusableError(f"{name!r} is not text, integer, real, boolean, date or timestamp")
        self._take("precision")
        return call(_CASTS[name], node)

    def _operand(self) -> Node:
        if self._take("("):
            inner = self._expression()
            self._expect(")")
            return inner
        if self._take("not"):
            return call("not", self._expression(_NOT))
        if self._word in ("-", "+"):
            sign, operand = self._next(), self._expression(_CONCATENATION)
            if sign == "-" and type(operand.value) in (int, float):
                return constant(-operand.value)
            return call(sign, constant(0), operand)
        starts_operand = re.match(r"\w|[.'\"`].", self._word)
        if self._word in (*_PRECEDENCE, "select", "from") or not starts_operand:
            raise self._misplaced()
        token, word = self._tokens[self._position], self._next()
        if word in _CONSTANTS:
            return constant(_CONSTANTS[word])
        if re.fullmatch(NUMBER, word):
            return constant(number(word))
        if word[0] == "'":
            return constant(token[1:-1].replace("''", "'"))
        if word in ("date", "timestamp") and self._word.startswith("'"):
            return call(_CASTS[word], self._operand())
        # A column may well be named case.
        if (
            word == "case"
            and "when" in self._words[self._position :]
            and self._word not in _PRECEDENCE
        ):
            return self._case()
        if self._take("("):
            return self._call(word)
        return self._column(token[1:-1].replace('""', '"') if token[0] in '"`' else token)

    def _column(self, name: str) -> Node:
        try:
            name = self._find(name)
        except InputError as error:
            hint = "Text goes in single quotes, and a column's name in double quotes."
            raise InputError(f"In --where: {error.message} {hint}") from None
        self.columns[name] = None
        return Node("column", value=name)

    def _case(self) -> Node:
        """Its arguments are pairs of a condition and a result, and then the result of `else`."""
        subject = None if self._word == "when" else self._expression()
        arguments: list[Node] = []
        while self._take("when"):
            test = self._expression()
            self._expect("then")
            arguments += [call("=", subject, test) if subject else test, self._expression()]
        otherwise = self._expression() if self._take("else") else constant(None)
        self._expect("end")
        return call("case", *arguments, otherwise)

    def _call(self, name: str) -> Node:
        if name == "cast":
            inner = self._expression()
            self._expect("as")
            node = self._cast(inner)
        elif name == "extract":
            part = constant(self._next().strip("'"))
            self._expect("from")
            node = call("date_part", part, self._expression())
        elif name in self._functions:
            return call(name, *self._list())
        else:
            raise UnusableError(f"{name!r} is not among the functions of one row")
        self._expect(")")
        return node
