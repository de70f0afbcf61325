"""A rule, which acts on the rows whose forecast is sure enough, and abstains on the rest.

It has a threshold for each model, output and `--by` group. Each threshold keeps the `Promise`: a
target for the error rate, the precision or the recall. These field names are keys of the JSON.
"""

from dataclasses import dataclass
from typing import Literal

from howsure.common.text import EMPTY, Key
from howsure.data.left_out import LeftOut
from howsure.data.schema import Schema
from howsure.deciding.promise import Promise
from howsure.maths.binary.ranking import ErrorCurve


@dataclass(frozen=True)
class Decision:
    """The result for one model, output and group. Without a `threshold`, it abstains on every row.

    With one, it acts on a `share` of the rows, with the `observed` error, precision or recall.
    Without, `best` is the best target that the rows support, and `rows_needed` is about how many
    would support the one that was asked for. `effective_rows` is the effective sample size at the
    threshold, or else at the last that was tested.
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
        """Its model, output and group, as far as it has them."""
        labels = (self.model, self.output, *(label or EMPTY for label in self.group))
        return ", ".join(filter(None, labels))


@dataclass(frozen=True)
class Calls:
    """The "yes" or the "no" predictions that a rule acts on. Without rows, `error` is None."""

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

    Rows `without_outcome`, and `unscored` rows, which lack some other value, were counted as
    failures. They are `decisive` where the other rows alone would have given another threshold.
    A score `looks_reversed` where the surer rows are significantly more often wrong.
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
    """A fitted rule. `schema` describes the columns that it reads.

    `without_prediction` counts the past rows that had a forecast but no predicted label. It is None
    for a rule that reads no --prediction, as those of formats 1 and 2 do not.

    The fields after that are not saved. There is a curve and a diagnosis for each decision.
    `either_side_share` is the share of rows that --either-side would act on, where that is more.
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
        """The decisions that have a threshold."""
        return [decision for decision in self.decisions if decision.threshold is not None]

    @property
    def diagnosed(self) -> list[tuple[Decision, Diagnosis]]:
        """Each decision with its diagnosis, which is blank for a rule that was loaded."""
        diagnoses = self.diagnoses or [Diagnosis()] * len(self.decisions)
        return list(zip(self.decisions, diagnoses, strict=True))

    @property
    def notes(self) -> list[str]:
        """Sentences about the rows that could not be used."""
        return [] if self.left_out is None else self.left_out.notes(self.schema)

    @property
    def delay_note(self) -> str:
        return self.schema.delay.note if self.schema.delay else ""
