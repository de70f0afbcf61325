"""Time howsure beside its fastest peer on each job, having checked that their answers agree.

    python benchmarks/speed.py [JOB ...] [--repeats N]

Needs the packages in benchmarks/requirements.txt. To add a job, write a function that builds
its data and returns a `Race`, and mark it with `@job`. The jobs on diamonds read the Parquet file
that the environment variable DIAMONDS names (see benchmarks/features.py), or else a simulated one.
"""

import argparse
import gc
import os
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import shapes

import howsure
from howsure import scores
from howsure.maths.threads import thread_count

LEAST_SECONDS = 5  # of turns, so that a short job gets more of them


def same_numbers(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@dataclass(frozen=True)
class Race:
    """Two calls that do the same work, and a check that raises if their answers differ."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    check: Callable[[Any, Any], None] = same_numbers


@dataclass(frozen=True)
class Job:
    title: str
    peer: str  # the name that pip knows it by
    target: float  # times faster than the peer
    build: Callable[[np.random.Generator], Race]


JOBS: dict[str, Job] = {}


def job(title: str, peer: str, target: float) -> Callable[[Any], Any]:
    def register(build: Callable[[np.random.Generator], Race]) -> Any:
        JOBS[build.__name__] = Job(title, peer, target, build)
        return build

    return register


def binary_forecasts(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities that are all distinct and somewhat off, and their outcomes."""
    prob = rng.beta(2, 2, rows)
    return prob, (rng.random(rows) < prob**1.3).astype(float)


@job("`brier_score`, 1e7 rows", "scoringrules", target=2)
def brier(rng: np.random.Generator) -> Race:
    import scoringrules

    prob, outcome = binary_forecasts(rng, 10**7)
    return Race(
        lambda: howsure.brier_score(prob, outcome),
        lambda: scoringrules.brier_score(outcome, prob).mean(),
    )


@job("`decompose_brier`, 1e7 rows", "model-diagnostics", target=10)
def decompose(rng: np.random.Generator) -> Race:
    from model_diagnostics import scoring

    prob, outcome = binary_forecasts(rng, 10**7)
    parts = ["score", "miscalibration", "discrimination", "uncertainty"]
    return Race(
        lambda: howsure.decompose_brier(prob, outcome),
        lambda: scoring.decompose(outcome, prob, scoring_function=scoring.SquaredError()),
        lambda ours, theirs: same_numbers(
            [getattr(ours, part) for part in parts], [theirs[part][0] for part in parts]
        ),
    )


@job("Isotonic fit and apply, 1e6 rows", "scikit-learn", target=5)
def isotonic(rng: np.random.Generator) -> Race:
    from sklearn.isotonic import IsotonicRegression

    (prob, outcome), new = binary_forecasts(rng, 10**6), rng.beta(2, 2, 10**6)

    def check(ours: Any, theirs: Any) -> None:
        inner = (new > 0.02) & (new < 0.98)  # howsure keeps its end steps off 0 and 1
        same_numbers(ours[inner], theirs[inner])

    return Race(
        lambda: howsure.fit(outcome=outcome, prob=prob, method="isotonic").probabilities(prob=new),
        lambda: IsotonicRegression(out_of_bounds="clip").fit(prob, outcome).predict(new),
        check,
    )


@job("Venn-Abers fit and apply, 1e5 rows", "venn-abers", target=15)
def venn(rng: np.random.Generator) -> Race:
    from venn_abers import VennAbers

    (prob, outcome), new = binary_forecasts(rng, 10**5), rng.beta(2, 2, 10**5)
    old_pairs, new_pairs = (np.column_stack([1 - p, p]) for p in (prob, new))

    def ours() -> Any:
        return howsure.fit(outcome=outcome, prob=prob, method="venn-abers").probabilities(prob=new)

    return Race(ours, lambda: VennAbers().fit(old_pairs, outcome).predict_proba(new_pairs)[0][:, 1])


@job("`conformal` in 1,000 groups, 1e6 and 1e6 rows", "crepes", target=5)
def groups(rng: np.random.Generator) -> Race:
    from crepes import ConformalRegressor

    def forecasts(rows: int = 10**6) -> dict[str, np.ndarray]:
        by = rng.integers(1000, size=rows)
        return {"mean": rng.normal(size=rows), "sd": rng.uniform(0.5, 2, rows), "by": by}

    old, new = forecasts(), forecasts()
    y = old["mean"] + old["sd"] * rng.normal(size=10**6) * (1 + old["by"] / 1000)

    def ours() -> Any:
        return howsure.fit(outcome=y, method="conformal", **old).intervals(**new)[1:]

    def peer() -> Any:
        fitted = ConformalRegressor().fit(y - old["mean"], sigmas=old["sd"], bins=old["by"])
        return fitted.predict_int(new["mean"], sigmas=new["sd"], bins=new["by"], confidence=0.9).T

    def check(ours: Any, theirs: Any) -> None:
        # crepes is one rank high in the groups whose size makes the rank a whole number.
        exact = (np.bincount(old["by"]) % 10 != 9)[new["by"]]
        same_numbers(np.array(ours)[:, exact], theirs[:, exact])

    return Race(ours, peer, check)


@job("`ConformalPredictor`, 1e6 and 1e6 rows", "crepes", target=2)
def conformal(rng: np.random.Generator) -> Race:
    from crepes import ConformalRegressor

    class Stored:
        """A model that costs nothing, so that only the conformal step is timed."""

        def predict_with_uncertainty(self, X: Any) -> Any:
            return X

    rows = 10**6
    old, new = ((rng.normal(size=rows), rng.uniform(0.5, 2, rows)) for _ in range(2))
    y = old[0] + old[1] * rng.standard_t(3, rows)

    def ours() -> Any:
        return howsure.ConformalPredictor(Stored()).calibrate(old, y).predict_intervals(new)[1:]

    def peer() -> Any:
        fitted = ConformalRegressor().fit(y - old[0], sigmas=old[1])
        return fitted.predict_int(new[0], sigmas=new[1], confidence=0.9).T

    # crepes can be one rank high, which among a million scores moves a bound by under 0.001.
    return Race(ours, peer, lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=1e-3))


