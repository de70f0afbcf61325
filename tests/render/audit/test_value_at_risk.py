"""What a risk officer reads on the first screen."""

import numpy as np
import polars as pl
import pytest

import howsure
from tests.commands import run

pytestmark = pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")


@pytest.fixture
def book():
    """Desk b's returns are twice as wide as its value at risk allows for."""
    desk = np.resize(["a", "b"], 3000)
    ret = np.random.default_rng(0).normal(0, np.where(desk == "b", 2, 1))
    stated = {"q0.01": -2.326, "q0.05": -1.645, "q0.99": 2.326}
    return pl.DataFrame({"ret": ret, "desk": desk}).with_columns(**stated)


@pytest.mark.parametrize("quantiles", ["q0.01", "q0.0*"])
def test_each_desks_backtest_is_on_the_first_screen(book, quantiles):
    lines = str(howsure.audit(book, outcome="ret", quantiles=quantiles, by="desk")).splitlines()
    assert len(lines) <= 24
    assert any(line.startswith("  desk b, below") and line.endswith("red") for line in lines)


def test_an_upper_tail_is_told_by_its_breaches(book):
    finding = howsure.audit(book, outcome="ret", quantiles="q0.99").results[0].findings[0]
    breached = f"{(book['ret'] > 2.326).mean():.0%}"
    assert f"rises above its 99% quantile {breached} of the time" in finding.message
    assert "against 1% stated" in finding.message


def test_only_a_bound_on_the_wrong_side_is_asked_about_its_sign(book):
    def remedy(table):
        return howsure.audit(table, outcome="ret", quantiles="q0.01").results[0].findings[0].remedy

    assert "sign" in remedy(book.with_columns(-pl.col("q0.01")))
    assert "sign" not in remedy(book)


@pytest.mark.parametrize("level", ["0.01", "0.99"])
def test_the_step_after_fitting_a_bound_gives_that_bound(book, level, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book.write_csv("new.csv")
    shown = run("fit", "new.csv", "--outcome", "ret", "--quantiles", f"q{level}", "-o", "r.json")
    run(*shown.out.splitlines()[-1].split()[1:])
    repaired = pl.read_csv("repaired.csv")
    below = (repaired["ret"] < repaired[f"ret_bound_q{level}"]).mean()
    assert below == pytest.approx(float(level), abs=0.005)
