"""Quantiles with a row for each level."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from howsure.data.cases import Locate
from howsure.data.schema import Schema
from howsure.errors import HowsureWarning, InputError
from howsure.forecasts.quantiles import LEVEL_DECIMALS
from howsure.limits import MAX_QUANTILE_LEVELS
from howsure.maths.types import Ints
from howsure.tables.batches import ROW, Batches

_MOST_PARTIAL = 0.05
_LEVEL = pl.col("quantile_level").round(LEVEL_DECIMALS)


def with_levels(schema: Schema, frames: Batches[pl.DataFrame], locate: Locate) -> Schema:
    """The schema with the table's levels, unless it has its own, as a saved repair's does."""
    if schema.spec.levels:
        return schema
    column = schema.roles.names("quantile_level")[0]
    levels = tuple(sorted(set(frames.total(partial(_levels, column=column, locate=locate)))))
    if not 0 < len(levels) <= MAX_QUANTILE_LEVELS:
        raise InputError(
            f"The column {column!r} must hold between 1 and {MAX_QUANTILE_LEVELS:,} different "
            "levels. Check that --quantile-level and --value name the right columns."
        )
    value = schema.roles.names("value")[0]
    columns = {"quantiles": tuple(f"{value} at {level:g}" for level in levels)}
    tracks = (replace(schema.tracks[0], columns=columns),)
    return replace(schema, tracks=tracks, spec=replace(schema.spec, levels=levels))


def _levels(frame: pl.DataFrame, column: str, locate: Locate) -> list[float]:
    outside = frame.filter((_LEVEL <= 0) | (_LEVEL >= 1)).head(3)
    if outside.height:
        raise InputError(
            f"The column {column!r} holds {outside['quantile_level'][0]:g} in "
            f"{locate(outside[ROW].to_list())}. A quantile's level lies between 0 and 1, as 0.05 "
            "does. Convert the column, or leave these rows out with --where."
        )
    levels = frame.select(_LEVEL.drop_nulls().unique().head(MAX_QUANTILE_LEVELS + 1))
    return levels.to_series().to_list()


def widen(frame: pl.DataFrame, schema: Schema, case: list[str], locate: Locate) -> pl.DataFrame:
    """One row for each forecast, numbered as its first. A level that it lacks is left missing."""
    keys = [*case, *(key for key in ("model", "replicate") if key in frame.columns)]
    frame = frame.with_columns(first=pl.col(ROW).min().over(keys))
    firsts, position, forecast = np.unique(
        frame["first"].to_numpy(), return_index=True, return_inverse=True
    )
    shared = frame.drop("first", "quantile_level", "value")
    wide = shared[position].with_columns(pl.Series(ROW, firsts))
    placed = frame.select(pl.all_horizontal(pl.col(keys).is_not_null())).to_series()
    for key in shared.drop(ROW, *keys).columns:
        differs = placed & shared[key].ne_missing(wide[key].gather(forecast))
        if differs.any():
            row = frame.filter(differs).row(0, named=True)
            role, _, column = key.partition(":")
            raise InputError(
                f"The column {column or schema.roles.names(role)[0]!r} differs between the "
                f"quantiles of one forecast, in {locate([row['first'], row[ROW]])}. Correct it, "
                "or add the columns that tell such forecasts apart to --case."
            )
    levels = np.array(schema.spec.levels)
    stated = frame.select(_LEVEL).to_series().to_numpy()
    column_of = np.minimum(np.searchsorted(levels, stated - 1e-9), len(levels) - 1)
    known = np.abs(levels[column_of] - stated) < 1e-9
    values = np.full((len(levels), len(firsts)), np.nan)
    values[column_of[known], forecast[known]] = frame["value"].to_numpy()[known]
    columns = schema.tracks[0].columns["quantiles"]
    return wide.with_columns(
        pl.Series(f"forecast:{column}", row, nan_to_null=True)
        for column, row in zip(columns, values, strict=True)
    )


def require_levels(schema: Schema, frames: Batches[pl.DataFrame]) -> None:
    """For a verb that takes whole forecasts only: a level that many lack would cost them all."""
    if not schema.long_form:
        return
    columns = [f"forecast:{column}" for column in schema.tracks[0].columns["quantiles"]]
    stated, partly, *lacking = frames.total(partial(_lacking, columns)).tolist()
    if not partly:
        return
    level, column = schema.spec.levels[np.argmax(lacking)], schema.roles.names("quantile_level")[0]
    told = f"{partly:,} of {stated:,} forecasts lack the level {level:g} or another of {column!r}"
    if partly > _MOST_PARTIAL * stated:
        raise InputError(
            f"{told}. Only an audit judges each on its own levels. With --where, leave out the "
            "levels that some lack, or take one set of levels at a time."
        )
    warnings.warn(f"{told}, and are skipped.", HowsureWarning, stacklevel=2)


def _lacking(columns: list[str], frame: pl.DataFrame) -> Ints:
    lacking = np.isnan(frame[columns].to_numpy())
    lacking = lacking[~lacking.all(axis=1)]
    return np.array([len(lacking), lacking.any(axis=1).sum(), *lacking.sum(axis=0)])
