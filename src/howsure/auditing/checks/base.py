"""What a check is, and what the checks fill in between them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from howsure.auditing.pictures import Pictures
from howsure.auditing.plan import Plan
from howsure.auditing.results import Finding, Group, Leg, Result, Slice, Tail
from howsure.common.text import few_digits, roughly
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.reference import ReferenceRows
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Evidence, Metric, Persistence
from howsure.stats.parts import Parts
from howsure.stats.summary import Sums
from howsure.stats.terms import Units
from howsure.stats.verdict import Criteria, Gaps, Verdict, combined

_MISCALIBRATION = {
    "overconfident": "Until it is repaired, take it as less sure than it says.",
    "underconfident": "It knows more than it says, and a repair will sharpen it.",
    "biased": "Until it is repaired, allow for the bias.",
    "certain-and-wrong": "Do not act on its near-certainties as they stand.",
}


class Fault(NamedTuple):
    """A finding, and whether `fit` can repair it.

    It may be `local` to one stretch of time. The `direction` of a bias throughout is +1 where
    outcomes run higher than forecast.
    """

    code: str
    message: str
    remedy: str
    repairable: bool = False
    local: bool = False
    direction: int = 0


def miscalibration(code: str, message: str) -> Fault:
    return Fault(code, message, _MISCALIBRATION[code], repairable=True)


MOST_GROWTH = 10_000
_GATHER = "Gather outcomes of new days or cases, not copies, and audit again."
_FOR_EVENTS = "Not measured: it needs the probability of an event (--prob)"


@dataclass(eq=False)
class Assessment:
    """One stratum's result in the making. Each check in turn adds what it found.

    `doubts` say why the evidence falls short, and are listed last. `tracking` is the correlation
    of the forecasts with the outcomes, where there is a fault and it is beyond chance; else 0.
    A fail or a pass `survives` so many missing rows for each that was scored, whatever they hold.
    """

    stratum: int
    model: str | None
    group: Group | None
    rows: int
    verdict: Verdict = "pass"
    rows_needed: int | None = None
    tolerance: float = 0.0
    units: int = 0
    effective_rows: int = 0
    evidence: str = ""
    tracking: float = 0.0
    fail_survives: float = 0.0
    pass_survives: float = np.inf
    could_fail: bool = False  # for its missing rows
    metrics: dict[str, Metric] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    doubts: list[Fault] = field(default_factory=list)
    legs: dict[str, Leg] = field(default_factory=dict)
    tails: list[Tail] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    pictures: dict[str, Any] = field(default_factory=dict)

    def rule(self, verdict: Verdict, rows_needed: int | None = None) -> None:
        """The worst verdict of any check stands."""
        self.verdict = combined([self.verdict, verdict])
        needed = max(self.rows_needed or 0, rows_needed or 0) or None
        self.rows_needed = needed if self.verdict == "unsure" else None
        if self.verdict == "fail":
            self.doubts = [doubt for doubt in self.doubts if doubt.code != "thin-evidence"]

    def doubt(self, why: str, growth: float) -> None:
        """The evidence must grow by this factor. Only the doubt that needs the most is told."""
        needed = roughly(self.rows * min(growth, MOST_GROWTH))
        if growth < MOST_GROWTH:
            times = few_digits(growth, 2)
            why += f" About {needed:,} rows like these, {times} times as many, would settle it."
        else:
            why += f" Settling it would take more than {needed:,} rows like these."
        self.lacks_evidence(why, needed)

    def lacks_evidence(self, told: str, needed: int | None) -> None:
        if self.verdict == "pass" or (needed or 0) > (self.rows_needed or needed or 0):
            others = [doubt for doubt in self.doubts if doubt.code != "thin-evidence"]
            self.doubts = [Fault("thin-evidence", told, _GATHER), *others]
            self.rule("unsure", needed)

    def withhold_pass(self, reason: Fault) -> None:
        self.doubts.insert(0, reason)
        self.rule("unsure")

    def fail(self, survives: float) -> None:
        self.fail_survives = max(self.fail_survives, survives)
        self.rule("fail")

    def add(self, fault: Fault, fail_survives: float) -> None:
        """It fails if `fail_survives` is over 0. The fault that decides the verdict comes first."""
        decides = fail_survives > 0 and self.verdict != "fail"
        self.faults.insert(0 if decides else len(self.faults), fault)
        if fail_survives > 0:
            self.fail(fail_survives)

    def add_part(self, fault: Fault, parts: Parts, part: int) -> None:
        """A fault that is shown in a part of the rows, and what it does to the verdict."""
        self.add(fault, float(parts.fail_survives[self.stratum]))
        if self.verdict == "pass" and parts.suspect[self.stratum, part]:
            told = "It is off in a part of its rows, perhaps by enough to fail."
            self.doubt(told, max(parts.growth_needed(self.stratum, part), 1.5))

    def has(self, *codes: str) -> bool:
        return any(fault.code in codes for fault in self.faults)

    def add_leg(self, leg: Leg) -> None:
        self.legs[leg.name] = leg
        if leg.value is not None:
            self.metrics[leg.name] = Metric(leg.value)

    def result(self, output: str | None, skipped: int, repair: Callable[[], str | None]) -> Result:
        findings = (
            Finding(fault.code, fault.message, fault.remedy, repair() if fault.repairable else None)
            for fault in (*self.faults, *self.doubts)
        )
        return Result(
            model=self.model,
            output=output,
            group=self.group,
            rows=self.rows,
            skipped=skipped,
            effective_rows=self.effective_rows,
            units=self.units,
            evidence=self.evidence,
            verdict=self.verdict,
            tolerance=self.tolerance,
            rows_needed=self.rows_needed,
            metrics=self.metrics,
            findings=tuple(findings),
            legs=tuple(self.legs.values()),
            tails=tuple(self.tails),
            slices=tuple(self.slices),
            checked=tuple(self.checked),
            pictures=Pictures(**self.pictures),
        )


@dataclass(eq=False)
class Strata:
    """The strata of a stack of tracks that have rows: on the whole table, or by group.

    `persistence` is set first, where there is a time. The check of calibration then sets
    `evidence` and `gaps` (which follow `claims`, if it makes any) for the others to build on.
    `steady` marks errors that move only as one steady fault moves them. `calm` is the least
    inflation for a share of misses that is smaller than stated. `luck` is what the choice of
    replicates adds to the variance of each score, with its df.
    """

    plan: Plan
    tracks: tuple[int, ...]
    grouped: bool
    criteria: Criteria
    counted: Sums
    reference: ReferenceRows | None = None
    evidence: Evidence = field(init=False)
    gaps: Gaps = field(init=False)
    claims: list[Claim] = field(default_factory=list)
    steady: Bools = field(init=False)
    persistence: Persistence | None = None
    calm: Floats | None = None
    luck: tuple[Floats, Floats] | None = None

    def __post_init__(self) -> None:
        plan, rows = self.plan, self.counted["rows"]
        self.steady = np.zeros(len(rows), dtype=bool)
        groups, size = plan.group_labels(self.grouped), plan.strata(self.grouped)
        sides = [plan.schema.tracks[track].model for track in self.tracks]
        self._each = [
            Assessment(
                stratum,
                sides[stratum // size] or plan.models[stratum % size // len(groups)],
                groups[stratum % len(groups)],
                int(rows[stratum]),
            )
            for stratum in np.flatnonzero(rows).tolist()
        ]

    @property
    def track(self) -> int:
        (track,) = self.tracks
        return track

    def apart(self) -> list["Strata"]:
        """Each track's own, once they are assessed."""
        if len(self.tracks) == 1:
            return [self]
        size, found = self.plan.strata(self.grouped), []
        for layer, track in enumerate(self.tracks):
            own = slice(layer * size, (layer + 1) * size)
            counted = Sums({name: sums[own] for name, sums in self.counted.items()})
            found.append(
                strata := Strata(self.plan, (track,), self.grouped, self.criteria, counted)
            )
            strata.evidence, strata._each = Evidence(counted, self.evidence.halvings[own]), []
            strata.luck = self.luck and (self.luck[0][own], self.luck[1][own])
        for each in self:
            layer, each.stratum = divmod(each.stratum, size)
            found[layer]._each.append(each)
        return found

    @cached_property
    def rates(self) -> Evidence:
        """The evidence for a rate that the forecast states."""
        return self.evidence.knowing(self.persistence)

    def __iter__(self) -> Iterator[Assessment]:
        return iter(self._each)


