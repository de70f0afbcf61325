"""Ordinary input is taken, and what is said of it is true."""

import re

import numpy as np
import polars as pl
import pytest

import howsure
from howsure import HowsureWarning, InputError
from tests.commands import run
from tests.samples import assert_same, codes, sample

INF = np.inf


@pytest.fixture
def saved(tmp_path):
    def save(table):
        pl.DataFrame(table).write_csv(tmp_path / "t.csv")
        return tmp_path / "t.csv"

    return save


def test_an_infinite_logit_is_a_certainty():
    logits = {"y": [0, 1, 1, 0], "p": [-INF, INF, 0.0, 0.0]}
    assert_same(howsure.audit(logits, logits=True), howsure.audit(logits | {"p": [0, 1, 0.5, 0.5]}))
    assert (
        howsure.audit(logits | {"y": [1] * 4}, logits=True).results[0].metrics["log_loss"].value
        == INF
    )
    classes = {"y": ["a", "b"], "a": [0.0, 0.0], "b": [-INF, 0.0]}
    report = howsure.audit(classes, classes=["a", "b"], logits=True)
    assert report.results[0].metrics["brier"].value == 0.25
    with pytest.raises(InputError, match="'a' holds -inf in row 0"):
        howsure.audit(classes | {"a": [-INF, 0.0]}, classes=["a", "b"], logits=True)


@pytest.mark.parametrize("method", ["auto", "platt", "beta", "isotonic"])
def test_infinite_logits_can_be_repaired(method):
    table = sample("binary", 300)[0].with_columns(
        p=(pl.col("p").round(1) / (1 - pl.col("p").round(1))).log()
    )
    assert table["p"].is_infinite().any()
    assert np.isfinite(howsure.fit(table, logits=True, method=method).probabilities(table)).all()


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


def test_a_class_probability_just_over_one_is_scaled_with_a_note():
    table = {"y": ["a", "b"], "a": [1.00001, 0.3], "b": [0, 0.7]}
    report = howsure.audit(table, classes=["a", "b"])
    assert report.results[0].metrics["brier"].value == pytest.approx(0.09)
    assert "scaled here to sum to 1, in 1 row" in report.notes[0]
    with pytest.raises(InputError, match="percent"):
        howsure.audit(table | {"a": [100, 30]}, classes=["a", "b"])


def test_both_columns_of_predict_proba_mean_the_second():
    table = sample("binary")[0]
    outcome, prob = table["y"].to_numpy(), table["p"].to_numpy()
    both = np.c_[1 - prob, prob]
    for given in (both, both.astype(np.float32).tolist()):
        assert_same(howsure.audit(outcome=outcome, prob=given), howsure.audit(table), 1e-5)
    repair = howsure.fit(outcome=outcome, prob=both, method="platt")
    assert repair.probabilities(prob=both).tolist() == repair.probabilities(prob=prob).tolist()


def test_a_lone_quantile_takes_its_own_level(saved):
    path = saved(sample("quantiles")[0])
    alone = howsure.audit(path, quantiles="q0.95")
    assert_same(howsure.audit(path, quantiles="q0.95", level=0.95), alone)
    assert "Leave --level out, or choose among 0.9, 0.5." in run("audit", path, "--level 0.95").err


@pytest.mark.parametrize(
    "names", [("m-lo-{}", "m-hi-{}", 80, 80, 95, 95), ("lo_q{}", "hi_q{}", 0.1, 0.9, 0.025, 0.975)]
)
def test_bands_whose_names_show_another_level_are_questioned(names):
    lower, upper, *levels = names
    columns = [name.format(level) for name, level in zip((lower, upper) * 2, levels, strict=True)]
    table = {"y": [0.0]} | dict(zip(columns, ([-1.28], [1.28], [-1.96], [1.96]), strict=True))
    with pytest.raises(InputError, match=r"shows a level of 0\.8,"):
        howsure.audit(table, lower=columns[::2], upper=columns[1::2], level=0.95)
    with pytest.warns(HowsureWarning, match=r"shows a level of 0\.8,"):
        howsure.audit(table, lower=columns[0], upper=columns[1], level=0.95)


def test_half_a_forecast_is_filled_in_or_named(saved):
    long = {"case": [1, 1], "y": [3, 3], "tau": [0.1, 0.9], "value": [1, 5]}
    assert run("audit", saved(long), "--quantile-level tau").code == 0
    long["x"] = long.pop("value")
    assert "goes with --value" in run("audit", saved(long), "--quantile-level tau").err


def test_the_limit_of_a_weight_is_stated():
    with pytest.raises(InputError, match=r"between 0 and 1e\+100"):
        howsure.audit(outcome=[0, 1], prob=[0.2, 0.8], weight=[1, 1e160])


