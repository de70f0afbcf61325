"""Faults that the overall rates do not show."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import ndtr, ndtri

import howsure
from benchmarks.monitor import HIDDEN_FAULTS, SURE, VARIED, World
from howsure.tables import batches
from tests.monitoring.logs import REFERENCE, day, log, watch, without_outcomes

HEALTHY = log([1] * 60)
LATER = pl.col("date") >= day(30)


def run(world, fault="", days=60, stop=10**9, **options):
    rng = np.random.default_rng(0)
    return world.watch(rng, world.log(rng, days, fault, 20, stop), **options)


def lose(frame, share, where=True, seed=0):
    chosen = pl.Series(np.random.default_rng(seed).random(frame.height) < share)
    return without_outcomes(frame, pl.lit(chosen) & where)


@pytest.mark.parametrize("name", [name for name in HIDDEN_FAULTS if "quantile" not in name])
def test_each_is_found_and_ends_when_it_is_mended(name):
    world, fault, _ = HIDDEN_FAULTS[name]
    report = run(world, fault, days=110, stop=50, shifts=False)
    (alarm,) = report.alarms
    assert alarm.term not in [term.name for term in report.results[0].terms]
    assert day(20) <= alarm.start < day(50) <= alarm.end <= day(85)
    assert not alarm.inherited


class TestMissingOutcomes:
    def test_a_rise_is_told_with_both_shares(self):
        frame = lose(lose(HEALTHY, 0.1), 0.2, LATER, seed=1)
        alarm = watch(frame, reference=lose(REFERENCE, 0.1), delay=0).alarm
        assert (alarm.direction, alarm.since) == ("outcomes missing", day(30))
        assert alarm.observed == pytest.approx(frame.filter(LATER)["y"].is_null().mean())
        assert alarm.message.endswith("28% of the time, against 10% in the reference.")

    @pytest.mark.parametrize(
        ("earlier", "now", "verdict"),
        [(0.3, 0.3, "unsure"), (0.3, 0.0, "pass"), (0.0, 0.01, "pass")],
    )
    def test_a_steady_share_a_fall_and_a_stray_few_raise_no_alarm(self, earlier, now, verdict):
        report = watch(lose(HEALTHY, now), reference=lose(REFERENCE, earlier, seed=1), delay=0)
        assert (report.verdict, report.alarms) == (verdict, ())

    def test_provisional_periods_never_count(self):
        frame = lose(HEALTHY, 0.5, pl.col("date") >= day(50))
        assert watch(frame, delay="10d").verdict == "pass"
        assert watch(frame, delay="5d").alarm.term == "missing"

    def test_a_reference_that_may_have_been_cleaned(self):
        steady = watch(lose(HEALTHY, 0.15), delay=0)
        assert (steady.verdict, steady.alarms) == ("unsure", ())
        assert "put them back" in steady.results[0].reason
        rising = watch(lose(lose(HEALTHY, 0.15), 0.2, LATER, seed=1), delay=0)
        assert rising.alarm.message.endswith("at the start of the log.")

    @pytest.mark.parametrize("first", [0, 10])
    def test_an_outage_is_one_event(self, first):
        report = watch(lose(HEALTHY, 1, pl.col("date").is_between(day(first), day(first + 9))))
        assert (report.verdict, report.alarms) == ("pass", ())

    def test_outcomes_that_stop_are_unsure(self):
        report = watch(lose(HEALTHY, 1, LATER), delay=0)
        assert (report.verdict, report.alarms) == ("unsure", ())

    def test_whole_periods_that_keep_going_missing(self):
        frame = lose(HEALTHY, 1, LATER & (pl.col("date").dt.ordinal_day() % 2 == 0))
        assert watch(frame, delay=0).alarm.observed == pytest.approx(0.5, abs=0.03)

    def test_an_outage_in_the_reference_hides_no_rise(self):
        earlier = lose(REFERENCE, 1, pl.col("date") == day(5))
        assert watch(lose(HEALTHY, 0.15, LATER), reference=earlier, delay=0).alarm.start < day(40)

    def test_in_one_group(self):
        frame = lose(HEALTHY, 0.3, LATER & (pl.col("site") == "west"))
        report = watch(frame, by="site", delay=0)
        assert [each.verdict for each in report.results[1:]] == ["pass", "fail"]

    def test_the_rate_that_it_flatters_is_not_blamed(self):
        frame = without_outcomes(HEALTHY, LATER & ~pl.col("y").is_between("lower", "upper"))
        alarm = watch(frame, delay=0).alarm
        assert alarm.direction == "outcomes missing"
        assert "The outcome was missing 10% of the time" in alarm.message


class TestConfidentEnd:
    def test_the_place_and_the_numbers(self):
        rng = np.random.default_rng(0)
        frame = SURE.log(rng, 60, "sure", 20)
        report = SURE.watch(rng, frame)
        rows = frame.filter(pl.col("date") >= report.alarm.since, pl.col("prob") <= 0.05)
        assert report.alarm.message.startswith("Where it states 5% or less, the event happened")
        assert (report.alarm.observed, report.alarm.stated) == pytest.approx(
            (rows["outcome"].mean(), rows["prob"].mean())
        )
        assert "Overconfident where it is surest since" in str(report)
        assert run(SURE).alarms == ()

    def test_the_top_class(self):
        def sure(frame, wrong):
            rows, right = pl.int_range(pl.len()), pl.col("class")
            called = pl.when(wrong & (rows % 70 == 0)).then(right.replace(list("abc"), list("bca")))
            stated = [
                pl.when(rows % 10 == 0)
                .then(0.005 + 0.985 * (called.otherwise(right) == name))
                .otherwise(name)
                .alias(name)
                for name in "abc"
            ]
            return frame.with_columns(stated)

        report = watch(sure(HEALTHY, LATER), "multiclass", reference=sure(REFERENCE, pl.lit(False)))
        assert report.alarm.term == "top class, stated 95% or more"


class TestRanges:
    def test_the_numbers_are_what_a_plain_count_gives(self):
        rng = np.random.default_rng(0)
        frame = World().log(rng, 40, "all or nothing", 20)
        alarm = World().watch(rng, frame).alarm
        assert (alarm.direction, alarm.observed, alarm.stated) == ("under-coverage", 0, 0.9)
        share = (frame.filter(pl.col("date") >= alarm.since)["upper"] == 0).mean()
        assert alarm.message.startswith("Where its 90% interval is under ")
        assert f"That is {share:.0%} of the rows." in alarm.message

    def test_a_small_ensemble_that_is_right_raises_nothing(self):
        assert watch(log([1] * 150), "ensemble", members=["m0", "m1", "m2"]).alarms == ()

    def test_a_fault_that_the_reference_shares(self):
        world, rng = World(varied=True), np.random.default_rng(0)
        frame, earlier = (world.log(rng, days, "one width") for days in (40, 90))
        report = howsure.monitor(frame, reference=earlier, every="1d", level=0.9)
        assert report.alarm.direction == "under-coverage"
        assert "The reference shares this fault" in report.alarm.message
        assert "what changed" not in str(report)
        assert report.reference_faults == ("miscalibrated",)
        assert "Refit the model first." in report.notes[0]

    def test_each_model_has_its_own_cuts(self):
        def both(fault, days):
            small, large = (VARIED.log(rng, days, each, 20) for each in (fault, ""))
            large = large.with_columns(pl.col("mean", "sd", "outcome") * 1000)
            return pl.concat([small.with_columns(model=0), large.with_columns(model=1)])

        rng = np.random.default_rng(0)
        report = howsure.monitor(both("reversed", 40), reference=both("", 60), every="1d")
        assert {alarm.model for alarm in report.alarms} == {"0"}
        assert report.alarm.term.startswith("coverage, center")

    def test_batches_and_groups_change_nothing(self, tmp_path, monkeypatch):
        world = World("normal", varied=True, groups=2)
        rng = np.random.default_rng(0)
        frame, earlier = world.log(rng, 40, "reversed", 20), world.log(rng, 60)
        options = {"reference": earlier, "every": "1d"}
        whole, alone = (howsure.monitor(frame, **options, **by) for by in ({"by": "group"}, {}))
        assert whole.alarm.scope is alone.alarm.scope
        frame.sample(fraction=1, shuffle=True, seed=1).write_parquet(tmp_path / "log.parquet")
        monkeypatch.setattr(batches, "BATCH_ROWS", 700)
        monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
        streamed = howsure.monitor(tmp_path / "log.parquet", by="group", **options)
        assert streamed.alarms == whole.alarms
        assert_frame_equal(streamed.to_frame(), whole.to_frame(), rel_tol=1e-9)


def test_a_reference_that_broke_for_a_while_is_unsteady():
    report = watch(HEALTHY, reference=log([1] * 54 + [1.8] * 6, seed=5))
    assert "unsteady" in report.reference_faults
    assert "Such swings are taken as healthy" in report.notes[-1]


def test_a_stated_tail_between_the_watched_ones():
    stated = {f"v{level}": pl.col("mean") + ndtri(level) for level in (0.5, 0.95, 0.99, 0.999)}
    error = pl.col("y") - pl.col("mean")
    moved = pl.when(error.is_between(ndtri(0.96), 2.5)).then(pl.col("mean") + 2.5).otherwise("y")
    frame, earlier = (each.with_columns(**stated) for each in (HEALTHY, REFERENCE))
    report = watch(frame.with_columns(y=moved), "quantiles", quantiles="v*", reference=earlier)
    assert (report.alarm.term, report.alarm.stated) == ("above 99%", 0.01)


def test_one_day_of_far_misses_is_no_alarm():
    storm = (pl.col("date") == day(50)) & (pl.col("m0") > 1.5)
    assert watch(HEALTHY.with_columns(y=pl.col("y") + 99 * storm), "normal").alarms == ()


def test_pit_values_have_no_ranges_and_can_go_missing():
    def pit(frame):
        return frame.select("date", pit=ndtr(pl.col("y") - pl.col("mean")))

    options = {"reference": pit(REFERENCE), "pit": "pit", "every": "1d", "delay": 0}
    assert howsure.monitor(pit(HEALTHY), **options).verdict == "pass"
    assert howsure.monitor(pit(lose(HEALTHY, 0.2, LATER)), **options).alarm.term == "missing"


@pytest.mark.parametrize(
    ("world", "fault", "label"),
    [(World(), "unreported", "outcomes missing"), (SURE, "sure", "the event happened")],
)
def test_the_rate_in_alarm_is_drawn_and_adds_no_key(world, fault, label):
    report, healthy = run(world, fault, delay="2d"), run(world, delay="2d")
    figure = report.plot()[f"alarms: {report.alarm.term}"]
    assert figure.axes[0].get_ylabel() == label
    assert list(healthy.plot()) == ["timeline"]
    assert report.to_frame().columns == healthy.to_frame().columns
    assert list(report.to_dict()["alarm"])[-2:] == ["message", "mostly_in"]
