"""A file's bytes, wherever they are, and their conversion to UTF-8.

UTF-8, and text with a byte order mark, are read directly. For other text, chardet chooses among
UTF-16 and the common Windows and East Asian encodings, and a notice names its choice. With only a
word or two to go on, it can choose wrongly.
"""

import codecs
import gzip
import io
import os
import re
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol

from howsure.common import limits
from howsure.common.files import Scratch
from howsure.errors import HowsureWarning, InputError
from howsure.tables.source import ReadOptions, Source, reading

STANDARD_STREAM = "-"

# The columns that a partitioned folder keeps in its subfolders' names.
Constants = Mapping[str, str | None]

_CHUNK_BYTES = 2**20
_START_BYTES = 2**12
_HEAD_BYTES = 2**16
_NOT_TEXT = {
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
_BYTE_ORDER_MARKS = {
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# What spreadsheets save in. Given every encoding, the detector mistakes short labels for rare ones.
_ENCODINGS = [
    *("utf-8", "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5", "cp932", "cp949"),
]


class Content(Protocol):
    size: int

    def read(self, start: int, length: int) -> bytes: ...


class File:
    """A file or a pipe, unpacked if it is gzipped: all that a format is given to open.

    `earlier` is the table's file before this one, which it is likely to resemble.
    """

    def __init__(
        self,
        path: str,
        constants: Constants,
        options: ReadOptions,
        scratch: Scratch,
        earlier: Source | None = None,
    ) -> None:
        self.earlier = earlier
        self.name = "standard input" if path == STANDARD_STREAM else path
        self.constants, self.options, self._scratch = constants, options, scratch
        self.content = _content(path, self.name, scratch)
        if self.content.read(0, 2) == b"\x1f\x8b":
            self.content = _unpacked(self.content, self.name, scratch)
        # Where a library can open these very bytes, if anywhere.
        self.path = self.content.path if isinstance(self.content, _FileContent) else None
        self.start = self.content.read(0, _START_BYTES)

    def read(self) -> bytes:
        return self.content.read(0, self.content.size)

    def close(self) -> None:
        """Let go of the bytes that were kept at hand for opening it."""
        if isinstance(self.content, _FileContent):
            self.content.head = b""

    @cached_property
    def text(self) -> Content:
        """The content as valid UTF-8."""
        for magic, form in _NOT_TEXT.items():
            if self.start.startswith(magic):
                raise InputError(f"{self.name} is {form}. Save the table as CSV, Parquet or xlsx.")
        return _as_utf8(self.content, self.name, self.options, self._scratch)

    @cached_property
    def opening(self) -> bytes:
        """The start of the text, from its first visible character."""
        return self.text.read(0, _START_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()


class _FileContent:
    """A file as long as it was when opened: rows that a logger adds later are never read."""

    def __init__(self, path: str, name: str) -> None:
        self.path, self._name = os.path.abspath(path), name
        self.size = os.path.getsize(path)
        self.head = b""
        self.head = self.read(0, _HEAD_BYTES)

    def read(self, start: int, length: int) -> bytes:
        length = max(0, min(length, self.size - start))
        if start + length <= len(self.head):
            return self.head[start : start + length]
        with reading(self._name, "a table"), open(self.path, "rb") as file:
            file.seek(start)
            data = file.read(length)
        if len(data) < length:
            raise InputError(f"{self._name} changed while it was being read. Work on a copy.")
        return data


class _Copy:
    """A run of bytes in a scratch file, which all the files of a table share, one after another."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._start, self.size = scratch, scratch.size, 0

    def append(self, data: bytes) -> None:
        self._scratch.append(data)
        self.size += len(data)

    def read(self, start: int, length: int) -> bytes:
        return self._scratch.read(self._start + start, max(0, min(length, self.size - start)))


class _Stream(io.RawIOBase):
    def __init__(self, content: Content, start: int) -> None:
        self._content, self._position = content, start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._content.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _stream(content: Content, start: int = 0) -> io.BufferedReader:
    return io.BufferedReader(_Stream(content, start), 2**16)


def lines(content: Content, name: str, start: int = 0) -> Iterator[str]:
    """The lines of UTF-8 content, each with its own line end."""
    text = io.TextIOWrapper(_stream(content, start), encoding="utf-8", newline="")
    while line := text.readline(limits.MAX_LINE_BYTES + 1):
        if len(line) > limits.MAX_LINE_BYTES:
            raise InputError(
                f"A line of {name} is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB. "
                "A table has one line for each row."
            )
        yield line


def _content(path: str, name: str, scratch: Scratch) -> Content:
    with reading(name, "a table"):
        if path == STANDARD_STREAM:
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to standard input. Give a file's name.")
            return _copied(sys.stdin.buffer, scratch)
        if os.path.isfile(path):
            return _FileContent(path, name)
        if not Path(path).is_fifo() and not os.path.samefile(path, "/dev/stdin"):
            raise InputError(f"{name} is not a file. Give a file's name.")
        with open(path, "rb") as pipe:
            return _copied(pipe, scratch)


def _copied(file: IO[bytes] | gzip.GzipFile, scratch: Scratch) -> Content:
    """Keep what can be read only once."""
    copy = _Copy(scratch)
    while chunk := file.read(_CHUNK_BYTES):
        copy.append(chunk)
    return copy


def _unpacked(content: Content, name: str, scratch: Scratch) -> Content:
    with reading(name, "gzip", EOFError, zlib.error), gzip.open(_stream(content)) as file:
        return _copied(file, scratch)


def _as_utf8(content: Content, name: str, options: ReadOptions, scratch: Scratch) -> Content:
    """The same text as valid UTF-8, copied only if it is in another encoding."""
    encoding = options.encoding
    if not (encoding and options.encoding_overrides_unicode):
        encoding = _encoding(content, name, stated=encoding)
    if encoding is None:
        return content
    decoder = codecs.getincrementaldecoder(encoding)()
    converted = None if codecs.lookup(encoding).name == "utf-8" else _Copy(scratch)
    line = 1
    try:
        for chunk in _chunks(content):
            text = decoder.decode(chunk)
            line += text.count("\n")
            if converted is not None:
                converted.append(text.encode())
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].count(b"\n")
        raise InputError(
            f"Line {line} of {name} is not {encoding} text. Name the encoding with --encoding."
        ) from error
    return converted or content


def _chunks(content: Content) -> Iterator[bytes]:
    return (content.read(start, _CHUNK_BYTES) for start in range(0, content.size, _CHUNK_BYTES))


def _encoding(content: Content, name: str, stated: str | None) -> str | None:
    """None for plain ASCII, which says nothing about the encoding however long it goes on."""
    for encoding, marks in _BYTE_ORDER_MARKS.items():
        if content.read(0, 4).startswith(marks):
            return encoding
    for start in range(0, content.size, _CHUNK_BYTES):
        if not (sample := content.read(start, _CHUNK_BYTES)).isascii() or b"\0" in sample:
            break
    else:
        return None
    if b"\0" not in sample:
        sample += _stream(content, start + len(sample)).readline(_CHUNK_BYTES)
        with suppress(UnicodeDecodeError):  # text in another encoding is hardly ever valid UTF-8
            sample.decode()
            return "utf-8"
        # The detector expects prose, so it is given each word once, and no numbers.
        words = dict.fromkeys(re.findall(rb"[@-\xff]+", sample))
        sample = b" ".join(word for word in words if not word.isascii())
    if stated:
        return stated
    import chardet

    detected = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if detected is None:
        raise InputError(
            f"{name} is not a table in a known form. Save it as CSV, Parquet or xlsx; "
            "if it is text, name its encoding with --encoding."
        )
    if not detected.startswith("utf"):
        warnings.warn(
            f"{name} is not Unicode, and was read as {detected}. If its words come out wrong, "
            "name the encoding with --encoding.",
            HowsureWarning,
            stacklevel=2,
        )
    return detected
