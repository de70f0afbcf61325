import numpy as np
import polars as pl
import pytest
from scipy import stats

import howsure
from tests.samples import assert_same, codes, sample


@pytest.fixture
def wide():
    table, _ = sample("binary", 800)
    return table.select("y", good="p", blunt=0.5 + (pl.col("p") - 0.5) / 3).with_row_index("id")


def long_form(wide):
    return wide.unpivot(["blunt", "good"], index=["id", "y"], variable_name="model", value_name="p")


def test_a_difference_is_the_paired_student_interval(wide):
    (comparison,) = howsure.audit(wide, prob=["blunt", "good"]).comparisons
    paired = stats.ttest_rel(*((wide[name] - wide["y"]) ** 2 for name in ("blunt", "good")))
    assert (comparison.a, comparison.b, comparison.real) == ("blunt", "good", True)
    assert (comparison.low, comparison.high) == pytest.approx(paired.confidence_interval())


@pytest.mark.parametrize("models", [3, 5])
def test_the_real_leads_are_those_of_benjamini_and_hochberg(wide, models):
    """Over all pairs in all groups. The intervals are at the level of the last one rejected."""
    forecasts = {f"p{power}": pl.col("good") ** (1 + power / 4) for power in range(models)}
    table = wide.with_columns(site=(pl.col("id") % 2).cast(pl.String), **forecasts)

    comparisons = howsure.audit(table, prob=list(forecasts), by="site").comparisons

    in_groups = [comparison for comparison in comparisons if comparison.group]
    assert len(in_groups) == models * (models - 1)
    tests = []
    for comparison in in_groups:
        rows = table.filter(**comparison.group)
        tests.append(
            stats.ttest_rel(*((rows[m] - rows["y"]) ** 2 for m in (comparison.a, comparison.b)))
        )
    rejected = stats.false_discovery_control([test.pvalue for test in tests]) <= 0.05
    assert 0 < rejected.sum() < len(tests)
    assert [comparison.real for comparison in in_groups] == rejected.tolist()
    for comparison, test in zip(in_groups, tests, strict=True):
        expected = test.confidence_interval(1 - 0.05 * rejected.mean())
        assert (comparison.low, comparison.high) == pytest.approx(expected)


def season_with_a_peak(random, errors):
    """27 weeks of 10 places, in which outcomes swell twentyfold. Each model knows its own error."""
    week = np.repeat(np.arange(27), 10)
    scale = 5 + 100 * np.exp(-(((week - 6) / 3) ** 2))
    means = {name: scale * size * random.normal(size=270) for name, size in errors.items()}
    sds = {name: scale * np.hypot(1, size) for name, size in errors.items()}
    return {"outcome": scale * random.normal(size=270), "mean": means, "sd": sds, "time": week}


def test_one_peak_does_not_swamp_a_lead_that_holds_every_week():
    def real_leads(errors):
        calls = (season_with_a_peak(np.random.default_rng(seed), errors) for seed in range(20))
        return sum(howsure.audit(**call, delay=4).comparisons[0].real for call in calls)

    assert real_leads({"a": 1.7, "b": 0.3}) >= 18
    assert real_leads({"a": 0.7, "b": 0.7}) <= 3


def test_a_ratio_is_that_of_the_two_scores():
    report = howsure.audit(**season_with_a_peak(np.random.default_rng(0), {"a": 1.7, "b": 0.3}))
    (comparison,), (a, b) = report.comparisons, (r.metrics["crps"].value for r in report.results)
    assert comparison.ratio.value == pytest.approx(a / b)
    assert 1 < comparison.ratio.low < a / b < comparison.ratio.high
    assert report.to_metrics()["a vs b/ratio"] == comparison.ratio.value


