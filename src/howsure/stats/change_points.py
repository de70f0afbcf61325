"""Two faults that, from block to block of time, would pass for dependence between the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_UNITS, clearly_inflated, critical
from howsure.stats.summary import Sums, ratio
from howsure.stats.time_blocks import BLOCKS
from howsure.stats.verdict import LOCAL_TOLERANCE

_NEWTON_STEPS = 12
_FEWEST_CASES = 20 * BLOCKS


def can_look_independent(counted: Sums) -> Bools:
    """Blocks of a few cases vary little more than chance, however much those cases overlap."""
    return np.asarray(counted["case", "units"] >= _FEWEST_CASES)


def explained_by_forecasts(summary: Sums, counted: Sums) -> Floats:
    """(strata, blocks, bins): the swings in a term that one steady miscalibration accounts for.

    A model that overstates both ways errs upward while it leans up, and downward while it leans
    down. If its forecasts move slowly, so do its errors, though the outcomes are independent.
    """
    mass = summary["b"].sum(axis=1)
    stated = np.clip(ratio(summary["stated"], mass, 0.5), 1e-6, 1 - 1e-6)
    observed = stated + ratio(summary["v"].sum(axis=1), mass)
    fault = _logistic_fit(logit(stated), observed, ratio(mass, counted["weight"])) - stated
    share = ratio(counted["blocks"], counted["weight"])
    return np.asarray(fault[:, None] * (summary["b"] - share[:, :, None] * mass[:, None]))


def _logistic_fit(x: Floats, rate: Floats, weight: Floats) -> Floats:
    """Fitted rates for each stratum's bins. From a flat start, Newton's steps do not overshoot."""
    design = np.stack([np.ones_like(x), x], axis=2)
    score = np.zeros_like(x)
    for _ in range(_NEWTON_STEPS):
        fitted = expit(score)
        slope = np.einsum("sbi,sb->si", design, weight * (rate - fitted))
        curve = np.einsum("sbi,sbj,sb->sij", design, design, weight * fitted * (1 - fitted))
        step = np.linalg.solve(curve + 1e-9 * np.eye(2), slope[:, :, None])
        score += (design @ step)[:, :, 0]
    return np.asarray(expit(score))


@dataclass(frozen=True, eq=False)
class ChangePoint:
    """For each stratum, whether a stretch at one end is far off while the other end is sound.

    The sound end shows that the rows are close to independent, so this is no long run of luck.
    `blocks` marks the stretch, and `gap` is its observed less stated rate.
    """

    found: Bools
    blocks: Bools
    gap: Floats
    margin: Floats

    @classmethod
    def seek(cls, excess: Floats, noise: Floats, counted: Sums, risk: float) -> Self:
        """From (strata, blocks) sums, and the variance that their total has if all is well."""
        weight = counted["blocks"]
        per_weight = ratio(noise, counted["weight"])
        best = cls(np.zeros(len(weight), bool), weight < 0, *np.zeros((2, len(weight))))
        position = np.arange(BLOCKS)
        # The block between the two stretches may hold the break itself.
        cuts = [(position < cut, position > cut) for cut in range(FEWEST_UNITS, BLOCKS - 4)]
        cuts += [(sound[::-1], broken[::-1]) for sound, broken in cuts]
        strongest = np.where(can_look_independent(counted), 1, np.inf)
        for sound, broken in cuts:
            gap, error, df, inflation = _stretch(excess, weight * sound, per_weight)
            usable = (df >= FEWEST_UNITS - 1) & ~clearly_inflated(inflation, df)
            usable &= np.abs(gap) * np.sqrt(inflation.clip(1)) < 2.5 * error
            gap, error, df, _ = _stretch(excess, weight * broken, per_weight)
            margin = critical(df, risk / 2 / len(cuts)) * error
            strength = ratio(np.abs(gap) - LOCAL_TOLERANCE, margin) * (usable & (df >= 3))
            better = strength > strongest
            strongest[better], best.found[better], best.blocks[better] = (
                strength[better],
                True,
                broken,
            )
            best.gap[better], best.margin[better] = (
                gap[better],
                (critical(df, 0.025) * error)[better],
            )
        return best

    def when(self, stratum: int, counted: Sums) -> str:
        share = counted["blocks"][stratum] @ self.blocks[stratum] / counted["weight"][stratum, 0]
        return f"In the {'last' if self.blocks[stratum, -1] else 'first'} {share:.0%} of its rows"


def _stretch(
    excess: Floats, weight: Floats, per_weight: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The mean over the blocks that have weight, with its error, df and variance inflation."""
    total, count = weight.sum(axis=1), (weight > 0).sum(axis=1).astype(np.float64)
    sums = excess * (weight > 0)
    gap = ratio(sums.sum(axis=1), total)
    scatter = ((sums - gap[:, None] * weight) ** 2).sum(axis=1) * ratio(count, count - 1)
    independent = per_weight[:, 0] * total
    error = ratio(np.sqrt(np.maximum(scatter, independent)), total)
    return gap, error, count - 1, ratio(scatter, independent, 1.0)
