"""A model's runs on each case, their mean, and the squared errors of both.

A run is one training of a model: a replicate, or under --reruns a member of an ensemble. A case is
one event, which each run forecasts. A run's best guess is its probabilities, or the centre of its
forecast of a number. `Units` says which rows of a batch share a model and a case.

On each case, the runs' mean squared error = their variance + the squared error of their mean.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.forecasts.ensemble import Ensemble
from howsure.maths.types import Floats
from howsure.stats.units import Grouping, Units


def states_best_guess(schema: Schema) -> bool:
    """Whether the forecast has a centre or probabilities, whose squared error can be taken.

    PIT values have none, and nor do quantiles that all lie on one side of the median.
    """
    if not schema.can(Ability.NUMBER):
        return schema.can(Ability.PROBABILITIES)
    levels = schema.spec.levels
    return not levels or min(levels) <= 0.5 <= max(levels)


@dataclass(frozen=True, eq=False)
class Runs:
    """`errors` are each row's best guess less its outcome, with a column for each class.

    There are none where the forecast states no best guess. Where a row holds several runs, its
    guess is their mean, and they have a `variance_in_row`.
    """

    by_case: Grouping
    rows_in_case: Floats
    errors: list[Floats]
    variance_in_row: Floats | float

    @classmethod
    def of(cls, cases: Cases, units: Units, reruns: bool) -> Self:
        """Each row's error, and which rows are runs on the same case.

        Rows of one case are its runs only if they are replicates. With `reruns`, a row's members
        are runs too, and their variance is kept.
        """
        by_case = Grouping(None, units.stratum)
        if cases.schema.roles.replicate:
            by_case = units.levels["case"]
        variance: Floats | float = 0.0
        if reruns:
            variance = cases.forecast.as_kind(Ensemble).members.var(axis=1)
        errors = _errors(cases) if states_best_guess(cases.schema) else []
        return cls(by_case, by_case.sums(np.ones(len(cases))), errors, variance)

    def case_mean(self, values: Floats) -> Floats:
        """For each row, the mean of the values over its case."""
        if self.by_case.unit is None:
            return values
        return self.by_case.for_each_row(self.by_case.sums(values) / self.rows_in_case)

    def squared_deviation(self, values: Floats) -> Floats:
        """From the mean of the case."""
        return (values - self.case_mean(values)) ** 2

    @property
    def error_of_run(self) -> Floats:
        """Each row's squared error. For probabilities it is the Brier score."""
        return np.asarray(sum(error**2 for error in self.errors) + self.variance_in_row)

    @property
    def error_of_mean(self) -> Floats:
        """The same, had the row stated the mean of all the runs on its case."""
        return np.asarray(sum(self.case_mean(error) ** 2 for error in self.errors))

    @property
    def variance(self) -> Floats:
        """Each row's term in the population variance of the runs on its case."""
        return np.asarray(sum(map(self.squared_deviation, self.errors)) + self.variance_in_row)


def _errors(cases: Cases) -> list[Floats]:
    """Each row's best guess less its outcome: one array, or one for each class.

    An event's error is the probability given to what did not happen, so it has no sign. That also
    suits a confidence in each run's own call: two runs that are 90% sure of opposite calls have the
    errors 0.1 and 0.9, and so disagree.
    """
    if cases.schema.can(Ability.NUMBER):
        error = cases.center - cases.outcome
        if width := cases.scores.get("width"):  # an open interval has no centre
            error[np.isinf(width.values)] = np.nan
        return [error]
    leading, *classes = cases.forecast.as_probabilities.events(cases.outcome)
    if cases.schema.can(Ability.EVENT):
        return [np.abs(leading.prob - leading.happened)]
    return [event.prob - event.happened for event in classes]
