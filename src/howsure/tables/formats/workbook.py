"""One sheet of an xlsx workbook.

Formulas give their saved values, and hidden rows are read. An error cell such as #DIV/0! is a
missing value, and is counted. A cell that is merged down a column counts on each of its rows.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections import defaultdict
from itertools import islice
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import polars as pl

from howsure.common import limits
from howsure.common.text import counted, quoted
from howsure.errors import InputError, give_notices
from howsure.tables.formats import header
from howsure.tables.formats.content import File
from howsure.tables.parsing.numbers import MixedColumns, disambiguated, mark_is_ambiguous
from howsure.tables.source import InMemorySource, Source, check_names, numbered, reading

_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,7})([0-9]{1,18})"[^>/]*>')
# How fastexcel writes a number cell as text: rounded to 9 decimals.
_NUMBER_CELL = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{0,8}[1-9])?$"
_DATE_CELL = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:.]{8,}$"
_DAY_ZERO = "1899-12-31 "  # what it puts before a time of day
_ERROR_CELL = re.compile(rb' t="e"([^<>]*>\s*(?:</?(?:\w+:)?f\b[^<]*)*<(?:\w+:)?v>)')
_ERROR = "\ufdd0"  # put before an error's code; Unicode keeps it for such use within a program
# Text that ends as 1.234 or 1,234 does, or a formula that may give some.
_AMBIGUOUS_TEXT = (re.compile(rb"[.,][0-9]{3}[^<0-9]{0,9}</(?:\w+:)?t>"), re.compile(rb' t="str"'))
_ERRORS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    RuntimeError,
    KeyError,
    ParseError,
)

_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')

_Spans = list[tuple[int, int]]  # first and last rows, counted from 1


def open_workbook(file: File) -> Source:
    name, options = file.name, file.options
    remarks = []
    with reading(name, "a workbook", fastexcel.FastExcelError, *_ERRORS_OF_DAMAGE):
        _check_size(file.content.size, name)
        data = file.read()
        _check_archive(data, name)
        data, may_be_ambiguous = _with_errors_marked(data)
        book = fastexcel.read_excel(data)
        if options.sheet is None:
            sheet = _only_table(book, name, options.sheet_flag)
            others = [other for other in book.sheet_names if other != sheet]
            if unread := [other for other in others if _cells(book, other, "string").height]:
                remarks.append(
                    f"Of {name}, these sheets were not read, as they hold no column of numbers: "
                    f"{quoted(unread)}."
                )
        else:
            sheet = _named_sheet(book, name, options.sheet)
        cells = _cells(book, sheet, "string")
        text, numbers = cells.to_polars(), _cells(book, sheet, "float").to_polars()
        # Asked for floats, the reader converts text too. Asked for booleans, it does not.
        booleans = _cells(book, sheet, "boolean").to_polars() if may_be_ambiguous else numbers
        merged = _merged_spans(data, sheet)
    spans = [merged.get(column.absolute_index, []) for column in cells.selected_columns]
    if len(book.sheet_names) > 1:
        name = f"sheet {sheet!r} of {name}"
    lines = numbered(1, text.height)
    if text.width:
        filled = text.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
        text, numbers, booleans = (frame.filter(filled) for frame in (text, numbers, booleans))
        lines = lines.filter(filled)
    text_with_errors = text
    text = text.select(pl.when(~pl.all().str.starts_with(_ERROR)).then(pl.all()))
    sample_lines = lines.head(header.SAMPLE_ROWS)
    rows: list[list[str]] = []
    for line, row in zip(
        sample_lines, text.head(len(sample_lines)).fill_null("").rows(), strict=True
    ):
        if rows and line - 1 not in sample_lines:
            rows.append([])  # `find_header` takes a gap below a row as a sign of a title
        rows.append(list(row))
    index = header.find_header(rows)
    if index is None:
        raise InputError(f"{name} is empty. A table needs a header and rows.")
    start = sum(map(bool, rows[: index + 1]))
    filled_columns = [
        position for position, column in enumerate(text) if column[start - 1 :].count()
    ]
    names = header.named([rows[index][position] for position in filled_columns])
    check_names(names, f"the header on row {lines[start - 1]} of {name}")
    text, numbers, booleans, lines = text[start:], numbers[start:], booleans[start:], lines[start:]
    columns, errors, mixed = {}, {}, MixedColumns(options.decimal)
    for column, position in zip(names, filled_columns, strict=True):
        column_text, floats = text.to_series(position), numbers.to_series(position)
        stored_as_text = booleans.to_series(position).is_null()
        if mark_is_ambiguous(column_text.filter(stored_as_text)):
            digits = column_text.zip_with(stored_as_text, _digits(column_text, floats))
            values = mixed.spell(column, digits, ~stored_as_text)
        else:
            values = _typed(column_text, floats)
        columns[column] = _filled_down(values, lines, spans[position])
        codes = (
            text_with_errors.to_series(position)[start:].filter(column_text.is_null()).drop_nulls()
        )
        if len(codes):
            errors[column] = codes.str.strip_prefix(_ERROR)

    def fetch(column: str) -> pl.Series:
        if (codes := errors.pop(column, None)) is not None:
            remarks.append(
                f"Column {column!r} of {name} has {counted(len(codes), 'error cell')} "
                f"({quoted(codes.unique(maintain_order=True))}), read as empty."
            )
            give_notices(remarks[-1:])
        return columns[column]

    source = InMemorySource(
        pl.DataFrame(columns).schema, fetch, lines, name, unsettled=mixed.unsettled
    )
    source.remarks = remarks
    source.totals_rows = header.find_totals(
        text.tail(header.SAMPLE_ROWS).fill_null("").reverse().iter_rows(),
        lambda position: [pl.DataFrame([text.to_series(position), lines])],
    )
    return source


def _cells(book: fastexcel.ExcelReader, sheet: str, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)


def _typed(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """A column in its cells' own type, or as text with every digit where they are of several."""
    numeric = (text.str.contains(_NUMBER_CELL) & numbers.is_not_null()).fill_null(False)
    whole = numbers == numbers.floor()
    if not text.count():
        return text
    if numeric.sum() == text.count():
        return numbers.cast(pl.Int64) if whole.all() else numbers
    if text.is_in(["true", "false"]).sum() == text.count():
        return text == "true"
    if text.str.contains(_DATE_CELL).all():
        times = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        if times.count() == text.count():
            if text.str.starts_with(_DAY_ZERO).all():
                return times.dt.time()
            return times.dt.date() if (times == times.dt.truncate("1d")).all() else times
    return disambiguated(_digits(text, numbers), numeric)


