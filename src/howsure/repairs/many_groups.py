"""A tuned path for a mean and a spread in many groups: the same parts, with no work per group
but its sorts. The tests hold it to the plain path.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from howsure.data.cases import Cases
from howsure.data.groups import runs
from howsure.maths.conformal import LEVEL_STEPS, Thresholds, kept_ranks
from howsure.maths.threads import map_chunks, map_threads
from howsure.maths.types import Floats, Ints
from howsure.repairs.conformal import Band, ConformalThresholds
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.location_scale import LocationScaleMethod
from howsure.repairs.methods.numbers import KNOT_BINS
from howsure.repairs.model import OutputRepair, Part
from howsure.repairs.split import Training
from howsure.text import Key


def suits(method: type[Method] | None, training: Training) -> bool:
    if method is None or not issubclass(method, LocationScaleMethod) or not method.one_band:
        return False
    if not training.cases.schema.roles.by or len(training.cases.outcomes) > 1:
        return False
    cases = training.outputs[0]
    # A zero spread has no residual, and a tiny one's could overflow.
    ordinary = _band(method, cases).unit.min() > 1e-50
    return ordinary and cases.weights is None and not cases.limits.finite


def parts(method: Any, training: Training, fewest: int) -> Iterator[tuple[Key | None, Part | None]]:
    """The pooled part, then each group's, or None where it has under `fewest` rows."""
    cases, groups = training.outputs[0], training.cases.groups("by")
    band = _band(method, cases)
    rows = len(cases)
    # Each side has all rows pooled, then the groups in turn.
    both, upper, lower = sides = [np.empty(2 * rows) for _ in range(3)]

    def score(chunk: slice) -> None:
        own = Band(*(array[chunk] for array in band))
        found = own.scores(cases.outcome[chunk], cases.limits)
        both[chunk], upper[chunk], lower[chunk] = found["both"], found["upper"], found["lower"]

    map_chunks(score, rows, 4)
    order, edges = runs(groups.codes, len(groups.keys))

    def sort(side: Floats) -> None:
        side[:rows].take(order, out=side[rows:], mode="clip")
        side[:rows].sort()

    map_threads(sort, [upper, lower])
    np.maximum(upper[rows:], lower[rows:], out=both[rows:])

    def sort_groups() -> None:
        for side in sides:
            for start, end in edges:
                side[rows + start : rows + end].sort()

    # The many small sorts share one thread, or they would fight over the interpreter's lock.
    map_threads(lambda job: job(), [sort_groups, both[:rows].sort])
    spans = {None: (0, len(cases))} | {
        key: (len(cases) + start, len(cases) + end)
        for key, (start, end) in zip(groups.keys, edges, strict=True)
        if end > start
    }
    knots, reaches = _residual_maps(upper, *np.transpose(list(spans.values())))
    for (key, (start, end)), own, reach in zip(spans.items(), knots, reaches.tolist(), strict=True):
        if key is not None and end - start < fewest:
            yield key, None
            continue
        step, n = method(own, reach), float(end - start)
        kept = slice(start, end) if n <= LEVEL_STEPS else kept_ranks(n) + (start - 1)
        thresholds = ConformalThresholds(
            *(Thresholds(n, side[kept]) for side in (both, upper, lower))
        )
        yield key, Part(training.model, key, (OutputRepair(step, step, bands=(thresholds,)),))


def _band(method: Any, cases: Cases) -> Band:
    center, unit = method(np.zeros(2), 1.0).locate(cases)
    return Band(center, center, unit)


def _residual_maps(z: Floats, starts: Ints, ends: Ints) -> tuple[Floats, Floats]:
    """`ResidualMap.fit`'s knots and reach, for each of the sorted runs of z at once."""
    from scipy.special import ndtr, ndtri

    sizes, own = np.unique(ends - starts, return_inverse=True)
    reach = -ndtri(1 / (np.maximum(sizes, 2) + 1))
    wanted = ndtr(np.linspace(-reach, reach, KNOT_BINS + 2, axis=1)) * (sizes[:, None] + 1)
    position = np.clip(wanted - 1, 0, sizes[:, None] - 1)[own]
    whole = position.astype(np.intp)
    below = z[starts[:, None] + whole]
    above = z[np.minimum(starts[:, None] + whole + 1, ends[:, None] - 1)]
    return np.maximum.accumulate(below + (position - whole) * (above - below), axis=1), reach[own]
