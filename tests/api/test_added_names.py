"""What `apply` calls the columns and variables that it adds."""

import numpy as np
import polars as pl
import xarray as xr

import howsure
from tests.commands import run, run_suggested


def test_a_rule_for_classes_adds_act_to_a_dataset():
    random = np.random.default_rng(0)
    chances = random.dirichlet([0.2, 0.2, 0.2], 400)
    happened = random.multinomial(1, chances).argmax(axis=1)
    data = xr.Dataset({"y": ("row", happened), "p": (("row", "class"), chances)})
    rule = howsure.decide(data, outcome="y", classes="p", max_error=0.2)
    decided = rule.apply(data)
    assert set(decided) == {"y", "p", "act"}
    assert decided["act"].any()
    np.testing.assert_array_equal(decided["act"], rule.act(classes=chances))


def test_an_interval_named_after_its_outcome_is_repaired_beside_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = np.random.default_rng(0).normal(0, 2, 600)
    pl.DataFrame({"y": outcome}).with_columns(y_lower=-1.0, y_upper=1.0).write_csv("past.csv")
    assert run("fit past.csv --lower y_lower --upper y_upper --level 0.9 -o r.json").code == 0
    applied = run("apply r.json past.csv -o out.csv")
    table = pl.read_csv("out.csv")
    assert table.columns[3:] == ["y_repaired_lower", "y_repaired_median", "y_repaired_upper"]
    assert (table["y_upper"] == 1).all()
    assert (table["y_repaired_upper"] > 2.5).all()
    (audited,) = run_suggested(applied, "audit")
    assert "--lower y_repaired_lower" in audited.out


def test_so_is_one_in_a_dataset_with_several_outputs():
    outcome = xr.DataArray(np.random.default_rng(0).normal(0, 2, (300, 2)), dims=("row", "depth"))
    data = xr.Dataset({"y": outcome, "y_lower": 0 * outcome - 1, "y_upper": 0 * outcome + 1})
    repair = howsure.fit(data, outcome="y", lower="y_lower", upper="y_upper", level=0.9)
    repaired = repair.apply(data)
    assert repaired["y_upper"].equals(data["y_upper"])
    np.testing.assert_array_equal(repaired["y_repaired_upper"], repair.intervals(data)[2])
