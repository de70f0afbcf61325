import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure
from howsure import AdaptiveIntervals, HowsureWarning, InputError
from tests.monitoring.logs import REFERENCE, ROLES, day, log, without_outcomes
from tests.samples import unit_normal

FIXTURE = Path(__file__).parents[1] / "fixtures/adaptive_intervals.json"
PAST = REFERENCE.head(600).with_columns(w=1.0, y_mean="mean", z="m0", z_mean="m1")
LOG = without_outcomes(log([1] * 3 + [2] * 12, rows=8), pl.col("m2") > 1.5).with_columns(
    w="prob", y_mean="mean", z="m0", z_mean="m1"
)
PAST = PAST.with_columns(rain=(pl.col("y") - 2.5).clip(0))
LOG = LOG.with_columns(rain=pl.col("y").clip(0))
NORMAL = ROLES["normal"] | {"method": "conformal"}
TWO = {"outcome": ["y", "z"], "mean": "{}_mean"}


@pytest.fixture(scope="module")
def repair():
    return howsure.fit(PAST, **NORMAL)


@pytest.mark.parametrize(
    ("roles", "options"),
    [
        (NORMAL, {"delay": "1d"}),
        (NORMAL | {"by": "site", "weight": "w"}, {"delay": "60h", "level": 0.8}),
        (ROLES["ensemble"] | {"floor": -9}, {"delay": 0, "side": "upper"}),
        (ROLES["quantiles"], {"delay": "2d"}),
        (NORMAL | {"outcome": ["rain"], "floor": 0}, {"delay": "1d", "side": "upper"}),
        (TWO, {"delay": "2d"}),
        (TWO, {"delay": "1d", "joint": True}),
    ],
)
def test_live_and_batch_agree_across_restarts(roles, options, tmp_path):
    repair, outputs = howsure.fit(PAST, **roles), roles.get("outcome", ["y"])
    live, found = AdaptiveIntervals(repair, **options), []
    for index, row in enumerate(LOG.iter_rows(named=True)):
        weight = row["w"] if "weight" in roles else 1
        found.append(live.interval(row, time=row["date"], weight=weight))
        if index % 50 == 21:
            live.save(tmp_path / "live.json")
            live = AdaptiveIntervals.load(tmp_path / "live.json")
        live.report(found[-1].id, [row[name] for name in outputs])
    with pytest.warns(howsure.HowsureWarning, match="24 rows from then or before"):
        batch = repair.apply(LOG, adapt=True, **options)
    for end, suffix in (("lower", "lower"), ("center", "median"), ("upper", "upper")):
        expected = batch[[f"{name}_{suffix}" for name in outputs]].to_numpy().squeeze()
        np.testing.assert_allclose([getattr(each, end) for each in found], expected, rtol=1e-12)
    upper = f"{outputs[0]}_upper"
    assert not batch[upper].equals(repair.apply(LOG, **options | {"delay": None})[upper])


def test_no_scale_is_refused_and_a_cap_is_named(repair):
    exact = AdaptiveIntervals(howsure.fit(outcome=[0] * 50, mean=[0] * 50), delay=0)
    with pytest.raises(InputError, match="all zero"):
        exact.interval(time=0, mean=0)
    assert exact.pending == []
    live = AdaptiveIntervals(repair, delay=0)
    for number in range(245):
        live.report(live.interval(time=number, mean=0, sd=1).id, 1e12)
    with pytest.warns(HowsureWarning, match="widest"):
        live.interval(time=300, mean=0, sd=1)


def test_an_outcome_counts_when_it_is_both_due_and_reported(repair, tmp_path):
    live = AdaptiveIntervals(repair, delay="2d")

    def upper(number, **options):
        return live.interval(time=day(number), mean=0, sd=1, **options).upper

    static = upper(0, id="early")
    live.report("early", 50)
    assert upper(1, id="late") == static
    widened = upper(2)
    assert upper(9) == widened > static
    live.report("late", 50)
    live.save(tmp_path / "live.json")
    live = AdaptiveIntervals.load(tmp_path / "live.json")
    assert upper(9) > widened
    assert live.pending == [2, 3, 4]


def upper_after(repair, outcome, times=("2025-02-03", "2025-03-01")):
    live, row = AdaptiveIntervals(repair, delay="1d"), LOG.row(0, named=True)
    live.report(live.interval(row, time=times[0]).id, outcome)
    return live.interval(row, time=times[1]).upper


def test_outcomes_and_times_are_read_as_a_table_reads_them(repair):
    assert upper_after(repair, "3000") == upper_after(repair, 3000) > upper_after(repair, None)
    assert upper_after(repair, "NA") == upper_after(repair, None)
    assert upper_after(repair, 3000, ["3 Feb 2025", "20250301"]) == upper_after(repair, 3000)
    for text in ("many", "1,234"):
        with pytest.raises(InputError, match=f"outcome is '{text}'"):
            upper_after(repair, text)
    # Where times are plain numbers, one that looks like a date is a number too.
    counting = AdaptiveIntervals(repair, delay=1)
    assert [counting.interval(time=t, mean=0, sd=1).id for t in (20250131, 20250132)] == [0, 1]


