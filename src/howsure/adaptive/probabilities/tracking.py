"""Follow a base rate from outcomes: the intercept of a logistic regression, which slowly forgets.

The state is a normal posterior for the offsets, which are the logs of the factors on the classes.
Each batch of outcomes updates it by Laplace's approximation. An event is two classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.adaptive.probabilities.offsets import fit_offsets, information, rescaled
from howsure.maths.types import Bools, Floats, Ints

# Of the change in the log odds of any two classes. Wider follows a true change sooner, and chance
# more.
_PRIOR_SD = 0.4
# The information that is kept, which is that of 400 even chances. More is steadier, and slower.
_MEMORY = 100.0
_LEAST_RETAINED = 0.75  # by one batch however large, so that a single odd day is not chased
# A batch waits for this share of the outcomes so far, up to a limit. Row by row is far slower.
_BATCH_SHARE, _LARGEST_WAIT = 0.05, 32


@dataclass(eq=False)
class BaseRateTracker:
    """`offsets` is the posterior's mode. `learnt` is its precision, less the prior's."""

    offsets: Floats
    learnt: Floats
    outcomes_seen: int = 0

    @classmethod
    def at_start(cls, classes: int) -> Self:
        return cls(np.zeros(classes), np.zeros((classes, classes)))

    @property
    def batch_size(self) -> int:
        """The fewest outcomes for which it is worth updating."""
        largest = max(_LARGEST_WAIT, len(self.offsets))
        return min(1 + int(_BATCH_SHARE * self.outcomes_seen), largest)

    def learn(self, probs: Floats, outcomes: Floats, weights: Floats) -> None:
        """From the repair's own (rows, classes) probabilities, and the position of each true class.

        The weights are scaled to add up to Kish's effective number of rows. What was learnt before
        is first discounted by exp(−new information / memory), which leaves the prior as it is.
        """
        classes = len(self.offsets)
        weights = weights / weights.max()
        weights *= weights.sum() / (weights @ weights)
        prior = 2 / _PRIOR_SD**2 * np.eye(classes)

        new_information = np.trace(information(rescaled(probs, self.offsets), weights)) / classes
        retained = max(np.exp(-new_information / _MEMORY), _LEAST_RETAINED)
        precision = prior + retained * self.learnt
        mean = np.linalg.solve(precision, retained * (prior + self.learnt) @ self.offsets)

        class_totals = np.bincount(outcomes.astype(np.intp), weights, classes).astype(np.float64)
        self.offsets = fit_offsets(probs, weights, class_totals, mean, precision)
        self.learnt = retained * self.learnt + information(rescaled(probs, self.offsets), weights)
        self.outcomes_seen += len(outcomes)


def can_teach(probs: Floats, outcomes: Floats, weights: Floats) -> Bools:
    """The rows that have a forecast, an outcome and some weight."""
    return ~np.isnan(probs[:, 0]) & ~np.isnan(outcomes) & (weights > 0)


def replay(
    probs: Floats, outcomes: Floats, weights: Floats, due_count: Ints
) -> tuple[list[Floats], Ints]:
    """The offsets after each update, from zeros on; and which of them each row is issued at.

    Rows are in time order, and the first `due_count` of them are old enough when each is issued.
    """
    teaching = np.flatnonzero(can_teach(probs, outcomes, weights))
    known_count = np.searchsorted(teaching, due_count)
    tracker = BaseRateTracker.at_start(probs.shape[1])
    offsets, first_rows = [tracker.offsets], []
    while tracker.outcomes_seen + tracker.batch_size <= known_count[-1]:
        row = int(known_count.searchsorted(tracker.outcomes_seen + tracker.batch_size))
        batch = teaching[tracker.outcomes_seen : known_count[row]]
        tracker.learn(probs[batch], outcomes[batch], weights[batch])
        offsets.append(tracker.offsets)
        first_rows.append(row)
    return offsets, np.searchsorted(first_rows, np.arange(len(outcomes)), "right")
