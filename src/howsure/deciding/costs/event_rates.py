"""The true rate of an event as a smooth, rising function of its stated probability.

A rule's thresholds lie where this curve crosses the rates at which two actions cost the same.
The threshold with the lowest observed cost would depend on the few rows next to it. A curve draws
on all the rows, so its crossing varies far less.

The curve is a mean of logistic regressions under Akaike weights: the stated probability itself,
and linear splines with more and more knots. The splines are in its log odds, where one segment is
Platt scaling; and in the normal scores of its ranks, which no distortion of the scale can mislead.
So the curve bends only as far as the rows show that it should.

`Pooled` holds the distinct probabilities in rising order, as `values`, each with the total
`weights` of its rows and that of its `events`. A *cell* is a run of neighbouring values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from howsure.maths.binary.pooling import Pooled
from howsure.maths.empirical import quantiles_of_sorted
from howsure.maths.regression.logistic import fit_logistic
from howsure.maths.types import Floats

_CELLS = 300  # more would keep more of the order of the rows, in a slower fit
_SEGMENTS = (1, 2, 4, 8, 16)  # of each spline
_FEWEST_IN_SEGMENT = 10  # rows of the rarer outcome; fewer would let a spline follow noise
_STEPS_OUTSIDE = 2.0 ** np.arange(-2, 4)  # in log odds: where the curve goes on past the rows


class _ScoreBins(NamedTuple):
    """Each cell's mean stated log odds, its count of rows, and its observed rate."""

    log_odds: Floats
    counts: Floats
    rate: Floats

    def log_likelihood(self, fitted_log_odds: Floats) -> float:
        """The binomial log likelihood of the cells' observed rates, under these log odds."""
        log_loss = np.logaddexp(0, fitted_log_odds) - self.rate * fitted_log_odds
        return -float(self.counts @ log_loss)


@dataclass(frozen=True, eq=False)
class EventRates:
    """The curve's points: `stated` and `true` log odds, both rising."""

    stated: Floats
    true: Floats

    @classmethod
    def fit(cls, pooled: Pooled, sample_size: float) -> Self:
        """Fit the curve: average the logistic fits, then make that rise by isotonic regression.

        It is extended a little past the observed probabilities, so that a threshold can lie there.
        `sample_size` is the number of independent rows that the weights are worth.
        """
        from scipy.optimize import isotonic_regression

        cells = _cells(pooled, sample_size)
        # Nothing lies past a probability of 0 or 1.
        below = cells.log_odds[0] - _STEPS_OUTSIDE[::-1] if pooled.values[0] > 0 else np.empty(0)
        above = cells.log_odds[-1] + _STEPS_OUTSIDE if pooled.values[-1] < 1 else np.empty(0)
        stated = np.concatenate([below, cells.log_odds, above])
        rate = expit(_averaged_fit(cells, stated, slice(len(below), len(stated) - len(above))))

        # Where the fit falls, this gives the threshold with the lowest cost under it. The points
        # past the rows have next to no weight, so they never move the others.
        weights = np.pad(cells.counts, (len(below), len(above))) + 1e-12
        rising = isotonic_regression(rate, weights=weights).x
        return cls(stated, logit(np.clip(rising, 1e-300, 1 - 1e-15)))

    def crossing(self, rate: float) -> float:
        """The lowest stated probability with this true rate: 0 if all have, infinite if none."""
        target = float(logit(rate))
        after = int(self.true.searchsorted(target))
        if after == 0:
            return 0.0
        if after == len(self.true):
            return np.inf
        ends = slice(after - 1, after + 1)
        return float(expit(np.interp(target, self.true[ends], self.stated[ends])))


