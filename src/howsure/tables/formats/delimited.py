"""CSV and its relatives, read as text in blocks that know their line numbers.

Polars reads the blocks that are plainly regular. It fills short rows with nulls and does not
count lines, so any other block goes to the `csv` module, which tells what each line held.

Blank rows, trailing separators and spaces around cells are skipped. These are refused by their
line: a row with too few or too many cells, an unclosed quote, a second header or a rule under the
first, and a footer such as "(600 rows affected)".
"""

import codecs
import csv
import io
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, pairwise
from typing import Self

import polars as pl

from howsure.common import limits
from howsure.common.text import quoted
from howsure.errors import InputError
from howsure.tables.batches import ROW
from howsure.tables.formats import header
from howsure.tables.formats.content import File, lines
from howsure.tables.parsing.numbers import marks_shown
from howsure.tables.source import (
    Loader,
    Source,
    check_names,
    check_width,
    numbered_by_file,
    reading,
)

BLOCK_BYTES = 4 * 2**20

# A comma comes last: of these it is the likeliest to stand in a file that it does not separate.
_SEPARATORS = "\t;|,"
_SAMPLE_BYTES = 2**18
# The attributes that a file can take from an earlier one with the same header.
_LAYOUT = (
    *("separator", "schema", "_separator", "_header_bytes", "_start", "_first_line"),
    *("_header", "_header_line", "_names", "_fields"),
)
_GROUPED_BY_POINTS = re.compile(rb"\.[0-9]{3}\.")  # shows a decimal comma without having one
# A ruled line below the header, as database clients print.
_RULED_LINE = re.compile(r"(?=.*(?:---|===))[-=+|:,;\s]+")


@dataclass(frozen=True)
class _TextChunk:
    start: int
    length: int
    first_line: int
    rows: int
    regular: bool  # each line is one row of the usual length, so Polars can read it
    commas: bool  # whether a cell may hold one


class _Records:
    """Rows from the `csv` module, with the line each starts on and the bytes used so far."""

    def __init__(
        self, source: Iterable[str], separator: str, first_line: int, strict: bool
    ) -> None:
        self._source, self._separator, self._strict = source, separator, strict
        self.next_line, self.bytes_read = first_line, 0
        self.line = first_line

    def _counted(self) -> Iterator[str]:
        mark = re.escape(self._separator)
        opened = '"(?:[^"]|"")*+'
        # A cell that runs on to the next line is matched too, so that nothing in it is.
        quoted_cell = re.compile(f'(^|{mark})(?: *({opened}") *(?={mark}|[\r\n]|$)|({opened}$))')
        for line in self._source:
            self.next_line += 1
            self.bytes_read += len(line.encode())
            # A quote opens a cell only as its first character, so `a, "b, c"` needs closing up.
            padded = (' "' in line or '" ' in line) and self._separator != " "
            if padded and self.next_line == self.line + 1:
                line = quoted_cell.sub(r"\1\2\3", line)
            yield line

    def __iter__(self) -> Iterator[list[str]]:
        for row in csv.reader(self._counted(), delimiter=self._separator, strict=self._strict):
            yield row
            self.line = self.next_line


