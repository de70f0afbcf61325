"""A rule: a threshold for each forecaster, output and group."""

from dataclasses import dataclass
from typing import Literal

from howsure.common.text import EMPTY, Key
from howsure.data.left_out import LeftOut
from howsure.data.schema import Schema
from howsure.deciding.promise import Promise
from howsure.maths.binary.ranking import ErrorCurve


@dataclass(frozen=True)
class Decision:
    """One promise. Without a `threshold` it abstains, and may know what it could promise.

    `share` is of the rows that it acts on. `observed` and `best` are an error, a precision or a
    recall, as the goal is. `effective_rows` are those behind the promise, or else behind all rows.
    """

    model: str | None
    output: str | None
    group: Key
    rows: int
    effective_rows: int = 0
    threshold: float | None = None
    share: float = 0.0
    observed: float | None = None
    best: float | None = None
    rows_needed: int | None = None

    @property
    def name(self) -> str:
        labels = (self.model, self.output, *(label or EMPTY for label in self.group))
        return ", ".join(filter(None, labels))


@dataclass(frozen=True)
class Calls:
    """The calls of one side that a rule acts on. `error` is None where there are none."""

    rows: int
    error: float | None


@dataclass(frozen=True)
class FewUnits:
    """Too few clusters or time stamps to show how far their rows move together."""

    role: Literal["cluster", "time"]
    count: int


@dataclass(frozen=True)
class RecentChange:
    """The error, precision or recall from the time `since` on, and before it."""

    since: str
    observed: float
    earlier: float


@dataclass(frozen=True)
class Diagnosis:
    """What the test of one decision showed, beside its threshold.

    `without_outcome` and `unscored` count the rows that were taken to be against the promise.
    They are `decisive` where the other rows alone would have given a rule, or a better one.
    """

    without_outcome: int = 0
    unscored: int = 0
    decisive: bool = False
    few_units: FewUnits | None = None
    recent_change: RecentChange | None = None
    looks_reversed: bool = False
    yes_calls: Calls | None = None
    no_calls: Calls | None = None


@dataclass(frozen=True, eq=False)
class RuleModel:
    """`without_prediction` counts the rows of the test that had a forecast and no --prediction.

    It is None for a rule that reads no prediction, as those of formats 1 and 2 do not.
    The fields after it are not saved. `curves` and `diagnoses` follow the decisions, and
    `either_side_share` is of the rows that --either-side would act on, where that is more.
    """

    schema: Schema
    promise: Promise
    decisions: tuple[Decision, ...]
    without_prediction: int | None = None
    curves: tuple[ErrorCurve | None, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    left_out: LeftOut | None = None
    either_side_share: float | None = None

    @property
    def acting(self) -> list[Decision]:
        return [each for each in self.decisions if each.threshold is not None]

    @property
    def diagnosed(self) -> list[tuple[Decision, Diagnosis]]:
        """A loaded rule's diagnoses are blank."""
        diagnoses = self.diagnoses or [Diagnosis()] * len(self.decisions)
        return list(zip(self.decisions, diagnoses, strict=True))

    @property
    def notes(self) -> list[str]:
        return [] if self.left_out is None else self.left_out.notes(self.schema)