def _digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """The cells as text, in which numbers have every digit."""
    fraction = text.str.contains(_NUMBER_CELL) & (numbers != numbers.floor())
    rest = text.str.strip_prefix(_DAY_ZERO)
    return numbers.cast(pl.String).zip_with(fraction.fill_null(False), rest)


def _with_errors_marked(data: bytes) -> tuple[bytes, bool]:
    """The workbook with its error cells as marked text, and whether any text may be like 1.234.

    The reader would blank the older errors in silence, and fail on newer ones such as #SPILL!.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    may_be_ambiguous = any(sign.search(part) for part in parts.values() for sign in _AMBIGUOUS_TEXT)
    if any(map(_ERROR_CELL.search, parts.values())):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, _ERROR_CELL.sub(rb' t="str"\1' + _ERROR.encode(), part))
        data = packed.getvalue()
    return data, may_be_ambiguous


def _named_sheet(book: fastexcel.ExcelReader, name: str, wanted: str) -> str:
    sheets = book.sheet_names
    alike = [sheet for sheet in sheets if sheet.strip().lower() == str(wanted).strip().lower()]
    if not alike:
        raise InputError(
            f"There is no sheet {wanted!r} in {name}. Its sheets are {quoted(sheets)}."
        )
    return wanted if wanted in alike else alike[0]


def _only_table(book: fastexcel.ExcelReader, name: str, flag: str) -> str:
    """The one sheet, leaving aside those that are empty or hold only words."""
    sheets = book.sheet_names
    if len(sheets) > 1:
        tables = (sheet for sheet in sheets if _holds_numbers(book, sheet))
        sheets = list(islice(tables, 2))
    if len(sheets) != 1:
        raise InputError(f"{name} has the sheets {quoted(book.sheet_names)}. Name one with {flag}.")
    return sheets[0]


def _holds_numbers(book: fastexcel.ExcelReader, sheet: str) -> bool:
    cells = (
        column.drop_nulls().head(header.SAMPLE_ROWS)
        for column in _cells(book, sheet, "string").to_polars()
    )
    return any(sum(map(header.is_value, column)) > 1 for column in cells)


def _check_size(size: int, name: str) -> None:
    if size > limits.MAX_UNPACKED_WORKBOOK_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of "
            f"{limits.MAX_UNPACKED_WORKBOOK_BYTES >> 20:,} MiB. Save the sheet as CSV."
        )


def _check_archive(data: bytes, name: str) -> None:
    """The reader lays a sheet out in full, so one stray far cell could take all the memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), name)
        if _main_part(archive) is None:
            raise InputError(
                f"{name} is a zip archive, but not an xlsx workbook. Unpack it, or save the "
                "table as CSV, Parquet or xlsx."
            )
        for member in archive.infolist():
            width = height = 0
            with archive.open(member) as file:
                while chunk := file.read(2**22):
                    if cells := _FILLED_CELL.findall(chunk):
                        letters, rows = (set(side) for side in zip(*cells, strict=True))
                        width = max(width, *map(_column_number, letters))
                        height = max(height, *map(int, rows))
                    if width * height > limits.MAX_SHEET_CELLS:
                        raise InputError(
                            f"A sheet of {name} spans {height:,} rows and {width:,} columns, more "
                            f"than the limit of {limits.MAX_SHEET_CELLS:,} cells. Clear any stray "
                            "cells far from the table, or save it as CSV."
                        )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _main_part(archive: zipfile.ZipFile) -> str | None:
    """The name of the part that lists the sheets, if the archive is a workbook."""
    names = archive.namelist()
    links = _links(archive, "") if "_rels/.rels" in names else []
    mains = [part for link, part in links if link.get("Type", "").endswith("/officeDocument")]
    main = mains[0] if mains else "xl/workbook.xml"
    if main in names and main.endswith(".xml"):
        return main if ElementTree.fromstring(archive.read(main)).tag.endswith("workbook") else None
    return None


