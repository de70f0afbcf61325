"""How quantile columns get their levels: from their names, the user, or Nixtla's bands."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import howsure
from howsure import InputError
from tests.commands import run, run_json, run_suggested

ROWS = 600
OUTCOMES = pl.DataFrame({"y": np.random.default_rng(0).normal(size=ROWS)})
SERIES = OUTCOMES.with_columns(unique_id=np.arange(ROWS) % 10, ds=np.arange(ROWS) // 10)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_quantiles(table, levels):
    return table.with_columns(**{name: norm.ppf(level) for name, level in levels.items()})


def test_columns_named_by_their_level_alone_are_found():
    table = with_quantiles(OUTCOMES, {"mean": 0.5, "0.1": 0.1, "0.5": 0.5, "0.9": 0.9})
    assert howsure.audit(table).to_dict()["roles"]["quantiles"] == ["0.1", "0.5", "0.9"]
    assert howsure.audit(table.with_columns(sd=1.0)).kind == "normal"
    with pytest.raises(InputError):
        howsure.audit(table.with_columns(**{"1.5": 0.0}))


def test_a_given_level_goes_through_every_verb():
    table = with_quantiles(SERIES, {"low": 0.3, "q0.5": 0.5, "p10": 0.7})
    table.write_csv("t.csv")
    table.drop("y").write_csv("forecasts.csv")
    table.select("unique_id", "ds", "y").write_csv("truth.csv")
    table.rename({"low": "q0.05", "p10": "q0.95"}).write_csv("named.csv")
    roles = "--quantiles p10=0.95 --quantiles q0.5 --quantiles low=5%"
    expected = run_json("audit named.csv")["results"][0]["metrics"]
    for source in ("t.csv", "forecasts.csv --truth truth.csv"):
        assert run_json("audit", source, roles)["results"][0]["metrics"] == expected
    run_suggested(run("audit t.csv", roles), "fit")
    run_suggested(run("apply repair.json t.csv -o out.csv"), "audit")
    assert pl.read_csv("out.csv")["y_upper"].equals(
        howsure.fit("named.csv").apply("named.csv")["y_upper"]
    )
    assert run_json("monitor t.csv --reference t.csv --every 100", roles)["kind"] == "quantiles"


def test_a_given_level_serves_each_outcome():
    table = with_quantiles(OUTCOMES.with_columns(z=-pl.col("y")), {"y_var": 0.1, "z_var": 0.1})
    report = howsure.audit(table, outcome=["y", "z"], quantiles="{}_var=0.1")
    assert (report.schema.spec.levels, report.schema.outputs) == ((0.1,), ("y", "z"))


def test_a_real_name_with_an_equals_sign_is_that_column():
    table = with_quantiles(OUTCOMES, {"tau=0.1": 0.1, "tau=0.9": 0.9, "tau": 0.5})
    assert howsure.audit(table, quantiles="tau=0.1").schema.tracks[0].read_columns == ["tau=0.1"]


@pytest.mark.parametrize(
    ("quantiles", "message"),
    [
        ("var", "quantiles='var=0.05'"),
        ("var=99", "between 0 and 1"),
        ("vra=0.01", "no column 'vra'"),
        (["var=0.01", "var=0.05"], "level of their own"),
    ],
)
def test_a_level_that_cannot_be_used_is_refused(quantiles, message):
    with pytest.raises(InputError, match=message):
        howsure.audit(OUTCOMES.with_columns(var=-2.0), quantiles=quantiles)


def test_a_number_for_the_column_of_levels_is_sent_to_the_right_option():
    with pytest.raises(InputError, match=r"quantiles='NAME=0\.025'"):
        howsure.audit(OUTCOMES.with_columns(var=-2.0), quantiles="var", quantile_level=0.025)


def test_every_model_of_a_neuralforecast_frame_is_read_or_named():
    levels = {f"{stem}{x}": x for stem in ("NHITS_ql", "MLP-ql") for x in (0.1, 0.5, 0.9)}
    report = howsure.audit(with_quantiles(SERIES, levels | {"TFT_ql0.5": 0.5}))
    assert [result.model for result in report.results] == ["NHITS", "MLP"]
    assert "Left out 'TFT_ql0.5'" in report.to_dict()["notes"][0]


@pytest.mark.parametrize("layout", [None, "statsforecast"])
def test_a_renamed_series_and_time_must_be_named(layout):
    table = with_quantiles(SERIES, {"A-lo-80": 0.1, "A-hi-80": 0.9})
    renamed = table.rename({"unique_id": "sku", "ds": "week"})
    report = howsure.audit(renamed, layout=layout, time="week", cluster="sku")
    assert report.to_metrics() == howsure.audit(table).to_metrics()
    with pytest.raises(InputError, match=r"name the time with time=.* series with cluster="):
        howsure.audit(renamed, layout=layout)


def test_one_series_chosen_by_a_filter_is_not_a_lone_cluster():
    table = with_quantiles(SERIES, {"A-lo-80": 0.1, "A-hi-80": 0.9})
    alone = howsure.audit(table.filter(unique_id=3))
    assert howsure.audit(table, where="unique_id = 3").to_metrics() == alone.to_metrics()


def test_coverage_is_given_at_the_level_that_a_lone_band_states():
    table = with_quantiles(SERIES, {"A-lo-50": 0.25, "A-hi-50": 0.75})
    report = howsure.audit(table)
    held = (table["y"].abs() <= norm.ppf(0.75)).mean()
    assert (report.level, report.results[0].metrics["coverage"].value) == (0.5, pytest.approx(held))
    assert howsure.fit(table, method="conformal").fitted.schema.level == 0.9


def test_advice_to_leave_an_option_out_is_not_read_as_its_value():
    with pytest.raises(InputError, match="Leave layout= out"):
        howsure.audit(OUTCOMES, layout="prophet")
