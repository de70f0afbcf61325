"""The distribution of standardised residuals, censored or not, and their dependence."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.maths.conformal import effective_count
from howsure.maths.types import Bools, Floats, Ints

MAX_DEPENDENCE_ROWS = 5_000

_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class ResidualMap:
    """A monotone map between residuals z and standard normal scores.

    `knots` are the residuals at evenly spaced normal scores from −`reach` to `reach`. The map
    is linear between them and past them. `scale` is the residuals' root mean square.
    """

    scale: float
    knots: Floats
    reach: float

    @classmethod
    def fit(cls, z: Floats, weights: Floats | None = None, n_bins: int = 100) -> Self:
        """Place the i-th smallest of n residuals at i/(n + 1): the chance that a new one is less.

        Whole-number weights count as repeated rows; others as their effective number of rows.
        """
        from scipy.special import ndtr, ndtri

        if weights is None:
            counts, rows = None, float(len(z))
            ranks, ordered = np.arange(1.0, rows + 1), np.sort(z)
        else:
            z, counts = z[weights > 0], _as_counts(weights[weights > 0])
            rows = float(counts.sum())
            ranks, ordered = _rank_spans(z, counts)
        reach = float(-ndtri(1 / (max(rows, 2) + 1)))
        wanted = ndtr(np.linspace(-reach, reach, n_bins + 2)) * (rows + 1)
        knots = np.maximum.accumulate(np.interp(wanted, ranks, ordered))
        largest = float(max(-ordered[0], ordered[-1])) or 1.0  # keeps the squares in range
        scale = largest * np.sqrt(np.average(np.square(z / largest), weights=counts))
        return cls(float(scale), knots, reach)

    def quantile(self, u: Floats) -> Floats:
        """The residual below which a share u lies, in the units of the fitted z."""
        from scipy.special import ndtri

        return self.residuals(ndtri(u))

    def residuals(self, scores: Floats) -> Floats:
        """The residual at each normal score: the inverse of `normal_scores`."""
        scores = np.asarray(scores, dtype=np.float64)
        low_slope, high_slope = self._tail_slopes()
        if not low_slope:
            return np.full(scores.shape, self.knots[0])
        inside = np.clip(scores, -self.reach, self.reach)
        # The grid is even, so a division finds the segment that a search would.
        position = (inside + self.reach) * ((len(self.knots) - 1) / (2 * self.reach))
        segment = np.minimum(position.astype(np.intp), len(self.knots) - 2)
        z = self.knots[segment] + (position - segment) * np.diff(self.knots)[segment]
        beyond = scores - inside
        continued: Floats = z + beyond * np.where(beyond < 0, low_slope, high_slope)
        return continued

    def cdf(self, z: Floats) -> Floats:
        """The share of residuals below z, plus half the share that ties with it."""
        from scipy.special import ndtr

        share: Floats = ndtr(self.normal_scores(z))
        return share

    def normal_scores(self, z: Floats) -> Floats:
        """Φ⁻¹(cdf(z)), which keeps its precision where the CDF rounds to 0 or 1."""
        from scipy.special import ndtr, ndtri

        z, knots = np.asarray(z, dtype=np.float64), self.knots
        low_slope, high_slope = self._tail_slopes()
        if not low_slope:
            return np.where(z == knots[0], 0.0, np.copysign(np.inf, z - knots[0]))
        grid = np.linspace(-self.reach, self.reach, len(knots))
        beyond = z - np.clip(z, knots[0], knots[-1])
        scores = np.interp(z, knots, grid) + beyond / np.where(beyond < 0, low_slope, high_slope)
        for tied in np.unique(knots[1:][knots[1:] == knots[:-1]]):
            span = ndtr(grid[knots == tied][[0, -1]])
            scores = np.where(z == tied, ndtri(span.mean()), scores)
        return np.asarray(scores, dtype=np.float64)

    def _tail_slopes(self) -> tuple[float, float]:
        """Residual per normal score past each end. Both are 0 only for a single point."""
        # The last segment rests on two residuals, so the slope comes from the outer sixth.
        knots, segments = self.knots, len(self.knots) - 1
        outer, step = max(1, segments // 6), 2 * self.reach / segments
        overall = (knots[-1] - knots[0]) / (segments * step)
        low = (knots[outer] - knots[0]) / (outer * step)
        high = (knots[-1] - knots[-1 - outer]) / (outer * step)
        return float(low or overall), float(high or overall)


@dataclass(frozen=True, eq=False)
class Dependence:
    """An empirical copula: `ranks` is (rows, outputs), each column a permutation of 0..rows − 1."""

    ranks: Ints


def fit_dependence(z: Floats, weights: Floats | None = None) -> Dependence:
    """Keep the ranks of residuals (rows, outputs): of all rows, or of 5,000 spread evenly."""
    if z.shape[1] == 1:
        return Dependence(np.zeros((1, 1), dtype=np.intp))
    order = np.argsort(z[:, 0])
    if not np.diff(z[order, 0]).all():
        order = np.lexsort(z.T[::-1])  # ties must not let the order of rows matter
    cumulative = np.cumsum(np.ones(len(z)) if weights is None else _as_counts(weights)[order])
    rows = min(round(cumulative[-1]), MAX_DEPENDENCE_ROWS)
    kept = z[order[np.searchsorted(cumulative, (np.arange(rows) + 0.5) * cumulative[-1] / rows)]]
    # Ties broken by position would rise together in every output and look like dependence.
    tie_breaks = np.random.default_rng(0).random(kept.shape)
    return Dependence(np.argsort(np.lexsort((tie_breaks, kept), axis=0), axis=0))


def draw_uniforms(
    dependence: Dependence, shape: tuple[int, ...], rng: np.random.Generator
) -> Floats:
    """Uniform draws inside (0, 1), shaped (*shape, outputs), dependent along the last axis."""
    rows, outputs = dependence.ranks.shape
    u = rng.random((*shape, outputs))
    if rows > 1:
        u += dependence.ranks[rng.integers(rows, size=shape)]
        u /= rows
    return np.clip(u, 2.0**-53, 1 - 2.0**-53, out=u)


def _as_counts(weights: Floats) -> Floats:
    if np.array_equal(weights, np.rint(weights)) and weights.sum() < 2**53:
        return weights
    counts: Floats = weights / weights.sum() * effective_count(weights)
    return counts


def _rank_spans(z: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The first and last rank of each distinct residual, and the residual at each of them."""
    values, position = np.unique(z, return_inverse=True)
    totals = np.bincount(position, counts)
    middle = np.cumsum(totals) - (totals - 1) / 2
    half_span = np.maximum(totals - 1, 0) / 2
    return np.column_stack((middle - half_span, middle + half_span)).ravel(), values.repeat(2)


