"""Which skipped rows could overturn a verdict."""

import numpy as np
import polars as pl
import pytest

import howsure


def with_rows_that_lack_a_forecast(model):
    """Calibrated forecasts of two models, and then half as many rows of outcomes alone."""
    random = np.random.default_rng(0)
    prob = random.uniform(size=20_000)
    stated = pl.DataFrame(
        {"y": random.uniform(size=len(prob)) < prob, "p": prob, "model": ["a", "b"] * 10_000}
    )
    unstated = stated.head(10_000).with_columns(
        p=pl.lit(None, pl.Float64), model=pl.lit(model, pl.String)
    )
    return pl.concat([stated, unstated])


def codes(report):
    return {finding.code for result in report.results for finding in result.findings}


@pytest.mark.filterwarnings("ignore:The column 'model' was taken")
@pytest.mark.parametrize("roles", [{}, {"model": "model"}])
@pytest.mark.parametrize("model", [None, "NA"])
def test_a_row_with_neither_forecast_nor_model_overturns_nothing(model, roles):
    report = howsure.audit(with_rows_that_lack_a_forecast(model), **roles)
    assert report.verdict == "pass"
    assert "rows-skipped" not in codes(report)
    assert report.to_dict()["skipped"] == 10_000


def test_a_named_models_missing_forecasts_still_could():
    report = howsure.audit(with_rows_that_lack_a_forecast("a"))
    assert report.verdict == "unsure"
    assert "rows-skipped" in codes(report)
