"""What holds for every kind of forecast. A new kind adds one case to tests/samples.py."""

import json

import numpy as np
import polars as pl
import pytest

import howsure
from howsure.forecasts.quantiles import WIS_PARTS
from howsure.forecasts.registry import KINDS
from tests.samples import NUMBER_KINDS, ROLES, assert_same, codes, figures, sample

METRICS = {
    "binary": {
        "brier",
        "log_loss",
        "accuracy",
        "miscalibration",
        "discrimination",
        "uncertainty",
        "ece",
        "auroc",
        "aurc",
        "calibration_slope",
        "calibration_intercept",
        "observed_over_expected",
    },
    "multiclass": {"brier", "log_loss", "accuracy", "ece", "auroc", "aurc"},
    "normal": {"coverage", "width", "mae", "mace", "crps", "log_score"},
    "student-t": {"coverage", "width", "mae", "mace", "crps", "log_score"},
    "ensemble": {"coverage", "coverage_reachable", "width", "mae", "mace", "crps", "crps_fair"},
    "quantiles": {"coverage", "width", "mae", "mace", "wis", *WIS_PARTS, "interval_score"},
    "interval": {"coverage", "width", "mae", "mace", "interval_score"},
    "pit": {"coverage", "mace"},
}
every_kind = pytest.mark.parametrize("kind", ROLES)


def test_every_kind_that_states_uncertainty_has_a_case():
    assert set(ROLES) == set(KINDS) - {"point"}


@every_kind
def test_a_calibrated_forecast_passes_with_its_metrics(kind):
    table, roles = sample(kind, 20_000)
    report = howsure.audit(table, **roles)
    (result,) = report.results
    assert (report.kind, report.verdict, codes(result)) == (kind, "pass", [])
    legs = set() if kind == "pit" else {"aleatoric"}
    assert set(result.metrics) - {"skill"} == METRICS[kind] | {"calibration_gap"} | legs
    assert result.metrics["skill"].low > 0 if report.main_score else "skill" not in result.metrics
    for metric in result.metrics.values():
        assert metric.low is None or metric.low <= metric.value <= metric.high
    json.dumps(report.to_dict(), allow_nan=False)
    assert report.to_frame()["rows"].to_list() == [20_000]


@every_kind
@pytest.mark.parametrize(("sureness", "code"), [(2.5, "overconfident"), (0.4, "underconfident")])
def test_misplaced_confidence_fails_and_is_named(kind, sureness, code):
    table, roles = sample(kind, 5000, sureness=sureness)
    report = howsure.audit(table, **roles)
    assert report.verdict == "fail"
    assert set(codes(report.results[0])) - {"certain-and-wrong"} == {code}


@every_kind
def test_row_order_and_float32_change_nothing(kind):
    table, roles = sample(kind, sureness=1.5)
    narrow = table.cast({pl.Float64: pl.Float32})
    expected = howsure.audit(narrow.cast({pl.Float32: pl.Float64}), **roles)
    assert_same(
        howsure.audit(narrow.sample(fraction=1, shuffle=True, seed=1), **roles), expected, 1e-6
    )
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    assert_same(howsure.audit(shuffled, **roles), howsure.audit(table, **roles))


@every_kind
def test_whole_weights_give_the_estimates_of_repeated_rows(kind):
    table, roles = sample(kind, sureness=1.5)
    weights = np.random.default_rng(1).integers(0, 4, table.height)
    weighted = howsure.audit(table.with_columns(w=weights), weight="w", **roles)
    assert_same(
        howsure.audit(table.with_columns(w=weights * 1e-170), weight="w", **roles), weighted
    )
    repeated = howsure.audit(table[np.repeat(np.arange(table.height), weights)], **roles)
    assert figures(weighted, ["value"]) == pytest.approx(figures(repeated, ["value"]), abs=1e-9)
    assert weighted.results[0].effective_rows == round(weights.sum() ** 2 / (weights**2).sum())


@every_kind
def test_copies_are_no_more_evidence(kind):
    table, roles = sample(kind, sureness=1.5)
    copies = pl.concat(table.with_row_index("case").with_columns(seed=seed) for seed in range(5))
    report, alone = howsure.audit(copies, **roles), howsure.audit(table, **roles)
    of_runs = ("epistemic", "brier_of_mean", "rmse_of_run", "rmse_of_mean")
    shared = {key: value for key, value in figures(report).items() if key[3] not in of_runs}
    assert shared == pytest.approx(figures(alone), abs=1e-9)
    assert (report.results[0].rows, report.results[0].effective_rows) == (3000, 600)
    assert "replicates-identical" in codes(report.results[0])


