"""From the gaps between stated and observed rates to a verdict, for any kind of forecast."""

import math
from abc import ABC, abstractmethod

import numpy as np

from howsure.auditing.checks.base import MOST_GROWTH, Assessment, Fault, Strata
from howsure.auditing.pictures import Timeline
from howsure.auditing.plan import Plan
from howsure.common.durations import DAY
from howsure.common.text import counted, points, roughly
from howsure.data.schema import Schema
from howsure.maths.types import Bools, Floats
from howsure.roles import flag
from howsure.stats.estimates import FEWEST_UNITS, Evidence
from howsure.stats.summary import Sums, ratio
from howsure.stats.verdict import Gaps

_DRIFT = (
    " Its calibration also varies from one stretch to another, and the intervals allow for that."
)


class Calibration(ABC):
    """Every stratum's gaps, read from one track's sums."""

    evidence: Evidence
    gaps: Gaps
    effective_rows: Floats
    # Strata whose errors move together for some other reason than dependent outcomes.
    drifts: Bools | None = None
    calm: Floats | None = None
    # Over 0 where a stratum fails: by a gap, or by a fault in few rows that the gap would dilute.
    fail_survives: Floats

    @abstractmethod
    def faults(self, stratum: int) -> list[Fault]: ...

    def subject_of(self, check: int) -> str:
        """Words that tell which event a check is about, where there are several."""
        return ""

    def judge(self, strata: Strata) -> None:
        strata.evidence, strata.gaps, strata.calm = self.evidence, self.gaps, self.calm
        for each in strata:
            largest = np.argmax(np.round(np.abs(self.gaps.value[each.stratum]), 12))
            each.tolerance = float(self.gaps.tolerance[each.stratum, largest])
            each.metrics["calibration_gap"] = self.gaps.metric(each.stratum)
        weigh(strata, self.evidence, self.effective_rows)
        for each in strata:
            self._judge(each, strata.plan.schema)
            each.evidence += _DRIFT * (self.drifts is not None and bool(self.drifts[each.stratum]))

    def _judge(self, each: Assessment, schema: Schema) -> None:
        stratum = each.stratum
        each.pass_survives = float(self.gaps.pass_survives[stratum])
        # Too few units give no verdict, but a gross fault in many cases is told all the same.
        many = self.evidence.counted["case", "units"][stratum] >= FEWEST_UNITS**2
        if each.units >= FEWEST_UNITS or (many and self.gaps.fails[stratum]):
            each.faults += self.faults(stratum)
        if each.units >= FEWEST_UNITS and self.fail_survives[stratum] > 0:
            each.fail(float(self.fail_survives[stratum]))
        elif each.units < FEWEST_UNITS or not self.gaps.passes[stratum]:
            self._add_doubt(each)
            each.doubts[0] = each.doubts[0]._replace(
                message=each.doubts[0].message + _guesses(schema)
            )

    def _add_doubt(self, each: Assessment) -> None:
        """Why the rows cannot settle the verdict, and how many would."""
        gaps, stratum, units = self.gaps, each.stratum, each.units
        growth = float(gaps.growth_needed[stratum])
        if units < FEWEST_UNITS:
            needed = roughly(
                each.rows * max(FEWEST_UNITS / units, growth if growth < MOST_GROWTH else 0)
            )
            told = (
                f"There {'is' if units == 1 else 'are'} only {counted(units, 'independent unit')} "
                f"of evidence. A verdict needs {FEWEST_UNITS}, and so at least {needed:,} rows "
                "like these."
            )
            return each.lacks_evidence(told, needed)
        check = gaps.most_open(stratum)
        subject, tolerance = self.subject_of(check), float(gaps.tolerance[stratum, check])
        if not tolerance:
            told = f"The outcome never varies{subject}. A pass needs rows of both outcomes."
            return each.lacks_evidence(told, None)
        gap = np.abs(gaps.value[stratum, gaps.tolerance[stratum] == tolerance]).max()
        told = (
            f"Its calibration gap{subject} is {points(gap)}, and could lie on either side of the "
            f"tolerance of {points(tolerance)}."
        )
        if self.evidence.halvings[stratum] > 1:
            told += (
                " Its errors come in long runs: see whether it has changed, with howsure monitor."
            )
        return each.doubt(told, growth)


def weigh(strata: Strata, evidence: Evidence, effective_rows: Floats) -> None:
    """Say what each stratum's rows are worth."""
    plan = strata.plan
    daily = plan.clock is not None and plan.calendar and not (plan.clock.ticks % DAY).any()
    case = "day" if daily and plan.schema.time_is_the_case else "case"
    for each in strata:
        each.units = int(evidence.units[each.stratum])
        each.effective_rows = round(effective_rows[each.stratum])
        each.evidence = _worth(each, evidence, case, bool(plan.schema.roles.cluster))


def _worth(each: Assessment, evidence: Evidence, case: str, clustered: bool) -> str:
    stratum, rows, effective = each.stratum, each.rows, each.effective_rows
    cases = int(evidence.counted["case", "units"][stratum])
    told = counted(rows, "row")
    if cases < rows:
        told += f" on {counted(cases, case)}"
    within = []
    if clustered:
        within.append(counted(int(evidence.counted["cluster", "units"][stratum]), "cluster"))
    if evidence.timed:
        within.append(counted(int(evidence.blocks[stratum]), "block") + " of time")
    if not within:
        told += ", taken as independent (no --time or --cluster)"
        return told + ("." if effective == cases else f"; by weight, worth {effective:,}.")
    if evidence.units[stratum] < FEWEST_UNITS:
        return f"{told}, in {' and '.join(within)}: too few to tell what the rows are worth."
    about = effective if effective == cases else round(effective, 1 - int(math.log10(effective)))
    noun = "independent " + (case if cases < rows else "row")
    return f"{told}, in {' and '.join(within)}: worth about {counted(about, noun)}."


def _guesses(schema: Schema) -> str:
    """A role cuts the evidence into units, so a wrong guess can be what blocks a verdict."""
    names = [f"{flag(role)} {schema.roles.names(role)[0]!r}" for role in schema.guessed]
    if not names:
        return ""
    return (
        f" This rests on {' and '.join(names)}, guessed from the name alone: if that is wrong, "
        f"turn it off, as in {flag(schema.guessed[0])} ''."
    )


def timeline(
    subject: str, plan: Plan, counted: Sums, stratum: int, stated: Floats, excess: Floats
) -> Timeline | None:
    """From one stratum's block totals of the stated rate, and of the observed less the stated."""
    if plan.clock is None:
        return None
    weight = counted["blocks"][stratum]
    used = weight > 0
    start, end = plan.clock.spans(*plan.spans[False][stratum % len(plan.models)])
    rate = stated[used] / weight[used]
    cases = weight[used] * counted["weight"][stratum] / counted["case", "ww"][stratum]
    margin = 1.96 * np.sqrt(ratio(np.maximum(rate * (1 - rate), 0), cases))
    observed = rate + excess[used] / weight[used]
    return Timeline(subject, plan.calendar, start[used], end[used], rate, observed, margin)
