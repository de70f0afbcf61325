"""Seeded forecasts of each kind that are somewhat off, and a case for each method."""

import numpy as np
import polars as pl
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, softmax

import howsure

ROLES = {
    "binary": {"prob": "p"},
    "multiclass": {"classes": ["a", "b", "c"]},
    "normal": {"mean": "center", "sd": "spread"},
    "student-t": {"mean": "center", "sd": "spread", "df": 12},
    "point": {"mean": "center"},
    "ensemble": {"members": "m?"},
    "quantiles": {"quantiles": "q0.*"},
    "interval": {"lower": "low", "upper": "high", "level": 0.8},
}

# One line for each method. The contract test fails if the registry has one that is not here.
CASES = [
    ("binary", "none"),
    ("binary", "platt"),
    ("binary", "beta"),
    ("binary", "isotonic"),
    ("binary", "venn-abers"),
    ("multiclass", "conformal"),
    ("multiclass", "temperature"),
    ("multiclass", "vector"),
    ("multiclass", "curved"),
    ("multiclass", "matrix"),
    ("ensemble", "members"),
    ("ensemble", "padded"),
    ("student-t", "stated-tails"),
    ("point", "conformal"),
    ("normal", "residuals"),
    ("normal", "scale"),
    ("ensemble", "regression"),
    ("normal", "smooth"),
    ("interval", "conformal"),
    ("interval", "per-side"),
    ("quantiles", "proportional"),
    ("binary", "blend"),
    ("interval", "smooth"),
    ("quantiles", "log"),
    ("normal", "log"),
]

PROBABILITIES = ("binary", "multiclass")
_NORMAL_SCORES = {"0.05": -1.645, "0.25": -0.674, "0.5": 0, "0.75": 0.674, "0.95": 1.645}


def table(kind, rows=600, seed=0):
    """The outcome is `y`. Probabilities are too sure; numbers are biased, and too sure."""
    random = np.random.default_rng(seed)
    if kind == "binary":
        logits = random.normal(0, 1.2, rows)
        return pl.DataFrame({"p": expit(3 * logits), "y": random.random(rows) < expit(logits)})
    if kind == "multiclass":
        logits = random.normal(0, 1.2, (rows, 3))
        happened = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
        stated = dict(zip("abc", softmax(3 * logits, axis=1).T, strict=True))
        return pl.DataFrame(stated | {"y": np.array(list("abc"))[happened]})
    center, spread = random.normal(10, 3, rows), random.uniform(0.5, 1.5, rows)
    columns = {
        "normal": {"center": center, "spread": spread},
        "student-t": {"center": center, "spread": spread},
        "point": {"center": center},
        "ensemble": {f"m{i}": center + spread * random.normal(size=rows) for i in range(6)},
        "quantiles": {f"q{level}": center + z * spread for level, z in _NORMAL_SCORES.items()},
        "interval": {"low": center - 1.282 * spread, "high": center + 1.282 * spread},
    }
    return pl.DataFrame(columns[kind] | {"y": center + 2 + 2 * spread * random.normal(size=rows)})


def fitted(kind, method="auto", data=None, **more):
    data = table(kind) if data is None else data
    return howsure.fit(data, method=method, **{"outcome": "y"} | ROLES[kind] | more)


def added(repair, data, **options):
    """The columns that `apply` adds."""
    return repair.apply(data, **options).drop(data.columns)


def answers(kind, repair, data):
    """What does not rest on conformal thresholds."""
    if kind in PROBABILITIES:
        return repair.probabilities(data)
    return repair.quantiles(data, [0.1, 0.5, 0.8])


def two_outputs(rows=600, seed=0, correlation=0.9):
    """Outputs `u` and `v`, in very different units, with correlated errors."""
    random = np.random.default_rng(seed)
    errors = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows).T
    columns = {}
    for name, unit, error in zip("uv", (1, 1000), errors, strict=True):
        mean = random.normal(size=rows)
        columns |= {name: unit * (mean + error), f"{name}_mean": unit * mean}
    return pl.DataFrame(columns)


def long_quantiles(rows=80, seed=0):
    """Two models' quantiles, a row for each level, shuffled."""
    wide = table("quantiles", rows, seed).with_row_index("event")
    both = pl.concat(
        wide.with_columns(pl.col("^q0.*$") + shift, model=pl.lit(model))
        for model, shift in (("low", 0), ("high", 50))
    )
    long = both.unpivot(index=["event", "y", "model"], variable_name="tau", value_name="value")
    long = long.with_columns(pl.col("tau").str.slice(1).cast(pl.Float64))
    return long.sample(fraction=1, shuffle=True, seed=0)


LONG_ROLES = {"outcome": "y", "quantile_level": "tau", "value": "value", "case": "event"}


PROFILE_ROLES = {"outcome": "y??", "mean": "{}_mean"}


def profiles(rows=600, seed=0, outputs=8):
    """Smooth outcomes `y00`, `y01` and so on, each with a mean whose error is rough."""
    random = np.random.default_rng(seed)
    truth = 3 * gaussian_filter1d(random.normal(size=(rows, outputs)), 4)
    mean = truth + 0.2 * random.normal(size=truth.shape)
    names = [f"y{output:02}" for output in range(outputs)]
    return pl.DataFrame(np.hstack([truth, mean]), [*names, *(f"{name}_mean" for name in names)])


def with_features(kind, rows=900, seed=0, useful=True):
    """As `table`, where `size` and `shop` move the outcome, and `day` and `noise` do not."""
    random, data = np.random.default_rng([seed, 1]), table(kind, rows, seed)
    size, shop = random.uniform(0, 2, rows), random.choice(["north", "south", "east"], rows)
    features = {
        "size": pl.Series(np.where(random.random(rows) < 0.05, np.nan, size), nan_to_null=True),
        "shop": shop,
        "day": np.datetime64("2024-01-01") + random.integers(300, size=rows),
        "noise": random.normal(size=rows),
    }
    data, odd = data.with_columns(**features), pl.lit((size > 1) & (shop != "east"))
    if not useful:
        return data
    if kind in PROBABILITIES:
        flipped = odd & pl.lit(random.random(rows) < 0.8)
        usual = True if kind == "binary" else pl.lit("b")
        return data.with_columns(y=pl.when(flipped).then(usual).otherwise("y"))
    more = 8 * (size > 1) + 6 * (shop == "east") * random.normal(size=rows)
    return data.with_columns(pl.col("y") + more)


FEATURES = ["size", "shop", "day", "noise"]
