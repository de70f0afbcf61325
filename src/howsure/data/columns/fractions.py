"""Probabilities from 0 to 1 that were given where another scale was stated."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from howsure.errors import HowsureWarning, InputError
from howsure.maths.types import Floats
from howsure.roles import Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table

_FEWEST_LOGITS = 20  # a few real logits may well all lie from 0 to 1


def could_be_fractions(roles: Roles) -> bool:
    """Whether fractions would be valid on this scale, and mean something else."""
    return roles.logits or roles.percent or (roles.out_of or 0) > 1


def question_fractions(table: Table, roles: Roles, forecasts: Batches[pl.DataFrame]) -> None:
    counts = forecasts.map(partial(_count_in_frame, percent=roles.percent))
    _question(roles, counts, table.name, table.files)


def question_fraction_arrays(roles: Roles, forecasts: Mapping[str, Floats]) -> None:
    (values,) = forecasts.values()
    if values.size >= _fewest_fractions(roles):
        _question(roles, [_count_fractions(values, roles.percent)], "the table", ())


def _fewest_fractions(roles: Roles) -> int:
    return _FEWEST_LOGITS if roles.logits else 1


def _count_fractions(values: Floats, percent: bool) -> int | None:
    """How many were written strictly between 0 and 1. None if any lies outside."""
    one = 0.01 if percent else 1.0  # percentages were divided by 100 as they were read
    if np.count_nonzero(values > one) or np.count_nonzero(values < 0):
        return None
    return int(np.count_nonzero((values > 0) & (values < one)))


def _count_in_frame(frame: pl.DataFrame, percent: bool) -> int | None:
    return _count_fractions(frame.drop(ROW).to_numpy(), percent)


def _question(roles: Roles, counts: Iterable[int | None], name: str, files: Sequence[str]) -> None:
    """Values that never leave 0 to 1 may be right, for a rare event, but are likelier fractions."""
    fractions = 0
    for count in counts:
        if count is None:
            return
        fractions += count
    if fractions < _fewest_fractions(roles):
        return
    if roles.percent:
        flag, conversion = "--percent", "multiply by 100"
        doubt = f"Read as percentages (--percent), no probability in {name} is over 1%."
    elif roles.out_of:
        flag, conversion = "--out-of", f"multiply by {roles.out_of:g}"
        doubt = f"Read as scores (--out-of {roles.out_of:g}), none in {name} is over 1."
    else:
        flag, conversion = "--logits", "convert them to logits"
        doubt = f"Read as logits (--logits), every value in {name} lies from 0 to 1."
    remedy = f"Audit or fit without {flag}; for a repair or a rule made with it, {conversion}."
    if roles.percent and any(file.lower().endswith(".xlsx") for file in files):
        raise InputError(
            f"{doubt} A cell that a workbook shows as 85% holds 0.85. {remedy} If they really are "
            "so small, save the sheet as CSV."
        )
    warnings.warn(f"{doubt} Are they fractions? {remedy}", HowsureWarning, stacklevel=2)
