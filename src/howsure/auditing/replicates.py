"""How far the replicates of one model agree: the epistemic leg, and copies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from howsure.forecasts.base import Forecast
from howsure.maths.types import Floats, Ints
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.units import Units

# Replicates then differ from their mean by 10 points, as a root mean square.
HIGH_DISAGREEMENT = 0.04


def count_replicates(units: Units, replicate: Ints, count: int) -> Floats:
    """(strata, replicates): the weight that each replicate has in each stratum."""
    return units.totals(None, replicate, count)


def summarise_replicates(
    forecast: Forecast,
    score: Floats,
    units: Units,
    replicate: Ints,
    cases: pl.DataFrame,
    weight: Floats,
) -> Sums:
    """`cases` holds each row's case keys; `weight` is from `count_replicates`, over all batches."""
    level, count = units.levels["case"], weight.shape[1]
    rows = level.sums(np.ones(len(score)))

    def deviation(values: Floats) -> Floats:
        return values - level.spread(level.sums(values) / rows)

    stated = np.column_stack(list(forecast.arrays.values())) + 0.0
    hashes = cases.hstack(pl.DataFrame(stated, orient="row")).hash_rows().to_numpy()
    summary = Sums(score=units.totals(deviation(score), replicate, count))
    everyone = (weight > 0).sum(axis=1)[level.stratum]
    for name, chosen in (("common", rows == everyone), ("shared", rows > 1)):
        used = level.spread(chosen.astype(np.float64))
        fingerprints = np.zeros(weight.shape, dtype=np.uint64)
        np.add.at(fingerprints, (units.stratum, replicate), hashes * used.astype(np.uint64))
        summary[name] = Sums(
            cases=sum_by(level.stratum, chosen.astype(np.float64), units.size),
            weight=units.totals(used),
            fingerprints=fingerprints,
        )
        if (confidence := forecast.confidence) is not None:
            summary[name]["variance"] = units.totals(deviation(confidence) ** 2 * used)
    return summary


@dataclass(frozen=True)
class Agreement:
    """One stratum's replicates over the cases compared. `disagreement` is D, where it is defined."""

    replicates: int
    distinct: int
    cases: int
    disagreement: float | None

    @classmethod
    def of(cls, summary: Sums, weight: Floats, stratum: int) -> Self | None:
        # The cases that all have; or, where a run is patchy or cut short, those that two have.
        enough = 2 * summary["common"]["cases"][stratum] >= summary["shared"]["cases"][stratum]
        summary = summary["common" if enough else "shared"]
        present, cases = weight[stratum] > 0, int(summary["cases"][stratum])
        if present.sum() < 2 or not cases:
            return None
        distinct = len(np.unique(summary["fingerprints"][stratum, present]))
        disagreement = None
        if "variance" in summary:
            variance = summary["variance"][stratum, 0] / summary["weight"][stratum, 0]
            disagreement = 4 * float(variance) if distinct > 1 else 0.0
        return cls(int(present.sum()), distinct, cases, disagreement)


def replicate_variance(summary: Sums, weight: Floats) -> tuple[Floats, Floats]:
    """What the luck of the replicates adds to the variance of each stratum's score, and its df."""
    share = ratio(weight, weight.sum(axis=1, keepdims=True))
    count = ratio(1, (share**2).sum(axis=1))  # a replicate with few rows counts for less
    squares = ((share * ratio(summary["score"], weight)) ** 2).sum(axis=1)
    return squares * ratio(count, np.where(count > 1 + 1e-9, count - 1, 0)), np.maximum(
        count - 1, 1
    )