def _cells(pooled: Pooled, sample_size: float) -> _ScoreBins:
    """Bin the probabilities into at most `_CELLS` cells, whose counts add up to `sample_size`.

    The cuts are at even shares of `_balanced` weight, so that cells are fine where a rare outcome
    is. Probabilities of 0 and 1 are put one unit of log odds past the nearest other.
    """
    log_odds = logit(pooled.values)
    # A forest states 0 and 1 for rows that are only a little surer than its next.
    finite = log_odds[np.isfinite(log_odds)]
    lowest, highest = (finite[0], finite[-1]) if len(finite) else (0.0, 0.0)
    log_odds = np.clip(log_odds, lowest - 1, highest + 1)

    balanced = _balanced(pooled.weights, pooled.events)
    middle_share = (np.cumsum(balanced) - balanced / 2) / balanced.sum()
    starts = np.flatnonzero(np.diff(np.floor(middle_share * _CELLS), prepend=-1))
    weights = np.add.reduceat(pooled.weights, starts)
    return _ScoreBins(
        log_odds=np.add.reduceat(pooled.weights * log_odds, starts) / weights,
        counts=weights * (sample_size / weights.sum()),
        rate=np.add.reduceat(pooled.events, starts) / weights,
    )


def _balanced(weights: Floats, events: Floats) -> Floats:
    """The weights, rescaled so that the events have as much in all as the other rows."""
    others = np.maximum(weights - events, 0)
    return np.asarray(events / (events.sum() or 1) + others / (others.sum() or 1))


def _averaged_fit(cells: _ScoreBins, stated: Floats, at_cells: slice) -> Floats:
    """The Akaike-weighted mean of the fits: the true log odds at each of the `stated` ones.

    Each fit has a weight in proportion to exp(log likelihood − its number of coefficients). The
    first is the stated log odds themselves. `at_cells` says which of `stated` are the cells' own.
    """
    fits, criteria = [stated], [cells.log_likelihood(cells.log_odds)]
    # The regression takes outcomes of 0 or 1, so a cell enters once for each that it holds.
    counts = cells.counts * np.array([1 - cells.rate, cells.rate])
    outcome, cell = np.nonzero(counts > 0)
    for basis in _bases(cells, stated, at_cells):
        inputs, prior_mean = basis[:, at_cells][:, cell], np.zeros(len(basis))
        coefficients = fit_logistic(
            inputs, outcome.astype(float), counts[outcome, cell], prior_mean
        )
        fits.append(coefficients @ basis)
        criteria.append(cells.log_likelihood(fits[-1][at_cells]) - len(basis))
    return np.asarray(np.average(fits, axis=0, weights=np.exp(np.array(criteria) - max(criteria))))


def _bases(cells: _ScoreBins, stated: Floats, at_cells: slice) -> Iterator[Floats]:
    """The design matrix of each linear spline, shaped (coefficients, stated).

    For each number of segments that the rarer outcome's count supports, one spline is in the
    standardised log odds, and one in the normal scores of their ranks. Knots lie at even quantiles
    of the `_balanced` weight.
    """
    constant = np.ones(len(stated))
    if len(cells.counts) == 1:
        yield constant[None]
        return
    center = np.average(cells.log_odds, weights=cells.counts)
    scale = np.sqrt(np.average((cells.log_odds - center) ** 2, weights=cells.counts))
    standardised = (stated - center) / (scale or 1)

    middle_ranks = (np.cumsum(cells.counts) - cells.counts / 2) / cells.counts.sum()
    cell_scores = ndtri(np.clip(middle_ranks, 1e-12, 1 - 1e-12))
    # Past the cells there are no ranks, so the scores go on as the standardised log odds do.
    excess = np.interp(stated, cells.log_odds, cell_scores - standardised[at_cells])
    normal_scores = standardised + excess

    events = cells.counts * cells.rate
    rarer_count = min(events.sum(), cells.counts.sum() - events.sum())
    balanced = _balanced(cells.counts, events)
    for segments in _SEGMENTS:
        if segments > 1 and segments * _FEWEST_IN_SEGMENT > rarer_count:
            break
        levels = [knot / segments for knot in range(1, segments)]
        for x in (standardised, normal_scores):
            knots = np.unique(quantiles_of_sorted(x[at_cells], balanced, levels))
            yield np.vstack([constant, x, np.maximum(x - knots[:, None], 0)])
