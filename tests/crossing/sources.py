"""The same rows in each form that a user could hold them in.

A source gives the first argument of a call, and the roles' keywords. With `on_disk` it gives a
file that the command can read. Files are written to the working folder.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import xarray as xr

from howsure.roles import FORECAST_ROLES, LONG_FORMS, ROLES


class Given(NamedTuple):
    data: Any
    roles: dict
    rows_per_forecast: int = 1


def series(name, array):
    if array.dtype == object:
        return pl.Series(name, array.tolist(), pl.String)
    return pl.Series(name, array, nan_to_null=True)


def block_names(role, rows):
    if role == "quantiles":
        return [f"q{level}" for level in rows.levels]
    return [f"{role}_{index}" for index in range(rows.values[role].shape[-1])]


def flat(rows):
    """A Polars frame, and the roles that name its columns."""
    several = rows.truth.shape[1] > 1
    outputs = ["u", "v"] if several else ["y"]
    columns, roles = {}, {}
    for role, value in rows.values.items():
        if isinstance(value, dict):
            columns |= value
            roles[role] = list(value)
        elif role == "outcome":
            columns |= zip(outputs, value.reshape(len(rows), -1).T, strict=True)
            roles[role] = outputs
        elif role in FORECAST_ROLES:
            names = block_names(role, rows) if ROLES[role].columns == "block" else [role]
            roles[role] = [f"{{}}_{name}" for name in names] if several else names
            names = [name.format(output) for output in outputs for name in roles[role]]
            columns |= zip(names, value.reshape(len(rows), -1).T, strict=True)
        else:
            columns[role] = value
            roles[role] = [role]
    return pl.DataFrame([series(*column) for column in columns.items()]), roles


def variables(rows):
    """Each role's array under a name, with empty text for an empty label, and the roles."""
    arrays, roles = {}, {}
    for role, value in rows.values.items():
        named = value if isinstance(value, dict) else {role: value}
        roles[role] = list(named)
        for name, array in named.items():
            is_text = array.dtype == object
            arrays[name] = np.array([cell or "" for cell in array]) if is_text else array
    return arrays, roles


def from_polars(rows, name, on_disk):
    frame, roles = flat(rows)
    if not on_disk:
        return Given(frame, roles)
    frame.write_ipc(f"{name}.arrow")
    return Given(f"{name}.arrow", roles)


def from_pandas(rows, name, on_disk):
    frame, roles = flat(rows)
    if not on_disk:
        return Given(frame.to_pandas(), roles)
    frame.to_pandas().to_parquet(f"{name}.parquet")
    return Given(f"{name}.parquet", roles)


def from_csv(rows, name, on_disk):
    frame, roles = flat(rows)
    frame.write_csv(f"{name}.csv")
    return Given(f"{name}.csv", roles)


def from_parquet(rows, name, on_disk):
    frame, roles = flat(rows)
    frame.write_parquet(f"{name}.parquet")
    return Given(f"{name}.parquet", roles)


def from_arrays(rows, name, on_disk):
    levels = {"quantile_level": np.array(rows.levels)} if "quantiles" in rows.values else {}
    if not on_disk:
        return Given(None, rows.values | levels)
    arrays, roles = variables(rows)
    np.savez(f"{name}.npz", **arrays, **levels)
    return Given(f"{name}.npz", roles)


def from_xarray(rows, name, on_disk):
    arrays, roles = variables(rows)
    leading = ["row", "output"] if rows.truth.shape[1] > 1 else ["row"]
    dataset = xr.Dataset({key: ([*leading, "k"][: a.ndim], a) for key, a in arrays.items()})
    if "quantiles" in arrays:
        dataset = dataset.assign_coords(k=list(rows.levels))
    roles["rows"] = "row"
    if not on_disk:
        return Given(dataset, roles)
    dataset.to_netcdf(f"{name}.nc", engine="scipy")
    return Given(f"{name}.nc", roles)


def from_two_files(rows, name, on_disk):
    """The outcomes are in a second file, in another order. It has no row for an empty one."""
    frame, roles = flat(rows)
    frame, outcomes = frame.with_row_index("id"), roles.get("outcome", [])
    frame.drop(outcomes).write_csv(f"{name}.csv")
    frame.select("id", *outcomes).drop_nulls().reverse().write_csv(f"{name}_truth.csv")
    if name == "reference":  # it can hold its own outcomes
        frame.write_csv(f"{name}.csv")
    return Given(f"{name}.csv", roles | {"truth": f"{name}_truth.csv"})


def from_long_form(rows, name, on_disk):
    """A row for each quantile, sample or class."""
    frame, roles = flat(rows)
    ((long_role, block),) = ((long, wide) for long, wide in LONG_FORMS.items() if wide in roles)
    columns = roles.pop(block)
    keys = list(rows.levels if block == "quantiles" else range(len(columns)))
    frame = frame.with_columns(value=pl.concat_list(columns), key=keys).drop(columns)
    frame.explode("value", "key").write_csv(f"{name}.csv")
    return Given(f"{name}.csv", roles | {long_role: ["key"], "value": ["value"]}, len(keys))


SOURCES = {
    "polars": from_polars,
    "pandas": from_pandas,
    "arrays": from_arrays,
    "csv": from_csv,
    "parquet": from_parquet,
    "xarray": from_xarray,
    "truth": from_two_files,
    "long": from_long_form,
}
