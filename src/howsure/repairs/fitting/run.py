"""A fit from start to end: the repair at once, and its story when that is first asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS
from howsure.common.progress import working
from howsure.common.text import (
    counted,
    key_names,
    level_text,
    moment_at,
    moment_text,
    percent,
    quoted,
)
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.leaks import refuse_leaks
from howsure.data.left_out import LeftOut, row_status
from howsure.data.schema import Feature, Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.threads import one_blas_thread
from howsure.repairs import split
from howsure.repairs.applying.requests import Request, unbounded_notice
from howsure.repairs.checking.coverage_test import SLACK
from howsure.repairs.checking.holdout import HeldOut, claims_level
from howsure.repairs.checking.missing_rows import MissingRows, missing_rows, missing_rows_warning
from howsure.repairs.choosing.selection import FEWEST_FOR_A_MAP, POOLED, PartFitter
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.fitting.limits import Limit, given_limits, with_limits
from howsure.repairs.methods.boosted import BoostedMethod
from howsure.repairs.methods.numbers.quantiles import Proportional
from howsure.repairs.methods.registry import AUTO, named_method
from howsure.repairs.model import LEAST_LEVEL, Part, RepairModel, has_thresholds
from howsure.repairs.novelty import NoveltyTest
from howsure.repairs.split import FEWEST_TO_PROMISE, Training, trainings
from howsure.repairs.story import (
    FAILED,
    LAST_TIME,
    Account,
    CoverageShortfall,
    HoldoutAudit,
    Story,
    Trial,
)
from howsure.roles import TOLERANCE
from howsure.stats.estimates import Metric

# Read at each use, so that a test can shrink them.
MOST_ROWS = 2_000_000
MOST_VALUES = 40_000_000
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class Fit:
    """It holds the fitted rows, which the checks need."""

    fitted: RepairModel
    notices: tuple[str, ...]
    _runs: list[tuple[Training, PartFitter]]
    _left_out: LeftOut
    _left_out_notices: tuple[str, ...]
    _missing: tuple[MissingRows, ...]

    @cached_property
    @one_blas_thread()
    def _held_out(self) -> list[HeldOut]:
        return list(filter(None, (HeldOut.of(fitter, training) for training, fitter in self._runs)))

    @cached_property
    @working("Checking the repair")
    def checks(self) -> tuple[HoldoutAudit, ...]:
        return tuple(each.audit() for each in self._held_out)

    @property
    def last_time(self) -> str | None:
        if not self.fitted.schema.roles.time:
            return None
        last = max(float(run.cases.values("time").max()) for run, _ in self._runs)
        return moment_text(moment_at(last, self._runs[0][0].cases.calendar))

    @cached_property
    def story(self) -> Story:
        training = self._runs[0][0]
        held_out = "There are too few rows to hold any out."
        if self.checks:
            held_out = _held_out(training, self._runs[0][1].crossed)
        if last := self.last_time:
            held_out += f" {LAST_TIME} {last}."
        trials = tuple(trial for each in self.checks for trial in each.trials)
        failure, missing = self._failure(self.checks), self._missing_warning(trials)
        doubt = "" if failure else missing or self._few_units() or self._short_coverage(trials)
        if failure:
            guarantee = f"{failure} {missing}".rstrip()
        elif doubt:
            guarantee = doubt
            trials = tuple(replace(t, after="unsure") if t.after == "pass" else t for t in trials)
        else:
            guarantee = self._guarantee(training, trials) + _ranges(self.checks)
        return Story(
            tuple(account for run in self._runs for account in self._accounts(*run)),
            trials,
            held_out,
            guarantee,
            self.notices,
            withheld=bool(doubt),
            left_out=(*self._left_out_notices, *filter(None, [self._missing_warning(())])),
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        """Rows held out at random fail only by chance, so without a time the checks can wait."""
        at_risk = has_thresholds(self.fitted.schema) and self.fitted.schema.roles.time
        failure = self._failure(self._held_out) if at_risk else ""
        doubt = self._missing_warning(()) or self._few_units()
        return (*self.notices, *filter(None, [failure, doubt]))

    def _failure(self, checks: Sequence[HeldOut | HoldoutAudit]) -> str:
        short = [shortfall for check in checks for shortfall in check.shortfalls]
        return f"{FAILED} the {self._shortfalls_text(short)}" if short else ""

    def _short_coverage(self, trials: Sequence[Trial]) -> str:
        """Too little to fail the repair, but dependent rows have no theorem to set against it."""
        schema = self.fitted.schema
        if self._runs[0][0].independent:
            return ""
        short = []
        for shortfall in _under_level(schema, trials):
            # Among many outputs some fall short by chance, and their mean does not.
            coverages = [
                c.value for t, c in _coverages(schema, trials) if t.model == shortfall.model
            ]
            if 1 - np.mean(coverages) > SLACK * (1 - schema.level):
                short.append(shortfall)
        return f"It fell short on the {self._shortfalls_text(short)}" if short else ""

    def _shortfalls_text(self, short: Sequence[CoverageShortfall]) -> str:
        short, schema = sorted(short, key=lambda s: s.coverage), self.fitted.schema
        level, numbers = level_text(schema.level), schema.can(Ability.NUMBER)
        what = "bounds" if self.fitted.lone_quantile else "intervals" if numbers else "sets"
        held = "; ".join(f"{percent(each.coverage)}{_whose(each)}" for each in short[:_MOST_NAMED])
        if len(short) > _MOST_NAMED:
            held += f"; and {len(short) - _MOST_NAMED:,} more"
        rows, remedy = "held-out", "Fit on more rows, like those that it will meet."
        if any(split.follows_time(training) for training, _ in self._runs):
            adapt = f", or let the {what} follow with --adapt" if numbers else ""
            rows, remedy = "latest", f"Find what changed, and fit on the rows since then{adapt}."
        return (
            f"{rows} rows: its {level} {what} covered {held}. So {level} cannot be promised. "
            f"{remedy}"
        )

    def _missing_warning(self, trials: Sequence[Trial]) -> str:
        """Of rows that could overturn the promise, or a pass among these trials."""
        schema = self._runs[0][0].cases.schema  # it still has the fit's --where
        margins: dict[object, float] = {
            (t.model, t.output, None): _margin(schema, t) for t in trials if t.after == "pass"
        }
        overturning = [
            rows
            for rows in self._missing
            if rows.share
            > min(rows.harmless, margins.get((rows.model, rows.output, rows.group), 1))
        ]
        return missing_rows_warning(schema, overturning, self._left_out)

    def _few_units(self) -> str:
        schema = self.fitted.schema
        if not has_thresholds(schema):
            return ""
        count, unit = min(
            (each for run, _ in self._runs for each in _units(run)), default=(FEWEST_TO_PROMISE, "")
        )
        if count >= FEWEST_TO_PROMISE:
            return ""
        return (
            f"The rows come from only {counted(count, unit)}, so {level_text(schema.level)} "
            f"cannot be promised: on a new {unit}, coverage may be well below it. "
            f"Fit on {FEWEST_TO_PROMISE} or more."
        )

    def _accounts(self, training: Training, fitter: PartFitter) -> Iterator[Account]:
        schema, part = self.fitted.schema, self.fitted.by_key[training.model, None]
        small = set(fitter.small_groups)
        own = [key for key in fitter.choices if key and key not in small]
        for index, track in enumerate(schema.tracks_of(training.model)):
            step, sample = part.outputs[index].step, training.outputs[index]
            groups = Counter(fitter.method_name(key, index) for key in own)
            groups[POOLED] += len(small)
            yield Account(
                training.model,
                schema.tracks[track].output,
                len(sample),
                step.name,
                _reason(fitter, index),
                step.meaning(sample, schema.level),
                fitter.last_contest(index),
                dict((+groups).most_common()),
            )

    def _guarantee(self, training: Training, trials: Sequence[Trial]) -> str:
        schema = self.fitted.schema
        future = "It assumes that the future resembles the past: watch it with howsure monitor."
        timed = split.follows_time(training)
        if not has_thresholds(schema):
            return future.replace("It", "The repair", 1) if timed else ""
        what = "An interval holds the outcome"
        if schema.joint:
            what = "A row's intervals hold all its outcomes"
        elif lone := self.fitted.lone_quantile:
            what = f"The {lone.side} bound holds"
        elif not schema.can(Ability.NUMBER):
            what = "A set holds the class"
        level = level_text(schema.level)
        if short := min(_under_level(schema, trials), key=lambda s: s.coverage, default=None):
            aim = (
                f"It aims to cover {level} of new rows, on average. The held-out "
                f"{percent(short.coverage)}{_whose(short)} is lower, by too little to refute that."
            )
            return f"{aim} {future}" if schema.roles.time else aim
        promise = f"{what} at least {level} of the time"
        if training.independent and self._runs[0][1].crossed:
            return f"{promise}. With cross-fitting, that guarantee is approximate."
        if training.independent:
            return f"{promise}, on average, if new rows are independent and drawn like these."
        roles = {"time": "times", "cluster": "clusters", "weight": "weights"}
        why = " and ".join(word for role, word in roles.items() if schema.roles.names(role))
        approximate = f"{promise}. With {why}, that guarantee is approximate."
        return f"{approximate} {future}" if schema.roles.time else approximate


def _coverages(schema: Schema, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Metric]]:
    """The held-out coverages of which the level is promised."""
    for trial in trials:
        if (coverage := trial.measured("coverage")) and claims_level(schema, trial.output):
            yield trial, coverage


def _under_level(schema: Schema, trials: Sequence[Trial]) -> Iterator[CoverageShortfall]:
    """Those whose whole 95% interval lies under the level."""
    for trial, coverage in _coverages(schema, trials):
        if coverage.high is not None and coverage.high < schema.level:
            yield CoverageShortfall(trial.model, trial.output, None, coverage.value)


def _margin(schema: Schema, trial: Trial) -> float:
    """How much worse the figure that passed could be, and stay within the tolerance."""
    if coverage := trial.measured("coverage"):
        return coverage.value - (schema.level - TOLERANCE)
    gap = trial.measured("calibration_gap")
    return TOLERANCE - gap.value if gap else 1.0


@working("Fitting")
@one_blas_thread()
def fit_dataset(
    dataset: Dataset, method: str, floor: Limit, ceiling: Limit, cross_fit: bool = False
) -> Fit:
    schema = dataset.schema
    if not schema.repairable:
        raise InputError(
            "PIT values say where outcomes fell, and hold no forecast to repair. Fit on the "
            "forecast itself, with its --outcome: as --quantiles, --members, or --mean and --sd."
        )
    named = None if method == AUTO else named_method(schema.forecast_type, method)
    if method == BoostedMethod.name and not schema.features:
        raise InputError("--method boosted corrects each row by its --features. Name them.")
    floors, ceilings = given_limits(schema, floor, ceiling)
    if schema.roles.joint and not schema.can(Ability.NUMBER):
        raise InputError("--joint is for intervals of several numbers. Leave it out.")
    if not LEAST_LEVEL <= schema.level <= 1 - LEAST_LEVEL:
        raise InputError(f"--level is {schema.level!r}. Give a share such as 0.9.")
    if lone := LoneQuantile.of(schema.spec):
        lone.check_level(schema.roles.level)
        if schema.joint:
            raise InputError("One quantile is a claim about each output alone. Leave --joint out.")
        if named is Proportional:
            raise InputError(
                "--method proportional needs a width, and one quantile has none. Leave it out."
            )
    dataset.require_levels()
    width = sum(len(names) for track in schema.tracks for names in track.columns.values())
    cases, total = dataset.sample(min(MOST_ROWS, MOST_VALUES // (width + len(schema.features))))
    if lone:
        spec = replace(schema.spec, level=float(lone.level))
        cases = replace(cases, schema=replace(cases.schema, spec=spec).with_roles(level=spec.level))
    cases, from_zero = with_limits(cases, floors, ceilings)
    if schema.features:
        cases = _with_inputs(cases)
    runs = []
    parts: list[Part] = []
    for training in trainings(cases):
        fitter = PartFitter(cases.schema, named, crossed=cross_fit and len(training.outputs) == 1)
        if schema.features:
            refuse_leaks(training.cases)
        training = fitter.prepared(training)
        parts += fitter.parts(training)
        runs.append((training, fitter))
    # What chose and grouped the fitted rows says nothing of new ones.
    kept = replace(cases.schema.with_roles(where=None), guessed=(), case_keys=())
    familiar = NoveltyTest.fit(cases) if schema.features else None
    fitted = RepairModel(kept, tuple(parts), familiar, lone)
    status = row_status(cases)
    left_out, missing = LeftOut.of(cases, status), tuple(missing_rows(fitted, cases, status))
    unused = tuple(_unused_rows(fitted, runs, cases, total, left_out))
    notices = (*unused, *_notices(fitted, runs), *from_zero)
    return Fit(fitted, notices, runs, left_out, unused, missing)


def _with_inputs(cases: Cases) -> Cases:
    """A boosted step serves all groups, so it also reads each row's group."""
    schema = cases.schema
    named = {feature.column for feature in schema.features}
    by = (Feature(c, "label", role="by") for c in schema.roles.names("by") if c not in named)
    schema = replace(schema, features=(*schema.features, *by))
    return replace(cases, schema=schema).with_usual_labels()


