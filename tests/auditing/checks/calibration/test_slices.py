"""Slices of the features: found, confirmed, told once, and written as `--where` reads them."""

import json
import shlex

import numpy as np
import polars as pl
import pytest

import howsure
from benchmarks import slices as simulated
from howsure.auditing.checks.calibration.slices import check
from howsure.tables import batches
from tests.samples import ROLES, assert_same, codes, sample

ROWS = 3000
INTERVAL = {"outcome": "y", **simulated.INTERVAL}


def missing_where(inside, seed=0, coverage=0.4, **columns):
    random = np.random.default_rng(seed)
    table = pl.DataFrame({"noise": random.normal(size=len(inside)), **columns})
    noise = random.normal(size=len(inside))
    return simulated.intervals(table, noise, np.where(inside, coverage, 0.9))


def one_fault(rows=ROWS, **keywords):
    a, b = np.random.default_rng(1).random((2, rows))
    return missing_where((a > 0.7) & (b <= 0.4), a=a, b=b, **keywords)


@pytest.mark.parametrize("name", simulated.PLANTED)
def test_a_planted_slice_is_recovered(name):
    runs = [
        simulated.is_reported(simulated.PLANTED[name](np.random.default_rng(s))) for s in range(3)
    ]
    assert sum(runs) >= 2


def test_false_slices_are_rare():
    scenarios = simulated.UNPLANTED.values()
    runs = [
        simulated.is_reported(draw(np.random.default_rng(s))) for draw in scenarios for s in (0, 1)
    ]
    assert sum(runs) <= 2


def test_a_slice_fails_a_forecast_that_is_right_on_average_and_is_told_once():
    a = np.random.default_rng(1).random(6000)
    table = missing_where(a > 0.95, coverage=0.6, a=a, twin=a * 100 + 3)
    assert howsure.audit(table, **INTERVAL).verdict == "pass"
    report = howsure.audit(table, features=["a", "twin", "noise"], **INTERVAL)
    assert (report.verdict, codes(report.results[0])[0]) == ("fail", "wrong-in-slice")
    (told,) = json.loads(json.dumps(report.to_dict()))["results"][0]["slices"]
    assert (told["where"], told["rows"], told["stated"]) == ("a > 0.95", (a > 0.95).sum(), 0.9)
    assert told["low"] < told["observed"] < told["high"] < 0.8
    assert "slices" in report.plot()


def test_a_dangerous_slice_comes_before_a_cautious_one():
    a, b = np.random.default_rng(2).random((2, 10_000))
    coverage = np.where(a > 0.95, 0.65, np.where(b > 0.6, 0.9999, 0.9))
    table = missing_where(np.ones(len(a), dtype=bool), coverage=coverage, a=a, b=b)
    first, second = howsure.audit(table, features=["a", "b"], **INTERVAL).results[0].slices
    assert first.observed < 0.9 < second.observed


def test_a_fault_that_neither_feature_shows_alone_is_found():
    x = np.random.default_rng(3).normal(size=(6000, 12))
    coverage = np.where(x[:, 4] * x[:, 9] > 0, 0.81, 0.99)
    table = missing_where(x[:, 0] < 9, coverage=coverage, **{f"x{i}": x[:, i] for i in range(12)})
    where = howsure.audit(table, features="x*", **INTERVAL).results[0].slices[0].where
    assert {"x4", "x9"} <= set(where.split())


@pytest.mark.parametrize("kind", ROLES)
def test_every_kind_is_searched(kind):
    (right, roles), wrong = sample(kind, 4000)[:2], sample(kind, 1000, 1, sureness=3)[0]
    table = pl.concat([right.with_columns(site=pl.lit("a")), wrong.with_columns(site=pl.lit("b"))])
    result = howsure.audit(table, features="site", **roles).results[0]
    assert [(each.where, each.rows) for each in result.slices] == [("site = 'b'", 1000)]


def awkward_columns():
    step = np.random.default_rng(4).integers(10, size=ROWS)
    fine = np.random.default_rng(5).integers(1000, size=ROWS)

    def among(*values, dtype=None):
        return pl.Series([values[i % len(values)] for i in step], dtype=dtype)

    start = np.datetime64("2024-01-01", "us")
    return {
        'size "m²"': (fine / 7, fine > 800),
        "in": (fine - 500, fine < 200),
        "float32": (pl.Series(step / 10, dtype=pl.Float32), step > 6),
        "fine32": (pl.Series(fine / 1000, dtype=pl.Float32), fine <= 300),
        "tiny": (fine * 1e-12, fine > 800),
        "huge": (fine * 10**15 + 1, fine > 800),
        "code": (step, step == 4),
        "stamp": (20240101 + step, step > 7),
        "quote": (among("O'Neil & $on", "b", "c", "d", "e"), step % 5 == 0),
        "digits": (among("007", "7", "x", "8", "9"), step % 5 == 0),
        "flag": (among(True, False, False, None, False), step % 5 == 0),
        "no flag": (among(True, False, False, None, False), step % 5 == 3),
        "region": (among("NA", "EU", None, "AS", "AF"), step % 5 == 0),
        "blank": (among("", None, "a", "b", "c", "d", "e", "f", "NA", "h"), step < 2),
        "others": (among("a", "a", "a", "a", "a", "a", None, "", "b", "c"), step > 5),
        "gap": (pl.Series(np.where(step < 2, np.nan, fine)), step < 2),
        "day": (start.astype("datetime64[D]") + fine, fine >= 731),
        "no day": (pl.Series(start + fine * 10**11).set(pl.Series(step < 2), None), step < 2),
        "at": (pl.Series(start + fine * 61_500_000).dt.replace_time_zone("Asia/Tokyo"), fine < 250),
    }


