"""A role that is guessed from a column's name costs no row."""

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import HowsureWarning
from howsure.tables import batches
from howsure.tables.formats import columnar
from tests.samples import assert_same, sample

ROW = pl.int_range(pl.len())


quietly = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


def sound_then_overconfident(sound=3000, bad=7000):
    tables = [sample("binary", sound)[0], sample("binary", bad, seed=1, sureness=4)[0]]
    return pl.concat(tables), sound > ROW


ATTRIBUTES = {
    "model": pl.lit("X200"),
    "date": pl.date(2024, 1, 1) + pl.duration(days=ROW),
    "case": ROW.cast(pl.String),
}


@pytest.mark.parametrize("bad", [7000, 2000])
@pytest.mark.parametrize("column", ATTRIBUTES)
def test_a_guessed_role_drops_no_row(column, bad):
    table, sound = sound_then_overconfident(bad=bad)
    table = table.with_columns(pl.when(sound).then(ATTRIBUTES[column]).alias(column))
    with pytest.warns(HowsureWarning, match=f"The column '{column}'"):
        report = howsure.audit(table)
    assert (report.skipped, sum(result.rows for result in report.results)) == (0, len(table))
    assert report.verdict != "pass"
    assert report.verdict == "fail" or bad < 3000


def test_a_guessed_replicate_drops_no_row():
    table = sample("binary", 400)[0].with_columns(case=ROW // 2, seed=pl.when(ROW % 2 > 0).then(7))
    with pytest.warns(HowsureWarning, match="200 of 400 rows"):
        assert howsure.audit(table).results[0].rows == 400


@quietly
def test_guesses_are_vetted_alike_when_streamed(tmp_path, monkeypatch):
    table, sound = sound_then_overconfident(900, 300)
    table.with_columns(**{n: pl.when(sound).then(v) for n, v in ATTRIBUTES.items()}).write_parquet(
        tmp_path / "t.parquet"
    )
    expected = howsure.audit(tmp_path / "t.parquet")
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(batches, "BATCH_ROWS", 250)
    assert_same(howsure.audit(tmp_path / "t.parquet"), expected)


@pytest.mark.parametrize(
    ("column", "values"), [("Time", [1, 2, 3]), ("case", ["upper", "lower"])], ids=str
)
def test_an_attribute_with_a_roles_name_is_not_taken_for_it(column, values):
    table = sample("binary", 2000, sureness=3)[0]
    named = table.with_columns(pl.Series(column, np.random.default_rng(0).choice(values, 2000)))
    with pytest.warns(HowsureWarning, match="so it was not taken"):
        assert_same(howsure.audit(named), howsure.audit(table))


def test_a_few_real_days_stay_the_clock_and_the_guess_is_named():
    table = sample("binary", 2000, sureness=3)[0].with_columns(time=ROW // 700)
    result = howsure.audit(table).results[0]
    assert (result.verdict, result.units) == ("unsure", 3)
    assert "guessed from the name" in result.findings[-1].message
    assert "guessed" not in howsure.audit(table, time="time").results[0].findings[-1].message


def test_a_guessed_model_that_was_empty_is_repaired_too():
    table, sound = sound_then_overconfident(300, 700)
    table = table.with_columns(model=pl.when(sound).then(pl.lit("X200")))
    with pytest.warns(HowsureWarning, match="700 of 1,000 rows"):
        repair = howsure.fit(table)
    assert repair.apply(table)["p_repaired"].null_count() == 0


def dated_parquet(path, empty_from=1200, **options):
    table, _ = sound_then_overconfident(900, 300)
    table = table.with_columns(date=pl.when(empty_from > ROW).then(ATTRIBUTES["date"]))
    table.write_parquet(path, row_group_size=100, **options)
    return path


@pytest.mark.parametrize("statistics", [True, False])
def test_an_empty_date_in_the_last_row_group_is_found(tmp_path, monkeypatch, statistics):
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(columnar, "_SMALL_BYTES", 0)
    whole = dated_parquet(tmp_path / "a.parquet", statistics=statistics)
    one_empty = dated_parquet(tmp_path / "b.parquet", 1199, statistics=statistics)
    for paths, rows in (([one_empty], 1200), ([whole, one_empty], 2400)):
        with pytest.warns(HowsureWarning, match=f"empty in 1 of {rows:,} rows"):
            assert howsure.audit(paths).results[0].rows == rows


def test_dates_that_parquet_shows_to_be_whole_cost_no_reading(tmp_path, monkeypatch):
    path, readings = dated_parquet(tmp_path / "log.parquet"), []
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 10)
    monkeypatch.setattr(columnar, "_SMALL_BYTES", 0)
    monkeypatch.setattr(batches, "tracked", lambda jobs, *_: readings.append(1) or jobs)
    named = howsure.audit(path, time="date")
    when_named = len(readings)
    guessed = howsure.audit(path)
    assert len(readings) == 2 * when_named > 0
    assert guessed.results[0].metrics == named.results[0].metrics
