"""Coverage of 90% intervals beyond the fitted range, with and without widening.

Each table is cut at the top quarter of its most telling feature. A model and its repair are fitted
below the cut, and tested above it. Run it as `python benchmarks/widening.py`.
"""

import warnings
from dataclasses import replace

import numpy as np
from sklearn import datasets
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import howsure

TABLES = {
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "friedman1": lambda: datasets.make_friedman1(2000, noise=1, random_state=0),
    "friedman2": lambda: datasets.make_friedman2(2000, noise=100, random_state=0),
    "friedman3": lambda: datasets.make_friedman3(2000, noise=0.1, random_state=0),
    "linear": lambda: datasets.make_regression(2000, 8, n_informative=4, noise=30, random_state=0),
}
MODELS = {"trees": GradientBoostingRegressor(random_state=0), "line": LinearRegression()}


def coverage_and_score(repair, x, forecast, y):
    _, lower, upper = repair.intervals(mean=forecast, features=x)
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return (miss == 0).mean(), (upper - lower + 20 * miss).mean()


def before_and_after(x, y, model):
    telling = x[:, np.abs(np.corrcoef(x.T, y)[-1, :-1]).argmax()]
    above = telling > np.quantile(telling, 0.75)
    trained, fitted = np.array_split(np.flatnonzero(~above), 2)
    forecast = model.fit(x[trained], y[trained]).predict(x)
    repair = howsure.fit(outcome=y[fitted], mean=forecast[fitted], features=x[fitted])
    unwidened = howsure.Repair(replace(repair.fitted, reach=()), repair.story)
    new = x[above], forecast[above], y[above]
    return *coverage_and_score(unwidened, *new), *coverage_and_score(repair, *new)


if __name__ == "__main__":
    warnings.simplefilter("ignore", howsure.HowsureWarning)
    for model_name, model in MODELS.items():
        figures = []
        for name, load in TABLES.items():
            before, plain_score, after, score = before_and_after(*load(), model)
            figures.append((before, after, np.log(score / plain_score)))
            print(f"{model_name}, {name}: {before:.0%} to {after:.0%}, {score / plain_score:.2f}")
        before, after, log_ratio = np.mean(figures, axis=0)
        print(f"{model_name}, all: {before:.0%} to {after:.0%}, {np.exp(log_ratio):.2f}")
