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

    # Streams are compared over the cases that all of them have.
    complete = rows == (weight > 0).sum(axis=1)[level.stream]
    in_common = level.spread(complete * 1.0)
    stated = np.column_stack(list(forecast.arrays.values())) + 0.0
    hashes = cases.hstack(pl.DataFrame(stated, orient="row")).hash_rows().to_numpy()
    fingerprints = np.zeros(weight.shape, dtype=np.uint64)
    np.add.at(fingerprints, (units.stream, replicate), hashes * in_common.astype(np.uint64))
    summary = Sums(
        cases=sum_by(level.stream, complete * 1.0, units.size),
        weight=units.totals(in_common),
        fingerprints=fingerprints,
        score=units.totals(deviation(score), replicate, count),
    )
    if (confidence := forecast.confidence) is not None:
        summary["variance"] = units.totals(deviation(confidence) ** 2 * in_common)
    return summary


@dataclass(frozen=True)
class Agreement:
    """One stream's replicates over their common cases. `disagreement` is D, where it is defined."""

    replicates: int
    distinct: int
    cases: int
    disagreement: float | None

    @classmethod
    def of(cls, summary: Sums, weight: Floats, stream: int) -> Self | None:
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
    count = (weight > 0).sum(axis=1)
    squares = (ratio(summary["score"], weight) ** 2).sum(axis=1)
    return ratio(squares, count * (count - 1)), np.maximum(count - 1.0, 1.0)