def _unused_rows(
    fitted: RepairModel,
    runs: list[tuple[Training, PartFitter]],
    cases: Cases,
    total: int,
    left_out: LeftOut,
) -> Iterator[str]:
    schema, height = fitted.schema, len(cases)
    if total > height:
        yield f"There are {total:,} rows, so the fit took a seeded sample of {height:,}."
    if schema.can(Ability.NUMBER) and not all(training.complete for training, _ in runs):
        yield (
            "Some rows lack some outputs. Each output uses the rows that it has, and a joint band "
            "holds for a row's own outputs, in rows with gaps like these."
        )
    yield from left_out.notes(schema)
    if not schema.roles.model:
        for training, _ in runs:
            if lacking := left_out.used - len(training):
                yield f"For {training.model}, skipped {counted(lacking, 'row')} with no forecast."
    yield from _left_out(fitted, runs, cases)


def _notices(fitted: RepairModel, runs: list[tuple[Training, PartFitter]]) -> Iterator[str]:
    small = [
        (*filter(None, [training.model]), *key)
        for training, fitter in runs
        for key in fitter.small_groups
    ]
    if small:
        needed = runs[0][1].needed
        need = f"{needed} cases for its thresholds"
        yield (
            f"The pooled repair stands in for {counted(len(small), 'group')} with too few rows: "
            f"{key_names(small)}. A group needs "
            f"{need if has_thresholds(fitted.schema) else f'{FEWEST_FOR_A_MAP} cases'}."
        )
    if unbounded := unbounded_notice(fitted, Request.of(fitted), fitted.parts):
        yield unbounded