class Delimited(Source):
    unit = "line"
    on_disk = True
    all_text = True

    def __init__(self, file: File) -> None:
        self.name, self._content = file.name, file.text
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
        if not (isinstance(file.earlier, Delimited) and self._reuse_layout(file.earlier)):
            self._find_layout(file.options.separator_mark)

    def _reuse_layout(self, earlier: "Delimited") -> bool:
        """Take the earlier file's layout, if this has the same header and only regular rows."""
        top = earlier._header_bytes
        if not top or self._content.size > BLOCK_BYTES or self._content.read(0, len(top)) != top:
            return False
        for name in _LAYOUT:
            setattr(self, name, getattr(earlier, name))
        data = self._bytes(self._start, BLOCK_BYTES)
        block = self._regular_block(data, self._start, self._first_line)
        if block is None or _RULED_LINE.fullmatch(data[: data.index(b"\n")].decode().strip()):
            return False
        self._blocks = [block]
        if block.commas or self._separator != "," or _GROUPED_BY_POINTS.search(data):
            sample = io.StringIO("".join(self._sample(0)[self._first_line - 1 :]))
            self._find_decimal_mark(csv.reader(sample, delimiter=self._separator))
        return True

    def _find_layout(self, separator: str | None) -> None:
        """Find the separator, the header and the columns from the first lines."""
        name, content = self.name, self._content
        start = 3 if content.read(0, 3) == codecs.BOM_UTF8 else 0
        sample = self._sample(start)
        with reading(name, "a table", csv.Error):
            self._separator = separator or _likeliest_separator(sample)
            records = _Records(sample, self._separator, 1, strict=False)
            sampled = [
                (row, records.line, records.next_line, records.bytes_read) for row in records
            ]
        rows = [row for row, *_ in sampled]
        index = header.find_header(rows)
        if index is None:
            raise InputError(f"{name} is empty. A table needs a header and rows.")
        names, line, self._first_line, bytes_read = sampled[index]
        self._start = start + bytes_read
        self.separator = self._separator
        # A header of numbers alone cannot be told from a row.
        self._header = None if all(map(header.is_value, names)) else names
        self._header_line = sample[line - 1].rstrip("\r\n").encode()
        below = "".join(sample[self._first_line - 1 : self._first_line]).strip()
        if _RULED_LINE.fullmatch(below):
            raise InputError(
                f"Line {self._first_line} of {name}, {quoted([below])}, is a rule and not a row. "
                "Remove it, and any count of rows at the end, or export the table as CSV."
            )
        self._find_columns(names, [row for row in rows[index + 1 :] if not header.is_blank(row)])
        check_names(self._names, f"the header on line {line} of {name}")
        self.schema = dict.fromkeys(self._names, pl.String())
        one_name_per_field = 1 < len(names) == len(self._names) == self._fields
        plain_header = line == 1 and one_name_per_field and names[-1].strip() and self._header
        # A later file that starts with these very bytes can take this layout.
        self._header_bytes = b""
        if plain_header and sample[0].endswith("\n"):
            self._header_bytes = content.read(0, self._start)

    def _sample(self, start: int) -> list[str]:
        sample: list[str] = []
        size = 0
        for line in lines(self._content, self.name, start):
            if len(line) > limits.MAX_COLUMNS:
                # Refused before parsing, which is slow. Half the marks may be decimal commas.
                marks = max(map(re.sub('"[^"]*"', "", line).count, _SEPARATORS))
                check_width(marks // 2, f"line {len(sample) + 1} of {self.name}")
            sample.append(line)
            size += len(line)
            enough = len(sample) >= header.SAMPLE_ROWS or (size > _SAMPLE_BYTES and len(sample) > 8)
            if (enough and line.strip()) or size > limits.MAX_LINE_BYTES or len(sample) > 10**5:
                break
        return sample

    def _find_columns(self, names: list[str], body: list[list[str]]) -> None:
        usual = header.usual_length(body)
        if self._separator != "," and usual == len(names) + 1 and _start_with_row_names(body):
            names = ["", *names]
        self._names = header.column_names(names, body)
        width = len(self._names)
        self._fields = max(usual, width)
        self._usual_lengths = {width, len(names), self._fields}
        # Where the last column can be empty, an extra separator may have shifted the cells.
        self._last_column_is_full = all(row[width - 1].strip() for row in body if len(row) >= width)
        self._find_decimal_mark(body)

    def _find_decimal_mark(self, body: Iterable[list[str]]) -> None:
        marks = marks_shown(chain.from_iterable(body))
        self.decimal_comma = marks == {"comma"}
        # Where points stand between thousands, commas are decimal marks and do not separate cells.
        self.may_group_with_points = self._separator != "," and marks != {"point"}

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self._blocks)

    @property
    def may_hold_commas(self) -> bool:
        return any(block.commas for block in self._blocks)

    @cached_property
    def totals_rows(self) -> frozenset[int]:  # type: ignore[override]
        start = max(self._start, self._content.size - _SAMPLE_BYTES)
        tail = self._content.read(start, _SAMPLE_BYTES).decode(errors="ignore")
        # The tail may start within a quoted cell, so it is not parsed: first cells are enough.
        upward = reversed(tail.replace('"', "").splitlines())
        return header.find_totals((line.split(self._separator) for line in upward), self._column)

    def _column(self, position: int) -> Iterator[pl.DataFrame]:
        if position < len(self._names):
            yield from (load() for load in self.loaders([self._names[position]]))

    @property
    def scan_group(self) -> Hashable:
        regular = all(block.regular for block in self._blocks if block.rows)
        one_block = self._blocks and self._blocks[0].rows == self.rows > 0
        return (self._separator, self._fields, *self._names) if regular and one_block else None

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        positions = self._positions(columns)
        return [partial(self._load, block, positions) for block in self._blocks if block.rows]

    def read_together(self, group: Sequence[Self], columns: Sequence[str]) -> pl.DataFrame | None:
        with suppress(InputError):  # then each is read alone, to name the one at fault
            return self._load_regular(
                [(file, file._blocks[0]) for file in group], self._positions(columns)
            )
        return None

    def _positions(self, columns: Sequence[str]) -> dict[str, int]:
        position = {name: position for position, name in enumerate(self._names)}
        return {name: position[name] for name in columns}

    def _bytes(self, start: int, length: int) -> bytes:
        """These bytes of the file. Its last line gets a line end, if it has none."""
        data = self._content.read(start, length)
        unended = data and start + len(data) == self._content.size and not data.endswith(b"\n")
        return data + b"\n" if unended else data

    @cached_property
    def _blocks(self) -> list[_TextChunk]:
        """Go through the file once, to check each row's length and to cut between rows."""
        blocks = []
        start, line = self._start, self._first_line
        while start < self._content.size:
            data = self._bytes(start, BLOCK_BYTES)
            whole_lines = data[: data.rfind(b"\n") + 1]
            # Blank lines at the end are left for the next block, which may well be the last.
            end = whole_lines.find(b"\n", len(whole_lines.rstrip(b"\r\n"))) + 1
            block = self._regular_block(data[:end], start, line)
            if block:
                line += block.rows
            else:
                records = self._records(lines(self._content, self.name, start), line)
                rows = sum(1 for _ in self._checked(records, stop_after=BLOCK_BYTES))
                block = _TextChunk(
                    start, records.bytes_read, line, rows, regular=False, commas=rows > 0
                )
                line = records.next_line
            blocks.append(block)
            start += block.length
        return blocks

    def _regular_block(self, data: bytes, start: int, line: int) -> _TextChunk | None:
        """The block, if each of its lines is one row of the usual length, and not a blank one."""
        mark = self._separator.encode()
        if not data or (b"\r" in data and data.count(b"\r") != data.count(b"\r\n")):
            return None
        if self._header and self._repeats_header(data):
            return None
        # Only the separators, line ends and quotes: it shows the shape of every row.
        outline = data.translate(None, _all_but(mark + b'\n"'))
        commas = b"," in data if mark != b"," else False
        if b'"' in outline:
            if not _quotes_are_plain(data, self._separator):
                return None
            bare = outline.replace(b'""', b"")
            outline = re.sub(rb'"[^"\n]*"', b"", bare)
            commas = commas or outline != bare
        rows = len(outline) // self._fields
        if outline != (mark * (self._fields - 1) + b"\n") * rows:
            return None
        trailing_separators = self._fields - len(self._names)
        if (
            trailing_separators
            and data.count(mark * trailing_separators + b"\n")
            + data.count(mark * trailing_separators + b"\r")
            != rows
        ):
            return None
        if re.search(b'\n[ \t\r"\xc2\xa0' + re.escape(mark) + b"]*+\n", b"\n" + data):
            return None
        return _TextChunk(start, len(data), line, rows, regular=True, commas=commas)

    def _repeats_header(self, data: bytes) -> bool:
        return data.startswith(self._header_line) or any(
            before + self._header_line in data for before in (b"\n", codecs.BOM_UTF8)
        )

    def _records(self, source: Iterable[str], line: int) -> _Records:
        return _Records(source, self._separator, line, strict=True)

    def _checked(self, records: _Records, stop_after: int) -> Iterator[list[str]]:
        """The rows that are not blank, each checked, until `stop_after` bytes are read."""
        width = len(self._names)
        try:
            for row in records:
                if not header.is_blank(row):
                    if len(row) != width:
                        self._check_length(row, records.line)
                    if self._header and row[-1] == self._header[-1]:
                        self._check_not_header(row, self._header, records.line)
                    yield row
                if records.bytes_read >= stop_after:
                    return
        except csv.Error as error:
            raise InputError(
                f"A quote on line {records.line} of {self.name} is not closed at the end of its "
                'cell. Close it, and write a quote inside a quoted cell as "".'
            ) from error

    def _check_not_header(self, row: list[str], names: list[str], line: int) -> None:
        if row[1:] == names[1:] and row[0].lstrip("\ufeff").strip('"') == names[0]:
            raise InputError(
                f"Line {line} of {self.name}, {quoted([self._separator.join(names)])}, repeats "
                "the header. Remove it, or give the files that were joined as separate paths."
            )

    def _check_length(self, row: list[str], line: int) -> None:
        width = len(self._names)
        padded = len(row) > width and header.is_blank(row[width:])
        if padded and (len(row) in self._usual_lengths or self._last_column_is_full):
            return
        if len(row) == 1:
            raise InputError(
                f"The header has {width} columns, but line {line} of {self.name} has 1 cell, "
                f"{quoted(row)}. Remove the line if it is a note or a footer; if it is a row, "
                f"give it one cell for each column, with {self._separator!r} between them."
            )
        raise InputError(
            f"The header has {width} columns, but line {line} of {self.name} has {len(row)} "
            "cells. Give each row one cell for each column, and put quotes "
            f"around a cell that holds {self._separator!r}; if that is not the separator, name "
            "it with --separator."
        )

    def _load_regular(
        self, blocks: Sequence[tuple["Delimited", _TextChunk]], positions: dict[str, int]
    ) -> pl.DataFrame:
        """One block from each of some files of this `scan_group`."""
        # The leading row keeps Polars from taking the first bytes for a compressed file's.
        dummy_row = self._separator.join(["x"] * self._fields).encode() + b"\n"
        wanted = sorted(positions.values())
        with reading(self.name, "a table"):
            pieces = [file._bytes(block.start, block.length) for file, block in blocks]
            frame = pl.read_csv(
                b"".join([dummy_row, *pieces]),
                has_header=False,
                separator=self._separator,
                infer_schema=False,
                columns=wanted,
            ).slice(1)
            loaded = dict(zip(wanted, frame, strict=True))
            columns = {name: loaded[position] for name, position in positions.items()}
            first_lines = [block.first_line for _, block in blocks]
            rows = numbered_by_file(first_lines, [block.rows for _, block in blocks])
            return pl.DataFrame(columns | {ROW: rows})

    def _load(self, block: _TextChunk, positions: dict[str, int]) -> pl.DataFrame:
        if block.regular:
            return self._load_regular([(self, block)], positions)
        records = self._records(lines(self._content, self.name, block.start), block.first_line)
        rows = [(records.line, row) for row in self._checked(records, stop_after=block.length)]
        columns = {
            name: pl.Series([row[position] or None for _, row in rows], dtype=pl.String)
            for name, position in positions.items()
        }
        return pl.DataFrame(columns | {ROW: pl.Series([line for line, _ in rows], dtype=pl.Int64)})


