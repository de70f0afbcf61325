"""What a rule is asked to guarantee; and so how rows are ranked, and when one is wrong.

A rule acts on the rows whose forecast is sure enough, and abstains on the rest. A `Schema`
describes a table's columns, and its roles say which holds what. Its abilities say what the forecast
states: `PROBABILITIES` of classes, or of one `EVENT`; or a `NUMBER`, with `CLAIMS` about its
uncertainty, such as `QUANTILES` or the weight of its `TAILS`. The spread is the stated standard
deviation, and the width is the distance between the outermost stated quantiles. `Cases` is a batch
of rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Literal, Self, cast

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import (
    Ability,
    Event,
    Forecast,
)
from howsure.forecasts.binary import Binary
from howsure.forecasts.normal import LocationScale
from howsure.maths.binary.ranking import likelier_side_prob
from howsure.maths.types import Bools, Floats
from howsure.roles import flag
from howsure.tables.parsing.numbers import MISSING_LABELS

ASSURANCE = 0.95
Goal = Literal["max_error", "min_precision", "min_recall"]
Measure = Literal["confidence", "probability", "chance", "spread", "width"]


@dataclass(frozen=True)
class Promise:
    """With probability `assurance`, the rule's true error, precision or recall meets the `target`.

    A forecast of a number is wrong where it misses by more than `within`. With `either_side`, a low
    probability is a sure prediction that the event will not happen. With `each_side` too, the
    "yes" calls and the "no" calls each have a threshold, and both meet the target.
    """

    goal: Goal
    target: float
    assurance: float = ASSURANCE
    within: float | None = None
    either_side: bool = False
    each_side: bool = False

    @classmethod
    def of(
        cls,
        targets: Mapping[Goal, object],
        assurance: object,
        within: object,
        either_side: bool | None,
        each_side: bool,
    ) -> Self:
        """From a user's arguments, which are checked. Exactly one goal must have a target."""
        goals = [goal for goal, target in targets.items() if target is not None]
        if len(goals) != 1:
            raise InputError(
                "Give one of --max-error, --min-precision and --min-recall, such as "
                "--max-error 0.05. Or say what errors cost, with --cost."
            )
        if each_side and either_side is not None and not either_side:
            raise InputError("--each-side also acts on low probabilities. Leave --high-only out.")
        (goal,) = goals
        distance = None if within is None else _checked_distance(within)
        return cls(
            goal=goal,
            target=_checked_share(goal, targets[goal], least=0),
            assurance=_checked_share("assurance", assurance, least=0.5),
            within=distance,
            either_side=bool(either_side or each_side),
            each_side=bool(each_side),
        )

    def check(self, schema: Schema) -> None:
        """Refuse a forecast that cannot rank its rows by certainty, or does not suit these options.

        A schema is `two_sided` if it has an event's probability, so that a low one is a sure "no".
        With `joint`, its intervals are stated to hold all of a row's outputs at once.
        """
        is_event, is_number = schema.can(Ability.EVENT), schema.can(Ability.NUMBER)
        states_spread = is_number and schema.can(Ability.CLAIMS)
        is_one_quantile = len(schema.spec.levels) == 1
        if not (schema.can(Ability.PROBABILITIES) or states_spread) or is_one_quantile:
            raise InputError(
                "This forecast does not say which rows it is surer of. Give --prob, --classes, "
                "--mean with --sd, --members, an interval, or two or more quantiles."
            )
        if self.goal != "max_error" and not is_event:
            raise InputError(f"{flag(self.goal)} is for an event's --prob. Use --max-error.")
        if is_number and self.within is None:
            raise InputError("Say how large a miss counts as wrong, with --within.")
        if not is_number and self.within is not None:
            raise InputError("--within is for a forecast of a number. Leave it out.")
        if self.either_side and not (self.goal == "max_error" and schema.two_sided):
            option = "--each-side" if self.each_side else "--either-side"
            raise InputError(f"{option} is for an event's --prob with --max-error. Drop it.")
        if schema.roles.joint:
            raise InputError("Each output gets its own promise. Leave --joint out.")

    @property
    def is_recall(self) -> bool:
        return self.goal == "min_recall"

    @property
    def alpha(self) -> float:
        """The allowed chance that one threshold breaks its promise. Two sides share it equally."""
        return (1 - self.assurance) / (2 if self.each_side else 1)

    @property
    def max_failure_rate(self) -> float:
        """The target as an upper limit: on the error rate, on 1 − precision or on 1 − recall."""
        return self.on_goal_scale(self.target)

    def on_goal_scale(self, rate: float) -> float:
        """A failure rate as a precision or a recall, if that is the goal. It is its own inverse."""
        return rate if self.goal == "max_error" else round(1 - rate, 15)

    def measure(self, schema: Schema) -> Measure:
        """The quantity that the threshold is on.

        "chance" is the stated probability of missing by at most `within`. For a normal forecast it
        ranks rows as the spread does, but rounds to 1. So it serves only where tails differ.
        """
        if schema.can(Ability.PROBABILITIES):
            return "confidence" if self.goal == "max_error" else "probability"
        if schema.can(Ability.TAILS):
            return "chance"
        return "width" if schema.can(Ability.QUANTILES) else "spread"

    def sign(self, schema: Schema) -> int:
        """1 where a higher measure is surer. −1 where a lower one is: a spread or a width."""
        return -1 if self.measure(schema) in ("spread", "width") else 1

    def scores(self, schema: Schema, forecast: Forecast) -> Floats:
        """How sure each row's forecast is: sign × its `measure`, so that higher is always surer.

        For classes that is the top class's probability. With `either_side`, it is the larger of p
        and 1 − p. No row may lack a forecast.
        """
        if schema.can(Ability.EVENT):
            prob = forecast.as_kind(Binary).prob
            return likelier_side_prob(prob) if self.either_side else prob
        match self.measure(schema):
            case "spread":
                return -forecast.as_numbers.spread
            case "width":
                return np.asarray(-np.ptp(forecast.as_quantiles.values, axis=1))
            case "chance":
                assert self.within is not None
                return _chance_within(cast(LocationScale, forecast), self.within)
        no_outcomes = np.zeros(len(forecast))  # the probability does not depend on them
        return _predicted_event(forecast, no_outcomes).prob

    def is_wrong(self, forecast: Forecast, outcome: Floats) -> Bools:
        """Whether acting on each row would be an error.

        A number is wrong if its centre misses by more than `within`. Otherwise the prediction is
        the top class, where a tie is an error; or the event; or with `either_side`, its likelier
        side.
        """
        if self.within is not None:
            miss = np.abs(outcome - forecast.as_numbers.center)
            rounding = 4 * np.spacing(np.abs(outcome))  # so that 1.1 − 1 is within 0.1
            return np.asarray(miss > self.within + rounding)
        event = _predicted_event(forecast, outcome)
        if self.either_side:
            return np.asarray(event.happened != says_yes(forecast))
        return np.asarray(event.happened != 1)


