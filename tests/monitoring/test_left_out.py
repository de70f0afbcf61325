"""What must neither silence the monitor nor set it off: gaps in the log, rounding, guesses."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import howsure
from tests.commands import run
from tests.monitoring.logs import REFERENCE, day, log, watch, without_outcomes
from tests.samples import sample

HEALTHY, WORSE = log([1] * 50), log([1] * 30 + [1.8] * 20)
MISSED = ~pl.col("y").is_between("lower", "upper")
ROW = pl.int_range(pl.len())
WEEK = (pl.col("date") - day(0).date()).dt.total_days() // 7


class TestRowsLeftOut:
    def test_a_steady_share_without_outcomes_stops_a_pass_in_every_medium(self, tmp_path):
        too_sure = [log([1.4] * 50, seed=seed) for seed in (1, 2)]
        frame, reference = (without_outcomes(f, MISSED & (ROW % 3 > 0)) for f in too_sure)
        report = watch(frame, reference=reference, delay=0)
        assert (report.verdict, report.alarms) == ("unsure", ())
        report.to_html(tmp_path / "page.html")
        count = f"{frame['y'].null_count():,} forecasts have no outcome"
        page = (tmp_path / "page.html").read_text()
        for medium in (str(report), report.to_markdown(), page, str(report.to_dict())):
            assert count in " ".join(medium.split())
        assert "where='y is not null'" in " ".join(str(report).split())

    def test_a_filter_says_that_they_are_missing_at_random(self):
        frame, reference = (without_outcomes(f, ROW % 4 == 0) for f in (HEALTHY, REFERENCE))
        assert watch(frame, reference=reference, delay=0).verdict == "unsure"
        assert watch(frame, reference=reference, where="y is not null").verdict == "pass"

    @pytest.mark.parametrize("kind", ["normal", "ensemble", "quantiles", "interval"])
    def test_censored_outcomes_raise_no_alarm_on_a_right_model(self, kind):
        frame, reference = (without_outcomes(f, pl.col("y") > 0.8) for f in (HEALTHY, REFERENCE))
        report = watch(frame, kind, reference=reference, delay=0)
        assert (report.verdict, report.alarms) == ("unsure", ())
        assert "depends on the forecast" in report.results[0].reason

    def test_outcomes_known_only_for_high_probabilities(self):
        followed = pl.when(pl.col("prob") > 0.5).then("event")
        frame, reference = (f.with_columns(followed) for f in (HEALTHY, REFERENCE))
        assert watch(frame, "binary", reference=reference, delay=0).verdict == "unsure"

    def test_an_alarm_that_they_could_not_overturn_stands(self):
        frame, reference = (without_outcomes(f, ROW % 5 == 0) for f in (WORSE, REFERENCE))
        assert watch(frame, reference=reference, delay=0).alarm.direction == "under-coverage"

    @pytest.mark.parametrize("empty_column", ["q0.995", "date"])
    def test_a_few_rows_that_could_hide_rare_misses(self, empty_column):
        def tail(frame):
            return frame.select("date", "y", **{"q0.995": pl.col("mean") + 2.576})

        options = {"reference": tail(REFERENCE), "every": "1d", "quantiles": "q0.995"}
        gaps = pl.when(ROW % 40 > 0).then(empty_column)
        assert howsure.monitor(tail(HEALTHY), **options).verdict == "pass"
        assert howsure.monitor(tail(HEALTHY).with_columns(gaps), **options).verdict == "unsure"

    def test_rows_within_the_delay_or_after_the_last_outcome_are_only_pending(self):
        late = without_outcomes(HEALTHY, (pl.col("date") >= day(45)) & (ROW % 2 == 0))
        assert watch(late, delay="6d").verdict == "pass"
        assert (
            watch(without_outcomes(HEALTHY, pl.col("date") >= day(48)), delay=0).verdict == "pass"
        )

    @pytest.mark.parametrize("lost", [ROW % 100 == 0, ROW % 50 == 0])
    def test_a_small_group_whose_outcomes_are_lost(self, lost):
        site = pl.when(ROW % 50 == 0).then(pl.lit("small")).otherwise(pl.lit("large"))
        frame, reference = (f.with_columns(site=site) for f in (HEALTHY, REFERENCE))
        options = {"reference": without_outcomes(reference, ROW % 100 == 0), "delay": 0}
        assert watch(without_outcomes(frame, lost), **options).verdict == "pass"
        assert watch(without_outcomes(frame, lost), by="site", **options).verdict == "unsure"

    def test_batches_do_not_matter(self, monkeypatch):
        frame = without_outcomes(WORSE, ROW % 5 == 0).with_columns(
            pl.when(ROW % 97 > 0).then("lower")
        )
        options = {"reference": without_outcomes(REFERENCE, ROW % 5 == 0), "delay": 0, "by": "site"}
        whole = watch(frame, **options)
        monkeypatch.setattr("howsure.tables.batches.BATCH_ROWS", 1700)
        batched = watch(frame, **options)
        assert (batched.alarms, batched.notes) == (whole.alarms, whole.notes)


@pytest.mark.parametrize("kind", ["normal", "ensemble", "quantiles", "interval"])
@pytest.mark.parametrize("reference_too", [True, False])
def test_a_right_forecast_of_rounded_outcomes_raises_no_alarm(kind, reference_too):
    def narrow(frame, rounded=True):
        level = 5 * np.random.default_rng(0).normal(size=len(frame))
        scaled = frame.with_columns(
            pl.col("y", "mean", "lower", "upper", "^m.$", "^q.*$") * 0.5 + pl.lit(level), sd=0.5
        )
        return scaled.with_columns(pl.col("y").round()) if rounded else scaled

    reference = narrow(REFERENCE, reference_too)
    report = watch(narrow(HEALTHY), kind, reference=reference)
    assert report.alarms == ()
    assert watch(narrow(log([1] * 30 + [6] * 20)), kind, reference=reference).verdict == "fail"


class TestGuessedRoles:
    def test_versions_of_a_model_are_watched_as_one(self):
        reference = REFERENCE.with_columns(model=pl.format("old {}", WEEK))
        for frame, verdict in ((HEALTHY, "pass"), (WORSE, "fail")):
            versions = frame.with_columns(model=pl.format("new {}", WEEK))
            report = watch(versions, reference=reference)
            assert report.verdict == verdict
            assert "Did not take 'model' as --model" in report.notes[0]
        assert watch(versions, reference=reference, model="model").verdict == "unsure"

    def test_a_new_model_beside_an_old_one_neither_passes_nor_hides_an_alarm(self):
        reference = REFERENCE.with_columns(model=pl.lit("east"))
        assert watch(HEALTHY.with_columns(model="site"), reference=reference).verdict == "unsure"
        worse = pl.concat([HEALTHY.filter(site="east"), WORSE.filter(site="west")])
        assert watch(worse.with_columns(model="site"), reference=reference).verdict == "fail"

    def test_models_that_the_reference_knows_are_still_watched_apart(self):
        frame, reference = (f.with_columns(model="site") for f in (HEALTHY, REFERENCE))
        assert [r.model for r in watch(frame, reference=reference).results] == ["east", "west"]


def test_the_gate_takes_now_as_the_present(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    REFERENCE.write_parquet("old.parquet")
    HEALTHY.write_parquet("stopped.parquet")
    since = datetime.now(UTC).date() - HEALTHY["date"].max()
    HEALTHY.with_columns(pl.col("date") + since).write_parquet("live.parquet")
    flags = "--reference old.parquet --mean mean --sd sd --every 1d"
    assert run("monitor stopped.parquet --gate", flags).code == 3
    assert run("monitor stopped.parquet --gate --as-of 2024-02-19", flags).code == 0
    assert run("monitor stopped.parquet", flags).out.startswith("NO ALARM")
    assert run("monitor live.parquet --gate", flags).code == 0


@pytest.mark.parametrize("every", [1, 5])
def test_short_periods_of_a_regime_are_tested_in_a_trailing_window(every):
    random = np.random.default_rng(0)
    spread = np.repeat([1.0, 5.0], [200, 40])
    earlier = {"time": range(1000), "x": random.normal(size=1000)}
    later = {"time": range(240), "x": random.normal(0, spread)}
    (regime,) = howsure.monitor(later, reference=earlier, every=every, regime="x").regimes
    marked = np.array([departure is not None for departure in regime.departures])
    assert marked[210 // every :].all()
    assert marked[: 200 // every].mean() < 0.03
    assert (regime.tested[0], regime.tested[-1]) == (False, True)


def test_a_regime_that_cannot_be_tested_says_so():
    rows = {"time": range(60), "x": np.random.default_rng(0).normal(size=60)}
    text = " ".join(str(howsure.monitor(rows, reference=rows, every=5, regime="x")).split())
    assert "was not tested" in text
    assert "No period" not in text


def test_the_monitor_does_not_pass_while_skipped_rows_could_hide_a_fault():
    table, roles = sample("normal", 16_000)
    table = table.with_columns(day=ROW // 200)

    def verdict(every):
        log = table.with_columns(sd=pl.when(ROW % every > 0).then("sd"))
        return howsure.monitor(log, reference=table, every=1, time="day", **roles).verdict

    assert (verdict(1000), verdict(4)) == ("pass", "unsure")
