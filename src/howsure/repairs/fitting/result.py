"""A finished fit. Its held-out checks and its story are worked out when first asked for.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *story* is the saved report
of what a fit found. A *case* is one event, which several rows may forecast. A *trial* is one
output's audit on held-out rows, before and after the repair. A row is *missing* if it should have
counted, but lacks its outcome or cannot be scored. A *step* is a fitted method of repair. The
*promise* is the claim of coverage, and *objections* are the evidence against it. A *contest*
compares methods by cross-validation.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from howsure.common.progress import working
from howsure.common.text import moment_at, moment_text
from howsure.data.left_out import LeftOut
from howsure.maths.threads import one_blas_thread
from howsure.repairs.checking.holdout import HeldOut
from howsure.repairs.checking.missing_rows import MissingRows
from howsure.repairs.checking.promise import find_objections, too_few_units, worst_missing_rows
from howsure.repairs.choosing.selection import POOLED, PartFitter
from howsure.repairs.fitting import wording
from howsure.repairs.methods.boosted import BoostedMethod
from howsure.repairs.model import RepairModel, has_thresholds
from howsure.repairs.split import Training, follows_time
from howsure.repairs.story import Account, HoldoutAudit, Story, Trial


class ForecasterFit(NamedTuple):
    """One forecaster's rows, and the fitter that holds the choices that were made on them."""

    training: Training
    fitter: PartFitter


@dataclass(frozen=True, eq=False)
class Fit:
    """The repair, with the rows that it was fitted on, which the checks need.

    `unused_row_notices` are those of the `notices` that are about rows which were left out.
    """

    fitted: RepairModel
    forecasters: tuple[ForecasterFit, ...]
    notices: tuple[str, ...]
    unused_row_notices: tuple[str, ...]
    left_out: LeftOut
    missing: tuple[MissingRows, ...]

    @cached_property
    @working("Checking the repair")
    def checks(self) -> tuple[HoldoutAudit, ...]:
        return tuple(held_out.audit() for held_out in self._held_out)

    @property
    def last_time(self) -> str | None:
        """The time of the last fitted row."""
        if not self.fitted.schema.roles.time:
            return None
        last = max(float(training.cases.values("time").max()) for training in self._trainings)
        return moment_text(moment_at(last, self._trainings[0].cases.calendar))

    @cached_property
    def story(self) -> Story:
        """The report of the fit. While the promise is withheld, no trial may show a pass."""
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
        """The objections to its coverage that can be found without the audits.

        Rows held out at random fail only by chance, so without a time even their test can wait.
        """
        schema, warnings = self.fitted.schema, []
        if has_thresholds(schema) and schema.roles.time:
            refuting = [short for held_out in self._held_out for short in held_out.shortfalls]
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
    def _held_out(self) -> list[HeldOut]:
        held_out = [HeldOut.of(fitter, training) for training, fitter in self.forecasters]
        return [rows for rows in held_out if rows is not None]

    @cached_property
    def _design(self) -> wording.SplitDesign:
        """How the rows were split, which decides how strongly the promise may be worded."""
        training, fitter = self.forecasters[0]
        return wording.SplitDesign(
            unit=_split_unit(training),
            any_by_time=any(map(follows_time, self._trainings)),
            independent=training.independent,
            cross_conformal=fitter.cross_conformal,
        )

    def _missing_warning(self, missing: MissingRows | None) -> str:
        if missing is None:
            return ""
        return wording.missing_rows(self._trainings[0].cases.schema, missing, self.left_out)

    def _accounts(self) -> Iterator[Account]:
        """For each output of each forecaster: its pooled method, and its groups' methods."""
        schema = self.fitted.schema
        for training, fitter in self.forecasters:
            pooled, small_groups = (
                self.fitted.by_key[training.model, None],
                set(fitter.small_groups),
            )
            fitted_groups = [key for key in fitter.choices if key and key not in small_groups]
            for output, track in enumerate(schema.tracks_of(training.model)):
                step, cases = pooled.outputs[output].step, training.outputs[output]
                group_methods = Counter(fitter.method_name(key, output) for key in fitted_groups)
                if small_groups:
                    group_methods[POOLED] += len(small_groups)
                boosted = fitter.method_name(None, output) == BoostedMethod.name
                features_unused = fitter.may_boost and not boosted
                yield Account(
                    model=training.model,
                    output=schema.tracks[track].output,
                    rows=len(cases),
                    method=step.name,
                    reason=wording.reason(_grounds(fitter, output), features_unused),
                    meaning=step.meaning(cases, schema.level),
                    contest=fitter.last_contest(output),
                    groups=dict(group_methods.most_common()),
                )


def _at_best_unsure(trial: Trial) -> Trial:
    return replace(trial, after="unsure") if trial.after == "pass" else trial


def _split_unit(training: Training) -> Literal["time", "cluster", "case", "row"]:
    """What was held out: the latest times, or whole clusters, cases or rows at random."""
    if follows_time(training):
        return "time"
    if training.cases.schema.roles.cluster:
        return "cluster"
    return "row" if training.case_ids is None else "case"


def _grounds(fitter: PartFitter, output: int) -> wording.Grounds:
    """How the output's pooled method came to be chosen."""
    if fitter.named:
        return "named"
    contest = fitter.last_contest(output)
    if contest is None:
        return "screened" if fitter.choices[None][output].screened else "too few rows"
    return "won" if contest.winner else "unbeaten"
