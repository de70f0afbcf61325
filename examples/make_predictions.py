"""Write the demo's data: a simulated rain forecaster that is surer than it should be.

Run it as `python examples/make_predictions.py [FOLDER]`. It writes the past, predictions.csv,
and the days that follow, later.csv.
"""

import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

DAYS, STATIONS = 1000, 10


def simulate(random: np.random.Generator) -> pl.DataFrame:
    day = np.repeat(np.arange(DAYS), STATIONS)
    true_logit = random.normal(-0.4, 1.3, len(day))
    rained = random.random(len(day)) < 1 / (1 + np.exp(-true_logit))
    stated = 1 / (1 + np.exp(-2 * true_logit))
    return pl.DataFrame(
        {
            "date": [date(2023, 1, 1) + timedelta(days=int(n)) for n in day],
            "prob": stated.round(3).clip(0.001, 0.999),
            "outcome": rained.astype(int),
        }
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    forecasts = simulate(np.random.default_rng(1))
    forecasts.head(3000).write_csv(folder / "predictions.csv")
    forecasts.tail(-3000).write_csv(folder / "later.csv")
