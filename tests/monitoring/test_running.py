"""What `howsure.monitor` reports."""

import json
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import ndtri

import howsure
from howsure import InputError
from howsure.monitoring.sums import cells
from howsure.tables import batches
from tests.cluster import cluster  # noqa: F401
from tests.monitoring.logs import REFERENCE, ROLES, day, log, watch, without_outcomes
from tests.samples import dates_from, unit_normal

HEALTHY = log([1] * 40)
BROKEN = log([1] * 30 + [1.6] * 10)


@pytest.mark.parametrize("kind", ROLES)
def test_every_kind_passes_alarms_and_recovers(kind):
    frame = log([1] * 30 + [1.6] * 15 + [1] * 25)
    before = watch(frame, kind, as_of=day(29))
    assert (before.verdict, before.alarms) == ("pass", ())
    during = watch(frame, kind, as_of=day(44))
    assert during.verdict == "fail"
    assert during.alarm.direction in ("under-coverage", "overconfident")
    assert day(28) <= during.alarm.since <= during.alarm.start <= day(34)
    after = watch(frame, kind)
    (alarm,) = after.alarms
    assert (after.verdict, after.alarm, alarm.start) == ("pass", None, during.alarm.start)
    assert day(45) <= alarm.end <= day(55)


@pytest.mark.parametrize("kind", ["interval", "normal", "ensemble", "quantiles"])
@pytest.mark.parametrize(
    ("change", "direction"),
    [
        ({"spreads": [0.4] * 20}, "over-coverage"),
        ({"spreads": [0.9] * 20, "shift": 0.7}, "outcomes higher"),
        ({"spreads": [0.9] * 20, "shift": -0.7}, "outcomes lower"),
    ],
)
def test_directions(kind, change, direction):
    assert watch(log(**change), kind).alarm.direction == direction


def test_a_swing_to_the_other_side_is_a_new_alarm():
    first, second = watch(log([1.8] * 15 + [0.2] * 15)).alarms
    assert (first.direction, second.direction) == ("under-coverage", "over-coverage")
    assert first.end <= second.start
    assert second.end is None


