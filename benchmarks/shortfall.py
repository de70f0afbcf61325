"""How right a repaired value at risk and expected shortfall are on new days.

Run it as `python benchmarks/shortfall.py`. The forecasts are a normal's, with the true volatility.
"""

import numpy as np
import polars as pl
from scipy.stats import norm

import howsure

TAIL, DAYS, NEW_DAYS, FITS = 0.025, 2500, 100_000, 40
# Each one's degrees of freedom, and whether its volatility is a GARCH(1, 1).
RETURNS = {"Student-t(4)": (4, False), "GARCH, t(5)": (5, True), "GARCH, normal": (1e9, True)}


def returns(days: int, seed: int, df: float, garch: bool) -> pl.DataFrame:
    shocks = np.random.default_rng(seed).standard_t(df, days) * np.sqrt(1 - 2 / df)
    variance = np.ones(days)
    for day in range(1, days if garch else 0):
        variance[day] = 0.02 + (0.08 * shocks[day - 1] ** 2 + 0.9) * variance[day - 1]
    sd, z = np.sqrt(variance), norm.ppf(TAIL)
    stated = {"var": sd * z, "es": -sd * norm.pdf(z) / TAIL}
    return pl.DataFrame({"time": np.arange(days), "y": sd * shocks} | stated)


def breaches_and_ratio(table: pl.DataFrame) -> tuple[float, float]:
    """The share of breaches, and an audit's `shortfall_ratio`."""
    depth = ((table["var"] - table["y"]).clip(0) / (table["var"] - table["es"])).to_numpy()
    return float((depth > 0).mean()), float(depth.mean() / TAIL)


if __name__ == "__main__":
    print("| Returns | Breaches | After | `shortfall_ratio` | After |\n|---|---|---|---|---|")
    for name, shape in RETURNS.items():
        new, after = returns(NEW_DAYS, FITS, *shape), []
        for seed in range(FITS):
            repair = howsure.fit(returns(DAYS, seed, *shape), quantiles="var=0.025", shortfall="es")
            after.append(breaches_and_ratio(repair.apply(new, replace=True)))
        before, mean, sd = breaches_and_ratio(new), np.mean(after, 0), np.std(after, 0)
        print(
            f"| {name} | {before[0]:.1%} | {mean[0]:.1%} ± {100 * sd[0]:.1f} "
            f"| {before[1]:.2f} | {mean[1]:.2f} ± {sd[1]:.2f} |"
        )
