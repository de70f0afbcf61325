"""One case for each sort of file that a release could save, beyond those of each method."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import polars as pl
import xarray as xr

import howsure
from tests.repairs.cases import FEATURES, LONG_ROLES, ROLES, long_quantiles, table, two_outputs
from tests.repairs.cases import with_features as featured


def applied(saved, new, **options):
    return saved.apply(new, **options).drop(new.columns).to_dict(as_series=False)


class Case(NamedTuple):
    """`rows(count, seed)` makes a table, `make(table)` what is saved, `ask` its numbers."""

    rows: Callable
    make: Callable
    count: int
    ask: Callable = applied
    load: Callable = howsure.load
    new_count: int = 12


def rule(rows, count=1500, **options):
    return Case(rows, lambda data: howsure.decide(data, **options), count, new_count=40)


def repair(rows, count=45, asked=(), **options):
    def ask(saved, new):
        return applied(saved, new, **dict(asked))

    return Case(rows, lambda data: howsure.fit(data, **options), count, ask, new_count=6)


def of_kind(kind, change=lambda data: data, make=table):
    return lambda count, seed: change(make(kind, count, seed))


def events(count, seed):
    """Honest probabilities of `y`, in every form that a rule reads."""
    random = np.random.default_rng(seed)
    p = random.beta(0.5, 0.5, count).clip(0.001, 0.999)
    return pl.DataFrame({"p": p, "y": random.random(count) < p})


def events_with(**columns):
    return lambda count, seed: events(count, seed).with_columns(**columns)


def renamed_events(**names):
    return lambda count, seed: events(count, seed).rename(names)


def alternating(*labels):
    return (pl.int_range(pl.len()) % len(labels)).replace_strict(dict(enumerate(labels)))


def noisy_where_wide(data):
    """The outcome misses by more where the stated spread is wider."""
    stated = data.drop("y")
    values = stated.to_numpy()
    if "spread" in data.columns:
        center, spread = values.T
    else:
        center, spread = values.mean(axis=1), values.std(axis=1)
    noise = np.random.default_rng(len(data)).normal(size=len(data))
    return stated.with_columns(y=center + spread**3 * noise)


def long_classes(count, seed):
    wide = table("multiclass", count, seed).with_row_index("event")
    return wide.unpivot(index=["event", "y"], variable_name="class", value_name="value")


def long_samples(count, seed):
    wide = table("ensemble", count, seed).with_row_index("event")
    return wide.unpivot(index=["event", "y"], variable_name="draw", value_name="value")


def two_models(kind, uneven="uneven"):
    """Features tell about the errors of one model only."""

    def rows(count, seed):
        return pl.concat(
            featured(kind, count, seed + useful, useful).with_columns(model=pl.lit(name))
            for name, useful in (("plain", False), (uneven, True))
        )

    return rows


def mixed_answers(saved, new):
    """The release took the wrong thresholds for the model without trees, so those are not kept."""
    intervals = applied(saved, new.filter(model="bumpy"), level=0.5)
    return intervals | {"quantiles": saved.quantiles(new).ravel().tolist()}


def days(count):
    return np.datetime64("2024-01-01") + np.arange(count)


def hub(count, seed):
    long = long_quantiles(count, seed).filter(model="low")
    day = pl.date(2024, 1, 1) + pl.duration(days=pl.col("event"))
    return long.select(
        model_id="model",
        reference_date=day.cast(pl.String),
        target=pl.lit("cases"),
        output_type=pl.lit("quantile"),
        output_type_id="tau",
        value="value",
        observed="y",
    )


def statsforecast(count, seed):
    stated = table("interval", count, seed).rename({"low": "ETS-lo-80", "high": "ETS-hi-80"})
    return stated.with_columns(unique_id=pl.lit("a"), ds=pl.int_range(count))


def prophet(count, seed):
    stated = table("interval", count, seed).rename({"low": "yhat_lower", "high": "yhat_upper"})
    middle = (pl.col("yhat_lower") + pl.col("yhat_upper")) / 2
    return stated.with_columns(yhat=middle, ds=days(count).astype(str))


def sharpebench(count, seed):
    row = pl.int_range(count)
    stated = events(count, seed).rename({"p": "confidence", "y": "outcome"})
    places = {"run": row // 2, "step": row % 2, "window": row // 4, "seed": row // 2 % 2}
    return stated.with_columns(agent=pl.lit("a"), **places)


def grid(count, seed):
    """A normal forecast of 2 by 2 outputs, with the last axis changing fastest."""
    parts = [noisy_where_wide(table("normal", count, 4 * seed + cell)) for cell in range(4)]
    columns = {name: np.stack([part[name] for part in parts], 1) for name in parts[0].columns}
    return pl.DataFrame({name: values.tolist() for name, values in columns.items()})


def grid_arrays(data, named=False):
    arrays = {}
    for role, column in (("outcome", "y"), ("mean", "center"), ("sd", "spread")):
        values = np.reshape(data[column].to_list(), (-1, 2, 2))
        labels = {"depth": [5, 10], "site": ["east", "west"]}
        arrays[role] = xr.DataArray(values, labels, ("row", *labels)) if named else values
    return arrays


def on_grid(make, ask, named, count):
    def asked(saved, new):
        arrays = grid_arrays(new, named)
        answer = ask(saved, mean=arrays["mean"], sd=arrays["sd"])
        return {"shape": list(np.shape(answer)), "values": np.ravel(answer).tolist()}

    return Case(grid, lambda data: make(**grid_arrays(data, named)), count, asked, new_count=4)


GRID_MODEL = SimpleNamespace(predict_with_uncertainty=lambda x: (x[:, 0], x[:, 1]))


def grid_inputs(data):
    arrays = grid_arrays(data)
    return np.stack([arrays["mean"], arrays["sd"]], axis=1)


def conformal_predictor(data):
    predictor = howsure.ConformalPredictor(GRID_MODEL, alpha=0.2, eps=0.1)
    return predictor.calibrate(grid_inputs(data), grid_arrays(data)["outcome"])


def posterior_calibrator(data):
    return howsure.PosteriorCalibrator(n_bins=5, eps=0.1).fit(*grid_arrays(data).values())


def posterior_answers(saved, new):
    outcome, mean, sd = grid_arrays(new).values()
    return {
        "cdf": saved.cdf(outcome, mean, sd).ravel().tolist(),
        "quantile": saved.quantile([0.1, 0.8], mean, sd).ravel().tolist(),
    }


def issue(live, data, first_time, outcomes):
    issued = []
    for time, row in enumerate(data.iter_rows(named=True), first_time):
        issued.append(live.interval(row, time=time))
        if time % 3:
            live.report(issued[-1].id, [row[name] for name in outcomes])
    return {"intervals": np.ravel([interval[1:] for interval in issued]).tolist()}


def live_state(rows, count, outcomes=("y",), settings=(), **options):
    def make(data):
        fitted = howsure.fit(data, outcome=list(outcomes), **options)
        live = howsure.AdaptiveIntervals(fitted, delay=2, level=0.8, **dict(settings))
        issue(live, data[:8], 0, outcomes)
        return live

    def ask(live, new):
        return issue(live, new, 8, outcomes)

    return Case(rows, make, count, ask, howsure.AdaptiveIntervals.load, new_count=6)


def roles(kind, **more):
    return {"outcome": "y"} | ROLES[kind] | more


def within(kind):
    return rule(of_kind(kind, noisy_where_wide), max_error=0.15, within=1.0, **roles(kind))


def boosted(kind, count=160, asked=(), rows=None, **more):
    more = {"method": "boosted", "features": FEATURES} | more
    return repair(rows or of_kind(kind, make=featured), count, asked, **roles(kind, **more))


P = pl.col("p")
CLASSES = {"outcome": "y", "category": "class", "value": "value", "case": "event"}
NUMBERS = {"quantiles": [0.02, 0.6], "level": 0.8}
PREDICTED = events_with(
    guess=alternating("cat", "dog"),
    y=pl.when("y").then(alternating("cat", "dog")).otherwise(pl.lit("fox")),
)
SCORES = events_with(p=(10 * P).round())

CASES = {
    "rule-two-sided-by-default": rule(events, max_error=0.1),
    "rule-either-side": rule(events, max_error=0.1, either_side=True, assurance=0.8),
    "rule-high-only": rule(events, max_error=0.1, either_side=False),
    "rule-high-only-by-name": rule(renamed_events(y="correct"), outcome="correct", max_error=0.1),
    "rule-two-sided-by-name": rule(renamed_events(y="ok"), outcome="ok", max_error=0.1),
    "rule-either-side-despite-name": rule(
        renamed_events(p="confidence"), prob="confidence", max_error=0.1, either_side=True
    ),
    "rule-precision": rule(events, min_precision=0.85),
    "rule-recall": rule(events, min_recall=0.9),
    "rule-recall-tied": rule(events_with(p=P.round(1)), min_recall=0.9),
    "rule-groups": rule(events_with(g=alternating("a", "b", None)), by="g", max_error=0.1),
    "rule-models": rule(events_with(model=alternating("a", "b")), min_precision=0.8),
    "rule-side-by-side": rule(events_with(q=P**2), prob=["p", "q"], max_error=0.1),
    "rule-prediction": rule(PREDICTED, prediction="guess", prob="p", max_error=0.1),
    "rule-positive": rule(
        events_with(y=pl.when("y").then(pl.lit("spam")).otherwise(pl.lit("ham"))),
        positive="spam",
        min_precision=0.85,
    ),
    "rule-where": rule(events_with(g=alternating("a", "b")), where="g = 'a'", max_error=0.1),
    "rule-percent": rule(events_with(p=100 * P), percent=True, max_error=0.1),
    "rule-logits": rule(events_with(p=(P / (1 - P)).log()), logits=True, max_error=0.1),
    "rule-odds": rule(events_with(p=1 / P), odds=True, min_precision=0.85),
    "rule-out-of": rule(SCORES, out_of=10, max_error=0.1),
    "rule-classes": rule(of_kind("multiclass"), max_error=0.35, **roles("multiclass")),
    "rule-long-classes": rule(long_classes, max_error=0.35, **CLASSES),
    **{
        f"rule-{k}": within(k) for k in ("normal", "student-t", "ensemble", "quantiles", "interval")
    },
    "rule-sharpebench": rule(sharpebench, max_error=0.1, seeds=2),
    "rule-named-axes": on_grid(
        lambda **arrays: howsure.decide(max_error=0.15, within=1.0, **arrays),
        howsure.Rule.act,
        named=True,
        count=1000,
    ),
    "features-binary": boosted("binary"),
    "features-multiclass": boosted("multiclass", asked={"sets": "per-class"}),
    "features-point": boosted("point", asked=NUMBERS),
    "features-ensemble": boosted("ensemble", asked=NUMBERS),
    "features-quantiles": boosted("quantiles", asked=NUMBERS),
    "features-interval": boosted("interval"),
    "features-only-for-novelty": boosted("normal", 60, method="scale"),
    "features-mixed-quantiles": boosted(
        "quantiles", 400, rows=two_models("quantiles", uneven="bumpy"), method="auto"
    )._replace(ask=mixed_answers),
    "features-mixed-interval": boosted("interval", 400, (), two_models("interval"), method="auto"),
    "features-mixed-binary": boosted("binary", 600, (), two_models("binary"), method="auto"),
    "features-cross-fitted": boosted("binary", cross_fit=True),
    "lone-quantile": repair(of_kind("quantiles"), outcome="y", quantiles="q0.05"),
    "lone-quantile-asked": repair(
        of_kind("quantiles"),
        asked={"side": "upper", "level": 0.95, "quantiles": [0.95]},
        outcome="y",
        quantiles="q0.95",
    ),
    "failed": repair(
        of_kind(
            "normal",
            lambda data: data.with_columns(
                y=pl.col("y") + 30 * (pl.int_range(pl.len()) / pl.len()) ** 4,
                time=pl.int_range(pl.len()),
            ),
        ),
        400,
        **roles("normal", method="scale"),
    ),
    "cross-fitted-normal": repair(
        of_kind("normal"), **roles("normal", method="scale", cross_fit=True)
    ),
    "cross-fitted-classes": repair(
        of_kind("multiclass"), **roles("multiclass", method="temperature", cross_fit=True)
    ),
    "guessed-floor": repair(
        of_kind(
            "normal",
            lambda data: data.with_columns(pl.col("center") - 11, (pl.col("y") - 11).clip(0)),
        ),
        **roles("normal"),
    ),
    "df-column": repair(
        of_kind("student-t", lambda data: data.with_columns(nu=alternating(4, 9))),
        **roles("student-t", df="nu"),
    ),
    "prediction": repair(PREDICTED, 80, prediction="guess", prob="p", method="platt"),
    "odds": repair(events_with(p=1 / P), 80, odds=True, method="platt"),
    "out-of": repair(SCORES, 80, out_of=10, method="isotonic"),
    "where": repair(long_quantiles, where="model = 'low'", **LONG_ROLES),
    "long-samples": repair(long_samples, outcome="y", sample="draw", value="value", case="event"),
    "long-classes": repair(long_classes, method="temperature", **CLASSES),
    "truth-on": Case(
        events_with(id=pl.int_range(pl.len())),
        lambda data: howsure.fit(data.drop("y"), truth=data.drop("p"), on="id", method="platt"),
        80,
    ),
    "hubverse": repair(hub, target="cases"),
    "statsforecast": repair(statsforecast, level=0.8),
    "prophet": repair(prophet, level=0.8),
    "sharpebench": repair(sharpebench, 160, seeds=2, method="platt"),
    "plain-axes": on_grid(howsure.fit, howsure.Repair.intervals, named=False, count=30),
    "named-axes": on_grid(howsure.fit, howsure.Repair.intervals, named=True, count=30),
    "conformal-predictor": Case(
        grid,
        conformal_predictor,
        30,
        lambda saved, new: {"band": np.ravel(saved.predict_intervals(grid_inputs(new))).tolist()},
        lambda path: howsure.ConformalPredictor.load(path, GRID_MODEL),
        new_count=3,
    ),
    "posterior-calibrator": Case(
        grid, posterior_calibrator, 30, posterior_answers, howsure.PosteriorCalibrator.load, 3
    ),
    "live-student-t": live_state(
        of_kind("student-t"), 45, method="stated-tails", **ROLES["student-t"]
    ),
    "live-features": live_state(
        of_kind("normal", make=featured),
        160,
        method="boosted",
        features=FEATURES,
        by="shop",
        **ROLES["normal"],
    ),
    "live-joint": live_state(
        two_outputs, 45, ("u", "v"), {"joint": True}, mean="{}_mean", method="smooth"
    ),
    "live-lone-quantile": live_state(
        of_kind("quantiles"), 45, settings={"side": "upper"}, quantiles="q0.95"
    ),
}
