"""For few rows of an ensemble that looks right: its own interval, both ends moved alike."""

from dataclasses import dataclass

import numpy as np

from howsure.forecasts.ensemble import Ensemble
from howsure.repairs.methods.members import Members
from howsure.repairs.sample import Sample

# Two tests at this bound turn away about 1 right ensemble in 60.
_STANDARD_ERRORS = 2.65


@dataclass(frozen=True, eq=False)
class Padded(Members):
    """A threshold for each end would rest on one or two rows, and a contest's winner on luck."""

    method = "padded"
    per_side = False
    contested_from = 200

    @classmethod
    def competes(cls, sample: Sample[Ensemble]) -> bool:
        return False

    @classmethod
    def presumed(cls, sample: Sample[Ensemble]) -> bool:
        """Whether the outcome ranks like any member: no higher or lower, and no further out."""
        from scipy.stats import rankdata

        ranks = rankdata(np.column_stack([sample.outcome, sample.forecast.members]), axis=1)
        # Plain ranks lean little on the outermost rows, which go on to set the threshold.
        scores = ranks / (ranks.shape[1] + 1) - 0.5
        # Each row's own values give the mean and the variance, so that ties are allowed for.
        return all(
            abs(sample.mean(each[:, 0] - each.mean(axis=1)))
            <= _STANDARD_ERRORS * np.sqrt(sample.mean(each.var(axis=1)) / sample.cases)
            for each in (scores, np.square(scores))
        )
