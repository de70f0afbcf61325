"""How quantile columns get their levels: from their names, the user, or Nixtla's bands."""

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri
from scipy.stats import norm

import howsure
from howsure import HowsureWarning, InputError
from tests.commands import run, run_json, run_suggested
from tests.samples import assert_same, figures, sample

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


@pytest.fixture
def saved(tmp_path):
    def save(table):
        pl.DataFrame(table).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return save


def test_a_lone_quantile_takes_its_own_level(saved):
    path = saved(sample("quantiles")[0])
    alone = howsure.audit(path, quantiles="q0.95")
    assert_same(howsure.audit(path, quantiles="q0.95", level=0.95), alone)
    assert "Leave --level out, or choose among 0.9, 0.5." in run("audit", path, "--level 0.95").err


@pytest.mark.parametrize(
    "names", [("m-lo-{}", "m-hi-{}", 80, 80, 95, 95), ("lo_q{}", "hi_q{}", 0.1, 0.9, 0.025, 0.975)]
)
def test_bands_whose_names_show_another_level_are_questioned(names):
    lower, upper, *levels = names
    columns = [name.format(level) for name, level in zip((lower, upper) * 2, levels, strict=True)]
    table = {"y": [0.0]} | dict(zip(columns, ([-1.28], [1.28], [-1.96], [1.96]), strict=True))
    with pytest.raises(InputError, match=r"shows a level of 0\.8,"):
        howsure.audit(table, lower=columns[::2], upper=columns[1::2], level=0.95)
    with pytest.warns(HowsureWarning, match=r"shows a level of 0\.8,"):
        howsure.audit(table, lower=columns[0], upper=columns[1], level=0.95)


def test_half_a_forecast_is_filled_in_or_named(saved):
    long = {"case": [1, 1], "y": [3, 3], "tau": [0.1, 0.9], "value": [1, 5]}
    assert run("audit", saved(long), "--quantile-level tau").code == 0
    long["x"] = long.pop("value")
    assert "goes with --value" in run("audit", saved(long), "--quantile-level tau").err


ROW = pl.int_range(pl.len())


def long_quantiles(name, cases, levels, error=1.0, seed=0):
    outcome = np.random.default_rng(seed).normal(0, error, cases)
    return pl.DataFrame(
        {
            "target": name,
            "id": np.repeat(np.arange(cases), len(levels)),
            "quantile_level": np.tile(levels, cases),
            "value": np.tile(ndtri(levels), cases),
            "outcome": np.repeat(outcome, len(levels)),
        }
    )


def test_each_target_is_judged_on_its_own_levels():
    good = long_quantiles("good", 4000, [0.05, 0.5, 0.95])
    bad = long_quantiles("bad", 1000, [0.05, 0.95], error=5, seed=1)
    report = howsure.audit(pl.concat([good, bad]), case=["target", "id"], by="target")
    assert (report.verdict, report.skipped) == ("fail", 0)
    for result, alone in zip(report.results[1:], (bad, good), strict=True):
        expected = howsure.audit(alone, case="id").results[0]
        assert result.verdict == expected.verdict
        for name in ("wis", "coverage", "width", "interval_score", "mace"):
            assert result.metrics[name].value == pytest.approx(expected.metrics[name].value)
        assert result.metrics["coverage"].low == pytest.approx(expected.metrics["coverage"].low)


def test_a_level_that_few_forecasts_have_is_judged_on_those():
    table, roles = sample("quantiles", 20_000)
    wrong = pl.when(ROW % 10 == 0).then(pl.col("q0.75"))
    result = howsure.audit(table.with_columns(wrong.alias("q0.6")), **roles).results[0]
    assert result.verdict == "fail"
    assert "below its 60% quantile 7" in result.findings[0].message


def test_a_stray_level_costs_no_row_and_no_pass():
    table = long_quantiles("a", 6000, [0.05, 0.5, 0.95])
    stray = table.head(1).with_columns(quantile_level=0.25, value=-0.67)
    report = howsure.audit(pl.concat([table, stray]), case="id")
    assert (report.verdict, report.results[0].rows) == ("pass", 6000)
    assert figures(report, ["value"]) == pytest.approx(
        figures(howsure.audit(table, case="id"), ["value"]), abs=2e-3
    )


def test_models_are_compared_on_the_levels_that_they_share():
    outer, every = (long_quantiles("t", 500, q) for q in ([0.05, 0.95], [0.05, 0.3, 0.5, 0.95]))
    both = pl.concat([outer.with_columns(model=pl.lit("a")), every.with_columns(model=pl.lit("b"))])
    report = howsure.audit(both, case="id")
    assert (report.comparisons[0].value, report.comparisons[0].cases) == (0, 500)
    assert all(abs(result.metrics["skill"].value) < 0.01 for result in report.results)


@pytest.mark.parametrize("verb", ["fit -o r.json", "monitor --every 10 --reference t.csv"])
def test_fit_and_monitor_name_a_level_that_many_forecasts_lack(verb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = long_quantiles("a", 300, [0.05, 0.5, 0.95])
    pl.concat([table, table.head(1).with_columns(quantile_level=0.25)]).write_csv("t.csv")
    ran = run(verb, "t.csv --case id")
    assert ran.code == 2
    assert "299 of 300 forecasts lack the level 0.25" in ran.err
    assert run(verb, "t.csv --case id --where 'quantile_level != 0.25'").code == 0
