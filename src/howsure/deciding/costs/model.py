"""A cost rule, which calls each row "yes", "no" or "review" by the probability of an event.

It has two thresholds for each model, output and `--by` group. A *miss* is a "no" where the event
happens, and a *false alarm* a "yes" where it does not. A right call costs nothing, and a review is
taken to be always right. These field names are keys of the JSON.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, Self

import numpy as np

from howsure.common.text import quoted
from howsure.data.schema import Schema
from howsure.deciding.model import BaseRule, Cutoffs, DecisionScope, RecentChange, RuleModel
from howsure.deciding.promise import Measure
from howsure.errors import InputError
from howsure.forecasts.base import Forecast
from howsure.forecasts.binary import Binary
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric

Call = Literal["yes", "no", "review"]
Shortage = Literal["rows", "events", "non-events"]
_KINDS = ("miss", "false_alarm", "review")
LEAST_COST, MOST_COST = 1e-50, 1e50  # their fourth powers are then finite, and above 0


@dataclass(frozen=True)
class Costs:
    """What each error costs, in any one unit. Without a `review`, no person takes a row."""

    miss: float
    false_alarm: float
    review: float | None = None

    @classmethod
    def of(cls, given: object) -> Self:
        """From a user's dict, which is checked."""
        if not isinstance(given, Mapping):
            raise InputError(f"--cost is {given!r}. Give a dict: {{'miss': 20, 'false_alarm': 1}}.")
        amounts: dict[str, float] = {}
        for name, amount in given.items():
            kind = str(name).replace("-", "_")
            if kind not in _KINDS or kind in amounts:
                raise InputError(
                    f"--cost has {quoted([name])}. Give 'miss', 'false-alarm' and, if a person can "
                    "take the row, 'review', each once."
                )
            if kind == "review" and amount is None:
                continue
            if not (isinstance(amount, Real) and LEAST_COST <= float(amount) <= MOST_COST):
                raise InputError(f"The cost of {name!r} is {amount!r}. Give an amount above 0.")
            amounts[kind] = float(amount)
        if not amounts.keys() >= {"miss", "false_alarm"}:
            raise InputError("--cost needs both 'miss' and 'false-alarm'. Give each an amount.")
        return cls(**amounts)

    def check(self, schema: Schema) -> None:
        """Refuse any forecast but an event's probability, of which a low one is a sure "no"."""
        if not schema.two_sided:
            raise InputError(
                "--cost is for an event's --prob, with no --prediction. Use --max-error."
            )

    @property
    def break_even(self) -> float:
        """The event rate q at which q × miss = (1 − q) × false alarm."""
        return self.false_alarm / (self.false_alarm + self.miss)

    @property
    def review_pays(self) -> bool:
        """Whether a review is ever the cheapest call. If so, it is at the break-even rate."""
        return self.review is not None and self.review < self.break_even * self.miss

    @property
    def bayes_rates(self) -> tuple[float, float]:
        """The true event rates under which "no" is cheapest, and from which "yes" is."""
        if self.review is None or not self.review_pays:
            return self.break_even, self.break_even
        return self.review / self.miss, 1 - self.review / self.false_alarm

    def cheapest_fixed_call(self, always_yes: float, always_no: float) -> Call:
        """The cheapest call to give every row, from the mean costs of always "yes" and of "no"."""
        if self.review is not None and self.review < min(always_yes, always_no):
            return "review"
        return "yes" if always_yes < always_no else "no"

    def of_calls(self, yes: Bools, no: Bools, outcome: Floats | float) -> Floats:
        """Each row's cost. One that is called neither "yes" nor "no" is reviewed."""
        errors = yes * (1 - outcome) * self.false_alarm + no * outcome * self.miss
        return np.asarray(np.where(yes | no, errors, self.review or 0.0))


@dataclass(frozen=True)
class CostDecision(DecisionScope):
    """The result for one model, output and group. Without a `threshold`, it calls no row.

    The call is "yes" from the `threshold` up, "no" under `no_below`, and "review" between them. A
    threshold that no probability reaches is infinite. `cost` is for each row, as is that of the
    calls that need no forecast; `saving` is against the cheapest of those.
    """

    threshold: float | None = None
    no_below: float | None = None
    yes_share: float = 0.0
    no_share: float = 0.0
    cost: Metric | None = None
    always_yes: Metric | None = None
    always_no: Metric | None = None
    saving: Metric | None = None


@dataclass(frozen=True)
class CostDiagnosis:
    """What the rows of one decision showed, beside its thresholds.

    Rows `without_outcome`, and `unscored` rows, which lack some other value, widen the intervals.
    `too_few` says why there are no thresholds. In a `recent_change`, the figures are costs.
    """

    without_outcome: int = 0
    unscored: int = 0
    novel: int = 0
    too_few: Shortage | None = None
    recent_change: RecentChange | None = None


@dataclass(frozen=True, eq=False)
class DecisionCurve:
    """The net benefit of "yes" wherever the stated probability reaches each break-even rate."""

    break_even: Floats
    net_benefit: Floats
    base_rate: float


@dataclass(frozen=True, eq=False)
class CostRule(BaseRule):
    """A fitted rule. Each decision's curve and diagnosis are not saved."""

    costs: Costs
    decisions: tuple[CostDecision, ...]
    curves: tuple[DecisionCurve | None, ...] = ()
    diagnoses: tuple[CostDiagnosis, ...] = ()

    @property
    def acting(self) -> list[CostDecision]:
        """The decisions that have thresholds."""
        return [decision for decision in self.decisions if decision.threshold is not None]

    @property
    def diagnosed(self) -> list[tuple[CostDecision, CostDiagnosis]]:
        """Each decision with its diagnosis, which is blank for a rule that was loaded."""
        diagnoses = self.diagnoses or [CostDiagnosis()] * len(self.decisions)
        return list(zip(self.decisions, diagnoses, strict=True))

    @property
    def measure(self) -> Measure:
        return "probability"

    @property
    def makes_calls(self) -> bool:
        return True

    @property
    def call_otherwise(self) -> str | None:
        return None if self.costs.review is None else "review"

    def cutoffs(self) -> Sequence[tuple[DecisionScope, Cutoffs]]:
        """Each decision with its thresholds of "yes" and "no". They are NaN if it calls no row."""
        return [
            (decision, Cutoffs(math.nan, math.nan))
            if decision.threshold is None or decision.no_below is None
            else (decision, Cutoffs(decision.threshold, decision.no_below))
            for decision in self.decisions
        ]

    def acts(self, forecast: Forecast, cutoffs: Cutoffs) -> Bools:
        return self.calls_yes(forecast, cutoffs) | (forecast.as_kind(Binary).prob < cutoffs.no)

    def calls_yes(self, forecast: Forecast, cutoffs: Cutoffs) -> Bools:
        return np.asarray(forecast.as_kind(Binary).prob >= cutoffs.yes)


AnyRule = RuleModel | CostRule
