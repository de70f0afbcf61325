"""The rules for a batch's values, whether they came from a table or from arrays.

A value that breaks one is refused by its column and its rows.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from howsure.common.limits import LARGEST
from howsure.common.text import quoted
from howsure.data.groups import array_of
from howsure.data.schema import Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import BadValues, Forecast
from howsure.maths.types import Bools, Floats
from howsure.roles import CONTEXT_ROLES, ROLES, flag

_ROWS_SHOWN = 3


def all_finite(values: Floats) -> bool:
    """Whether no value is missing, and none is too large to compute with."""
    if values.size == 1:  # a reduction would take a tenth of a one-row call
        return bool(abs(values.item()) <= LARGEST)
    return bool(values.min() >= -LARGEST and values.max() <= LARGEST)


class ValueChecker:
    """Values are (rows, columns). `locate` turns positions in the batch into words."""

    def __init__(self, schema: Schema, locate: Callable[[Sequence[int]], str]) -> None:
        self._schema, self._locate = schema, locate
        self._kind = schema.forecast_type

    def forecast(
        self, track: Track, values: Mapping[str, Floats], known_finite: bool = False
    ) -> Forecast:
        """The track's forecast, from the values of each of its roles."""
        roles = self._schema.roles
        if not known_finite:
            may_be_infinite = roles.logits or roles.log_prob or self._kind.open_ended
            for role, columns in track.columns.items():
                self._require_finite(columns, values[role], may_be_infinite)
        for role, columns in track.columns.items():
            self._require_a_log(columns, values[role])
        try:
            return self._kind.build(values, self._schema.spec)
        except BadValues as fault:
            if (number := track.numbers.get(fault.role)) is not None:
                raise InputError(f"{flag(fault.role)} is {number:.10g}. {fault.problem}") from None
            as_given = values[fault.role] * (100 if roles.percent else 1)
            columns = track.columns[fault.role]
            raise self._error(columns, as_given, fault.at_fault, fault.problem) from None

    def outcomes(self, track: Track, values: Floats) -> Floats:
        """(rows,). With a 0/1 column for each class, the position of the one that is marked."""
        self._require_finite(track.outcome, values)
        self._require_a_log(track.outcome, values)
        if len(track.outcome) == 1:
            return values[:, 0]
        marked = values.sum(axis=1)
        known = ~np.isnan(marked)
        if (at_fault := known & (marked != 1)).any():
            problem = "One class happens in a row. Mark it 1, or empty the cells if it is unknown."
            raise self._error(track.outcome, values, at_fault, problem)
        return np.where(known, values.argmax(axis=1), np.nan)

    def weights(self, values: Floats) -> Floats:
        if (at_fault := (values < 0) | (values > LARGEST)).any():
            problem = (
                f"A weight lies between 0 and {LARGEST:g}. Correct these rows, or use --where."
            )
            raise self._error(self._schema.roles.names("weight"), values, at_fault, problem)
        return values[:, 0]

    def check_context(self, frame: pl.DataFrame) -> None:
        """Refuse infinite features, and infinite numbers in any context role but the weight."""
        schema = self._schema
        for role in CONTEXT_ROLES:
            if ROLES[role].column_type == "number" and role != "weight":
                for column, key in zip(schema.roles.names(role), schema.keys(role), strict=True):
                    self._require_finite([column], array_of(frame[key])[:, None])
        for feature in schema.features:
            if feature.sort == "number":
                values = array_of(frame[feature.key])[:, None]
                if (at_fault := np.abs(values) > LARGEST).any():
                    problem = (
                        f"A feature must be finite, within ±{LARGEST:g}. Empty these cells, or "
                        "give them the largest or smallest value that it can sensibly have."
                    )
                    raise self._error([feature.column], values, at_fault, problem)

    def _require_finite(
        self, columns: Sequence[str], values: Floats, may_be_infinite: bool = False
    ) -> None:
        at_fault = (values > LARGEST) | (values < -LARGEST)
        if may_be_infinite and at_fault.any():
            at_fault &= np.isfinite(values)
        if at_fault.any():
            problem = f"Values are finite, within ±{LARGEST:g}. Empty these cells, or use --where."
            raise self._error(columns, values, at_fault, problem)

    def _require_a_log(self, columns: Sequence[str], values: Floats) -> None:
        if self._schema.log_scores and (at_fault := (values <= -1) & (values > -np.inf)).any():
            problem = (
                "--scale log takes log(1 + y), which needs values over -1. If the outcome is never "
                "negative, raise such forecasts to 0; otherwise leave the option out."
            )
            raise self._error(columns, values, at_fault, problem)

    def _error(
        self, columns: Sequence[str], values: Floats, at_fault: Bools, problem: str
    ) -> InputError:
        """`at_fault` marks cells, or else the rows whose sum is wrong."""
        if at_fault.ndim == 1:
            rows = np.flatnonzero(at_fault)[:_ROWS_SHOWN]
            subject, shown = f"The columns {quoted(columns, 4)} sum to", values[rows].sum(axis=1)
        else:
            column = int(at_fault.any(axis=0).argmax())
            rows = np.flatnonzero(at_fault[:, column])[:_ROWS_SHOWN]
            subject, shown = f"The column {columns[column]!r} holds", values[rows, column]
        numbers = ", ".join(f"{value:.10g}" for value in shown)
        return InputError(f"{subject} {numbers} in {self._locate(rows.tolist())}. {problem}")
