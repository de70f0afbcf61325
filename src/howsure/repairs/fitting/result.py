"""A finished fit. Its checks and its story are worked out when first asked for.

A *repair* is a fitted correction of a forecast's stated uncertainty. It has a *part* for each
group, and one for all rows *pooled*; a *step* is a fitted method. The *story* is the saved report
of what a fit found. A *trial* is the audit of one *output*, or forecast quantity, before the repair
and out of fold after it. The *promise* is the claim of coverage, and *objections* are the evidence
against it, such as a *shortfall*: a held-out coverage too low for chance. A row is *missing* if it
should have counted, but lacks its outcome or cannot be scored. A *contest* compares methods by
cross-validation. `Cases` holds rows of forecasts and their outcomes. A *case* is one event, which
several rows may forecast, and a *track* is one forecaster's columns for one output.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from howsure.common.progress import working
from howsure.common.text import moment_at, moment_text
from howsure.data.cases import Cases
from howsure.data.left_out import LeftOut
from howsure.maths.threads import one_blas_thread
from howsure.repairs.checking.holdout import HeldOut
from howsure.repairs.checking.missing_rows import MissingRows
from howsure.repairs.checking.promise import find_objections, too_few_units, worst_missing_rows
from howsure.repairs.checking.trials import audit_repair
from howsure.repairs.choosing.selection import POOLED, MethodChoice, PartFitter
from howsure.repairs.expected_shortfall import shortfall_meaning
from howsure.repairs.fitting import wording
from howsure.repairs.methods.numbers.base import NumberMethod
from howsure.repairs.model import RepairModel, has_thresholds
from howsure.repairs.split import Training, follows_time, ordered, rows_by_forecaster
from howsure.repairs.story import Account, HoldoutAudit, Story, Trial
from howsure.tables.table import Table


class ForecasterFit(NamedTuple):
    """One forecaster's usable rows, and the fitter with the choices that were made on them."""

    training: Training
    fitter: PartFitter


