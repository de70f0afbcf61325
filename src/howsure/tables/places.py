"""Row numbers that remember their file and line, and the words that point a user to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

# A row number is (file << FILE_SHIFT) + line. In a Dask frame, whose partitions have unknown
# lengths, it is (partition << PARTITION_SHIFT) + position.
FILE_SHIFT = 44
PARTITION_SHIFT = 28


@dataclass(frozen=True)
class Locator:
    """Turns row numbers into words.

    >>> Locator((("line", "a.csv"),))([3, 7, 9])
    'lines 3, 7 and 9 of a.csv'
    """

    files: tuple[tuple[str, str], ...]  # what a row is called there, and the file's name
    partitioned: bool = False

    def __call__(self, row_ids: Sequence[int]) -> str:
        shift = PARTITION_SHIFT if self.partitioned else FILE_SHIFT
        phrases = []
        for index, rows in groupby(sorted(set(map(int, row_ids))), lambda row: row >> shift):
            unit, name = ("row", f"partition {index}") if self.partitioned else self.files[index]
            numbers = [str(row - (index << shift)) for row in rows]
            phrase = f"{unit}{'s' if len(numbers) > 1 else ''} {listed(numbers)}"
            phrases.append(f"{phrase} of {name}" if name else phrase)
        return listed(phrases)


def listed(words: Sequence[str]) -> str:
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def quoted(values: Iterable[object], most: int = 12) -> str:
    """The user's values for a message: few, short, and with control characters escaped."""
    texts = [str(value) for value in values]
    shown = [repr(text if len(text) <= 60 else f"{text[:57]}...") for text in texts[:most]]
    return listed([*shown, f"{len(texts) - most:,} more"] if len(texts) > most else shown)


def first_line(error: BaseException) -> str:
    """A library's complaint, cut down to fit in one of ours."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
    return "".join(letter if letter.isprintable() else "?" for letter in line)