def _links(archive: zipfile.ZipFile, part: str) -> list[tuple[ElementTree.Element, str]]:
    """Each link from a part, with the name of the part that it leads to."""
    folder, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    return [
        (link, posixpath.normpath(posixpath.join("/", folder, link.get("Target", ""))).lstrip("/"))
        for link in links
    ]


def _merged_spans(data: bytes, sheet: str) -> dict[int, _Spans]:
    """The merged ranges, which fastexcel reads as empty, by their first column from 0."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        main = _main_part(archive) or ""
        book = ElementTree.fromstring(archive.read(main))
        entry = {element.get("name"): element for element in book.iterfind(".//{*}sheet")}[sheet]
        wanted = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
        cells = archive.read({link.get("Id"): part for link, part in _links(archive, main)}[wanted])
    spans = defaultdict(list)
    for letters, first, last in _MERGED_RANGE.findall(cells):
        spans[_column_number(letters) - 1].append((int(first), int(last)))
    return spans


def _filled_down(values: pl.Series, lines: pl.Series, spans: _Spans) -> pl.Series:
    """Each row of a span gets the value of its first, if that is among the `lines`."""
    if not spans or values.is_empty():
        return values
    rows = lines.to_numpy()
    firsts, lasts = np.array([(0, 0), *sorted(spans)]).T
    span = np.searchsorted(firsts, rows, side="right") - 1
    tops = np.searchsorted(rows, firsts[span])
    merged = (rows <= lasts[span]) & (rows[tops] == firsts[span])
    return values.gather(np.where(merged, tops, np.arange(len(rows))))
