"""What is asked of a repair, checked once against what it can give.

A *repair* is a fitted correction of a forecast's stated uncertainty, and a *part* is that of one
model in one group. A *threshold* is the conformal quantile of n calibration scores, which sizes a
set or an interval. A `Thresholds` table has that of every level. A *lone quantile* is a forecast of
one quantile only, whose repair is that one-sided bound. *Joint* intervals hold all of a row's
outputs at once. An *ability* is what a kind of forecast states, such as class probabilities.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Self, cast

import numpy as np

from howsure.common.limits import MAX_QUANTILE_LEVELS
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.conformal import Thresholds, exact_level, rows_needed
from howsure.repairs.conformal.bands import SIDES, Side
from howsure.repairs.conformal.sets import SET_RULES, SetRule
from howsure.repairs.model import OutputRepair, Part, RepairModel
from howsure.validation.arrays import as_levels

_ABOUT: dict[Ability, str] = {
    Ability.EVENT: "the probability of an event",
    Ability.CLASSES: "class probabilities",
    Ability.NUMBER: "forecasts of numbers",
}


@dataclass(frozen=True, eq=False)
class Request:
    """The options of `apply`. `rule` and `allow_empty` are for sets of classes."""

    level: Fraction
    side: Side = "both"
    joint: bool = False
    quantiles: tuple[float, ...] = ()
    rule: SetRule = "smallest"
    allow_empty: bool = False

    @classmethod
    def of(
        cls,
        fitted: RepairModel,
        level: Any = None,
        side: str = "both",
        joint: bool | None = None,
        quantiles: Any = None,
        rule: str = "smallest",
        allow_empty: bool = False,
    ) -> Self:
        """The request for these options, refusing any that this repair cannot serve.

        A level, or `joint`, that is left out is the one that the repair was fitted with.
        """
        levels = () if quantiles is None or np.size(quantiles) == 0 else quantile_levels(quantiles)
        for option, is_given, abilities in (
            ("--level", level is not None, (Ability.CLASSES, Ability.NUMBER)),
            ("--side", side != "both", (Ability.NUMBER,)),
            ("--joint", joint, (Ability.NUMBER,)),
            ("--quantile", levels, (Ability.NUMBER,)),
            ("--sets", rule != "smallest", (Ability.CLASSES,)),
            ("--allow-empty", allow_empty, (Ability.CLASSES,)),
        ):
            if is_given:
                require_ability(fitted, option, "Leave it out.", *abilities)
        schema, side = fitted.schema, _one_of(side, SIDES, "--side")
        level = exact_level(schema.level if level is None else level)
        if lone := fitted.lone_quantile:
            lone.check_level(float(level))
            lone.check_quantiles(np.array(levels))
            if side not in ("both", lone.side):
                raise lone.refusal(f"--side {side}")
            level, side = lone.level, lone.side
        elif schema.roles.shortfall:  # it is of no use without its quantile
            levels = [*schema.spec.levels, *levels]
        if joint is None:
            joint = schema.roles.joint  # whether the fit was given --joint
        return cls(
            level,
            cast(Side, side),
            bool(joint) and len(schema.outputs) > 1,
            tuple(dict.fromkeys(levels)),
            cast(SetRule, _one_of(rule, SET_RULES, "--sets")),
            bool(allow_empty),
        )


def quantile_levels(levels: Any) -> list[float]:
    if np.size(levels) > MAX_QUANTILE_LEVELS:
        raise InputError(f"Ask for at most {MAX_QUANTILE_LEVELS:,} quantiles at a time.")
    return list(as_levels(levels, "levels").tolist())


def require_ability(fitted: RepairModel, asked: str, remedy: str, *one_of: Ability) -> None:
    """Refuse what was `asked`, unless the repair is of a forecast with one of these abilities."""
    if not any(map(fitted.schema.can, one_of)):
        repaired = next(about for ability, about in _ABOUT.items() if fitted.schema.can(ability))
        raise InputError(
            f"{asked} is for {' or '.join(_ABOUT[ability] for ability in one_of)}, and this "
            f"repair is for {repaired}. {remedy}"
        )


def _one_of(value: object, choices: Sequence[str], option: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} is {value!r}. Choose {', '.join(choices)}.")
    return value


class InfiniteThreshold(NamedTuple):
    part: Part
    calibration_size: float
    level: Fraction  # at which its table was read


def infinite_thresholds(
    fitted: RepairModel, request: Request, parts: Sequence[Part]
) -> Iterator[InfiniteThreshold]:
    """The request's thresholds that are infinite: n is too small, or scores are infinite."""
    ample_size = rows_needed((1 + request.level) / 2) + 1
    for part in parts:
        for repair in part.outputs:
            tables, level = _tables_read(fitted, request, part, repair)
            for table in tables:
                # Thousands of groups make it worth ruling most out before the exact rank is found.
                may_be_infinite = table.n < ample_size or table.scores[-1] == np.inf
                if may_be_infinite and table.at(level) == np.inf:
                    yield InfiniteThreshold(part, table.n, level)


def _tables_read(
    fitted: RepairModel, request: Request, part: Part, repair: OutputRepair
) -> tuple[Sequence[Thresholds], Fraction]:
    """The tables that answer the request for one output, and the level at which they are read.

    A repair of numbers has `bands`, and one of classes has `sets`. `start` and `joint_start` pick
    the tables of the fitted interval that is nearest to the level.
    """
    spec, level, side = fitted.schema.spec, request.level, request.side
    if not repair.bands:
        return (repair.sets.tables(request.rule) if repair.sets else ()), level
    if request.joint:
        _, joint = part.joint_start(spec, level, side)
        return [getattr(joint.thresholds, side)], level
    _, thresholds = repair.start(spec, level, side)
    if side == "both" and repair.number_step.per_side:  # each end has half of the misses
        return [thresholds.lower, thresholds.upper], (1 + level) / 2
    return [getattr(thresholds, side)], level
