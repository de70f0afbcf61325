"""Which forecasts of a hub are taken, and which outcome each one gets."""

import json
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError

WEEKS = [date(2023, 1, 7) + timedelta(weeks=week) for week in range(40)]
QUANTILES = {"output_type_id": [0.05, 0.5, 0.95], "value": [-1.645, 0.0, 1.645]}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grid(**columns):
    table = pl.DataFrame({"one": [1]})
    for name, values in columns.items():
        table = table.join(pl.DataFrame({name: values}), how="cross")
    return table.drop("one")


def output(tasks, output_type="quantile"):
    rows = tasks.with_columns(output_type=pl.lit(output_type))
    return rows.join(pl.DataFrame(QUANTILES), how="cross")


def observed(tasks):
    return tasks.with_columns(observation=np.random.default_rng(1).normal(size=tasks.height))


def write(name, table):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (table.write_csv if name.endswith(".csv") else table.write_parquet)(name)


def hub(series, **teams):
    write("hub/target-data/time-series.csv", series)
    for team, rows in teams.items():
        write(f"hub/model-output/{team}/2023-01-07-{team}.csv", rows)


TASKS = grid(origin_date=WEEKS[:36], horizon=[1, 2, 3, 4], location=["01", "02"]).with_columns(
    target_end_date=pl.col("origin_date") + pl.duration(weeks="horizon")
)
SERIES = observed(grid(target_end_date=WEEKS, location=["01", "02"]))


def test_horizons_that_share_a_date_are_left_to_the_time():
    hub(SERIES, a=output(TASKS))
    report = howsure.audit("hub")
    assert (report.results[0].rows, report.schema.roles.cluster) == (TASKS.height, None)


def test_long_horizons_of_the_last_rounds_are_pending():
    hub(SERIES.filter(pl.col("target_end_date") <= WEEKS[35]), a=output(TASKS))
    report = howsure.audit("hub")
    assert report.skipped == 2  # of the last round, which its time shows as pending
    assert "Left out 54 rows for dates after 2023-09-09" in report.to_dict()["notes"][0]
    assert "no match" not in report.to_dict()["notes"][0]


@pytest.mark.parametrize("beside_a_series", [False, True])
def test_the_rounds_of_one_peak_are_one_piece_of_evidence(beside_a_series):
    places = [f"{place:02}" for place in range(30)]
    tasks = grid(origin_date=WEEKS[:8], target=["peak"], location=places)
    truth = observed(grid(target=["peak"], location=places))
    if beside_a_series:
        weekly = {"target": pl.lit("weekly")}
        tasks = pl.concat([tasks, TASKS.with_columns(**weekly)], how="diagonal")
        truth = pl.concat([truth, SERIES.with_columns(**weekly)], how="diagonal")
    hub(truth, a=output(tasks))
    results = howsure.audit("hub").results
    peak = next(result for result in results if result.rows == 8 * 30)
    assert peak.effective_rows < 40


def test_a_team_without_the_output_type_is_named():
    hub(SERIES, a=output(TASKS), b=output(TASKS, "sample"))
    assert "Left out 'b', with no quantile rows." in howsure.audit("hub").to_dict()["notes"][0]


@pytest.mark.parametrize(("old", "new"), [("12/31/2023", "1/6/2024"), ("9", "10")])
def test_the_last_version_goes_by_its_date(old, new):
    first = SERIES.with_columns(as_of=pl.lit(old), observation=99.0)
    hub(pl.concat([SERIES.with_columns(as_of=pl.lit(new)), first]), a=output(TASKS))
    assert howsure.audit("hub").results[0].metrics["coverage"].value > 0.8


@pytest.mark.parametrize("name", ["origin_date", "time_idx"])
@pytest.mark.parametrize("lacking", [[], ["target_end_date"]])
def test_a_series_is_never_joined_on_another_date(name, lacking):
    series = SERIES.rename({"target_end_date": name}).with_columns(as_of=name)
    hub(series, a=output(TASKS.drop(lacking)))
    with pytest.raises(InputError, match="Nothing tells which row"):
        howsure.audit("hub")


