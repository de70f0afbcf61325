"""What every file format and frame offers to a `Table`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import polars as pl

from howsure import limits
from howsure.errors import InputError
from howsure.tables.batches import ROW, batch_rows
from howsure.text import first_line, quoted

Loader = Callable[[], pl.DataFrame]


class Source:
    """One file or frame: its columns as they are stored, and its rows in pieces."""

    name: str = ""  # empty for a frame
    unit: str = "row"
    schema: Mapping[str, pl.DataType]
    on_disk: bool = False
    shareable: bool = False  # a Dask worker can load its rows
    all_text: bool = False  # the format has no types, so numbers too are held as text
    decimal_comma: bool = False  # its first rows write numbers as 0,5
    may_group_with_points: bool = False  # its form and first rows leave open that 1.234 is 1234
    separator: str | None = None
    # Columns with text such as 1.234, about whose mark their true numbers say nothing.
    unsettled: frozenset[str] = frozenset()

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def may_hold_commas(self) -> bool:
        return True

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        """One loader for each run of rows. It gives `columns`, in that order, and then ROW."""
        raise NotImplementedError

    def held(self, columns: Sequence[str]) -> list[Loader]:
        """Read now, and cut as a frame would be, so that sums agree to the last bit."""
        loaded = [load() for load in self.loaders(columns)]
        return _slices(pl.concat(loaded, rechunk=True)) if loaded else []

    @property
    def totals_rows(self) -> frozenset[int]:
        """The numbers of the rows that sum up the others, as at the foot of a spreadsheet."""
        return frozenset()


class Held(Source):
    """Columns that are in memory, or that `fetch` makes from something that is."""

    def __init__(
        self,
        schema: Mapping[str, pl.DataType],
        fetch: Callable[[str], pl.Series],
        numbers: pl.Series,
        name: str = "",
        unit: str = "row",
    ) -> None:
        self.schema, self.name, self.unit = schema, name, unit
        self._fetch, self._numbers = fetch, numbers

    @property
    def rows(self) -> int:
        return len(self._numbers)

    def loaders(self, columns: Sequence[str]) -> list[Loader]:
        frame = pl.DataFrame({name: self._fetch(name) for name in columns} | {ROW: self._numbers})
        return _slices(frame)

    def held(self, columns: Sequence[str]) -> list[Loader]:
        return self.loaders(columns)


def _slices(frame: pl.DataFrame) -> list[Loader]:
    step = batch_rows(frame.width - 1)
    return [partial(frame.slice, start, step) for start in range(0, frame.height, step)]


def numbered(start: int, count: int) -> pl.Series:
    return pl.Series(ROW, np.arange(start, start + count, dtype=np.int64))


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
    """Turn a library's failure on a damaged file into a refusal."""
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