def uncensored(z: Floats, weights: Floats, below: Bools, above: Bools) -> tuple[Floats, Floats]:
    """The distinct residuals and their weights, where some lie `below` or `above` their z.

    The residual of an outcome that sits on a floor or a ceiling is only a bound. Each bound hands
    its weight to the residuals beyond it, as in the estimates of Kaplan and Meier (1958) and, with
    bounds on both sides, Turnbull (1974). The outermost bounds keep theirs.
    """
    values, position = np.unique(z, return_inverse=True)
    below, above = below & (position > 0), above & (position < len(values) - 1)
    exact, lower, higher = (
        np.bincount(position, weights * rows).astype(np.float64)
        for rows in (~(below | above), below, above)
    )
    if not lower.any():
        return values, _passed_up(exact, higher)
    if not higher.any():
        return values, _passed_up(exact[::-1], lower[::-1])[::-1]
    mass = exact.copy()
    mass[[0, -1]] += weights.min()  # so that every bound has something beyond it
    for _ in range(_MOST_ROUNDS):
        shares = _shares_up(mass, higher) + _shares_up(mass[::-1], lower[::-1])[::-1]
        mass, earlier = exact + mass * shares, mass
        if np.abs(mass - earlier).sum() < 1e-7 * mass.sum():
            break
    return values, mass


def _passed_up(exact: Floats, bounds: Floats) -> Floats:
    beyond = np.cumsum((exact + bounds)[::-1])[::-1][1:]
    return np.asarray(exact * np.cumprod(np.append(1.0, 1 + bounds[:-1] / beyond)))


def _shares_up(mass: Floats, bounds: Floats) -> Floats:
    """What each unit of mass receives from the bounds under it."""
    beyond = np.cumsum(mass[::-1])[::-1][1:]
    given = np.divide(bounds[:-1], beyond, out=np.zeros(len(beyond)), where=bounds[:-1] > 0)
    return np.append(0.0, np.cumsum(given))
