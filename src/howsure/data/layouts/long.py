"""The long form: forecasts with a row for each quantile, sample or class.

`widen` makes one row of each forecast, and a `Lengthener` takes answers back to the table's rows.
"""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from howsure.common.limits import (
    LARGEST,
    MAX_ABSENT_CLASSES,
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_QUANTILE_LEVELS,
)
from howsure.common.text import counted, quoted
from howsure.data.cases import Cases
from howsure.data.columns.binding import Locate
from howsure.data.layouts.wide import Wide
from howsure.data.schema import Schema, Track
from howsure.errors import HowsureWarning, InputError
from howsure.forecasts.base import Forecast, Spec
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.maths.scores import allowed_rounding
from howsure.maths.types import Bools, Floats, Ints
from howsure.roles import LONG_ROLES, TOLERANCE, Roles
from howsure.tables.batches import ROW, Batches
from howsure.tables.table import Table

_MOST_PARTIAL = 0.05  # of the forecasts: to skip more for lack of a level would bias a fit
# Working columns: the number of a forecast's first row, and its position among the forecasts.
_FIRST, _FORECAST = "first", "forecast"


class Long(Wide):
    roles = ("value",)

    @classmethod
    def tracks(
        cls, table: Table, kind: type[Forecast], roles: Roles, outcomes: list[str], spec: Spec
    ) -> tuple[list[Track], Spec]:
        """The track gets its columns once the rows have shown their levels, or their number."""
        if len(outcomes) > 1:
            raise InputError("A forecast in long form takes one --outcome. Audit each in turn.")
        if not roles.category:
            return [Track(None, None, (outcomes[0],), {})], spec
        seen = [label for (label,) in table.distinct(roles.category, roles.where) if label]
        labels = _in_class_order(seen) if roles.ordered else tuple(sorted(seen))
        if not 2 <= len(labels) <= MAX_CLASSES:
            raise InputError(
                f"The column {roles.category[0]!r} must hold between 2 and {MAX_CLASSES:,} "
                "different classes. Check that --category names the right column."
            )
        columns = {"classes": tuple(f"{roles.names('value')[0]} of {x}" for x in labels)}
        return [Track(None, None, (outcomes[0],), columns)], replace(spec, labels=labels)


def _in_class_order(labels: list[str]) -> tuple[str, ...]:
    """By value if all are numbers, and else as they first come in the table."""
    try:
        return tuple(sorted(labels, key=float))
    except ValueError:
        return tuple(labels)


def with_levels(schema: Schema, frames: Batches[pl.DataFrame], locate: Locate) -> Schema:
    """The schema with the table's levels, unless it has its own, as a saved repair's does."""
    if schema.spec.levels:
        return schema
    levels = tuple(sorted(set(frames.total(partial(_levels, schema=schema, locate=locate)))))
    column, value = (schema.roles.names(role)[0] for role in ("quantile_level", "value"))
    if not 0 < len(levels) <= MAX_QUANTILE_LEVELS:
        raise InputError(
            f"The column {column!r} must hold between 1 and {MAX_QUANTILE_LEVELS:,} different "
            "levels. Check that --quantile-level and --value name the right columns."
        )
    columns = {"quantiles": tuple(f"{value} at {level:g}" for level in levels)}
    tracks = (replace(schema.tracks[0], columns=columns),)
    return replace(schema, tracks=tracks, spec=replace(schema.spec, levels=levels))


def with_samples(schema: Schema, frames: Batches[pl.DataFrame], locate: Locate) -> Schema:
    """The schema with a member for each sample, unless it has its own. Ids may be any labels."""
    sizes = dict(sorted(frames.total(partial(_sizes, schema=schema)), reverse=True))
    column, value = (schema.roles.names(role)[0] for role in ("sample", "value"))
    examples = " and ".join(f"{n:,} in {locate([sizes[n]])}" for n in list(sizes)[:2]) or "none"
    if fitted := schema.tracks[0].columns.get("members"):
        if sizes.keys() - {len(fitted)}:
            raise InputError(
                f"Each forecast needs {len(fitted):,} samples, as in the fit or the log. These "
                f"have {examples}. Give that many, or fit again."
            )
        return schema
    if len(sizes) != 1 or not 2 <= min(sizes) <= MAX_COLUMNS:
        raise InputError(
            f"Each forecast needs the same number of samples in {column!r}, from 2 to "
            f"{MAX_COLUMNS:,}. These have {examples}. Check --case, or take those of one size at a "
            "time with --where."
        )
    columns = {"members": tuple(f"{value} {index + 1}" for index in range(min(sizes)))}
    return replace(schema, tracks=(replace(schema.tracks[0], columns=columns),))


