"""Does a series look like a reference series? It is compared with windows of the reference.

Contiguous windows keep the reference's autocorrelation, so its usual swings raise no alarm. Rows
with features are instead compared by the share of them that are novel: unlike nearly all the
reference's. Either comparison gives a `leg`: a measure from 0 to 1 of how far the data have moved
from the reference. For a series it is d/(1 + d), where d is the larger of the changes in mean and
in standard deviation, over the reference's standard deviation.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from howsure.maths.legs import distributional_leg
from howsure.maths.types import Floats
from howsure.stats.estimates import t_critical
from howsure.stats.sums import Moments

FEWEST_POINTS = 10  # in a window
_FEWEST_WINDOWS = 8  # that do not overlap
_MOST_WINDOWS = 200
# The standard errors of the log spread and the tail weight of n independent normal points, × √n.
_LOG_SPREAD_ERROR, _TAIL_WEIGHT_ERROR = 0.7, 0.26
# Overlapping windows estimate a variance as well as this many times as many separate ones would.
_GAIN_FROM_OVERLAP = 1.5

# The excess share of novel rows that matters. With less, any large table would be outside.
_LEAST_EXCESS = 0.05
_NOVELTY_RISK = 0.05  # of each of two bounds, which are both wrong far more seldom

_MEAN, _SPREAD, _TAILS = range(3)  # the statistics that are compared


class Departure(Enum):
    WIDER = auto()
    NARROWER = auto()
    HIGHER = auto()
    LOWER = auto()
    HEAVIER_TAILS = auto()
    NOT_CONSTANT = auto()  # the reference is
    NOVEL_ROWS = auto()


# Each test's statistic, direction and share of the false alarms. The dangerous one gets the most.
_TESTS = {
    Departure.WIDER: (_SPREAD, +1, 0.04),
    Departure.NARROWER: (_SPREAD, -1, 0.003),
    Departure.HIGHER: (_MEAN, +1, 0.003),
    Departure.LOWER: (_MEAN, -1, 0.003),
    Departure.HEAVIER_TAILS: (_TAILS, +1, 0.004),
}
# The mean of a series with two values fixes the other statistics.
_TESTS_OF_TWO_VALUES = {Departure.HIGHER: (_MEAN, +1, 0.02), Departure.LOWER: (_MEAN, -1, 0.02)}


class SeriesSummary(NamedTuple):
    points: float
    mean: float
    sd: float
    mean_deviation: float  # absolute, from the mean

    @classmethod
    def of(cls, values: Floats) -> "SeriesSummary":
        moments = Moments.of_all(values)
        mean, sd = float(moments.center()[0]), float(moments.sd(ddof=1)[0])
        return cls(len(values), mean, sd, float(np.abs(values - mean).mean()))


@dataclass(frozen=True)
class ReferenceComparison:
    """The distributional leg of the series `name`, and how it departs from the reference, if so.

    `ranks` are the shares of the reference's windows, of `window` points, with a lower mean, and
    then (unless the series has two values) a smaller spread and lighter tails. There are none
    where the reference is constant or too short. Where the user gave no reference, the series is
    the latest window of an agent's returns, and is set `against_earlier` ones.
    """

    name: str
    leg: float
    series: SeriesSummary
    reference_mean: float
    reference_sd: float
    departure: Departure | None = None
    window: int = 0
    ranks: tuple[float, ...] = ()
    against_earlier: bool = False


class NovelShare(NamedTuple):
    """The share of some rows that are novel, and how many independent rows they are worth."""

    share: float
    rows: float

    def lower_bound(self, tail: float) -> float:
        """The Clopper-Pearson lower bound of the share, too high with probability `tail`."""
        novel = self.share * self.rows
        return float(betaincinv(novel, self.rows - novel + 1, tail)) if novel > 0 else 0.0

    def upper_bound(self, tail: float) -> float:
        return 1 - NovelShare(1 - self.share, self.rows).lower_bound(tail)


@dataclass(frozen=True)
class NoveltyComparison:
    """The `share` of the rows that are novel, and the `usual` share among the reference's own.

    `features` are those that most often make a row novel.
    """

    share: float
    usual: float
    features: tuple[str, ...]
    departure: Departure | None

    @property
    def leg(self) -> float:
        """(share − usual)/(1 − usual): the least share of the rows that come from elsewhere.

        If a share f comes from elsewhere, at most f + (1 − f) × usual of the rows are novel.
        """
        return max(self.share - self.usual, 0.0) / (1 - self.usual)


def compare_novelty(
    rows: NovelShare, usual: NovelShare, features: tuple[str, ...], tests: int
) -> NoveltyComparison:
    """Test whether more of the rows are novel than is `usual` in the reference.

    They depart from it if the excess is large enough to matter, and the two shares' confidence
    bounds do not overlap. Bonferroni's correction is made for so many `tests`.
    """
    tail = _NOVELTY_RISK / tests
    matters = rows.share - usual.share >= _LEAST_EXCESS
    departs = matters and rows.lower_bound(tail) > usual.upper_bound(tail)
    departure = Departure.NOVEL_ROWS if departs else None
    return NoveltyComparison(rows.share, usual.share, features, departure)


class ReferenceSeries:
    """One series of the reference, in time order."""

    def __init__(self, name: str, values: Floats) -> None:
        self.name, self.values = name, values
        self._statistics_by_length: dict[int, Floats] = {}

    @cached_property
    def _mean_and_sd(self) -> tuple[float, float]:
        summary = SeriesSummary.of(self.values)
        return summary.mean, summary.sd

    @cached_property
    def _has_two_values(self) -> bool:
        return bool(np.isin(self.values, (self.values.min(), self.values.max())).all())

    def can_test(self, points: int) -> bool:
        """Whether a series of so many points can be tested against this reference.

        The windows must be long enough, unless the reference is constant.
        """
        if min(points, len(self.values)) < 2:
            return False
        return not self._mean_and_sd[1] or self._window_length(points) >= FEWEST_POINTS

    def _window_length(self, points: float) -> int:
        return int(min(points, len(self.values) // _FEWEST_WINDOWS))

    def compare(self, series: SeriesSummary, tests: int) -> ReferenceComparison | None:
        """Compare the series' mean, spread and tail weight with those of the reference's windows.

        Bonferroni's correction is made for so many `tests`. Where the windows would be too short,
        there is a leg but no test. It is None if either series has under two points.
        """
        if min(series.points, len(self.values)) < 2:
            return None
        mean, sd = self._mean_and_sd
        leg = distributional_leg(series.mean, series.sd, mean, sd)
        if not sd:
            departure = Departure.NOT_CONSTANT if leg else None
            return ReferenceComparison(self.name, leg, series, mean, sd, departure)
        length = self._window_length(series.points)
        if length < FEWEST_POINTS:
            return ReferenceComparison(self.name, leg, series, mean, sd)
        length -= length % 10 ** (len(str(length)) - 2)  # to two digits, so groups share windows
        windows = self._window_statistics(length)
        statistics = self._statistics(*np.array([series.mean, series.sd, series.mean_deviation]))
        ranks = tuple((windows < statistics[:, None]).mean(axis=1).tolist())
        departure = self._departure(statistics, windows, length, tests)
        ranks = ranks[:1] if self._has_two_values else ranks
        return ReferenceComparison(self.name, leg, series, mean, sd, departure, length, ranks)

    def _statistics(self, mean: Floats, sd: Floats, mean_deviation: Floats) -> Floats:
        """The mean, the log of the spread, and the tail weight: log(sd / mean deviation).

        The floor keeps the logs finite for a constant window.
        """
        floor = 1e-3 * self._mean_and_sd[1]
        sd, mean_deviation = np.maximum(sd, floor), np.maximum(mean_deviation, floor)
        return np.array([mean, np.log(sd), np.log(sd / mean_deviation)])

    def _window_statistics(self, length: int) -> Floats:
        """The `_statistics` of evenly spaced windows of the reference: (statistics, windows).

        They show how much each statistic varies when nothing has changed.
        """
        if length not in self._statistics_by_length:
            starts = np.unique(np.linspace(0, len(self.values) - length, _MOST_WINDOWS, dtype=int))
            summaries = []
            for start in starts:
                window = self.values[start : start + length]
                mean = window.mean()
                deviations = np.abs(window - mean)
                sd = np.sqrt(deviations @ deviations / (length - 1))
                summaries.append((mean, sd, deviations.mean()))
            self._statistics_by_length[length] = self._statistics(*np.array(summaries).T)
        return self._statistics_by_length[length]

    def _departure(
        self, statistics: Floats, windows: Floats, length: int, tests: int
    ) -> Departure | None:
        """The first test whose statistic lies beyond a one-sided t prediction bound.

        With k separate windows, a new one varies about their mean by their sd × √((k + 1)/(k − 1)).
        That sd is taken as at least what independent normal points would give.
        """
        separate = len(self.values) / length
        floors = np.array([self._mean_and_sd[1], _LOG_SPREAD_ERROR, _TAIL_WEIGHT_ERROR])
        sd = np.maximum(windows.std(axis=1), floors / np.sqrt(length))
        t = (statistics - windows.mean(axis=1)) / (sd * np.sqrt((separate + 1) / (separate - 1)))
        df = np.array(_GAIN_FROM_OVERLAP * separate)
        candidates = _TESTS_OF_TWO_VALUES if self._has_two_values else _TESTS
        for departure, (statistic, direction, risk) in candidates.items():
            if direction * t[statistic] > t_critical(df, risk / tests):
                return departure
        return None
