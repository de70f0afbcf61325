"""In long form, a class without a row has a probability of 0, where the others sum to 1."""

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import InputError
from howsure.data.layouts import long
from howsure.tables import batches

ROLES = {"category": "option", "value": "value", "case": "case"}


def questions(count=300):
    """Most have two options and some have four, whose other rows hold 0."""
    random, rows = np.random.default_rng(0), []
    for case in range(count):
        size = 2 if case % 4 else 4
        stated = np.pad(random.dirichlet(np.ones(size)), (0, 4 - size))
        outcome = random.choice(list("abcd"), p=stated**0.5 / (stated**0.5).sum())
        rows += [(case, *pair, outcome) for pair in zip("abcd", stated, strict=True)]
    return pl.DataFrame(rows, schema=["case", "option", "value", "outcome"], orient="row")


FULL = questions()
SPARSE = FULL.filter(pl.col("value") > 0)


def brier(table, **roles):
    result = howsure.audit(table, **ROLES, **roles).results[0]
    return result.rows, result.metrics["brier"].value


@pytest.mark.parametrize(
    ("scale", "value"),
    [
        ({}, pl.col("value")),
        ({"percent": True}, 100 * pl.col("value")),
        ({"out_of": 10}, 10 * pl.col("value")),
        ({"log_prob": True}, pl.col("value").log()),
        ({"logits": True}, pl.col("value").log()),
        ({"odds": True}, 1 / pl.col("value")),
    ],
)
def test_an_absent_class_scores_as_a_row_of_zero(scale, value):
    assert brier(SPARSE.with_columns(value=value), **scale) == pytest.approx(brier(FULL))


def test_a_forecast_whose_rows_fall_short_of_one_is_refused():
    with pytest.raises(InputError, match=r"row 0 has no row for 'b' of 'option'.* sum to 0\.\d"):
        brier(SPARSE.filter((pl.col("case") > 0) | (pl.col("option") != "b")))


def test_raw_logits_do_not_show_that_an_absent_class_is_impossible():
    with pytest.raises(InputError, match="has no row for 'c' and 'd'"):
        brier(SPARSE.with_columns(pl.col("value").log() + 2), logits=True)


def test_an_empty_probability_leaves_its_forecast_missing():
    emptied = SPARSE.with_columns(pl.when(pl.int_range(pl.len()) != 4).then("value"))
    assert brier(emptied)[0] == 299


@pytest.mark.parametrize("on_dask", [False, True])
@pytest.mark.parametrize("cluster", [None, "quiz"])
def test_sparse_forecasts_are_widened_in_parts(monkeypatch, on_dask, cluster):
    table, expected = SPARSE.with_columns(quiz=pl.col("case") % 31), brier(FULL)
    if on_dask:
        table = pytest.importorskip("dask.dataframe").from_pandas(table.to_pandas(), npartitions=1)
    monkeypatch.setattr(batches, "BATCH_VALUES", 200)
    monkeypatch.setattr(batches, "batch_rows", lambda columns: 10_000)
    monkeypatch.setattr(long, "MAX_ABSENT_CLASSES", 449)
    assert brier(table, cluster=cluster) == pytest.approx(expected)


def test_a_repaired_forecast_sums_to_one_over_the_rows_that_it_has():
    repair = howsure.fit(SPARSE, **ROLES, method="temperature")
    repaired = repair.apply(SPARSE).with_columns(value="value_repaired")
    assert repaired.group_by("case").agg(pl.sum("value"))["value"].to_numpy() == pytest.approx(1)
    assert brier(repaired)[0] == 300


def test_a_repair_says_when_absent_classes_should_have_had_a_share():
    surprising = SPARSE.with_columns(outcome=pl.when(pl.col("case") % 3 > 0).then("outcome"))
    repair = howsure.fit(surprising.fill_null("d"), **ROLES, method="temperature")
    with pytest.warns(howsure.HowsureWarning, match="to classes that have no row"):
        repair.apply(SPARSE)


def test_too_many_absent_classes_to_hold_are_refused(monkeypatch):
    repair = howsure.fit(SPARSE, **ROLES, method="temperature")
    monkeypatch.setattr(long, "MAX_ABSENT_CLASSES", 449)
    with pytest.raises(InputError, match="450 probabilities of 0"):
        repair.apply(SPARSE)
