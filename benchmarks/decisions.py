"""Measure how often `decide` breaks its promise, and how many rows it gives up to keep it.

    python benchmarks/decisions.py [promises] [power] [areas] [--fits N]

The true log odds of an event are normal. The truth about a threshold comes from a grid of them.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binom

import howsure

RISK, SHARPNESS = 0.05, 3.0
GOALS: dict[str, dict[str, Any]] = {
    "error": {"max_error": 0.05, "either_side": True},
    "precision": {"min_precision": 0.9},
    "recall": {"min_recall": 0.9},
}
GRID = ndtri((np.arange(100_000) + 0.5) / 100_000)
SHARED = 0.3  # of the luck's variance, within a cluster or a run of time


def rows_of(rng: np.random.Generator, rows: int, design: str, sharpness: float) -> dict[str, Any]:
    """Whatever the design, a row alone has the same distribution."""
    odds, luck, more = sharpness * rng.normal(size=rows), rng.normal(size=rows), {}
    if design.endswith("clusters") or design == "time":
        count = int(design.split()[0]) if design != "time" else 100
        unit = np.arange(rows) * count // rows
        luck = np.sqrt(1 - SHARED) * luck + np.sqrt(SHARED) * rng.normal(size=count)[unit]
        more = {"time": np.arange(rows)} if design == "time" else {"cluster": unit}
    elif design == "weights":
        more = {"weight": rng.lognormal(size=rows)}
    stated = expit(odds * (2.5 if design == "overconfident" else 1))
    return {"prob": stated, "outcome": (ndtr(luck) < expit(odds)) * 1, **more}


def truth(goal: str, threshold: float, design: str, sharpness: float) -> tuple[float, float]:
    """The share of errors, and that of the rows acted on."""
    true = expit(sharpness * GRID)
    stated = expit(sharpness * GRID * (2.5 if design == "overconfident" else 1))
    if goal == "error":
        true, stated = np.maximum(true, 1 - true), np.maximum(stated, 1 - stated)
    acts = stated >= threshold
    wrong = true[~acts].sum() / true.sum() if goal == "recall" else 1 - true[acts].mean()
    return float(wrong), float(acts.mean())


def promises(fits: int) -> Iterator[tuple[str, bool]]:
    plain = [(d, n) for d in ("right", "overconfident") for n in (200, 2000, 20_000)]
    others = [(d, 4000) for d in ("30 clusters", "100 clusters", "time", "weights")]
    for design, rows in plain + others:
        most = RISK if (design, rows) in plain else 0.1
        allowed = binom.ppf(0.995, fits, most) / fits if most == RISK else most
        cells, met = [], True
        for goal, asked in GOALS.items():
            rng, limit = np.random.default_rng(rows), 0.05 if goal == "error" else 0.1
            thresholds = [
                howsure.decide(**rows_of(rng, rows, design, SHARPNESS), **asked).threshold
                for _ in range(fits)
            ]
            kept = [threshold for threshold in thresholds if threshold is not None]
            wrong = {
                threshold: truth(goal, threshold, design, SHARPNESS)[0] for threshold in set(kept)
            }
            broken = sum(wrong[threshold] > limit for threshold in kept) / fits
            cells.append(f"{goal} {broken:.1%} (a rule in {len(kept) / fits:.0%})")
            met &= broken <= allowed
        yield f"Broken, {design}, {rows:,} rows: {', '.join(cells)}", met


def power(fits: int, rows: int = 4000) -> Iterator[tuple[str, bool]]:
    """The bound is the most rows at which one exact test, with all the risk, mostly passes."""
    for sharpness, limit in ((3, 0.1), (3, 0.05), (3, 0.02), (6, 0.05), (6, 0.02), (1.5, 0.1)):
        wrong = np.sort(expit(-sharpness * np.abs(GRID)))
        error = np.cumsum(wrong) / np.arange(1, len(GRID) + 1)
        best, sizes = np.mean(error <= limit), np.arange(1, rows + 1)
        allowed = binom.ppf(RISK, sizes, limit) - 1
        passes = binom.cdf(allowed, sizes, error[sizes * len(GRID) // rows - 1]) >= 0.5
        bound, rng, shares = sizes[passes].max() / rows / best, np.random.default_rng(0), []
        for _ in range(max(fits // 5, 20)):
            given = rows_of(rng, rows, "right", sharpness)
            threshold = howsure.decide(**given, max_error=limit, either_side=True).threshold
            shares.append(
                0 if threshold is None else truth("error", threshold, "right", sharpness)[1]
            )
        ratio = np.mean(shares) / best
        summary = f"Log odds of sd {sharpness}, limit {limit:.0%}: the best acts on {best:.0%}"
        yield f"{summary}; decide on {ratio:.1%} of that; the bound is {bound:.1%}", ratio >= 0.9


def areas(fits: int) -> Iterator[tuple[str, bool]]:
    true = expit(SHARPNESS * GRID)
    wrong = np.sort(np.minimum(true, 1 - true))
    known = {
        "auroc": true @ np.cumsum(1 - true) / true.sum() / (1 - true).sum(),
        "aurc": np.mean(np.cumsum(wrong) / np.arange(1, len(wrong) + 1)),
    }
    for design in ("right", "100 clusters", "weights"):
        rng, covered = np.random.default_rng(0), []
        for _ in range(max(fits // 3, 20)):
            metrics = howsure.audit(**rows_of(rng, 2000, design, SHARPNESS)).results[0].metrics
            covered.append(
                [metrics[n].low <= value <= metrics[n].high for n, value in known.items()]
            )
        auroc, aurc = np.mean(covered, axis=0)
        yield f"95% intervals, {design}: auroc {auroc:.0%}, aurc {aurc:.0%}", min(auroc, aurc) > 0.9


def main() -> int:
    jobs = {job.__name__: job for job in (promises, power, areas)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(jobs)}")
    parser.add_argument("--fits", type=int, default=1000)
    options, all_met = parser.parse_args(), True
    for name in options.jobs or jobs:
        for line, met in jobs[name](options.fits):
            print(line + ("" if met else " (missed)"), flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
