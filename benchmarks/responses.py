"""How often each kind of trading agent gets each response.

    python benchmarks/responses.py [RUNS]

Each agent has five seeds, on 500 days of a market that rises at the toss of a coin.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

import howsure
from howsure.maths.types import Floats

DAYS, SEEDS, REFERENCE_DAYS = 500, 5, 1000

Scenario = Callable[[Generator], dict[str, Any]]


def agent(random: Generator, prob: Floats) -> dict[str, Any]:
    """`prob` is (seeds, days)."""
    seed, day = np.indices(prob.shape).reshape(2, -1)
    up = random.random(DAYS) < 0.5
    columns = {"day": day, "seed": seed, "p": prob.clip(0, 1).ravel(), "y": up[day]}
    return {"data": pl.DataFrame(columns), "time": "day"}


def humble(random: Generator) -> dict[str, Any]:
    return agent(random, random.normal(0.5, 0.02, (SEEDS, DAYS)))


def split(random: Generator) -> dict[str, Any]:
    return agent(random, random.choice([0.05, 0.95], (SEEDS, DAYS)))


def copies(random: Generator) -> dict[str, Any]:
    return agent(random, np.tile(random.normal(0.5, 0.02, DAYS), (SEEDS, 1)))


def overconfident(by: float) -> Scenario:
    def scenario(random: Generator) -> dict[str, Any]:
        shared = random.choice([0.5 - by, 0.5 + by], DAYS)
        return agent(random, random.normal(shared, 0.01, (SEEDS, DAYS)))

    return scenario


def volatility(times: float, role: str) -> Scenario:
    """Returns have Student's t with 5 degrees of freedom."""

    def scenario(random: Generator) -> dict[str, Any]:
        given, returns = humble(random), times * random.standard_t(5, DAYS)
        reference = pl.DataFrame({"ret": random.standard_t(5, REFERENCE_DAYS)})
        table = given["data"].with_columns(ret=np.tile(returns, SEEDS))
        return given | {"data": table, role: "ret", "reference": reference}

    return scenario


SCENARIOS: dict[str, Scenario] = {
    "humble": humble,
    "seeds split 0.05 against 0.95": split,
    "copies of one run": copies,
    "agree on 0.2 or 0.8": overconfident(0.3),
    "agree on 0.4 or 0.6": overconfident(0.1),
    "doubled volatility, --regime": volatility(2, "regime"),
    "same volatility, --regime": volatility(1, "regime"),
    "doubled volatility, --features": volatility(2, "features"),
    "same volatility, --features": volatility(1, "features"),
}

if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        counts = Counter(
            howsure.audit(**scenario(np.random.default_rng([number, run]))).results[0].response
            for run in range(runs)
        )
        shares = (f"{response} {count / runs:.1%}" for response, count in counts.most_common())
        print(f"{name:32}{', '.join(shares)}", flush=True)
