"""From the paths that a user gives to opened files. A file's form is told by its first bytes."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from howsure.errors import InputError
from howsure.files import Scratch
from howsure.tables.formats import columnar
from howsure.tables.formats.content import Content, FileContent, as_utf8, copied, unpacked
from howsure.tables.formats.delimited import Delimited
from howsure.tables.formats.folders import Constants, files_of
from howsure.tables.options import ReadOptions
from howsure.tables.source import Source, reading

STANDARD_STREAM = "-"

_COLUMNAR = {
    b"PAR1": (columnar.scan_parquet, "Parquet"),
    b"ARROW1": (columnar.scan_arrow, "Arrow"),
    b"\xff\xff\xff\xff": (columnar.scan_arrow_stream, "Arrow"),
}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\xfd7zXZ": "packed with xz",
    b"BZh91AY": "packed with bzip2",
    b"\x93NUMPY": "a NumPy array",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"%PDF-": "a PDF",
    b"SQLite format": "a database",
}
# A remark above the records is matched too, so that it is refused as bad JSON and not as bad CSV.
_JSON = re.compile(rb'(?:(?:#|//|```).*\n\s*)*(?:\{\s*"|\[\s*[]\[{])')


def expand(paths: Sequence[str]) -> dict[str, Constants]:
    """Each file that the paths stand for, with the columns that its folders' names give it."""
    files: dict[str, Constants] = {}
    seen = set()
    for path in paths:
        for file, constants in _files_of(path).items():
            if (real := os.path.realpath(file)) in seen:
                raise InputError(f"{file} is given twice, which would count its rows twice.")
            seen.add(real)
            files[file] = constants
    return files


def open_file(path: str, constants: Constants, options: ReadOptions, scratch: Scratch) -> Source:
    name = "standard input" if path == STANDARD_STREAM else path
    content = _content(path, name, scratch)
    if content.read(0, 2) == b"\x1f\x8b":
        content = unpacked(content, name, scratch)
    start = content.read(0, 16)
    for magic, (scan, form) in _COLUMNAR.items():
        if start.startswith(magic) and b"\0" in content.read(0, 2**12):
            in_place = isinstance(content, FileContent) and scan is not columnar.scan_arrow_stream
            source = os.path.abspath(path) if in_place else content.read(0, content.size)
            return columnar.Columnar(scan, source, name, form, constants)
    if start.startswith(b"PK\x03\x04"):
        from howsure.tables.formats.workbook import open_workbook

        return open_workbook(content, name, options)
    for magic, form in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{name} is {form}. Save the table as CSV, Parquet or xlsx.")
    text = as_utf8(content, name, options.encoding, scratch)
    opening = text.read(0, 2**12).removeprefix(b"\xef\xbb\xbf").lstrip()
    if _JSON.match(opening):
        from howsure.tables.formats.json import open_records

        return open_records(text, name, array=opening.startswith(b"["))
    return Delimited(text, name, options.separator_mark)


def _content(path: str, name: str, scratch: Scratch) -> Content:
    with reading(name, "a table"):
        if path == STANDARD_STREAM:
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to standard input. Give a file's name.")
            return copied(sys.stdin.buffer, scratch)
        if os.path.isfile(path):
            return FileContent(path, name)
        if not Path(path).is_fifo() and not os.path.samefile(path, "/dev/stdin"):
            raise InputError(f"{name} is not a file. Give a file's name.")
        with open(path, "rb") as pipe:
            return copied(pipe, scratch)


def _files_of(path: str) -> dict[str, Constants]:
    if "\0" in path:
        raise InputError(f"There is no file {path!r}. Check the name.")
    if not os.path.exists(path):
        path = os.path.expanduser(path)
    # A name that exists is that file, whatever glob characters it holds.
    if path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isdir(path)):
        return {path: {}}
    return files_of(path)
