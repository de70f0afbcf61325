"""The `--by` group that accounts for a shift of all the rows, where one does.

A variable is a feature, or a figure of one model's forecasts, such as their centre. A region is a
set of its values, such as those over a quantile. In a shift, a region's share of the log (the table
that is watched) rises above its share of the reference (an earlier table, from a time when all was
well). This describes a shift that was already shown, and tests nothing. `Cases` is a batch of rows,
and `UsualValues` holds each variable's regions.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from howsure.auditing.results import Group
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.maths.types import Ints
from howsure.monitoring.estimates.waiting import from_time
from howsure.monitoring.periods import Periods
from howsure.monitoring.sums.regions import UsualValues, rows_in_periods
from howsure.monitoring.sums.variables import Variable, variables_in, with_features

# A group's rise over that of the other rows. With less, a shift of them all would name one.
_LEAST_RATIO = 3


class ShiftedGroup(NamedTuple):
    """The region's share of the group's rows: now, and in the reference."""

    group: Group
    observed: float
    usual: float


class _GroupShare(NamedTuple):
    weight: float
    share: float


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """The rows of the log and the reference, in which to look for the group behind a shift.

    `reference` is a sample, whose columns are used as the report uses them. `log` is as it was
    read, and at most `most_rows` of it are sampled. `log_start` is its first period.
    """

    usual: UsualValues
    reference: Cases
    reference_periods: Periods
    log: Dataset
    periods: Periods
    log_start: int
    most_rows: int
    _samples_since: dict[int, Cases] = field(default_factory=dict)

    def shifted_group(
        self, variable: Variable, region: int, during: Ints, usual_share: float
    ) -> ShiftedGroup | None:
        """The group that accounts for the rise in a region's share `during` these periods, or None.

        A group's rise is its share now less its share in the reference, or less the overall
        `usual_share` if the reference lacks it. Weighted by the group's size, it must be over half
        of the overall change. It must also be over `_LEAST_RATIO` times the mean rise of the
        others.
        """
        past, _, numbers = rows_in_periods(self.reference, self.reference_periods, np.inf)
        before = self._shares(past, numbers, None, variable, region)
        recent, _, numbers = rows_in_periods(self._log_since(int(during[0])), self.periods, np.inf)
        rows = np.flatnonzero(numbers <= during[-1])
        now = self._shares(recent[rows], numbers[rows], self.log_start, variable, region)
        if len(now) < 2:
            return None

        weights, shares = np.array(list(now.values())).T
        weights = weights / weights.sum()
        usual = np.array([before[key].share if key in before else usual_share for key in now])
        rises = shares - usual
        top = int(np.argmax(weights * rises))
        rise_of_others = np.average(np.delete(rises, top), weights=np.delete(weights, top))
        has_most = weights[top] * rises[top] > abs(weights @ shares - usual_share) / 2
        if not (has_most and rises[top] > _LEAST_RATIO * rise_of_others):
            return None
        group = dict(zip(self.reference.schema.roles.names("by"), list(now)[top], strict=True))
        return ShiftedGroup(group, float(shares[top]), float(usual[top]))

    def _log_since(self, period: int) -> Cases:
        """A sample of the log's rows from this period on. It is kept, to spare another pass."""
        if period not in self._samples_since:
            start = float(self.periods.starts(np.array([period]))[0])
            sample, _ = self.log.sample(
                self.most_rows, among=partial(from_time, self.periods, start)
            )
            self._samples_since[period] = replace(sample, schema=self.reference.schema)
        return self._samples_since[period]

    def _shares(
        self, cases: Cases, numbers: Ints, log_start: int | None, variable: Variable, region: int
    ) -> dict[Key, _GroupShare]:
        """Each group's total weight, and the weighted share of its rows that lie in the region.

        `numbers` are the rows' periods, and `log_start` is None for the reference. `elapsed` counts
        the periods from the reference's middle, by which the region's edges allow for a trend.
        """
        shares = {}
        for other, rows, values in variables_in(with_features(cases, self.usual.features)):
            if other != variable:
                continue
            elapsed = self.usual.elapsed(numbers[rows], log_start)
            in_region = list(self.usual.regions[variable].masks(values, elapsed))[region]
            weights = np.ones(len(values)) if cases.weights is None else cases.weights[rows]
            for key, members in cases.groups("by")[rows].rows().items():
                share = np.average(in_region[members], weights=weights[members])
                shares[key] = _GroupShare(float(weights[members].sum()), float(share))
        return shares
