"""Thresholds in a fixed order, and the exact tests that climb them (Learn then Test)."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc

from howsure.maths.types import Floats

_EVEN_RUNGS, _EARLY_RUNGS = 400, 100
_START_RATIO, _MOST_STARTS = 3, 8
_MOST_ROUNDING = 0.01  # of the range of the scores
_GROWTHS = (1.2, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 300, 1000)


def thresholds(scores: Floats, weights: Floats, upward: bool) -> Floats:
    """Short decimals among rising, distinct scores, in the order of testing.

    They are rounded before they are tested, so the one that is printed is the one that passed.
    """
    step = 1 if upward else -1
    reached = np.cumsum(weights[::step])
    even = np.arange(1, _EVEN_RUNGS + 1) / _EVEN_RUNGS
    early = np.geomspace(max(reached[0] / reached[-1], 1e-9), 1, _EARLY_RUNGS)
    shares = np.concatenate([even, early[early < 0.1]])
    at = np.minimum(reached.searchsorted(shares * reached[-1]), len(reached) - 1)
    exact = np.unique(scores[::step][np.append(0, at)])
    gaps = np.diff(exact, prepend=2 * exact[0] - exact[min(1, len(exact) - 1)])
    room = np.minimum(gaps, (exact[-1] - exact[0]) * _MOST_ROUNDING)
    short = exact.copy()
    for decimals in range(15, -1, -1):
        rounded = np.floor(exact * 10.0**decimals + 1e-6) / 10.0**decimals
        short = np.where((rounded <= exact) & (rounded > exact - room), rounded, short)
    return short[::step]


@dataclass(frozen=True, eq=False)
class Ladder:
    """For each threshold, the share of errors, and the independent rows that it rests on.

    It is `nested` where the true share can only rise from each threshold to the next.
    """

    wrong: Floats
    worth: Floats
    nested: bool

    def climb(self, most_wrong: float, risk: float) -> int | None:
        """The last threshold that is shown to be safe, by the fallback procedure (Wiens 2003).

        A test that passes hands its risk on to the next, and one that fails loses it. So the
        chance that any unsafe threshold passes is at most `risk`, whatever the shape of the error.
        """
        errors = self.wrong * self.worth
        chances = betainc(np.maximum(self.worth - errors, 1e-300), errors + 1, 1 - most_wrong)
        allowances = self._allowances(most_wrong, risk).tolist()
        found, held = None, 0.0
        for rung, chance in enumerate(chances.tolist()):
            held += allowances[rung]
            if held and chance <= held:
                found = rung
            else:
                held = 0.0
        return found

    def _allowances(self, most_wrong: float, risk: float) -> Floats:
        """The risk in equal parts: from the fewest rows that could pass, by ratios, to all rows."""
        allowances, worth = np.zeros(len(self.worth)), np.maximum.accumulate(self.worth)
        if self.nested:
            allowances[0] = risk
            return allowances

        def fewest(starts: int) -> float:
            return math.log(risk / starts) / math.log1p(-most_wrong)

        starts = math.ceil(math.log(max(worth[-1] / fewest(1), 1), _START_RATIO)) + 1
        starts = min(starts, _MOST_STARTS)
        while starts > 1 and fewest(starts) > worth[-1]:
            starts -= 1
        sizes = np.geomspace(worth[-1], fewest(starts), starts)
        np.add.at(allowances, np.minimum(worth.searchsorted(sizes), len(worth) - 1), risk / starts)
        return allowances

    def least_wrong(self, above: float, risk: float) -> float | None:
        """The smallest limit of two digits, above this one, that some threshold would keep."""
        limits = (digits / 10**power for power in range(7, 1, -1) for digits in range(10, 100))
        kept = (x for x in limits if x > max(above, self.wrong.min()))
        return next((x for x in kept if self.climb(x, risk) is not None), None)

    def growth_needed(self, most_wrong: float, risk: float) -> float | None:
        """How many times the rows might do, if they went on as the best tenth or more of these."""
        telling = self.nested | (self.worth >= self.worth.max() / 10)
        wrong = np.where(telling, self.wrong, np.maximum(self.wrong, self.wrong[telling][0]))
        for growth in _GROWTHS:
            grown = replace(self, wrong=wrong, worth=self.worth * growth)
            if grown.climb(most_wrong, risk) is not None:
                return growth
        return None