AWKWARD = awkward_columns()


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("name", AWKWARD)
def test_where_selects_the_rows_that_were_counted(name, form, tmp_path):
    values, inside = AWKWARD[name]
    path = tmp_path / f"rows.{form}"
    getattr(missing_where(inside, coverage=0.1, **{name: values}), f"write_{form}")(path)
    report = howsure.audit(path, features=[name], **INTERVAL)
    assert report.results[0].slices[0].rows == pytest.approx(inside.sum(), rel=0.15)
    flags = [
        shlex.split(line) for line in report.to_text(full=True).splitlines() if "  --where " in line
    ]
    for each, (_, pasted) in zip(report.results[0].slices, flags, strict=True):
        again = howsure.audit(path, where=pasted, **INTERVAL).results[0]
        assert (pasted, again.rows) == (each.where, each.rows)
        assert again.metrics["coverage"].value == pytest.approx(each.observed)


def test_each_model_has_its_own_slices_and_the_flag_names_it():
    good = one_fault(coverage=0.9).with_columns(model=pl.lit("good"))
    table = pl.concat([good, one_fault().with_columns(model=pl.lit("it's bad"))])
    table = table.with_columns(w=1 + pl.int_range(pl.len()) % 3, g=pl.col("noise") > 0)
    roles = INTERVAL | {"model": "model", "weight": "w"}
    report = howsure.audit(table, features=["a", "b"], by="g", where="a < 0.9 or b > 0", **roles)
    (bad,) = [result for result in report.results if result.slices]
    (line,) = [
        line
        for line in report.to_text(full=True).splitlines()
        if line.strip().startswith("--where ")
    ]
    (again,) = howsure.audit(table, where=shlex.split(line)[1], **roles).results
    assert (again.model, again.rows) == ("it's bad", bad.slices[0].rows)
    assert again.metrics["coverage"].value == pytest.approx(bad.slices[0].observed)


@pytest.mark.parametrize(
    "context", [{}, {"cluster": "site"}, {"time": "t"}, {"cluster": "site", "time": "t"}], ids=str
)
def test_units_of_evidence_confirm_it_in_any_batches(context, monkeypatch):
    table = one_fault(6000, site=np.arange(6000) % 97, t=np.arange(6000) // 20)
    whole = howsure.audit(table, features=["a", "b"], **INTERVAL, **context)
    assert "wrong-in-slice" in codes(whole.results[0])
    monkeypatch.setattr(batches, "BATCH_ROWS", 1700)
    assert_same(howsure.audit(table, features=["a", "b"], **INTERVAL, **context), whole)


def test_outputs_are_searched_apart_and_a_joint_band_may_cover_more():
    table = one_fault().with_columns(
        lo2=-1.0, hi2=1.0, y2=pl.col("noise") * (pl.col("a") > 0.3) / 1.645
    )
    ends = {"lower": ["lo", "lo2"], "upper": ["hi", "hi2"], "level": 0.9, "features": ["a", "b"]}
    for joint in (False, True):
        first, second, _ = howsure.audit(table, outcome=["y", "y2"], joint=joint, **ends).results
        assert first.slices[0].observed < 0.6
        assert bool(second.slices) != joint


def test_a_slice_is_found_among_many_features():
    x = np.random.default_rng(6).random((ROWS, 300))
    table = missing_where((x[:, 250] > 0.7) & (x[:, 9] < 0.3))
    arrays = {"outcome": table["y"], "lower": table["lo"], "upper": table["hi"]}
    (found,) = howsure.audit(**arrays, level=0.9, features=x).results[0].slices
    assert {"features_9", "features_250"} <= set(found.where.split())


def test_a_sample_is_searched_and_all_rows_are_counted(monkeypatch):
    monkeypatch.setattr(check, "_MOST_ROWS", 1000)
    report = howsure.audit(one_fault(), features=["a", "b"], **INTERVAL)
    found = report.results[0].slices[0]
    assert howsure.audit(one_fault(), where=found.where, **INTERVAL).results[0].rows == found.rows
    assert any("seeded sample" in note for note in report.notes)


@pytest.mark.parametrize("rows", [1, 3, 12, 200])
def test_few_rows_and_features_that_say_nothing_give_no_slice(rows):
    table = one_fault(rows, coverage=0.9).with_columns(same=1.5, word=pl.lit("a"), none=None)
    for features in (["same"], ["none"], ["same", "word", "none", "a"]):
        result = howsure.audit(table, features=features, **INTERVAL).results[0]
        assert result.slices == ()
        assert rows > 3 or "in slices of its features" not in result.checked


@pytest.mark.parametrize(("part", "value"), [("dow", 0), ("hour", 3)])
def test_a_weekday_or_an_hour_is_a_slice(part, value, tmp_path):
    random = np.random.default_rng(0)
    when = pl.Series(
        np.datetime64("1969-06-01T00", "us") + random.integers(20_000, size=8000).astype("m8[h]")
    )
    odd = ((when.dt.weekday() % 7 if part == "dow" else when.dt.hour()) == value).to_numpy()
    columns = {"y": random.normal(0, 1 + odd), "lower": -1.645, "upper": 1.645, "booked": when}
    pl.DataFrame(columns).write_csv(path := tmp_path / "t.csv")
    found = howsure.audit(path, level=0.9, features="booked").results[0].slices[0]
    assert f"date_part('{part}', booked) = {value}" in found.where
    assert howsure.audit(path, level=0.9, where=found.where).results[0].rows == found.rows
    assert found.rows > 0.9 * odd.sum()