def _sizes(frame: pl.DataFrame, schema: Schema) -> list[tuple[int, int]]:
    """Each number of samples that a forecast has, with a row of such a forecast."""
    keys = _forecast_keys(schema)
    forecasts = (
        frame.filter(_in_a_forecast(frame, keys))
        .group_by(keys)
        .agg(pl.col(schema.keys("sample")).count(), pl.min(ROW))
    )
    return forecasts.group_by(schema.keys("sample")).agg(pl.min(ROW)).rows()


def absent_classes(frame: pl.DataFrame, schema: Schema) -> list[int]:
    """How many probabilities of 0 widening adds to this batch."""
    forecasts = frame.select(_forecast_keys(schema)).n_unique()
    return [forecasts * len(schema.spec.labels) - frame.height]


def refuse_too_sparse(schema: Schema, absent: int) -> None:
    if absent > MAX_ABSENT_CLASSES:
        raise InputError(
            f"The forecasts have no row for most of the {len(schema.spec.labels):,} classes of "
            f"{schema.roles.names('category')[0]!r}. That makes {absent:,} probabilities of 0 to "
            f"hold at once; the limit is {MAX_ABSENT_CLASSES:,}. Take fewer forecasts at a time, "
            "or give the top class as --prediction, with its --prob."
        )


def widen(frame: pl.DataFrame, schema: Schema, locate: Locate) -> pl.DataFrame:
    """One row for each forecast, numbered as its first.

    A level that it lacks is left missing. A class that it lacks has a probability of 0.
    """
    keys = _forecast_keys(schema)
    frame = frame.with_columns(pl.col(ROW).min().over(keys).alias(_FIRST))
    first_rows, first_positions, forecast_of_row = np.unique(
        frame[_FIRST].to_numpy(), return_index=True, return_inverse=True
    )
    per_forecast = frame.drop(_FIRST, *schema.keys(*LONG_ROLES))
    wide = per_forecast[first_positions].with_columns(pl.Series(ROW, first_rows))
    _refuse_disagreement(frame, wide, forecast_of_row, keys, locate)

    column_of_row, known = _level_positions(frame, schema)
    (columns,) = schema.tracks[0].columns.values()
    if_absent = np.full(len(first_rows), np.nan)
    if schema.roles.category:
        _refuse_other_classes(frame.filter(~known), schema, locate)
        refuse_too_sparse(schema, len(columns) * len(first_rows) - frame.height)
        usable = frame.filter(known & _in_a_forecast(frame, keys).to_numpy())
        if_absent = _value_of_absent_classes(usable, first_rows, schema, locate)
    values = np.tile(if_absent, (len(columns), 1))
    stated = frame[schema.keys("value")[0]].to_numpy()
    values[column_of_row[known], forecast_of_row[known]] = stated[known]
    return wide.with_columns(
        pl.Series(f"forecast:{name}", column, nan_to_null=True)
        for name, column in zip(columns, values, strict=True)
    )


def _refuse_disagreement(
    frame: pl.DataFrame, wide: pl.DataFrame, forecast_of_row: Ints, keys: list[str], locate: Locate
) -> None:
    """The rows of one forecast have one outcome, one time, and so on."""
    has_keys = frame.select(pl.all_horizontal(pl.col(keys).is_not_null())).to_series()
    for key in wide.drop(ROW, *keys).columns:
        differs = has_keys & frame[key].ne_missing(wide[key].gather(forecast_of_row))
        if differs.any():
            row = frame.filter(differs).row(0, named=True)
            raise InputError(
                f"The column {key.partition(':')[2]!r} differs between the rows of one "
                f"forecast, in {locate([row[_FIRST], row[ROW]])}. Correct it, or add the columns "
                "that tell such forecasts apart to --case."
            )


