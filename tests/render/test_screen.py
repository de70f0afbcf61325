"""The default text fits a screen, and says what it leaves out."""

import re

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.data.left_out import SkippedRows
from howsure.forecasts.registry import KINDS
from howsure.render.screen import MOST_ROOM, pointer_to_full
from tests.commands import run, run_json
from tests.render.reports import with_fault
from tests.samples import sample

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def fits(text, lines):
    assert len(text.splitlines()) <= lines, text
    assert max(map(len, text.splitlines())) <= 80, text


def log(kind, models=1, rows=1200):
    """Too sure, in time, in groups, and with some outcomes missing."""
    tables = [sample(kind, rows, sureness=1 + 0.2 * (1 + at % 3))[0] for at in range(models)]
    row, roles = pl.int_range(pl.len()), sample(kind, 10)[1]
    tables = [
        table.with_columns(
            day=row // 20, shop=row % 9, event=row, name=pl.lit(f"model number {at}")
        )
        for at, table in enumerate(tables)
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


def test_a_slice_comes_with_its_flag():
    report = with_fault("wrong-in-slice")
    flag = f'--where "{report.results[0].slices[0].where}"'
    fits(repr(report), 24)
    assert flag in repr(report)
    assert f"`{flag}`" in report.to_markdown()


def test_skipped_rows_are_counted_on_a_full_screen_and_notices_count_towards_it(tmp_path):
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


def test_a_hidden_note_of_skipped_rows_is_known_by_its_type_and_not_its_words():
    notes = [SkippedRows(1234, "for some reason"), "Skipped 77 rows, says a note of another sort."]
    assert "1,234" in pointer_to_full(notes, room=0)
    assert "77" not in pointer_to_full(notes, room=0)
    assert "1,234" not in pointer_to_full(notes, room=MOST_ROOM)
