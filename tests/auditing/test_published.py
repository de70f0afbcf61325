"""Published scores of real forecasts, through the command line."""

import polars as pl
import pytest

from tests.commands import run, run_json

SPLIT = ("brier", "miscalibration", "discrimination", "uncertainty")
AGENTS = "--outcome up --prob p_up --model agent --replicate seed --time date --regime ret"
SOUNDINGS = "--outcome 'rho?' --outcome 'h?' --where \"split = 'test'\""


@pytest.fixture
def audit(shared):
    return lambda name, *flags: run_json("audit", shared / "data" / f"{name}.csv", *flags)


def values(result, names, digits=6):
    return tuple(round(result["metrics"][name]["value"], digits) for name in names)


def codes(result):
    return {finding["code"] for finding in result["findings"]}


def by_model(report):
    return {result["model"]: result for result in report["results"] if result["group"] is None}


def test_niamey(audit, shared):
    results = by_model(audit("niamey_2016", "--outcome obs --prob 'E*' --prob Logistic"))
    assert {model: values(result, SPLIT) for model, result in results.items()} == {
        "ENS": (0.266168, 0.066072, 0.044115, 0.244211),
        "EPC": (0.234282, 0.022350, 0.032279, 0.244211),
        "EMOS": (0.232025, 0.018283, 0.030469, 0.244211),
        "Logistic": (0.205746, 0.017076, 0.055541, 0.244211),
    }
    printed = run("audit", shared / "data/niamey_2016.csv", "--outcome obs --prob ENS --full").out
    assert all(figure in printed for figure in ("0.266168", "0.066072", "0.044115", "0.244211"))


def test_solar_flares(audit, shared):
    flags = "--outcome rlz.C1 --prob NOAA --prob ASSA"
    results = by_model(audit("solar_flares_C1_triptych", flags, "--prob MCSTAT"))
    assert values(results["NOAA"], (*SPLIT, "log_loss")) == (
        0.144097,
        0.006113,
        0.073322,
        0.211306,
        0.449395,
    )
    assert values(results["MCSTAT"], SPLIT[:3]) == (0.192874, 0.033562, 0.051994)
    assert results["ASSA"]["metrics"]["log_loss"] == {"value": "inf", "low": None, "high": None}
    assert "certain-and-wrong" in codes(results["ASSA"])

    results = by_model(audit("solar_flares_C1", flags))
    assert values(results["NOAA"], SPLIT) == (0.124920, 0.004783, 0.070903, 0.191039)
    assert (results["NOAA"]["skipped"], results["ASSA"]["skipped"]) == (0, 18)
    refused = run("audit", shared / "data/solar_flares_C1.csv", "--outcome rlz.C1 --prob MCSTAT")
    assert refused.code == 2
    assert "'MCSTAT' holds -0.01" in refused.err


def test_nfl(audit):
    report = audit("fte_nfl_elo", "--outcome result1 --prob elo_prob1 --where 'result1 != 0.5'")
    assert values(report["results"][0], SPLIT) == (0.211705, 0.000999, 0.032899, 0.243605)


def test_midterms(audit):
    flags = "--outcome Democrat_Won --prob Democrat_WinProbability --model version --case race"
    results = by_model(audit("fte_midterms_2018", flags, "--where 'uncalled = 0'"))
    scores = {model: values(result, ["brier"])[0] for model, result in results.items()}
    assert scores == {"lite": 0.034751, "classic": 0.030178, "deluxe": 0.026516}


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        (
            "fte_world_cup_men",
            "--classes prob2 --classes prob1 --classes probtie --outcome '*_outcome'",
            {"brier": 0.537532},
        ),
        (
            "hpc_cv_multiclass",
            "--classes VF --classes F --classes M --classes L",
            {"brier": 0.421679},
        ),
        (
            "cifar10_probs",
            "--classes 'p?'",
            {"brier": 0.109952, "log_loss": 0.249171, "accuracy": 0.9294},
        ),
        ("resnet110_confidence", "--outcome correct --prob confidence", {"ece": 0.047504}),
        (
            "rain_innsbruck",
            "--outcome rain --members 'rain*'",
            {"crps": 6.977277, "crps_fair": 6.543164},
        ),
    ],
)
def test_one_forecaster(audit, name, flags, expected):
    assert values(audit(name, flags)["results"][0], expected) == tuple(expected.values())


