"""Seeded tables of each kind and layout, in any size, for breadth.py and speed.py."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, ndtr, ndtri, softmax

KINDS = "binary multiclass normal student-t ensemble quantiles interval point pit".split()  # noqa: SIM905

_READ_FEATURES = ("audit", "fit", "monitor", "decide", "estimate")


@dataclass(frozen=True)
class Sample:
    """Forecasts that are too sure. If `path` is set, they are read from the files there."""

    table: pl.DataFrame
    roles: dict[str, Any]
    path: str | None = None
    events: bool = False
    more: dict[str, dict[str, Any]] = field(default_factory=dict)  # a verb's own options


def of_kind(kind: str, rows: int, width: int = 5, seed: int = 0) -> Sample:
    """A year's log. `width` counts the classes, members or quantile levels."""
    rng = np.random.default_rng(seed)
    mean, true_sd = rng.normal(10, 3, rows), rng.uniform(0.5, 2, rows)
    y, sd = rng.normal(mean, true_sd), true_sd / 1.3
    roles: dict[str, Any] = {"mean": "mu", "sd": "sd"}
    columns = {"mu": mean, "sd": sd}
    if kind == "binary":
        logits = rng.normal(0, 2, rows)
        y = (rng.random(rows) < expit(logits)) * 1
        columns, roles = {"p": expit(1.3 * logits)}, {"prob": "p"}
    elif kind == "multiclass":
        logits = rng.normal(0, 2, (rows, width))
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        columns = {f"p_{i}": p for i, p in enumerate(softmax(1.3 * logits, axis=1).T)}
        roles = {"classes": "p_*"}
    elif kind == "student-t":
        columns, roles = columns | {"nu": rng.uniform(3, 12, rows)}, roles | {"df": "nu"}
    elif kind == "ensemble":
        columns, roles = {f"m{i}": rng.normal(mean, sd) for i in range(width)}, {"members": "m*"}
    elif kind == "quantiles":
        levels = np.linspace(0.05, 0.95, width).round(4)
        columns, roles = {f"q{p}": mean + sd * ndtri(p) for p in levels}, {"quantiles": "q*"}
    elif kind == "interval":
        columns = {"lo": mean - 1.645 * sd, "hi": mean + 1.645 * sd}
        roles = {"lower": "lo", "upper": "hi", "level": 0.9}
    elif kind == "point":
        columns, roles = {"mu": mean}, {"mean": "mu"}
    elif kind == "pit":
        y, columns, roles = ndtr((y - mean) / sd), {}, {"pit": "y"}
    since = pl.duration(milliseconds=pl.int_range(rows) * (364 * 86_400_000 // rows))
    table = pl.DataFrame({"y": y} | columns).with_columns(time=datetime(2024, 1, 1) + since)
    roles |= {} if kind == "pit" else {"outcome": "y"}
    return Sample(table, roles, events=kind in ("binary", "multiclass"))


def outputs(count: int, rows: int = 2000) -> Sample:
    tables = [of_kind("normal", rows, seed=seed).table for seed in range(count)]
    names = {"y": "y{}", "mu": "mu_y{}", "sd": "sd_y{}"}
    columns = {
        new.format(i): table[old] for i, table in enumerate(tables) for old, new in names.items()
    }
    return Sample(pl.DataFrame(columns), {"outcome": "y*", "mean": "mu_{}", "sd": "sd_{}"})


def groups(kind: str, count: int, rows: int | None = None) -> Sample:
    sample = of_kind(kind, rows or 300 * count)
    table = sample.table.with_columns(group=pl.int_range(pl.len()) % count)
    return replace(sample, table=table, roles=sample.roles | {"by": "group"})


def models(count: int, rows: int = 3000) -> Sample:
    sample = of_kind("normal", rows)
    table = pl.concat(
        sample.table.with_columns(pl.col("sd") * (1 + i / count), model=pl.lit(f"m{i}"))
        for i in range(count)
    )
    return replace(sample, table=table)


def features(kind: str, count: int, rows: int = 2000) -> Sample:
    sample, values = of_kind(kind, rows), np.random.default_rng(1).normal(size=(count, rows))
    table = sample.table.with_columns(**{f"x{i}": column for i, column in enumerate(values)})
    return replace(sample, table=table, more={verb: {"features": "x*"} for verb in _READ_FEATURES})


def with_options(make: Callable[[int], Sample], verb: str, size: int, **options: Any) -> Sample:
    """A sample on which one verb is given these options too."""
    return replace(make(size), more={verb: options})


def counts(rows: int) -> Sample:
    """Quantiles and outcomes that are never negative, as a log scale needs."""
    sample = of_kind("quantiles", rows)
    return replace(sample, table=sample.table.with_columns((pl.col("y", "^q.*$") / 3).exp()))


def like_diamonds(rng: np.random.Generator, rows: int = 12_000) -> pl.DataFrame:
    """Prices with six numbers and three categories, and a model that misses part of each."""
    carat = rng.lognormal(-0.4, 0.55, rows).round(2)
    numbers = {"carat": carat, "depth": rng.normal(62, 1.4, rows), "table": rng.normal(57, 2, rows)}
    numbers |= {side: 6.4 * carat ** (1 / 3) * rng.normal(1, 0.01, rows) for side in "xyz"}
    grades = {
        name: rng.integers(n, size=rows) for name, n in (("cut", 5), ("color", 7), ("clarity", 8))
    }
    quality = 0.03 * grades["cut"] + (0.07 * grades["color"] + 0.1 * grades["clarity"]) * carat**0.3
    worth = 2500 * carat**1.8 * np.exp(quality) * (1 + 0.15 * (carat >= 1))
    columns = {f"x_{name}": values for name, values in numbers.items()}
    columns |= {f"x_{name}": np.char.add(name, grade.astype(str)) for name, grade in grades.items()}
    return pl.DataFrame(columns).with_columns(
        split=np.where(np.arange(rows) < rows // 2, "fit", "test"),
        outcome=worth * rng.lognormal(0, 0.05 + 0.01 * grades["cut"]),
        mean=3200 * carat**1.8 * np.exp(0.6 * quality),
    )


def write_large_log(kind: str, millions: int, path: Path) -> dict[str, Any]:
    """A year in 10 groups, as one file with row groups of the usual size. It gives the roles."""
    with tempfile.TemporaryDirectory() as folder:
        for index in range(millions):
            sample = of_kind(kind, 10**6, seed=index)
            first = sample.table["time"][0]
            since = (pl.col("time") - first + pl.duration(days=364 * index)) / millions
            piece = sample.table.with_columns(time=first + since, group=pl.int_range(10**6) % 10)
            piece.write_parquet(f"{folder}/{index:03}.parquet")
        pl.scan_parquet(f"{folder}/*.parquet").sink_parquet(path)
    return sample.roles | {"by": "group"}


def long_form(kind: str, rows: int, seed: int = 0) -> Sample:
    sample = of_kind(kind, rows, seed=seed)
    role = {"quantiles": "quantile_level", "ensemble": "sample", "multiclass": "category"}[kind]
    table = sample.table.unpivot(index=["y", "time"], variable_name="part")
    table = table.with_columns(pl.col("part").str.strip_chars_start("qmp_"))
    return replace(sample, table=table, roles={"outcome": "y", "value": "value", role: "part"})


def statsforecast(rows: int, count: int = 2) -> Sample:
    table = of_kind("interval", rows).table
    bands = (
        pl.col(end).alias(f"model{i}-{end}-90") + i / count
        for i in range(count)
        for end in ("lo", "hi")
    )
    return Sample(table.select("y", *bands, ds="time", unique_id=pl.int_range(rows) % 20), {})


def prophet(rows: int) -> Sample:
    table = of_kind("interval", rows).table.with_columns(yhat=pl.mean_horizontal("lo", "hi"))
    names = {"time": "ds", "lo": "yhat_lower", "hi": "yhat_upper"}
    return Sample(table.rename(names), {"level": 0.9})


def truth_apart(rows: int) -> Sample:
    sample = of_kind("normal", rows)
    sample.table["time", "y"].write_parquet("truth.parquet")
    roles = sample.roles | {"truth": "truth.parquet"}
    return replace(sample, table=sample.table.drop("y"), roles=roles)


def sharpebench(rows: int) -> Sample:
    sample = of_kind("binary", rows)
    runs = [
        {"confidences": run["p"].to_list(), "outcomes": (run["y"] == 1).to_list()}
        for run in sample.table.iter_slices(100)
    ]
    Path("runs.json").write_text(json.dumps([{"agent_id": "a", "runs": runs}]))
    return replace(sample, table=sample.table["p", "y"], roles={}, path="runs.json")


def _write(table: pl.DataFrame, name: str) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (table.write_csv if name.endswith(".csv") else table.write_parquet)(name)


def files(form: str, count: int, rows: int = 100) -> Sample:
    sample = of_kind("binary", count * rows)
    for index, piece in enumerate(sample.table.iter_slices(rows)):
        _write(piece, f"{count}/{index}.{form}")
    return replace(sample, path=f"{count}/*.{form}")


def path_roles(count: int) -> Sample:
    sample = of_kind("binary", count * 20)
    for index, piece in enumerate(sample.table.iter_slices(100)):
        for model in range(5):
            _write(piece, f"results/m{model}/{index}.csv")
    return replace(sample, table=pl.concat([sample.table] * 5), path="results/{model}/*.csv")


def hub(count: int, places: int = 50) -> Sample:
    """Five teams, which send a file a week. Two of them send Parquet."""
    weeks = count // 5
    task = (pl.col("time").rank("dense") - 1).cast(int)
    rows = long_form("quantiles", weeks * places).table.select(
        "value",
        location=task % places,
        target_end_date=pl.date(2024, 1, 6) + pl.duration(weeks=task // places),
        output_type=pl.lit("quantile"),
        output_type_id="part",
        observation="y",
    )
    series = rows.select("location", "observation", date="target_end_date").unique()
    _write(series, "hub/target-data/time-series.csv")
    for (day,), sent in rows.drop("observation").group_by("target_end_date"):
        for team, form in enumerate(["csv", "parquet", "csv", "parquet", "csv"]):
            name = f"hub/model-output/team-{team}/{day}-team-{team}.{form}"
            _write(sent.with_columns(pl.col("value") + team / 10), name)
    return Sample(pl.concat([rows] * 5), {}, "hub")


_LONG = ("quantiles", "ensemble", "multiclass")
_TWO = ("binary", "normal")
_binary = partial(of_kind, "binary")
_COSTS = {"miss": 20, "false-alarm": 1}

# By axis and name: the smaller size, and what makes a sample of a size in the working folder.
SHAPES: dict[tuple[str, str], tuple[int, Callable[[int], Sample]]] = {
    **{("rows", kind): (10_000, partial(of_kind, kind)) for kind in KINDS},
    **{("rows", f"long-{kind}"): (4000, partial(long_form, kind)) for kind in _LONG},
    ("rows", "statsforecast"): (4000, statsforecast),
    ("rows", "prophet"): (4000, prophet),
    ("rows", "sharpebench"): (4000, sharpebench),
    ("rows", "truth"): (10_000, truth_apart),
    ("rows", "with-features"): (2000, partial(features, "normal", 5)),
    ("rows", "base-rate"): (10_000, partial(with_options, _binary, "apply", base_rate=0.3)),
    ("rows", "cost"): (
        10_000,
        partial(with_options, _binary, "decide", max_error=None, costs=_COSTS),
    ),
    ("rows", "each-side"): (10_000, partial(with_options, _binary, "decide", each_side=True)),
    ("rows", "scale"): (10_000, partial(with_options, counts, "audit", scale="log")),
    ("members", "reruns"): (
        10,
        partial(with_options, partial(of_kind, "ensemble", 2000), "audit", reruns=True),
    ),
    ("models", "baseline"): (3, partial(with_options, models, "audit", baseline="m0")),
    ("outputs", "normal"): (10, partial(outputs, rows=1000)),
    ("classes", "multiclass"): (20, partial(of_kind, "multiclass", 2000)),
    ("members", "ensemble"): (50, partial(of_kind, "ensemble", 2000)),
    ("members", "quantiles"): (19, partial(of_kind, "quantiles", 2000)),
    ("models", "normal"): (3, models),
    ("models", "statsforecast"): (3, partial(statsforecast, 3000)),
    **{("groups", kind): (30, partial(groups, kind)) for kind in _TWO},
    **{("features", kind): (5, partial(features, kind)) for kind in _TWO},
    **{("files", form): (100, partial(files, form)) for form in ("csv", "parquet")},
    ("files", "path-roles"): (100, path_roles),
    ("files", "hubverse"): (25, hub),
}
