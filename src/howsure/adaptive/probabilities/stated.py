"""A stated base rate: rescale each model's probabilities until their mean is that rate.

The usual rule multiplies the odds by new over old prior odds. It would count twice any part of the
change that the forecasts already show, as when the inputs have shifted. A track is one set of
forecast columns, for one output. Offsets are the logs of the factors on the classes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from howsure.adaptive.notices import of_streams
from howsure.adaptive.probabilities.offsets import (
    Rescaled,
    by_class,
    fit_offsets,
    notices_on_sets,
    rescaled,
)
from howsure.common.text import counted, percent, quoted
from howsure.data.cases import Cases
from howsure.data.groups import Groups
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.apply import Usage, extend
from howsure.repairs.applying.new_rows import NewRows, for_new_rows
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request, require_ability
from howsure.repairs.model import RepairModel
from howsure.tables.batches import Batches
from howsure.tables.parsing.labels import loose_spelling
from howsure.tables.table import Table

_ROUNDING = 0.011  # by which the shares of all the classes may miss 1, as three of 0.33 do
_FLAT_PRIOR = 1e-12  # a precision that only keeps Newton's steps defined
_FEW_ROWS = 30  # the mean of fewer differs by chance from the rate of their population


class _Fitted(NamedTuple):
    """`chosen` is (tracks, rows): the position of each row's offsets."""

    offsets: Floats
    chosen: Ints
    notices: list[str]


@dataclass(frozen=True, eq=False)
class BaseRate:
    """Each class's share, with NaN for those that divide the rest. An event's are no, then yes."""

    shares: Floats

    @classmethod
    def of(cls, fitted: RepairModel, given: object) -> Self:
        """For classes: a dict of shares, or texts such as "cat=0.2"."""
        require_ability(fitted, "--base-rate", "Leave it out.", Ability.EVENT, Ability.CLASSES)
        schema = fitted.schema
        if len(schema.outputs) > 1:
            raise InputError(
                "--base-rate is of one outcome, and this repair has several. Fit a repair for "
                "each, or let them follow their outcomes with --adapt."
            )
        if schema.spec.labels:
            return cls(_class_shares(given, schema.spec.labels))
        is_one_flag = isinstance(given, list | tuple) and len(given) == 1
        rate = _share(given[0] if is_one_flag else given, "--base-rate")  # type: ignore[index]
        return cls(np.array([1 - rate, rate]))

    def fit(self, by_track: Sequence[Floats], models: Groups) -> _Fitted:
        """The offsets of each track and model. A row with no forecast is NaN, and left out."""
        offsets, notices = [np.zeros(len(self.shares))], []
        chosen = np.zeros((len(by_track), len(models.codes)), np.intp)
        for track, probs in enumerate(map(by_class, by_track)):
            for model, rows in models.rows().items():
                rows = rows[~np.isnan(probs[rows, 0])]
                if not len(rows):
                    continue
                chosen[track, rows] = len(offsets)
                offsets.append(self._offsets(probs[rows]))
                if len(rows) < _FEW_ROWS:
                    notices.append(
                        f"--base-rate sets the mean of just {counted(len(rows), 'row')}"
                        f"{of_streams([model])}, which erases what sets them apart from other "
                        "rows. Give it the whole batch at once."
                    )
        return _Fitted(np.array(offsets), chosen, list(dict.fromkeys(notices)))

    def probabilities(self, repaired: Repaired) -> tuple[list[Floats], list[str]]:
        """Those of each track, for rows that are all in memory; and notices."""
        by_track = _repaired_probabilities(repaired)
        offsets, chosen, notices = self.fit(by_track, repaired.cases.groups("model"))
        pairs = zip(by_track, chosen, strict=True)
        return [rescaled(probs, offsets[positions]) for probs, positions in pairs], notices

    def _offsets(self, probs: Floats) -> Floats:
        """The classes with no stated share are merged into one, so they get the same factor."""
        is_stated = ~np.isnan(self.shares)
        merged, shares = probs[:, is_stated], self.shares[is_stated]
        if not is_stated.all():
            merged = np.column_stack([merged, probs[:, ~is_stated].sum(axis=1)])
            shares = np.append(shares, 1 - shares.sum())
        weights, no_offsets = np.full(len(probs), 1 / len(probs)), np.zeros(len(shares))
        flat = _FLAT_PRIOR * np.eye(len(shares))
        offsets = fit_offsets(merged, weights, shares, no_offsets, flat)
        reached = weights @ rescaled(merged, offsets)
        if not np.allclose(reached, shares, rtol=1e-4, atol=1e-9):
            raise InputError(
                "No rescaling reaches --base-rate, since too many repaired probabilities are "
                "exactly 0 or 1. Check the rate, or fit again with another --method."
            )
        return offsets[np.where(is_stated, np.cumsum(is_stated) - 1, -1)]


