"""The split of the WIS, scores on a log scale, and the ranked probability score."""

import numpy as np
import polars as pl
import pytest
from scipy import special

import howsure
from howsure.forecasts.quantiles import WIS_PARTS

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
NUMBERS = {
    "quantiles": {"quantiles": "q0*"},
    "members": {"members": "q0*"},
    "interval": {"lower": "q0.05", "upper": "q0.95", "level": 0.9},
}


@pytest.fixture
def counts():
    random = np.random.default_rng(0)
    center = random.normal(3, 1, 600)
    stated = {f"q{level}": np.exp(center + 0.4 * special.ndtri(level)) for level in LEVELS}
    return pl.DataFrame({"y": np.exp(center + random.normal(0.1, 0.5, 600))} | stated)


def values(report):
    return {name: metric.value for name, metric in report.results[0].metrics.items()}


def test_the_split_is_that_of_the_intervals(counts):
    y, *quantiles = counts.to_numpy().T
    low, high = np.array(quantiles[:2]), np.array(quantiles[:2:-1])
    median = quantiles[2]
    expected = (
        np.maximum(low - y, 0).sum(axis=0) + np.maximum(median - y, 0) / 2,
        np.maximum(y - high, 0).sum(axis=0) + np.maximum(y - median, 0) / 2,
        np.array(LEVELS[:2]) @ (high - low),
    )
    metrics = values(howsure.audit(counts))
    assert [metrics[name] for name in WIS_PARTS] == pytest.approx(np.mean(expected, axis=1) / 2.5)


@pytest.mark.parametrize("columns", [["q0.05"], ["q0.05", "q0.25", "q0.75"], "q0*"])
def test_the_split_adds_up_at_any_levels_and_with_gaps_and_crossings(counts, columns):
    row = pl.int_range(pl.len())
    table = counts.with_columns(pl.when(row % 7 > 0).then("q0.75"), pl.col("q0.25") * (1 + row % 2))
    metrics = values(howsure.audit(table, quantiles=columns))
    assert min(metrics[name] for name in WIS_PARTS) >= 0
    assert sum(metrics[name] for name in WIS_PARTS) == pytest.approx(metrics["wis"])


@pytest.mark.parametrize("roles", NUMBERS.values(), ids=NUMBERS)
def test_the_log_scale_changes_the_scores_and_nothing_else(counts, roles):
    report, plain = howsure.audit(counts, scale="log", **roles), howsure.audit(counts, **roles)
    of_logs = values(howsure.audit(counts.select(pl.all().log1p()), **roles))
    unchanged = {"coverage", "width", "calibration_gap", "mace", "aleatoric"}
    expected = of_logs | {name: values(plain)[name] for name in unchanged}
    assert values(report) == pytest.approx(expected)
    assert report.verdict == plain.verdict
    assert "log(1 + y)" in str(report)
    assert report.to_dict()["scale"] == "log"


def test_models_are_compared_on_the_log_scale(counts):
    wider = counts.with_columns(pl.when(pl.col("y") > 9).then(pl.col("q0.95") * 2))
    models = {"a": counts, "b": wider}
    table = pl.concat(
        t.with_row_index("case").with_columns(model=pl.lit(m)) for m, t in models.items()
    )
    (pair,) = howsure.audit(table, scale="log").comparisons
    (expected,) = howsure.audit(table.with_columns(pl.col("y", "^q0.*$").log1p())).comparisons
    assert pair.value == pytest.approx(expected.value)


def test_what_has_no_log_is_refused(counts):
    with pytest.raises(howsure.InputError, match=r"'q0\.05' holds -.* over -1"):
        howsure.audit(counts.with_columns(pl.col("q0.05") - 5), scale="log")
    with pytest.raises(howsure.InputError, match="give its quantiles"):
        howsure.audit(counts, mean="q0.5", sd="q0.05", scale="log")
    with pytest.raises(howsure.InputError, match="Give 'log'"):
        howsure.audit(counts, scale="sqrt")


def test_the_ranked_probability_score_and_its_skill():
    probs = np.array([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.2, 0.6, 0.2], [0.2, 0.6, 0.2]])
    metrics = values(howsure.audit(classes=probs, outcome=[0, 0, 1, 2], ordered=True))
    assert metrics["rps"] == pytest.approx((0.29 + 1.45 + 0.08 + 0.68) / 4)
    assert metrics["skill"] == pytest.approx(1 - metrics["rps"] / (0.5 * 0.5 + 0.75 * 0.25))


@pytest.mark.parametrize(
    ("labels", "order"),
    [(["low", "mid", "high"], "'low', 'mid' and 'high'"), (["10", "2", "9"], "'2', '9' and '10'")],
)
def test_the_order_of_a_long_form_is_not_the_alphabet(labels, order):
    table = {"case": [0] * 3, "class": labels, "value": [0.2, 0.3, 0.5], "y": labels[:1] * 3}
    report = howsure.audit(table, category="class", ordered=True)
    assert order in report.to_dict()["notes"][0]


def test_only_classes_have_an_order(counts):
    with pytest.raises(howsure.InputError, match="of classes"):
        howsure.audit(counts, ordered=True)