def _left_out(
    fitted: RepairModel, runs: list[tuple[Training, PartFitter]], cases: Cases
) -> Iterator[str]:
    """The models and groups that have rows, and none to learn from."""
    schema = fitted.schema
    why = "no complete row with an outcome" + ", for some output" * (len(schema.outputs) > 1)
    models = ["model"] * bool(schema.roles.model)
    if models:
        found = cases.groups("model").keys
        if lost := [key for key in found if key[0] is not None and key[0] not in fitted.models]:
            yield (
                f"The fit left out the {schema.roles.names('model')[0]} {key_names(lost)}: it has "
                f"{why}. Its new rows will get empty cells."
            )
    if schema.roles.by and any(len(training) < len(cases) for training, _ in runs):
        keys = cases.groups("model", "by").keys
        lost = []
        for training, fitter in runs:
            own = (key[len(models) :] for key in keys if not models or key[0] == training.model)
            seen = {*fitter.choices, *fitter.small_groups}
            lost += [(*filter(None, [training.model]), *key) for key in own if key not in seen]
        if lost:
            yield (
                f"The pooled repair stands in for {counted(len(lost), 'group')} with {why}: "
                f"{key_names(lost)}."
            )


def _whose(short: CoverageShortfall) -> str:
    output = "all outputs at once" if short.output == ALL_OUTPUTS else short.output
    group = short.group and f"the group {key_names([short.group])}"
    names = ", ".join(name for name in (short.model, output, group) if name)
    return f" for {names}" if names else ""