def test_a_rare_event_that_loses_its_skill_is_caught():
    def rare(days, seed, shuffled):
        random = np.random.default_rng(seed)
        prob = random.choice([0.005, 0.2], days * 500, p=[0.85, 0.15])
        event = random.random(len(prob)) < (prob.mean() if shuffled else prob)
        return {"time": np.arange(len(prob)) // 500, "prob": prob, "outcome": event}

    report = howsure.monitor(rare(10, 1, True), reference=rare(60, 2, False), every=1)
    assert (report.alarm.term, report.alarm.direction) == ("event calls", "overconfident")


def test_the_table_is_what_a_plain_count_gives():
    frame = without_outcomes(BROKEN, pl.col("m0") > 2.5).with_columns(w=pl.col("prob") + 0.1)
    earlier = REFERENCE.with_columns(w=1.0)
    report = watch(frame, every="1w", by="site", weight="w", delay=0, reference=earlier)
    known, w = pl.col("y").is_not_null(), pl.col("w")
    inside = (pl.col("y").is_between("lower", "upper") * w).sum()
    expected = frame.group_by("site", start=pl.col("date").dt.truncate("1w")).agg(
        rows=known.sum(),
        missing_share=1 - known.mean(),
        observed=inside / (w * known).sum(),
        above=((pl.col("y") > pl.col("upper")) * w).sum() / (w * known).sum(),
        low=inside / w.sum(),
        high=(inside + (w * ~known).sum()) / w.sum(),
    )
    expected = expected.sort("site", "start").drop("site")
    found = report.to_frame().drop_nulls("group").select(expected.columns)
    assert_frame_equal(found, expected, check_dtypes=False)


def test_row_order_and_batches_change_nothing(tmp_path, monkeypatch):
    whole = watch(BROKEN, "normal", by="site", regime="m0")
    assert watch(BROKEN, "normal", by="site", regime="m0").to_dict() == whole.to_dict()
    BROKEN.sample(fraction=1, shuffle=True, seed=1).write_parquet(tmp_path / "log.parquet")
    monkeypatch.setattr(batches, "BATCH_ROWS", 700)
    monkeypatch.setattr(batches, "STREAM_PAST_VALUES", 0)
    streamed = watch(tmp_path / "log.parquet", "normal", by="site", regime="m0")
    assert_frame_equal(streamed.to_frame(), whole.to_frame(), rel_tol=1e-9)
    assert streamed.alarms == whole.alarms != ()


def test_a_cluster_gives_the_same(cluster, tmp_path):  # noqa: F811
    for index, part in enumerate(BROKEN.iter_slices(3000)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    for options in ({"by": "site", "regime": "m0"}, {"time": "", "every": 300}):
        remote = watch(tmp_path, scheduler=cluster.scheduler_address, **options)
        assert_frame_equal(remote.to_frame(), watch(BROKEN, **options).to_frame(), rel_tol=1e-9)


def test_more_days_never_change_settled_ones():
    early, late = watch(BROKEN.head(200 * 35)).to_frame(), watch(BROKEN).to_frame()
    assert_frame_equal(early, late.head(35))


class TestLateOutcomes:
    missed = ~pl.col("y").is_between("lower", "upper")
    so_far = without_outcomes(HEALTHY, missed & (pl.col("date") >= day(32)))

    def test_a_delay_is_required(self):
        with pytest.raises(InputError, match="delay="):
            watch(self.so_far)

    def test_provisional_periods_raise_nothing_and_bound_the_final_rate(self):
        report = watch(self.so_far, delay="8d")
        young = report.to_frame().filter("provisional")
        final = watch(HEALTHY).to_frame()["observed"].tail(8)
        assert (report.verdict, young.height, young["observed"].min()) == ("pass", 8, 1)
        assert ((young["low"] <= final) & (final <= young["high"])).all()
        assert watch(self.so_far, delay=0).alarm.direction == "outcomes missing"

    def test_old_gaps_need_no_delay(self):
        assert watch(without_outcomes(HEALTHY, pl.col("date") == day(3))).verdict == "pass"

    def test_as_of_settles_periods_and_leaves_later_rows_out(self):
        assert watch(HEALTHY, delay="2d", as_of=day(41)).to_frame()["provisional"].sum() == 0
        report = watch(BROKEN, as_of="2024-01-20")
        assert (report.to_frame().height, report.verdict) == (20, "pass")
        assert "Left out 4,000 rows after 2024-01-20." in report.notes

    def test_nothing_settled_is_unsure(self):
        assert watch(BROKEN, delay="1y").verdict == "unsure"


class TestStoppedForecasts:
    @staticmethod
    def stopped(frame, where):
        return frame.with_columns(pl.when(~where).then(pl.col("mean", "sd")))

    @pytest.mark.parametrize("options", [{}, {"delay": "30d"}, {"time": "", "every": 200}])
    def test_they_are_no_pass(self, options, monkeypatch):
        monkeypatch.setattr(batches, "BATCH_ROWS", 700)
        report = watch(self.stopped(HEALTHY, pl.col("date") >= day(20)), "normal", **options)
        assert (report.verdict, report.as_of) == ("unsure", 8000 if "time" in options else day(39))
        assert "Forecasts have stopped: the rows go on for 20 periods" in " ".join(
            str(report).split()
        )

    def test_an_outage_that_is_over_or_yet_to_come_passes(self):
        frame = self.stopped(HEALTHY, pl.col("date").is_between(day(20), day(30)))
        assert watch(frame, "normal").verdict == "pass"
        assert watch(frame, "normal", as_of=day(19)).verdict == "pass"

    @pytest.mark.parametrize("role", ["model", "by"])
    def test_an_alarm_stays_open_while_the_rows_go_on(self, role):
        east = pl.col("site") == "east"
        bad = self.stopped(log([1.6] * 90).filter(east), pl.col("date") >= day(20))
        report = watch(pl.concat([bad, log([1] * 90).filter(~east)]), "normal", **{role: "site"})
        assert report.verdict == "fail"
        assert not any(each.retired for each in report.results)

    @pytest.mark.parametrize(("since", "told"), [(0, "No row of east has"), (3, "have stopped")])
    def test_one_model_of_two(self, since, told):
        gone = (pl.col("site") == "east") & (pl.col("date") >= day(since))
        report = watch(self.stopped(HEALTHY, gone), "normal", model="site")
        assert report.verdict == "unsure"
        assert told in str(report)


class TestRareMisses:
    @staticmethod
    def run(frame, levels):
        stated = {f"v{level}": pl.col("mean") + ndtri(level) for level in levels}
        frame, earlier = (each.with_columns(**stated) for each in (frame, REFERENCE))
        return watch(frame, "quantiles", quantiles="v*", reference=earlier)

    @staticmethod
    def far_out(share, sign=1, where=True):
        beyond = (sign * (pl.col("y") - pl.col("mean")) > ndtri(1 - share)) & where
        return HEALTHY.with_columns(y=pl.when(beyond).then(sign * 99).otherwise("y"))

    @pytest.mark.parametrize(
        ("levels", "share", "sign", "term"),
        [
            ([0.99], 0.035, 1, "above"),
            ([0.999], 0.025, 1, "above"),
            ([0.01], 0.035, -1, "below"),
            ([0.01, 0.05, 0.5, 0.95, 0.99], 0.035, 1, "far above"),
            ([0.001, 0.05, 0.5, 0.95], 0.025, -1, "far below"),
        ],
    )
    def test_a_quantile_that_is_passed_over_twice_as_often(self, levels, share, sign, term):
        assert self.run(HEALTHY, levels).verdict == "pass"
        assert self.run(self.far_out(share, sign), levels).alarm.term == term

    def test_an_interval(self):
        ends = {"lower": pl.col("mean") - 2.576, "upper": pl.col("mean") + 2.576}
        frame, earlier = (each.with_columns(**ends) for each in (self.far_out(0.03), REFERENCE))
        report = watch(frame, reference=earlier, level=0.99)
        assert (report.alarm.direction, report.results[0].tolerance) == ("under-coverage", 0.01)

    def test_under_twice_as_often_passes(self):
        report = self.run(self.far_out(0.015), [0.99])
        assert (report.verdict, report.results[0].tolerance) == ("pass", 0.01)

    def test_one_burst_is_no_alarm_and_a_collapse_is(self):
        last = pl.col("date") == day(39)
        assert self.run(self.far_out(0.2, where=last), [0.99]).verdict == "pass"
        assert self.run(self.far_out(0.6, where=last), [0.99]).verdict == "fail"


class TestPeriods:
    def test_an_incomplete_last_period_is_provisional(self):
        assert watch(HEALTHY, every="1w").to_frame()["status"][-1] == "provisional"
        assert watch(HEALTHY.head(200 * 35), every="1w").to_frame()["status"][-1] == "ok"
        clock = pl.col("date").cast(pl.Datetime) + pl.duration(minutes=pl.int_range(pl.len()) % 200)
        frame, earlier = (each.with_columns(date=clock) for each in (HEALTHY, REFERENCE))
        statuses = watch(frame.head(-100), reference=earlier).to_frame()["status"]
        assert statuses[-2:].to_list() == ["ok", "provisional"]

    def test_rows_where_there_is_no_time(self, monkeypatch):
        monkeypatch.setattr(batches, "BATCH_ROWS", 333)
        report = watch(BROKEN.head(-20), time="", every=100, where="site = 'east'")
        frame, by_day = report.to_frame(), watch(BROKEN, where="site = 'east'").to_frame()
        assert frame["start"][:2].to_list() == [1, 101]
        assert frame["observed"][:-1].to_list() == by_day["observed"][:-1].to_list()
        assert (frame["rows"][-1], frame["status"][-1]) == (90, "provisional")
        assert report.alarm.since == 3001

    def test_weekends_are_no_news_and_a_log_that_stopped_is(self):
        frame, earlier = (f.filter(pl.col("date").dt.weekday() < 6) for f in (HEALTHY, REFERENCE))
        assert watch(frame, reference=earlier, as_of=day(42)).verdict == "pass"
        stopped = watch(frame, reference=earlier, as_of=day(60))
        assert stopped.verdict == "unsure"
        assert "still being filled" in stopped.results[0].reason

    def test_a_stray_old_date_costs_one_period(self):
        stray = HEALTHY.head(1).with_columns(date=pl.date(1900, 1, 1))
        assert watch(pl.concat([stray, HEALTHY])).to_frame().height == 41

    def test_a_few_rows_are_no_pass(self):
        assert watch(HEALTHY.head(5)).verdict == "unsure"

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"every": 7}, "no unit"),
            ({"every": "0d"}, "every is 0"),
            ({"time": ""}, "no dates"),
            ({"time": "m0"}, "no dates"),
            ({"time": "", "every": 2.5}, "counts rows"),
            ({"delay": 3}, "only one has a unit"),
            ({"as_of": 5}, "does not go with"),
            ({"as_of": "2020-01-01"}, "as early as"),
            ({"time": "", "every": 5, "as_of": 9}, "rows have none"),
            ({"tolerance": 3}, "tolerance is"),
            ({"reference": None}, "reference="),
            ({"reference": REFERENCE.drop("upper")}, "In the reference: .*'upper'"),
            ({"lower": None, "upper": None, "mean": "mean"}, "states no uncertainty"),
        ],
    )
    def test_refusals(self, options, message):
        with pytest.raises(InputError, match=message):
            watch(HEALTHY, **options)

    def test_too_many_periods(self, monkeypatch):
        monkeypatch.setattr(cells, "MAX_PERIOD_VALUES", 100)
        monkeypatch.setattr(batches, "BATCH_ROWS", 3000)
        with pytest.raises(InputError, match="Lengthen every="):
            watch(HEALTHY)


