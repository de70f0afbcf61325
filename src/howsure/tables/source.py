"""What a file or a frame offers to a `Table`, and the user's options for reading it."""

import io
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import ClassVar, Self

import numpy as np
import polars as pl

from howsure.common import limits
from howsure.common.text import first_line, quoted
from howsure.errors import InputError
from howsure.tables.batches import ROW, split
from howsure.tables.column import FILE_SHIFT
from howsure.tables.parsing.times import ORDERS

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|"}

Loader = Callable[[], pl.DataFrame]


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a command-line flag and a Python keyword of the same name."""

    sheet_flag: ClassVar[str] = "--sheet"
    encoding_overrides_unicode: ClassVar[bool] = True

    sheet: str | None = None
    reference_sheet: str | None = None
    truth_sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    separator: str | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal is point or comma, not {self.decimal!r}.")
        if self.dates not in (None, *ORDERS):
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

    def for_truth(self) -> "ReadOptions":
        """Another program may have written the truth, so there Unicode overrides --encoding."""
        return _TruthOptions(**asdict(self) | {"sheet": self.truth_sheet, "scheduler": None})


class _TruthOptions(ReadOptions):
    sheet_flag = "--truth-sheet"
    encoding_overrides_unicode = False


class _ReferenceOptions(ReadOptions):
    sheet_flag = "--reference-sheet"


class Source:
    """One file or frame: its columns as they are stored, and its rows in batches."""

    name: str = ""  # empty for a frame
    unit: str = "row"  # what messages call a row of it
    schema: Mapping[str, pl.DataType]
    on_disk: bool = False
    shareable: bool = False  # a Dask worker can load its rows
    all_text: bool = False  # the format has no types, so numbers too are held as text
    decimal_comma: bool = False  # its first rows write numbers as 0,5
    may_group_with_points: bool = False  # for all that its first rows show, 1.234 may be 1234
    separator: str | None = None
    # The numbers of the rows that sum up the others, as at the foot of a spreadsheet.
    totals_rows: frozenset[int] = frozenset()
    # Columns that mix stored numbers with text such as 1.234, whose decimal mark only --decimal
    # can tell. A column need not be listed before its loaders are made.
    unsettled: Set[str] = frozenset()
    remarks: Sequence[str] = ()  # on what the file holds and is not read; reports open with them

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def scan_group(self) -> Hashable:
        """Equal for the small files that `read_together` can read, and None for any other."""
        return None

    @property
    def may_hold_commas(self) -> bool:
        """False only if no cell has a comma, which spares the search for decimal commas."""
        return True

    def may_have_nulls(self, column: str) -> bool:
        """False only if the file shows, without being read, that the column has none."""
        return True

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        """One loader for each run of rows. It gives `columns`, in that order, and then ROW."""
        raise NotImplementedError

    def preloaded(self, columns: Sequence[str]) -> list[Loader]:
        """Read now, and cut as a frame would be, so that sums agree to the last bit."""
        loaded = [load() for load in self.loaders(columns)]
        return _slices(pl.concat(loaded, rechunk=True)) if loaded else []

    def read_together(self, group: Sequence[Self], columns: Sequence[str]) -> pl.DataFrame | None:
        """Every row of these files of one `scan_group`, or None to have each file read alone.

        It gives `columns`, in that order, and then ROW, in which the files count from 0.
        """
        return None


class InMemorySource(Source):
    """Columns that are in memory, or that `fetch` makes from something that is."""

    def __init__(
        self,
        schema: Mapping[str, pl.DataType],
        fetch: Callable[[str], pl.Series],
        row_numbers: pl.Series,
        name: str = "",
        unit: str = "row",
        unsettled: Set[str] = frozenset(),
    ) -> None:
        self.schema, self.name, self.unit, self.unsettled = schema, name, unit, unsettled
        self._fetch, self._row_numbers = fetch, row_numbers

    @property
    def rows(self) -> int:
        return len(self._row_numbers)

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        frame = pl.DataFrame(
            {name: self._fetch(name) for name in columns} | {ROW: self._row_numbers}
        )
        return _slices(frame)

    def preloaded(self, columns: Sequence[str]) -> list[Loader]:
        return self.loaders(columns)


def _slices(frame: pl.DataFrame) -> list[Loader]:
    return [batch.clone for batch in split(frame)]


def numbered(start: int, count: int) -> pl.Series:
    """The ROW column of `count` consecutive rows."""
    return pl.Series(ROW, np.arange(start, start + count, dtype=np.int64))


def numbered_by_file(starts: Sequence[int], counts: Sequence[int]) -> pl.Series:
    """The ROW column of several files, each with `counts` consecutive rows from its start."""
    first_rows = (np.arange(len(counts), dtype=np.int64) << FILE_SHIFT) + starts
    rows_before = np.cumsum(counts) - counts
    return pl.Series(ROW, np.repeat(first_rows - rows_before, counts) + np.arange(sum(counts)))


def check_width(count: int, place: str) -> None:
    if count > limits.MAX_COLUMNS:
        raise InputError(
            f"There are more than {limits.MAX_COLUMNS:,} columns in {place}, which is the limit. "
            "Keep only the columns that are needed."
        )


def check_names(names: Sequence[str], place: str) -> None:
    check_width(len(names), place)
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(
            f"More than one column is named {quoted(repeated)} in {place}. "
            "Give each column a name of its own."
        )
    if ROW in names:
        raise InputError(f"The column name {ROW!r} in {place} is reserved. Rename that column.")


@contextmanager
def reading(name: str, form: str, *errors: type[BaseException]) -> Iterator[None]:
    """Turn a library's failure on a damaged file into an InputError that names the file."""
    failures: tuple[type[BaseException], ...]
    failures = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException, *errors)
    try:
        yield
    except InputError:
        raise
    except failures as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise InputError(
            f"Cannot read {name} as {form}: {reason}. Check the file, or save it again."
        ) from error
