"""Probabilities from 0 to 1 that were given where another scale was stated."""

import warnings
from typing import NamedTuple

import numpy as np
import polars as pl

from howsure.errors import HowsureWarning, InputError
from howsure.maths.types import Floats
from howsure.roles import Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table

_FEWEST_LOGITS = 20  # a few real logits may well all lie from 0 to 1


class _Values(NamedTuple):
    """Whether any lies outside 0 to 1, and how many lie strictly between."""

    outside: bool
    between: int

    @classmethod
    def of(cls, values: Floats, one: float = 1.0) -> "_Values":
        if (values > one).any() or (values < 0).any():
            return cls(True, 0)
        return cls(False, int(((values > 0) & (values < one)).sum()))


def _fewest_telling(roles: Roles) -> int | None:
    """How many values between 0 and 1 raise the doubt. None where the scale leaves no doubt."""
    if roles.logits:
        return _FEWEST_LOGITS
    return 1 if roles.percent or (roles.out_of or 0) > 1 else None


def could_be_mistaken(roles: Roles) -> bool:
    """Whether fractions would be valid on this scale, and mean something else."""
    return _fewest_telling(roles) is not None


def look_like_fractions(roles: Roles, values: Floats) -> bool:
    fewest = _fewest_telling(roles)
    if fewest is None or values.size < fewest or values.flat[0] > 1:
        return False
    return _Values.of(values).between >= fewest


def question_fractions(table: Table, roles: Roles, forecasts: Batches[pl.DataFrame]) -> None:
    """Values that never leave 0 to 1 may be right, for a rare event, but are likelier fractions."""
    between = 0
    for values in forecasts.map(_percentages if roles.percent else _scores):
        if values.outside:
            return
        between += values.between
    if between < (_fewest_telling(roles) or 0):
        return
    if roles.percent:
        flag, conversion = "--percent", "multiply by 100"
        doubt = f"Read as percentages (--percent), no probability in {table.name} is over 1%."
    elif roles.out_of:
        flag, conversion = "--out-of", f"multiply by {roles.out_of:g}"
        doubt = f"Read as scores (--out-of {roles.out_of:g}), none in {table.name} is over 1."
    else:
        flag, conversion = "--logits", "convert them to logits"
        doubt = f"Read as logits (--logits), every value in {table.name} lies from 0 to 1."
    remedy = f"Audit or fit without {flag}; for a repair or a rule made with it, {conversion}."
    if roles.percent and any(file.lower().endswith(".xlsx") for file in table.files):
        raise InputError(
            f"{doubt} A cell that a workbook shows as 85% holds 0.85. {remedy} If they really are "
            "so small, save the sheet as CSV."
        )
    warnings.warn(f"{doubt} Are they fractions? {remedy}", HowsureWarning, stacklevel=2)


def _scores(frame: pl.DataFrame, one: float = 1.0) -> _Values:
    return _Values.of(np.asarray(frame.drop(ROW).to_numpy()), one)


def _percentages(frame: pl.DataFrame) -> _Values:
    return _scores(frame, 0.01)  # they were divided by 100 as they were read
