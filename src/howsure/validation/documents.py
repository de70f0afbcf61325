"""Strict, versioned JSON for everything that howsure saves. Loading runs no code.

This module imports pydantic, so import it only where a file is saved or loaded.
"""

import math
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import fields
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import core_schema, from_json

from howsure.common import files, limits
from howsure.errors import InputError
from howsure.maths.conformal import Thresholds, kept_ranks
from howsure.maths.residuals.copula import Dependence
from howsure.maths.residuals.residual_map import ResidualMap
from howsure.maths.types import Floats

_LONGEST_RUN = 100  # of equal thresholds; it bounds the memory that a damaged file can ask for


class Record(BaseModel):
    """A part of a saved file: no coercion, no unknown fields, no NaN."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


class SavedFile(Record):
    """A whole file. A subclass gives both fields a default: what it is, and its newest format."""

    howsure: str
    format: int = Field(ge=1)


Saved = TypeVar("Saved", bound=SavedFile)


def _read_infinity(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        raise ValueError('should be a number, "inf" or "-inf"')
    return float(value) if isinstance(value, str) and value in ("inf", "-inf") else value


def _write_infinity(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)


# A float that may be infinite, saved as "inf" or "-inf". A plain `float` field must be finite.
Number = Annotated[
    float,
    Field(allow_inf_nan=True),
    BeforeValidator(_read_infinity),
    PlainSerializer(_write_infinity, when_used="json"),
]


def later(default: Any) -> Any:
    """A field that a later format added. It is left out where unused, for older versions' sake."""
    return Field(default=default, exclude_if=lambda value: value == default)


def saved_as(plain: type, record: type[Record]) -> GetPydanticSchema:
    """Annotate a field that holds the dataclass `plain`, to be checked and saved as `record`.

    The two have the same fields, with arrays in `plain` where `record` has lists.
    """
    names = [field.name for field in fields(plain)]

    def to_record(value: Any) -> Any:
        if not isinstance(value, plain):
            return value
        return record(**{name: np.asarray(getattr(value, name)).tolist() for name in names})

    def to_plain(saved: Record) -> Any:
        return plain(
            **{name: np.array(value) if isinstance(value, list) else value for name, value in saved}
        )

    def schema(_: Any, handler: Any) -> core_schema.CoreSchema:
        checked = core_schema.no_info_before_validator_function(
            to_record, handler.generate_schema(record)
        )
        return core_schema.no_info_after_validator_function(
            to_plain,
            checked,
            serialization=core_schema.plain_serializer_function_ser_schema(
                to_record, return_schema=handler.generate_schema(record)
            ),
        )

    return GetPydanticSchema(schema)


class _ThresholdsRecord(Record):
    """The conformity scores of `n` cases, in rising order.

    A level's threshold is the score of rank ⌈(n + 1) × level⌉, and is infinite if that is over n.
    Past 10,000 cases, only the scores at `kept_ranks(n)` are held, and other levels round outward.
    """

    n: float = Field(ge=0, le=2**53)
    scores: list[Number]

    @property
    def _count(self) -> int:
        return len(self.scores)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self._count != len(kept_ranks(self.n)):
            raise ValueError(f"should have {len(kept_ranks(self.n))} scores for its n")
        _require_rising(np.array(self.scores), "scores")
        return self


class ThresholdRunsRecord(_ThresholdsRecord):
    """With `repeats`, each score stands for that many ranks in a row. Format 3 added them."""

    repeats: list[Annotated[int, Field(ge=1, le=_LONGEST_RUN)]] = later([])

    @classmethod
    def of(cls, table: Thresholds, in_runs: bool) -> Self:
        """`in_runs` allows repeats. They are used where they halve the number of scores."""
        scores = table.scores
        starts_run = np.arange(len(scores)) % _LONGEST_RUN == 0
        starts_run[1:] |= scores[1:].view(np.int64) != scores[:-1].view(np.int64)  # −0 is not 0
        starts = np.flatnonzero(starts_run)
        if not in_runs or 2 * len(starts) > len(scores):
            return cls(n=float(table.n), scores=scores.tolist())
        repeats = np.diff(starts, append=len(scores))
        return cls(n=float(table.n), scores=scores[starts].tolist(), repeats=repeats.tolist())

    def table(self) -> Thresholds:
        return Thresholds(self.n, np.repeat(self.scores, self.repeats or 1))

    @property
    def _count(self) -> int:
        if self.repeats and len(self.repeats) != len(self.scores):
            raise ValueError("should have as many repeats as scores")
        return sum(self.repeats) or len(self.scores)


class _ResidualMapRecord(Record):
    """The fields of a `ResidualMap`."""

    scale: float = Field(ge=0)
    knots: list[float] = Field(min_length=2)
    reach: float = Field(ge=0.1, le=40)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_rising(np.array(self.knots), "knots")
        return self


