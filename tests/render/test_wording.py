"""What every medium says of things that `render` has never heard of, and in whose words."""

import pickle
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.auditing.results import Finding
from howsure.stats.estimates import Metric
from tests.commands import run
from tests.render.reports import of_kind, page_of, text_of
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def in_each_medium(result):
    return " ".join(result.to_text(full=True).split()), text_of(page_of(result))


def two_models(names=("a", "b")):
    table, _ = sample("binary", 300, sureness=3)
    table = table.select("y", pl.col("p").alias(names[0]), (1 - pl.col("p")).alias(names[1]))
    return howsure.audit(table, outcome="y", prob=list(names))


@pytest.mark.parametrize("make", [lambda: of_kind("binary"), two_models])
def test_a_new_check_and_a_new_main_score_go_by_their_own_names(make, monkeypatch):
    report = make()
    metrics = {"tail_gap": Metric(0.4321, 0.25, 0.75), "energy_score": Metric(7.654)}
    finding = Finding("thin-tails", "The tails are thin.", "Fatten them.")
    results = [replace(r, metrics=r.metrics | metrics, findings=(finding,)) for r in report.results]
    monkeypatch.setattr(type(report), "main_score", "energy_score")
    text, page = in_each_medium(replace(report, results=tuple(results)))
    figures = ("0.4321", "0.2500 to 0.7500", "7.654"), ("0.4", "0.2 to 0.8", "7.65")
    for shown, digits in zip((text.lower(), page.lower()), figures, strict=True):
        for part in ("tail gap", "energy score", *digits):
            assert part in shown
        assert all(part in shown for part in ("thin-tails", "the tails are thin.", "fatten them."))
    assert "Thin tails" in page
    assert page.index("The tails are thin.") < page.index("Findings")


def test_keywords_spare_the_users_names():
    for shown in in_each_medium(two_models(("--by", "`howsure fit`"))):
        assert "prob=['--by', '`howsure fit`']" in shown
        assert "--by leads `howsure fit` by" in shown
        assert "(no time= or cluster=)" in shown
        assert "by=" not in shown


def test_only_a_result_of_a_frame_or_arrays_names_keywords(tmp_path):
    table, roles = sample("binary", 300)
    table.write_csv(path := tmp_path / "t.csv")
    assert (
        str(howsure.audit(path, **roles)) + "\n" == run("audit", path, "--outcome y --prob p").out
    )
    report = howsure.audit(table, **roles, reference=path)
    assert "outcome='y', prob='p'" in str(report)
    assert "--time" in report.to_dict()["results"][0]["evidence"]
    repair = howsure.fit(table, **roles)
    assert "prob='p'" in str(pickle.loads(pickle.dumps(repair)))
    repair.save(tmp_path / "repair.json")
    assert "--prob p" in str(howsure.load(tmp_path / "repair.json"))


@pytest.fixture
def saved(tmp_path):
    def save(table):
        pl.DataFrame(table).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return save


def test_groups_whose_gaps_could_be_chance_are_listed_by_gap(saved):
    outcome = np.concatenate([np.repeat([0, 2], [held, 20 - held]) for held in (18, 17, 15)])
    table = pl.DataFrame({"y": outcome, "g": np.repeat(list("abc"), 20)})
    ran = run("audit", saved(table.with_columns(lower=-1, upper=1)), "--by g --level 0.9")
    assert re.findall(r"^  ([abc])  ", ran.out, re.M) == ["c", "b", "a"]