def unmeasured_legs(schema: Schema) -> dict[str, Leg]:
    """What each leg needs. A check that measures one replaces it."""
    runs = "Not measured: it needs several runs on the same cases (--replicate)."
    needs = {
        "aleatoric": _FOR_EVENTS + ".",
        "epistemic": runs
        if schema.can(Ability.EVENT)
        else _FOR_EVENTS + " from several runs (--replicate).",
        "distributional": "Not measured: it needs the model's data (--reference).",
    }
    return {name: Leg(name, None, told) for name, told in needs.items()}


@dataclass(frozen=True, eq=False)
class Check:
    """One question of an audit, with its own metrics, findings and remedies.

    It runs for each kind of forecast with the abilities that it `needs`, where the audit is
    `given` that role or a "reference". Checks share two passes over the rows, in which they get
    one track's rows that can be scored. What they return is added up over the batches.
    """

    plan: Plan

    needs: ClassVar[Ability] = Ability(0)
    given: ClassVar[str | None] = None

    @property
    def name(self) -> str:
        return type(self).__name__

    def prepare(self, cases: Cases, units: Units) -> Sums:
        """What the second pass must know first, such as the constant forecast."""
        return Sums()

    def search(self, dataset: Dataset, prepared: Sums) -> None:
        """Between the passes: add to its own `prepared` sums what only a sample of rows shows."""

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        """`prepared` also has each stratum's "rows", and how many rows are "ragged": not whole."""
        raise NotImplementedError

    def weigh(self, sums: Sums, strata: Strata) -> None:
        """Tell what bears on the evidence, before any check assesses."""

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        """Add metrics, faults, pictures or a verdict to each stratum's assessment."""
        raise NotImplementedError

    def notes(self, prepared: Sequence[Sums]) -> Iterable[str]:
        """Caveats on the audit as a whole, from the first pass of every track and view."""
        return ()
