"""What is asked of a repair, checked once against what it can give."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self, cast

import numpy as np

from howsure.common.limits import MAX_QUANTILE_LEVELS
from howsure.common.text import Key, counted, key_names, level_text
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.conformal import Thresholds, exact_level, rows_needed
from howsure.repairs.conformal.bands import SIDES, Side
from howsure.repairs.conformal.sets import SET_RULES, SetRule
from howsure.repairs.model import Part, RepairModel
from howsure.validation.arrays import as_levels

_ABOUT: dict[Ability, str] = {
    Ability.EVENT: "the probability of an event",
    Ability.CLASSES: "class probabilities",
    Ability.NUMBER: "forecasts of numbers",
}


@dataclass(frozen=True, eq=False)
class Request:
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
        """A level, or `joint`, that is left out is the one that the repair was fitted with."""
        levels = () if quantiles is None or np.size(quantiles) == 0 else quantile_levels(quantiles)
        for option, given, abilities in (
            ("--level", level is not None, (Ability.CLASSES, Ability.NUMBER)),
            ("--side", side != "both", (Ability.NUMBER,)),
            ("--joint", joint, (Ability.NUMBER,)),
            ("--quantile", levels, (Ability.NUMBER,)),
            ("--sets", rule != "smallest", (Ability.CLASSES,)),
            ("--allow-empty", allow_empty, (Ability.CLASSES,)),
        ):
            if given:
                require_ability(fitted, option, "Leave it out.", *abilities)
        schema, side = fitted.schema, _one_of(side, SIDES, "--side")
        level = exact_level(schema.level if level is None else level)
        if lone := fitted.lone_quantile:
            lone.check_level(float(level))
            lone.check_quantiles(np.array(levels))
            if side not in ("both", lone.side):
                raise lone.refusal(f"--side {side}")
            level, side = lone.level, lone.side
        return cls(
            level,
            cast(Side, side),
            bool(schema.roles.joint if joint is None else joint) and len(schema.outputs) > 1,
            tuple(dict.fromkeys(levels)),
            cast(SetRule, _one_of(rule, SET_RULES, "--sets")),
            bool(allow_empty),
        )


def quantile_levels(levels: Any) -> list[float]:
    if np.size(levels) > MAX_QUANTILE_LEVELS:
        raise InputError(f"Ask for at most {MAX_QUANTILE_LEVELS:,} quantiles at a time.")
    return list(as_levels(levels, "levels").tolist())


def require_ability(fitted: RepairModel, asked: str, remedy: str, *one_of: Ability) -> None:
    if not any(map(fitted.schema.can, one_of)):
        own = next(about for ability, about in _ABOUT.items() if fitted.schema.can(ability))
        raise InputError(
            f"{asked} is for {' or '.join(_ABOUT[ability] for ability in one_of)}, and this "
            f"repair is for {own}. {remedy}"
        )


def _one_of(value: object, choices: Sequence[str], option: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} is {value!r}. Choose {', '.join(choices)}.")
    return value


def placement_notices(fitted: RepairModel, census: Counter[Key]) -> Iterator[str]:
    """Which rows have no repair of their own."""
    roles = fitted.schema.roles
    found = {key: fitted.parts_for(key) for key in census}
    if unknown := [key for key, parts in found.items() if not parts]:
        yield (
            f"No repair was fitted for the {roles.names('model')[0]} "
            f"{key_names([key[:1] for key in unknown])}, so the new cells are empty in "
            f"{counted(sum(census[key] for key in unknown), 'row')}. Fit again with its rows."
        )
    pooled = [key for key, parts in found.items() if any(part.group is None for part in parts)]
    if roles.by and pooled:
        yield (
            f"The pooled repair was used for {counted(sum(census[key] for key in pooled), 'row')} "
            f"of groups that are new, or were too small for their own: {key_names(pooled)}."
        )


def unbounded_notice(fitted: RepairModel, request: Request, parts: Sequence[Part]) -> str | None:
    """Why some of these parts' intervals are infinite, or their sets hold a class regardless."""
    faults = list(_unbounded(fitted, request, parts))
    if not faults:
        return None
    _, cases, level = min(faults, key=lambda fault: fault[1])
    keys = [(*filter(None, [part.model]), *(part.group or ())) for part, *_ in faults]
    whose = f" for {key_names([key for key in keys if key])}" if any(keys) else ""
    what = "The interval is infinite"
    if fitted.schema.can(Ability.CLASSES):
        rare = request.rule == "per-class"
        what = "Every set holds the rarest classes" if rare else "Every set holds every class"
    told = f"{what} at {level_text(float(request.level))}{whose}"
    if cases >= rows_needed(level):
        return f"{told}: too many rows stated no spread and missed. Fit with --method auto."
    return (
        f"{told}: {rows_needed(level):,} rows are needed for the threshold, and it has "
        f"{int(cases):,} (copies of a case count once, and a fitted step takes its own share). "
        "Ask for a lower --level, or fit on more rows."
    )


def _unbounded(
    fitted: RepairModel, request: Request, parts: Sequence[Part]
) -> Iterator[tuple[Part, float, Fraction]]:
    """Each infinite threshold's part, the cases behind it, and the level it was asked for."""
    spec, level, side = fitted.schema.spec, request.level, request.side
    ample = rows_needed((1 + level) / 2)
    for part in parts:
        for repair in part.outputs:
            tables: Sequence[Thresholds] = ()
            asked = level
            if repair.bands:
                if request.joint:
                    margins = part.joint_start(spec, level, side)[1].thresholds
                else:
                    margins = repair.start(spec, level, side)[1]
                tables = [getattr(margins, side)]
                if side == "both" and repair.step.per_side and not request.joint:
                    tables, asked = [margins.lower, margins.upper], (1 + level) / 2
            elif repair.sets:
                tables = repair.sets.tables(request.rule)
            for table in tables:
                if (table.n < ample + 1 or table.scores[-1] == np.inf) and table.at(
                    asked
                ) == np.inf:
                    yield part, table.n, asked