@job("Ensemble CRPS, 1e6 × 50, Numba for the peer", "scoringrules", target=1.8)
def crps(rng: np.random.Generator) -> Race:
    import scoringrules

    members, outcome = rng.normal(size=(10**6, 50)), rng.normal(size=10**6)
    return Race(
        lambda: scores.crps_ensemble(members, outcome),
        # "qd" is the peer's fastest estimator of the empirical CRPS.
        lambda: scoringrules.crps_ensemble(outcome, members, estimator="qd", backend="numba"),
    )


@job("A whole audit of mean and sd, 1e5 rows", "uncertainty-toolbox", target=300)
def audit(rng: np.random.Generator) -> Race:
    import uncertainty_toolbox

    mean, sd = rng.normal(size=10**5), rng.uniform(0.5, 2, 10**5)
    outcome = rng.normal(mean, 1.2 * sd)
    return Race(
        lambda: howsure.audit(outcome=outcome, mean=mean, sd=sd).results[0].metrics,
        lambda: uncertainty_toolbox.get_all_metrics(mean, sd, outcome, verbose=False),
        lambda ours, theirs: same_numbers(
            [ours["crps"].value, ours["log_score"].value],
            [theirs["scoring_rule"]["crps"], theirs["scoring_rule"]["nll"]],
        ),
    )