class TestReference:
    def test_too_short_is_named_and_never_passes(self):
        for days in (1, 3, 8):
            report = watch(HEALTHY, reference=REFERENCE.head(200 * days))
            assert (report.verdict, report.reference_faults) == ("unsure", ("too-short",))
        assert watch(log([3] * 9), reference=REFERENCE.head(200 * 8)).verdict == "fail"

    def test_miscalibrated_is_named_and_excuses_nothing(self):
        report = watch(log([1.4] * 30), reference=log([1.4] * 60, seed=5))
        assert (report.verdict, report.reference_faults) == ("fail", ("miscalibrated",))
        assert watch(HEALTHY).reference_faults == ()

    def test_one_table_can_hold_both(self):
        frame = log([1] * 70 + [1.6] * 10)
        halves = {"where": "date >= '2024-03-01'", "reference_where": "date < '2024-03-01'"}
        report = watch(frame, reference=frame, regime="y", **halves)
        assert (report.results[0].reference_periods, report.alarm.since) == (60, day(70))

    def test_an_interval_may_miss_on_one_side_only(self):
        ends = {"lower": pl.lit(-99.0), "upper": pl.col("mean") + 1.2816}
        frame, earlier = (each.with_columns(**ends) for each in (HEALTHY, REFERENCE))
        assert watch(frame, reference=earlier).alarms == ()


