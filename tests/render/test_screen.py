"""The default text fits a screen, and Markdown and metrics keep users' text as text."""

import re

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

import howsure
from howsure.forecasts.registry import KINDS
from howsure.render.digits import rounded_cell, supported_format
from howsure.stats.estimates import Metric
from tests.commands import run, run_json
from tests.render.reports import with_fault
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
HOSTILE = [
    "<img src=x>",
    "a|b",
    "*x* `y` [z](u)",
    "@octocat #12 :tada:",
    "http://a.b www.c.de",
    "1. ~~x~~ $y$ &amp;",
]


def fits(text, lines):
    assert len(text.splitlines()) <= lines, text
    assert max(map(len, text.splitlines())) <= 80, text


def log(kind, models=1, rows=1200):
    """Too sure, in time, in groups, and with some outcomes missing."""
    tables = [sample(kind, rows, sureness=1 + 0.2 * (1 + at % 3))[0] for at in range(models)]
    row, roles = pl.int_range(pl.len()), sample(kind, 10)[1]
    tables = [
        each.with_columns(day=row // 20, shop=row % 9, event=row, name=pl.lit(f"model number {at}"))
        for at, each in enumerate(tables)
    ]
    several = {"model": "name", "case": "event"} if models > 1 else {}
    return pl.concat(tables).filter(row % 50 > 0), roles | {"time": "day"} | several


@pytest.mark.parametrize("by", [None, "shop"])
@pytest.mark.parametrize(
    ("kind", "models"),
    [*((kind, 1) for kind in KINDS if kind != "point"), ("binary", 11), ("quantiles", 11)],
)
def test_every_verb_fits_a_screen(kind, models, by):
    (table, roles), lines = (
        log(kind, models, 1200 if models == 1 else 400),
        24 if models == 1 else 40,
    )
    results = [howsure.audit(table, by=by, **roles)]
    results.append(howsure.monitor(table, reference=table, every=1, by=by, **roles))
    if kind != "pit":
        results.append(howsure.fit(table, by=by, **roles))
    for result in results:
        fits(text := repr(result), lines)
        assert len(result.to_text(full=True)) > len(text)
        assert all(f"model number {at}" in text for at in range(models) if models > 1)
    assert results[0].results[0].findings[0].code in repr(results[0])
    assert by is None or "By shop" in repr(results[0])


@pytest.mark.parametrize("grouped", [False, True])
def test_one_model_with_many_outputs_fits_the_smaller_screen(grouped):
    outcome = np.random.default_rng(0).normal(size=(300, 15)) * ([1] * 14 + [3])
    roles = {"outcome": outcome, "mean": outcome * 0, "sd": outcome * 0 + 1}
    roles |= {"by": np.arange(300) % 3} if grouped else {}
    report = howsure.audit(**roles)
    fits(repr(report), 24)
    assert re.search(r"\n  outcome_14 +fail", repr(report))
    fits(repr(howsure.fit(**roles, method="conformal")), 24)


def test_the_commands_fit_too_and_full_has_the_rest(tmp_path):
    log("binary")[0].write_csv(path := tmp_path / "a long name for a log of forecasts.csv")
    roles = "--outcome y --prob p --time day --by shop"
    for verb in ("audit", f"fit -o {tmp_path / 'r.json'}", "decide --max-error 0.3"):
        assert len((ran := run(verb, path, roles)).out.splitlines()) <= 24
        assert ran.code in (0, 3)
    full = run("audit", path, roles, "--full").out
    assert "miscalibration" in full
    assert "Not measured" not in full
    assert "Stop looking" not in full
    assert len(run_json("audit", path, roles)["results"][0]["legs"]) == 3


@pytest.mark.parametrize(
    ("metric", "written"),
    [
        (Metric(0.201231, 0.1904, 0.212), "0.201"),
        (Metric(0.201231, 0.1, 0.3), "0.20"),
        (Metric(329.45, 100, 900), "329"),
        (Metric(123456.7, 120000, 130000), "123,000"),
        (Metric(0.0123456), "0.0123"),
        (Metric(1.23456e-12, 1e-12, 2e-12), "1.23e-12"),
        (Metric(np.inf), "inf"),
    ],
)
def test_figures_have_the_digits_that_their_intervals_support(metric, written):
    assert supported_format([metric])(metric.value) == written


def test_a_small_figure_is_not_rounded_away_beside_large_ones():
    column = [Metric(41.4, 30, 52), Metric(20831, 9000, 32000), Metric(28483, 9000, 48000)]
    assert [rounded_cell("wis", each, column).text for each in column] == ["41", "20,831", "28,483"]
    column[0] = Metric(0.0414, 0.03, 0.052)
    assert rounded_cell("wis", column[0], column).text == "0.041"


def test_a_slice_comes_with_its_flag():
    report = with_fault("wrong-in-slice")
    flag = f'--where "{report.results[0].slices[0].where}"'
    fits(repr(report), 24)
    assert flag in repr(report)
    assert f"`{flag}`" in report.to_markdown()


def test_skipped_rows_are_told_on_a_full_screen_and_notices_count_towards_it(tmp_path):
    table, _ = log("binary")
    row = pl.int_range(pl.len())
    table = table.with_columns(y=pl.when(row >= 30).then("y"), shop=(row % 200).clip(0, 9))
    table.write_csv(path := tmp_path / "log.csv")
    for verb in ("audit", f"fit -o {tmp_path / 'r.json'}", "decide --max-error 0.3"):
        ran = run(verb, path, "--outcome y --prob p --time day --by shop")
        assert len((ran.err + ran.out).splitlines()) <= 24
        assert "skipped 30 rows" in " ".join((ran.err + ran.out).lower().split())


def test_groups_with_a_threshold_come_first_and_full_has_them_all():
    shop = np.repeat(np.arange(30), 200)
    right = np.random.default_rng(0).random(6000) < np.where(shop == 29, 0.99, 0.5)
    table = pl.DataFrame({"y": right, "p": 0.9, "shop": [f"shop {at:02}" for at in shop]})
    rule = howsure.decide(table, outcome="y", prob="p", by="shop", max_error=0.1)
    assert "shop 29" in repr(rule)
    assert all(name in rule.to_text(full=True) for name in table["shop"].unique())


def hostile():
    table, roles = sample("binary", 1200, sureness=2)
    names = pl.Series(HOSTILE * 200)
    return table.with_columns(model=names, case=pl.int_range(1200) // 6), roles


@pytest.mark.parametrize("full", [False, True])
def test_names_stay_text_in_markdown(full):
    table, roles = hostile()
    reader = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    results = howsure.audit(table, **roles), howsure.fit(table, **roles)
    watched = howsure.monitor(table, reference=table, every=60, model="model", **roles)
    for result in (*results, watched):
        inline = [
            each
            for token in reader.parse(result.to_markdown(full))
            for each in token.children or ()
        ]
        assert {each.type for each in inline} <= {
            "text",
            "code_inline",
            "strong_open",
            "strong_close",
        }
        text = "".join(each.content for each in inline if each.type == "text")
        assert all(name in text.replace("\u2060", "") for name in HOSTILE)
        assert not re.search(r"@\w|#\d|:tada:|://|www\.", text)


def test_markdown_goes_to_a_file_or_to_standard_output(tmp_path):
    log("binary")[0].write_csv(path := tmp_path / "log.csv")
    printed = run("audit", path, "--outcome y --prob p --markdown -").out
    assert printed.startswith("### Unsure")
    assert "UNSURE" in run("audit", path, "--outcome y --prob p --markdown", tmp_path / "r.md").out
    assert (tmp_path / "r.md").read_text() == printed
    assert run("audit", path, "--markdown - --json -").code == 2
    assert run("audit", path, "--outcome y --prob p --markdown", path).code == 2


def test_metrics_are_flat_numbers_under_distinct_safe_keys():
    table, roles = sample("binary", 600, sureness=4)
    alone = howsure.audit(table, **roles)
    assert alone.to_metrics()["brier_low"] == alone.results[0].metrics["brier"].low
    assert (alone.to_metrics()["failed"], alone.to_metrics()["rows"]) == (1, 600)
    assert howsure.fit(table, **roles).to_metrics()["after_brier"] > 0
    table = table.with_columns(model=pl.Series(["a|b", "a/b", "../c"] * 200))
    found = howsure.audit(table, **roles).to_metrics()
    assert {key for key in found if key.endswith("/brier")} == {
        "a_b/brier",
        "a_b.2/brier",
        "_c/brier",
    }
    assert all(type(value) is float for value in found.values())
    watched = howsure.monitor(table, reference=table, every=30, **roles)
    assert watched.to_metrics()["alarms"] == len(watched.alarms)
