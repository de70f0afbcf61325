"""Caveats on an audit as a whole. `wording/notes.py` puts each into a sentence.

The reference is the earlier data that a model was built on. A row is novel if its features are
unlike nearly all the reference's.
"""

from dataclasses import dataclass

from howsure.common.text import Key
from howsure.data.schema import Delay


@dataclass(frozen=True)
class Note:
    pass


@dataclass(frozen=True)
class NoScore(Note):
    """This kind of forecast has none."""


@dataclass(frozen=True)
class OutcomesDiffer(Note):
    """In so many rows, the outcome is not that of the other rows of the same case."""

    rows: int


@dataclass(frozen=True)
class Oddity(Note):
    """Something that the kind of forecast remarks on, in its own words."""

    remark: str
    rows: int


@dataclass(frozen=True)
class GroupsUnscored(Note):
    groups: tuple[Key, ...]


@dataclass(frozen=True)
class NoCommonCases(Note):
    """So the models cannot be compared."""


@dataclass(frozen=True)
class SkillAgainstBaseline(Note):
    """It is `guessed` if a layout took it by its name."""

    baseline: str
    guessed: bool


@dataclass(frozen=True)
class DelayKnown(Note):
    delay: Delay


@dataclass(frozen=True)
class PoolingFlattersSkill(Note):
    """The median skill against one constant for all the groups, and against each group's."""

    pooled: float
    within_groups: float


@dataclass(frozen=True)
class OutcomesRounded(Note):
    steps: tuple[float, ...]


@dataclass(frozen=True)
class RegimeWithoutReference(Note):
    pass


@dataclass(frozen=True)
class FeaturesNotInReference(Note):
    columns: tuple[str, ...]


@dataclass(frozen=True)
class ReferenceTooShort(Note):
    """For its features to show which rows are novel."""


@dataclass(frozen=True)
class ShortfallEmpty(Note):
    rows: int


@dataclass(frozen=True)
class SlicesSampled(Note):
    """Slices were proposed from a sample of so many rows."""

    rows: int


@dataclass(frozen=True)
class PooledIntoBins(Note):
    """Past so many `rows`, forecasts were pooled into at least so many `bins`."""

    rows: int
    bins: int


@dataclass(frozen=True)
class SlopeWithoutCertainMisses(Note):
    """So many forecasts of 0 or 1 were wrong, and have no log odds to regress on."""

    forecasts: int


@dataclass(frozen=True)
class NoIntervalAtLevel(Note):
    """The quantiles do not include both ends of the interval that is reported."""


@dataclass(frozen=True)
class OutcomeIsZeroOrOne(Note):
    """Though the forecast is of a number."""
