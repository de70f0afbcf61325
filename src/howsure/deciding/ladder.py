"""Exact tests of thresholds in a fixed order (Learn then Test)."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc

from howsure.maths.types import Floats

_START_RATIO, _MOST_STARTS = 3, 8
_GROWTHS = (1.2, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 300, 1000)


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
