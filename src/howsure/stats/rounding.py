"""The step to which outcomes were recorded, however the rows are batched."""

import numpy as np

from howsure.maths.types import Bools, Floats
from howsure.stats.summary import Sums

_STEPS = np.array([1, 0.5, 0.25, 0.2, 0.1, 0.05, 0.01, 0.001, 0.0001])
_FEWEST_STEPS = 3  # outcomes that span fewer are labels, not readings
_NEGLIGIBLE = 0.02  # of the mean spread


def summarise_rounding(outcome: Floats, spread: Floats) -> Sums:
    # A glance at a few values rules out most steps.
    possible = np.asarray(_fit(outcome[:64, None], _STEPS).all(axis=0))
    misfits = [
        not (maybe and _fit(outcome, step).all())
        for maybe, step in zip(possible, _STEPS, strict=True)
    ]
    return Sums(
        misfits=np.array(misfits, dtype=np.intp),
        ends=[outcome.min(), outcome.max()] if len(outcome) else [],
        spread=float(spread.sum()),
        rows=len(outcome),
    )


def recorded_step(summary: Sums, least: float = _NEGLIGIBLE) -> float:
    """The coarsest step that all outcomes lie on; 0 if under the `least` share of a spread."""
    step = float(_STEPS[summary["misfits"] == 0].max(initial=0))
    matters = step * summary["rows"] > least * summary["spread"]
    return (
        step
        if matters and summary["rows"] and np.ptp(summary["ends"]) > (_FEWEST_STEPS - 0.5) * step
        else 0.0
    )


def _fit(values: Floats, step: Floats | float) -> Bools:
    steps = values / step
    slack = np.minimum(np.abs(steps) * 2e-7, 0.01)  # what float32 can move a value by
    return np.asarray(np.abs(steps - np.rint(steps)) <= slack)
