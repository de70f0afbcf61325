"""Outcomes in a second table: its keys, its own form, and what the join shows."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import howsure
from howsure import InputError
from howsure.tables import batches
from tests.commands import run, run_json, run_suggested

ROWS = 400
RANDOM = np.random.default_rng(3)
DAYS = pl.Series("day", [date(2020, 1, 1) + timedelta(days=n) for n in range(ROWS)])
FORECASTS = pl.DataFrame({"id": range(ROWS), "prob": RANDOM.random(ROWS)})
TRUTH = pl.DataFrame(
    {"id": range(ROWS), "y": (RANDOM.random(ROWS) < FORECASTS["prob"].to_numpy()) * 1}
)
BRIER = ((FORECASTS["prob"] - TRUTH["y"]) ** 2).mean()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_all_joined(report):
    assert report.results[0].rows == ROWS
    assert report.results[0].metrics["brier"].value == pytest.approx(BRIER)


def test_keys_without_a_match_are_shown_in_every_verb_and_medium():
    ids = [f"{n:04}" if n % 2 else f"A{n}" for n in range(ROWS)]
    FORECASTS.with_columns(id=pl.Series(ids)).write_csv("f.csv")
    TRUTH.with_columns(id=pl.Series(ids).str.strip_chars_start("0")).write_csv("t.csv")
    sentence = "no match for 200 rows, such as id '0001'; the truth has id '1'."
    for command in (
        "audit f.csv --html a.html --markdown a.md --json a.json",
        "fit f.csv -o repair.json",
        "decide f.csv --max-error 0.3 -o rule.json",
        "monitor f.csv --reference f.csv --every 50 --delay 0",
        "apply repair.json f.csv -o out.csv",
    ):
        ran = run(command, "--truth t.csv")
        assert sentence in " ".join((ran.out + ran.err).split()), command
    for name in ("a.html", "a.md", "a.json"):
        assert "no match for 200 rows" in Path(name).read_text(encoding="utf-8")
    assert "0001" not in Path("repair.json").read_text()


def test_each_label_that_the_truth_lacks_is_named():
    sites = pl.Series("site", ["Bonn", "St. Louis", "New York", "São Paulo"] * (ROWS // 4))
    respelled = sites.replace({"St. Louis": "St Louis", "New York": "NY", "São Paulo": "Sao Paulo"})
    report = howsure.audit(
        FORECASTS.with_columns(sites), truth=TRUTH.with_columns(respelled), on=["site", "id"]
    )
    for medium in (" ".join(str(report).split()), str(report.to_dict()["notes"])):
        assert "such as site 'St. Louis'" in medium
        assert "It also lacks site 'New York' and 'São Paulo'." in medium
        assert "lacks id" not in medium


@pytest.mark.parametrize("key", ["id", "day"])
def test_rows_after_the_last_outcome_are_only_pending(key):
    forecasts = FORECASTS.with_columns(DAYS)
    truth = TRUTH.with_columns(DAYS).select(key, "y").head(300)
    report = howsure.audit(forecasts, truth=truth, time="day" if key == "id" else None)
    assert "no match" not in str(report)
    assert "no match for 1 row" in str(howsure.audit(forecasts, truth=truth[1:], time="day"))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("%d/%m/%Y", "%m/%d/%Y"),
        ("%-m/%-d/%Y", "%m/%d/%Y"),
        ("%Y-%m-%d", "%d.%m.%Y"),
        ("%Y-%m-%dT09:00", "%Y-%m-%d 09:00:00"),
        ("%d %b %Y", "%Y%m%d"),
        ("%Y%m%d", "%F"),
    ],
)
@pytest.mark.parametrize("dates", [None, "day-first"])
def test_dates_are_matched_as_dates(ours, theirs, dates):
    times = DAYS.cast(pl.Datetime)
    FORECASTS.with_columns(id=times.dt.to_string(ours)).write_csv("f.csv")
    TRUTH.with_columns(id=times.dt.to_string(theirs)).write_csv("t.csv")
    assert_all_joined(howsure.audit("f.csv", truth="t.csv", dates=dates))


def test_a_key_that_leaves_its_order_open_needs_dates():
    forecasts = {"day": ["01/02/2024", "02/01/2024"], "prob": [1.0, 0.0]}
    truth = {"day": ["02/01/2024", "01/02/2024", "01/13/2024"], "y": [1, 0, 0]}
    with pytest.raises(InputError, match="dates='day-first'"):
        howsure.audit(forecasts, truth=truth)
    report = howsure.audit(forecasts, truth=truth, dates="day-first")
    assert report.results[0].metrics["brier"].value == 0


def test_keys_may_have_other_names_in_the_truth():
    FORECASTS.write_csv("f.csv")
    TRUTH.rename({"id": "key"}).with_columns(id=pl.col("key").reverse()).write_csv("t.csv")
    assert_all_joined(howsure.audit("f.csv", truth="t.csv", on="id=key"))
    howsure.fit("f.csv", truth="t.csv", on="id=key").save("repair.json")
    assert json.loads(Path("repair.json").read_text())["format"] == 3
    assert howsure.load("repair.json").apply(FORECASTS, truth="t.csv")["y"].equals(TRUTH["y"])
    assert run("monitor f.csv --reference f.csv --every 50 --truth t.csv --on id=key").code == 0


def test_the_truth_has_a_sheet_of_its_own():
    with xlsxwriter.Workbook("book.xlsx") as book:
        FORECASTS.write_excel(book, "forecasts")
        TRUTH.write_excel(book, "outcomes")
    assert "--truth-sheet" in run("audit book.xlsx --sheet forecasts --truth book.xlsx").err
    assert_all_joined(
        howsure.audit("book.xlsx", sheet="forecasts", truth="book.xlsx", truth_sheet="outcomes")
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_the_truth_has_an_encoding_and_a_separator_of_its_own(encoding):
    named = pl.format("Köln {}", "id").alias("id")
    Path("f.csv").write_text(FORECASTS.with_columns(named).write_csv(separator=";"), "cp1252")
    Path("t.csv").write_text(TRUTH.with_columns(named).write_csv(), encoding)
    assert_all_joined(howsure.audit("f.csv", truth="t.csv", encoding="cp1252", separator=";"))


@pytest.mark.parametrize("name", ["won", "y", "label"])
def test_the_outcome_comes_from_the_truth(name):
    forecasts = FORECASTS.with_columns(label=pl.col("prob") > 0.5)
    assert_all_joined(howsure.audit(forecasts, truth=TRUTH.rename({"y": name})))
    with pytest.raises(InputError, match="Name the column of what happened"):
        howsure.audit(forecasts, truth=TRUTH.select("id", won="y", lost=1 - pl.col("y")))


def test_a_guessed_key_that_loses_rows_is_refused():
    forecasts = FORECASTS.with_columns(date=DAYS)
    truth = TRUTH.with_columns(date=pl.lit(DAYS) + pl.duration(days=1000 * pl.col("y")))
    with pytest.raises(InputError, match=r"match 400\. Name the keys, as in on"):
        howsure.audit(forecasts, truth=truth)
    assert_all_joined(howsure.audit(forecasts, truth=truth, on="id"))


def test_a_truth_of_one_day_is_joined_on_that_day():
    forecasts = pl.concat(FORECASTS.with_columns(date=day) for day in DAYS[:2])
    assert_all_joined(howsure.audit(forecasts, truth=TRUTH.with_columns(date=DAYS[0])))


@pytest.mark.parametrize("source", ["frame", "pandas", "f.csv"])
def test_apply_gives_the_outcome_of_a_text_file_as_a_number(source):
    forecasts = FORECASTS.select("id", mean="prob", sd=1.0)
    forecasts.write_csv("f.csv")
    outcomes = RANDOM.normal(size=ROWS).round(2)
    TRUTH.with_columns(y=outcomes).write_csv("t.csv", separator=";", decimal_comma=True)
    data = {"frame": forecasts, "pandas": forecasts.to_pandas()}.get(source, source)
    repair = howsure.fit(data, truth="t.csv", method="conformal")
    assert list(repair.apply(data, truth="t.csv")["y"]) == list(outcomes)


def rounds(events=40, count=10):
    """Forecasts of each event, in each of several rounds; and the events' outcomes."""
    truth = pl.DataFrame({"event": range(events), "y": RANDOM.normal(size=events)})
    truth = truth.with_columns(site=pl.col("event") % 2, event=pl.col("event") // 2)
    return truth.drop("y").join(pl.DataFrame({"date": DAYS[:count]}), how="cross"), truth


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("streamed", [True, False])
def test_forecasts_that_share_an_outcome_are_a_cluster(timed, streamed, monkeypatch):
    forecasts, truth = rounds()
    forecasts = forecasts.with_columns(mean=0.0, sd=1.0).drop([] if timed else ["date"])
    forecasts.write_parquet("f.parquet")
    whole = forecasts.join(truth, ["event", "site"], maintain_order="left")
    expected = howsure.audit(whole, outcome="y", cluster="y").results[0]
    if streamed:
        monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
        monkeypatch.setattr(batches, "BATCH_ROWS", 70)
    result = howsure.audit("f.parquet", truth=truth).results[0]
    assert result.effective_rows == pytest.approx(expected.effective_rows)
    assert result.effective_rows < 60
    assert howsure.audit("f.parquet", truth=truth, cluster="").schema.roles.cluster == ()


def test_clusters_of_outcomes_go_through_every_verb():
    forecasts, truth = rounds()
    levels = pl.DataFrame({"quantile_level": [0.05, 0.5, 0.95], "value": [-0.3, 0.0, 0.3]})
    forecasts.join(levels, how="cross").write_csv("f.csv")
    truth.write_csv("t.csv")
    run_suggested(run("audit f.csv --truth t.csv"), "fit")
    assert run("apply repair.json f.csv -o new.csv").code == 0
    ran = run("apply repair.json f.csv --truth t.csv -o out.csv")
    assert "--cluster truth_key" in ran.out
    run_suggested(ran, "audit")
    assert run("monitor f.csv --reference f.csv --truth t.csv --every 2d").code == 0


def test_models_and_lookups_make_no_cluster():
    models = pl.concat(FORECASTS.with_columns(model=pl.lit(name)) for name in "ab")
    for case in ("id", None):
        assert howsure.audit(models, truth=TRUTH, case=case).schema.roles.cluster is None
    FORECASTS.with_columns(TRUTH["y"], site=pl.col("id") % 2).write_csv("f.csv")
    Path("sites.csv").write_text("site,region\n0,north\n1,south\n")
    report = run_json("audit f.csv --truth sites.csv --outcome y --by region")
    assert "cluster" not in report["roles"]


def test_a_key_may_be_named_like_a_pattern():
    name = {"id": "^i.*$"}
    assert_all_joined(howsure.audit(FORECASTS.rename(name), truth=TRUTH.rename(name)))


def test_a_glob_of_features_does_not_hide_the_outcome():
    forecasts = FORECASTS.with_columns(size=pl.col("id") % 7)
    assert_all_joined(howsure.audit(forecasts, truth=TRUTH, features="*"))
