"""The 95% interval for the figure that the new rows will show, once their outcomes are known.

A figure is computed on the reference (past rows) under weights w that sum to 1. A row's influence
φ is the figure's derivative with respect to its weight. A *case* is one event in the world, which
may have several rows. A *block* is a cluster, or a stretch of time.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases
from howsure.estimating.figures import Figure
from howsure.estimating.inputs import numbered, totals_by
from howsure.estimating.results import Dependence
from howsure.maths.empirical import effective_count
from howsure.maths.types import Floats, Ints
from howsure.stats.estimates import Metric, t_critical, wilson_metric
from howsure.stats.time.blocks import TimeBlocks

_Z = 1.96
_FEWEST_BLOCKS = 3
# In standard deviations of a row: how far a new period may differ, beyond what the reference's own
# did. More would hold under larger changes, with a wider interval under none.
_DRIFT = 0.05
# A few rows may hold no large loss. So one more is allowed for, of this many times the mean.
_UNSEEN_LOSS = 4


class _ReferenceBlocks(NamedTuple):
    """The block of each of the reference's rows, and how many blocks the new rows are worth."""

    of_row: Ints
    new: float


@dataclass(frozen=True, eq=False)
class Noise:
    """What an estimate's error depends on, whatever the figure."""

    weights: Floats
    case: Ints
    past_cases: float
    new_cases: float
    blocks: dict[Dependence, _ReferenceBlocks]

    @classmethod
    def of(cls, reference: Cases, weights: Floats, new: Cases, new_weights: Floats) -> Self:
        """New rows count as one stretch of time; and as one cluster, unless they name theirs."""

        def effective(ids: Ints | None, row_weights: Floats) -> float:
            return effective_count(totals_by(numbered(ids, len(row_weights)), row_weights))

        blocks: dict[Dependence, _ReferenceBlocks] = {}
        if reference.cluster_ids is not None:
            count = 1.0 if new.cluster_ids is None else effective(new.cluster_ids, new_weights)
            blocks["cluster"] = _ReferenceBlocks(
                numbered(reference.cluster_ids, len(reference)), count
            )
        if reference.times is not None:
            clock = TimeBlocks.of(reference.times)
            stretch = clock.blocks(clock.position(reference.times))
            blocks["time"] = _ReferenceBlocks(numbered(stretch, len(reference)), 1.0)
        return cls(
            weights,
            numbered(reference.case_ids, len(reference)),
            effective(reference.case_ids, weights),
            effective(new.case_ids, new_weights),
            {role: one for role, one in blocks.items() if one.of_row.max() + 1 >= _FEWEST_BLOCKS},
        )

    def metric(self, figure: Figure) -> Metric:
        """The variance is Σ wφ² / n for the n new cases, plus Σ (wφ)² over the reference's cases.

        With blocks, the scatter between them and an allowance for drift are added.
        """
        if not math.isfinite(figure.value):
            return Metric(figure.value)
        weighted = self.weights * figure.influence
        row_variance = float(weighted @ figure.influence)
        variance = row_variance / self.new_cases + np.square(totals_by(self.case, weighted)).sum()
        if self.blocks:
            variance += max(self._between(one, weighted) for one in self.blocks.values())
            variance += _DRIFT**2 * row_variance
        return self._interval(figure, float(variance))

    def _between(self, blocks: _ReferenceBlocks, weighted: Floats) -> float:
        """The variance τ² of a block's true figure, × (1/k + 1/m) for k past and m new blocks.

        With T a block's total of wφ and W its weight, τ² = (Σ T²/W − Σ V(1 − W)/W) / (1 − Σ W²),
        where V is the variance of T if cases were independent. The result is scaled by (t/z)², for
        Student's t with k − 1 degrees of freedom.
        """
        weight, total = (
            totals_by(blocks.of_row, self.weights),
            totals_by(blocks.of_row, weighted),
        )
        case_totals = totals_by(self.case, weighted)[self.case]
        chance = totals_by(blocks.of_row, weighted * case_totals)
        excess = ((total**2 - chance * (1 - weight)) / weight).sum()
        scatter = max(float(excess), 0) / max(1 - float(weight @ weight), 1e-9)
        count = max(effective_count(weight), _FEWEST_BLOCKS)
        t = t_critical(np.array(count - 1), 0.025)
        return float(scatter * (1 / count + 1 / blocks.new) * (t / _Z) ** 2)

    def _interval(self, figure: Figure, variance: float) -> Metric:
        """Wilson's for a share. A positive figure is skewed, so its interval is made in logs."""
        value, units = figure.value, max(round(self.past_cases * figure.base), 2)
        if figure.range == "share":
            size = max(figure.base / (1 / self.past_cases + 1 / self.new_cases), 2)
            return wilson_metric(min(max(value, 0.0), 1.0), variance * size, size, units)
        t = float(t_critical(np.array(units - 1), 0.025))
        if figure.range == "positive" and value > 0:
            relative_error = math.hypot(math.sqrt(variance) / value, _UNSEEN_LOSS / units)
            factor = math.exp(min(t * relative_error, 50))
            return Metric(value, value / factor, min(value * factor, figure.most))
        margin = t * math.sqrt(variance)
        return Metric(value, value - margin, min(value + margin, figure.most))
