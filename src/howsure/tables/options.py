"""The settings that settle what a file leaves open."""

import io
from dataclasses import asdict, dataclass
from typing import ClassVar

from howsure.errors import InputError

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a command-line flag and a Python keyword of the same name."""

    sheet_flag: ClassVar[str] = "--sheet"

    sheet: str | None = None
    reference_sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    separator: str | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal is point or comma, not {self.decimal!r}.")
        if self.dates not in (None, "day-first", "month-first", "year-first"):
            raise InputError(
                f"--dates is day-first, month-first or year-first, not {self.dates!r}."
            )
        mark = self.separator_mark
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(
                "--separator is comma, semicolon, tab, bar or one ASCII character, "
                f"not {self.separator!r}."
            )
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding=self.encoding)
            except (LookupError, ValueError):
                raise InputError(
                    f"--encoding {self.encoding!r} is not known. Try utf-8, utf-16 or cp1252."
                ) from None

    @property
    def separator_mark(self) -> str | None:
        return _SEPARATOR_NAMES.get(self.separator or "", self.separator)

    def for_reference(self) -> "ReadOptions":
        """A reference is read as its table is, but from a sheet of its own."""
        return _ReferenceOptions(**asdict(self) | {"sheet": self.reference_sheet})


class _ReferenceOptions(ReadOptions):
    sheet_flag = "--reference-sheet"