@job("Adaptive intervals, 1e4 steps", "mapie", target=200)
def adaptive(rng: np.random.Generator) -> Race:
    from mapie.regression import TimeSeriesRegressor
    from sklearn.linear_model import LinearRegression

    past, steps = 1000, 10**4
    x = rng.normal(size=(past + steps, 1))
    y = x[:, 0] + rng.normal(size=past + steps) * np.linspace(1, 1.3, past + steps)
    model = LinearRegression().fit(x[:past], x[:past, 0])

    def ours() -> Any:
        mean = model.predict(x)
        repair = howsure.fit(outcome=y[:past], mean=mean[:past], method="conformal")
        log = {"outcome": y[past:], "mean": mean[past:], "time": np.arange(steps)}
        adapted = repair.apply(adapt=True, delay=1, **log)
        return adapted.select("outcome_lower", "outcome_upper").to_numpy()

    def peer() -> Any:
        fitted = TimeSeriesRegressor(model, method="aci", cv="prefit").fit(x[:past], y[:past])
        asked, bounds = {"confidence_level": 0.9}, []
        for step in range(past, past + steps):
            row = slice(step, step + 1)
            bounds.append(fitted.predict(x[row], allow_infinite_bounds=True, **asked)[1][0, :, 0])
            fitted.adapt_conformal_inference(x[row], y[row], gamma=0.005, **asked)
        return np.array(bounds)

    def both_hold_the_level(*answers: Any) -> None:
        # MAPIE steers the level and howsure the threshold, so their intervals differ row by row.
        for lower, upper in (bounds.T for bounds in answers):
            assert abs(np.mean((lower <= y[past:]) & (y[past:] <= upper)) - 0.9) < 0.01

    return Race(ours, peer, both_hold_the_level)


@job("An audit with slices, 5,000 rows × 20 features", "sliceline", target=4)
def slices(rng: np.random.Generator) -> Race:
    from sliceline import Slicefinder

    x = rng.normal(size=(5000, 20))
    planted = (x[:, 3] > 0.6) & (x[:, 11] < -0.9)
    outcome = rng.normal(size=5000) / np.where(planted, 1.036, 1.645)
    ends = np.ones(5000)

    def ours() -> Any:
        report = howsure.audit(outcome=outcome, lower=-ends, upper=ends, level=0.9, features=x)
        return report.results[0].slices[0].where

    def peer() -> Any:
        # It takes categories, so it gets deciles. It searches once, and confirms nothing.
        cuts = np.quantile(x, np.arange(1, 10) / 10, axis=0)
        deciles = (x[:, None] > cuts).sum(axis=1)
        finder = Slicefinder(alpha=0.99, k=3, max_l=2, min_sup=20, verbose=False)
        return finder.fit(deciles, (np.abs(outcome) > 1) * 1.0).top_slices_[0]

    def both_point_to_it(ours: Any, theirs: Any) -> None:
        assert "features_3 >" in ours
        assert "features_11 <" in ours
        assert theirs[3] is not None or theirs[11] is not None

    return Race(ours, peer, both_point_to_it)


@job("A fit with features and its intervals, 3,000 rows × 20 features", "mapie", target=2)
def features(rng: np.random.Generator) -> Race:
    from mapie.regression import CrossConformalizedQuantileRegressor
    from sklearn.ensemble import HistGradientBoostingRegressor

    x = rng.normal(size=(6000, 20))
    mean = x[:, :5].sum(axis=1)
    y = mean + np.sin(2 * x[:, 5]) + x[:, 6] * x[:, 7] + np.exp(x[:, 8] / 2) * rng.gumbel(size=6000)
    old, new, inputs = slice(3000), slice(3000, None), np.c_[x, mean]

    def ours() -> Any:
        repair = howsure.fit(outcome=y[old], mean=mean[old], features=x[old])
        return repair.intervals(mean=mean[new], features=x[new])[1:]

    def peer() -> Any:
        booster = HistGradientBoostingRegressor(loss="quantile", quantile=0.5)
        fitted = CrossConformalizedQuantileRegressor(booster, confidence_level=0.9, random_state=0)
        return (
            fitted.fit_conformalize(inputs[old], y[old]).predict_interval(inputs[new])[1][..., 0].T
        )

    def no_worse(ours: Any, theirs: Any) -> None:
        our_score, peer_score = (
            scores.interval_score(*ends, 0.9, y[new]).mean() for ends in (ours, theirs)
        )
        assert our_score <= peer_score

    return Race(ours, peer, no_worse)


