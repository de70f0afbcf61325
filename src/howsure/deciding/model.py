"""A rule, which acts on the rows whose forecast is sure enough, and abstains on the rest.

It has a decision for each model, output and `--by` group, whose threshold keeps the `Promise`: a
target for the error rate, the precision or the recall. A side is the "yes" or the "no" predictions
of an event, and with `each_side` each has its own threshold. A score is the quantity that is
compared with a threshold, signed so that higher is surer. A row is novel if its features are unlike
those of the fitted rows. These field names are keys of the JSON.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from howsure.common.text import EMPTY, Key
from howsure.data.left_out import LeftOut
from howsure.data.schema import Schema
from howsure.deciding.promise import Measure, Promise, says_yes
from howsure.forecasts.base import Forecast
from howsure.maths.binary.ranking import ErrorCurve
from howsure.maths.types import Bools, Floats
from howsure.repairs.novelty import NoveltyTest

Side = Literal["yes", "no"]


@dataclass(frozen=True)
class DecisionScope:
    """The rows that one decision is for. It has a `side` only where each side has a promise."""

    model: str | None
    output: str | None
    group: Key
    rows: int
    side: Side | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        """Its model, output, group and side, as far as it has them."""
        labels = (self.model, self.output, *(label or EMPTY for label in self.group), self.side)
        return ", ".join(filter(None, labels))


@dataclass(frozen=True)
class Decision(DecisionScope):
    """The result for one model, output and group. Without a `threshold`, it abstains on every row.

    With one, it acts on a `share` of the rows, with the `observed` error, precision or recall.
    Without, `best` is the best target that the rows support, and `rows_needed` is about how many
    would support the one that was asked for. `effective_rows` is the effective sample size at the
    threshold, or else at the last that was tested.
    """

    effective_rows: int = 0
    threshold: float | None = None
    share: float = 0.0
    observed: float | None = None
    best: float | None = None
    rows_needed: int | None = None


def overall_share(decisions: Sequence[Decision]) -> float:
    """The share of all their rows that are acted on."""
    rows_acted_on = sum(decision.share * decision.rows for decision in decisions)
    return rows_acted_on / sum(decision.rows for decision in decisions)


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
    """The error, precision, recall or cost from the time `since` on, and before it."""

    since: str
    observed: float
    earlier: float


@dataclass(frozen=True)
class Diagnosis:
    """What the test of one decision showed, beside its threshold.

    Rows `without_outcome`, and `unscored` rows, which lack some other value, were counted as
    failures. They are `decisive` where the other rows alone would have given another threshold.
    A score `looks_reversed` where the surer rows are significantly more often wrong. The `novel`
    rows have unusual features, and were tested as rows that it does not act on.
    """

    without_outcome: int = 0
    unscored: int = 0
    decisive: bool = False
    few_units: FewUnits | None = None
    recent_change: RecentChange | None = None
    looks_reversed: bool = False
    yes_calls: Calls | None = None
    no_calls: Calls | None = None
    novel: int = 0


class Cutoffs(NamedTuple):
    """The thresholds of "yes" and of "no" calls: for all rows, or for each. NaN never acts."""

    yes: Floats | float
    no: Floats | float


@dataclass(frozen=True, eq=False)
class BaseRule(ABC):
    """A fitted rule. `schema` describes the columns that it reads.

    With a `novelty` test, it never acts on a row whose features are unlike those of the past rows.
    `without_prediction` counts the past rows that had a forecast but no predicted label. It is None
    for a rule that reads no --prediction, as those of formats 1 and 2 do not. `left_out` is not
    saved.
    """

    schema: Schema
    _: KW_ONLY
    novelty: NoveltyTest | None = None
    without_prediction: int | None = None
    left_out: LeftOut | None = None

    @property
    def notes(self) -> list[str]:
        """Sentences about the rows that could not be used, and about any delay."""
        left_out = [] if self.left_out is None else self.left_out.notes(self.schema)
        return [*left_out, self.schema.delay.note] if self.schema.delay else left_out

    @property
    @abstractmethod
    def measure(self) -> Measure:
        """The quantity that the thresholds are on."""

    @property
    @abstractmethod
    def makes_calls(self) -> bool:
        """Whether `apply` also says which call it makes, "yes" or "no"."""

    @property
    def call_otherwise(self) -> str | None:
        """The call of a row that is not acted on."""
        return None

    @abstractmethod
    def cutoffs(self) -> Sequence[tuple[DecisionScope, Cutoffs]]:
        """The thresholds of each model, output and group."""

    @abstractmethod
    def acts(self, forecast: Forecast, cutoffs: Cutoffs) -> Bools:
        """Whether each row's forecast is sure enough. No row may lack one."""

    @abstractmethod
    def calls_yes(self, forecast: Forecast, cutoffs: Cutoffs) -> Bools:
        """For a rule that makes calls: whether each row's is "yes", if it is acted on."""


@dataclass(frozen=True, eq=False)
class RuleModel(BaseRule):
    """A rule that keeps a promise. If that is for each side, a "no" decision follows each "yes".

    The fields after `decisions` are not saved. There is a curve and a diagnosis for each decision.
    `either_side_share` is the share of rows that --either-side would act on, where that is more.
    """

    promise: Promise
    decisions: tuple[Decision, ...]
    curves: tuple[ErrorCurve | None, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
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
    def measure(self) -> Measure:
        return self.promise.measure(self.schema)

    @property
    def makes_calls(self) -> bool:
        return self.promise.each_side

    def cutoffs(self) -> Sequence[tuple[DecisionScope, Cutoffs]]:
        """For each model, output and group, its "yes" and "no" thresholds as scores.

        The sign is −1 where lower is surer, as for a spread. The two are equal unless each side has
        its own, and NaN where no threshold was safe.
        """
        sign = self.promise.sign(self.schema)
        scores = [math.nan if d.threshold is None else sign * d.threshold for d in self.decisions]
        if self.promise.each_side:
            pairs = map(Cutoffs, scores[::2], scores[1::2])
            return list(zip(self.decisions[::2], pairs, strict=True))
        return list(zip(self.decisions, map(Cutoffs, scores, scores), strict=True))

    def acts(self, forecast: Forecast, cutoffs: Cutoffs) -> Bools:
        """Whether each row's score reaches its cutoff; with `each_side`, its likelier side's."""
        scores = self.promise.scores(self.schema, forecast)
        if self.promise.each_side:
            return np.asarray(scores >= np.where(says_yes(forecast), *cutoffs))
        return np.asarray(scores >= cutoffs.yes)

    def calls_yes(self, forecast: Forecast, cutoffs: Cutoffs) -> Bools:
        return says_yes(forecast)
