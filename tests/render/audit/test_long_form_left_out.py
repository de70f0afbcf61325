"""A table in long form counts forecasts, where others count rows."""

import numpy as np
import polars as pl
from scipy import special

import howsure


def test_a_crowded_screen_still_names_the_skipped_forecasts():
    outcome = np.random.default_rng(0).normal(size=1200)
    outcome[:13] = np.nan
    cases = pl.DataFrame({"y": outcome, "g": np.arange(1200) % 8}, nan_to_null=True)
    levels = np.array([0.05, 0.5, 0.95])
    stated = pl.DataFrame({"quantile_level": levels, "value": special.ndtri(levels)})
    table = cases.with_row_index("case").join(stated, how="cross")
    assert "Skipped 13 forecasts" in " ".join(howsure.audit(table, by="g").to_text().split())