def risk_control(rng: np.random.Generator, goal: str) -> Race:
    from mapie.risk_control import BinaryClassificationController

    prob, outcome = binary_forecasts(rng, 10**6)
    pairs, target = np.column_stack([1 - prob, prob]), 0.8

    def peer() -> Any:
        controller = BinaryClassificationController(lambda x: x, goal, target, 0.95)
        return controller.calibrate(pairs, outcome.astype(int)).best_predict_param

    def keeps_as_many(ours: Any, theirs: Any) -> None:
        # Flagging every row would keep any recall, so there the gain is in the rows let through.
        our_rows, peer_rows = (
            np.sum((prob >= threshold) == (goal == "precision")) for threshold in (ours, theirs)
        )
        assert our_rows >= peer_rows, (our_rows, peer_rows)

    asked = {f"min_{goal}": target}
    return Race(
        lambda: howsure.decide(outcome=outcome, prob=prob, **asked).threshold, peer, keeps_as_many
    )


@job("A threshold for precision, 1e6 rows", "mapie", target=10)
def precision(rng: np.random.Generator) -> Race:
    return risk_control(rng, "precision")


@job("A threshold for recall, 1e6 rows", "mapie", target=10)
def recall(rng: np.random.Generator) -> Race:
    return risk_control(rng, "recall")


@job("`probabilities` of one row, 1,000 times", "scikit-learn", target=2)
def one_probability(rng: np.random.Generator) -> Race:
    from sklearn.isotonic import IsotonicRegression

    (prob, outcome), rows = binary_forecasts(rng, 10**4), list(rng.uniform(0.2, 0.8, (1000, 1)))
    repair = howsure.fit(outcome=outcome, prob=prob, method="isotonic")
    fitted = IsotonicRegression(out_of_bounds="clip").fit(prob, outcome)
    return Race(
        lambda: [repair.probabilities(prob=row) for row in rows],
        lambda: [fitted.predict(row) for row in rows],
    )


# crepes checks nothing, and adds one stored number to each side.
@job("`intervals` of one row, 1,000 times", "crepes", target=0.1)
def one_interval(rng: np.random.Generator) -> Race:
    from crepes import ConformalRegressor

    mean, sd = rng.normal(size=10**4), rng.uniform(0.5, 2, 10**4)
    y, rows = rng.normal(mean, 1.2 * sd), list(zip(mean[:1000, None], sd[:1000, None], strict=True))
    repair = howsure.fit(outcome=y, mean=mean, sd=sd, method="conformal")
    fitted = ConformalRegressor().fit(y - mean, sigmas=sd)
    return Race(
        lambda: [repair.intervals(mean=m, sd=s)[1:] for m, s in rows],
        lambda: [fitted.predict_int(m, sigmas=s, confidence=0.9).T for m, s in rows],
    )


