"""Simulated logs for the monitor and for adaptive intervals."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from scipy.special import ndtri, softmax

import howsure

START = datetime(2024, 1, 1)
Z90 = ndtri(0.95)
ROLES = {
    "interval": {"lower": "lower", "upper": "upper", "level": 0.9},
    "normal": {"mean": "mean", "sd": "sd"},
    "ensemble": {"members": "m?"},
    "quantiles": {"quantiles": "q*"},
    "binary": {"prob": "prob", "outcome": "event"},
    "multiclass": {"classes": ["a", "b", "c"], "outcome": "class"},
}


def day(number):
    return START + timedelta(days=number)


def log(spreads, rows=200, seed=0, shift=0.0):
    """A forecast of every kind, right on the days whose spread is 1 and too sure where larger."""
    random = np.random.default_rng(seed)
    days = np.repeat(np.arange(len(spreads)), rows)
    spread, size = np.asarray(spreads, float)[days], len(days)
    mean = random.normal(size=size)
    logits = random.normal(0, 1.5, (size, 3))
    stated, truth = softmax(logits, axis=1), softmax(logits / spread[:, None] ** 2, axis=1)
    drawn = (random.random(size)[:, None] > truth.cumsum(axis=1)).sum(axis=1)
    return pl.DataFrame(
        {
            "date": np.datetime64("2024-01-01") + days,
            "site": np.array(["east", "west"])[np.arange(size) % 2],
            "y": mean + shift + spread * random.normal(size=size),
            "mean": mean,
            "sd": np.ones(size),
            "lower": mean - Z90,
            "upper": mean + Z90,
            **{f"m{i}": mean + random.normal(size=size) for i in range(7)},
            **{f"q{level}": mean + ndtri(level) for level in (0.05, 0.5, 0.95)},
            "prob": stated[:, 0],
            "event": drawn == 0,
            **dict(zip("abc", stated.T, strict=True)),
            "class": np.array(list("abc"))[drawn],
        }
    )


REFERENCE = log([1] * 60, seed=99)


def watch(frame, kind="interval", **options):
    return howsure.monitor(frame, **{"reference": REFERENCE, "every": "1d"} | ROLES[kind] | options)


def without_outcomes(frame, where):
    return frame.with_columns(y=pl.when(~where).then("y"))
