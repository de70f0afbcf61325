"""What the first screen says of a baseline, of huge misses, and of an unsure record."""

import re

import numpy as np
import polars as pl
import pytest

import howsure
from tests import commands

ROLES = {"outcome": "y", "mean": "mean", "sd": "sd", "model": "version", "case": "id"}


def versions(new_error, old_sd):
    """The old version misses by 2 and states `old_sd`. The new one is calibrated."""
    random, rows = np.random.default_rng(0), 8000
    # Each error is the one before it and a further, independent part.
    parts = random.normal(0, np.sqrt([1, 3, 32]), (rows, 3))
    errors = dict(zip((1, 2, 6), parts.cumsum(axis=1).T, strict=True))
    outcome = random.normal(0, 20, rows) + errors[6]
    table = pl.DataFrame({"id": range(rows), "y": outcome})
    return pl.concat(
        table.with_columns(mean=outcome - errors[error], version=pl.lit(name), sd=float(sd))
        for name, error, sd in (("old", 2, old_sd), ("new", new_error, new_error))
    )


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("old_sd", [2, 0.5])
@pytest.mark.parametrize(("new_error", "code"), [(1, 0), (6, 1)])
def test_the_gate_goes_by_the_new_version_alone(new_error, code, old_sd, tmp_path):
    versions(new_error, old_sd).write_parquet(tmp_path / "versions.parquet")
    flags = " ".join(f"--{role} {column}" for role, column in ROLES.items())
    ran = commands.run("audit", tmp_path / "versions.parquet", flags, "--baseline old --gate")
    assert ran.code == code
    assert re.search(r"^  old +baseline ", ran.out, re.MULTILINE)
    assert "(old)" not in ran.out
    assert "howsure fit" not in ran.out
    assert "Cannot be trusted" not in ran.out
    assert ("Worse than the baseline: new." in ran.out) == bool(code)
    assert ("Keep the baseline." in ran.out) == bool(code)


def test_a_baseline_has_no_verdict_in_any_medium(tmp_path):
    report = howsure.audit(versions(1, old_sd=0.5), **ROLES, baseline="old")
    report.to_html(tmp_path / "page.html")
    assert 'class="mark fail"' not in (tmp_path / "page.html").read_text("utf-8")
    for text in (report.to_text(full=True), report.to_markdown(full=True)):
        assert not re.search(r"\bfail\b|howsure\.fit", text)
    assert "howsure.fit" not in str(report.to_dict())
    assert report.to_metrics()["old/judged"] == 0
    legend = report.plot()["models"].legends[0]
    assert "baseline" in [text.get_text() for text in legend.get_texts()]


def test_scores_of_numbers_are_compared_as_ratios():
    report = howsure.audit(versions(1, old_sd=2), **ROLES)
    sentence = r"new leads old, at (0\.\d+) \(0\.\d+ to 0\.\d+\) times its score: real"
    for text in (report.to_text(), report.to_text(full=True)):
        assert float(re.search(sentence, words(text))[1]) == pytest.approx(0.5, abs=0.02)
    (axes,) = report.plot()["differences"].axes
    assert axes.get_xlabel() == "Ratio of CRPS"
    assert axes.lines[0].get_xdata() == pytest.approx([0.5], abs=0.02)


def test_huge_misses_of_a_passing_interval_are_in_the_headline():
    outcome = np.random.default_rng(0).normal(size=8000)
    outcome[::125] = 40
    ends = {"lower": np.full(8000, -1.68), "upper": np.full(8000, 1.68)}
    report = howsure.audit(outcome=outcome, **ends, level=0.9)
    assert report.verdict == "pass"
    assert "Some of its misses are huge." in words(report.to_text().partition("\n\n")[0])
    assert "Allow for such losses." in words(report.to_text())


def test_an_unsure_model_has_its_bound_in_the_table():
    random = np.random.default_rng(0)
    prob = random.uniform(size=400)
    table = {"y": random.uniform(size=400) < prob, "a": prob, "b": prob.round(1)}
    report = howsure.audit(table, outcome="y", prob=["a", "b"])
    bound = f"within {report.results[0].shown.gap_bound:.2g}"
    for text in (report.to_text(), report.to_text(full=True)):
        assert re.search(rf"^  a +unsure .*{bound}", text, re.MULTILINE)


@pytest.mark.parametrize("days", [3, 30, 300])
def test_an_unsure_record_is_never_asked_for_rows(days):
    random = np.random.default_rng(0)
    prob = random.uniform(size=days)
    time = np.datetime64("2024-01-01") + np.arange(days)
    report = howsure.audit(outcome=random.uniform(size=days) < prob, prob=prob, time=time)
    assert report.verdict == "unsure"
    assert "stretches of time" in words(report.to_text())
    assert "rows like these" not in words(report.to_text())


def test_the_first_screen_names_the_models_that_beat_the_baseline():
    better, worse = versions(1, old_sd=2), versions(6, old_sd=2).filter(version="new")
    near_copy = better.filter(version="new").with_columns(version=pl.lit("newer"), sd=1.01)
    table = pl.concat([better, near_copy, worse.with_columns(version=pl.lit("worse"))])
    text = words(str(howsure.audit(table, **ROLES, baseline="old")))
    named = re.search(r"Shown to beat the baseline: ([^.]+)\.", text)[1]
    assert set(named.split(", ")) == {"new", "newer"}


def test_every_model_that_is_outside_the_reference_is_named():
    calm = np.random.default_rng(1).normal(size=8000)
    table = versions(1, 2).with_columns(ret=np.tile(5 * calm, 2))
    reference = pl.DataFrame({"ret": calm})
    text = words(str(howsure.audit(table, **ROLES, regime="ret", reference=reference)))
    named = re.search(r"out-of-reference \((\w+)\): .*? Also: (\w+)\.", text)
    assert set(named.groups()) == {"old", "new"}
