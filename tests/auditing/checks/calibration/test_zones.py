"""The zone of the last 250 days, and a shortfall beside several quantiles."""

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.auditing import plan
from howsure.tables import batches

DAYS = 1500
BOTH = {"outcome": "ret", "quantiles": ["var99=0.01", "var975=0.025"]}


@pytest.fixture
def book():
    """Returns grow by half in the last 200 trading days."""
    ret = np.random.default_rng(1).normal(0, np.where(np.arange(DAYS) < DAYS - 200, 0.8, 1.5))
    dates = np.busday_offset("2019-01-01", np.arange(DAYS))
    table = pl.DataFrame({"date": dates, "ret": ret})
    return table.with_columns(var99=-2.326, var975=-1.96, es=-2.338)


def breached(table):
    return (table["ret"] < table["var99"]).cast(int)


def test_the_latest_zone_is_of_the_last_250_days_in_any_order(book, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 400)
    shuffled = book.sample(fraction=1, shuffle=True, seed=0)
    report = howsure.audit(shuffled, outcome="ret", quantiles="var99=0.01")
    (tail,), latest = report.to_dict()["results"][0]["tails"], breached(book).tail(250).sum()
    assert (tail["latest_rows"], tail["latest_breaches"]) == (250, latest)
    assert (tail["zone"], tail["latest_zone"]) == ("green", "red")
    headline = " ".join(str(report).partition("\n\n")[0].split())
    assert f"breached {breached(book).sum()} times, against 15.0 due" in headline
    assert f"The last 250 days are red: {latest} against 2.5 due." in headline

    (history,) = report.results[0].pictures.zones
    rolling = breached(book).rolling_sum(250).drop_nulls()
    assert (history.breaches.max(), history.breaches[-1]) == (rolling.max(), latest)
    assert "zones: 1% quantile" in report.plot()


def test_each_desk_has_its_own_last_days(book):
    early = book.head(900).gather_every(2).with_columns(desk=pl.lit("closed"))
    desks = pl.concat([book.with_columns(desk=pl.lit("open")), early])
    report = howsure.audit(desks, outcome="ret", quantiles="var99=0.01", by="desk")
    closed, _ = (result.tails[0] for result in report.results[1:])
    assert (closed.latest_rows, closed.latest_breaches) == (250, breached(early).tail(250).sum())
    assert "In the last 250 days, red: desk open." in " ".join(str(report).split())
    assert len(str(report).splitlines()) <= 24


def test_where_times_are_merged_the_window_says_how_long_it_is(book, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_MOMENTS", 200)
    (tail,) = howsure.audit(book, outcome="ret", quantiles="var99=0.01").results[0].tails
    assert 250 <= tail.latest_rows < 258
    assert tail.latest_breaches == breached(book).tail(tail.latest_rows).sum()


def test_without_a_time_no_row_is_the_latest(book):
    report = howsure.audit(book.drop("date"), outcome="ret", quantiles="var99=0.01")
    assert report.results[0].tails[0].latest_zone is None
    assert "the zone is green" in " ".join(str(report).split())


def test_other_forecasts_keep_their_zones_off_the_first_screen(book):
    table = book.with_columns(median=0.0)
    report = howsure.audit(table, outcome="ret", quantiles=["var99=0.01", "median=0.5"])
    assert "zone" not in str(report)
    assert "Backtests" in report.to_text(full=True)


@pytest.mark.parametrize("shortfall", ["es=0.025", "es=97.5%", "es0.025"])
def test_a_value_at_risk_and_a_shortfall_at_another_level(book, shortfall):
    table = book.with_columns(pl.col("es").alias("es0.025"))
    alone = howsure.audit(table, outcome="ret", quantiles="var975=0.025", shortfall="es").results[0]
    report = howsure.audit(table, **BOTH, shortfall=shortfall)
    at_99, at_975 = report.results[0].tails
    assert (at_99.breaches, at_99.shortfall_p) == (breached(book).sum(), None)
    assert at_975.shortfall_z2 == pytest.approx(alone.tails[0].shortfall_z2)
    assert howsure.audit(table, **report.to_dict()["roles"]).results[0].tails == (at_99, at_975)
    assert len(str(report).splitlines()) <= 24


@pytest.mark.parametrize(("role", "lines"), [("model", 40), ("by", 24)])
def test_eleven_models_or_desks_fit_one_screen(book, role, lines):
    stated = pl.col("var99", "var975", "es")
    table = pl.concat(
        book.with_columns(stated * (0.6 + n / 8), name=pl.lit(f"method number {n}"))
        for n in range(11)
    )
    report = howsure.audit(table, **BOTH, shortfall="es=0.025", **{role: "name"})
    assert len(str(report).splitlines()) <= lines


def test_a_shortfall_is_never_paired_by_a_guess(book):
    with pytest.raises(howsure.InputError, match="Give its level"):
        howsure.audit(book, **BOTH, shortfall="es")
    with pytest.raises(howsure.InputError, match="with the quantile at that level"):
        howsure.audit(book, outcome="ret", quantiles="var99=0.01", shortfall="es=0.025")
