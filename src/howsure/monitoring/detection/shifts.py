"""Test whether a variable has moved further than it does between the reference's periods.

The *reference* is an earlier table, from a time when all was well, and the *log* is the one that is
watched. A *variable* is a feature, or a figure of one model's forecasts. A *region* is a set of its
values. Each region has a CUSUM of its share of the rows, less the usual share and an *allowance*.
*Pressure* is CUSUM / threshold, and an *episode* is one region's time in alarm. `RegionShares` has
each period's `shares`, and in `cases` its effective sample size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.maths.types import Floats
from howsure.monitoring.detection.cusum import Cusum, Episode, cusum, merge_overlapping
from howsure.monitoring.detection.thresholds import rate_thresholds
from howsure.monitoring.estimates.cycles import away_from_ends, case_variance, usual_shares
from howsure.monitoring.estimates.noise import GapNoise
from howsure.monitoring.periods import Periods
from howsure.monitoring.sums.regions import RegionShares
from howsure.monitoring.sums.variables import Regions, Side

# The rise of a share that is let pass, as Cohen's h: from 50% to 62%, which is a shift of 0.3 sd.
# Less would raise alarms for shifts that seldom matter.
_ALLOWED_EFFECT = 0.25
_STANDARD_ERRORS = 3.5  # fewer would raise false alarms among many features that change slowly
# The noise is already that of the noisiest region. To doubt it more would delay gross faults.
_LEAST_DF = 30
_MOST_STEP = 0.51  # of the threshold, so that one odd period, such as a holiday, raises nothing


def _rise(share: Floats, effect: Floats | float) -> Floats:
    """By how much a share p must rise for Cohen's h = 2 arcsin √p to rise by `effect`."""
    angle = np.minimum(np.arcsin(np.sqrt(share)) + effect / 2, np.pi / 2)
    return np.asarray(np.sin(angle) ** 2 - share)


@dataclass(frozen=True, eq=False)
class ShiftTest:
    """The design of one variable's CUSUMs. Arrays have an entry for each region."""

    usual: Floats
    case_variance: Floats  # of one case's 0 or 1
    noise: GapNoise
    allowance: Floats
    threshold: Floats

    @classmethod
    def of_alike(
        cls, regions: Regions, references: Sequence[RegionShares], risk: float, periods: Periods
    ) -> list[Self]:
        """Set each region's usual share, allowance and threshold from the reference.

        It takes several variables at once, which have as many periods, and regions on the same
        sides as these. Arrays then have an axis of variables before that of regions.

        Over the periods' horizon, the chance of a false alarm in any region is about `risk`. The
        allowance is a rise of `_ALLOWED_EFFECT` in Cohen's h, plus a margin for the error of the
        usual share. All regions are taken to be as noisy as the noisiest, except those of empty
        values and of values far outside the reference's range.
        """
        by_variable = [usual_shares(reference, periods.cycles) for reference in references]
        usual = np.array([shares for shares, _ in by_variable])
        deviations = np.stack([deviations for _, deviations in by_variable], axis=1)
        cases = np.stack([reference.cases for reference in references], axis=1)[:, :, None]
        share = away_from_ends(usual)
        variance, asymmetry = case_variance(usual), 1 - 2 * share
        noise = GapNoise.of(deviations, variance / cases, asymmetry)
        # Whatever moves a period's values together will reach the tails too, given time.
        is_gross = [region.side in (Side.EMPTY, Side.FAR_OUTSIDE) for region in regions.regions]
        noise = noise.pooled(~np.array(is_gross), variance, asymmetry)

        # The usual share is itself an estimate. On the scale of h, its error has no skew.
        error = np.sqrt(noise.long_run_variance / noise.effective_periods / variance)
        allowed_rise = _rise(share, _ALLOWED_EFFECT)
        allowance = _rise(share, _ALLOWED_EFFECT + _STANDARD_ERRORS * error)
        threshold = rate_thresholds(
            allowed_rise.ravel(),
            noise.normal_equivalent_sd(allowed_rise).ravel(),
            np.maximum(noise.df, _LEAST_DF).ravel(),
            one_case=np.repeat(1 / np.quantile(cases, 0.75, axis=0), len(is_gross)),
            risk=np.full(share.size, risk / len(is_gross)),
            horizon=periods.horizon,
        ).reshape(share.shape)
        return [
            cls(usual[at], variance[at], noise[at], allowance[at], threshold[at])
            for at in range(len(references))
        ]

    def run(self, log: RegionShares) -> tuple[list[list[Episode]], Floats]:
        """Run each region's CUSUM on the log, for the alarms and the (periods, regions) pressure.

        An alarm is a list of overlapping episodes. Periods are weighted by their inverse variance.
        """
        gaps = log.shares - self.usual
        weights = self.noise.weights(self.case_variance / log.cases[:, None])
        steps = np.minimum(weights * (gaps - self.allowance), _MOST_STEP * self.threshold)
        pressure = cusum(steps) / self.threshold
        episodes = []
        for region in np.flatnonzero((pressure > 1).any(axis=0)).tolist():
            new_episodes, pressure[:, region] = Cusum(
                region,
                gaps[:, region],
                weights[:, region],
                steps[:, region],
                self.allowance[region],
                self.threshold[region],
                sd=np.sqrt(self.noise.long_run_variance[region]),
            ).run()
            episodes += new_episodes
        return merge_overlapping(episodes, opposite={}), pressure
