"""A fast path for normalised split conformal prediction in many groups. Its results are the same.

It applies where a method's residual z = (outcome − centre) / unit needs no fit. The residuals are
computed once and sorted within each group. From those come each group's *thresholds* (the order
statistics of z, −z and |z|) and its *residual map* (the quantiles of z at evenly spaced normal
scores).

The *unit* is a row's scale of error. A `Part` is the fitted correction for one group, or with the
key None for all rows pooled. A `Training` is one forecaster's usable rows, and its `outputs` has
their `Cases` (forecasts and outcomes) for each quantity that is forecast. The column `by` gives the
groups. The *limits* are a floor and a ceiling that no outcome can pass.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.groups import runs
from howsure.maths.conformal import LEVEL_STEPS, Thresholds, kept_ranks
from howsure.maths.threads import map_chunks, map_threads
from howsure.maths.types import Floats, Ints
from howsure.repairs.conformal.bands import Band, ConformalThresholds
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.numbers.base import KNOT_BINS
from howsure.repairs.methods.numbers.location_scale import LocationScaleMethod
from howsure.repairs.model import OutputRepair, Part
from howsure.repairs.split import Training

_Spans = Mapping[Key | None, tuple[int, int]]  # where each group's residuals start and end


def suits(method: type[Method] | None, training: Training) -> TypeGuard[type[LocationScaleMethod]]:
    """Whether the fast path applies: to groups of one output, with no weights or limits.

    The method's centre and unit must not depend on its fit (`one_band`), and no unit may be tiny.
    """
    if method is None or not issubclass(method, LocationScaleMethod) or not method.one_band:
        return False
    if not training.cases.schema.roles.by or len(training.cases.outcomes) > 1:
        return False
    cases = training.outputs[0]
    center, unit = _center_and_unit(method, cases)
    # A tiny spread's residual is mostly rounding, which the other rows would be widened for.
    least_unit = max(1e-6 * max(center.max(), -center.min()), 1e-50)
    return unit.min() > least_unit and cases.weights is None and not cases.limits.finite


def parts(
    method: type[LocationScaleMethod], training: Training, fewest: int
) -> Iterator[tuple[Key | None, Part | None]]:
    """The pooled part, then each group's, or None where it has under `fewest` rows.

    Each is built from its sorted residuals alone. Its `step` is the fitted method.
    """
    cases, groups = training.outputs[0], training.cases.groups("by")
    (pooled_z, rounding), (order, edges) = _in_parallel(
        partial(_residuals, method, cases), partial(runs, groups.codes, len(groups.keys))
    )
    grouped_z = pooled_z.take(order, mode="clip")
    del order
    group_spans: _Spans = {
        key: (start, end)
        for key, (start, end) in zip(groups.keys, edges, strict=True)
        if end > start
    }

    def fit_parts(z: Floats, spans: _Spans) -> dict[Key | None, Part | None]:
        for start, end in spans.values():
            z[start:end].sort()
        all_knots, reaches = _residual_maps(z, *np.transpose(list(spans.values())))
        fitted: dict[Key | None, Part | None] = dict.fromkeys(spans)
        for key, knots, reach in zip(spans, all_knots, reaches.tolist(), strict=True):
            start, end = spans[key]
            if key is None or end - start >= fewest:
                step, bands = method(knots, reach), (_thresholds(z[start:end], rounding),)
                fitted[key] = Part(training.model, key, (OutputRepair(step, step, bands=bands),))
        return fitted

    # The many small sorts share one thread, or they would contend for the interpreter's lock.
    by_group, pooled = _in_parallel(
        partial(fit_parts, grouped_z, group_spans),
        partial(fit_parts, pooled_z, {None: (0, len(pooled_z))}),
    )
    yield from (pooled | by_group).items()


def _in_parallel(*jobs: Callable[[], Any]) -> list[Any]:
    return list(map_threads(lambda job: job(), jobs))


def _center_and_unit(method: type[LocationScaleMethod], cases: Cases) -> tuple[Floats, Floats]:
    """Each row's centre and unit. They depend on no fit, so any parameters will do."""
    return method(np.zeros(2), 1.0).locate(cases)


def _residuals(method: type[LocationScaleMethod], cases: Cases) -> tuple[Floats, float]:
    """Each row's z, and an allowance for rounding that is added to every threshold.

    The plain path raises each score until centre + score × unit reaches the outcome. The allowance
    is twice the most that it would raise any.
    """
    centers, units = _center_and_unit(method, cases)
    residuals = np.empty(len(cases))

    def fill(chunk: slice) -> float:
        center, unit, outcome = centers[chunk], units[chunk], cases.outcome[chunk]
        z = np.divide(outcome - center, unit, out=residuals[chunk])
        inexact = np.flatnonzero(center + z * unit != outcome)
        band = Band(center[inexact], center[inexact], unit[inexact])
        scores = band.scores(outcome[inexact], cases.limits)
        raised_by = np.maximum(scores["upper"] - z[inexact], scores["lower"] + z[inexact])
        return float(raised_by.max(initial=0))

    return residuals, 2 * max(map_chunks(fill, len(residuals), 8))


def _thresholds(sorted_z: Floats, rounding: float) -> ConformalThresholds:
    """The order statistics of |z|, z and −z, plus `rounding`. It overwrites `sorted_z`.

    Past 10,000 rows, a table keeps only the `kept_ranks`.
    """
    n = float(len(sorted_z))
    if n <= LEVEL_STEPS:
        both, upper, lower = np.abs(sorted_z), sorted_z, rounding - sorted_z[::-1]
        both.sort()
    else:
        kept = kept_ranks(n) - 1
        upper, lower = sorted_z[kept], rounding - sorted_z[::-1][kept]
        absolute = np.abs(sorted_z, out=sorted_z)
        absolute.sort()
        both = absolute[kept]
    upper += rounding
    both += rounding
    return ConformalThresholds(Thresholds(n, both), Thresholds(n, upper), Thresholds(n, lower))


def _residual_maps(z: Floats, starts: Ints, ends: Ints) -> tuple[Floats, Floats]:
    """For each sorted run of z: its quantiles at normal scores from −reach to reach, and the reach.

    The i-th smallest of n stands at the level i / (n + 1), and the reach is the normal score of the
    largest. This is `ResidualMap.fit` for all groups at once.
    """
    from scipy.special import ndtr, ndtri

    sizes, size_of_run = np.unique(ends - starts, return_inverse=True)
    reach = -ndtri(1 / (np.maximum(sizes, 2) + 1))
    ranks = ndtr(np.linspace(-reach, reach, KNOT_BINS + 2, axis=1)) * (sizes[:, None] + 1)
    position = np.clip(ranks - 1, 0, sizes[:, None] - 1)[size_of_run]
    index = position.astype(np.intp)
    below = z[starts[:, None] + index]
    above = z[np.minimum(starts[:, None] + index + 1, ends[:, None] - 1)]
    knots = below + (position - index) * (above - below)
    return np.maximum.accumulate(knots, axis=1), reach[size_of_run]
