"""The sentences from which methods build their `meaning`. Nothing is decided by them.

A method's `meaning` tells the user what was wrong and what its repair changes. `Cases` holds rows
of forecasts and their outcomes: its `mean` is a weighted mean over them, `effective` their
effective sample size, and `center` each forecast's best guess. The *spread* is the stated standard
deviation.
"""

from collections.abc import Sequence

import numpy as np

from howsure.common.text import level_text, listed, percent
from howsure.data.cases import Cases
from howsure.data.schema import Feature
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.rates import interval_rate, quantile_rate

STAYS_AS_IT_IS = "The forecast stays as it is."
NO_FEATURE_MATTERED = "No feature told anything about the errors."
_MOST_FEATURES_NAMED = 4
_LEAST_SHARE_NAMED = 0.05


def figure(value: float, digits: int = 3) -> str:
    """A number with a few leading digits, and no exponent at everyday sizes."""
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:g}"


def probability_faults(stated: Floats, repaired: Floats) -> str:
    """A sentence on how an event's probabilities were wrong, with a low and a high example.

    The two are the 10% and 90% points of the rows that move by a tenth of the mean move or more.
    """
    moves = np.abs(repaired - stated)
    if moves.max() < 1e-6:
        return "The probabilities hardly change."
    moved_rows = np.flatnonzero(moves >= moves.mean() / 10)
    order = moved_rows[np.argsort(stated[moved_rows])]
    low, high = order[len(order) // 10], order[-1 - len(order) // 10]
    low_rises, high_rises = repaired[low] > stated[low], repaired[high] > stated[high]
    if abs(repaired[high] - repaired[low]) < (stated[high] - stated[low]) / 20:
        fault = "said next to nothing, and are now nearly constant"
    elif repaired[low] > repaired[high]:
        fault = "pointed the wrong way"
    elif low_rises == high_rises:
        fault = "were too low" if low_rises else "were too high"
    else:
        fault = "were too far apart" if low_rises else "were too close together"
    examples = [f"{percent(stated[row])} becomes {percent(repaired[row])}" for row in (low, high)]
    return f"The probabilities {fault}: {', and '.join(dict.fromkeys(examples))}."


def coverage_fault(cases: Cases, lower: Floats, upper: Floats, level: float) -> str:
    """A sentence on the shares of outcomes inside, below and above a stated interval."""
    tail = (1 - level) / 2
    # An outcome on a bound counts as inside. `observed` marks the rows in which a rate's event
    # happened: with such ties for -1, and without them for +1.
    inside = interval_rate(level, lower, upper, cases.outcome).observed(-1)
    below = quantile_rate(tail, lower, cases.outcome).observed(+1)
    above = quantile_rate(1 - tail, upper, cases.outcome).opposite().observed(+1)
    return (
        f"Its {level_text(level)} interval held {percent(cases.mean(inside))} of the outcomes, "
        f"with {percent(cases.mean(below))} below it and {percent(cases.mean(above))} above."
    )


def centre_and_spread_faults(cases: Cases, factor: float | None = None) -> str:
    """Sentences on the mean error, and on the stated spread against the errors' sd.

    The mean error is mentioned if it exceeds 2 standard errors and 0.1 standard deviations.
    `factor`, where a method has estimated it, is how many times larger the spread should be.
    """
    error = cases.outcome - cases.center
    bias = cases.mean(error)
    error_sd = np.sqrt(cases.mean(np.square(error - bias)))
    sentences = []
    if abs(bias) > error_sd * max(0.1, 2 / np.sqrt(cases.effective)):
        sentences.append(f"It ran {figure(abs(bias))} too {'low' if bias > 0 else 'high'}.")
    if cases.schema.can(Ability.SPREAD):
        stated_sd = np.sqrt(cases.mean(np.square(cases.forecast.as_numbers.spread)))
        needed_sd = stated_sd * factor if factor and stated_sd and error_sd else error_sd
        sentences.append(_spread_fault(stated_sd, needed_sd))
    else:
        sentences.append(f"Its errors have a standard deviation of {figure(error_sd)}.")
    return " ".join(sentences)


def _spread_fault(stated: float, needed: float) -> str:
    """A sentence on the stated standard deviation against the needed one; within 5% is right."""
    if not stated or not needed:
        return f"It stated a spread of {figure(stated)}, and its errors have {figure(needed)}."
    if 1 / 1.05 < needed / stated < 1.05:
        return "The spread was about the right size."
    times = max(needed / stated, stated / needed)
    return f"The spread was {figure(times, 2)} times too {'small' if needed > stated else 'large'}."


def leading_features(features: Sequence[Feature], shares: Floats, subject: str) -> str:
    """A sentence on the features that a repair's trees rely on most; empty if they use none.

    `shares` are of the fall in the loss from the trees' splits. `subject` begins the sentence.
    """
    least = min(_LEAST_SHARE_NAMED, shares.max())
    names = [
        f"{features[index].column!r} ({percent(shares[index], 0)})"
        for index in np.argsort(-shares, kind="stable")[:_MOST_FEATURES_NAMED]
        if shares[index] >= least > 0
    ]
    return f"{subject} most on {listed(names)}." if names else ""