def test_several_outcomes_go_by_name_or_in_the_fits_order():
    repair, held = howsure.fit(PAST, **TWO), LOG["z_mean"][0]
    by_name = upper_after(repair, {"z": held, "y": "3000", "other": []})
    assert by_name == upper_after(repair, [3000, held]) != upper_after(repair, [held, 3000])
    assert upper_after(repair, pd.Series({"z": held, "y": 3000})) == by_name
    with pytest.raises(InputError, match="outcome lacks 'z'"):
        upper_after(repair, {"y": 1})


def test_probabilities_take_such_times_and_outcomes_too():
    def after(outcome, times):
        repair = howsure.fit({"y": [0, 1] * 50, "prob": [0.5] * 100}, outcome="y", method="none")
        live = howsure.AdaptiveProbabilities(repair, delay="1d")
        live.report(live.probability(time=times[0], prob=0.5).id, outcome)
        return live.probability(time=times[1], prob=0.5).probability

    assert after({"y": "1"}, ["3 Feb 2025", "20250301"]) == after(1, [day(0), day(26)]) > 0.5


def test_a_value_missing_in_one_output_is_refused():
    live = AdaptiveIntervals(howsure.fit(PAST, **TWO), delay=1)
    with pytest.raises(InputError, match="no whole forecast: 'z_mean'"):
        live.interval({"y_mean": 1.0, "z_mean": None}, time=0)
    assert not live.pending


def test_a_refusal_loses_nothing(repair):
    live = AdaptiveIntervals(repair, delay="1d")
    first = live.interval(time=day(5), mean=0, sd=1, id="a")
    for message, call in {
        "time order": lambda: live.interval(time=day(4), mean=0, sd=1),
        "already awaits": lambda: live.interval(time=day(5), mean=0, sd=1, id="a"),
        "no dates": lambda: live.interval(time=7, mean=0, sd=1),
        "never negative": lambda: live.interval(time=day(5), mean=0, sd=-1),
        "no whole forecast": lambda: live.interval(time=day(5), mean=None, sd=1),
        "2 columns": lambda: live.interval(time=day(5), mean=[0, 1], sd=[1, 1]),
        "as a dict": lambda: live.interval(LOG, time=day(5)),
        "weight": lambda: live.interval(time=day(5), mean=0, sd=1, weight=-1),
        "never issued": lambda: live.report("b", 1),
        "one finite number": lambda: live.report("a", [1, 2]),
        "outcome is inf": lambda: live.report("a", np.inf),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    assert live.pending == ["a"]
    live.report("a", None)
    assert live.interval(time=day(9), mean=0, sd=1).upper == first.upper
    with pytest.raises(InputError, match="reported already"):
        live.report("a", 1)


def test_a_state_saved_in_format_1_still_gives_its_intervals():
    live = AdaptiveIntervals.load(FIXTURE)
    assert live.pending == ["order 1", "order 5"]
    live.report("order 1", 0.5)
    issued = live.interval(time="2024-01-09", mean=10, sd=2)
    assert issued == pytest.approx((6, 9.7400000, 7.0538140, 12.9461860))


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.update(format=99),
        lambda saved: saved.update(level=90),
        lambda saved: saved.update(json.loads(FIXTURE.read_text()), level=0.8),
        lambda saved: saved.update(joint=True),
        lambda saved: saved["streams"][0].update(stretch=[0.1, 0.2]),
        lambda saved: saved["streams"][0].update(stretch=[1e9]),
        lambda saved: saved["streams"][0]["waiting"].reverse(),
        lambda saved: saved["streams"][0]["overdue"][0].update(step=None),
        lambda saved: saved["streams"].append(saved["streams"][0]),
        lambda saved: saved["repair"].update(parts=[]),
        lambda saved: saved.update(saved["repair"]),
    ],
)
def test_a_damaged_state_is_refused(damage, tmp_path):
    saved = json.loads(FIXTURE.read_text()) | {"checksum": None}
    damage(saved)
    (tmp_path / "live.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match=r"live\.json"):
        AdaptiveIntervals.load(tmp_path / "live.json")


@pytest.mark.filterwarnings("error::howsure.HowsureWarning")
@pytest.mark.parametrize("role", ["by", "model"])
@pytest.mark.parametrize(
    ("labels", "spellings"),
    [
        ([1, 2], [1, "1", 1.0, np.int8(1), " 1"]),
        ([True, False], [True, "true", np.True_]),
        (
            [datetime.date(2024, 5, 1), datetime.date(2024, 5, 2)],
            [datetime.date(2024, 5, 1), "2024-05-01", np.datetime64("2024-05-01")],
        ),
    ],
)
def test_a_live_group_is_one_however_it_is_spelt(role, labels, spellings, tmp_path):
    repair = howsure.fit(unit_normal(k=labels * 300), method="conformal", **{role: "k"})
    uppers = set()
    for spelling in spellings:
        live = howsure.AdaptiveIntervals(repair, delay=1)
        first = live.interval(time=1, mean=0, sd=1, **{role: spelling})
        live.report(first.id, 50)
        live.save(tmp_path / "live.json")
        for later in spellings:
            again = howsure.AdaptiveIntervals.load(tmp_path / "live.json")
            uppers.add(again.interval(time=2, mean=0, sd=1, **{role: later}).upper)
    assert len(uppers) == 1
    assert uppers.pop() > first.upper