@every_kind
def test_a_group_has_the_estimates_of_its_rows_alone(kind):
    table, roles = sample(kind)
    table = table.with_columns(g=np.arange(600) % 3, time=np.arange(600) // 2)
    grouped = howsure.audit(table, by="g", **roles).results[2]
    alone = howsure.audit(table, where="g = 1", **roles).results[0]
    assert grouped.group == {"g": "1"}
    values = [{name: m.value for name, m in r.metrics.items()} for r in (grouped, alone)]
    assert values[0] == pytest.approx(values[1], abs=1e-9)


@pytest.mark.parametrize("kind", [kind for kind in ROLES if "pit" not in ROLES[kind]])
def test_rows_with_a_missing_value_are_skipped_and_counted(kind):
    table, roles = sample(kind)
    row = pl.int_range(pl.len())
    # Quantiles are judged on the levels that are left, so they lose them all.
    emptied = table.columns[1:] if kind == "quantiles" else table.columns[-1:]
    holed = table.with_columns(
        pl.when(row >= 7).then("y").alias("y"), pl.when(row < 595).then(pl.col(emptied))
    )
    report = howsure.audit(holed, **roles)
    assert figures(report) == pytest.approx(figures(howsure.audit(table[7:595], **roles)))
    assert (report.results[0].rows, report.results[0].skipped, report.skipped) == (588, 12, 12)
    counts = "7 forecasts have no outcome and 5 rows with an outcome could not be scored"
    assert counts in report.results[0].findings[-1].message


@every_kind
def test_the_reference_works_on_the_outcome(kind):
    (table, roles), (reference, _) = sample(kind), sample(kind, 5000, seed=1)
    familiar = howsure.audit(table, reference=reference.select("y"), **roles).results[0]
    odd = howsure.audit(table.sort("y").head(200), reference=reference, **roles).results[0]
    assert "out-of-reference" not in codes(familiar)
    assert "out-of-reference" in codes(odd)
    assert odd.metrics["distributional"].value > 3 * familiar.metrics["distributional"].value


@every_kind
@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_few_rows_are_unsure(kind, rows):
    table, roles = sample(kind, rows, sureness=50)
    report = howsure.audit(table.with_row_index("time"), **roles)
    assert report.verdict == "unsure"
    assert codes(report.results[0]) == ["thin-evidence"]
    assert "UNSURE" in str(report)
    json.dumps(report.to_dict(), allow_nan=False)


@pytest.mark.parametrize("kind", NUMBER_KINDS)
@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_a_change_of_units_changes_no_conclusion(kind, unit):
    table, roles = sample(kind, sureness=1.5)
    scaled, plain = (howsure.audit(table * factor, **roles).results[0] for factor in (unit, 1))
    assert (scaled.verdict, codes(scaled)) == (plain.verdict, codes(plain))
    for name in ("coverage", "calibration_gap", "skill"):
        assert vars(scaled.metrics[name]) == pytest.approx(vars(plain.metrics[name]))
    assert scaled.metrics["width"].value == pytest.approx(plain.metrics["width"].value * unit)


@pytest.mark.parametrize("kind", ["normal", "ensemble", "quantiles"])
def test_a_shift_is_a_bias(kind):
    table, roles = sample(kind, 3000)
    report = howsure.audit(table.with_columns(pl.col("y") + 0.4), **roles)
    assert report.verdict == "fail"
    assert "biased" in codes(report.results[0])


@pytest.mark.parametrize("kind", NUMBER_KINDS)
def test_a_spread_unrelated_to_the_errors_is_named(kind):
    random = np.random.default_rng(0)
    table, roles = sample(kind, 4000)
    forecast = table.drop("y").to_numpy()
    center = forecast[:, 0] if kind == "normal" else forecast.mean(axis=1)
    report = howsure.audit(table.with_columns(y=center + random.normal(0, 1.3, 4000)), **roles)
    assert "spread-uninformative" in codes(report.results[0])


def test_skill_is_against_the_outcomes_own_distribution():
    outcome = np.random.default_rng(0).lognormal(0, 1, 1500)
    distances = np.abs(outcome[:, None] - outcome).mean() / 2
    result = howsure.audit(outcome=outcome, mean=outcome * 0.8, sd=np.ones(1500)).results[0]
    expected = 1 - result.metrics["crps"].value / distances
    assert result.metrics["skill"].value == pytest.approx(expected, abs=1e-3)

    bounds = np.quantile(outcome, [0.05, 0.95])[:, None] * np.ones(1500)
    constant = howsure.audit(outcome=outcome, lower=bounds[0], upper=bounds[1], level=0.9).results[
        0
    ]
    assert constant.metrics["skill"].value == pytest.approx(0, abs=2e-3)
    assert codes(constant)[0] == "no-skill"
