"""What a check is, and what it returns.

A check finds faults, and doubts: reasons why there can be no pass yet. It does so for each stratum:
one model's rows, in the whole table or in a group. A gap is an observed rate less the stated one,
and the tolerance is the largest gap that a pass allows. A role says which column holds what, such
as the time. A track is one forecaster's columns for one output, and a view is some tracks cut into
strata. A leg is one of three sources of uncertainty: noise, disagreement between runs, or novelty.
`Cases` holds rows of forecasts and their outcomes, `Units` sums over them by stratum and by
independent unit, and an `Overview` has counts and averages from the first pass over the rows.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import Doubt, Fault, PartUndecided
from howsure.auditing.findings.notes import Note
from howsure.auditing.findings.readings import ErrorSize, LegReading
from howsure.auditing.pictures import Pictures
from howsure.auditing.plan import Plan
from howsure.auditing.results import Checked, Slice, Tail
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.forecasts.base import Ability
from howsure.stats.estimates import Metric
from howsure.stats.subgroup_tests import SubgroupTests
from howsure.stats.units import Units
from howsure.stats.verdict import LEAST_GROWTH

Prepared = TypeVar("Prepared")
Summary = TypeVar("Summary")
_Value = TypeVar("_Value")


class ReplicateVariance(NamedTuple):
    """What the choice of replicates adds to the variance of the mean score, with its df."""

    variance: float
    df: float


class ShortfallBacktest(NamedTuple):
    """Acerbi and Székely's Z2, where it is defined, and the p-value of too small a shortfall.

    `level` is that of the quantile that it lies beyond.
    """

    level: float
    z2: float | None
    p_value: float


class CheckResult(NamedTuple):
    """What a check finds in one stratum. The results of all the checks are then put together.

    `pass_survives` is the missing rows, for each row scored, that a pass of this check could bear.
    It `passes_at` that tolerance or more, and shows no gap to be over its `gap_bound`.
    `blocks_pass` are faults that allow no pass, though more rows would not settle them. A forecast
    `tracks_outcome` if it carries information that a repair could bring out.
    """

    metrics: Mapping[str, Metric] = MappingProxyType({})
    faults: Sequence[Fault] = ()
    doubts: Sequence[Doubt] = ()
    blocks_pass: Sequence[Fault] = ()
    pass_survives: float = math.inf
    passes_at: float = 0.0
    gap_bound: float = 0.0
    standard_error: float = 0.0  # the largest of its gaps'
    checked: Sequence[Checked] = ()
    legs: Sequence[LegReading] = ()
    tails: Sequence[Tail] = ()
    slices: Sequence[Slice] = ()
    pictures: Pictures | None = None
    tracks_outcome: bool = False
    error_size: ErrorSize | None = None
    shortfall: ShortfallBacktest | None = None
    replicate_variance: ReplicateVariance | None = None
    outcome_scale: tuple[float, float] | None = None  # the outcome's mean and standard deviation

    @classmethod
    def combined(cls, results: Sequence["CheckResult"]) -> "CheckResult":
        """One stratum's result over all the checks.

        Lists are joined in order, and each bound is the one least favourable to a pass. Every other
        single value comes from one check only.
        """
        metrics: dict[str, Metric] = {}
        for result in results:
            metrics |= result.metrics
        return cls(
            metrics=metrics,
            faults=[fault for result in results for fault in result.faults],
            doubts=[doubt for result in results for doubt in result.doubts],
            blocks_pass=[fault for result in results for fault in result.blocks_pass],
            pass_survives=min((result.pass_survives for result in results), default=math.inf),
            passes_at=max((result.passes_at for result in results), default=0.0),
            gap_bound=max((result.gap_bound for result in results), default=0.0),
            standard_error=max((result.standard_error for result in results), default=0.0),
            checked=[where for result in results for where in result.checked],
            legs=[leg for result in results for leg in result.legs],
            tails=[tail for result in results for tail in result.tails],
            slices=[part for result in results for part in result.slices],
            pictures=Pictures.combined(result.pictures for result in results if result.pictures),
            tracks_outcome=any(result.tracks_outcome for result in results),
            error_size=_only(result.error_size for result in results),
            shortfall=_only(result.shortfall for result in results),
            replicate_variance=_only(result.replicate_variance for result in results),
            outcome_scale=_only(result.outcome_scale for result in results),
        )


def _only(values: Iterable[_Value | None]) -> _Value | None:
    return next(filter(None, values), None)


CheckResults = Iterator[tuple[int, CheckResult]]  # a stratum may have several results, or none


@dataclass(frozen=True, eq=False)
class Check(Generic[Prepared, Summary]):
    """One question of an audit. It sees no other check's results.

    It runs for each kind of forecast with the abilities that it `needs`, where the audit is
    `given` that role or a "reference". Checks share two passes over the rows, in which they get
    the rows that can be scored. What they return there is added up over the batches.
    """

    plan: Plan

    needs: ClassVar[Ability] = Ability(0)
    given: ClassVar[str | None] = None

    @classmethod
    def applies_to(cls, plan: Plan) -> bool:
        """Whether this audit has the kind of forecast, and the role or reference, that it needs."""
        if cls.given == "reference":
            return plan.has_reference and plan.schema.can(cls.needs)
        is_given = cls.given is None or bool(plan.schema.roles.names(cls.given))
        return is_given and plan.schema.can(cls.needs)

    def prepare(self, cases: Cases, units: Units) -> Prepared | None:
        """The first pass: what the second must know, such as the mean outcome.

        Its `units` do not yet place the rows in time.
        """
        return None

    def prepare_from_sample(self, dataset: Dataset, steps: Sequence[float]) -> dict[int, Prepared]:
        """In place of `prepare`, for the whole table of each track: what only a sample shows.

        `steps` are those to which each track's outcomes were rounded.
        """
        return {}

    def summarise(
        self, cases: Cases, units: Units, prepared: Prepared, overview: Overview
    ) -> Summary | None:
        """The second pass: this batch's sums, which are added over batches and given to `test`.

        Every check is also given the estimated gaps between stated and observed rates. One that
        needs no more than those has no sums of its own.
        """
        return None

    def test(self, sums: Summary, prepared: Prepared, estimates: Estimates) -> CheckResults:
        """Each stratum's metrics, faults, doubts and pictures."""
        raise NotImplementedError

    def notes(self, views: Sequence[tuple[Prepared, Overview]]) -> Iterable[Note]:
        """Remarks for the report, from every view's first pass.

        The first view is of the first track's whole table.
        """
        return ()


AnyCheck = Check[Any, Any]  # each has sums of its own types, which only it reads


def doubts_of_parts(tests: SubgroupTests, stratum: int) -> list[Doubt]:
    """The doubt that withholds a pass if any subgroup of the rows is `suspect`; else none.

    A suspect subgroup has a significant gap that is estimated to be past its limit, so the doubt
    `leans` toward a fail. `growth` is the factor by which the rows must grow to show that for one.
    """
    suspects = np.flatnonzero(tests.suspect[stratum]).tolist()
    if not suspects:
        return []
    growth = min(tests.growth_to_fail(stratum, part) for part in suspects)
    return [PartUndecided(growth=max(growth, LEAST_GROWTH), leans=True)]
