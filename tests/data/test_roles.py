"""The role table, and all that follows from it."""

import json
import re
from dataclasses import fields

import polars as pl
import pytest

import howsure
from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.roles import ROLES, SETTINGS, RoleArguments, flag
from howsure.tables.source import ReadOptions
from tests.commands import run
from tests.samples import sample


def test_the_typed_keywords_are_those_of_the_table():
    reading = [field.name for field in fields(ReadOptions)]
    assert set(RoleArguments.__annotations__) == {*ROLES, *SETTINGS, *reading}


@pytest.mark.parametrize("verb", ["audit", "fit", "monitor"])
def test_each_verb_has_a_flag_for_each_role_that_it_reads(verb):
    shown = run(verb, "--help").out
    assert {r for r in ROLES if f"{flag(r)} " in shown.partition("Options:")[2]} == {
        name for name, role in ROLES.items() if verb in role.verbs
    }


@pytest.mark.parametrize("verb", ["audit", "fit", "monitor", "decide"])
def test_help_in_python_lists_the_keywords_that_the_command_groups(verb):
    grouped = run(verb, "--help").out.partition("\nOutcome:\n")[2]
    listed = re.findall(r"^- `(\w+)`", getattr(howsure, verb).__doc__, re.M)
    assert list(map(flag, listed)) == re.findall(r"^  (--[\w-]+)", grouped, re.M)
    assert len(set(listed)) == len(listed) > 40


@pytest.mark.parametrize("labels", [[10, 2, 1], ["10", "2", "1"]])
def test_every_verb_puts_groups_in_one_order(labels, tmp_path):
    table, roles = sample("normal", 900)
    table = table.with_columns(g=pl.Series(labels * 300))
    audited = howsure.audit(table, by="g", **roles).results[1:]
    watched = howsure.monitor(table, reference=table, every=30, by="g", **roles).results[1:]
    howsure.fit(table, by="g", method="conformal", **roles).save(tmp_path / "r.json")
    parts = json.loads((tmp_path / "r.json").read_text())["parts"][1:]
    for found in (
        [r.group["g"] for r in audited],
        [r.group["g"] for r in watched],
        [p["group"][0] for p in parts],
    ):
        assert found == ["1", "2", "10"]


def test_a_method_that_asks_for_a_role_not_given_ends_in_a_refusal():
    cases = Dataset.read(*open_forecasts(*sample("normal", 10))).collect()
    with pytest.raises(howsure.InputError, match="needs regime"):
        cases.values("regime")


@pytest.mark.parametrize(
    ("verb", "options", "role"),
    [
        ("monitor", {"reference": "old.csv", "every": 100}, "shortfall"),
        ("fit", {}, "regime"),
        ("decide", {"max_error": 0.1}, "regime"),
        ("decide", {"max_error": 0.1}, "shortfall"),
    ],
)
def test_a_role_that_a_verb_does_not_read_is_refused(verb, options, role):
    table = {"y": [0, 1], "prob": [0.2, 0.8], "x": [1.0, 2.0]}
    with pytest.raises(howsure.InputError, match=f"howsure.{verb}` does not read {role}="):
        getattr(howsure, verb)(table, **options, **{role: "x"})