def _in_a_forecast(frame: pl.DataFrame, keys: list[str]) -> pl.Series:
    """The rows that belong to a forecast. An empty group is a group like any other."""
    needed = [key for key in keys if not key.startswith("by:")]
    return frame.select(pl.all_horizontal(pl.col(needed).is_not_null())).to_series()


def _value_of_absent_classes(
    frame: pl.DataFrame, first_rows: Ints, schema: Schema, locate: Locate
) -> Floats:
    """For each forecast, a probability of 0 on the stated scale. NaN where a value is empty."""
    forecast = first_rows.searchsorted(frame[_FIRST].to_numpy())
    probabilities, zero = _as_probabilities(frame[schema.keys("value")[0]].to_numpy(), schema.spec)
    present = np.bincount(forecast, minlength=len(first_rows))
    total = np.bincount(forecast, probabilities, len(first_rows))
    rounding = np.array([allowed_rounding(count) for count in range(present.max() + 1)])[present]
    lacking = (present > 0) & (present < len(schema.spec.labels))
    # A bookmaker's margin takes the sum past 1, so only too small a sum of odds is wrong.
    discrepancy = 1 - total if schema.spec.odds else np.abs(1 - total)
    if (at_fault := np.flatnonzero(lacking & (discrepancy > rounding))).size:
        category, first = schema.keys("category")[0], at_fault[0]
        stated = set(frame.filter(forecast == first)[category])
        absent = [label for label in schema.spec.labels if label not in stated]
        raise InputError(
            f"The forecast in {locate([first_rows[first]])} has no row for {quoted(absent, 3)} of "
            f"{schema.roles.names('category')[0]!r}, and as probabilities its other classes sum "
            f"to {total[first]:.3g}. An absent class counts as 0 only where the others sum to 1. "
            "Add the rows, or leave such forecasts out with --where."
        )
    return np.where((present > 0) & ~np.isnan(total), zero, np.nan)


def _as_probabilities(values: Floats, spec: Spec) -> tuple[Floats, float]:
    """And what stands for a probability of 0 on the values' scale."""
    with np.errstate(over="ignore", divide="ignore"):
        if spec.logits or spec.log_prob:
            return np.exp(values), -LARGEST
        if spec.odds:
            return 1 / values, LARGEST
    return values / (spec.out_of or 1), 0.0


def _refuse_other_classes(unplaced: pl.DataFrame, schema: Schema, locate: Locate) -> None:
    stated = unplaced.filter(pl.col(schema.keys("value")[0]) != 0)
    if stated.height:
        label = stated[schema.keys("category")[0]][0] or ""
        raise InputError(
            f"The column {schema.roles.names('category')[0]!r} holds {quoted([label])} in "
            f"{locate([stated[ROW][0]])}, and the classes are {quoted(schema.spec.labels)}. "
            "Correct it, or fit again with that class."
        )


@dataclass(frozen=True, eq=False)
class Lengthener:
    """The way back from widened forecasts to the typed rows of their table."""

    schema: Schema
    lookup: pl.DataFrame

    @classmethod
    def of(cls, cases: Cases) -> Self:
        """Rows that lack part of their case belong to no forecast."""
        keys = _forecast_keys(cases.schema)
        numbered = cases.context.frame.select(keys).with_row_index(_FORECAST)
        return cls(cases.schema, numbered.filter(_in_a_forecast(numbered, keys)))

    def forecasts(self, frame: pl.DataFrame) -> pl.Series:
        """The position of each row's forecast, or null."""
        keys = _forecast_keys(self.schema)
        joined = frame.join(self.lookup, keys, "left", nulls_equal=True, maintain_order="left")
        return joined[_FORECAST]

    def over_stated_classes(self, frames: Batches[pl.DataFrame], probabilities: Floats) -> Floats:
        """Repaired probabilities, scaled to sum to 1 over the classes that have a row."""
        stated = np.zeros(probabilities.shape, dtype=bool)
        for frame in frames:
            forecasts, (column, known) = self.forecasts(frame), _level_positions(frame, self.schema)
            known &= forecasts.is_not_null().to_numpy()
            stated[forecasts.fill_null(0).to_numpy()[known], column[known]] = True
        moved = probabilities.sum(axis=1, where=~stated)
        if (notable := int((moved > TOLERANCE).sum())) > 0:
            warnings.warn(
                f"In {counted(notable, 'forecast')}, the repair gives up to {np.nanmax(moved):.0%} "
                "to classes that have no row. The others were scaled to sum to 1. If those classes "
                "can happen, give them rows of 0.",
                HowsureWarning,
                stacklevel=1,  # so that it is shown once, whoever asks
            )
        return np.asarray(probabilities / (1 - moved)[:, None])

    def at_own_levels(self, frame: pl.DataFrame, forecasts: pl.Series, values: Floats) -> Floats:
        """From (forecasts, levels) values, the one for each row's forecast and level."""
        column, known = _level_positions(frame, self.schema)
        known &= forecasts.is_not_null().to_numpy()
        return np.where(known, values[forecasts.fill_null(0).to_numpy(), column], np.nan)


