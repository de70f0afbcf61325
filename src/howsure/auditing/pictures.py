"""What there is to draw of a result. Each has a bounded size, however many rows there were.

A claim is a stated quantile or central interval. A `subject` names what a rate counts. A cell is a
bin of neighbouring probabilities, with their mean (`values`) and total `weights`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from howsure.forecasts.base import Claim
from howsure.maths.binary.isotonic import Steps, isotonic_steps
from howsure.maths.binary.pooling import Pooled
from howsure.maths.binary.ranking import ErrorCurve
from howsure.maths.types import Floats, Ints

_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Reliability:
    """The isotonic fit of the outcome on the probability, and the forecasts in 200 cells."""

    subject: str
    steps: Steps
    cells: Pooled
    effective_rows: float

    def band(self) -> tuple[Floats, Floats]:
        """At each cell, the range that holds 90% of the curves of a calibrated forecaster.

        Outcomes are drawn from the stated probabilities, for as many independent cases as the
        `effective_rows`, and the isotonic curve is fitted to each draw.

        Each of its `steps` has one `rate`, from its `first` probability to its `last`.
        """
        stated, weights = self.cells.values, self.cells.weights
        reached = np.round(np.cumsum(weights) / weights.sum() * max(self.effective_rows, 1))
        counts = np.diff(reached, prepend=0)
        random = np.random.default_rng(0)
        curves = np.empty((_DRAWS, len(stated)))
        for curve in curves:
            events = random.binomial(counts.astype(np.int64), stated).astype(np.float64)
            steps = isotonic_steps(Pooled(stated, counts, events))
            knots = np.column_stack([steps.first, steps.last]).ravel()
            curve[:] = np.interp(stated, knots, np.repeat(steps.rate, 2))
        low, high = np.quantile(curves, [0.05, 0.95], axis=0)
        return low, high


@dataclass(frozen=True)
class Observed:
    """How often a claim was met, with a 95% interval that respects the units of evidence.

    With ties, `share` is the value nearest the stated one that they allow. The steps between the
    lone quantiles' shares are the PIT histogram, or an ensemble's rank histogram.
    """

    claim: Claim
    share: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class SpreadAndError:
    """Rows binned by spread: root mean squares, and the error's 95% interval (NaN if none)."""

    spread: Floats
    error: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class RateOverTime:
    """Stated and observed rates of `subject` in each block of time.

    Times are microseconds since 1970 where `calendar` holds. `margin` is the 95% range of chance
    were the cases within a block independent, which they need not be.
    """

    subject: str
    calendar: bool
    start: Floats
    end: Floats
    stated: Floats
    observed: Floats
    margin: Floats


@dataclass(frozen=True, eq=False)
class AcrossRange:
    """The share of `subject` in each range of an `axis`, with its margin; `cuts` lie between."""

    subject: str
    axis: str
    stated: float
    cuts: tuple[str, ...]
    observed: Floats
    margin: Floats


@dataclass(frozen=True, eq=False)
class Breaches:
    """The rows and the breaches of one tail up to each time. `stated` is their stated share."""

    name: str
    stated: float
    calendar: bool
    times: Floats
    rows: Floats
    breaches: Floats


@dataclass(frozen=True, eq=False)
class ZoneHistory:
    """The rows and the breaches of one tail in the 250 days up to each time."""

    name: str
    stated: float
    calendar: bool
    times: Floats
    rows: Ints
    breaches: Ints


@dataclass(frozen=True, eq=False)
class Profile:
    """A few rows' bands and outcomes, each (rows, outputs), with each output's mean and sd."""

    outputs: tuple[str, ...]
    lower: Floats
    center: Floats
    upper: Floats
    outcome: Floats
    mean: Floats
    sd: Floats


@dataclass(frozen=True)
class Pictures:
    """Filled for ungrouped results, as far as the data supports each."""

    reliability: Reliability | None = None
    claims: tuple[Observed, ...] = ()
    spread: SpreadAndError | None = None
    ranges: tuple[AcrossRange, ...] = ()
    timeline: RateOverTime | None = None
    breaches: tuple[Breaches, ...] = ()
    zones: tuple[ZoneHistory, ...] = ()
    profile: Profile | None = None
    error: ErrorCurve | None = None

    @classmethod
    def combined(cls, several: Iterable["Pictures"]) -> Self:
        """Merge several checks' pictures. Tuples are joined; of a single one, the last is kept."""
        merged: dict[str, Any] = {}
        for pictures in several:
            for name, picture in vars(pictures).items():
                if isinstance(picture, tuple) and picture:
                    merged[name] = merged.get(name, ()) + picture
                elif picture:
                    merged[name] = picture
        return cls(**merged)
