"""Faults that an average hides: in the calendar, within a bin, and beside whole numbers."""

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

import howsure
from benchmarks import scenarios
from howsure.tables import batches
from tests.samples import assert_same, codes

HOURS = np.datetime64("2019-01-01T00") + np.arange(0, 4 * 365 * 24, 5)
TIMES = pl.Series("t", HOURS.astype("datetime64[ms]"))
PARTS = {
    "On Saturday and Sunday": TIMES.dt.weekday() > 5,
    "From 22:00 to 03:59": (TIMES.dt.hour() + 2) % 24 < 6,
    "From June to August": TIMES.dt.month().is_between(6, 8),
}


def narrow_in(part, seed=0):
    """A 90% interval that covers 90% on average, and 72% in this part."""
    part = part.to_numpy()
    coverage = np.where(part, 0.72, (0.9 - 0.72 * part.mean()) / (1 - part.mean()))
    outcome = np.random.default_rng(seed).normal(size=len(part)) / ndtri((1 + coverage) / 2)
    return pl.DataFrame({"y": outcome, "t": TIMES}).with_columns(lower=-1.0, upper=1.0)


@pytest.mark.parametrize("when", PARTS)
def test_a_part_of_the_calendar_fails_and_its_filter_selects_it(when):
    table = narrow_in(PARTS[when])
    result = howsure.audit(table, time="t", level=0.9).results[0]
    assert (result.verdict, codes(result)[0]) == ("fail", "wrong-in-slice")
    assert result.findings[0].message.startswith(when)
    (part,) = result.slices
    selected = howsure.audit(table, level=0.9, where=part.where).results[0]
    assert selected.rows == part.rows == PARTS[when].sum()
    assert selected.metrics["coverage"].value == pytest.approx(part.observed)


def test_the_calendar_is_seldom_blamed_falsely():
    def blamed(seed):
        roles = scenarios.overlapping(np.random.default_rng(seed), "normal", len(HOURS))
        return bool(howsure.audit(**roles | {"time": HOURS}).results[0].slices)

    assert sum(map(blamed, range(20))) <= 1


def test_the_calendar_adds_over_batches(monkeypatch):
    table = narrow_in(PARTS["On Saturday and Sunday"]).with_columns(
        w=pl.int_range(pl.len()) % 3 + 1
    )
    whole = howsure.audit(table, time="t", level=0.9, weight="w")
    monkeypatch.setattr(batches, "BATCH_ROWS", 900)
    streamed = howsure.audit(table, time="t", level=0.9, weight="w")
    assert_same(streamed, whole)
    assert streamed.results[0].slices[0].where == whole.results[0].slices[0].where


@pytest.mark.parametrize(("low", "high", "rows"), [(0.3, 0.4, 4000), (0.021, 0.049, 60_000)])
def test_a_fault_within_one_bin_is_found_at_the_forecasts_own_deciles(low, high, rows):
    random = np.random.default_rng(0)
    prob, middle = random.uniform(low, high, rows), (low + high) / 2
    result = howsure.audit(
        outcome=random.random(rows) < middle + 5 * (prob - middle), prob=prob
    ).results[0]
    assert result.verdict != "pass"
    assert low < result.findings[0].fault.rate.stated < high
    assert any(low < end < high for end in result.findings[0].fault.probabilities)
    assert howsure.audit(outcome=random.random(rows) < prob, prob=prob).verdict == "pass"


def test_counts_just_outside_an_interval_allow_no_pass():
    random = np.random.default_rng(0)
    outcome = np.where(random.random(3000) < 0.2, 0, random.poisson(10, 3000))

    def audited(lower):
        bounds = {"lower": np.full(3000, lower), "upper": np.full(3000, 15.0), "level": 0.9}
        return howsure.audit(outcome=outcome, **bounds)

    assert audited(0.0).verdict == "pass"
    assert audited(0.02).verdict == "unsure"
    assert "As recorded, its 90% interval holds the outcome 7" in " ".join(
        str(audited(0.02)).split()
    )


def test_huge_misses_fail_a_distribution_and_are_only_a_finding_of_an_interval():
    outcome = scenarios.huge_misses(np.random.default_rng(0), 8000)
    interval = howsure.audit(**scenarios.as_band(outcome))
    assert (interval.verdict, codes(interval.results[0])[-1]) == ("pass", "certain-and-wrong")
    assert "widths outside" in " ".join(str(interval).split())
    assert howsure.audit(**scenarios.as_normal(outcome)).verdict == "fail"


def test_a_pass_of_several_outputs_says_that_their_dependence_was_not_checked():
    outcome = np.random.default_rng(0).normal(size=(20_000, 2))
    report = howsure.audit(outcome=outcome, mean=0 * outcome, sd=0 * outcome + 1)
    assert "the dependence between its outputs" in " ".join(str(report).split())