def _units(training: Training) -> Iterator[tuple[int, str]]:
    """How many clusters there are, and how many time stamps where rows share them."""
    if (clusters := training.cases.cluster_ids) is not None:
        yield len(np.unique(clusters)), "cluster"
    if (times := training.cases.times) is not None and (stamps := len(np.unique(times))) < len(
        training
    ):
        yield stamps, "time stamp"


def _reason(fitter: PartFitter, output: int) -> str:
    if fitter.asked:
        return "It was named."
    contest, unused = fitter.last_contest(output), ""
    if fitter.may_boost and fitter.method_name(None, output) != BoostedMethod.name:
        unused = " The features did not improve on it by more than noise."
    if contest is None and fitter.choices[None][output].screened:
        return f"It is the simplest method that shows no fault.{unused}"
    if contest is None:
        return "There are too few independent rows for a contest."
    if contest.winner:
        return f"It won the contest on held-out rows.{unused}"
    return f"No method beat it by more than noise.{unused}"


def _held_out(training: Training, crossed: bool) -> str:
    rows = "rows picked at random"
    if split.follows_time(training):
        rows = "the latest rows"
    elif training.cases.schema.roles.cluster or training.case is not None:
        units = "clusters" if training.cases.schema.roles.cluster else "cases"
        rows = f"whole {units} picked at random"
    part = "neither chose the method nor fitted it"
    if crossed:
        part = "helped to choose the method, and did not fit it"
    return f"These are {rows}, which {part}. The repair that is kept was then fitted with them too."


def _ranges(checks: Sequence[HoldoutAudit]) -> str:
    """A promise about the average needs this beside it, where the held-out rows show it."""
    for result in (result for check in checks if check.after for result in check.after.results):
        for finding in result.findings if result.verdict == "fail" else ():
            if finding.code == "wrong-in-range":
                whose = [name for name in (result.model, result.output) if name]
                of = f" for {quoted(whose)}" if whose else ""
                return f" It does not hold in every range{of}. {finding.message}"
    return ""
