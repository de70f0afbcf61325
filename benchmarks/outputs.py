"""Measure the repair of many outputs: its joint bands and draws, its own audit, and its cost.

    python benchmarks/outputs.py [profiles] [audits] [harm] [speed] [--runs N]

The exit code is 1 if a figure misses its target.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
from repairs import LEVEL, Line, print_tables
from scipy.ndimage import gaussian_filter1d

import howsure
from howsure import scores
from howsure.repairs.methods.numbers.across import Across

ROWS, OUTPUTS = 1_000, 40
NEW_ROWS = (500, 1_000, 5_000)
SHAPES = {"Smooth profiles": True, "Unrelated outputs": False}


def drawn(
    random: np.random.Generator, rows: int, smooth: bool, outputs: int = OUTPUTS
) -> tuple[np.ndarray, np.ndarray]:
    """The truth, and five members that lie too close together around a rough centre."""
    first, second, third = random.normal(size=(3, rows, outputs))
    if smooth:
        truth = 3 * gaussian_filter1d(first, 4)
        center = truth + 0.3 * gaussian_filter1d(second, 2) + 0.15 * third
    else:
        truth, center = 3 * first + 0.2 * second, 3 * first
    return truth, center[:, :, None] + 0.05 * random.normal(size=(rows, outputs, 5))


def fitted(truth: np.ndarray, members: np.ndarray, across: bool = True) -> Any:
    """The default repair, or the same with `across` kept out of the contest."""
    with patch.object(Across, "competes", Across.competes if across else lambda _: False):
        return howsure.fit(outcome=truth, members=members)


def profiles(runs: int) -> Iterator[Line]:
    yield Line(["Smooth profiles", "Joint width", "Joint coverage", "Draws' steps"], True)
    figures = []
    for seed in range(runs):
        random = np.random.default_rng([0, seed])
        old, (truth, members) = drawn(random, ROWS, True), drawn(random, 2_000, True)
        for across in (False, True):
            repair = fitted(*old, across)
            _, lower, upper = repair.intervals(members=members, joint=True)
            inside = ((lower <= truth) & (truth <= upper)).all(axis=1)
            draws = repair.sample(members=members, n=1, seed=seed)
            steps = np.abs(np.diff(draws)).mean() / np.abs(np.diff(truth)).mean()
            figures.append([np.mean(upper - lower), inside.mean(), steps])
    before, after = np.reshape(figures, (runs, 2, 3)).mean(axis=0)
    for title, (width, covered, steps) in (("Without across", before), ("Default", after)):
        cells = [f"{width:.3f} ({width / before[0]:.2f})", f"{covered:.1%}", f"{steps:.2f}"]
        held = covered >= LEVEL - 0.05 / np.sqrt(runs)
        met = width <= 0.65 * before[0] and 0.8 <= steps <= 1.2
        yield Line([title, *cells], held and (met or title != "Default"))


def audits(runs: int) -> Iterator[Line]:
    yield Line(["Audits that fail", *(f"{rows:,} new rows" for rows in NEW_ROWS)], True)
    for title, smooth in SHAPES.items():
        failed = np.zeros((2, len(NEW_ROWS)), dtype=int)
        for seed in range(runs):
            random = np.random.default_rng([1, seed])
            repair = fitted(*drawn(random, ROWS, smooth))
            truth, members = drawn(random, max(NEW_ROWS), smooth)
            for joint, counts in zip((False, True), failed, strict=True):
                _, lower, upper = repair.intervals(members=members, joint=joint)
                for index, rows in enumerate(NEW_ROWS):
                    stated = {"lower": lower[:rows], "upper": upper[:rows], "level": LEVEL}
                    audit = howsure.audit(outcome=truth[:rows], joint=joint, **stated)
                    counts[index] += audit.verdict == "fail"
        for asked, counts in zip(("per output", "joint"), failed, strict=True):
            cells = [f"{count} of {runs}" for count in counts]
            yield Line([f"{title}, {asked}", *cells], counts.max() <= 0.1 * runs)


def harm(runs: int) -> Iterator[Line]:
    yield Line(["Rows of 10 unrelated outputs", "Rise in the interval score"], True)
    for rows in (300, ROWS):
        total_scores = np.zeros(2)
        for seed in range(runs):
            random = np.random.default_rng([2, seed])
            old, (truth, members) = (drawn(random, size, False, 10) for size in (rows, 2_000))
            for across in (False, True):
                _, lower, upper = fitted(*old, across).intervals(members=members)
                score = scores.interval_score(lower.ravel(), upper.ravel(), LEVEL, truth.ravel())
                total_scores[int(across)] += score.mean()
        rise = total_scores[1] / total_scores[0] - 1
        yield Line([f"{rows:,}", f"{rise:.2%}"], rise <= 0.005)


def speed(runs: int) -> Iterator[Line]:
    yield Line(["Seconds to fit 70 outputs", "Without across", "Default"], True)
    for title, smooth in SHAPES.items():
        old, cells = drawn(np.random.default_rng(3), ROWS, smooth, 70), []
        for across in (False, True):
            seconds = []
            for _ in range(min(runs, 3)):
                start = time.process_time()
                fitted(*old, across)
                seconds.append(time.process_time() - start)
            cells.append(f"{min(seconds):.2f}")
        yield Line([title, *cells], True)


def main() -> int:
    tables = {table.__name__: table for table in (profiles, audits, harm, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of: {', '.join(tables)}")
    parser.add_argument("--runs", type=int, default=40, help="of each simulation")
    options = parser.parse_args()
    if set(options.tables) - set(tables):
        parser.error(f"choose from {', '.join(tables)}")
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    return print_tables(tables[name](options.runs) for name in options.tables or tables)


if __name__ == "__main__":
    sys.exit(main())
