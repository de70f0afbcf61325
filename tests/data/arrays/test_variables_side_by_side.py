"""Forecasters that are each a variable of a Dataset."""

import numpy as np
import pytest
import xarray as xr

import howsure


def test_rows_names_their_dimension_where_there_is_no_outcome():
    first, second = np.random.default_rng(0).uniform(size=(2, 300))
    data = xr.Dataset({"a": ("day", first), "b": ("day", second)})
    report = howsure.audit(data, pit=["a", "b"], rows="day")
    assert [(r.model, r.rows) for r in report.results] == [("a", 300), ("b", 300)]
    with pytest.raises(howsure.InputError, match="no array has such a dimension"):
        howsure.audit(data, pit=["a", "b"], rows="week")
