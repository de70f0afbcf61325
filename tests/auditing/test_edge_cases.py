"""Small inputs with known answers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import howsure
from howsure import InputError
from tests.samples import sample

CASES = [
    ({"outcome": [1, 1], "prob": [0.9, 0.7]}, "brier", 0.05),
    (
        {"outcome": ["sun", "rain"], "classes": {"sun": [0.9, 0.2], "rain": [0.1, 0.8]}},
        "log_loss",
        0.164252,
    ),
    ({"outcome": [1, 1, 0, 0], "prob": [0.6, 0.6, 1, 0]}, "ece", 0.45),
    ({"outcome": [0, 1], "prob": [0.5, 3], "logits": True}, "brier", 0.194852),
    ({"outcome": [0], "prob": [50], "logits": True}, "log_loss", 50),
    ({"outcome": [1, 0], "prob": [85, 20], "percent": True}, "brier", 0.03125),
    ({"outcome": [1, 2], "prob": [0.1, 0.9], "positive": 2}, "brier", 0.01),
    ({"outcome": [1, 0], "prob": np.float32([1, 0.5])}, "log_loss", 0.346574),
    ({"outcome": [0, 1], "prob": np.float32([1, 0.5])}, "log_loss", np.inf),
    ({"outcome": [0, 0, 1, 1], "prob": [0.5] * 4}, "miscalibration", 0),
    ({"outcome": [0, 0, 1, 1], "prob": [0.5] * 4}, "discrimination", 0),
    ({"outcome": [0, 0, 1, 1], "prob": [0.5] * 4}, "uncertainty", 0.25),
    ({"outcome": [0, 1], "prob": np.array([[0.1], [0.9]])}, "brier", 0.01),
    ({"outcome": [2], "members": [[0, 2, 4]]}, "crps", 4 / 9),
    ({"outcome": [2, 3], "members": [[0, 2, 4], [2, 6, None]]}, "crps", 4 / 9),
    ({"outcome": [4], "mean": [1], "sd": [0]}, "crps", 3),
    ({"outcome": [0, 1], "classes": [[0.5, 0.5], [0.5, 0.5]]}, "accuracy", 0.5),
    ({"outcome": [0], "classes": [[0.33, 0.33, 0.33]]}, "log_loss", np.log(3)),
    (
        {"outcome": [1, 5], "quantiles": {0.1 + 0.05: [0, 0], 0.85: [2, 2]}, "level": 0.7},
        "coverage",
        0.5,
    ),
    (
        {"outcome": [1, 5], "quantiles": [[2, 0], [2, 0]], "quantile_level": [0.95, 0.05]},
        "width",
        2,
    ),
]


@pytest.mark.parametrize(("roles", "metric", "expected"), CASES)
def test_known_answer(roles, metric, expected):
    result = howsure.audit(**roles).results[0]
    assert result.metrics[metric].value == pytest.approx(expected, abs=1e-6)


def test_skill_is_absent_where_the_outcome_never_varies():
    assert "skill" not in howsure.audit(outcome=[1, 1], prob=[0.9, 0.7]).results[0].metrics
    assert (
        "skill" not in howsure.audit(outcome=[0.1] * 3, mean=[0] * 3, sd=[1] * 3).results[0].metrics
    )


REFUSALS = [
    ({"outcome": [0, 1], "prob": [0.5, 3]}, "'prob' holds 3 in row 1.*logits=True"),
    ({"outcome": [0, 1], "prob": [85, 20]}, "holds 85, 20 in rows 0 and 1.*percent=True"),
    ({"outcome": [0, 1], "prob": [0.5, -0.01]}, "holds -0.01 in row 1"),
    ({"outcome": [0, 1], "prob": [50, 120], "percent": True}, "holds 120 in row 1.*0 and 100"),
    ({"outcome": [1, 2], "prob": [0.5, 0.5]}, "positive="),
    ({"outcome": [1, 0.5], "prob": [0.5, 0.5]}, "outcome.*0.5"),
    ({"outcome": [0, 1, 1], "prob": [0.5, 0.5]}, "lengths differ"),
    ({"outcome": [0, 1], "prob": [0.5]}, "lengths differ"),
    ({"outcome": [0, 1], "prob": 0.5}, "prob has the shape"),
    (
        {"outcome": [0, 1], "prob": np.array([[0.9, 0.1], [0.2, 0.8]]), "positive": 0},
        "predict_proba",
    ),
    ({"outcome": [], "prob": []}, "no rows"),
    ({"outcome": [None, None], "prob": [0.5, 0.5]}, "No row has both"),
    ({"outcome": [4], "mean": [1], "sd": [-1]}, "'sd' holds -1 in row 0"),
    ({"outcome": [np.inf], "mean": [1], "sd": [1]}, "'outcome' holds inf"),
    ({"outcome": [4], "mean": [1]}, "states no uncertainty"),
    ({"outcome": [4], "sd": [1]}, "sd= goes with mean="),
    ({"outcome": [4], "members": [[1]]}, "at least two"),
    ({"outcome": [4, 4], "members": [[1, 2], [1]]}, "differ in length"),
    ({"outcome": [4], "lower": [1], "upper": [5]}, "never assumed"),
    ({"outcome": [4], "lower": [5], "upper": [1], "level": 0.9}, "swapped"),
    ({"outcome": [4], "lower": [1], "upper": [5], "level": 90}, "level is 90"),
    ({"outcome": [4], "quantiles": [[1, 5]]}, "quantile_level"),
    ({"outcome": [4], "quantiles": {0.1: [1], 0.9: [5]}, "level": 0.9}, "needs the quantiles 0.05"),
    ({"outcome": [0], "classes": [[0.5, 0.3]]}, "sum to 0.8 in row 0"),
    ({"outcome": [7], "classes": [[0.5, 0.5]]}, "7"),
    ({"outcome": [[1, 1]], "classes": [[0.5, 0.5]]}, "One class happens"),
    ({"outcome": [1], "prob": [0.5], "weight": [-1]}, "'weight' holds -1"),
    ({"outcome": [1], "prob": [0.5], "replicate": [1]}, "case="),
    ({"outcome": [1], "prob": [0.5], "tolerance": 3}, "tolerance is"),
    ({"outcome": [1], "probs": [0.5]}, "Did you mean 'prob'"),
    ({"outcome": "y", "prob": "p"}, "there is no table"),
    ({"outcome": pd.Series([0, 1]), "prob": pd.Series([0.9, 0.1], index=[1, 0])}, "indexes"),
]


@pytest.mark.parametrize(("roles", "message"), REFUSALS)
def test_refusal(roles, message):
    with pytest.raises(InputError, match=message):
        howsure.audit(**roles)


def test_inputs_are_left_as_they_were():
    random = np.random.default_rng(0)
    members, outcome = random.normal(size=(50, 4)), random.normal(size=50)
    before = members.copy(), outcome.copy()
    howsure.audit(outcome=outcome, members=members)
    assert (members == before[0]).all()
    assert (outcome == before[1]).all()


def test_crossed_quantiles_are_judged_as_they_stand_and_noted():
    report = howsure.audit(outcome=[1, 1], quantiles={0.05: [0, 2], 0.95: [2, 0]})
    assert report.results[0].metrics["coverage"].value == 0.5
    assert "quantiles that cross" in report.notes[0]


@pytest.mark.parametrize("narrow", ["outcome", "members"])
@pytest.mark.parametrize("as_arrays", [True, False])
def test_ties_survive_a_mix_of_float32_and_float64(narrow, as_arrays):
    draws = np.round(np.maximum(np.random.default_rng(0).normal(0.2, 0.3, (3000, 6)), 0), 1)
    roles = {"outcome": draws[:, 0], "members": draws[:, 1:]}
    table = pd.DataFrame(draws, columns=["outcome", *(f"members{i}" for i in range(5))])
    table = table.astype({name: "float32" for name in table if name.startswith(narrow)})
    if as_arrays:
        mixed = howsure.audit(**roles | {narrow: roles[narrow].astype(np.float32)})
    else:
        mixed = howsure.audit(table, members="members*")
    for name in ("calibration_gap", "coverage"):
        assert mixed.results[0].metrics[name] == howsure.audit(**roles).results[0].metrics[name]


def test_columns_pair_by_name_and_bare_arrays_by_position():
    outcome = pd.DataFrame({"y1": [1.0, 2.0], "y0": [100.0, 200.0]})
    for mean in (outcome[["y0", "y1"]], outcome.to_numpy()):
        report = howsure.audit(outcome=outcome, mean=mean, sd=np.zeros((2, 2)))
        assert [result.metrics["crps"].value for result in report.results[:2]] == [0, 0]
    table = {"y": [0], "mean_a": [0], "mean_b": [0], "sd_b": [5], "sd_a": [0]}
    a, b = howsure.audit(table, mean="mean_*", sd="sd_*").results
    assert (a.model, a.metrics["width"].value, b.metrics["width"].value > 0) == ("mean_a", 0, True)


def test_few_members_do_not_hide_skill():
    random = np.random.default_rng(0)
    draws = 0.45 * random.normal(size=(20_000, 1)) + random.normal(size=(20_000, 3))
    skill = howsure.audit(outcome=draws[:, 0], members=draws[:, 1:]).results[0].metrics["skill"]
    assert skill.low < 1 - (1 + 0.45**2) ** -0.5 < skill.high


def test_a_miss_at_no_spread_is_named():
    result = howsure.audit(outcome=[0, 1, -1, 0.5, 2], mean=[0] * 5, sd=[1, 1, 1, 1, 0]).results[0]
    assert "It stated a spread of 0, and was wrong." in [f.message for f in result.findings]


@pytest.mark.parametrize(
    ("roles", "note"),
    [
        ({"outcome": [1, 0], "model": ["a", None]}, "missing value (in 'model')"),
        ({"outcome": [1, None], "by": ["a", "b"]}, "No row could be scored in 1 group: 'b'"),
        ({"outcome": [1, 0], "model": ["a", "b"], "case": [1, 1]}, "outcomes that differ"),
        ({"outcome": [1, 0], "model": ["a", "b"], "case": [1, 2]}, "not compared"),
    ],
)
def test_note(roles, note):
    assert note in " ".join(howsure.audit(prob=[0.5, 0.5], **roles).notes)


def test_probabilities_given_as_members_and_many_skipped_rows_are_told():
    report = howsure.audit(outcome=[0, 1, None], members=[[0.1, 0.2], [0.8, 0.9], [0.5, 0.5]])
    assert "--replicate" in report.notes[-1]
    assert "33% of the rows were skipped" in " ".join(str(report).splitlines()[:4])


@pytest.mark.filterwarnings("error")
def test_weights_far_apart_and_open_ends_give_no_warning():
    report = howsure.audit(outcome=[0, 1], prob=[0.5, 0.5], weight=[1e100, 1e-300], by=["a", "b"])
    assert [result.rows for result in report.results] == [2, 1, 1]
    band = {"outcome": [0, 0, 0], "lower": [-np.inf, -1, -1], "upper": [1, 1, 1], "level": 0.9}
    (pair,) = howsure.audit(**band, model=["a", "a", "b"], case=[0, 1, 1]).comparisons
    assert (pair.value, pair.cases) == (0, 1)
    assert howsure.audit(**band, replicate=[0, 1, 0], case=[0, 0, 1]).verdict == "unsure"


INF = np.inf


@pytest.mark.parametrize(("side", "ends"), [("lower", (-1.2816, INF)), ("upper", (-INF, 1.2816))])
def test_an_interval_with_an_open_end_is_judged_on_its_bound(side, ends, tmp_path):
    outcome = np.random.default_rng(0).normal(size=4000)
    table = pl.DataFrame({"y": outcome}).with_columns(
        lower=ends[0], upper=ends[1], time=pl.int_range(4000) // 100
    )
    report = howsure.audit(table, level=0.9)
    assert report.verdict == "pass"
    assert report.results[0].metrics["coverage"].value == np.mean(
        (ends[0] <= outcome) & (outcome <= ends[1])
    )
    assert howsure.audit(table, level=0.99).verdict == "fail"
    report.to_html(tmp_path / "page.html")
    assert howsure.monitor(table, reference=table, every=1, level=0.9).verdict == "pass"
    with pytest.raises(InputError, match="open end"):
        howsure.fit(table, level=0.9)

    repair = howsure.fit({"y": outcome, "mean": 0 * outcome}, method="conformal")
    bounded = repair.apply({"y": outcome, "mean": 0 * outcome}, side=side)
    assert howsure.audit(bounded, lower="y_lower", upper="y_upper", level=0.9).verdict == "pass"


def test_the_limit_of_a_weight_is_stated():
    with pytest.raises(InputError, match=r"between 0 and 1e\+100"):
        howsure.audit(outcome=[0, 1], prob=[0.2, 0.8], weight=[1, 1e160])


@pytest.mark.parametrize("column", ["p", "y"])
def test_the_regime_can_be_the_forecast_or_the_outcome(column):
    table = sample("binary")[0]
    report = howsure.audit(table, regime=column, reference=table)
    assert report.results[0].metrics["brier"] == howsure.audit(table).results[0].metrics["brier"]
