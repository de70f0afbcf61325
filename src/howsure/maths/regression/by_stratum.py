"""Many small logistic regressions at once: one for each stratum, a numbered set of the rows."""

from typing import NamedTuple

import numpy as np

from howsure.maths.types import Floats, Ints

_MOST_STEPS = 100
_LONGEST_STEP = 10.0  # where the likelihood is flat, Newton's own step would be far too long
_CONVERGED = 1e-9


class StratifiedRows(NamedTuple):
    """Weighted rows with a 0/1 outcome, in strata numbered from 0 to `size` − 1."""

    size: int
    stratum: Ints
    outcome: Floats
    weights: Floats

    def totals(self, values: Floats) -> Floats:
        """Each stratum's weighted total."""
        return np.bincount(self.stratum, self.weights * values, self.size).astype(np.float64)


def logistic_by_stratum(rows: StratifiedRows, features: Floats, offset: Floats | float) -> Floats:
    """The maximum likelihood β of logit P(outcome) = offset + β · features, in each stratum.

    `features` is (coefficients, rows), each on a scale of about 1, and β is (coefficients, strata).
    The search is Newton's method from 0, with a step halved where it would lower the likelihood.
    Where the outcomes separate, there is no maximum, and β is just the last one tried.
    """
    from scipy.special import expit

    def log_odds(coefficients: Floats) -> Floats:
        return np.asarray(offset + (coefficients[:, rows.stratum] * features).sum(axis=0))

    def loss(coefficients: Floats) -> Floats:
        return rows.totals(np.logaddexp(0, (1 - 2 * rows.outcome) * log_odds(coefficients)))

    coefficients = np.zeros((len(features), rows.size))
    current_loss, step_share = loss(coefficients), np.ones(rows.size)
    for _ in range(_MOST_STEPS):
        prob = expit(log_odds(coefficients))
        score = np.array([rows.totals((rows.outcome - prob) * x) for x in features])
        information = np.array(
            [[rows.totals(prob * (1 - prob) * x * z) for x in features] for z in features]
        )
        step = np.einsum("sij,js->is", np.linalg.pinv(information.T, hermitian=True), score)
        length = np.abs(step).max(axis=0)
        if (length < _CONVERGED).all():
            break
        trial = coefficients + step * step_share / np.maximum(length / _LONGEST_STEP, 1)
        trial_loss = loss(trial)
        accepted = trial_loss <= current_loss * (1 + 1e-12)
        coefficients = np.where(accepted, trial, coefficients)
        current_loss = np.where(accepted, trial_loss, current_loss)
        step_share = np.where(accepted, 1.0, step_share / 2)
    return coefficients
