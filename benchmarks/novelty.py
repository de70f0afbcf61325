"""Measure the novelty score beside three baselines: the share of rows with p under 0.05.

    python benchmarks/novelty.py [--data FOLDER] [--runs N]

It needs scikit-learn. FOLDER holds Parquet tables with features named x_*, whose test rows are
shuffled column by column. `bound` is the share that the true likelihood ratio marks: no score can
mark more, because some broken rows look ordinary.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtri
from scipy.stats import norm
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

from howsure.maths.novelty.model import Novelty

ROWS = 3_000


def marked(score: Callable, held: np.ndarray, *batches: np.ndarray) -> list[float]:
    known = np.sort(score(held))
    above = (len(known) - known.searchsorted(score(rows)) for rows in batches)
    return [np.mean((count + 1) / (len(known) + 1) < 0.05) for count in above]


def baselines(x: np.ndarray, categories: np.ndarray) -> Iterator[Callable]:
    ordered = np.sort(x, axis=0)

    def encode(rows: np.ndarray) -> np.ndarray:
        parts = []
        for values, known, is_label in zip(rows.T, ordered.T, categories, strict=True):
            ranks = known.searchsorted(values) + known.searchsorted(values, "right")
            z = ndtri((ranks + 1) / (2 * len(x) + 2))
            parts.append(values[:, None] == np.unique(known) if is_label else z)
        return np.column_stack(parts).astype(float)

    z = encode(x)
    precision = np.linalg.inv(np.cov(z.T) + 1e-3 * np.eye(z.shape[1]))
    yield lambda rows: (((c := encode(rows) - z.mean(axis=0)) @ precision) * c).sum(axis=1)
    near = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(z)
    yield lambda rows: near.kneighbors(encode(rows))[0].mean(axis=1)
    forest = IsolationForest(random_state=0).fit(z)
    yield lambda rows: -forest.score_samples(encode(rows))


def compare(categories: np.ndarray, x, held, familiar, broken) -> list[float]:
    ours = marked(Novelty.fit(x, categories, None).scores, held, familiar, broken)
    return ours + [marked(score, held, broken)[0] for score in baselines(x, categories)]


def relations(rng: np.random.Generator) -> Iterator[tuple]:
    """A name, rows, which columns are labels, the broken rows, and the log likelihood ratio."""
    u, e = rng.normal(size=(2, 4 * ROWS))

    def shuffled(*columns):
        return np.column_stack(columns), rng.permuted(np.column_stack(columns), axis=0)

    for r in (0.9, 0.99, 0.999):
        x, broken = shuffled(u, r * u + (s := np.sqrt(1 - r * r)) * e)
        yield f"r {r} flipped", x, x * [1, -1], [], lambda x: -x[:, 0] * x[:, 1]
        yield f"r {r} shuffled", x, broken, [], given(lambda a, r=r: r * a, s, u)
    yield "parabola", *shuffled(u, u**2 + 0.1 * e), [], given(np.square, 0.1, u)
    yield "wave", *shuffled(u, np.sin(3 * u) + 0.1 * e), [], given(lambda a: np.sin(3 * a), 0.1, u)
    angle, radius = rng.uniform(0, 2 * np.pi, len(u)), 1 + 0.03 * e
    ring = np.column_stack([np.cos(angle), np.sin(angle)]) * radius[:, None]
    yield "ring shuffled", *shuffled(*ring.T), [], None
    yield "ring, inside it", ring, ring * rng.uniform(0, 0.8, (len(u), 1)), [], None
    label, mean = rng.integers(20, size=len(u)), rng.permutation(20)
    ratio = given(lambda a: mean[a.astype(int)], 0.2, label)
    yield "label, number", *shuffled(label, mean[label] + 0.2 * e), [0], ratio
    yield "label, label", *shuffled(label, mean[label] // 2), [0, 1], None
    v = rng.normal(size=len(u))
    yield "sum of two", *shuffled(u, v, u + v + 0.05 * e), [], None
    yield "ten at r 0.9", *shuffled(*(3 * u + rng.normal(size=(10, len(u))))), [], None


def given(mean: Callable, spread: float, firsts: np.ndarray) -> Callable:
    def ratio(x: np.ndarray) -> np.ndarray:
        alone = norm.pdf(x[:, 1:2], mean(firsts[:500]), spread).mean(axis=1)
        return np.log(alone + 1e-300) - norm.logpdf(x[:, 1], mean(x[:, 0]), spread)

    return ratio


def simulated(seed: int) -> Iterator[tuple[str, list[float]]]:
    rng = np.random.default_rng(seed)
    for name, x, broken, labels, ratio in relations(rng):
        bound = marked(ratio, x[ROWS : 2 * ROWS], broken[-ROWS:])[0] if ratio else np.nan
        for others in (20, 200) if name in ("r 0.99 flipped", "parabola") else (20,):
            noise = rng.standard_t(3, (len(x), others))
            parts = np.split(np.hstack([x, noise]), 4)[:3]
            categories = np.isin(np.arange(x.shape[1] + others), labels)
            rates = compare(categories, *parts, np.hstack([broken, noise])[-ROWS:])
            yield f"{name} + {others}", [*rates, bound]


def real(folder: Path, seed: int) -> Iterator[tuple[str, list[float]]]:
    rng = np.random.default_rng(seed)
    for path in sorted(folder.glob("*.parquet")):
        table = pl.read_parquet(path)
        columns = table.select("^x_.*$").get_columns()
        categories = np.array(
            [not (c.dtype.is_numeric() or c.dtype.is_temporal()) for c in columns]
        )
        x = np.column_stack([as_numbers(*pair) for pair in zip(columns, categories, strict=True)])
        split = table["split"].to_numpy()
        fit, test = rng.permutation(x[split == "fit"]), x[split == "test"]
        parts = np.split(fit, [len(fit) * 2 // 3])
        yield path.stem, [*compare(categories, *parts, test, rng.permuted(test, axis=0)), np.nan]


def as_numbers(column: pl.Series, is_label: bool) -> np.ndarray:
    if is_label:
        column = column.cast(pl.String)
        counts = column.drop_nulls().value_counts(name="n").sort("n", column.name, descending=True)
        codes = {label: i if n >= 5 else -1 for i, (label, n) in enumerate(counts.rows())}
        column = column.replace_strict(codes, default=None)
    return column.to_physical().cast(pl.Float64).to_numpy()


def speed() -> None:
    rng = np.random.default_rng(0)
    for rows, width, new in ((ROWS, 20, 10**6), (ROWS, 1_000, 20_000), (50_000, 20, 1)):
        x = rng.normal(size=(max(rows, new), width))
        x[:, 1::2] += 2 * x[:, ::2]
        start = time.process_time()
        model = Novelty.fit(x[:rows], np.zeros(width, bool), None)
        fitted = time.process_time()
        model.scores(x[:new])
        print(
            f"{rows:,} x {width:,}: fit {fitted - start:.3f} s, {new:,} scores "
            f"{time.process_time() - fitted:.2f} s of CPU, "
            f"{sum(a.nbytes for a in vars(model).values()) / 1e3:.0f} kB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    runs = [
        dict([*simulated(seed), *(real(options.data, seed) if options.data else ())])
        for seed in range(options.runs)
    ]
    titles = ("familiar", "broken", "Mahalanobis", "neighbours", "forest", "bound")
    print(" " * 24 + "".join(f"{title:>12}" for title in titles))
    for name in runs[0]:
        rates = np.mean([run[name] for run in runs], axis=0)
        print(f"{name:24}" + "".join(f"{rate:12.1%}" for rate in rates).replace("nan%", "    "))
    speed()
