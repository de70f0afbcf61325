"""The distributional leg: does the audited series look like the reference?"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from howsure.common.text import percent
from howsure.maths.scores import distributional_leg
from howsure.maths.types import Floats
from howsure.stats.estimates import critical
from howsure.stats.summary import Moments, Sums

FEWEST_POINTS = 10
_FEWEST_WINDOWS = 8
_MOST_WINDOWS = 200
# Each way of leaving the reference gets a share of the false alarms; the dangerous one, the most.
_DEPARTURES = (
    (1, +1, 0.04, "varies more"),
    (1, -1, 0.003, "varies less"),
    (0, +1, 0.003, "runs higher"),
    (0, -1, 0.003, "runs lower"),
    (2, +1, 0.004, "has heavier tails"),
)


@dataclass(frozen=True)
class Familiarity:
    """The leg, where the case stands among the reference's windows, and how it departs, if so."""

    value: float
    standing: str
    departure: str | None


class Reference:
    """One series of the reference, in time order."""

    def __init__(self, name: str, values: Floats) -> None:
        self.name, self.values = name, values
        self._windows: dict[int, Floats] = {}

    @cached_property
    def _moments(self) -> tuple[float, float]:
        moments = Moments.of(np.zeros(len(self.values), np.intp), self.values, None, 1)
        return float(moments.center()[0]), float(moments.sd(lost=1)[0])

    @cached_property
    def _two_valued(self) -> bool:
        return bool(np.isin(self.values, (self.values.min(), self.values.max())).all())

    def can_test(self, points: int) -> bool:
        """Whether so many points can be told from chance, by windows of this reference."""
        if min(points, len(self.values)) < 2:
            return False
        return not self._moments[1] or self._window_length(points) >= FEWEST_POINTS

    def _window_length(self, points: float) -> int:
        return int(min(points, len(self.values) // _FEWEST_WINDOWS))

    def compare(self, summary: Sums, stratum: int, looks: int) -> Familiarity | None:
        """`summary` holds the case's `mean`, `sd`, `points` and mean `distance`, by stratum."""
        mean, sd, points, distance = (
            float(summary[name][stratum]) for name in ("mean", "sd", "points", "distance")
        )
        if min(points, len(self.values)) < 2:
            return None
        usual_mean, usual_sd = self._moments
        value = distributional_leg(mean, sd, usual_mean, usual_sd)
        figures = (
            f"mean {mean:.3g} and spread {sd:.3g}, against {usual_mean:.3g} and {usual_sd:.3g}"
        )
        if not usual_sd:
            told = f"{self.name} is constant in the reference, and not here: {figures}."
            return Familiarity(value, "The reference is constant.", told if value else None)
        if (length := self._window_length(points)) < FEWEST_POINTS:
            return Familiarity(value, "There are too few points to tell this from chance.", None)
        step = 10 ** (len(str(length)) - 2)
        length -= length % step  # to two digits, so that groups share their windows
        windows = self._shapes_of_windows(length)
        shape = self._shape(np.array(mean), np.array(sd), np.array(distance))
        below = [percent(share, 0) for share in (windows < shape[:, None]).mean(axis=1)]
        standing = (
            f"Of the reference's stretches of {length:,} points, {below[0]} have a lower mean "
            f"of {self.name}"
        )
        if not self._two_valued:
            standing += f", {below[1]} a smaller spread and {below[2]} lighter tails"
        how = self._departure(shape, windows, length, looks)
        told = f"{self.name} {how} than in the reference, beyond its usual swings: {figures}."
        return Familiarity(value, standing + ".", told if how else None)

    def _shape(self, mean: Floats, sd: Floats, distance: Floats) -> Floats:
        """The mean, the log of the spread, and tail weight: the log of sd over mean distance."""
        least = 1e-3 * self._moments[1]
        sd, distance = np.maximum(sd, least), np.maximum(distance, least)
        return np.array([mean, np.log(sd), np.log(sd / distance)])

    def _shapes_of_windows(self, length: int) -> Floats:
        if length not in self._windows:
            starts = np.unique(np.linspace(0, len(self.values) - length, _MOST_WINDOWS, dtype=int))
            figures = []
            for start in starts:
                window = self.values[start : start + length]
                mean = window.mean()
                apart = np.abs(window - mean)
                figures.append((mean, np.sqrt(apart @ apart / (length - 1)), apart.mean()))
            self._windows[length] = self._shape(*np.array(figures).T)
        return self._windows[length]

    def _departure(self, shape: Floats, windows: Floats, length: int, looks: int) -> str | None:
        independent = len(self.values) / length
        # Never tighter than independent normal points would be.
        floors = np.array([self._moments[1], 0.7, 0.26]) / np.sqrt(length)
        swing = np.maximum(windows.std(axis=1), floors) * np.sqrt(
            (independent + 1) / (independent - 1)
        )
        scores = (shape - windows.mean(axis=1)) / swing
        for index, side, risk, how in _DEPARTURES:
            if self._two_valued:
                if index:
                    continue
                risk = 0.02
            if side * scores[index] > critical(np.array(1.5 * independent), risk / looks):
                return how
        return None
