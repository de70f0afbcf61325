"""Alarms that need no outcome."""

import json
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import howsure
from benchmarks.monitor import HEALTHY_INPUTS, SHIFTS, Inputs, shift_delays
from howsure.tables import batches
from tests.monitoring.logs import REFERENCE, ROLES, day, log, watch, without_outcomes

HEALTHY = log([1] * 40)
LATER = pl.col("date") >= day(30)


def changed(frame, when=LATER, **columns):
    return frame.with_columns(
        pl.when(when).then(value).otherwise(name).alias(name) for name, value in columns.items()
    )


def test_a_stuck_model_raises_an_alarm_while_its_outcomes_are_late():
    stuck = changed(HEALTHY, prob=0.97, event=None)
    stuck = changed(stuck, pl.col("date") >= day(20), event=None)
    report = watch(stuck, "binary", delay="20d")
    alarm = report.alarm
    assert (report.verdict, report.results[0].verdict) == ("fail", "fail")
    assert (alarm.direction, alarm.term, alarm.observed) == ("forecasts shifted", "probability", 1)
    assert (alarm.since, alarm.start) == (day(30), day(31))
    assert report.to_metrics()["open_alarms"] == 1
    assert report.to_dict()["last_judged"] == day(19).isoformat()
    text = str(report)
    assert "was 20 days ago, 2024-01-20" in " ".join(text.split())
    assert text.count("\n") < 24
    assert "shifts: probability" in report.plot()
    json.dumps(report.to_dict(), allow_nan=False)
    assert watch(stuck, "binary", delay="20d", shifts=False).verdict == "pass"


@pytest.mark.parametrize(
    ("sites", "named", "verdicts"),
    [
        (["west"], {"site": "west"}, {"east": "unsure", "west": "fail"}),
        (["east", "west"], None, {"east": "unsure", "west": "unsure"}),
    ],
)
def test_no_group_passes_while_a_shift_is_open(sites, named, verdicts):
    stuck = changed(HEALTHY, LATER & pl.col("site").is_in(sites), prob=0.97)
    report = watch(changed(stuck, event=None), "binary", delay="10d", by="site")
    assert report.alarm.mostly_in == named
    assert {result.group["site"]: result.verdict for result in report.results[1:]} == verdicts
    assert ("site 'west'" in report.alarm.message) == bool(named)
    assert "not tested for shifts" in str(report)
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("kind", ROLES)
def test_each_kind_of_forecast_is_watched(kind):
    assert not watch(HEALTHY, kind).alarms
    numbers = ["mean", "lower", "upper", "q0.05", "q0.5", "q0.95", *(f"m{i}" for i in range(7))]
    moved = {name: pl.col(name) + 2 for name in [*numbers, "y"]}
    moved |= {"prob": pl.col("prob") / 10, "a": 0.4, "b": 0.3, "c": 0.3}
    directions = {alarm.direction for alarm in watch(changed(HEALTHY, **moved), kind).alarms}
    assert "forecasts shifted" in directions


@pytest.mark.parametrize("name", SHIFTS)
def test_a_broken_input_is_caught_within_three_days(name):
    assert shift_delays(Inputs(calendar=True), SHIFTS[name], runs=1, healthy=5)[0] <= 3


@pytest.mark.parametrize("name", HEALTHY_INPUTS)
def test_healthy_inputs_raise_nothing(name):
    inputs = HEALTHY_INPUTS[name]
    assert not replace(inputs, rows=min(inputs.rows, 60)).watch(0, 250).alarms


def test_a_new_label_is_named_and_its_alarm_ends():
    frame = changed(HEALTHY, pl.col("date").is_between(day(10), day(19)), site=pl.lit("north"))
    report = watch(frame, features="site")
    (alarm,) = report.alarms
    assert (alarm.direction, alarm.term, alarm.start) == ("inputs shifted", "site", day(11))
    assert "'site' was a new or rare label in 100%" in alarm.message
    assert day(20) <= alarm.end <= day(23)
    assert report.verdict == "pass"


def test_one_odd_period_raises_nothing():
    assert not watch(changed(HEALTHY, pl.col("date") == day(9), m0=None), features="m0").alarms


def test_an_alarm_that_outcomes_show_leads():
    report = watch(changed(log([1] * 30 + [2] * 10), m0=None), features="m0")
    assert report.alarm.direction == "under-coverage"
    assert "Also in alarm: the feature 'm0'." in " ".join(str(report).split())


