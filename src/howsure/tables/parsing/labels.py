"""Labels in one spelling, whatever the table's format, and outcomes that are given as labels.

1.0 is 1, 1,5 is 1.5, TRUE is true, and a time at midnight is its date. 1,500 stays as it is, since
its comma may mark thousands. A decimal keeps all its digits, and 16 bytes that are not text are a
UUID. A class is matched exactly, or else by its `loose_spelling`. NA and the like are missing
outcomes, unless one is a class or the event's label.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

from howsure.common.text import quoted
from howsure.maths.types import Floats
from howsure.tables.column import StoredColumn, in_utc
from howsure.tables.parsing.numbers import MISSING_LABELS, TRUTH, parse_numbers, without_nan

SPARE_ZEROS = r"\.0*$|(\.[0-9]*[1-9])0+$"  # of a decimal; the group is what stays
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
# What writers make of a typed value, and the one spelling that it gets here.
_RESPELLINGS = {
    "^(-?0),([0-9]+)$": "${1}.${2}",
    "^(-?[1-9][0-9]*),([0-9]{1,2}|[0-9]{4,})$": "${1}.${2}",  # 1,000 may be a thousand
    r"^(0|-?[1-9][0-9]*)\.0+$": "${1}",
    "^(?:TRUE|True)$": "true",
    "^(?:FALSE|False)$": "false",
    rf"^({_DAY})[T ]([0-9:]{{8}})(?:\.0+|(\.[0-9]*[1-9])0*)?(?:Z|\+00:?00)?$": "${1} ${2}${3}",
    f"^({_DAY}) 00:00:00$": "${1}",
    r"^'\s*([-+=@])": "${1}",
}
# A no-break space, or an accent stored apart from its letter.
_UNNORMALISED = "[\u00a0\u0300-\u036f]"
_GLANCE = 1000  # rows, which show whether labels repeat


def without_formula_guard(name: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running the text as a formula."""
    return re.sub("^'(?=[-+=@])", "", name)


def read_labels(column: StoredColumn) -> pl.Series:
    if column.values.dtype.is_nested():
        column.refuse_type("labels")
    return canonical_labels(column.values)


def canonical_labels(values: pl.Series) -> pl.Series:
    """The values as trimmed text, in the one spelling that each has here; null where empty.

    So 1, 1.0 and '1.0' are all '1', and a date is the same whether it was stored as one or as text.
    """
    dtype = values.dtype
    if (
        dtype == pl.String
        and len(values) > _GLANCE * 10
        and values[:_GLANCE].n_unique() < _GLANCE / 10
    ):
        # Where a few labels repeat, it is enough to see that each is spelt as it should be.
        distinct = values.unique()
        if len(distinct) < len(values) / 10 and canonical_labels(distinct).equals(distinct):
            return values
    if dtype.is_integer() or dtype in (pl.Boolean, pl.Date):
        return values.cast(pl.String)
    if dtype.is_decimal():
        return values.cast(pl.String).str.replace(SPARE_ZEROS, "${1}")
    if dtype == pl.Float16:  # NumPy knows its shortest digits; Polars writes 0.1 as 0.099975586
        values = pl.Series(values.to_numpy().astype("float16").astype(str)).cast(pl.Float64)
    if dtype.is_float():
        floats = without_nan(values)
        whole = values.cast(pl.Int64, strict=False).cast(pl.String)
        usable = ((floats == floats.floor()) & whole.is_not_null()).fill_null(False)
        return whole.zip_with(usable, floats.cast(pl.String))
    values = in_utc(values)
    text = values.dt.to_string("iso") if dtype == pl.Duration else values.cast(pl.String)
    text = text.str.strip_chars()
    if text.str.contains("|".join([*_RESPELLINGS, _UNNORMALISED])).any():
        distinct = text.unique().drop_nulls()
        composed = distinct.str.normalize("NFC").str.replace_all("\u00a0", " ")
        respelled = composed.zip_with(distinct.str.contains(_UNNORMALISED), distinct)
        for pattern, spelling in _RESPELLINGS.items():
            respelled = respelled.str.replace(pattern, spelling)
        text = text.replace(distinct, respelled)
    empty = text == ""
    return text.set(empty.fill_null(False), None) if empty.any() else text


def canonical_label(label: str) -> str:
    return canonical_labels(pl.Series([label], dtype=pl.String)).item() or ""