def lacking_levels(cases: Cases) -> Ints:
    """How many forecasts there are, how many lack a level, and how many lack each."""
    lacking = np.isnan(cases.forecast.as_quantiles.values[cases.forecast.stated])
    return np.array([len(lacking), lacking.any(axis=1).sum(), *lacking.sum(axis=0)])


def question_levels(schema: Schema, counts: Ints) -> None:
    """Warn of, or refuse, the forecasts that `lacking_levels` has counted."""
    stated, incomplete, *lacking = counts.tolist()
    if not incomplete:
        return
    level, column = schema.spec.levels[np.argmax(lacking)], schema.roles.names("quantile_level")[0]
    problem = (
        f"{incomplete:,} of {stated:,} forecasts lack the level {level:g} or another of {column!r}"
    )
    if incomplete > _MOST_PARTIAL * stated:
        raise InputError(
            f"{problem}. Only an audit judges each on its own levels. With --where, leave out the "
            "levels that some lack, or take one set of levels at a time."
        )
    warnings.warn(f"{problem}, and are skipped.", HowsureWarning, stacklevel=2)


def _forecast_keys(schema: Schema) -> list[str]:
    return [*schema.case_keys, *schema.keys("model", "replicate")]


def _stated_levels(frame: pl.DataFrame, schema: Schema) -> pl.Series:
    return frame[schema.keys("quantile_level")[0]].round(LEVEL_DECIMALS)


def _level_positions(frame: pl.DataFrame, schema: Schema) -> tuple[Ints, Bools]:
    """Each row's position among the schema's levels, members or classes, and whether it has one."""
    if schema.roles.sample:
        keys, ids = _forecast_keys(schema), pl.col(schema.keys("sample"))
        ranks = frame.select(ids.rank("ordinal").over(keys)).to_series().fill_null(0).to_numpy()
        size = len(schema.tracks[0].columns["members"])
        return np.clip(ranks, 1, size) - 1, (ranks > 0) & (ranks <= size)
    if schema.roles.category:
        labels = schema.spec.labels
        positions = frame[schema.keys("category")[0]].replace_strict(
            labels, range(len(labels)), default=None, return_dtype=pl.Int64
        )
        return positions.fill_null(0).to_numpy(), positions.is_not_null().to_numpy()
    levels, stated = np.array(schema.spec.levels), _stated_levels(frame, schema).to_numpy()
    position = np.minimum(levels.searchsorted(stated - 1e-9), len(levels) - 1)
    return position, np.abs(levels[position] - stated) < 1e-9


def _levels(frame: pl.DataFrame, schema: Schema, locate: Locate) -> list[float]:
    stated = _stated_levels(frame, schema)
    if (outside := (stated <= 0) | (stated >= 1)).any():
        raise InputError(
            f"The column {schema.roles.names('quantile_level')[0]!r} holds "
            f"{stated.filter(outside)[0]:g} in "
            f"{locate(frame[ROW].filter(outside).head(3).to_list())}. A quantile's level lies "
            "between 0 and 1, as 0.05 does. Convert the column, or leave these rows out with "
            "--where."
        )
    return stated.drop_nulls().unique().head(MAX_QUANTILE_LEVELS + 1).to_list()
