"""How far the replicates of one model agree: the epistemic leg, and copies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from howsure.auditing.summaries import Sums, ratio, sum_by
from howsure.auditing.units import Units
from howsure.forecasts.base import Forecast
from howsure.maths.types import Floats, Ints

# Replicates then differ from their mean by 10 points, as a root mean square.
HIGH_DISAGREEMENT = 0.04


def count_replicates(units: Units, replicate: Ints, count: int) -> Floats:
    """(streams, replicates): the weight that each replicate has in each stream."""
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
    everyone = (weight > 0).sum(axis=1)[level.stream]
    for name, chosen in (("common", rows == everyone), ("shared", rows > 1)):
        used = level.spread(chosen.astype(np.float64))
        fingerprints = np.zeros(weight.shape, dtype=np.uint64)
        np.add.at(fingerprints, (units.stream, replicate), hashes * used.astype(np.uint64))
        summary[name] = Sums(
            cases=sum_by(level.stream, chosen.astype(np.float64), units.size),
            weight=units.totals(used),
            fingerprints=fingerprints,
        )
        if (confidence := forecast.confidence) is not None:
            summary[name]["variance"] = units.totals(deviation(confidence) ** 2 * used)
    return summary


@dataclass(frozen=True)
class Agreement:
    """One stream's replicates over the cases compared. `disagreement` is D, where it is defined."""

    replicates: int
    distinct: int
    cases: int
    disagreement: float | None

    @classmethod
    def of(cls, summary: Sums, weight: Floats, stream: int) -> Self | None:
        # The cases that all have; or, where a run is patchy or cut short, those that two have.
        enough = 2 * summary["common"]["cases"][stream] >= summary["shared"]["cases"][stream]
        summary = summary["common" if enough else "shared"]
        present, cases = weight[stream] > 0, int(summary["cases"][stream])
        if present.sum() < 2 or not cases:
            return None
        distinct = len(np.unique(summary["fingerprints"][stream, present]))
        disagreement = None
        if "variance" in summary:
            variance = summary["variance"][stream, 0] / summary["weight"][stream, 0]
            disagreement = 4 * float(variance) if distinct > 1 else 0.0
        return cls(int(present.sum()), distinct, cases, disagreement)


def replicate_variance(summary: Sums, weight: Floats) -> tuple[Floats, Floats]:
    """What the luck of the replicates adds to the variance of each stream's score, and its df."""
    share = ratio(weight, weight.sum(axis=1, keepdims=True))
    count = ratio(1, (share**2).sum(axis=1))  # a replicate with few rows counts for less
    squares = ((share * ratio(summary["score"], weight)) ** 2).sum(axis=1)
    return squares * ratio(count, np.where(count > 1 + 1e-9, count - 1, 0)), np.maximum(
        count - 1, 1
    )
