"""How often `audit --features` recovers a planted slice, and how often it reports a false one.

    python -m benchmarks.slices [SCENARIO ...] [--runs N]

A slice is recovered if it shares with the first reported slice half of the rows in either.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit, ndtri

import howsure

ROWS, FEATURES = 5000, 20
RECOVERED, FALSE = 0.95, 0.07
INTERVAL = {"lower": "lo", "upper": "hi", "level": 0.9}
Random = np.random.Generator
Drawn = tuple[pl.DataFrame, dict[str, Any]]


def features(rng: Random, rows: int = ROWS, count: int = FEATURES) -> pl.DataFrame:
    """Numbers, of which one is skewed, one a count and one often empty; labels; and dates."""
    columns: dict[str, Any] = {f"x{i}": rng.normal(size=rows) for i in range(count - 5)}
    return pl.DataFrame(
        columns
        | {
            "x_price": rng.lognormal(8, 1, rows),
            "x_count": rng.poisson(3, rows),
            "x_gappy": np.where(rng.random(rows) < 0.2, np.nan, rng.random(rows)),
            "x_shop": rng.choice(list("abcdef"), rows),
            "x_day": np.datetime64("2023-01-01") + rng.integers(730, size=rows),
        }
    ).fill_nan(None)


def intervals(table: pl.DataFrame, noise: Any, coverage: Any = 0.9) -> pl.DataFrame:
    """Stated 90% intervals that hold standard normal noise this often."""
    return table.with_columns(y=noise / ndtri(0.5 + np.asarray(coverage) / 2), lo=-1.0, hi=1.0)


def planted(first: Callable[[Random], pl.Expr], rng: Random, count: int = FEATURES) -> Drawn:
    """With a cut on a second feature that leaves 5% of the rows."""
    table = features(rng, count=count)
    inside = table.select(first(rng).fill_null(False)).to_series().to_numpy()
    second = table["x1"].to_numpy() * rng.choice([-1, 1])
    inside = inside & (second > np.quantile(second[inside], 1 - 0.05 / inside.mean()))
    table = intervals(table, rng.normal(size=ROWS), np.where(inside, 0.7, 0.9))
    return table.with_columns(planted=inside), INTERVAL


def beyond(column: str, rng: Random) -> pl.Expr:
    return pl.col(column).rank("ordinal") > ROWS * rng.uniform(0.55, 0.88)


FIRSTS: dict[str, Callable[[Random], pl.Expr]] = {
    "numbers": partial(beyond, "x0"),
    "skewed": partial(beyond, "x_price"),
    "date": partial(beyond, "x_day"),
    "count": lambda rng: pl.col("x_count") <= rng.integers(1, 3),
    "label": lambda rng: pl.col("x_shop") == "c",
    "empty": lambda rng: pl.col("x_gappy").is_null(),
    "band": lambda rng: pl.col("x1").abs() < rng.uniform(0.2, 1),
}


def placed(context: dict[str, Any], rng: Random) -> Drawn:
    """With a role that the errors do not depend on, which should cost little."""
    table, roles = planted(FIRSTS["numbers"], rng)
    return table.with_columns(**context), roles | {role: role for role in context}


def even(coverage: float, rng: Random) -> Drawn:
    return intervals(features(rng), rng.normal(size=ROWS), coverage), INTERVAL


def bold(factor: float, rng: Random) -> Drawn:
    """Probabilities that follow the features, with every logit scaled alike."""
    table = features(rng)
    logit = (table["x0"] + table["x1"] - 0.5).to_numpy()
    return table.with_columns(y=rng.random(ROWS) < expit(logit), p=expit(factor * logit)), {
        "prob": "p"
    }


def slow(rng: Random, size: int, memory: float) -> Any:
    series = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=size + 2000))
    return series[2000:]


def dependent(
    rng: Random, clusters: int = 0, times: int = 0, memory: float = 0.0, sd: float = 1.0
) -> Drawn:
    """Half of the features, and most of the error, belong to the cluster or move with time."""
    table, roles, shared = features(rng), {"mean": "m", "sd": "s"}, []
    if clusters:
        cluster = np.arange(ROWS) % clusters
        shared.append(lambda: rng.normal(size=clusters)[cluster])
        table, roles = table.with_columns(site=cluster), roles | {"cluster": "site"}
    if times:
        time = np.arange(ROWS) * times // ROWS
        shared.append(lambda: slow(rng, times, memory)[time])
        table, roles = table.with_columns(t=time), roles | {"time": "t"}
    table = table.with_columns(**{f"x{i}": shared[i % len(shared)]() for i in range(10)})
    common = sum(draw() for draw in shared) / np.sqrt(len(shared))
    noise = np.sqrt(0.7) * common + np.sqrt(0.3) * rng.normal(size=ROWS)
    return table.with_columns(y=noise, m=0.0, s=sd), roles


PLANTED = {name: partial(planted, first) for name, first in FIRSTS.items()}
# What units of evidence cost. They have no target.
PLACED = {
    "with-time": partial(placed, {"time": np.arange(ROWS) // 10}),
    "with-clusters": partial(placed, {"cluster": np.arange(ROWS) % 250}),
}
UNPLANTED: dict[str, Callable[[Random], Drawn]] = {
    "right": partial(even, 0.9),
    "87-everywhere": partial(even, 0.87),
    "70-everywhere": partial(even, 0.7),
    "97-everywhere": partial(even, 0.97),
    "right-events": partial(bold, 1),
    "bold-everywhere": partial(bold, 2),
    "100-clusters": partial(dependent, clusters=100),
    "25-clusters": partial(dependent, clusters=25),
    "slow": partial(dependent, times=ROWS, memory=0.98),
    "very-slow": partial(dependent, times=ROWS, memory=0.997),
    "narrow-clusters": partial(dependent, clusters=100, sd=0.8),
    "narrow-slow": partial(dependent, times=ROWS, memory=0.98, sd=0.8),
    "panel": partial(dependent, clusters=50, times=100, memory=0.5),
}


def is_reported(drawn: Drawn) -> bool:
    """Whether the planted slice is recovered, or where there is none, whether any is reported."""
    table, roles = drawn
    slices = howsure.audit(table, outcome="y", features="x*", **roles).results[0].slices
    if not slices or "planted" not in table.columns:
        return bool(slices)
    inside = table.filter("planted")
    try:
        both = howsure.audit(inside, outcome="y", where=slices[0].where, **roles).results[0].rows
    except howsure.InputError:  # no row meets it
        return False
    return both / (len(inside) + slices[0].rows - both) >= 0.5


def main() -> int:
    scenarios = PLANTED | PLACED | UNPLANTED
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(scenarios))
    parser.add_argument("--runs", type=int, default=200)
    options, all_met = parser.parse_args(), True
    for name in options.names or scenarios:
        seeds = ([run, *name.encode()] for run in range(options.runs))
        share = np.mean(
            [is_reported(scenarios[name](np.random.default_rng(seed))) for seed in seeds]
        )
        met = share <= FALSE if name in UNPLANTED else share >= RECOVERED or name in PLACED
        what = "false" if name in UNPLANTED else "recovered"
        print(f"{name:16} {share:6.1%} {what}{'' if met else ' (missed)'}", flush=True)
        all_met &= bool(met)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
