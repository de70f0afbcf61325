"""The relative score, and the grid of models against groups that shows it."""

import numpy as np
import polars as pl
import pytest

import howsure


def forecasts(offsets, groups=3, cases=300):
    """Each model's median is off by so many standard deviations. Later cases are harder."""
    random = np.random.default_rng(0)
    sd = np.linspace(1, 10, cases)
    shared = {"case": np.arange(cases), "y": random.normal(0, sd), "h": np.arange(cases) % groups}
    return pl.concat(
        pl.DataFrame(
            shared | {f"q{q}": sd * (z + offset) for q, z in ((0.05, -1.645), (0.95, 1.645))}
        ).with_columns(model=pl.lit(name))
        for name, offset in offsets.items()
    )


def relative(report):
    whole = (result for result in report.results if result.group is None)
    return {result.model: result.metrics["relative_score"].value for result in whole}


def test_on_the_same_cases_it_is_in_proportion_to_the_score():
    table = forecasts({"a": 0, "b": 1, "c": 2})
    report = howsure.audit(table)
    scores = np.array([result.metrics["wis"].value for result in report.results])
    assert list(relative(report).values()) == pytest.approx(scores / scores.prod() ** (1 / 3))
    against_b = relative(howsure.audit(table, baseline="b"))
    assert list(against_b.values()) == pytest.approx(scores / scores[1])
    assert "relative" not in str(report)


def test_skipping_the_hard_cases_gains_a_model_nothing():
    table = forecasts({"careful": 0, "lazy": 1.5})
    report = howsure.audit(table.filter((pl.col("model") == "careful") | (pl.col("case") < 50)))
    careful, lazy = (result.metrics["wis"].value for result in report.results)
    assert lazy < careful
    assert relative(report)["careful"] < 1 < relative(report)["lazy"]
    ranking = str(report).partition("by relative score")[2]
    assert 0 < ranking.index("careful") < ranking.index("lazy")


def test_a_copy_that_skips_the_hard_cases_is_not_said_to_lead():
    table = forecasts({"careful": 0})
    lazy = table.filter(pl.col("case") < 50).with_columns(model=pl.lit("lazy"))
    text = " ".join(str(howsure.audit(pl.concat([table, lazy]))).split())
    assert "their own are on different cases" in text
    assert "score the same on their common cases" in text
    assert "leads" not in text


def test_flusight(shared):
    folder = shared / "data/flusight"
    report = howsure.audit(folder / "forecasts.parquet", truth=folder / "truth.csv")
    scores = [round(score, 4) for score in sorted(relative(report).values())]
    assert scores == [0.6291, 0.6543, 0.6978, 0.8223, 1, 1.3215]


def test_models_stand_against_groups_in_one_table_and_one_picture():
    table = forecasts({"a": 0, "b": 2}).filter((pl.col("model") == "a") | (pl.col("h") != 1))
    report = howsure.audit(table, by="h")
    head, first, second = str(report).partition("By h: relative WIS")[2].splitlines()[1:4]
    assert head.split() == ["0", "1", "2"]
    assert (first.count("fail"), second.count("fail")) == (0, 2)
    a_in_0 = next(r for r in report.results if (r.model, r.group) == ("a", {"h": "0"}))
    assert first.split()[:2] == ["a", f"{a_in_0.metrics['relative_score'].value:.2f}"]
    assert "models by groups" in report.plot()


def test_eleven_models_in_many_groups_fit_one_screen():
    table = forecasts({f"a model with a long name {n}": n / 4 for n in range(11)}, 30, 600)
    report = howsure.audit(table, by="h")
    assert len(str(report).splitlines()) <= 40
    full = report.to_text(full=True)
    assert "and 6 more groups" in full
    assert max(map(len, (str(report) + "\n" + full).splitlines())) <= 80