@dataclass(frozen=True, eq=False)
class Fit:
    """The repair, with the rows that it was fitted on, which the checks need.

    `unused_row_notices` are those of the `notices` that are about rows which were left out.
    `cases` has those rows too, and `table` is what they were read from.
    """

    fitted: RepairModel
    forecasters: tuple[ForecasterFit, ...]
    notices: tuple[str, ...]
    unused_row_notices: tuple[str, ...]
    left_out: LeftOut
    missing: tuple[MissingRows, ...]
    cases: Cases
    table: Table | None

    @cached_property
    @working("Checking the repair")
    @one_blas_thread()
    def checks(self) -> tuple[HoldoutAudit, ...]:
        """The audits before the repair, and out of fold after, of forecasters with enough rows."""
        checks, rows_of = [], rows_by_forecaster(self.cases)
        for (training, fitter), latest in zip(self.forecasters, self._latest, strict=True):
            if in_folds := HeldOut.in_folds(fitter, _ordered(training)):
                stated = self.cases.tracks(self.cases.schema.tracks_of(training.model))
                stated = stated[rows_of[training.model]]
                checks.append(audit_repair(stated, in_folds, latest, self.table))
        return tuple(checks)

    @property
    def last_time(self) -> str | None:
        """The time of the last fitted row."""
        if not self.fitted.schema.roles.time:
            return None
        last = max(float(training.cases.values("time").max()) for training in self._trainings)
        return moment_text(moment_at(last, self._trainings[0].cases.calendar))

    @cached_property
    def story(self) -> Story:
        """The report of the fit: the methods chosen, the trials, the promise and the warnings.

        The promise has `failed` if held-out rows refute it, and is `withheld` if missing or
        dependent rows leave it in doubt. While it is withheld, no trial may show a pass.
        """
        schema, design, last_time = self.fitted.schema, self._design, self.last_time
        objections = find_objections(schema, self._trainings, self.checks, self.missing)
        trials = tuple(trial for check in self.checks for trial in check.trials)
        if objections.withheld:
            trials = tuple(_at_best_unsure(trial) for trial in trials)
        # A pass on held-out rows can be overturned by fewer missing rows than the promise can.
        missing_before_checks = worst_missing_rows(schema, self.missing)
        missing_text = self._missing_warning(objections.missing)
        return Story(
            accounts=tuple(self._accounts()),
            trials=trials,
            held_out=wording.held_out(design if self.checks else None, last_time),
            guarantee=wording.guarantee(self.fitted, design, objections, missing_text),
            notices=self.notices,
            withheld=objections.withheld,
            failed=objections.failed,
            last_time=last_time,
            unused_row_notices=self.unused_row_notices,
            missing_warning=self._missing_warning(missing_before_checks),
            guarantee_repeats_missing_warning=(
                missing_before_checks is not None and missing_before_checks == objections.missing
            ),
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.notices, *self.promise_warnings)

    @property
    def promise_warnings(self) -> tuple[str, ...]:
        """Warnings of the objections to its coverage that can be found without the slow audits.

        They are a shortfall on the latest rows, missing rows, and too few clusters or time stamps.
        Rows in no order cover the level out of fold by construction, so only the latest are tested.
        """
        schema, warnings = self.fitted.schema, []
        if has_thresholds(schema) and schema.roles.time:
            refuting = [short for latest in self._latest if latest for short in latest.shortfalls]
            if refuting:
                warnings.append(wording.failure(self.fitted, self._design, refuting))
        if missing := worst_missing_rows(schema, self.missing):
            warnings.append(self._missing_warning(missing))
        elif few_units := too_few_units(schema, self._trainings):
            warnings.append(wording.few_units(schema, few_units))
        return tuple(warnings)

    @property
    def _trainings(self) -> list[Training]:
        return [forecaster.training for forecaster in self.forecasters]

    @cached_property
    @one_blas_thread()
    def _latest(self) -> list[HeldOut | None]:
        """Each forecaster's latest rows, under a repair of earlier ones; None without a time."""
        return [
            HeldOut.latest(fitter, _ordered(training), len(self.forecasters))
            if follows_time(training)
            else None
            for training, fitter in self.forecasters
        ]

    @cached_property
    def _design(self) -> wording.SplitDesign:
        """How the rows were split, which decides how strongly the promise may be worded."""
        training = self._trainings[0]
        return wording.SplitDesign(
            unit=_split_unit(training),
            any_by_time=any(map(follows_time, self._trainings)),
            independent=training.independent,
            cross_fitted=any(fitter.is_approximate for _, fitter in self.forecasters),
            keeps_intervals=any(
                isinstance(repair.step, NumberMethod) and repair.step.keeps_intervals
                for part in self.fitted.parts
                for repair in part.outputs
            ),
        )

    def _missing_warning(self, missing: MissingRows | None) -> str:
        if missing is None:
            return ""
        return wording.missing_rows(self._trainings[0].cases.schema, missing, self.left_out)

    def _accounts(self) -> Iterator[Account]:
        """For each forecaster and output: its pooled method, why it was chosen and what it does.

        Each account also counts the groups by their method. Those too small for one count as
        pooled.
        """
        schema = self.fitted.schema
        for training, fitter in self.forecasters:
            pooled, small_groups = (
                self.fitted.by_key[training.model, None],
                set(fitter.small_groups),
            )
            fitted_groups = [key for key in fitter.choices if key and key not in small_groups]
            for output, track in enumerate(schema.tracks_of(training.model)):
                step, cases = pooled.outputs[output].step, training.outputs[output]
                group_methods = Counter(fitter.choices[key][output].name for key in fitted_groups)
                if small_groups:
                    group_methods[POOLED] += len(small_groups)
                choice = fitter.choices[None][output]
                features_unused = fitter.may_boost and not choice.boosted
                meaning = step.meaning(cases, schema.level)
                if factor := pooled.outputs[output].shortfall_factor:
                    meaning += " " + shortfall_meaning(factor)
                yield Account(
                    model=training.model,
                    output=schema.tracks[track].output,
                    rows=len(cases),
                    method=step.name,
                    reason=wording.reason(_grounds(fitter, choice), features_unused),
                    meaning=meaning,
                    contest=choice.contest,
                    groups=dict(group_methods.most_common()),
                )


def _ordered(training: Training) -> Training:
    """A method that fits nothing was spared the work of ordering its rows."""
    return ordered(training) if training.split_rank is None else training


def _at_best_unsure(trial: Trial) -> Trial:
    return replace(trial, after="unsure") if trial.after == "pass" else trial


def _split_unit(training: Training) -> Literal["time", "cluster", "case", "row"]:
    """What was held out: the latest times, or whole clusters, cases or rows at random."""
    if follows_time(training):
        return "time"
    if training.cases.schema.roles.cluster:
        return "cluster"
    return "row" if training.case_ids is None else "case"


def _grounds(fitter: PartFitter, choice: MethodChoice) -> wording.Grounds:
    """How an output's pooled method came to be chosen."""
    if fitter.named:
        return "named"
    if choice.contest is None:
        return "screened" if choice.screened else "too few rows"
    return "won" if choice.contest.winner else "unbeaten"
