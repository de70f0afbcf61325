"""The files of other tools, read with no roles."""

import hashlib
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError
from tests.commands import run, run_json, run_suggested, scores

RANDOM = np.random.default_rng(0)
DAYS = [date(2024, 1, 6) + timedelta(weeks=week) for week in range(60)]
SERIES = pl.DataFrame({"date": DAYS}).join(pl.DataFrame({"location": ["01", "US"]}), how="cross")
SERIES = SERIES.with_columns(observation=RANDOM.normal(10, 4, SERIES.height))
IDS = {
    "quantile": {"0.05": 8.4, "0.5": 10.0, "0.95": 11.6},
    "sample": {"a": 9.0, "b": 10.0, "c": 11.0},
    "pmf": {"low": 0.9, "high": 0.1},
    "mean": {"NA": 10.0},
}
OUTPUT = pl.concat(
    SERIES.select(
        "location",
        reference_date=pl.col("date") - timedelta(weeks=1),
        target=pl.lit("level" if kind == "pmf" else "cases"),
        target_end_date="date",
        output_type=pl.lit(kind),
        output_type_id=pl.lit(name),
        value=value,
    )
    for kind, values in IDS.items()
    for name, value in values.items()
)
HIGH = pl.col("observation") > 10
ORACLE = pl.concat(
    SERIES.select(
        "location",
        target_end_date="date",
        target=pl.lit("level" if kind == "pmf" else "cases"),
        output_type=pl.lit(kind),
        output_type_id=pl.lit(name),
        oracle_value=value.cast(float),
    )
    for kind, name, value in (
        ("quantile", "NA", pl.col("observation")),
        ("pmf", "high", HIGH),
        ("pmf", "low", ~HIGH),
    )
)
WIS = howsure.scores.wis(
    np.tile([8.4, 10, 11.6], (SERIES.height, 1)), [0.05, 0.5, 0.95], SERIES["observation"]
).mean()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, table):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (table.write_csv if name.endswith(".csv") else table.write_parquet)(name)


def hub(output=OUTPUT, target_data=None):
    write("hub/model-output/team-a/2024-01-06-team-a.csv", output)
    reordered = output.select(*output.columns[::-1], age=pl.lit(None, pl.String))
    write("hub/model-output/team-b/2024-01-06-team-b.parquet", reordered)
    Path("hub/model-output/README.md").write_text("Submissions")
    for name, table in (target_data or {"oracle-output.csv": ORACLE}).items():
        write(f"hub/target-data/{name}", table)


@pytest.mark.parametrize(
    ("flags", "score", "right"),
    [
        ("", "wis", [329.4545, 315.2393, 227.9527]),
        ("--output-type sample", "crps", [351.5887, 347.1502, 247.3640]),
        ("--output-type pmf", "brier", [1.282416, 0.914117, 1.014176]),
    ],
)
def test_the_example_hub_has_its_published_scores(shared, flags, score, right):
    found = scores(run_json("audit", shared / "data/hub", flags), score)
    assert list(found.values()) == pytest.approx(right, rel=1e-6)


@pytest.mark.parametrize(
    "target_data",
    [
        {"oracle-output.parquet": ORACLE},
        {
            f"oracle-output/target={target}/part-0.parquet": rows.drop("target")
            for (target,), rows in ORACLE.group_by("target")
        },
        {"time-series.csv": SERIES},
        {
            "time-series/as_of=2025-01-01/series.csv": SERIES.with_columns(observation=0),
            "time-series/as_of=2025-06-01/series.csv": SERIES,
        },
    ],
)
def test_a_hub_is_read_whatever_form_its_files_have(target_data):
    hub(target_data=target_data)
    report = run_json("audit hub")
    assert scores(report, "wis") == pytest.approx({"team-a": WIS, "team-b": WIS})
    assert report["skipped"] == 0


@pytest.mark.parametrize("kind", ["quantile", "sample", "pmf"])
def test_a_hub_goes_through_every_verb(kind):
    hub()
    ran = run("audit hub --reference hub --output-type", kind)
    assert f"Layout hubverse. Took output type {kind}; for another" in ran.out.splitlines()[0]
    run_suggested(ran, "fit")
    run_suggested(run("apply repair.json hub -o o.csv"), "audit")
    write("2025-03-01-team-a.csv", OUTPUT)
    assert run("apply repair.json 2025-03-01-team-a.csv -o o.parquet").code == 0
    found = pl.read_parquet("o.parquet")
    assert found[:, -1].is_not_null().equals(OUTPUT["output_type"] == kind)
    assert run("monitor hub --reference hub --every 4w --output-type", kind).code == 0
    if kind != "pmf":
        run_suggested(run("apply repair.json hub --adapt --delay 1w -o o.csv"), "audit")
    assert "is an input" in run("fit hub -o hub/target-data/oracle-output.csv").err