@cache
def _all_but(kept: bytes) -> bytes:
    return bytes(set(range(256)) - set(kept))


def _quotes_are_plain(data: bytes, separator: str) -> bool:
    """Whether every quote opens a cell, closes one on the same line, or is doubled inside one."""
    mark = f"\\x{ord(separator):02x}"
    cell = f'(?:"(?:[^"\\n]|"")*"|[^"\\n{mark}]*)'
    return bool(pl.Series([data.decode()]).str.contains(f"^(?:{cell}(?:{mark}|\\r?\\n))*$").item())


def _likeliest_separator(sample: list[str]) -> str:
    """The one that cuts the most lines, the header among them, to the same length."""

    def agreeing_rows(separator: str) -> int:
        if not any(separator in line for line in sample):
            return 0
        rows = list(_Records(sample, separator, 1, strict=False))
        index = header.find_header(rows)
        if index is None or len(rows[index]) < 2:
            return 0
        titled = not all(map(header.is_blank, rows[:index]))
        if titled and separator == "," and all(map(header.is_value, rows[index])):
            return 0  # one column of decimal commas
        length = header.usual_length(rows[index + 1 :])
        body = sum(len(row) == length for row in rows[index + 1 :]) if length > 1 else 0
        # A header made of values is a data row that this separator cut in the wrong places.
        header_has_names = not any(map(header.is_value, rows[index]))
        header_fits_body = len(rows[index]) == length
        return 1 + body + int(header_fits_body) + int(header_has_names)

    return max(_SEPARATORS, key=agreeing_rows)


def _start_with_row_names(body: list[list[str]]) -> bool:
    """R's `write.table` numbers the rows and gives that column no place in the header."""
    firsts = [row[0] for row in body]
    numbers = all(cell.isascii() and cell.isdigit() and len(cell) < 19 for cell in firsts)
    rising = numbers and all(int(a) < int(b) for a, b in pairwise(firsts))
    return rising and len(body) > 1 and any(row[-1].strip() for row in body)
