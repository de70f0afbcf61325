"""A fit from start to end: the repair at once, and its story when that is first asked for."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from howsure.auditing.words import counted, level_text
from howsure.errors import InputError
from howsure.repairs import splitting
from howsure.repairs.checking import check
from howsure.repairs.fitted import LEAST_LEVEL, Fitted, Part
from howsure.repairs.fitting import FEWEST_FOR_A_MAP, POOLED, Choice, Fitter
from howsure.repairs.grouping import tracks_of
from howsure.repairs.history import History, histories
from howsure.repairs.outputs import NumberRepair, repair_for
from howsure.repairs.registry import AUTO, named_method
from howsure.repairs.requests import Request, key_names, unbounded_notice
from howsure.repairs.sample import Limits
from howsure.repairs.sampling import fitted_rows
from howsure.repairs.story import Account, Check, Story
from howsure.tables.binding import LARGEST, Batch
from howsure.tables.layout import Layout
from howsure.tables.names import listed
from howsure.tables.rows import Rows

Limit = float | Mapping[str, float] | None

# Rows that share a cluster or a moment can count as one, and so few set no reliable threshold.
_FEW_UNITS = 30


@dataclass(frozen=True, eq=False)
class Fit:
    """It holds the fitted rows, which the checks need."""

    fitted: Fitted
    notices: tuple[str, ...]
    _rows: Rows
    _batch: Batch
    _runs: list[tuple[History, Fitter]]

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        found = (check(self.fitted, f, h, self._batch, self._rows) for h, f in self._runs)
        return tuple(each for each in found if each is not None)

    @cached_property
    def story(self) -> Story:
        history = self._runs[0][0]
        return Story(
            tuple(account for run in self._runs for account in self._accounts(*run)),
            tuple(trial for each in self.checks for trial in each.trials),
            _held_out(history) if self.checks else "There are too few rows to hold any out.",
            self._guarantee(history),
            self.notices,
        )

    def _accounts(self, history: History, fitter: Fitter) -> Iterator[Account]:
        layout, part = self.fitted.layout, self.fitted.by_key[history.model, None]
        small = set(fitter.small_groups)
        own = [choices for key, choices in fitter.choices.items() if key and key not in small]
        for index, track in enumerate(tracks_of(layout, history.model)):
            choice, sample = fitter.choices[None][index], history.samples[index]
            step = part.outputs[index].step
            groups = Counter(getattr(each[index].method, "method", POOLED) for each in own)
            groups[POOLED] += len(small)
            yield Account(
                history.model,
                layout.tracks[track].output,
                len(sample),
                step.method,
                _reason(choice, fitter.named is not None),
                step.meaning(sample, layout.level),
                choice.contest,
                dict((+groups).most_common()),
            )

    def _guarantee(self, history: History) -> str:
        layout, family = self.fitted.layout, self.fitted.family
        future = "It assumes that the future resembles the past: watch it with howsure monitor."
        timed = splitting.follows_time(history)
        if not family.conformal:
            return future.replace("It", "The repair", 1) if timed else ""
        what = (
            "An interval holds the outcome" if family is NumberRepair else "A set holds the class"
        )
        promise = f"{what} at least {level_text(layout.level)} of the time"
        if history.independent:
            return f"{promise}, on average, if new rows are independent and drawn like these."
        roles = {"time": "times", "cluster": "clusters", "weight": "weights"}
        why = " and ".join(word for role, word in roles.items() if layout.roles.names(role))
        approximate = f"{promise}. With {why}, that guarantee is approximate."
        count, unit = min(
            (each for run, _ in self._runs for each in _units(run)), default=(_FEW_UNITS, "")
        )
        if count < _FEW_UNITS:
            approximate = (
                f"The rows come from only {counted(count, unit)}, so {level_text(layout.level)} "
                f"cannot be promised: on a new {unit}, coverage may be well below it. "
                f"Fit on {_FEW_UNITS} or more."
            )
        return f"{approximate} {future}" if layout.roles.time else approximate


def learn(rows: Rows, method: str, floor: Limit, ceiling: Limit) -> Fit:
    layout = rows.layout
    named = None if method == AUTO else named_method(layout.forecast_type, method)
    limits = _limits(layout, floor, ceiling)
    if layout.roles.joint and repair_for(layout.forecast_type) is not NumberRepair:
        raise InputError("--joint is for intervals of several numbers. Leave it out.")
    if not LEAST_LEVEL <= layout.level <= 1 - LEAST_LEVEL:
        raise InputError(f"--level is {layout.level!r}. Give a share such as 0.9.")
    batch, total = fitted_rows(rows)
    runs = []
    parts: list[Part] = []
    for history in histories(batch, rows, limits):
        fitter = Fitter(layout, named)
        history = fitter.prepared(history)
        parts += fitter.parts(history)
        runs.append((history, fitter))
    # The filter chose the fitted rows, and says nothing of new ones.
    kept = replace(layout, roles=replace(layout.roles, where=None, regime=None))
    fitted = Fitted(kept, limits, tuple(parts))
    return Fit(fitted, tuple(_notices(fitted, runs, batch, total)), rows, batch, runs)


def _limits(layout: Layout, floor: Limit, ceiling: Limit) -> tuple[Limits, ...]:
    limited = floor is not None or ceiling is not None
    if limited and repair_for(layout.forecast_type) is not NumberRepair:
        raise InputError("--floor and --ceiling are for forecasts of numbers. Leave them out.")
    outputs = [track.outcome[0] for track in layout.tracks]
    floors = _for_each(floor, outputs, "--floor", -math.inf)
    ceilings = _for_each(ceiling, outputs, "--ceiling", math.inf)
    for output, low, high in zip(outputs, floors, ceilings, strict=True):
        if low >= high:
            raise InputError(
                f"For {output!r}, --floor {low:g} is not below --ceiling {high:g}. Correct them."
            )
    return tuple(map(Limits, floors, ceilings))


def _for_each(limit: Any, outputs: list[str], option: str, none: float) -> list[float]:
    given = dict(limit) if isinstance(limit, Mapping) else dict.fromkeys(outputs, limit)
    by_output: dict[str, Any] = {}
    for name, value in given.items():
        named = [name] if name in outputs else [o for o in outputs if fnmatchcase(o, str(name))]
        if not named:
            raise InputError(
                f"{option} names {name!r}, which is not an outcome. "
                f"The outcomes: {listed(list(dict.fromkeys(outputs)))}."
            )
        by_output |= dict.fromkeys(named, value)
        if value is not None and not (
            isinstance(value, Real) and (value == none or abs(float(value)) <= LARGEST)
        ):
            raise InputError(f"{option} is {value!r}. Give a finite number.")
    return [none if by_output.get(name) is None else float(by_output[name]) for name in outputs]


def _notices(
    fitted: Fitted, runs: list[tuple[History, Fitter]], batch: Batch, total: int
) -> Iterator[str]:
    layout, height = fitted.layout, batch.frame.height
    if total > height:
        yield f"There are {total:,} rows, so the fit took a seeded sample of {height:,}."
    used = [min(map(len, history.samples)) for history, _ in runs]
    if skipped := height - (sum(used) if layout.roles.model else min(used)):
        what = "forecast" if layout.long_form else "row"
        weightless = ", or a weight of 0" if layout.roles.weight else ""
        yield f"The fit skipped {counted(skipped, what)} with a missing value{weightless}."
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
    if splitting.follows_time(history):
        rows = "the latest rows"
    elif history.cluster is not None or history.case is not None:
        rows = f"whole {'cases' if history.cluster is None else 'clusters'} picked at random"
    return (
        f"These are {rows}, which neither chose the method nor fitted it. "
        "The repair that is kept was then fitted with them too."
    )