def loose_spelling(label: str) -> str:
    """Equal for labels that differ only in letter case, or in how a whole number is written."""
    whole = re.fullmatch(r"\+?(-?)0*([0-9]+)(?:[.,]0{1,2})?", label)
    return whole[1] + whole[2] if whole else label.casefold()


def agreement(labels: pl.Series, others: pl.Series) -> Floats:
    """1 where two labels are alike, 0 where they are not, and NaN where one is missing."""
    seen = pl.concat([labels.unique(), others.unique()]).unique().drop_nulls()
    loose_spellings = {
        label: loose_spelling(label) for label in seen if label.lower() not in MISSING_LABELS
    }
    codes = {spelling: float(code) for code, spelling in enumerate(set(loose_spellings.values()))}
    code_of_label = {label: codes[spelling] for label, spelling in loose_spellings.items()}
    return (
        (_encoded(labels, code_of_label) == _encoded(others, code_of_label))
        .cast(pl.Float64)
        .to_numpy()
    )


def read_events(column: StoredColumn, positives: frozenset[str] | None) -> pl.Series:
    """1, 0 or null. `positives` are the spellings of the event's label, if it has one."""
    values = column.values
    if positives is not None:
        labels = read_labels(column)
        return _encoded(
            labels,
            {
                label: float(label in positives)
                for label in labels.unique().drop_nulls()
                if label in positives or label.lower() not in MISSING_LABELS
            },
        )
    if values.dtype == pl.String:
        events, unparsed = parse_numbers(values, "point", truths=True)
        if unparsed.any():
            with_commas, unparsed_with_commas = parse_numbers(values, "comma")
            events, unparsed = events.fill_null(with_commas), unparsed & unparsed_with_commas
        faulty = unparsed | ((events != 0) & (events != 1))
    elif values.dtype.is_numeric() or values.dtype == pl.Boolean:
        events = without_nan(values.cast(pl.Float64))
        faulty = (events != 0) & (events != 1)
    else:
        column.refuse_type("outcomes such as 0 and 1")
    column.refuse_any(
        faulty,
        "an outcome is 0 or 1, true or false, or yes or no. Name the event's label with "
        "--positive, or leave out rows such as ties with --where.",
    )
    return events


def spellings_of(positive: str, seen: Iterable[str]) -> frozenset[str]:
    """The labels among those seen that stand for `positive`."""
    wanted = loose_spelling(canonical_label(positive))
    return frozenset(label for label in seen if loose_spelling(label) == wanted)


def differ_in_case_only(labels: Iterable[str]) -> bool:
    """Whether the spellings of one label are several words, other than true, yes and the like."""
    words = [label for label in labels if label.lower() != label.upper()]
    return len(words) > 1 and words[0].lower() not in TRUTH


def read_choices(column: StoredColumn, choices: Sequence[str]) -> pl.Series:
    """Each label's position in `choices`, as Float64; null where it is missing."""
    # Whole numbers are matched by their distinct values, without spelling out each row.
    labels = column.values if column.values.dtype.is_integer() else read_labels(column)
    class_labels = canonical_labels(pl.Series(choices, dtype=pl.String)).fill_null("").to_list()
    exact_codes = {label: float(index) for index, label in enumerate(class_labels)}
    counts = Counter(map(loose_spelling, class_labels))
    loose_codes = {
        loose_spelling(label): code
        for label, code in exact_codes.items()
        if counts[loose_spelling(label)] == 1
    }
    codes, unknown = {}, []
    for value in labels.unique().drop_nulls():
        label = str(value)
        if label in exact_codes:
            codes[value] = exact_codes[label]
        elif loose_spelling(label) in loose_codes:
            codes[value] = loose_codes[loose_spelling(label)]
        elif label.lower() not in MISSING_LABELS:
            unknown.append(value)
    if unknown:
        column.refuse_any(
            labels.is_in(pl.Series(unknown, dtype=labels.dtype).implode()),
            f"the classes are {quoted(choices)}. Correct the label, give --classes a column for "
            "it, or leave out its rows with --where.",
        )
    return _encoded(labels, codes)


def _encoded(labels: pl.Series, codes: dict[str, float]) -> pl.Series:
    known = pl.Series(list(codes), dtype=labels.dtype)
    numbers = pl.Series(list(codes.values()), dtype=pl.Float64)
    return labels.replace_strict(known, numbers, default=None, return_dtype=pl.Float64)
