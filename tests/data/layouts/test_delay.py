"""The delay and the baseline that a layout supplies."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.tables import batches

ROUNDS = [date(2023, 1, 7) + timedelta(weeks=week) for week in range(60)]


def hub(models=("team", "Hub-Baseline")):
    """Leads of up to three weeks. Each model's median is further off than the one before."""
    tasks = pl.DataFrame({"reference_date": ROUNDS}).join(
        pl.DataFrame({"horizon": [0, 1, 2, 3]}), how="cross"
    )
    tasks = tasks.with_columns(
        target_end_date=pl.col("reference_date") + pl.duration(weeks="horizon"),
        observed=np.random.default_rng(0).normal(size=tasks.height),
        output_type=pl.lit("quantile"),
    )
    levels = pl.DataFrame({"output_type_id": [0.05, 0.5, 0.95], "value": [-1.645, 0.0, 1.645]})
    rows = tasks.join(levels, how="cross")
    return pl.concat(
        rows.with_columns(pl.col("value") + 2 * index, model_id=pl.lit(model))
        for index, model in enumerate(models)
    )


def cross_validation(horizon, **bands):
    cutoff, lead = np.indices((80, horizon)).reshape(2, -1)
    outcome = np.random.default_rng(0).normal(size=len(cutoff))
    table = pl.DataFrame({"cutoff": cutoff, "ds": cutoff + lead + 1, "y": outcome})
    return table.with_columns(unique_id=pl.lit("a"), **bands)


def delay_of(table, **options):
    return howsure.audit(table, **options).to_dict()["delay"]


@pytest.mark.parametrize(
    ("options", "delay"),
    [
        ({}, "4w"),
        ({"time": "target_end_date"}, "4w"),
        ({"where": "horizon < 2"}, "2w"),
        ({"delay": "1w"}, "1w"),
        ({"time": "horizon"}, None),
        ({"time": ""}, None),
    ],
)
def test_a_hubs_delay_is_its_longest_lead_and_a_step(options, delay):
    assert delay_of(hub(), **options) == delay


def test_the_layouts_delay_acts_as_the_users_does_and_is_named():
    by_layout, by_user = howsure.audit(hub()), howsure.audit(hub(), delay="4w")
    assert by_layout.to_metrics() == by_user.to_metrics()
    assert by_layout.results[0].units < howsure.audit(hub(), delay=0).results[0].units
    assert any("delay of 4w, by the longest lead" in note for note in by_layout.notes)


def test_a_forecast_of_no_date_leaves_the_delay_unknown():
    dated = pl.col("target_end_date")
    assert delay_of(hub().with_columns(pl.when(pl.col("horizon") < 3).then(dated))) is None


def test_it_is_the_same_streamed_and_on_dask(tmp_path, monkeypatch):
    import dask.dataframe

    table = hub().sort("horizon")  # so that only the last batch has the longest lead
    table.write_parquet(tmp_path / "hub.parquet", row_group_size=200)
    monkeypatch.setattr(batches, "BATCH_ROWS", 200)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    assert delay_of(tmp_path / "hub.parquet") == "4w"
    assert delay_of(dask.dataframe.from_pandas(table.to_pandas(), npartitions=4)) == "4w"


@pytest.mark.parametrize(
    "bands",
    [{"ETS-lo-80": -1.28, "ETS-hi-80": 1.28}, {"yhat": 0, "yhat_lower": -1.28, "yhat_upper": 1.28}],
)
def test_a_cross_validations_delay_is_its_horizon(bands):
    table = cross_validation(7, **bands)
    assert delay_of(table, level=0.8) == "7"
    assert delay_of(table.drop("cutoff"), level=0.8) is None
    assert delay_of(table.with_columns(cutoff=pl.lit("first fold")), level=0.8) is None


def test_a_rule_takes_the_layouts_delay():
    notes = howsure.decide(hub(["team"]), max_error=0.5, within=2).to_dict()["notes"]
    assert any("delay of 4w" in note for note in notes)


def test_a_hubs_baseline_sets_the_skill_and_is_still_judged():
    report = howsure.audit(hub())
    by_model = {result.model: result for result in report.results}
    assert report.baseline == "Hub-Baseline"
    assert by_model["team"].metrics["skill"].value > 0.5
    assert (by_model["Hub-Baseline"].judged, report.verdict) == (True, "fail")


def test_a_guessed_baseline_fails_nobody():
    def codes(**options):
        report = howsure.audit(hub(["baseline", "team"]), **options)
        return {finding.code for result in report.results for finding in result.findings}

    assert "worse-than-baseline" in codes(baseline="baseline") - codes()


def test_no_baseline_is_guessed_if_it_is_turned_off_or_in_doubt():
    assert howsure.audit(hub(), baseline="").baseline is None
    assert howsure.audit(hub(["flat-baseline", "trend-baseline"])).baseline is None
    assert howsure.audit(hub(["baseline"])).baseline is None
    with pytest.raises(howsure.InputError, match="Add baseline"):
        howsure.audit(hub(), margin=0.1)
