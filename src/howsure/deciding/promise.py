"""What a rule is asked to keep, and so how a forecast is ranked and when it is wrong."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.binary.ranking import likelier_side_prob
from howsure.maths.types import Bools, Floats
from howsure.roles import flag
from howsure.tables.parsing.numbers import MISSING_LABELS

ASSURANCE = 0.95
Goal = Literal["max_error", "min_precision", "min_recall"]
Measure = Literal["confidence", "probability", "chance", "spread", "width"]


@dataclass(frozen=True)
class Promise:
    """With `either_side`, a low probability is a sure call that the event will not happen."""

    goal: Goal
    target: float
    assurance: float = ASSURANCE
    within: float | None = None
    either_side: bool = False

    @classmethod
    def of(
        cls, goals: dict[Goal, Any], assurance: Any, within: Any, either_side: bool
    ) -> "Promise":
        given = [goal for goal, target in goals.items() if target is not None]
        if len(given) != 1:
            raise InputError(
                "Give one of --max-error, --min-precision and --min-recall, such as "
                "--max-error 0.05."
            )
        if within is not None and not (isinstance(within, Real) and 0 <= float(within) < np.inf):
            raise InputError(f"--within is {within!r}. Give a distance, in the outcome's units.")
        return cls(
            given[0],
            _share(given[0], goals[given[0]], 0),
            _share("assurance", assurance, 0.5),
            None if within is None else float(within),
            bool(either_side),
        )

    def check(self, schema: Schema) -> None:
        """Refuse a forecast of which this cannot be promised."""
        event, number = schema.can(Ability.EVENT), schema.can(Ability.NUMBER)
        ranked = schema.can(Ability.PROBABILITIES) or (number and schema.can(Ability.CLAIMS))
        if not ranked or len(schema.spec.levels) == 1:
            raise InputError(
                "This forecast does not say which rows it is surer of. Give --prob, --classes, "
                "--mean with --sd, --members, an interval, or two or more quantiles."
            )
        if self.goal != "max_error" and not event:
            raise InputError(f"{flag(self.goal)} is for an event's --prob. Use --max-error.")
        if number and self.within is None:
            raise InputError("Say how large a miss counts as wrong, with --within.")
        if not number and self.within is not None:
            raise InputError("--within is for a forecast of a number. Leave it out.")
        if self.either_side and not (self.goal == "max_error" and schema.two_sided):
            raise InputError("--either-side is for an event's --prob with --max-error. Drop it.")
        if schema.roles.joint:
            raise InputError("Each output gets its own promise. Leave --joint out.")

    @property
    def most_wrong(self) -> float:
        return self.as_stated(self.target)

    def as_stated(self, share: float) -> float:
        """A share of errors as a precision or a recall, if that is the goal; and back."""
        return share if self.goal == "max_error" else round(1 - share, 15)

    def measure(self, schema: Schema) -> Measure:
        """What the threshold is of.

        A normal's chance of staying within a distance ranks rows as its spread does, but rounds
        to 1. Only where the tails differ by row does the chance say more.
        """
        if schema.can(Ability.PROBABILITIES):
            return "confidence" if self.goal == "max_error" else "probability"
        if schema.can(Ability.TAILS):
            return "chance"
        return "width" if schema.can(Ability.QUANTILES) else "spread"

    def sign(self, schema: Schema) -> int:
        """−1 where a rule acts at or below its threshold."""
        return -1 if self.measure(schema) in ("spread", "width") else 1

    def measured(self, schema: Schema, forecast: Any) -> Floats:
        """Each row's measure, which is never negative. It is for rows that hold a forecast."""
        match self.measure(schema):
            case "spread":
                return np.asarray(forecast.spread)
            case "width":
                return np.asarray(np.ptp(forecast.values, axis=1))
            case "chance":
                with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                    z = np.where(forecast.sd > 0, self.within / forecast.sd, np.inf)
                return np.asarray(np.abs(1 - 2 * forecast.standard_cdf(-z)))
        prob: Floats = next(forecast.events(np.zeros(len(forecast)))).prob
        return likelier_side_prob(prob) if self.either_side else prob

    def wrong(self, forecast: Any, outcome: Floats) -> Bools:
        """Whether acting on each row would be a mistake. A tie for the top class is one."""
        if self.within is not None:
            rounding = 4 * np.spacing(np.abs(outcome))  # 1.1 − 1 is within 0.1
            return np.asarray(np.abs(outcome - forecast.center) > self.within + rounding)
        event = next(forecast.events(outcome))
        return np.asarray(event.happened != (event.prob >= 0.5 if self.either_side else 1))


def has_prediction(cases: Cases) -> Bools:
    """False where the --prediction is empty, so that there is no call to act on."""
    if not cases.schema.roles.prediction:
        return np.ones(len(cases), dtype=bool)
    predictions = cases.groups("prediction")
    stated = [(label or "").lower() not in MISSING_LABELS for (label,) in predictions.keys]
    return np.asarray(np.array(stated, dtype=bool)[predictions.codes])


def _share(name: str, value: Any, least: float) -> float:
    if not isinstance(value, Real) or not (0 < float(value) < 1 and float(value) >= least):
        raise InputError(f"{flag(name)} is {value!r}. Give a share between {least:g} and 1.")
    return float(f"{value!s}")
