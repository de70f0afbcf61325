"""How well forecasts rank the rows: the areas under the ROC and the risk-coverage curves.

`Pooled` holds distinct scores in rising order, as `values`, each with the total `weights` of its
rows and that of its `events`. In an argument named `errors`, the score is a confidence and the
events are the wrong predictions.
"""

from dataclasses import dataclass

import numpy as np

from howsure.maths.binary.pooling import Pooled, coarsened
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats

_DRAWN_POINTS = 400  # more would draw a finer curve, on a heavier page


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """A risk-coverage curve: the error rate among the most confident `share` of the rows."""

    share: Floats
    error: Floats


def auroc(pooled: Pooled, cells: Pooled) -> tuple[float, float] | None:
    """The area under the ROC curve, and n × its variance. None unless both outcomes occur.

    The area is the chance that an event scores higher than a non-event, with ties as a half. The
    variance is DeLong's. An event's *placement* is the share of non-events that it outranks, and a
    non-event's is the share of events that outrank it. For the base rate p,

        n × variance = Var(events' placements) / p + Var(non-events' placements) / (1 − p).

    `cells` is `pooled` with neighbouring scores merged, for speed. Only the variance rests on it.
    """
    non_events = np.maximum(cells.weights - cells.events, 0)
    event_total, non_event_total = float(cells.events.sum()), float(non_events.sum())
    if min(event_total, non_event_total) <= 1e-12 * (event_total + non_event_total):
        return None
    event_share, non_event_share = cells.events / event_total, non_events / non_event_total
    event_placement = np.cumsum(non_event_share) - non_event_share / 2
    non_event_placement = 1 - np.cumsum(event_share) + event_share / 2
    if cells is pooled:
        area = float(event_share @ event_placement)
    else:
        area = _roc_area_in_chunks(pooled, event_total, non_event_total)

    base_rate = event_total / (event_total + non_event_total)
    event_variance = event_share @ (event_placement - area) ** 2
    non_event_variance = non_event_share @ (non_event_placement - area) ** 2
    variance = event_variance / base_rate + non_event_variance / (1 - base_rate)
    return min(max(area, 0.0), 1.0), float(variance)


def _roc_area_in_chunks(pooled: Pooled, event_total: float, non_event_total: float) -> float:
    """The share of (event, non-event) pairs in which the event scores higher, ties as a half."""

    def summarise(chunk: slice) -> tuple[float, float, float]:
        """The share of pairs won within a chunk, and its shares of events and of non-events."""
        events = pooled.events[chunk] / event_total
        non_events = (pooled.weights[chunk] - pooled.events[chunk]) / non_event_total
        at_or_below = np.cumsum(non_events)
        tied = np.einsum("i,i->", events, non_events)
        return np.einsum("i,i->", events, at_or_below) - tied / 2, events.sum(), at_or_below[-1]

    area = non_events_in_lower_chunks = 0.0
    for won_within, events, non_events in map_chunks(summarise, len(pooled.values)):
        area = area + won_within + events * non_events_in_lower_chunks
        non_events_in_lower_chunks += non_events
    return float(area)


def likelier_side_prob(prob: Floats) -> Floats:
    """max(p, 1 − p). It is rounded, or else 1 − 0.07 would fall short of 0.93."""
    return np.asarray(np.maximum(prob, np.round(1 - prob, 15)))


def errors_by_confidence(pooled: Pooled, either_side: bool) -> Pooled:
    """From pooled probabilities p of an event, the wrong predictions at each confidence.

    The prediction is that the event happens, with confidence p. With `either_side`, it is the
    likelier of "happens" and "does not", with confidence max(p, 1 − p).
    """
    prob, non_events = pooled.values, pooled.weights - pooled.events
    if not either_side:
        return Pooled(prob, pooled.weights, non_events)
    confidence, position = np.unique(likelier_side_prob(prob), return_inverse=True)
    wrong = np.where(prob >= 0.5, non_events, pooled.events)
    return Pooled(
        values=confidence,
        weights=np.bincount(position, pooled.weights).astype(float),
        events=np.bincount(position, wrong).astype(float),
    )


def error_curve(errors: Pooled) -> ErrorCurve:
    """The error rate against the share of rows taken, surest first, coarsened for drawing."""
    cells = coarsened(errors, _DRAWN_POINTS)
    covered = np.cumsum(cells.weights[::-1])
    return ErrorCurve(share=covered / covered[-1], error=np.cumsum(cells.events[::-1]) / covered)


def aurc(errors: Pooled) -> tuple[float, float]:
    """The area under the risk-coverage curve, and n × its variance. Ties come in random order.

    Take the rows from the most confident down, and let u be the share taken when a row is reached.
    An error at u counts in the error rate at every later coverage, so it adds ∫ᵤ¹ dc/c = −log u:

        area = E[wrong × −log u].

    The variance is that of a row's influence. Besides its own term, a row raises the u of every
    less confident error, which lowers the area by E[wrong / u, over those rows].
    """
    total_weight = errors.weights.sum()
    row_share = errors.weights[::-1] / total_weight
    error_share = errors.events[::-1] / total_weight
    u_end = np.cumsum(row_share)
    u_start = np.append(0, u_end[:-1])
    cost = 1 - np.log(u_end)  # with the next line, the mean of −log u from u_start to u_end
    cost[1:] -= u_start[1:] / row_share[1:] * np.log1p(row_share[1:] / u_start[1:])
    area = error_share @ cost

    errors_over_u = error_share / (u_end - row_share / 2)
    lowering = np.cumsum(errors_over_u[::-1])[::-1] - errors_over_u / 2
    mean_influence = area - row_share @ lowering
    mean_square = error_share @ (cost - lowering) ** 2 + (row_share - error_share) @ lowering**2
    return min(max(float(area), 0.0), 1.0), max(float(mean_square - mean_influence**2), 0.0)
