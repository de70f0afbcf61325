"""A fit from start to end: the repair at once, and its story when that is first asked for."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.data.cases import Batch, keys_of
from howsure.data.dataset import Rows
from howsure.data.groups import Groups, tracks_of
from howsure.data.layouts.long import require_levels
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.limits import LARGEST
from howsure.maths.types import Floats
from howsure.repairs import split
from howsure.repairs.history import History, histories
from howsure.repairs.holdout import check, moment
from howsure.repairs.methods.registry import AUTO, named_method
from howsure.repairs.model import LEAST_LEVEL, Part, RepairModel
from howsure.repairs.outputs import NumberRepair, repair_for
from howsure.repairs.requests import Request, unbounded_notice
from howsure.repairs.sample import Limits
from howsure.repairs.sampling import fitted_rows
from howsure.repairs.selection import FEWEST_FOR_A_MAP, POOLED, Choice, Fitter
from howsure.repairs.story import FAILED, LAST_TIME, Account, HoldoutAudit, Shortfall, Story
from howsure.text import counted, key_names, level_text, percent, quoted

Limit = float | Mapping[str, float] | None
_Given = list[float | None]  # for each track

# Rows that share a cluster or a moment can count as one, and so few set no reliable threshold.
_FEW_UNITS = 30
# Were 0 no limit, about as many outcomes would lie just below it as just above.
_NEAR_A_FLOOR = 5
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class Fit:
    """It holds the fitted rows, which the checks need."""

    fitted: RepairModel
    notices: tuple[str, ...]
    _rows: Rows
    _batch: Batch
    _runs: list[tuple[History, Fitter]]

    @cached_property
    def checks(self) -> tuple[HoldoutAudit, ...]:
        found = (check(self.fitted, f, h, self._batch, self._rows) for h, f in self._runs)
        return tuple(each for each in found if each is not None)

    @cached_property
    def story(self) -> Story:
        history = self._runs[0][0]
        held_out = _held_out(history) if self.checks else "There are too few rows to hold any out."
        if self.fitted.schema.roles.time:
            last = max(self._batch.frame["time"].gather(run.rows).max() for run, _ in self._runs)  # type: ignore[type-var]
            held_out += f" {LAST_TIME} {moment(last)}."
        return Story(
            tuple(account for run in self._runs for account in self._accounts(*run)),
            tuple(trial for each in self.checks for trial in each.trials),
            held_out,
            self._failure() or self._guarantee(history),
            self.notices,
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """Rows held out at random fail only by chance, so without a time the checks can wait."""
        at_risk = self.fitted.family.conformal and self.fitted.schema.roles.time
        return (*self.notices, *filter(None, [self._failure() if at_risk else ""]))

    def _failure(self) -> str:
        short = sorted((s for c in self.checks for s in c.shortfalls), key=lambda s: s.coverage)
        if not short:
            return ""
        level, numbers = level_text(self.fitted.schema.level), self.fitted.family is NumberRepair
        held = "; ".join(f"{percent(each.coverage)}{_whose(each)}" for each in short[:_MOST_NAMED])
        more = f"; and {len(short) - _MOST_NAMED:,} more" * (len(short) > _MOST_NAMED)
        rows, remedy = "held-out", "Fit on more rows, like those that it will meet."
        if any(split.follows_time(history) for history, _ in self._runs):
            adapt = ", or let the intervals follow with --adapt" * numbers
            rows, remedy = "latest", f"Find what changed, and fit on the rows since then{adapt}."
        return (
            f"{FAILED} the {rows} rows: its {level} {'intervals' if numbers else 'sets'} covered "
            f"{held}{more}. So {level} cannot be promised. {remedy}"
        )

    def _accounts(self, history: History, fitter: Fitter) -> Iterator[Account]:
        schema, part = self.fitted.schema, self.fitted.by_key[history.model, None]
        small = set(fitter.small_groups)
        own = [choices for key, choices in fitter.choices.items() if key and key not in small]
        for index, track in enumerate(tracks_of(schema, history.model)):
            choice, sample = fitter.choices[None][index], history.samples[index]
            step = part.outputs[index].step
            groups = Counter(getattr(each[index].method, "method", POOLED) for each in own)
            groups[POOLED] += len(small)
            yield Account(
                history.model,
                schema.tracks[track].output,
                len(sample),
                step.method,
                _reason(choice, fitter.named is not None),
                step.meaning(sample, schema.level),
                choice.contest,
                dict((+groups).most_common()),
            )

    def _guarantee(self, history: History) -> str:
        schema, family = self.fitted.schema, self.fitted.family
        future = "It assumes that the future resembles the past: watch it with howsure monitor."
        timed = split.follows_time(history)
        if not family.conformal:
            return future.replace("It", "The repair", 1) if timed else ""
        what = (
            "An interval holds the outcome" if family is NumberRepair else "A set holds the class"
        )
        promise = f"{what} at least {level_text(schema.level)} of the time"
        if history.independent:
            return f"{promise}, on average, if new rows are independent and drawn like these."
        roles = {"time": "times", "cluster": "clusters", "weight": "weights"}
        why = " and ".join(word for role, word in roles.items() if schema.roles.names(role))
        approximate = f"{promise}. With {why}, that guarantee is approximate."
        count, unit = min(
            (each for run, _ in self._runs for each in _units(run)), default=(_FEW_UNITS, "")
        )
        if count < _FEW_UNITS:
            approximate = (
                f"The rows come from only {counted(count, unit)}, so {level_text(schema.level)} "
                f"cannot be promised: on a new {unit}, coverage may be well below it. "
                f"Fit on {_FEW_UNITS} or more."
            )
        return f"{approximate} {future}" if schema.roles.time else approximate


def learn(rows: Rows, method: str, floor: Limit, ceiling: Limit) -> Fit:
    schema = rows.schema
    named = None if method == AUTO else named_method(schema.forecast_type, method)
    floors, ceilings = _given_limits(schema, floor, ceiling)
    if schema.roles.joint and repair_for(schema.forecast_type) is not NumberRepair:
        raise InputError("--joint is for intervals of several numbers. Leave it out.")
    if not LEAST_LEVEL <= schema.level <= 1 - LEAST_LEVEL:
        raise InputError(f"--level is {schema.level!r}. Give a share such as 0.9.")
    require_levels(schema, rows.frames)
    batch, total = fitted_rows(rows)
    from_zero = [
        low is None and _stops_at_zero(forecast, outcome)
        for low, forecast, outcome in zip(floors, batch.forecasts, batch.outcomes, strict=True)
    ]
    limits = tuple(
        Limits(
            0.0 if zero else -math.inf if low is None else low, math.inf if high is None else high
        )
        for zero, low, high in zip(from_zero, floors, ceilings, strict=True)
    )
    runs = []
    parts: list[Part] = []
    for history in histories(batch, rows, limits):
        fitter = Fitter(schema, named)
        history = fitter.prepared(history)
        parts += fitter.parts(history)
        runs.append((history, fitter))
    # The filter chose the fitted rows, and says nothing of new ones.
    kept = replace(schema, roles=replace(schema.roles, where=None, regime=None))
    fitted = RepairModel(kept, limits, tuple(parts))
    notices = (*_notices(fitted, runs, batch, total), *_floor_notice(schema, from_zero))
    return Fit(fitted, notices, rows, batch, runs)


def _stops_at_zero(forecast: Any, outcome: Floats) -> bool:
    if repair_for(type(forecast)) is not NumberRepair or (outcome < 0).any():
        return False
    if not (outcome > 0).any():
        return False
    near = forecast.present & (outcome <= np.nanmedian(outcome) / 10)
    # Beside a forecast of 0 or less, a small outcome says nothing of a limit.
    return bool(((outcome[near] == 0) | (forecast[near].center > 0)).sum() >= _NEAR_A_FLOOR)


def _floor_notice(schema: Schema, from_zero: list[bool]) -> Iterator[str]:
    names = [track.outcome[0] for track in compress(schema.tracks, from_zero)]
    if names:
        yield (
            f"The outcomes in {quoted(list(dict.fromkeys(names)))} reach down to 0 and never "
            "below, so 0 is taken as the floor. If they can be negative, fit with --floor=-inf."
        )


def _given_limits(schema: Schema, floor: Limit, ceiling: Limit) -> tuple[_Given, _Given]:
    limited = floor is not None or ceiling is not None
    if limited and repair_for(schema.forecast_type) is not NumberRepair:
        raise InputError("--floor and --ceiling are for forecasts of numbers. Leave them out.")
    outputs = [track.outcome[0] for track in schema.tracks]
    floors = _for_each(floor, outputs, "--floor", -math.inf)
    ceilings = _for_each(ceiling, outputs, "--ceiling", math.inf)
    for output, low, high in zip(outputs, floors, ceilings, strict=True):
        if low is not None and high is not None and low >= high:
            raise InputError(
                f"For {output!r}, --floor {low:g} is not below --ceiling {high:g}. Correct them."
            )
    return floors, ceilings


def _for_each(limit: Any, outputs: list[str], option: str, none: float) -> _Given:
    given = dict(limit) if isinstance(limit, Mapping) else dict.fromkeys(outputs, limit)
    by_output: dict[str, Any] = {}
    for name, value in given.items():
        named = [name] if name in outputs else [o for o in outputs if fnmatchcase(o, str(name))]
        if not named:
            raise InputError(
                f"{option} names {name!r}, which is not an outcome. "
                f"The outcomes: {quoted(list(dict.fromkeys(outputs)))}."
            )
        by_output |= dict.fromkeys(named, value)
        if value is not None and not (
            isinstance(value, Real) and (value == none or abs(float(value)) <= LARGEST)
        ):
            raise InputError(f"{option} is {value!r}. Give a finite number.")
    return [None if by_output.get(name) is None else float(by_output[name]) for name in outputs]


def _notices(
    fitted: RepairModel, runs: list[tuple[History, Fitter]], batch: Batch, total: int
) -> Iterator[str]:
    schema, height = fitted.schema, batch.frame.height
    if total > height:
        yield f"There are {total:,} rows, so the fit took a seeded sample of {height:,}."
    used = [min(map(len, history.samples)) for history, _ in runs]
    if skipped := height - (sum(used) if schema.roles.model else min(used)):
        what = "forecast" if schema.long_form else "row"
        weightless = ", or a weight of 0" if schema.roles.weight else ""
        yield f"The fit skipped {counted(skipped, what)} with a missing value{weightless}."
    yield from _left_out(fitted, runs, batch)
    small = [
        (*filter(None, [history.model]), *key)
        for history, fitter in runs
        for key in fitter.small_groups
    ]
    if small:
        needed = runs[0][1].needed
        need = f"{needed} cases for its thresholds"
        yield (
            f"The pooled repair stands in for {counted(len(small), 'group')} with too few rows: "
            f"{key_names(small)}. A group needs "
            f"{need if fitted.family.conformal else f'{FEWEST_FOR_A_MAP} cases'}."
        )
    if unbounded := unbounded_notice(fitted, Request.of(fitted), fitted.parts):
        yield unbounded


def _left_out(
    fitted: RepairModel, runs: list[tuple[History, Fitter]], batch: Batch
) -> Iterator[str]:
    """The models and groups that have rows, and none to learn from."""
    schema = fitted.schema
    why = "no complete row with an outcome" + ", for some output" * (len(schema.outputs) > 1)
    models = ["model"] * bool(schema.roles.model)
    if models:
        found = Groups.of(batch.frame, models).keys
        if lost := [key for key in found if key[0] is not None and key[0] not in fitted.models]:
            yield (
                f"The fit left out the {schema.roles.names('model')[0]} {key_names(lost)}: it has "
                f"{why}. Its new rows will get empty cells."
            )
    if schema.roles.by and any(len(history) < batch.frame.height for history, _ in runs):
        keys = Groups.of(batch.frame, models + keys_of(schema, "by")).keys
        lost = []
        for history, fitter in runs:
            own = (key[len(models) :] for key in keys if not models or key[0] == history.model)
            seen = {*fitter.choices, *fitter.small_groups}
            lost += [(*filter(None, [history.model]), *key) for key in own if key not in seen]
        if lost:
            yield (
                f"The pooled repair stands in for {counted(len(lost), 'group')} with {why}: "
                f"{key_names(lost)}."
            )


def _whose(short: Shortfall) -> str:
    output = "all outputs at once" if short.output == ALL_OUTPUTS else short.output
    group = short.group and f"the group {key_names([short.group])}"
    names = ", ".join(name for name in (short.model, output, group) if name)
    return f" for {names}" if names else ""


def _units(history: History) -> Iterator[tuple[int, str]]:
    """How many clusters there are, and how many time stamps where rows share them."""
    if history.cluster is not None:
        yield len(np.unique(history.cluster)), "cluster"
    if history.time is not None and (stamps := len(np.unique(history.time))) < len(history):
        yield stamps, "time stamp"


def _reason(choice: Choice, named: bool) -> str:
    if named:
        return "It was named."
    if choice.contest is None:
        return "There are too few independent rows for a contest."
    if choice.contest.winner:
        return "It won the contest on held-out rows."
    return "No method beat it by more than noise."


def _held_out(history: History) -> str:
    rows = "rows picked at random"
    if split.follows_time(history):
        rows = "the latest rows"
    elif history.cluster is not None or history.case is not None:
        rows = f"whole {'cases' if history.cluster is None else 'clusters'} picked at random"
    return (
        f"These are {rows}, which neither chose the method nor fitted it. "
        "The repair that is kept was then fitted with them too."
    )