def says_yes(forecast: Forecast) -> Bools:
    """Whether an event is the likelier side. At one half, it is."""
    return np.asarray(forecast.as_kind(Binary).prob >= 0.5)


def _predicted_event(forecast: Forecast, outcome: Floats) -> Event:
    """The forecast's event or, for classes, "the top class is right": its `prob` and `happened`."""
    return next(forecast.as_probabilities.events(outcome))


def _chance_within(forecast: LocationScale, distance: float) -> Floats:
    """P(|outcome − mean| ≤ distance) = 1 − 2F(−distance / sd), for a symmetric distribution F."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        z = np.where(forecast.sd > 0, distance / forecast.sd, np.inf)
    return np.asarray(np.abs(1 - 2 * forecast.standard_cdf(-z)))


def has_prediction(cases: Cases) -> Bools:
    """False for a row whose predicted label (--prediction) is empty: it has nothing to act on."""
    if not cases.schema.roles.prediction:
        return np.ones(len(cases), dtype=bool)
    predictions = cases.groups("prediction")  # the distinct labels, and each row's code among them
    is_label = [(label or "").lower() not in MISSING_LABELS for (label,) in predictions.keys]
    return np.asarray(np.array(is_label, dtype=bool)[predictions.codes])


def _checked_distance(within: object) -> float:
    if not (isinstance(within, Real) and 0 <= float(within) < np.inf):
        raise InputError(f"--within is {within!r}. Give a distance, in the outcome's units.")
    return float(within)


def _checked_share(name: str, value: object, least: float) -> float:
    """The option `name` as a float. It must lie strictly between 0 and 1, and reach `least`."""
    if not isinstance(value, Real) or not (0 < float(value) < 1 and float(value) >= least):
        raise InputError(f"{flag(name)} is {value!r}. Give a share between {least:g} and 1.")
    return float(f"{value!s}")  # through its decimal, so that a float32 0.9 is 0.9
