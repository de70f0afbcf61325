"""The Brier score, its split, and three separate indices of uncertainty, called its *legs*.

These functions check a user's arrays. The formulas are in `howsure.maths`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from howsure.errors import InputError
from howsure.maths.binary.isotonic import BrierSplit, split_brier, split_brier_of_rows
from howsure.maths.binary.pooling import pool_binary
from howsure.maths.legs import aleatoric_leg, distributional_leg, epistemic_leg
from howsure.maths.threads import map_chunks
from howsure.maths.types import Floats
from howsure.validation import arrays

Streams = ArrayLike | Iterable[ArrayLike] | Mapping[Any, ArrayLike]


@dataclass(frozen=True)
class UncertaintySplit:
    """Three separate readings on [0, 1]. They are not probabilities, and are never summed.

    - `aleatoric` is high where outcomes are noisy: more evidence will not help.
    - `epistemic` is high where streams disagree or are short: gather more. It is a lower bound.
    - `distributional` is high where the reference cannot vouch for this case.

    >>> dict(UncertaintySplit(aleatoric=1.0, epistemic=0.2, distributional=0.0))
    {'aleatoric': 1.0, 'epistemic': 0.2, 'distributional': 0.0}
    """

    aleatoric: float
    epistemic: float
    distributional: float

    def to_dict(self) -> dict[str, float]:
        return asdict(self)

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return iter(self.to_dict().items())


def brier_score(confidences: ArrayLike, outcomes: ArrayLike) -> float:
    """The mean of (confidence − outcome)². 0 is perfect; always saying 0.5 scores 0.25.

    The outcome is whatever the confidence is about. Prefer the event itself to "the call was
    right", under which two forecasters that are 90% sure of opposite calls look agreed.
    The score mixes calibration with skill: `decompose_brier` tells them apart.

    Unequal lengths, no rows, a missing value, a confidence outside [0, 1] or an outcome other
    than 0 and 1 raise `InputError`.

    >>> round(brier_score([0.9, 0.7], [True, True]), 6)
    0.05
    """
    arrays.same_index(confidences=confidences, outcomes=outcomes)
    prob = arrays.column(arrays.as_numbers(confidences, "confidences"), "confidences")
    outcome = arrays.outcome_column(outcomes, "outcomes")
    arrays.same_rows(confidences=prob, outcomes=outcome)

    def squared_error(chunk: slice) -> float:
        # Checking a chunk while it is in cache saves reading the arrays from memory again.
        if not (arrays.are_probabilities(prob[chunk]) and arrays.are_binary(outcome[chunk])):
            return math.nan
        error = np.subtract(prob[chunk], outcome[chunk], dtype=np.float64)
        return float(np.einsum("i,i->", error, error))

    total = math.fsum(map_chunks(squared_error, len(prob)))
    if math.isnan(total):
        arrays.require_probabilities(prob, "confidences")
        arrays.require_binary(outcome, "outcomes")
    return total / len(prob)


def decompose_brier(
    prob: ArrayLike, outcome: ArrayLike, weights: ArrayLike | None = None
) -> BrierSplit:
    """Split the Brier score: score = miscalibration − discrimination + uncertainty.

    This is the CORP split of Dimitriadis, Gneiting and Jordan (2021). With r the isotonic
    regression of the outcomes on the forecasts, ties pooled, and b the base rate:
    miscalibration = Brier(prob) − Brier(r), discrimination = Brier(b) − Brier(r), and
    uncertainty = Brier(b) = b(1 − b).

    r is fitted to the same rows, so on few rows even a calibrated forecaster shows some
    miscalibration. An audit says whether it is more than chance.

    >>> decompose_brier([0.5, 0.5, 0.5, 0.5], [0, 0, 1, 1])
    BrierSplit(score=0.25, miscalibration=0.0, discrimination=0.0, uncertainty=0.25)
    """
    arrays.same_index(prob=prob, outcome=outcome, weights=weights)
    stated = arrays.probability_column(prob, "prob")
    happened = arrays.require_binary(arrays.outcome_column(outcome, "outcome"), "outcome")
    arrays.same_rows(prob=stated, outcome=happened)
    if weights is None:
        return split_brier_of_rows(stated, happened)
    row_weights = arrays.weight_column(weights, "weights")
    arrays.same_rows(prob=stated, weights=row_weights)
    return split_brier(pool_binary(stated, happened, row_weights / row_weights.max()))


def aleatoric_uncertainty(outcomes: ArrayLike) -> float:
    """4p(1 − p) for the base rate p of binary outcomes: 1 for a fair coin, 0 for no outcomes.

    It is four times Murphy's uncertainty term. It sees no forecast, so it reads 1 for any
    50/50 series, even one that somebody predicts perfectly.

    >>> aleatoric_uncertainty([1, 0, 0, 0])
    0.75
    """
    outcome = arrays.require_binary(arrays.outcome_column(outcomes, "outcomes"), "outcomes")
    return aleatoric_leg(np.count_nonzero(outcome) / len(outcome)) if len(outcome) else 0.0


def epistemic_uncertainty(signals: Streams) -> float:
    """1 − (1 − D)(1 − T) for streams of confidences about the same decisions. No streams: 1.

    Streams are compared over the n decisions that the shortest has. The disagreement D is
    4 × the mean over decisions of the population variance across streams, and the thinness T
    is 1/(1 + n). A list or an array has one stream a row; a data frame has one a column.

    This is a lower bound. Streams that are unanimous and wrong read low, and so do correlated
    ones, such as one strategy re-run with other seeds. Only a high reading is informative, and
    the reading of a single stream means "unknown".

    >>> round(epistemic_uncertainty([[0.9, 0.9, 0.9], [0.1, 0.1, 0.1]]), 6)
    0.73
    >>> epistemic_uncertainty([[0.9, 0.9, 0.9], [0.9, 0.9, 0.9]])
    0.25
    """
    named = _named_streams(signals)
    streams = [arrays.probability_column(stream, name) for name, stream in named]
    decisions = min((len(stream) for stream in streams), default=0)
    if not decisions:
        return epistemic_leg(0.0, 0)
    pandas_streams = {name: stream for name, stream in named if hasattr(stream, "iloc")}
    arrays.same_index(**{name: stream.iloc[:decisions] for name, stream in pandas_streams.items()})
    common = np.stack([stream[:decisions] for stream in streams])
    disagreement = 4 * float(common.var(axis=0).mean())
    return epistemic_leg(disagreement, decisions)


def distributional_uncertainty(case: ArrayLike, reference: ArrayLike) -> float:
    """d/(1 + d), for d = max(|m_case − m_ref|, |s_case − s_ref|) / s_ref.

    m is the mean and s the sample standard deviation. With fewer than 2 points on either side
    the result is 0. Against a constant reference it is 0 for that same constant, and else 1.

    It has no threshold and misses a change in the tails, so a low reading never means "safe".

    >>> distributional_uncertainty([2, 3, 4], [-1, 0, 1])
    0.75
    >>> distributional_uncertainty([0.1] * 3, [0.1] * 10)
    0.0
    """
    series = arrays.finite_column(case, "case"), arrays.finite_column(reference, "reference")
    if min(map(len, series)) < 2:
        return 0.0
    # A power of two rescales exactly, and keeps squares from overflowing or vanishing.
    _, exponent = math.frexp(max(np.abs(values).max() for values in series))
    case_values, reference_values = (np.ldexp(values, -exponent) for values in series)
    return distributional_leg(*_mean_and_sd(case_values), *_mean_and_sd(reference_values))


def decompose_uncertainty(
    outcomes: ArrayLike, signals: Streams, case_returns: ArrayLike, reference_returns: ArrayLike
) -> UncertaintySplit:
    """The three legs at once, each as its own function defines it. Any argument may be empty.

    That is `aleatoric_uncertainty(outcomes)`, `epistemic_uncertainty(signals)` and
    `distributional_uncertainty(case_returns, reference_returns)`. The split follows SharpeBench,
    after Lin, Wang, Fu and Fan (2025); the estimators are not the paper's. A leg without data
    reads 0 (the epistemic one, 1), which is no evidence that all is well.

    >>> decompose_uncertainty([1, 0], [[0.5, 0.5, 0.5]], [2, 3, 4], [-1, 0, 1])
    UncertaintySplit(aleatoric=1.0, epistemic=0.25, distributional=0.75)
    """
    return UncertaintySplit(
        aleatoric_uncertainty(outcomes),
        epistemic_uncertainty(signals),
        distributional_uncertainty(case_returns, reference_returns),
    )


def _named_streams(signals: Any) -> list[tuple[str, Any]]:
    """Each stream with a name for errors: a frame's columns, a dict's values or a list's items."""
    if hasattr(signals, "columns"):
        table = arrays.as_floats(signals, "signals")
        labelled = list(zip(signals.columns, table.T, strict=True))
    elif isinstance(signals, Mapping):
        labelled = list(signals.items())
    else:
        labelled = list(enumerate(signals if np.iterable(signals) else [signals]))
    if not all(np.iterable(stream) for _, stream in labelled):
        raise InputError(
            "signals must be a list of streams, each a list of confidences. "
            "For a single stream, pass [stream]."
        )
    return [(f"signals[{label!r}]", stream) for label, stream in labelled]


def _mean_and_sd(values: Floats) -> tuple[float, float]:
    """The mean and the sample standard deviation, which is exactly 0 for a constant series."""
    if values.min() == values.max():  # rounding would give it some spread
        return float(values[0]), 0.0
    return float(values.mean()), float(values.std(ddof=1))