class TestStreams:
    def test_a_fault_in_one_group(self):
        east = pl.col("site") == "east"
        report = watch(pl.concat([BROKEN.filter(east), HEALTHY.filter(~east)]), by="site")
        assert [each.verdict for each in report.results[1:]] == ["fail", "pass"]

    def test_a_new_group_can_alarm_and_a_tiny_one_holds_nothing_up(self):
        new = log([2.5] * 40, rows=10).with_columns(site=pl.lit("north"))
        tiny = HEALTHY.tail(1).with_columns(site=pl.lit(None, pl.String))
        assert watch(pl.concat([HEALTHY, tiny]), by="site").verdict == "pass"
        assert watch(pl.concat([HEALTHY, new]), by="site").alarm.group == {"site": "north"}

    def test_the_alarm_of_a_group_that_is_gone_lapses(self):
        east = pl.col("site") == "east"
        report = watch(pl.concat([BROKEN.filter(east), log([1] * 90).filter(~east)]), by="site")
        assert report.verdict == "pass"
        assert "lapsed" in report.results[1].alarms[0].message

    def test_models_in_a_column_and_side_by_side(self):
        def long(frame, bad):
            narrow = frame.with_columns(model=pl.lit("bad"), sd=pl.lit(bad))
            return pl.concat([frame.with_columns(model=pl.lit("good")), narrow])

        stacked = watch(long(HEALTHY, 0.6), "normal", reference=long(REFERENCE, 1.0))
        beside = watch(
            HEALTHY.with_columns(bad="mean", sd2=0.6),
            "normal",
            mean=["bad", "mean"],
            sd=["sd2", "sd"],
            reference=REFERENCE.with_columns(bad="mean", sd2=1.0),
        )
        assert stacked.alarms == beside.alarms
        assert [(alarm.model, alarm.direction) for alarm in stacked.alarms] == [
            ("bad", "under-coverage"),
            ("bad", "forecasts shifted"),
        ]

    def test_copies_of_a_case_are_no_more_evidence(self):
        def copied(frame):
            seeds = pl.DataFrame({"seed": range(5)})
            return frame.with_row_index("case").join(seeds, how="cross")

        copies = watch(copied(BROKEN), reference=copied(REFERENCE)).to_frame()
        assert_frame_equal(copies.drop("rows"), watch(BROKEN).to_frame().drop("rows"))

    def test_outputs_alone_and_jointly(self):
        def arrays(frame, other, half):
            y = np.c_[frame["y"] - frame["mean"], other["y"] - other["mean"]]
            return {
                "outcome": y,
                "lower": 0 * y - half,
                "upper": 0 * y + half,
                "time": frame["date"],
            }

        def run(half, second, **options):
            earlier = arrays(REFERENCE, log([1] * 60, seed=7), half)
            given = arrays(log([1] * 40, seed=8), second, half)
            return howsure.monitor(reference=earlier, every="1d", level=0.9, **given, **options)

        assert [alarm.output for alarm in run(1.645, BROKEN).alarms] == ["outcome_1"]
        assert run(1.949, HEALTHY, joint=True).verdict == "pass"
        assert run(1.949, BROKEN, joint=True).alarm.output == "(all)"

    def test_long_form_quantiles(self):
        def long(frame):
            levels = ["q0.05", "q0.5", "q0.95"]
            rows = frame.with_row_index("case").unpivot(levels, index=["case", "date", "y"])
            return rows.with_columns(quantile_level=pl.col("variable").str.slice(1).cast(float))

        report = howsure.monitor(long(BROKEN), reference=long(REFERENCE), every="1d")
        assert report.alarms == watch(BROKEN, "quantiles").alarms

    def test_arrays_of_quantiles_may_come_in_any_order(self):
        def arrays(frame, levels):
            values = frame[[f"q{level}" for level in levels]].to_numpy()
            return {"outcome": frame["y"], "quantiles": values, "quantile_level": levels}

        earlier = arrays(REFERENCE, [0.95, 0.05, 0.5])
        report = howsure.monitor(**arrays(HEALTHY, [0.5, 0.95, 0.05]), reference=earlier, every=200)
        assert (report.verdict, report.reference_faults) == ("pass", ())

    def test_a_lone_quantile(self):
        alarm = watch(BROKEN, "quantiles", quantiles="q0.95").alarm
        assert (alarm.term, alarm.stated, alarm.direction) == ("above", 0.05, "outcomes higher")

    @pytest.mark.parametrize("kind", ["interval", "quantiles", "ensemble"])
    def test_ties_raise_no_alarm(self, kind):
        def counts(frame):
            return frame.with_columns(
                pl.col("y", "lower", "upper", "^[mq][0-9].*$").round().clip(0)
            )

        assert watch(counts(HEALTHY), kind, reference=counts(REFERENCE)).alarms == ()