class _DependenceRecord(Record):
    """The `ranks` of each output's residuals, from 0, shaped (rows, outputs): their copula."""

    ranks: list[Annotated[list[int], Field(min_length=1)]] = Field(min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        every_rank = list(range(len(self.ranks)))
        if len({len(row) for row in self.ranks}) > 1 or any(
            sorted(column) != every_rank for column in zip(*self.ranks, strict=True)
        ):
            raise ValueError("should hold each rank once in every column")
        return self


# Field types: in a model they hold the plain objects of `howsure.maths` themselves.
SavedThresholds = Annotated[Thresholds, saved_as(Thresholds, _ThresholdsRecord)]
SavedResidualMap = Annotated[ResidualMap, saved_as(ResidualMap, _ResidualMapRecord)]
SavedDependence = Annotated[Dependence, saved_as(Dependence, _DependenceRecord)]


def crc32(pieces: Iterable[Any]) -> int:
    """The checksum of a saved file, in which a changed digit would otherwise go unnoticed.

    It is the CRC-32 of the pieces in order: text as UTF-8, and numbers as little-endian float64.
    """
    checksum = 0
    for piece in pieces:
        if isinstance(piece, str):
            content = piece.encode()
        else:
            # Adding 0 turns −0 into 0, which some JSON tools do as well.
            content = (np.ravel(piece) + 0.0).astype("<f8").tobytes()
        checksum = zlib.crc32(content, checksum)
    return checksum


def save_document(path: files.PathLike, model: SavedFile) -> None:
    """Write the file whole or not at all, and only if it could be loaded again."""
    text = model.model_dump_json() + "\n"
    if len(text.encode()) > limits.MAX_REPAIR_BYTES:
        raise InputError(
            f"Cannot save {os.fspath(path)}: it would be over {_size_limit()}, too large to "
            "load again. Fit fewer groups or outputs at a time."
        )
    files.write_text(path, text)


def load_document(path: files.PathLike, model: type[Saved], what: str) -> Saved:
    """Read a file of the model's kind. `what` names that kind in errors, as in "repair"."""
    name = os.fspath(path)
    content = _read(name, what)
    _check_header(content, model, name, what)
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        field = ".".join(map(str, fault["loc"]))
        where = f", at {field[:80]!r}" if field else ""
        detail = fault["msg"].removeprefix("Value error, ")
        raise InputError(
            f"{name} is a damaged {what}{where}: "
            f"{_printable(detail)}. Restore the file, or fit and save it again."
        ) from None


def holds(path: files.PathLike, marker: str) -> bool:
    """Whether a file says that it is of this kind. A pipe is left unread, for its loader."""
    if not os.path.isfile(path):
        return False
    kind = re.escape(marker.encode())
    return re.search(rb'"howsure"\s*:\s*"%b"' % kind, _read(os.fspath(path), "repair")) is not None


def _read(name: str, what: str) -> bytes:
    try:
        with open(name, "rb") as file:
            content = file.read(limits.MAX_REPAIR_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read {name}: {error.strerror or error}. Give the path of a saved {what}."
        ) from error
    if len(content) > limits.MAX_REPAIR_BYTES:
        raise InputError(f"{name} is over {_size_limit()}, so it is not a saved {what}.")
    return content.removeprefix(b"\xef\xbb\xbf")  # some editors add a byte order mark


def _check_header(content: bytes, model: type[SavedFile], name: str, what: str) -> None:
    try:
        data = from_json(content, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(
            f"{name} is not a saved {what}, or was cut short: it is not valid JSON ({error}). "
            "Check the path, or fit and save it again."
        ) from None
    marker = data.get("howsure") if isinstance(data, dict) else None
    if not isinstance(marker, str):
        raise InputError(f"{name} is JSON, but not a {what} that howsure saved. Check the path.")
    if marker != model.model_fields["howsure"].default:
        raise InputError(
            f"{name} holds a saved {marker[:40]!r}, not a {what}. Load it with what saved it."
        )
    version, newest = data.get("format"), model.model_fields["format"].default
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is a damaged {what}: it has no format number. Save it again.")
    if version > newest:
        raise InputError(
            f"{name} has format {version}, from a newer howsure; this one reads up to format "
            f"{newest}. Upgrade from a newer clone, with: pip install --upgrade ."
        )


def _require_rising(values: Floats, name: str) -> None:
    if np.any(values[1:] < values[:-1]):
        raise ValueError(f"should have its {name} in rising order")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text[:200])


def _size_limit() -> str:
    return f"{limits.MAX_REPAIR_BYTES / 2**20:,.0f} MB"
