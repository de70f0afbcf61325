"""What the monitor watches: rates that a forecast states, such as the coverage of its interval.

These types only describe a rate. `sums/row_rates.py` measures it, and `wording/rates.py` puts it in
words. The reference is an earlier table, from a time when all was well, and an event's usual
probability is its mean stated one there. A call predicts the event if its probability is over the
usual one, and else its absence. A far miss is an outcome that lies many times the stated
uncertainty from its forecast. The tolerance is the gap between observed and stated rates that the
user lets pass.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from howsure.forecasts.base import EventName

CONFIDENT_LEVEL = 0.95  # from this stated probability on, misses count as rare
FAR_MISSES_ALLOWED = 0.001  # the share of far misses, past the stated one, that is let pass


class RateKind(Enum):
    """What must happen in a row for it to count towards the rate."""

    COVERAGE = auto()  # the outcome is inside the central interval
    ABOVE = auto()  # it is above that interval, or the quantile nearest its upper end
    BELOW = auto()
    MEDIAN = auto()  # it is below the quantile nearest the median
    FAR_ABOVE = auto()  # it is above the highest stated quantile
    FAR_BELOW = auto()
    TAIL_ABOVE = auto()  # it is above another stated quantile of the upper tail
    TAIL_BELOW = auto()
    FAR_MISSES = auto()  # it is many widths outside the interval
    EVENT = auto()  # the event, or one given class, happens
    TOP_CLASS = auto()  # the likeliest class happens
    CALLS = auto()  # the event happens just when its probability is over the usual one
    MISSING = auto()  # the row has no outcome
    SHIFT = auto()  # its forecast, or a feature, lies in a set of values: the `condition`


class Scope(Enum):
    """The families of rates. Most of the risk of a false alarm goes to the overall ones."""

    OVERALL = auto()
    TAIL = auto()  # a stated quantile between the overall ones
    FAR = auto()
    CONFIDENT = auto()  # in the rows whose probability is near 0 or 1
    RANGE = auto()  # in the rows whose centre, or spread, is low or high
    MISSING = auto()
    SHIFT = auto()  # of the forecasts or a feature, which needs no outcome

    @property
    def partial(self) -> bool:
        """Whether it is of some rows only, which a period may lack."""
        return self in (Scope.CONFIDENT, Scope.RANGE)


class Direction(Enum):
    """Which way a forecast is wrong. The values are those of `Alarm.direction`."""

    UNDER_COVERAGE = "under-coverage"
    OVER_COVERAGE = "over-coverage"
    OUTCOMES_HIGHER = "outcomes higher"
    OUTCOMES_LOWER = "outcomes lower"
    OVERCONFIDENT = "overconfident"
    UNDERCONFIDENT = "underconfident"
    FAR_MISSES = "far misses"
    OUTCOMES_MISSING = "outcomes missing"
    FORECASTS_SHIFTED = "forecasts shifted"
    INPUTS_SHIFTED = "inputs shifted"


@dataclass(frozen=True)
class WatchedRate:
    """One rate. `name` is its key in JSON and in frames.

    `when_low` and `when_high` are what it means if the rate is under or over the stated one, and
    None where that is no fault.
    """

    kind: RateKind
    name: str
    when_low: Direction | None
    when_high: Direction | None
    scope: Scope = Scope.OVERALL
    level: float = 0.0  # of the interval or quantile; for calls, the usual probability
    event: EventName | None = None
    joint: bool = False  # the interval must hold every output of a row
    unstated: bool = False  # no forecast states it, so the reference says what to expect
    parent: "WatchedRate | None" = None  # for a rate of some rows, the same rate of them all
    subset_name: str = ""  # what its name adds to its parent's
    condition: str = ""  # for display: a clause that says which rows those are
    how_far: str = ""  # for display: what a far miss is

    def in_subset(self, scope: Scope, subset_name: str, condition: str) -> "WatchedRate":
        """The same rate, in only the rows that meet a `condition`, with this one as its parent."""
        return replace(
            self,
            name=f"{self.name}, {subset_name}",
            scope=scope,
            parent=self,
            subset_name=subset_name,
            condition=condition,
        )

    @property
    def scaled(self) -> bool:
        """Whether its tolerance shrinks as its event gets rarer."""
        return self.event is not None and self.parent is None


MISSING = WatchedRate(
    RateKind.MISSING, "missing", None, Direction.OUTCOMES_MISSING, scope=Scope.MISSING
)
