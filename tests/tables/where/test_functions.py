"""Random conditions keep the rows that SQLite keeps, or are refused."""

import math
import random
import sqlite3

import polars as pl
import pytest

import howsure
from howsure.tables.steps.column_types import Number
from tests.tables.samples import rows_of

BIG = 2**53


def saved(frame, folder, form):
    getattr(frame, f"write_{form}")(path := folder / f"t.{form}")
    return path


TABLES, FILTERS = 3, 100


VALUES = {
    "code": ["007", "7", "10", "9", "0071"],
    "word": ["a", "A", "ab", "b c", "it's", "NA", "007", "50%", "é"],
    "n": [-7, -2, -1, 0, 1, 2, 3, 7, 10, 100],
    "big": [BIG - 1, BIG, BIG + 1, BIG + 2, -BIG - 1, 3],
    "x": [-2.5, -0.5, 0.0, 0.1, 0.5, 1.5, 2.0, 0.30000000000000004, 1000.0],
    "day": ["2023-12-31", "2024-01-01", "2024-01-02", "2024-02-29", "2024-10-05"],
}


# Where SQLite lacks a function or dialects differ, a second form spells out the documented meaning.
GRAMMAR = {
    "truth": [
        *("<number> <op> <number>", "<whole> <op> <whole>", "<text> <op> <text>"),
        *("<time> <op> <time>", "<long> <op> <long>", "<long> <op> <number>"),
        *("<truth> and <truth>", "<truth> or <truth>", "not <truth>", "(<truth>)"),
        *("(<truth>) is not true", "<number> <not> between <number> and <number>"),
        *("<time> <not> between <time> and <time>", "<text> <not> like <pattern>"),
        *("<whole> <not> in (<whole>, 7, null)", "<long> <not> in (<big>, <big>)"),
        *("<number> <not> in (<x>, <n>)", "<text> <not> in (<word>, <code>)"),
        *("<time> <not> in (<day>, <day>)", "<text> is <not> null", "<number> is <not> null"),
        *("<time> is <not> null", "<text> is <not> distinct from <text>"),
        "<long> is <not> distinct from <long>",
        ("starts_with(<text>, 'a')", "({} like 'a%')"),
        ("ends_with(<text>, '7')", "({} like '%7')"),
    ],
    "whole": [
        *("<whole> + <whole>", "<whole> - <whole>", "<whole> * <whole>", "(<whole>)"),
        *("(<whole>) % (<whole>)", "(<long>) % 10", "-(<whole>)", "abs(<whole>)", "length(<text>)"),
        *("coalesce(<whole>, <whole>)", "nullif(<whole>, <whole>)", "cast(<number> as integer)"),
        *("case <whole> when 1 then <whole> else <whole> end", "sign(<number>)"),
        "cast(code as integer)",
        ("year(<time>)", "(strftime('%Y', {}) + 0)"),
        ("extract(month from <time>)", "(strftime('%m', {}) + 0)"),
        ("date_part('day', <time>)", "(strftime('%d', {}) + 0)"),
    ],
    "long": [
        *("<long> + <n>", "<long> - <long>", "abs(<long>)", "coalesce(<long>, <whole>)"),
        *("(<long>) * 3", "case when <truth> then <long> else <whole> end"),
    ],
    "number": [
        *("<whole>", "<number> + <number>", "<number> * <number>", "<number> - <number>"),
        *("round(<number>)", "floor(<number>)", "ceil(<number>)", "sqrt(<number>)"),
        *("mod(<number>, <number>)", "pow(<number>, 2)", "coalesce(<number>, <number>)"),
        *("least(<number>, <number>)", "greatest(<number>, <number>)", "ln(x)", "exp(n)"),
        "case when <truth> then <number> when <truth> then <number> end",
        ("((<number>) / (<number>))", "(({}) * 1.0 / ({}))"),
    ],
    "text": [
        *("lower(<text>)", "upper(<text>)", "trim(<text>, '0')", "rtrim(<text>)"),
        *("substr(<text>, 2)", "substr(<text>, 1, 2)", "replace(<text>, '0', '$1')"),
        *("<text> || <text>", "coalesce(<text>, '')", "coalesce(<text>, <text>)"),
        *("nullif(<text>, <text>)", "case when <truth> then <text> else <text> end"),
        *("cast(n as text)", "cast(<long> as text)", "cast(day as text)"),
        ("concat(<text>, n)", "(coalesce({}, '') || coalesce(n, ''))"),
        ("left(<text>, 2)", "substr({}, 1, 2)"),
        ("right(<text>, 2)", "substr({}, -2)"),
    ],
    "time": ["coalesce(day, <day>)", ("cast(<time> as date)", "date({})")],
}