def test_temperatures(audit):
    members = [
        f"--members {m}" for m in ("CMCG", "ETA", "GASP", "GFS", "JMA", "NGPS", "TCWB", "UKMO")
    ]
    whole = audit("temp_pacific_northwest", *members, "--cluster date")["results"][0]
    day = audit("temp_pacific_northwest", *members, "--where 'date = 2004013100'")["results"][0]
    assert values(whole, ["crps"]) + values(day, ["crps"]) == (1.956809, 1.590730)
    assert (whole["verdict"], day["verdict"]) == ("fail", "unsure")


def test_covid_hub(audit):
    cases = [f"--case {c}" for c in ("location", "target_end_date", "target_type", "horizon")]
    report = audit("covid_hub_quantiles", *cases, "--by target_type")
    deaths = [r for r in report["results"] if r["group"] == {"target_type": "Deaths"}]
    assert {r["model"].split("-")[1]: values(r, ("wis", "coverage"), 4) for r in deaths} == {
        "ensemble": (41.4225, 1),
        "baseline": (159.4039, 1),
        "MechBayes": (52.6519, 0.875),
        "EpiNow2": (66.6428, 0.9076),
    }
    assert report["skipped"] == 144


def test_agents(audit, shared):
    reference = ("--reference", shared / "data/agents_reference.csv")
    results = by_model(audit("agents", AGENTS, *reference))
    assert {model: values(r, ("brier", "epistemic")) for model, r in results.items()} == {
        "cautious": (0.251855, 0.002756),
        "overfit": (0.303040, 0.121739),
        "cloned": (0.290151, 0.000788),
    }
    for result in results.values():
        assert values(result, ("aleatoric", "distributional")) == (0.991340, 0.415502)
        assert (result["rows"], result["effective_rows"]) == (6340, 1268)
        assert "no-skill" in codes(result)
    assert {"overconfident", "replicates-disagree"} <= codes(results["overfit"])
    assert {"replicates-identical", "confidently-wrong"} <= codes(results["cloned"])
    for year, outside in ((2020, True), (2023, False)):
        within = f"--where \"date >= '{year}-01-01' AND date <= '{year}-12-31'\""
        for result in audit("agents", AGENTS, within, *reference)["results"]:
            assert ("out-of-reference" in codes(result)) == outside


def test_flights(audit):
    report = audit("flights", "--outcome delay --level 0.9 --by carrier")
    whole, coverage = report["results"][0], report["results"][0]["metrics"]["coverage"]
    assert (whole["verdict"], whole["rows"], whole["skipped"]) == ("fail", 49_396, 1337)
    assert round(coverage["value"], 6) == 0.825674
    assert coverage["high"] - coverage["low"] > 4 * 2 * 1.96 * (0.8257 * 0.1743 / 49_396) ** 0.5
    (tiny,) = (r for r in report["results"] if r["group"] == {"carrier": "OO"})
    assert (tiny["verdict"], tiny["rows"]) == ("unsure", 6)
    assert tiny["metrics"]["coverage"]["low"] < 0.8


def test_soundings(audit, shared, tmp_path):
    report = audit("soundings", SOUNDINGS, "--members '{}_m*'")
    assert report["verdict"] == "fail"
    assert any("spread-uninformative" in codes(result) for result in report["results"])

    table = pl.read_csv(shared / "data/soundings.csv")
    for output in [result["output"] for result in report["results"][:-1]]:
        members = table.select(pl.col(f"^{output}_m.$")).to_numpy()
        table = table.with_columns(
            **{f"{output}_mu": members.mean(1), f"{output}_sd": members.std(1, ddof=1)}
        )
    table.write_parquet(tmp_path / "normal.parquet")
    report = run_json(
        "audit", tmp_path / "normal.parquet", SOUNDINGS, "--mean '{}_mu' --sd '{}_sd'"
    )
    assert report["results"][-1]["output"] == "(all)"
    assert values(report["results"][-1], ["coverage"]) == (0.0075,)