@pytest.mark.parametrize("column", ["p", "y"])
def test_the_regime_can_be_the_forecast_or_the_outcome(column):
    table = sample("binary")[0]
    report = howsure.audit(table, regime=column, reference=table)
    assert report.results[0].metrics["brier"] == howsure.audit(table).results[0].metrics["brier"]


def test_groups_whose_gaps_could_be_chance_are_listed_by_gap(saved):
    outcome = np.concatenate([np.repeat([0, 2], [held, 20 - held]) for held in (18, 17, 15)])
    table = pl.DataFrame({"y": outcome, "g": np.repeat(list("abc"), 20)})
    ran = run("audit", saved(table.with_columns(lower=-1, upper=1)), "--by g --level 0.9")
    assert re.findall(r"^  ([abc])  ", ran.out, re.M) == ["c", "b", "a"]


@pytest.mark.parametrize("rarity", [1, 30])
def test_reversed_probabilities_are_called_reversed(rarity, saved):
    random = np.random.default_rng(0)
    prob = random.random(6000) / rarity
    path = saved({"y": 1 * (random.random(6000) < prob), "p": 1 - prob})
    (finding,) = howsure.audit(path).results[0].findings
    skill = howsure.audit(path, positive=0).results[0].metrics["skill"].value
    assert finding.code == "reversed"
    assert "--positive 0" in finding.remedy
    assert f"{skill:.2f}" in finding.message


def test_swapped_classes_are_called_reversed():
    table = sample("binary", 2000)[0].select("y", p_0="p", p_1=1 - pl.col("p"))
    assert codes(howsure.audit(table, classes="p_*").results[0]) == ["reversed"]


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_neither_reversed_nor_worth_a_repair(seed):
    random = np.random.default_rng(seed)
    events = howsure.audit(outcome=random.integers(0, 2, 2000), prob=random.random(2000))
    numbers = howsure.audit(
        outcome=random.normal(size=2000), mean=random.normal(size=2000), sd=np.ones(2000)
    )
    for report in (events, numbers):
        findings = {finding.code: finding for finding in report.results[0].findings}
        assert "reversed" not in findings
        assert "use the constant forecast" in findings["no-skill"].remedy


@pytest.mark.parametrize(
    ("kind", "sureness"), [("binary", 12), ("multiclass", 30), ("normal", 0.08)]
)
def test_a_forecast_that_a_repair_would_make_useful_is_not_discarded(kind, sureness):
    table, roles = sample(kind, 2000, sureness=sureness)
    findings = {f.code: f for f in howsure.audit(table, **roles).results[0].findings}
    assert findings["no-skill"].remedy.startswith("Repair it")
    assert findings["no-skill"].command


@pytest.mark.parametrize(
    ("table", "shell", "python"),
    [
        ({"y": [1], "lower": [0], "upper": [3]}, "with --level 0.9.", "with level=0.9."),
        ({"y": [1], "p": [80]}, "add --percent,", "add percent=True,"),
        ({"y": [1], "p": [0.5], "date": ["01/02/2024"]}, "--dates day-first", "dates='day-first'"),
        ({"y": ["--by"], "p": [0.5]}, "holds '--by' on", "holds '--by' on"),
    ],
)
def test_errors_name_flags_in_the_shell_and_keywords_in_python(table, shell, python, saved):
    assert shell in run("audit", saved(table)).err
    with pytest.raises(InputError, match=re.escape(python)) as caught:
        howsure.audit(saved(table))
    assert "--" not in str(caught.value).replace("'--by'", "")


def test_an_error_inside_another_is_spelled_alike(saved):
    path = saved({"y": [1, 0], "p": [0.5, 0.5], "x": ["1,234", "2"]})
    assert "--decimal point" in run("audit", path, "--where 'x > 1'").err
    with pytest.raises(InputError, match=r"In where=.*decimal='point'"):
        howsure.audit(path, where="x > 1")


def test_notices_name_flags_in_the_shell_and_keywords_in_python(saved):
    path = saved({"y": [1, 0, 1], "p": [0.5] * 3, "model": ["a", "a", None]})
    assert "--model ''" in run("audit", path).err
    with pytest.warns(HowsureWarning, match="give model=''"):
        howsure.audit(path)


@pytest.mark.filterwarnings("ignore::howsure.HowsureWarning")
def test_results_of_frames_name_keywords():
    table, roles = sample("normal", 3000, sureness=2)
    table = table.with_columns(day=pl.int_range(3000) // 60, y=pl.when(pl.col("y") > 3).then("y"))
    roles["time"] = "day"
    watched = howsure.monitor(table, reference=table, every=1, delay=0, **roles)
    for result in (howsure.audit(table.drop("day")), howsure.fit(table, **roles), watched):
        assert "mean='mu'" in str(result)
        assert not re.search("--[a-z]", str(result))