@pytest.mark.parametrize(
    ("new_error", "old_sd", "margin", "verdict"),
    [(3, 1, None, "fail"), (3, 1, 5, "pass"), (0, 0.3, None, "pass")],
)
def test_a_gate_judges_the_new_version_against_the_baseline(new_error, old_sd, margin, verdict):
    random = np.random.default_rng(0)
    roles = {
        "outcome": (outcome := random.normal(size=20_000))
        + (shift := new_error * random.normal(size=20_000)),
        "mean": {"old": shift, "new": 0 * outcome},
        "sd": {"old": np.full(20_000, old_sd), "new": np.full(20_000, np.hypot(1, new_error))},
    }
    report = howsure.audit(**roles, baseline="old", margin=margin)
    old, new = sorted(report.results, key=lambda result: result.judged)
    assert (report.verdict, old.model, old.judged) == (verdict, "old", False)
    assert ("worse-than-baseline" in codes(new)) == (verdict == "fail")


@pytest.mark.parametrize("side_by_side", [True, False])
@pytest.mark.parametrize(("lacking", "verdict"), [(50, "pass"), (2000, "unsure")])
def test_a_gate_holds_back_a_version_that_leaves_out_cases(side_by_side, lacking, verdict):
    random = np.random.default_rng(0)
    prob = random.beta(2, 2, 12_000)
    table = pl.DataFrame({"y": random.random(12_000) < prob, "old": prob}).with_row_index("id")
    table = table.with_columns(new=pl.when(pl.col("id") >= lacking).then("old"))
    roles = {"prob": ["old", "new"]}
    if not side_by_side:
        table = table.unpivot(index=["id", "y"]).drop_nulls()
        roles = {"prob": "value", "model": "variable", "case": "id"}
    report = howsure.audit(table, outcome="y", **roles, baseline="old")
    (new,) = (result for result in report.results if result.judged)
    assert (report.verdict, "rows-skipped" in codes(new)) == (verdict, verdict == "unsure")
    assert howsure.audit(table, outcome="y", **roles).verdict == "pass"


def test_a_gate_holds_back_a_version_that_shares_no_case():
    random = np.random.default_rng(0)
    prob, row = random.beta(2, 2, 24_000), np.arange(24_000)
    roles = {"outcome": random.random(24_000) < prob, "prob": prob, "model": row % 2, "case": row}
    report = howsure.audit(**roles, baseline="0")
    assert report.verdict == "unsure"
    assert str(report).splitlines()[1] == "Not compared with the baseline on all its cases: 1."
    assert "no forecast for 12,000 cases that the baseline has" in " ".join(str(report).split())


def test_a_gate_holds_back_a_version_whose_ids_mean_other_cases():
    random = np.random.default_rng(0)
    prob = random.beta(2, 2, 12_000)
    old = pl.DataFrame({"y": random.random(12_000) < prob, "p": prob}).with_row_index("case")
    new = old.with_columns(pl.col("case").reverse(), model=pl.lit("new"))
    report = howsure.audit(pl.concat([old.with_columns(model=pl.lit("old")), new]), baseline="old")
    assert report.verdict == "unsure"
    assert "cannot be paired with the baseline" in " ".join(str(report).split())


def test_a_version_that_is_worse_passes_only_if_that_is_within_the_margin():
    random = np.random.default_rng(0)
    known, extra = random.normal(size=(2, 8000))
    roles = {
        "outcome": known + 0.2 * extra + random.normal(size=8000),
        "mean": {"old": known + 0.2 * extra, "new": known},
        "sd": {"old": np.ones(8000), "new": np.full(8000, np.hypot(1, 0.2))},
        "baseline": "old",
    }
    (comparison,) = howsure.audit(**roles).comparisons
    ratio = comparison.ratio if comparison.a == "new" else comparison.ratio.inverse()
    margins = (ratio.low - 1) / 2, (ratio.low + ratio.value) / 2 - 1, ratio.high - 1
    reports = [howsure.audit(**roles, margin=margin) for margin in margins]
    assert [report.verdict for report in reports] == ["fail", "unsure", "pass"]
    assert "Behind the baseline" in " ".join(str(reports[1]).split())


