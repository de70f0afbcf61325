"""What a repair may promise of its coverage, given the evidence against it.

A *repair* is a fitted correction of a forecast's stated uncertainty. Its *promise* is that its sets
or intervals cover outcomes at the stated level; *joint* ones, all of a row's outputs at once. The
promise *fails* if the held-out rows refute it. It is *withheld* if they do not, but missing rows or
dependence leave it in doubt.

A *trial* is one output's audit on held-out rows, before and after the repair; `measured` gives a
figure after it. A *shortfall* is a held-out coverage that is too low. A row is *missing* if it
should have counted, but lacks its outcome or cannot be scored. A `Training` is one forecaster's
usable rows. A *unit* is a cluster or a time stamp, whose rows may depend on each other. `TOLERANCE`
is the gap in a rate that an audit lets pass, and `MISS_TOLERANCE` the factor by which misses may
exceed their stated rate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from howsure.auditing.results import ALL_OUTPUTS, Finding, Result
from howsure.data.schema import Schema
from howsure.repairs.checking.coverage_test import MISS_TOLERANCE
from howsure.repairs.checking.missing_rows import MissingRows
from howsure.repairs.model import has_thresholds
from howsure.repairs.split import FEWEST_TO_PROMISE, Training
from howsure.repairs.story import CoverageShortfall, HoldoutAudit, Trial
from howsure.roles import TOLERANCE
from howsure.stats.estimates import Metric


class UnitCount(NamedTuple):
    """How many independent units the rows come from."""

    number: int
    unit: Literal["cluster", "time stamp"]


@dataclass(frozen=True)
class Objections:
    """All that speaks against the promise, the gravest first."""

    refuting: tuple[CoverageShortfall, ...]
    missing: MissingRows | None  # rows that could overturn it
    few_units: UnitCount | None
    short_under_dependence: tuple[CoverageShortfall, ...]
    # These two only qualify the promise.
    lowest_under_level: CoverageShortfall | None
    wrong_in_range: tuple[Result, Finding] | None

    @property
    def failed(self) -> bool:
        return bool(self.refuting)

    @property
    def withheld(self) -> bool:
        in_doubt = self.missing or self.few_units or self.short_under_dependence
        return bool(in_doubt) and not self.failed


def find_objections(
    schema: Schema,
    trainings: Sequence[Training],
    audits: Sequence[HoldoutAudit],
    missing: Sequence[MissingRows],
) -> Objections:
    """The evidence against the promise, from the fitted rows, held-out audits and missing rows.

    Rows are `independent` if they have no time, cluster or weight. For others, a coverage shown to
    be under the level withholds the promise, if the model's mean coverage is too low as well.
    """
    trials = [trial for audit in audits for trial in audit.trials]
    under_level = list(_under_level(schema, trials))
    # Exchangeable rows have a theorem to set against a low coverage, and dependent rows do not.
    short_under_dependence: tuple[CoverageShortfall, ...] = ()
    if not trainings[0].independent:
        short_under_dependence = tuple(
            shortfall
            for shortfall in under_level
            if _short_on_average(schema, trials, shortfall.model)
        )
    return Objections(
        refuting=tuple(shortfall for audit in audits for shortfall in audit.shortfalls),
        missing=worst_missing_rows(schema, missing, trials),
        few_units=too_few_units(schema, trainings),
        short_under_dependence=short_under_dependence,
        lowest_under_level=min(under_level, key=lambda short: short.coverage, default=None),
        wrong_in_range=_wrong_in_range(audits),
    )


def level_is_promised(schema: Schema, output: str | None) -> bool:
    """The level is promised of each output, or for a joint repair only of all at once."""
    return (output == ALL_OUTPUTS) == schema.joint


def worst_missing_rows(
    schema: Schema, missing: Sequence[MissingRows], trials: Sequence[Trial] = ()
) -> MissingRows | None:
    """The largest share of missing rows that could overturn the promise or a trial's pass.

    A share could if it is over `harmless`, at which the worst case just uses up the tolerated
    misses, or over the margin by which a trial passed. A whole model's comes before any group's.
    """
    margins = {
        (trial.model, trial.output): _margin_of_pass(schema, trial)
        for trial in trials
        if trial.after == "pass"
    }
    harmful = []
    for rows in missing:
        margin = margins.get((rows.model, rows.output), 1) if rows.group is None else 1
        if rows.share > min(rows.harmless, margin):
            harmful.append(rows)
    return max(harmful, key=lambda rows: (rows.group is None, rows.share), default=None)


def _margin_of_pass(schema: Schema, trial: Trial) -> float:
    """How much worse the figure that passed could be, and stay within the audit's tolerance."""
    if coverage := trial.measured("coverage"):
        return coverage.value - (schema.level - TOLERANCE)
    gap = trial.measured("calibration_gap")
    return TOLERANCE - gap.value if gap else 1.0


def too_few_units(schema: Schema, trainings: Sequence[Training]) -> UnitCount | None:
    """Any forecaster's fewest clusters or shared time stamps, if too few to promise coverage."""
    if not has_thresholds(schema):
        return None
    counts = [count for training in trainings for count in _unit_counts(training)]
    return min((count for count in counts if count.number < FEWEST_TO_PROMISE), default=None)


def _unit_counts(training: Training) -> Iterator[UnitCount]:
    """The number of clusters, and of time stamps if rows share them: each may count as one row."""
    clusters, times = training.cases.cluster_ids, training.cases.times
    if clusters is not None:
        yield UnitCount(len(np.unique(clusters)), "cluster")
    if times is not None:
        stamps = len(np.unique(times))
        if stamps < len(training):
            yield UnitCount(stamps, "time stamp")


def _promised_coverages(schema: Schema, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Metric]]:
    """The trials of whose output the level is promised, each with its held-out coverage."""
    for trial in trials:
        coverage = trial.measured("coverage")
        if coverage and level_is_promised(schema, trial.output):
            yield trial, coverage


def _under_level(schema: Schema, trials: Sequence[Trial]) -> Iterator[CoverageShortfall]:
    """The held-out coverages whose whole 95% confidence interval lies under the level."""
    for trial, coverage in _promised_coverages(schema, trials):
        if coverage.high is not None and coverage.high < schema.level:
            yield CoverageShortfall(trial.model, trial.output, None, coverage.value)


def _short_on_average(schema: Schema, trials: Sequence[Trial], model: str | None) -> bool:
    """Whether a model's mean rate of misses, over its outputs, is beyond the tolerance.

    Among many outputs some fall short by chance, and their mean does not.
    """
    promised = _promised_coverages(schema, trials)
    coverages = [coverage.value for trial, coverage in promised if trial.model == model]
    return bool(1 - np.mean(coverages) > MISS_TOLERANCE * (1 - schema.level))


def _wrong_in_range(audits: Sequence[HoldoutAudit]) -> tuple[Result, Finding] | None:
    """The first failure of the repaired forecast in some range of its predictions."""
    results = [result for audit in audits if audit.after for result in audit.after.results]
    for result in results:
        for finding in result.findings:
            if result.verdict == "fail" and finding.code == "wrong-in-range":
                return result, finding
    return None