def _share(given: object, name: str) -> float:
    try:
        share = float(given) if isinstance(given, str | Real) else np.nan
    except ValueError:
        share = np.nan
    if not 0 < share < 1:
        raise InputError(f"{name} is {given!r}. Give a share between 0 and 1, such as 0.05.")
    return share


def _class_shares(given: object, labels: tuple[str, ...]) -> Floats:
    if isinstance(given, Mapping) or hasattr(given, "items"):
        pairs = [(str(label), share) for label, share in given.items()]
    else:
        texts = given if isinstance(given, list | tuple) else [given]
        pairs = [str(text).rpartition("=")[::2] for text in texts]
    positions = {loose_spelling(label): index for index, label in enumerate(labels)}
    positions |= {label: index for index, label in enumerate(labels)}
    shares = np.full(len(labels), np.nan)
    for label, share in pairs:
        position = positions.get(label, positions.get(loose_spelling(label)))
        if position is None:
            problem = f"has no class {label!r}" if label else "is for classes"
            raise InputError(
                f"This repair {problem}. Give --base-rate as CLASS=SHARE, or in Python as a dict, "
                f"for any of {quoted(labels)}."
            )
        if not np.isnan(shares[position]):
            raise InputError(f"--base-rate names the class {label!r} twice. Give it one share.")
        shares[position] = _share(share, f"The share of the class {label!r}")
    total, all_stated = float(np.nansum(shares)), not np.isnan(shares).any()
    adds_up = abs(total - 1) <= _ROUNDING if all_stated else 0 < total < 1
    if not adds_up:
        raise InputError(
            f"The shares of --base-rate add up to {percent(total)}. Give every class a share, for "
            "100% in all; or name some of them, and leave the rest of the rows to the others."
        )
    return shares / total if all_stated else shares


def _repaired_probabilities(repaired: Repaired) -> list[Floats]:
    return [repaired.probabilities(track) for track in range(len(repaired.fitted.schema.tracks))]


class _Batch(NamedTuple):
    row_numbers: Ints
    models: pl.DataFrame
    by_track: list[Floats]


def _batch(fitted: RepairModel, cases: Cases) -> list[_Batch]:
    by_track = _repaired_probabilities(Repaired(fitted, cases))
    return [_Batch(cases.row_numbers, cases.groups("model").labels(), by_track)]


def extend_at_base_rate(
    fitted: RepairModel, table: Table, request: Request, base_rate: object, wide: bool = False
) -> tuple[Batches[pl.DataFrame], Usage, list[str]]:
    """The table with its new columns, counts of how the repair was used, and notices.

    `wide` is for a table made from arrays. Each row's probabilities are held in memory.
    """
    stated = BaseRate.of(fitted, base_rate)
    batches = NewRows(table, for_new_rows(fitted.schema, wide)).total(partial(_batch, fitted))
    row_numbers = np.concatenate([batch.row_numbers for batch in batches])
    by_track = [np.concatenate(parts) for parts in zip(*(b.by_track for b in batches), strict=True)]
    models = Groups([()], np.zeros(len(row_numbers), np.intp))
    if fitted.schema.roles.model:
        labels = pl.concat(batch.models for batch in batches)
        models = Groups.of(labels, labels.columns)
    offsets, chosen, notices = stated.fit(by_track, models)

    order = np.argsort(row_numbers, kind="stable")
    placer = partial(
        Rescaled, offsets=offsets, row_numbers=row_numbers[order], chosen=chosen[:, order]
    )
    extended, usage = extend(fitted, table, request, wide, placer)
    return extended, usage, [*notices, *notices_on_sets(fitted.schema.spec.labels, request.rule)]