class TestRegime:
    frame = log([1] * 10 + [3] * 2).with_columns(x=pl.col("y") - pl.col("mean"))
    earlier = REFERENCE.with_columns(x=pl.col("y") - pl.col("mean"))

    def test_each_period_has_the_leg_as_defined(self):
        report = watch(self.frame, reference=self.earlier, regime="x")
        days = self.frame.partition_by("date")
        legs = [howsure.distributional_uncertainty(d["x"], self.earlier["x"]) for d in days]
        np.testing.assert_allclose(report.to_frame()["distributional"], legs)
        assert [bool(each) for each in report.regimes[0].departures] == [False] * 10 + [True] * 2

    def test_it_needs_no_outcomes(self):
        legs = watch(self.frame, reference=self.earlier, regime="x").to_frame()["distributional"]
        bare = {"every": "1d", "reference": self.earlier["x"]}
        for report in (
            watch(self.frame.drop("y"), reference=self.earlier, regime="x"),
            watch(self.frame.drop("y"), reference=self.earlier, regime="x", outcome="y"),
            watch(without_outcomes(self.frame, pl.lit(True)), reference=self.earlier, regime="x"),
            watch(self.frame, reference=self.earlier.select("x"), regime="x"),
            howsure.monitor(self.frame.select("date", "x"), regime="x", **bare),
            howsure.monitor(time=self.frame["date"], regime=self.frame["x"], **bare),
        ):
            assert report.verdict == "unsure"
            np.testing.assert_allclose(report.to_frame()["distributional"], legs)
            assert "Distributional leg" in report.to_text(full=True)
            json.dumps(report.to_dict(), allow_nan=False)

    def test_a_mistyped_outcome_is_refused(self):
        with pytest.raises(InputError, match="no column 'yy'"):
            watch(self.frame, reference=self.earlier, regime="x", outcome="yy")

    def test_replicates_count_once(self, shared):
        report = howsure.monitor(
            shared / "data/agents.csv",
            reference=shared / "data/agents_reference.csv",
            every="1y",
            **{"outcome": "up", "prob": "p_up", "model": "agent", "regime": "ret"},
        )
        assert report.regimes[0].points.sum() == 1268


