"""Repairs whose models, groups or outputs got methods that start from different intervals."""

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtri

import howsure

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def forecasts(rows, seed):
    """The quantiles are right for `sound`. For `skewed`, the error depends on `load`."""
    random = np.random.default_rng(seed)
    load, center = random.uniform(size=rows), random.normal(size=rows)
    columns = {"load": load}
    for name in ("sound", "skewed"):
        error = random.normal(size=rows)
        if name == "skewed":
            error = 4 * load + error * np.where(load > 0.5, 4, 1)
        columns[name] = center + error
        columns |= {f"{name}_q{level}": center + ndtri(level) for level in LEVELS}
    return pl.DataFrame(columns)


def stacked(table):
    return pl.concat(
        table.select(
            "load",
            *(pl.col(f"{name}_q{level}").alias(f"q{level}") for level in LEVELS),
            y=name,
            team=pl.lit(name),
        )
        for name in ("sound", "skewed")
    )


@pytest.mark.parametrize("role", ["model", "by"])
def test_each_part_keeps_its_level_where_only_one_is_boosted(role, tmp_path):
    repair = howsure.fit(stacked(forecasts(800, 0)), features="load", **{role: "team"})
    assert {part.outputs[0].step.name for part in repair.fitted.parts} == {"boosted", "none"}
    repair.save(tmp_path / "repair.json")
    repair, new = howsure.load(tmp_path / "repair.json"), stacked(forecasts(4000, 1))
    for level in (0.5, 0.8, 0.9):
        inside = pl.col("y").is_between("y_lower", "y_upper")
        coverage = repair.apply(new, level=level).group_by("team").agg(inside.mean())
        assert coverage["y"].to_numpy() == pytest.approx(level, abs=0.07)


@pytest.mark.parametrize("joint", [False, True])
def test_each_output_keeps_its_level_where_only_one_is_boosted(joint):
    outputs, new = ["sound", "skewed"], forecasts(4000, 1)
    repair = howsure.fit(forecasts(900, 0), outcome=outputs, quantiles="{}_q*", features="load")
    assert repair.method in ("none, boosted", "conformal, boosted")
    outcomes = new[outputs].to_numpy()
    for level in (0.5, 0.8, 0.9):
        _, lower, upper = repair.intervals(new, level, joint)
        inside = (lower <= outcomes) & (outcomes <= upper)
        coverage = inside.all(axis=1).mean() if joint else inside.mean(axis=0)
        assert coverage == pytest.approx(level, abs=0.07)