COLUMNS = {"whole": "n", "long": "big", "number": "x n", "text": "word code", "time": "day"}


WORDS = {
    "op": ["=", "!=", "<>", "<", "<=", ">", ">="],
    "not": ["", "not"],
    "pattern": ["'a%'", "'%7'", "'_'", "'0_7%'", "'%.%'"],
}


def generated(rng, sort, depth):
    """An expression for howsure, and the same for SQLite."""
    if sort in WORDS:
        return (rng.choice(WORDS[sort]),) * 2
    if sort in VALUES:
        value = rng.choice(VALUES[sort])
        return (
            "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value),
        ) * 2
    if sort != "truth" and (depth <= 0 or rng.random() < 0.4):
        column = rng.choice(COLUMNS[sort].split())
        return (column, column) if rng.random() < 0.7 else generated(rng, column, 0)
    rule = rng.choice(GRAMMAR[sort][: 6 if depth <= 0 else None])
    ours, theirs = (rule, None) if isinstance(rule, str) else rule
    pieces = ours.replace(">", "<").split("<")
    inner = [generated(rng, name, depth - 1) for name in pieces[1::2]]
    ours = "{}".join(pieces[::2])
    return ours.format(*(a for a, _ in inner)), (theirs or ours).format(*(b for _, b in inner))


def database(frame):
    def skipping_nulls(pick):
        return lambda *values: pick((v for v in values if v is not None), default=None)

    def or_null(work):
        def checked(*values):
            try:
                return work(*values)
            except (TypeError, ValueError, AttributeError):
                return None

        return checked

    base = sqlite3.connect(":memory:")
    base.execute("pragma case_sensitive_like = on")
    base.create_function("least", -1, skipping_nulls(min))
    base.create_function("greatest", -1, skipping_nulls(max))
    # Not every build has the mathematics, and none changes the case of é.
    for name, work in {
        **{"floor": lambda x: x // 1, "ceil": lambda x: -(-x // 1), "sqrt": math.sqrt},
        **{"exp": math.exp, "pow": math.pow, "ln": math.log, "mod": math.fmod},
        **{"lower": str.lower, "upper": str.upper},
    }.items():
        base.create_function(name, -1, or_null(work))
    base.execute("create table t (code text, word text, n int, big int, x real, day text, row int)")
    base.executemany("insert into t values (?, ?, ?, ?, ?, ?, ?)", frame.rows())
    return base


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_same_rows_as_sqlite(form, tmp_path):
    refused = []
    for seed in range(TABLES):
        rng = random.Random(f"{form}{seed}")
        cells = {name: rng.choices([*values, None], k=40) for name, values in VALUES.items()}
        frame = pl.DataFrame(cells | {"row": range(40)})
        base = database(frame)
        path = saved(frame.with_columns(pl.col("day").str.to_date()), tmp_path, form)
        for _ in range(FILTERS):
            ours, theirs = generated(rng, "truth", 3)
            # The first row is always kept, so that the filter names a column and leaves a row.
            expected = base.execute(f"select row from t where row = 0 or {theirs}").fetchall()
            try:
                kept = rows_of(path, {"row": Number("row")}, f"row = 0 or {ours}")
            except howsure.InputError as error:
                refused.append(str(error))
            else:
                assert kept == expected, ours
        base.close()
    assert len(refused) < 0.05 * TABLES * FILTERS, refused
