import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import logit

import howsure
from howsure import HowsureWarning, InputError, scores
from tests.repairs.cases import fitted, table, two_outputs


def test_percentages_and_logits_are_repaired_onto_0_to_1():
    prob, outcome = table("binary").to_numpy().T
    wanted = howsure.fit(outcome=outcome, prob=prob).probabilities(prob=prob)
    for scale, stated in (("percent", 100 * prob), ("logits", logit(prob))):
        repair = howsure.fit(outcome=outcome, prob=stated, **{scale: True})
        np.testing.assert_allclose(repair.probabilities(prob=stated), wanted, rtol=1e-6)


def test_where_filters_the_fit_and_not_what_is_applied():
    data = table("binary").with_row_index("n")
    repair = fitted("binary", data=data, where="n < 300")
    wanted = fitted("binary", data=data[:300]).probabilities(data)
    np.testing.assert_array_equal(repair.probabilities(data["p",]), wanted)


def test_rows_with_a_missing_value_are_skipped_and_counted():
    data = table("normal")
    data[0, "y"], data[1, "spread"] = None, None
    with pytest.warns(HowsureWarning, match="Skipped 2 rows"):
        repair = fitted("normal", data=data)
    np.testing.assert_array_equal(
        repair.intervals(data), fitted("normal", data=data[2:]).intervals(data)
    )
    with pytest.raises(InputError, match="No row has both"):
        fitted("normal", data=data[:2])


def test_a_limit_can_be_for_one_output():
    repair = howsure.fit(two_outputs(), outcome=["u", "v"], mean="{}_mean", floor={"u": -9})
    assert repair.quantiles(mean=[[-50, -50]], levels=[0.5])[0, :, 0].tolist() == [
        -9,
        pytest.approx(-50, abs=150),
    ]


@pytest.mark.parametrize(
    ("kind", "given", "told"),
    [
        ("normal", {"floor": 11}, "'y' holds .* below floor=11"),
        ("normal", {"ceiling": 11}, "above ceiling=11"),
        ("normal", {"floor": 1, "ceiling": 1}, "not below ceiling="),
        ("normal", {"floor": float("nan")}, "finite number"),
        ("normal", {"floor": "0"}, "finite number"),
        ("normal", {"floor": np.zeros(2)}, "finite number"),
        ("normal", {"floor": {"z": 0}}, "'z', which is not an outcome"),
        ("binary", {"floor": 0}, "for forecasts of numbers"),
        ("binary", {"joint": True}, "for intervals of several numbers"),
        ("binary", {"metod": "platt"}, "no role or option"),
    ],
)
def test_bad_options_are_refused(kind, given, told):
    with pytest.raises(InputError, match=told):
        fitted(kind, **given)


def test_series_with_their_labels_in_another_order_are_refused():
    with pytest.raises(InputError, match="index"):
        howsure.fit(outcome=pd.Series([0, 1], [1, 0]), prob=pd.Series([0.1, 0.9]))


def test_it_reaches_its_targets_on_published_classifiers(shared):
    data = pl.read_csv(shared / "data" / "resnet110_confidence.csv")
    repair = howsure.fit(data[::2], outcome="correct", prob="confidence")
    assert howsure.brier_score(repair.probabilities(data[1::2]), data["correct"][1::2]) < 0.0426
    data = pl.read_csv(shared / "data" / "hpc_cv_multiclass.csv")
    repair = howsure.fit(data[::2], outcome="obs", classes=["VF", "F", "M", "L"])
    report = howsure.audit(repair.apply(data[1::2]), outcome="obs", classes="*_repaired")
    assert report.results[0].metrics["log_loss"].value < 0.73


def test_it_matches_a_published_regression_for_rain(shared):
    data = pl.read_csv(shared / "data" / "rain_innsbruck.csv", infer_schema_length=None)
    members = data.columns[2:]
    data = data.with_columns(pl.exclude("date").sqrt())
    data = data.filter(pl.min_horizontal(members) < pl.max_horizontal(members))
    repair = howsure.fit(
        data, outcome="rain", members=members, floor=0, where="date < '2004-12-01'"
    )
    new = data.filter(pl.col("date") >= "2005")
    quantiles = repair.quantiles(new, (np.arange(200) + 0.5) / 200)
    assert scores.crps_ensemble(quantiles, new["rain"]).mean() < 0.876


def test_a_limit_may_name_outputs_by_a_glob():
    outcome = dict.fromkeys(("h1", "h2", "rho"), np.arange(30.0))
    repair = howsure.fit(outcome=outcome, mean=np.full((30, 3), 5.0), floor={"h?": 0})
    lower = repair.intervals(mean=np.full((1, 3), 5.0))[1][0]
    assert (lower[:2].tolist(), lower[2] < 0) == ([0, 0], True)
