import numpy as np
import polars as pl
import pytest
from scipy import stats

import howsure
from tests.samples import assert_same, sample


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
def test_the_intervals_hold_jointly_over_all_pairs_and_groups(wide, models):
    """Bonferroni's correction: each pair in each group gets an equal share of the 5% risk."""
    forecasts = {f"p{power}": pl.col("good") ** (1 + power / 4) for power in range(models)}
    table = wide.with_columns(site=(pl.col("id") % 2).cast(pl.String), **forecasts)
    pairs = models * (models - 1) // 2

    comparisons = howsure.audit(table, prob=list(forecasts), by="site").comparisons

    assert len(comparisons) == 3 * pairs
    for comparison in comparisons:
        rows, tests = table, pairs
        if comparison.group:
            rows, tests = table.filter(**comparison.group), 2 * pairs
        scores = ((rows[name] - rows["y"]) ** 2 for name in (comparison.a, comparison.b))
        low, high = stats.ttest_rel(*scores).confidence_interval(1 - 0.05 / tests)
        assert (comparison.low, comparison.high) == pytest.approx((low, high))
        assert comparison.real == (low > 0 or high < 0)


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
    assert "does worse than the baseline 'naive'" in " ".join(str(report).split())
    with pytest.raises(howsure.InputError, match="Choose among 'rough', 'naive' and 'best'"):
        howsure.audit(outcome=outcome, prob=prob, baseline="niave")


def test_skill_that_comes_from_pooling_groups_is_said_to():
    level = np.repeat([1, 50], 300)
    outcome = np.random.default_rng(0).normal(level)
    (note,) = howsure.audit(outcome=outcome, mean=level, sd=np.ones(600), by=level).notes
    assert "pooled" in note
    assert float(note.split()[-1].rstrip(".")) == pytest.approx(0, abs=0.02)
