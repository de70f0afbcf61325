import shlex
from pathlib import Path

import polars as pl
import pytest
from scipy.special import logit

import howsure
from tests.commands import run, run_json
from tests.repairs.cases import LONG_ROLES, ROLES, fitted, long_quantiles, table, two_outputs


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def applied(repair, new, flags="", output="out.csv"):
    """What `apply` printed, and the audit of each command in that."""
    repair.save("r.json")
    new.write_csv("new.csv")
    ran = run("apply r.json new.csv -o", shlex.quote(output), flags)
    assert ran.code == 0, ran.err
    commands = [line for line in ran.out.splitlines() if line.startswith("  howsure audit")]
    return ran, [run_json(command.removeprefix("  howsure")) for command in commands]


def metric(result, name):
    return result["metrics"][name]["value"]


@pytest.mark.parametrize("output", ["out.csv", "it's out.parquet", "out.xlsx"])
@pytest.mark.parametrize("kind", ROLES)
def test_the_printed_command_audits_the_repaired_columns(kind, output):
    repair = fitted(kind, data=table(kind, 2000))
    _, (audit,) = applied(repair, table(kind, 600, seed=1), output=output)
    assert audit["results"][0]["rows"] == 600
    assert metric(audit["results"][0], "calibration_gap") < 0.06


@pytest.mark.parametrize(("scale", "to"), [("percent", lambda p: 100 * p), ("logits", logit)])
def test_other_scales_are_repaired_onto_0_to_1(scale, to):
    data = table("binary", 2000)
    data = data.with_columns(
        p=to(data["p"].to_numpy()), y=pl.col("y").replace_strict([1, 0], ["up", "down"])
    )
    ran, (audit,) = applied(fitted("binary", data=data, positive="up", **{scale: True}), data)
    assert "from 0 to 1" in " ".join(ran.out.split())
    assert metric(audit["results"][0], "ece") < 0.03


@pytest.mark.parametrize("flags", ["--joint", "--per-output", "--side upper", "--side lower"])
def test_the_command_is_right_for_several_outputs(flags):
    repair = howsure.fit(two_outputs(4000, 0, 0), outcome=["u", "v"], mean="{}_mean")
    _, (audit,) = applied(repair, two_outputs(2000, 1, 0), f"--level 0.8 {flags}")
    assert [result["output"] for result in audit["results"]][:2] == ["u", "v"]
    assert audit["verdict"] != "fail"


@pytest.mark.parametrize(("flags", "audits"), [("", 1), ("--side upper", 2)])
def test_numbers_side_by_side_are_named_after_their_forecasts(flags, audits):
    data = table("point").with_columns(other=pl.col("center") + 9)
    _, reports = applied(fitted("point", data=data, mean=["center", "other"]), data, flags)
    assert len(reports) == audits
    assert sum(len(audit["results"]) for audit in reports) == 2
    assert {"center_lower", "other_upper"} < set(pl.read_csv("out.csv").columns)


def test_long_form_has_its_quantiles_and_its_intervals_audited():
    repair = howsure.fit(long_quantiles(300), **LONG_ROLES)
    _, audits = applied(repair, long_quantiles(200, seed=1))
    assert [audit["kind"] for audit in audits] == ["quantiles", "interval"]
    for result in (result for audit in audits for result in audit["results"]):
        assert result["rows"] == 200
        assert metric(result, "coverage") == pytest.approx(0.9, abs=0.07)


def test_infinite_intervals_are_never_passed_off_as_audited():
    data = table("point", 530).with_columns(g=pl.int_range(530) < 30)
    repair = fitted("point", "conformal", data, by="g")
    ran, (audit,) = applied(repair, data, "--level 0.99")
    assert "The interval is infinite at 99% for 'true'" in ran.err
    assert "Some intervals are infinite" in ran.out
    assert audit["results"][0]["rows"] == 500
    ran, audits = applied(repair, data, "--level 0.9999")
    assert "nothing to audit" in ran.out
    assert audits == []
    assert set(pl.read_csv("out.csv", infer_schema=False)["y_upper"]) == {"inf"}


def test_every_row_and_the_text_of_every_column_is_kept():
    fitted("binary").save("r.json")
    lines = ["id,note,p,when", '007,"a, b",0.50,1/2/24', "1e3,NA,,", "-0.10,TRUE,.9,2024"]
    Path("new.csv").write_text("\n".join(lines) + "\n")
    ran = run("apply r.json new.csv -o out.csv")
    written = [line.rpartition(",") for line in Path("out.csv").read_text().splitlines()]
    assert [kept for kept, _, _ in written] == lines
    assert [bool(new) for _, _, new in written] == [True, True, False, True]
    assert "once it has the outcomes, in 'y'" in ran.out


def test_on_standard_output_there_is_only_the_table(capfd):
    from howsure.cli.main import main

    fitted("point").save("r.json")
    Path("new.csv").write_text("center\n1\n")
    assert main(["apply", "r.json", "new.csv", "-o", "-", "--quantile", "0.1"]) == 0
    out, err = capfd.readouterr()
    assert out.splitlines()[0] == "center,y_lower,y_median,y_upper,y_q0.1"
    assert len(out.splitlines()) == 2
    assert "howsure audit FILE" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("r.json new.csv -o new.csv", "would be overwritten"),
        ("r.json new.csv -o r.json", "would be overwritten"),
        ("r.json out.csv -o again.csv", "'p_repaired' would overwrite"),
        ("new.csv new.csv -o out.csv", "not a saved repair"),
        ("none.json new.csv -o out.csv", "Cannot read none.json"),
        ("r.json new.csv -o out.csv --joint", "--joint is for forecasts of numbers"),
        ("r.json bad.csv -o out.csv", "holds 85"),
    ],
)
def test_bad_input_exits_with_2_and_loses_nothing(arguments, message, tmp_path):
    applied(fitted("binary"), table("binary", 20))
    Path("bad.csv").write_text("p\n0.5\n85\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    ran = run("apply", arguments)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
