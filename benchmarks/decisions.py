"""Measure how often `decide` breaks its promise, what it gives up for it, and what its calls cost.

    python benchmarks/decisions.py [promises] [sides] [power] [costs] [areas] [--fits N]

The true log odds of an event are normal. The truth about a threshold comes from a grid of them.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV

import howsure

RISK, SHARPNESS = 0.05, 3.0
GOALS: dict[str, dict[str, Any]] = {
    "error": {"max_error": 0.05, "either_side": True},
    "precision": {"min_precision": 0.9},
    "recall": {"min_recall": 0.9},
}
GRID = ndtri((np.arange(100_000) + 0.5) / 100_000)
SHARED = 0.3  # of the luck's variance, within a cluster or a run of time
DEAR_MISS, WITH_REVIEW = {"miss": 20, "false_alarm": 1}, {"miss": 20, "false_alarm": 5, "review": 1}
# A design, the mean of the true log odds, and the costs.
COST_CASES: list[tuple[str, float, Any]] = [
    *((design, -2, DEAR_MISS) for design in ("right", "overconfident")),
    *((design, -5.5, {"miss": 100, "false_alarm": 1}) for design in ("right", "overconfident")),
    *((design, -2, WITH_REVIEW) for design in ("right", "overconfident")),
    *((design, -2, DEAR_MISS) for design in ("100 clusters", "time", "weights")),
]
Lines = Iterator[tuple[str, bool]]


def rows_of(
    rng: np.random.Generator, rows: int, design: str, sharpness: float, center: float = 0
) -> dict[str, Any]:
    """Whatever the design, a row alone has the same distribution."""
    odds, luck, more = center + sharpness * rng.normal(size=rows), rng.normal(size=rows), {}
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


def promises(fits: int) -> Lines:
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


def sides(fits: int, rows: int = 4000, limit: float = 0.1, center: float = -1) -> Lines:
    """The share of fits that break the promise for "yes" calls, for "no" calls, and for either."""
    true = expit(center + SHARPNESS * GRID)
    for design in ("right", "overconfident", "100 clusters"):
        stated = expit((center + SHARPNESS * GRID) * (2.5 if design == "overconfident" else 1))
        rng, broken = np.random.default_rng(0), np.zeros((fits, 2), dtype=bool)
        for fit in range(fits):
            given = rows_of(rng, rows, design, SHARPNESS, center)
            yes, no = howsure.decide(**given, max_error=limit, each_side=True).decisions
            if yes.threshold is not None:
                broken[fit, 0] = (
                    1 - true[stated.searchsorted(max(yes.threshold, 0.5)) :].mean() > limit
                )
            if no.threshold is not None:
                broken[fit, 1] = (
                    true[: stated.searchsorted(min(1 - no.threshold, 0.5))].mean() > limit
                )
        (of_yes, of_no), either = broken.mean(axis=0), broken.any(axis=1).mean()
        line = f"Broken, each side, {design}: yes {of_yes:.1%}, no {of_no:.1%}, either {either:.1%}"
        yield line, either <= binom.ppf(0.995, fits, RISK) / fits


class StatedScores(ClassifierMixin, BaseEstimator):
    """A classifier whose probability is its one input."""

    def fit(self, x: Any, y: Any) -> "StatedScores":
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, x: Any) -> Any:
        return np.column_stack([1 - x[:, 0], x[:, 0]])


def tuned_threshold(given: dict[str, Any], amounts: dict[str, float]) -> float:
    def gain(outcome: Any, call: Any) -> float:
        missed, false_alarm = (outcome > call).mean(), (outcome < call).mean()
        return float(-missed * amounts["miss"] - false_alarm * amounts["false_alarm"])

    search = TunedThresholdClassifierCV(StatedScores(), scoring=make_scorer(gain))
    return float(search.fit(given["prob"][:, None], given["outcome"]).best_threshold_)


def true_cost(true: Any, yes: Any, no: Any, amounts: dict[str, float]) -> float:
    of_errors = yes * (1 - true) * amounts["false_alarm"] + no * true * amounts["miss"]
    return float(np.where(yes | no, of_errors, amounts.get("review", 0)).mean())


def costs(fits: int, rows: int = 4000, sharpness: float = 2) -> Lines:
    """The true cost over the least possible. scikit-learn gets the same rows."""
    for design, center, amounts in COST_CASES:
        true = expit(center + sharpness * GRID)
        stated = expit((center + sharpness * GRID) * (2.5 if design == "overconfident" else 1))
        of_each_call = (1 - true) * amounts["false_alarm"], true * amounts["miss"]
        least = np.minimum(np.minimum(*of_each_call), amounts.get("review", np.inf)).mean()
        has_peer = "review" not in amounts and design in ("right", "overconfident")
        rng, ours, theirs, held = np.random.default_rng(0), [], [], []
        for _ in range(max(fits // 5, 20)):
            given = rows_of(rng, rows, design, sharpness, center)
            rule: Any = howsure.decide(**given, costs=amounts).decisions[0]
            ours.append(true_cost(true, stated >= rule.threshold, stated < rule.no_below, amounts))
            held.append(rule.cost.low <= ours[-1] <= rule.cost.high)
            if has_peer:
                yes = stated >= tuned_threshold(given, amounts)
                theirs.append(true_cost(true, yes, ~yes, amounts))
        excess = np.mean(ours) / least - 1
        line = f"Cost, {design}, {true.mean():.0%} events, {amounts}: {excess:.2%} over the least"
        met = excess <= 0.03 and np.mean(held) >= 0.9
        if theirs:
            line += f", and scikit-learn {np.mean(theirs) / least - 1:.2%}"
            met &= np.mean(ours) <= np.mean(theirs)
        yield f"{line}; the interval held in {np.mean(held):.0%}", bool(met)


def power(fits: int, rows: int = 4000) -> Lines:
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


def areas(fits: int) -> Lines:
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
    jobs = {job.__name__: job for job in (promises, sides, power, costs, areas)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of: {', '.join(jobs)}")
    parser.add_argument("--fits", type=int, default=1000)
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    options, all_met = parser.parse_args(), True
    for name in options.jobs or jobs:
        for line, met in jobs[name](options.fits):
            print(line + ("" if met else " (missed)"), flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