def test_the_flights_summer_and_autumn(shared):
    flights = pl.read_csv(shared / "data/flights.csv", try_parse_dates=True)
    early = pl.col("time") < datetime(2013, 5, 1)
    repair = howsure.fit(flights.filter(early).drop_nulls("delay"), outcome="delay", level=0.9)
    applied = repair.apply(flights)
    roles = {"outcome": "delay", "lower": "delay_lower", "upper": "delay_upper", "level": 0.9}
    report = howsure.monitor(
        applied.filter(~early), reference=applied.filter(early), every="1d", delay="1d", **roles
    )
    lines = report.to_text(full=True).splitlines()
    months = {line.split()[0]: line for line in lines if "  2013-" in line}
    assert "low" in months["2013-06"]
    assert "low" in months["2013-07"]
    assert "high" in months["2013-10"]
    assert "high" in months["2013-11"]


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
@pytest.mark.parametrize("weight", [1e-320, 1e-170, 1e12, 1e100])
def test_equal_weights_of_any_size_change_nothing(weight):
    past, log = (
        unit_normal(seed=seed, date=dates_from(30, start).repeat(20), w=np.full(600, weight))
        for seed, start in enumerate(["2022-01-01", "2023-01-01"])
    )
    log = log.with_columns(pl.col("outcome") * 2)

    def results(**roles):
        report = howsure.monitor(log, reference=past, every="1d", **roles)
        assert report.verdict == "fail"
        repair = howsure.fit(past, method="conformal", **roles)
        return (
            report.to_frame(),
            repair.apply(log, adapt=True, delay="1d"),
            repair.apply(log, levels=[0.001]),
        )

    for weighted, plain in zip(results(weight="w"), results(), strict=True):
        assert_frame_equal(weighted, plain)


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
def test_the_monitor_takes_weights_that_fade_by_the_day():
    log = unit_normal(date=dates_from(30).repeat(20), w=np.logspace(-250, 0, 30).repeat(20))
    weighted, plain = (
        howsure.monitor(log, reference=log, every="1d", weight=weight).to_frame()["observed"]
        for weight in ("w", "")
    )
    np.testing.assert_allclose(weighted, plain)