def test_rounding_to_float32_is_no_shift():
    def with_constants(frame):
        return frame.with_columns(
            rate=0.1, lower=pl.col("mean") - 1.645, upper=pl.col("mean") + 1.645
        )

    single = with_constants(HEALTHY).cast({pl.Float64: pl.Float32})
    assert not watch(single, reference=with_constants(REFERENCE), features="rate").alarms


def test_a_count_of_rows_may_start_afresh_in_the_log():
    reference, frame = REFERENCE.with_row_index(), HEALTHY.with_row_index(offset=REFERENCE.height)
    assert not watch(frame, reference=reference, time="", every=200, features="index").alarms


@pytest.mark.parametrize("kind", ["interval", "binary", "multiclass"])
def test_a_log_needs_no_outcome_column(kind):
    frame = HEALTHY.drop("y", "event", "class")
    report = watch(frame, kind, features="m0")
    assert report.verdict == "unsure"
    assert "The log has no" in str(report)
    report = watch(changed(frame, m0=pl.col("m0") * 100), kind, features="m0")
    assert report.alarm.direction == "inputs shifted"


def test_nor_do_arrays():
    def arrays(frame):
        return {"prob": frame["prob"].to_numpy(), "time": frame["date"].to_numpy()}

    reference = arrays(REFERENCE) | {"outcome": REFERENCE["event"].to_numpy()}
    stuck = arrays(changed(HEALTHY, prob=0.97))
    assert howsure.monitor(**stuck, reference=reference, every="1d").verdict == "fail"


def test_batches_change_nothing(monkeypatch):
    frame = without_outcomes(changed(HEALTHY, m0=0.0, site=pl.lit("east")), LATER)
    options = {"features": ["m0", "site"], "delay": "10d"}
    whole = watch(frame, **options)
    monkeypatch.setattr(batches, "BATCH_ROWS", 700)
    assert watch(frame, **options).alarms == whole.alarms
    assert {alarm.term for alarm in whole.alarms} == {"m0", "site"}


def test_the_shift_of_a_model_that_has_gone_lapses():
    def two_models(frame):
        return pl.concat([frame.with_columns(model=pl.lit(name)) for name in "ab"])

    is_b = pl.col("model") == "b"
    frame = changed(two_models(log([1] * 60)), is_b, y=pl.col("y") + 3, mean=pl.col("mean") + 3)
    options = {"reference": two_models(REFERENCE), "model": "model"}
    verdicts = [result.verdict for result in watch(frame, "normal", **options).results]
    assert verdicts == ["pass", "fail"]
    report = watch(frame.filter(~is_b | (pl.col("date") < day(10))), "normal", **options)
    assert (report.verdict, report.alarms[0].end) == ("pass", day(10))


def test_a_reference_without_the_feature_is_refused():
    with pytest.raises(howsure.InputError, match=r"In the reference: .*'extra'"):
        watch(HEALTHY.with_columns(extra=np.arange(HEALTHY.height)), features="extra")


class TestWaitingPeriods:
    LATE = changed(HEALTHY, event=None)

    def test_they_get_an_estimate_that_holds(self):
        def with_counter(frame, first):
            return frame.with_row_index(offset=first)

        tilted = HEALTHY.filter(~LATER | ((pl.col("prob") - 0.5).abs() < 0.35))
        report = watch(
            with_counter(changed(tilted, event=None), REFERENCE.height),
            "binary",
            reference=with_counter(REFERENCE, 0),
            features=["index", "site"],
            delay="10d",
        )
        assert (report.waiting[0].since, report.waiting[-1].until) == (day(30), day(39))
        last = report.waiting[-1]
        rows = tilted.filter(pl.col("date") >= last.since)
        brier = last.estimate.metrics["brier"]
        assert last.estimate.reference_metrics["brier"] < brier.low
        assert brier.low < ((rows["prob"] - rows["event"]) ** 2).mean() < brier.high
        assert "Estimate" in str(report)
        assert "No estimate can see" in report.to_text(full=True)
        assert report.to_dict()["waiting"][-1]["metrics"]["brier"]["value"] == pytest.approx(
            brier.value
        )

    def test_rows_outside_the_reference_get_none(self):
        report = watch(changed(self.LATE, prob=0.999), "binary", delay="10d")
        assert [waiting.estimate.metrics for waiting in report.waiting] == [{}] * 4

    def test_nor_does_a_model_that_its_outcomes_have_failed(self):
        report = watch(without_outcomes(log([2] * 40), LATER), delay="10d")
        assert (report.verdict, report.waiting) == ("fail", ())

    def test_alarms_do_not_need_lightgbm(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "lightgbm", None)
        report = watch(self.LATE, "binary", delay="10d")
        assert (report.verdict, report.waiting) == ("pass", ())
        assert "LightGBM" in report.notes[-1]