def test_a_draft_that_does_not_name_its_model_is_told_how_to():
    hub()
    run("fit hub -o repair.json")
    write("draft.csv", OUTPUT)
    ran = run("apply repair.json draft.csv --replace -o o.csv")
    assert ran.code == 2
    assert "2025-01-04-team-model.csv, or add a column 'model_id'" in ran.err


def test_targets_are_judged_apart_and_never_share_an_unnamed_series():
    deaths = {"target": pl.col("target").replace("cases", "deaths")}
    output = pl.concat([OUTPUT, OUTPUT.with_columns(**deaths)]).unique(maintain_order=True)
    hub(output, {"time-series.csv": SERIES})
    assert "--target" in run("audit hub").err
    assert scores(run_json("audit hub --target cases"), "wis")["team-a"] == pytest.approx(WIS)
    report = howsure.audit(output, truth=pl.concat([ORACLE, ORACLE.with_columns(**deaths)]))
    assert [r.group["target"] for r in report.results if r.group] == ["cases", "deaths"]
    assert ["wis" in r.metrics for r in report.results] == [False, True, True]
    hub(output, {"oracle-output.csv": pl.concat([ORACLE, ORACLE.with_columns(**deaths)])})
    assert run("audit hub --html page.html").code == 0


def test_a_model_with_no_outcome_yet_is_named_and_left_out():
    hub()
    write("hub/model-output/late/2030-01-01-late.csv", OUTPUT.with_columns(location=pl.lit("1")))
    report = run_json("audit hub")
    assert list(scores(report, "wis")) == ["team-a", "team-b"]
    assert "Left out 'late'" in report["notes"][0]


def cross_validation():
    rows = pl.DataFrame({"unique_id": range(12)}).join(pl.DataFrame({"ds": DAYS}), how="cross")
    rows = rows.with_columns(y=RANDOM.normal(size=rows.height))
    rows = pl.concat(rows.with_columns(cutoff=pl.col("ds") - timedelta(weeks=h)) for h in (1, 2))
    ends = {"": 0, "-lo-95": -1.96, "-lo-80": -1.28, "-hi-80": 1.28, "-hi-95": 1.96}
    return rows.with_columns(
        pl.lit(z * size).alias(model + end)
        for model, size in (("ETS", 1.0), ("my-net", 0.3))
        for end, z in ends.items()
    )


def test_statsforecast_has_a_forecaster_for_each_model():
    write("cv.csv", table := cross_validation())
    report = howsure.audit(table)
    assert report.schema.spec.levels == (0.025, 0.1, 0.9, 0.975)
    assert [(r.model, r.rows) for r in report.results] == [("ETS", 1440), ("my-net", 1440)]
    assert (report.schema.roles.time, report.schema.roles.cluster) == (("ds",), ("unique_id",))
    run_suggested(run("audit cv.csv"), "fit")
    assert run("fit cv.csv --method conformal -o r.json").code == 0
    run_suggested(run("apply r.json cv.csv -o o.csv"), "audit")
    repair, new = howsure.load("r.json"), table.drop("y", "cutoff")
    issued = howsure.AdaptiveIntervals(repair, delay="1w").interval(
        new.row(0, named=True), time=DAYS[0]
    )
    assert issued.upper == pytest.approx(repair.apply(new)["ETS_upper", "my-net_upper"].row(0))
    assert run("monitor cv.csv --reference cv.csv --every 4w").code == 0


def test_prophet_needs_its_level():
    table = {
        "ds": DAYS[:2],
        "yhat": [1, 1],
        "yhat_lower": [0, 0],
        "yhat_upper": [2, 2],
        "y": [1, 3],
    }
    with pytest.raises(InputError, match=r"interval_width.*level=0.8"):
        howsure.audit(table)
    assert howsure.audit(table, level=0.8).results[0].metrics["coverage"].value == 0.5


def test_a_table_that_only_resembles_a_layout_is_read_by_its_roles_or_refused():
    table = cross_validation()
    given = howsure.audit(table, lower="ETS-lo-80", upper="ETS-hi-80", level=0.8)
    assert (given.kind, given.schema.roles.layout) == ("interval", None)
    assert howsure.audit(table.with_columns(mean=0, sd=1)).kind == "normal"
    for roles, told in (({}, "No forecast"), ({"layout": "statsforecast"}, "unique_id")):
        with pytest.raises(InputError, match=told):
            howsure.audit(table.drop("unique_id"), **roles)
    with pytest.raises(InputError, match="No forecast"):
        howsure.audit(table, layout="")


