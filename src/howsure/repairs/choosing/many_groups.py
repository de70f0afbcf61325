"""A tuned path for a mean and a spread in many groups: the same parts, with no work per group
but its sorts. The tests hold it to the plain path.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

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


def suits(method: type[Method] | None, training: Training) -> bool:
    if method is None or not issubclass(method, LocationScaleMethod) or not method.one_band:
        return False
    if not training.cases.schema.roles.by or len(training.cases.outcomes) > 1:
        return False
    cases = training.outputs[0]
    # A tiny spread's residual is mostly rounding, which the other rows would be widened for.
    center, _, unit = _band(method, cases)
    ordinary = unit.min() > max(1e-6 * max(center.max(), -center.min()), 1e-50)
    return ordinary and cases.weights is None and not cases.limits.finite


def parts(method: Any, training: Training, fewest: int) -> Iterator[tuple[Key | None, Part | None]]:
    """The pooled part, then each group's, or None where it has under `fewest` rows."""
    cases, groups = training.outputs[0], training.cases.groups("by")
    (pooled, nudge), (order, edges) = map_threads(
        lambda job: job(),  # type: ignore[operator]
        [partial(_residuals, method, cases), partial(runs, groups.codes, len(groups.keys))],
    )
    z = pooled.take(order, mode="clip")
    del order
    spans = {key: span for key, span in zip(groups.keys, edges, strict=True) if span[1] > span[0]}

    def fitted(z: Floats, spans: Mapping[Any, tuple[int, int]]) -> dict[Any, Part | None]:
        for start, end in spans.values():
            z[start:end].sort()
        knots, reaches = _residual_maps(z, *np.transpose(list(spans.values())))
        found: dict[Any, Part | None] = dict.fromkeys(spans)
        for (key, (start, end)), own, reach in zip(
            spans.items(), knots, reaches.tolist(), strict=True
        ):
            if key is None or end - start >= fewest:
                step, bands = method(own, reach), (_thresholds(z[start:end], nudge),)
                found[key] = Part(training.model, key, (OutputRepair(step, step, bands=bands),))
        return found

    # The many small sorts share one thread, or they would fight over the interpreter's lock.
    jobs: list[Any] = [(z, spans), (pooled, {None: (0, len(z))})]
    own, whole = map_threads(lambda job: fitted(*job), jobs)
    yield from (whole | own).items()


def _residuals(method: Any, cases: Cases) -> tuple[Floats, float]:
    """Each row's, and the most that any score is raised for rounding, which all then share."""
    band, z = _band(method, cases), np.empty(len(cases))

    def fill(chunk: slice) -> float:
        center, unit, outcome = band.lower[chunk], band.unit[chunk], cases.outcome[chunk]
        own = np.divide(outcome - center, unit, out=z[chunk])
        rows = np.flatnonzero(center + own * unit != outcome)
        scores = Band(center[rows], center[rows], unit[rows]).scores(outcome[rows], cases.limits)
        raised = np.maximum(scores["upper"] - own[rows], scores["lower"] + own[rows])
        return float(raised.max(initial=0))

    return z, 2 * max(map_chunks(fill, len(z), 8))


def _thresholds(z: Floats, nudge: float) -> ConformalThresholds:
    """From sorted residuals, whose array it takes over."""
    n = float(len(z))
    if n <= LEVEL_STEPS:
        both, lower = np.abs(z), nudge - z[::-1]
        both.sort()
        upper = z
    else:
        kept = kept_ranks(n) - 1
        upper, lower = z[kept], nudge - z[::-1][kept]
        np.abs(z, out=z).sort()
        both = z[kept]
    upper += nudge
    both += nudge
    return ConformalThresholds(Thresholds(n, both), Thresholds(n, upper), Thresholds(n, lower))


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
