"""A one-sided test of whether the held-out rows refute a repair's coverage.

A *repair* is a fitted correction of a forecast's stated uncertainty, and was fitted without those
rows. Its conformal *threshold* came from n calibration cases, so even a sound repair's true rate of
misses is random, with a beta distribution. The test allows for that, and for dependence among the
rows. The *tolerance* is the excess of misses that does not matter: a tenth of the stated rate.

A *case* is one event, which several rows may forecast. A *part* is the repair of one group, or of
all rows pooled. A *track* is one output of one forecaster, and *joint* intervals hold all of a
row's outputs at once. A `Training` is one forecaster's usable rows. Their *split ranks*, from 0 to
1, are their positions in time, or else in a shuffle of whole clusters.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.forecasts.base import Ability
from howsure.maths.conformal import exact_level
from howsure.maths.empirical import effective_count, fractional_ranks
from howsure.maths.types import Floats, Ints
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.model import Part, RepairModel, has_thresholds
from howsure.repairs.split import Training
from howsure.repairs.story import CoverageShortfall
from howsure.stats.rates import interval_rate

_ALPHA = 0.01  # shared among models and outputs; the groups share as much again
MISS_TOLERANCE = 1.1  # times the stated rate of misses: 89% will do for 90%
_BLOCKS = 12  # more would give a steadier variance, but miss longer dependence


class _Misses(NamedTuple):
    """1 for each held-out row that was not covered, 0 if it was, and NaN if that is not known."""

    output_name: str | None
    output: int | None  # its position, or None for all outputs at once
    missed: Floats

    def calibration_size(self, part: Part) -> float:
        if self.output is None:
            return part.joint[0].thresholds.both.n
        return part.outputs[self.output].calibration_size


def coverage_shortfalls(
    repaired: Repaired, test: Training, forecasters: int
) -> Iterator[CoverageShortfall]:
    """The held-out coverages that are too low: past the tolerance, and significant by Bonferroni.

    All rows are tested, and then each group with its own part. `repaired` is of the `test` rows.
    They are of one among so many `forecasters`, which share the risk of a false alarm.
    Both sample sizes are divided by the design effect, to allow for dependence.
    """
    fitted = repaired.fitted
    if not has_thresholds(fitted.schema):
        return
    row_weights = np.ones(len(test)) if test.cases.weights is None else test.cases.weights
    parts, all_misses = _rows_by_part(fitted, test), list(_misses(repaired, test.model))
    stated_rate = 1 - fitted.schema.level
    alpha = _ALPHA / (forecasters * len(all_misses))
    for misses in all_misses:
        for part, part_rows in parts:
            rows = part_rows[~np.isnan(misses.missed[part_rows])]
            if not len(rows):
                continue
            missed, weights = misses.missed[rows], row_weights[rows] / row_weights[rows].sum()
            miss_rate = float(weights @ missed)
            if miss_rate <= MISS_TOLERANCE * stated_rate:
                continue
            design_effect = _design_effect(missed, weights, test.ranks[rows])
            p_value = _beta_binomial_tail(
                miss_rate,
                test_size=effective_count(weights) / design_effect,
                calibration_size=misses.calibration_size(part) / design_effect,
                stated_rate=stated_rate,
            )
            tests = 1 if part.group is None else len(parts) - 1
            if p_value < alpha / tests:
                yield CoverageShortfall(test.model, misses.output_name, part.group, 1 - miss_rate)


def _rows_by_part(fitted: RepairModel, test: Training) -> list[tuple[Part, Ints]]:
    """The pooled part with all rows, and then each group's part with that group's rows."""
    rows_by_group, no_rows = test.cases.groups("by").rows(), np.empty(0, np.intp)
    parts = [(fitted.by_key[test.model, None], np.arange(len(test)))]
    for part in fitted.parts:
        if part.group is not None:
            parts.append((part, rows_by_group.get(part.group, no_rows)))
    return parts


def _misses(repaired: Repaired, model: str | None) -> Iterator[_Misses]:
    """The rows missed by the set of classes, by each output's interval, or by the joint ones."""
    schema, outcomes = repaired.fitted.schema, repaired.cases.outcomes
    level, tracks = exact_level(schema.level), schema.tracks_of(model)
    if not schema.can(Ability.NUMBER):
        sets = repaired.sets(level, "smallest", allow_empty=False)
        in_set = sets[np.arange(len(sets)), outcomes[0].astype(np.intp)]
        yield _Misses(None, 0, np.where(in_set, 0.0, 1.0))
        return
    side, missed = Request.of(repaired.fitted).side, []
    for track in tracks:
        lower, upper = repaired.bands(track, level, side, schema.joint).bounds()
        # Too low a coverage is in question, so an outcome on a bound counts as inside.
        covered = interval_rate(schema.level, lower, upper, outcomes[track]).observed(-1)
        known = ~np.isnan(lower) & ~np.isnan(outcomes[track])
        missed.append(np.where(known, 1 - covered, np.nan))
    if schema.joint:
        yield _Misses(ALL_OUTPUTS, None, np.fmax.reduce(missed))
        return
    for output, track in enumerate(tracks):
        yield _Misses(schema.tracks[track].output, output, missed[output])


def _design_effect(missed: Floats, weights: Floats, split_rank: Floats) -> float:
    """The variance of the rate of misses, over its binomial variance; at least 1.

    The weights sum to 1. The variance comes from successive differences (von Neumann) of the sums
    of G blocks: G / (G − 1) × Σ (difference)² / 2. So a drift, which is a fault, hardly adds to it.
    """
    rate = float(weights @ missed)
    _, block = np.unique(
        (fractional_ranks(split_rank) * _BLOCKS).astype(np.intp), return_inverse=True
    )
    sums = np.bincount(block, weights * (missed - rate))
    variance = np.square(np.diff(sums)).sum() / 2 * len(sums) / max(len(sums) - 1, 1)
    return float(max(variance * effective_count(weights) / max(rate * (1 - rate), 1e-12), 1.0))


def _beta_binomial_tail(
    miss_rate: float, test_size: float, calibration_size: float, stated_rate: float
) -> float:
    """The chance that a sound repair misses this share of the test rows, or more.

    With n calibration cases and a stated rate of misses a, its true coverage is distributed as
    Beta((n + 1)(1 − a), (n + 1) a). The binomial tail is averaged over that by the midpoint rule,
    on quantiles that are spaced geometrically, since the lowest coverages decide the result.
    """
    from scipy.special import betainc, betaincinv

    edges = np.append(0, np.geomspace(1e-7, 1, 100))
    shapes = (calibration_size + 1) * (1 - stated_rate), (calibration_size + 1) * stated_rate
    true_miss_rates = 1 - betaincinv(*shapes, (edges[:-1] + edges[1:]) / 2)
    misses, hits = miss_rate * test_size, (1 - miss_rate) * test_size
    return float(np.diff(edges) @ betainc(misses, hits + 1, true_miss_rates))