def test_a_margin_needs_a_baseline(wide):
    with pytest.raises(howsure.InputError, match="baseline"):
        howsure.audit(wide, prob=["blunt", "good"], margin=0.1)


def test_long_and_wide_agree(wide):
    long = long_form(wide).sample(fraction=1, shuffle=True, seed=0)
    assert_same(howsure.audit(long, case="id"), howsure.audit(wide, prob=["blunt", "good"]))


def test_models_are_ranked_on_common_cases_only(wide):
    easy = (pl.col("y") == 1) & (pl.col("p") > 0.58)
    report = howsure.audit(long_form(wide).filter((pl.col("model") == "good") | easy), case="id")
    blunt, good = report.results
    assert blunt.metrics["brier"].value < good.metrics["brier"].value
    assert (report.comparisons[0].cases, report.comparisons[0].value > 0) == (blunt.rows, True)
    ranking = str(report).split("Models, best first")[1]
    assert ranking.index("good") < ranking.index("blunt")


def test_without_a_case_models_are_audited_and_not_compared(wide):
    report = howsure.audit(long_form(wide))
    assert (len(report.results), report.comparisons) == (2, ())
    assert "--case" in report.notes[0]


def test_one_lucky_seed_does_not_make_a_winner():
    table, _ = sample("binary", 20_000)
    sharpness = {
        ("a", 1): 1.0,
        ("a", 2): 0.2,
        ("a", 3): 0.3,
        ("b", 1): 0.3,
        ("b", 2): 0.2,
        ("b", 3): 0.4,
    }
    runs = pl.concat(
        table.with_row_index("case").with_columns(
            p=0.5 + (pl.col("p") - 0.5) * kept, model=pl.lit(model), seed=seed
        )
        for (model, seed), kept in sharpness.items()
    )
    assert howsure.audit(runs, replicate="").comparisons[0].real
    assert not howsure.audit(runs).comparisons[0].real


def test_groups_are_compared_too(wide):
    report = howsure.audit(
        wide.with_columns(g=np.arange(800) // 797), prob=["blunt", "good"], by="g"
    )
    assert [(c.group, c.cases, c.real) for c in report.comparisons] == [
        (None, 800, True),
        ({"g": "0"}, 797, True),
        ({"g": "1"}, 3, False),
    ]
    assert report.comparisons[2].low is None


def test_skill_against_a_baseline_is_on_the_cases_that_both_have():
    random = np.random.default_rng(0)
    truth = random.beta(2, 2, 3000)
    outcome = random.random(3000) < truth
    prob = {"rough": truth.round() * 0.4 + 0.3, "naive": 0.5 + (truth - 0.5) * 0.9, "best": truth}
    prob["rough"][:1000] = np.nan
    report = howsure.audit(outcome=outcome, prob=prob, baseline="naive")
    results = {result.model: result for result in report.results}
    rough, naive = (np.mean((prob[name] - outcome)[1000:] ** 2) for name in ("rough", "naive"))
    assert results["rough"].metrics["skill"].value == pytest.approx(1 - rough / naive)
    assert results["naive"].metrics["skill"].value == 0
    assert codes(results["rough"])[-2:] == ["worse-than-baseline", "rows-skipped"]
    with pytest.raises(howsure.InputError, match="Choose among 'rough', 'naive' and 'best'"):
        howsure.audit(outcome=outcome, prob=prob, baseline="niave")


def test_skill_that_comes_from_pooling_groups_is_said_to():
    level = np.repeat([1, 50], 300)
    outcome = np.random.default_rng(0).normal(level)
    (note,) = howsure.audit(outcome=outcome, mean=level, sd=np.ones(600), by=level).notes
    assert "pooled" in note
    assert float(note.split()[-1].rstrip(".")) == pytest.approx(0, abs=0.02)
