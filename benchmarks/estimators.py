"""Measure IntervalRegressor beside MAPIE's CrossConformalRegressor, on few training rows.

    python -m benchmarks.estimators FOLDER [--rows 300] [--draws 5] [--seed 0]

Each Parquet table in the folder that has `mean`, `outcome` and inputs named `x_*` is used.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from mapie.regression import CrossConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from howsure import scores
from howsure.sklearn import IntervalRegressor

LEVEL, TEST_ROWS = 0.9, 1000
ESTIMATORS = {
    "linear": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 3, 11))),
    "forest": RandomForestRegressor(40, max_features=0.5, random_state=0),
    "boosting": HistGradientBoostingRegressor(max_iter=60, max_bins=63, random_state=0),
}


def inputs(table: pl.DataFrame) -> np.ndarray:
    """Numbers with their gaps filled, and a column for each label that 2% of the rows have."""
    given = table.select("^x_.*$")
    labels = [name for name, kind in given.schema.items() if not kind.is_numeric()]
    X = given.to_dummies(labels) if labels else given
    X = X.cast(pl.Float64).fill_nan(None).fill_null(strategy="mean").to_numpy()
    return X[:, (X != 0).mean(axis=0) >= 0.02]


def compare(estimator, X, y, rows: int, seed: int) -> list[float]:
    """The coverage and the mean interval score: ours, then MAPIE's."""
    order = np.random.default_rng(seed).permutation(len(y))
    old, new = order[:rows], order[rows : rows + TEST_ROWS]
    ours = IntervalRegressor(estimator, level=LEVEL).fit(X[old], y[old])
    folds = KFold(5, shuffle=True, random_state=0)
    peer = CrossConformalRegressor(estimator, confidence_level=LEVEL, cv=folds)
    theirs = peer.fit_conformalize(X[old], y[old]).predict_interval(X[new])[1][:, :, 0].T
    figures = []
    for lower, upper in (ours.predict_intervals(X[new])[1:], theirs):
        figures.append(np.mean((lower <= y[new]) & (y[new] <= upper)))
        figures.append(scores.interval_score(lower, upper, LEVEL, y[new]).mean())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in (("rows", 300), ("draws", 5), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Table | Estimator | Coverage | MAPIE's | Score over MAPIE's |")
    results: dict[str, list[list[float]]] = {name: [] for name in ESTIMATORS}
    for path in sorted(options.folder.glob("*.parquet")):
        table = pl.read_parquet(path)
        if "mean" not in table.columns or len(table) < options.rows + 100:
            continue
        X, y = inputs(table), table["outcome"].to_numpy()
        for name, estimator in ESTIMATORS.items():
            seeds = range(options.seed, options.seed + options.draws)
            by_seed = [compare(estimator, X, y, options.rows, seed) for seed in seeds]
            coverage, score, peer_coverage, peer_score = np.mean(by_seed, axis=0)
            results[name].append([coverage, peer_coverage, score / peer_score])
            show(path.stem, name, results[name][-1])
    for name, rows in results.items():
        show("All", name, np.mean(rows, axis=0))
    show("All", "all", np.mean(list(results.values()), axis=(0, 1)))


def show(table: str, estimator: str, figures) -> None:
    print(f"| {table} | {estimator} |", *(f"{figure:.3f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