@pytest.mark.parametrize("outcome", ["observation", "cases"])
def test_the_date_may_have_another_name_in_the_truth(outcome):
    truth = SERIES.rename({"target_end_date": "week", "observation": outcome})
    on = ["location", "target_end_date=week"]
    named, usual = (
        howsure.audit(output(TASKS), **given).results[0].metrics["wis"]
        for given in ({"truth": truth, "on": on}, {"truth": SERIES})
    )
    assert named == usual


@pytest.mark.parametrize("name", ["cases", "value"])
def test_a_truth_with_its_own_outcome_is_joined_on_the_date_that_is_forecast(name):
    truth = SERIES.rename({"target_end_date": "date", "observation": name})
    named = howsure.audit(output(TASKS), truth=truth, outcome=name).results[0]
    assert (
        named.metrics["wis"] == howsure.audit(output(TASKS), truth=SERIES).results[0].metrics["wis"]
    )
    with pytest.raises(InputError, match="Nothing tells which row"):
        howsure.audit(output(TASKS), truth=truth.rename({"date": "origin_date"}), outcome=name)


@pytest.mark.parametrize("key", ["target_variable", "disease"])
def test_targets_are_judged_apart_whatever_their_key(key):
    targets = pl.DataFrame({key: ["flu", "covid"]})
    hub(SERIES.join(targets, how="cross"), a=output(TASKS.join(targets, how="cross")))
    if key == "disease":
        tasks = {"target_metadata": [{"target_keys": {key: "flu"}}, {"target_keys": None}]}
        Path("hub/hub-config").mkdir()
        Path("hub/hub-config/tasks.json").write_text(
            json.dumps({"rounds": [{"model_tasks": [tasks]}]})
        )
    results = howsure.audit("hub").results
    assert ["wis" in result.metrics for result in results] == [False, True, True]
    write("hub/target-data/time-series.csv", SERIES)
    with pytest.raises(InputError, match="several targets"):
        howsure.audit("hub")


@pytest.mark.parametrize("are_counts", [True, False])
def test_a_hubs_counts_get_a_floor_however_far_they_are_from_zero(are_counts):
    series = SERIES.with_columns(
        observation=(pl.col("observation") * 5 + 100).round(1 - are_counts)
    )
    hub(series, team=output(TASKS).with_columns(pl.col("value") * 5 + 100))
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        howsure.fit("hub", method="conformal")
    assert any("taken as the floor" in str(notice.message) for notice in notices) == are_counts


def test_a_damaged_configuration_is_refused():
    hub(SERIES, a=output(TASKS))
    Path("hub/hub-config").mkdir()
    Path("hub/hub-config/tasks.json").write_text('{"rounds": [')
    with pytest.raises(InputError, match=r"tasks\.json"):
        howsure.audit("hub")


@pytest.mark.parametrize(
    "name", ["2023-01-07-{}.csv", "round_1-{}.csv", "2023-01-07-{}.gzip.parquet"]
)
def test_a_submission_outside_a_hub_is_named_for_its_model(name):
    for model in ("a-m", "b-m"):
        write("sent/" + name.format(model), output(TASKS))
    assert [r.model for r in howsure.audit("sent/*", truth=SERIES).results] == ["a-m", "b-m"]


@pytest.mark.parametrize("seasons", [1, 2])
def test_a_pmf_needs_no_row_for_a_class_of_probability_zero(seasons):
    tasks = grid(target_end_date=WEEKS).with_row_index("week")
    season = (pl.col("week") % seasons).cast(pl.String)
    rows = pl.concat(
        tasks.select(
            "target_end_date", output_type=pl.lit("pmf"), output_type_id=name + season, value=value
        )
        for name, value in (("low", 0.75), ("high", 0.25), ("none", 0.0))
    )
    oracle = rows.with_columns(oracle_value=(pl.col("value") > 0.5) * 1).drop("value")
    hub(oracle, full=rows, sparse=rows.filter(pl.col("value") > 0))
    results = howsure.audit("hub").results
    assert [(r.rows, r.metrics["brier"].value) for r in results] == [(40, pytest.approx(0.125))] * 2