def test_sharpebench_has_its_published_scores(shared):
    found = scores(run_json("audit", shared / "data/sharpebench_submissions.json"), "brier")
    assert found == pytest.approx(
        {"buy-and-hold": 0.25, "momentum": 0.243438, "random": 0.25}, abs=1e-6
    )
    found = scores(run_json("audit", shared / "data/sharpebench_ledger.json"), "brier")
    assert found == pytest.approx({"arena-reference": 0.09})


def test_runs_are_clusters_until_their_seeds_are_counted():
    runs = [
        {"confidences": [0.9] * 30, "outcomes": (RANDOM.random(30) < 0.5).tolist()}
        for _ in range(24)
    ]
    agents = [{"agent_id": "bold", "runs": runs}, {"agent_id": "hold", "runs": [{}] * 24}]
    Path("s.json").write_text(json.dumps(agents))
    report = run_json("audit s.json")
    assert report["roles"]["cluster"] == ["run"]
    assert "replicate" not in report["roles"]
    assert "Left out 'hold'" in report["notes"][0]
    assert run_json("audit s.json --seeds 2")["roles"]["replicate"] == ["seed"]
    assert "no whole number" in run("audit s.json --seeds 5").err
    run_suggested(run("audit s.json --seeds 2"), "fit")
    run_suggested(run("apply repair.json s.json -o o.csv"), "audit")
    assert run("monitor s.json --reference s.json --every 60").code == 0


def test_a_claim_counts_once_by_its_last_eligible_revision():
    ledger = {"schema_version": "sharpe.forecast-evidence.v1", "identity": {"agent_id": "a"}}
    ledger |= {"contracts": [], "revisions": [], "resolutions": []}
    for claim, kind, predictions, outcome in (
        ("up", "probability", [[0.1], [0.8], [1.0]], 1.0),
        ("open", "probability", [[0.5]], None),
        ("close", "normal", [[0.0, 1.0]], 0.0),
        ("side", "categorical", [[0.25, 0.75]], "b"),
    ):
        contract = {"contract_id": claim, "kind": kind, "instrument": "ES", "target": claim}
        contract |= {"resolves_at": 30, "categories": ["a", "b"] * (kind == "categorical")}
        text = json.dumps(contract, sort_keys=True, separators=(",", ":"))
        digest = hashlib.sha256(text.encode()).hexdigest()
        ledger["contracts"].append(contract)
        ledger["revisions"] += [
            {"claim_id": claim, "contract_sha256": digest, "ordinal": at, "prediction": stated}
            | {"status": "late" if at == 2 else "eligible"}
            for at, stated in enumerate(predictions)
        ]
        status = "pending" if outcome is None else "resolved"
        ledger["resolutions"].append({"claim_id": claim, "status": status, "outcome": outcome})
    Path("l.json").write_text(json.dumps(ledger))
    report = run_json("audit l.json")
    assert (scores(report, "brier"), report["skipped"]) == ({"a": pytest.approx(0.04)}, 1)
    assert scores(run_json("audit l.json --output-type categorical"), "brier") == {"a": 0.125}
    found = scores(run_json("audit l.json --output-type normal"), "crps")
    assert found == {"a": pytest.approx(0.233695, abs=1e-6)}


@pytest.mark.parametrize("goal", ["--within 20", "--output-type pmf"])
def test_a_rule_reads_a_hub_and_acts_only_on_its_output_type(goal):
    hub()
    assert run("decide hub --max-error 0.9 -o rule.json", goal).code == 0
    assert run("apply rule.json hub -o o.csv").code == 0
    acted = pl.read_csv("o.csv", infer_schema=False).filter(act="true")
    assert set(acted["output_type"]) == {"pmf" if "pmf" in goal else "quantile"}
    assert "is an input" in run("decide hub --max-error 0.9 --truth o.csv -o o.csv", goal).err


def test_prophet_goes_through_every_verb_with_its_outcomes_apart():
    rows = cross_validation().with_columns(ds=pl.int_range(pl.len()))
    write("y.csv", rows["ds", "y"])
    write("t.csv", rows.select("ds", yhat=0, yhat_lower=-0.5, yhat_upper=0.5))
    run_suggested(run("audit t.csv --level 0.8 --truth y.csv"), "fit")
    run_suggested(run("apply repair.json t.csv --truth y.csv --adapt --delay 1 -o o.csv"), "audit")
    assert run("monitor t.csv --reference t.csv --truth y.csv --level 0.8 --every 90").code == 0
