"""The column `horizon`, which a forecasting layout gets if it has none."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.tables import batches

pytestmark = pytest.mark.filterwarnings("ignore:The rows come from only")


def cross_validation(cutoffs=40, series=6):
    """Monthly, three steps ahead. The errors grow with the step, and the bands do not."""
    name, cutoff, step = np.indices((series, cutoffs, 3)).reshape(3, -1)
    months = (np.datetime64("2015-01") + cutoff).astype("datetime64[M]")
    return pl.DataFrame(
        {
            "unique_id": name,
            "ds": (months + step + 1).astype("datetime64[D]"),
            "cutoff": months.astype("datetime64[D]"),
            "y": np.random.default_rng(0).normal(0, step + 1),
            "ETS-lo-80": np.full(len(step), -1.28),
            "ETS-hi-80": np.full(len(step), 1.28),
        }
    )


def rows_by_horizon(report):
    return {result.group["horizon"]: result.rows for result in report.results if result.group}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_statsforecast_counts_steps_whatever_their_length(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 100)
    table, path = cross_validation(), tmp_path / f"cv.{suffix}"
    getattr(table.sample(fraction=1, shuffle=True, seed=0), f"write_{suffix}")(path)
    assert rows_by_horizon(howsure.audit(path, by="horizon")) == {"1": 240, "2": 240, "3": 240}
    last = howsure.audit(path, where="horizon = 3").results[0].metrics["coverage"].value
    assert last == pytest.approx((table["y"].gather_every(3, offset=2).abs() <= 1.28).mean())


def test_a_repair_by_horizon_applies_to_a_frame_with_no_cutoff():
    table = cross_validation()
    repair = howsure.fit(table, by="horizon")
    with pytest.warns(howsure.HowsureWarning, match="within each unique_id"):
        _, lower, upper = repair.intervals(table.head(3).drop("cutoff", "y"))
    assert (np.diff(upper - lower) > 0).all()


def test_it_is_added_only_on_request_and_never_replaces_a_column():
    table = cross_validation()
    assert "horizon" not in howsure.fit(table).apply(table).columns
    with_own_column = howsure.audit(table.with_columns(horizon=7), by="horizon")
    assert rows_by_horizon(with_own_column) == {"7": 720}


def test_prophet_and_a_hub_count_days():
    made = [date(2024, 1, 6) + timedelta(weeks=week) for week in range(10) for _ in (1, 4)]
    due = [day + timedelta(weeks=weeks) for day, weeks in zip(made, [1, 4] * 10, strict=True)]
    prophet = pl.DataFrame({"cutoff": made, "ds": due}).with_columns(
        y=0.5, yhat=0.0, yhat_lower=-1.0, yhat_upper=1.0
    )
    hub = pl.DataFrame({"origin_date": made, "target_end_date": due}).with_columns(
        output_type=pl.lit("quantile"), output_type_id=0.5, value=1.0
    )
    truth = pl.DataFrame({"target_end_date": due}).unique().with_columns(observation=2.0)
    expected = {"7": 10, "28": 10}
    assert rows_by_horizon(howsure.audit(prophet, level=0.8, by="horizon")) == expected
    assert rows_by_horizon(howsure.audit(hub, truth=truth, by="horizon")) == expected
