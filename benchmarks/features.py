"""Measure repairs with features: on real tables, for harm, for their guarantee, and at size.

    python -m benchmarks.features [tables] [harm] [guarantee] [large] [--data FOLDER] [--runs N]

`tables` needs a folder with the public tables that docs/validation.md lists, and their peers.csv.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, softmax

import howsure
from howsure import scores


def loss(repair: howsure.Repair, new: pl.DataFrame) -> float:
    outcome = new["outcome"].to_numpy()
    if "prob" in new.columns:
        return float(scores.log_loss(repair.probabilities(new), outcome).mean())
    return float(scores.interval_score(*repair.intervals(new)[1:], 0.9, outcome).mean())


def forecast_role(table: pl.DataFrame) -> dict[str, str]:
    return {"prob": "prob"} if "prob" in table.columns else {"mean": "mean"}


def tables(options: argparse.Namespace) -> None:
    ratios: dict[str, list[list[float]]] = {}
    print("| Table | Over the best peer | Without features | Worst fifth | Without | Audits |")
    peers = pl.read_csv(options.data / "peers.csv").select("table", "metric", "best_peer")
    for name, metric, best in peers.rows():
        table = pl.read_parquet(options.data / f"{name}.parquet")
        old, new, role = table.filter(split="fit"), table.filter(split="test"), forecast_role(table)
        repairs = [howsure.fit(old, features=features, **role) for features in ("x_*", None)]
        figures, verdicts = [loss(repair, new) / best for repair in repairs], []
        for repair in repairs if "mean" in role else ():
            (_, lower, upper), outcome = repair.intervals(new), new["outcome"].to_numpy()
            covered = ((lower <= outcome) & (outcome <= upper))[np.argsort(new["mean"].to_numpy())]
            figures.append(min(fifth.mean() for fifth in np.array_split(covered, 5)))
            report = howsure.audit(outcome=outcome, lower=lower, upper=upper, level=0.9)
            verdicts.append(report.verdict)
        ratios.setdefault(metric, []).append(figures)
        print(f"| {name} |", *(f"{figure:.3f} |" for figure in figures), ", ".join(verdicts), "|")
    for metric, figures in ratios.items():
        means = [*np.exp(np.log(figures).mean(axis=0))[:2], *np.mean(figures, axis=0)[2:]]
        print(f"| All, {metric} |", *(f"{figure:.3f} |" for figure in means))


def simulated(kind: str, rows: int, effect: float, seed: int, slow: bool = False) -> pl.DataFrame:
    """Ten features, of which two move the outcome by `effect`. `slow` ones drift, as errors do."""
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(rows, 10)), random.normal(size=rows)
    if slow:
        from scipy.signal import lfilter

        x, noise = (
            lfilter([np.sqrt(1 - r * r)], [1, -r], v, 0) for v, r in ((x, 0.99), (noise, 0.8))
        )
    stated = random.normal(size=rows)
    truth = stated + effect * (x[:, 0] > 0.5)
    columns = {f"x_{index}": column for index, column in enumerate(x.T)} | {"t": np.arange(rows)}
    if kind == "mean":
        outcome = truth + np.exp(effect * x[:, 1] / 2) * noise
        return pl.DataFrame(columns | {"mean": stated, "outcome": outcome})
    if kind == "prob":
        outcome = random.random(rows) < expit(truth)
        return pl.DataFrame(columns | {"prob": expit(1.5 * stated), "outcome": 1.0 * outcome})
    logits = np.c_[stated, random.normal(size=(rows, 2))]
    outcome = np.argmax(np.c_[truth, logits[:, 1:]] + random.gumbel(size=(rows, 3)), axis=1)
    classes = dict(zip(("p0", "p1", "p2"), softmax(2 * logits, axis=1).T, strict=True))
    return pl.DataFrame(columns | classes | {"outcome": outcome})


def harm(options: argparse.Namespace) -> None:
    print("| Forecast | Rows | Features | Boosted | Mean change in the score |")
    for kind in ("mean", "prob"):
        for rows, effect, slow in (
            (300, 0, False),
            (300, 0.5, False),
            (2000, 0, False),
            (2000, 0, True),
        ):
            if slow and kind == "prob":
                continue
            changes, boosted = [], 0
            for seed in range(options.runs):
                old = simulated(kind, rows, effect, seed, slow)
                new = simulated(kind, 5000, effect, 10**6 + seed, slow)
                roles = forecast_role(old) | {"time": "t" if slow else ""}
                repair, plain = (howsure.fit(old, features=x, **roles) for x in ("x_*", None))
                changes.append(loss(repair, new) / loss(plain, new) - 1)
                boosted += repair.method == "boosted"
            about = ("weak" if effect else "useless") + ", slow in time" * slow
            error = np.std(changes) / np.sqrt(options.runs)
            print(
                f"| {kind} | {rows:,} | {about} | {boosted / options.runs:.0%} | "
                f"{np.mean(changes):+.2%} ± {error:.2%} |",
                flush=True,
            )


def guarantee(options: argparse.Namespace) -> None:
    print("| Coverage at 90% | Rows | Boosted | Mean | Error |")
    for kind, rows in (("mean", 200), ("mean", 1400), ("classes", 400)):
        held, boosted = [], 0
        for seed in range(options.runs):
            old, new = simulated(kind, rows, 2, seed), simulated(kind, 1000, 2, 10**6 + seed)
            repair = howsure.fit(old, features="x_*", **{kind: "p?" if kind == "classes" else kind})
            outcome = new["outcome"].to_numpy()
            if kind == "classes":
                held.append(repair.sets(new, allow_empty=True)[np.arange(1000), outcome].mean())
            else:
                _, lower, upper = repair.intervals(new)
                held.append(np.mean((lower <= outcome) & (outcome <= upper)))
            boosted += repair.method == "boosted"
        print(
            f"| {'Sets' if kind == 'classes' else 'Intervals'} | {rows:,} | "
            f"{boosted / options.runs:.0%} | {np.mean(held):.2%} | "
            f"±{100 * np.std(held) / np.sqrt(options.runs):.2f} |",
            flush=True,
        )


def large(options: argparse.Namespace) -> None:
    x = np.random.default_rng(0).normal(size=(10**6, 21))
    outcome = x[:, 0] + np.sin(2 * x[:, 1]) + np.exp(x[:, 2] / 2) * x[:, 20]
    start = time.perf_counter()
    repair = howsure.fit(outcome=outcome, mean=x[:, 0], features=x[:, :20])
    fitted = time.perf_counter()
    repair.intervals(mean=x[:, 0], features=x[:, :20])
    applied = time.perf_counter()
    assert repair.story.trials
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"A million rows, 20 features: {repair.method}; fit {fitted - start:.0f} s, intervals "
        f"{applied - fitted:.0f} s, story {time.perf_counter() - applied:.0f} s; {peak:,.0f} MB."
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, harm, guarantee, large)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    for part in options.parts:
        parts[part](options)
