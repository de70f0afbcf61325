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


def test_a_second_count_of_skipped_rows_is_not_given_as_the_total():
    outcome = np.random.default_rng(0).normal(size=1200)
    outcome[:13] = outcome[-200:] = np.nan
    rows = np.arange(1200)
    report = howsure.audit(outcome=outcome, mean=0 * rows, sd=1 + 0 * rows, time=rows, by=rows % 8)
    text = " ".join(report.to_text().split())
    assert "Skipped 13 rows" in text
    assert "Skipped 200 more." in text
