import json
import sys

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import howsure
from howsure.estimating import opening
from howsure.estimating.raking import entropy_balanced
from tests import commands


def events(rows, shift=0.0, seed=0, moved=1):
    """The probability is right where the first `moved` features are 0, and too bold above."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(7, rows))
    x[:moved] += shift
    boldness = np.exp(x[:moved].sum(axis=0) / moved**0.5 / 2)
    columns = {f"x{index}": values for index, values in enumerate(x)}
    return pl.DataFrame(columns).with_columns(
        shop=random.choice(["north", "south", "west"], rows),
        prob=expit(2 * x[-1]),
        outcome=(random.uniform(size=rows) < expit(2 * x[-1] / boldness)).astype(int),
    )


def numbers(rows, shift=0.0, seed=0):
    random = np.random.default_rng(seed)
    size, mean = random.normal(shift, 1, rows), random.normal(size=rows)
    outcome = random.normal(mean, np.exp(size / 3))
    return pl.DataFrame({"size": size, "mean": mean, "sd": np.ones(rows), "outcome": outcome})


PAST = events(3000)


def estimated(new, reference=PAST, features=("x?", "shop"), **options):
    return howsure.estimate(new.drop("outcome"), reference=reference, features=features, **options)


def holds(metric, value):
    return metric.low <= value <= metric.high


def brier(rows):
    return ((rows["prob"] - rows["outcome"]) ** 2).mean()


def test_it_follows_a_shift_and_names_the_feature():
    new = events(3000, shift=1, seed=1)
    (result,) = estimated(new).results
    audited = howsure.audit(new).results[0].metrics
    assert (result.verdict, result.shifted) == ("shifted", ["x0"])
    for name in ("brier", "log_loss", "accuracy", "auroc", "skill"):
        assert holds(result.metrics[name], audited[name].value), name
        assert not holds(result.metrics[name], result.reference_metrics[name]), name


@pytest.mark.parametrize(
    ("rows", "roles"),
    [
        (PAST.with_columns(weight=1 + pl.col("x1").abs()), {"weight": "weight"}),
        (PAST.with_columns(p1="prob", p0=1 - pl.col("prob")), {"classes": ["p0", "p1"]}),
        (numbers(1000), {}),
        (numbers(1000).with_columns(low=pl.col("mean") - 2), {"quantiles": "low=0.025"}),
    ],
)
def test_the_reference_itself_gets_its_audit(rows, roles):
    (result,) = estimated(rows, rows, features=None, **roles).results
    audited = howsure.audit(rows, **roles).results[0].metrics
    assert result.verdict == "familiar"
    shared = result.metrics.keys() & audited.keys()
    assert len(shared) >= 2
    for name in shared:
        tolerance = 0.01 if name == "skill" else 1e-6  # the audit's constant is a histogram
        assert result.metrics[name].value == pytest.approx(audited[name].value, abs=tolerance)


def test_rows_like_the_reference_are_familiar_and_the_interval_holds():
    verdicts, held = [], []
    for seed in range(30):
        new = events(200, seed=2 * seed + 1)
        (result,) = estimated(new, events(400, seed=2 * seed + 2)).results
        verdicts.append(result.verdict)
        held.append(holds(result.metrics["brier"], brier(new)))
    assert verdicts.count("familiar") >= 28
    assert sum(held) >= 27


def test_a_shift_spread_over_many_features_leaves_no_bias_in_many_rows():
    new = events(40_000, shift=0.3, seed=1, moved=6)
    (result,) = estimated(new, events(40_000, moved=6)).results
    assert holds(result.metrics["brier"], brier(new))


def wider(x, random):
    x[:, :6] *= 1.15


def correlated(x, random):
    x[:, 1] = 0.5 * x[:, 0] + 0.75**0.5 * x[:, 1]


def with_pocket(x, random):
    chosen = random.random(len(x)) < 0.06
    x[chosen, :2] = 0.2 * x[chosen, :2] + 0.5


@pytest.mark.parametrize(
    ("shift", "log_error"),
    [
        (wider, lambda x: np.square(x[:, :6]).mean(axis=1) / 2),
        (correlated, lambda x: np.tanh(x[:, 0]) * np.tanh(x[:, 1])),
        (with_pocket, lambda x: 1.0 * (np.abs(x[:, :2] - 0.5) < 0.4).all(axis=1)),
    ],
)
def test_a_shift_in_more_than_the_mean_leaves_no_bias_in_many_rows(shift, log_error):
    random = np.random.default_rng(0)
    past, new = random.normal(size=(2, 30_000, 12))
    shift(new, random)
    outcome, later = (np.exp(log_error(x)) * random.normal(size=len(x)) for x in (past, new))
    mean = np.zeros(30_000)
    reference = {"mean": mean, "features": past, "outcome": outcome}
    (result,) = howsure.estimate(mean=mean, features=new, reference=reference).results
    assert result.verdict == "shifted"
    assert holds(result.metrics["mae"], np.abs(later).mean())


def test_categories_and_empty_cells_that_move_together_leave_no_bias():
    def rows(seed, north_empty, south_empty):
        random = np.random.default_rng(seed)
        in_north, noise = random.random(20_000) < 0.5, random.normal(size=(10, 20_000))
        is_empty = random.random(20_000) < np.where(in_north, north_empty, south_empty)
        return pl.DataFrame({f"x{index}": x for index, x in enumerate(noise[2:])}).with_columns(
            shop=np.where(in_north, "north", "south"),
            x8=np.where(is_empty, np.nan, noise[1]),
            x9=1.0,
            mean=0.0,
            outcome=noise[0] * (1 + 3 * (in_north & is_empty)),
        )

    new = rows(1, 0.4, 0.2)
    (result,) = estimated(new, rows(0, 0.3, 0.3), mean="mean").results
    assert holds(result.metrics["mae"], new["outcome"].abs().mean())


def test_features_that_move_only_together_are_a_shift():
    new = events(2000, seed=1).with_columns(x1=0.8 * pl.col("x2") + 0.6 * pl.col("x1"))
    report = estimated(new)
    assert (report.verdict, report.results[0].shifted) == ("shifted", [])


@pytest.mark.parametrize(
    "fault", [{"x1": pl.col("x1") + 100}, {"x1": pl.lit(None, float)}, {"shop": pl.lit("east")}]
)
@pytest.mark.parametrize("rows", [3, 500])
def test_rows_that_the_reference_lacks_get_no_estimate(fault, rows):
    report = estimated(events(rows, seed=1).with_columns(**fault))
    (result,) = report.results
    assert (report.verdict, result.outside, result.metrics) == ("outside", 1, {})
    assert result.shifted[0] in fault


def test_a_minority_outside_is_counted_and_the_rest_is_estimated():
    inside, outside = numbers(1500, seed=1), numbers(500, shift=10, seed=2)
    (result,) = estimated(pl.concat([inside, outside]), numbers(3000), "size").results
    assert result.verdict == "shifted"
    assert result.outside == pytest.approx(0.25, abs=0.01)
    assert holds(result.metrics["mae"], (inside["outcome"] - inside["mean"]).abs().mean())


def test_a_stuck_forecast_is_outside_without_features():
    new = events(500, seed=1).with_columns(prob=0.9999)
    assert estimated(new, features=None).verdict == "outside"


def test_later_dates_and_new_ids_are_no_shift():
    def dated(rows, first_day):
        day = pl.date(2024, 1, 1) + pl.duration(days=first_day + pl.int_range(pl.len()) % 70)
        return rows.with_columns(
            day=day, id=pl.format(f"{first_day}-a{{}}", pl.int_range(pl.len()))
        )

    report = estimated(dated(events(700, seed=1), 70), dated(PAST, 0), ["day", "id"])
    assert report.verdict == "familiar"


def test_copies_of_a_case_are_no_further_evidence():
    def copied(rows):
        rows = rows.with_row_index("case")
        return pl.concat([rows.with_columns(seed=seed) for seed in range(5)])

    past, new = events(500), events(300, seed=1)
    once, five_times = estimated(new, past), estimated(copied(new), copied(past))
    assert five_times.verdict == "familiar"
    low = [report.results[0].metrics["brier"].low for report in (once, five_times)]
    assert low[0] == pytest.approx(low[1], abs=0.004)


@pytest.mark.parametrize("role", ["time", "cluster"])
def test_periods_that_differ_widen_the_interval(role):
    month = pl.int_range(pl.len()) // 300
    past = numbers(3000).with_columns(month=month, outcome=pl.col("outcome") * (1 + month % 2))
    new = numbers(2000, seed=1)
    truth = (new["outcome"] - new["mean"]).abs().mean()
    plain, named = (
        estimated(new, past, "size", **roles).results[0] for roles in ({}, {role: "month"})
    )
    assert named.allows_for == (role,)
    assert holds(named.metrics["mae"], truth)
    assert not holds(plain.metrics["mae"], truth)


def test_a_few_rows_without_a_miss_give_no_certainty():
    rows = numbers(25).with_columns(lower=-10.0, upper=10.0)
    report = estimated(rows, rows, None, lower="lower", upper="upper", level=0.9)
    metrics = report.results[0].metrics
    assert metrics["coverage"].low < 0.9
    assert metrics["interval_score"].high > 25


def test_a_lone_quantile_gets_its_share_of_breaches():
    past, new = (
        rows.with_columns(var=pl.col("mean") - 1.645)
        for rows in (numbers(4000), numbers(2000, 1, 1))
    )
    metrics = estimated(new, past, "size", quantiles="var=0.05").results[0].metrics
    assert holds(metrics["share_below_0.05"], (new["outcome"] < new["var"]).mean())
    assert "mae" not in metrics


def test_a_pit_needs_features_and_a_point_gets_its_error():
    past, new = numbers(1000), numbers(500, 0.5, 1)
    with_pit = past.with_columns(pit=np.linspace(0, 1, 1000))
    assert holds(estimated(new, with_pit, "size", pit="pit").results[0].metrics["coverage"], 0.9)
    with pytest.raises(howsure.InputError, match="features="):
        estimated(new, with_pit, None, pit="pit")
    assert "mae" in estimated(new.drop("sd"), past.drop("sd"), "size").results[0].metrics


def test_a_new_group_gets_no_estimate_and_the_gate_does_not_pass():
    new = events(1000, seed=1)
    new = pl.concat([new, new.head(2).with_columns(shop=pl.lit("east"))])
    report = estimated(new, features="x?", by="shop")
    verdicts = {result.group["shop"]: result.verdict for result in report.results[1:]}
    assert verdicts == {"east": "outside"} | dict.fromkeys(["north", "south", "west"], "familiar")
    assert report.verdict == "shifted"
    assert "east" in report.to_text()


@pytest.mark.parametrize(
    ("goal", "metric"),
    [
        ({"max_error": 0.2, "either_side": True}, "rule_error"),
        ({"min_precision": 0.8}, "rule_precision"),
        ({"min_recall": 0.7}, "rule_recall"),
    ],
)
def test_a_rules_promise_is_estimated(goal, metric):
    rule, new = howsure.decide(events(3000, seed=5), **goal), events(4000, shift=1, seed=1)
    report = estimated(new, rule=rule)
    acts, happened = rule.act(new), new["outcome"].to_numpy() == 1
    truth = {
        "rule_error": ((new["prob"].to_numpy() >= 0.5) != happened)[acts].mean(),
        "rule_precision": happened[acts].mean(),
        "rule_recall": acts[happened].mean(),
    }
    metrics = report.results[0].metrics
    assert holds(metrics[metric], truth[metric])
    assert metrics["rule_share"].value == pytest.approx(acts.mean(), abs=0.01)
    assert "breaks its promise" in " ".join(report.to_text().split())


def test_the_share_that_a_rule_acts_on_counts_the_outside_rows():
    rule = howsure.decide(PAST, max_error=0.3, features="x?")
    new = pl.concat([events(600, seed=1), events(400, shift=20, seed=2)])
    with pytest.warns(howsure.HowsureWarning, match="novel"):
        acts = rule.act(new)
    report = estimated(new, rule=rule)
    assert report.results[0].outside >= 0.4
    assert report.results[0].metrics["rule_share"].value == pytest.approx(acts.mean())
    assert "of all rows" in report.to_text()


def test_the_full_report_has_every_figure_by_group():
    text = estimated(events(600, seed=1), features=None, by="shop").to_text(full=True)
    assert "By shop: event rate" in text
    assert "By shop: observed over expected" in text


def test_a_rule_for_other_forecasts_is_refused():
    rule = howsure.decide(PAST, max_error=0.3, by="shop")
    assert len(estimated(PAST, features=None, rule=rule).results) == 4
    with pytest.raises(howsure.InputError, match="another by="):
        estimated(PAST, features=None, rule=rule, by="outcome")
    renamed = PAST.rename({"prob": "other"})
    with pytest.raises(howsure.InputError, match="another forecast"):
        estimated(renamed, renamed, rule=rule, prob="other")


def test_outcomes_of_the_new_rows_are_never_read():
    new = events(500, seed=1)
    with_outcomes = howsure.estimate(new.with_columns(outcome=pl.lit("?")), reference=PAST)
    assert with_outcomes.to_metrics() == estimated(new, features=None).to_metrics()
    assert "not read" in with_outcomes.notes[0]


def test_many_rows_are_sampled_and_it_says_so(monkeypatch):
    dask = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr(opening, "_MOST_NEW_ROWS", 1000)
    frame = dask.from_pandas(events(4000, 1, 1).drop("outcome").to_pandas(), npartitions=3)
    report = howsure.estimate(frame, reference=PAST, features="x?")
    assert 900 < report.results[0].rows < 1100
    assert "sample" in report.notes[0]
    assert "4,000" in report.notes[0]


def test_bad_input_says_which_table_and_what_to_do():
    new = events(100, seed=1)
    for call, message in [
        (lambda: estimated(new.drop("x3")), "new rows: They lack 'x3'"),
        (lambda: estimated(new.with_columns(prob=2.0)), "new rows: .*between 0 and 1"),
        (lambda: estimated(new.with_columns(prob=pl.lit(None, float))), "No new row has a"),
        (lambda: estimated(new, PAST.drop("outcome")), "In the reference: .*outcome="),
        (lambda: howsure.estimate(prob=[0.5], reference=PAST), "dict of arrays"),
        (lambda: estimated(new, rule=howsure.fit(PAST.head(200))), "takes a rule"),
    ]:
        with pytest.raises(howsure.InputError, match=message):
            call()


def test_without_lightgbms_runtime_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(howsure.InputError, match="libgomp1"):
        estimated(events(100, seed=1))


@pytest.mark.parametrize(
    ("shift", "verdict", "code"), [(0, "familiar", 0), (1, "shifted", 3), (20, "outside", 1)]
)
def test_the_command_gates_and_fits_one_screen(shift, verdict, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PAST.write_csv("past.csv")
    new = events(1000, shift, seed=1, moved=6 if shift > 1 else 1)
    new.drop("outcome").write_csv("new.csv")
    howsure.decide(PAST, max_error=0.2).save("rule.json")
    call = "estimate new.csv --reference past.csv --features x? --rule rule.json"
    assert commands.run(call).code == 0
    ran = commands.run(call, "--gate --json out.json --html out.html")
    assert ran.code == code
    assert ran.out.startswith(verdict.upper())
    assert len(ran.out.splitlines()) <= 24
    assert json.loads((tmp_path / "out.json").read_text())["verdict"] == verdict
    assert ("No estimate can see" in " ".join(ran.out.split())) == (verdict != "outside")
    assert "<svg" in (tmp_path / "out.html").read_text()
    assert commands.run(call, "--json rule.json").code == 2


def test_entropy_balancing_matches_the_means():
    terms = np.random.default_rng(0).normal(0.5, 1, (3, 2000))
    weights = entropy_balanced(np.full(2000, 1 / 2000), terms, penalty=1e-8)
    assert weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(terms @ weights, 0, atol=1e-5)


def test_the_audit_has_the_accuracy_of_an_event_and_the_error_of_a_centre():
    of_event = howsure.audit(outcome=[1, 0, 0, 1], prob=[0.5, 0.2, 0.9, 0.1])
    assert of_event.results[0].metrics["accuracy"].value == 0.5
    labels = {"outcome": list("aabb"), "prediction": list("aaba"), "prob": [0.3] * 4}
    assert howsure.audit(**labels).results[0].metrics["accuracy"].value == 0.75
    of_interval = howsure.audit(outcome=[1, 5], lower=[0, 0], upper=[4, 2], level=0.9)
    assert of_interval.results[0].metrics["mae"].value == 2.5


def test_many_rows_give_a_close_estimate_on_any_number_of_threads():
    random = np.random.default_rng(0)
    past, new = random.normal(size=(2, 20_000, 8))
    new[:, 0] += 0.5
    outcome, later = (np.exp(x[:, 0] / 2) * random.normal(size=len(x)) for x in (past, new))
    forecast = {"mean": np.zeros(20_000), "sd": np.ones(20_000)}
    reference, errors = forecast | {"features": past, "outcome": outcome}, []
    try:
        for threads in (1, 2):
            howsure.set_threads(threads)
            (result,) = howsure.estimate(**forecast, features=new, reference=reference).results
            errors.append(result.metrics["mae"])
    finally:
        howsure.set_threads(None)
    assert errors[0] == errors[1]
    assert errors[0].low < np.abs(later).mean() < errors[0].high