def diamonds(rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """6,000 rows to fit on, and as many new ones."""
    path = os.environ.get("DIAMONDS")
    table = pl.read_parquet(path) if path else shapes.like_diamonds(rng)
    return table.filter(split="fit").drop("split"), table.filter(split="test").drop("split")


def diamond_intervals(rng: np.random.Generator, rows: int, one_at_a_time: bool) -> Race:
    """The peer is given its labels as codes and its rows as arrays, which is its fastest way."""
    import lightgbm

    old, new = diamonds(rng)
    coded = pl.concat([old, new]).drop("outcome").with_columns(pl.col(pl.String).rank("dense"))
    old_x, new_x = np.split(coded.cast(pl.Float64).to_numpy(order="c"), [len(old)])
    chosen = np.arange(rows) % len(new)
    outcome, new, new_x = (
        new["outcome"].to_numpy()[chosen],
        new.drop("outcome")[chosen],
        new_x[chosen],
    )

    repair = howsure.fit(old, mean="mean", features="x_*")
    data = lightgbm.Dataset(old_x, old["outcome"].to_numpy())
    boosters = [
        lightgbm.train({"objective": "quantile", "alpha": level, "verbose": -1}, data, 100)
        for level in (0.5, 0.05, 0.95)
    ]
    our_batches = new.to_dicts() if one_at_a_time else [new]
    peer_batches = list(new_x[:, None]) if one_at_a_time else [new_x]

    def no_worse(*answers: Any) -> None:
        ends = (np.hstack([np.reshape(batch, (3, -1)) for batch in one])[1:] for one in answers)
        our_score, peer_score = (
            scores.interval_score(*np.sort(pair, axis=0), 0.9, outcome).mean() for pair in ends
        )
        assert our_score <= peer_score, (our_score, peer_score)

    return Race(
        lambda: [repair.intervals(batch) for batch in our_batches],
        lambda: [[booster.predict(batch) for booster in boosters] for batch in peer_batches],
        no_worse,
    )


@job("`intervals` of one diamond, with features, 1,000 times", "lightgbm", target=1 / 3)
def one_diamond(rng: np.random.Generator) -> Race:
    return diamond_intervals(rng, 1000, one_at_a_time=True)


@job("`intervals` of 120,000 diamonds, with features", "lightgbm", target=2)
def many_diamonds(rng: np.random.Generator) -> Race:
    return diamond_intervals(rng, 120_000, one_at_a_time=False)


def calibrated_logistic(rng: np.random.Generator, features: bool | str) -> Race:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.linear_model import LogisticRegression

    from howsure.sklearn import CalibratedClassifier

    x = rng.normal(size=(10_000, 20))
    y = (x @ rng.normal(0, 0.4, 20) + rng.logistic(size=10_000) > 0) * 1
    old, new = slice(5000), slice(5000, None)

    def as_good(*models: Any) -> None:
        ours, theirs = (
            scores.log_loss(model.predict_proba(x[new])[:, 1], y[new]).mean() for model in models
        )
        assert ours <= 1.01 * theirs, (ours, theirs)

    return Race(
        lambda: CalibratedClassifier(LogisticRegression(), features=features).fit(x[old], y[old]),
        lambda: CalibratedClassifierCV(LogisticRegression()).fit(x[old], y[old]),
        as_good,
    )


@job("`CalibratedClassifier.fit`, logistic, 5,000 × 20", "scikit-learn", target=1 / 1.5)
def classifier(rng: np.random.Generator) -> Race:
    return calibrated_logistic(rng, features=False)


@job("`CalibratedClassifier.fit`, the same with features", "scikit-learn", target=1 / 5)
def classifier_features(rng: np.random.Generator) -> Race:
    return calibrated_logistic(rng, features="auto")


# The peer only sums errors and their squares in one streaming pass, and tests nothing.
@job("An audit of 2e7 rows in Parquet, with a time and 10 groups", "polars", target=1 / 8)
def large_audit(rng: np.random.Generator) -> Race:
    folder = tempfile.TemporaryDirectory()  # it is removed with the race, which refers to it

    def path() -> Path:
        return Path(folder.name) / "log.parquet"

    roles = shapes.write_large_log("binary", 20, path())

    def peer() -> Any:
        error, first = pl.col("y") - pl.col("p"), pl.datetime(2024, 1, 1)
        block = (pl.col("time") - first).dt.total_seconds() * 20 // (364 * 86_400)
        cells = pl.scan_parquet(path()).group_by(
            "group", block.alias("block"), (pl.col("p") * 20).cast(pl.Int8).alias("bin")
        )
        sums = cells.agg(rows=pl.len(), error=error.sum(), squared=(error**2).sum())
        return sums.collect(engine="streaming")

    return Race(
        lambda: howsure.audit(path(), **roles).results[0].metrics["brier"].value,
        peer,
        lambda ours, sums: same_numbers(ours, sums["squared"].sum() / sums["rows"].sum()),
    )


@job("`estimate`, 50,000 and 50,000 rows × 20 features", "nannyml", target=2)
def estimate(rng: np.random.Generator) -> Race:
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # or it reports each call over the network
    import nannyml
    import pandas as pd

    names = [f"x{index}" for index in range(20)]

    def rows(shift: float) -> Any:
        x = rng.normal(size=(50_000, 20))
        x[:, 0] += shift
        mean = x[:, 1:4].sum(axis=1)
        y = mean + np.exp(x[:, 0] / 2) * rng.normal(size=50_000)
        return pd.DataFrame(x, columns=names).assign(mean=mean, sd=1.0, y=y)

    past, later = rows(0), rows(0.5)
    new, true_mae = later.drop(columns="y"), (later["y"] - later["mean"]).abs().mean()
    roles = {"outcome": "y", "mean": "mean", "sd": "sd", "features": names}

    def peer() -> Any:
        estimator = nannyml.DLE(names, y_pred="mean", y_true="y", metrics=["mae"], chunk_number=1)
        estimated = estimator.fit(past).estimate(new).filter(period="analysis")
        return estimated.to_df()["mae", "value"].item()

    return Race(
        lambda: howsure.estimate(new, reference=past, **roles).results[0].metrics["mae"].value,
        peer,
        lambda *both: np.testing.assert_allclose(both, true_mae, rtol=0.05),
    )


def seconds(call: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_megabytes(call: Callable[[], Any]) -> float:
    """The most that Python and NumPy hold beyond the inputs, the answer included."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def raced(name: str, repeats: int) -> tuple[Race, float, float]:
    """A job's race, and the best seconds of howsure and of the peer."""
    warnings.simplefilter("ignore", UserWarning)  # notices for the user, on both sides
    race = JOBS[name].build(np.random.default_rng(0))
    race.check(race.ours(), race.peer())  # also warms up imports and compilers
    # Taking turns exposes both sides to the same load on the machine.
    turns, start = [], time.perf_counter()
    while len(turns) < repeats or time.perf_counter() - start < LEAST_SECONDS:
        turns.append((seconds(race.ours), seconds(race.peer)))
    return race, *np.min(turns, axis=0)


def run(name: str, repeats: int) -> tuple[list[str], bool]:
    """A row of the table, and whether the target was met."""
    job = JOBS[name]
    race, ours, peer = raced(name, repeats)
    met = bool(peer / ours >= job.target)
    return [
        job.title,
        f"{job.peer} {version(job.peer)}",
        f"{ours * 1e3:,.1f}",
        f"{peer * 1e3:,.1f}",
        f"{peer / ours:,.{1 if peer > ours else 2}f}",
        f"{job.target:.3g}{'' if met else ' (missed)'}",
        f"{peak_megabytes(race.ours):,.0f}",
        f"{peak_megabytes(race.peer):,.0f}",
    ], met


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(JOBS)}")
    parser.add_argument("--repeats", type=int, default=5, help="runs to take the best of")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no job {', '.join(sorted(unknown))}; choose from {', '.join(JOBS)}")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")

    print(f"Best of {options.repeats}+ runs, {thread_count()} threads, NumPy {np.__version__}.\n")
    header = ["Job", "Peer", "ms", "Peer's ms", "Times faster", "Target", "Peak MB", "Peer's MB"]
    print_row(header)
    print_row(["---"] * 2 + ["---:"] * (len(header) - 2))
    all_met = True
    for name in options.jobs or JOBS:
        # A process for each job, or the heap that one leaves behind would change the next's times.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row, met = pool.submit(run, name, options.repeats).result()
        print_row(row)
        all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
