"""From a reading of every stratum to each stratum's verdict, and its evidence in words."""

import math
from dataclasses import dataclass, replace

import numpy as np

from howsure.auditing.plan import Plan
from howsure.auditing.reading import Fault, Reading
from howsure.auditing.results import MISCALIBRATION_CODES
from howsure.data.schema import Schema
from howsure.maths.types import Floats
from howsure.roles import flag
from howsure.stats.estimates import FEWEST_UNITS, Evidence, Metric
from howsure.stats.verdict import Verdict
from howsure.text import counted, few_digits, percent, roughly

_DAY = 86_400e6
_MOST_GROWTH = 100
_SLIGHT_SKILL, _USEFUL_SKILL = 0.05, 0.2


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    faults: list[Fault]
    doubts: list[Fault]
    rows_needed: int | None


def judge(reading: Reading, stratum: int, schema: Schema) -> Judgement:
    judged = _judge(reading, stratum)
    if judged.verdict != "unsure" or not (guessed := _doubtful_guesses(schema)):
        return judged
    code, told, _ = judged.doubts[0]
    return replace(judged, doubts=[Fault(code, told + guessed)])


def _doubtful_guesses(schema: Schema) -> str:
    """A role cuts the evidence into units, so a wrong guess can be what blocks a verdict."""
    names = [f"{flag(role)} {schema.roles.names(role)[0]!r}" for role in schema.guessed]
    if not names:
        return ""
    return (
        f" This rests on {' and '.join(names)}, guessed from the name alone: if that is wrong, "
        f"turn it off, as in {flag(schema.guessed[0])} ''."
    )


def despite_lost(judged: Judgement, reading: Reading, stratum: int, lost: Floats) -> Judgement:
    """No pass stands that the skipped rows could overturn. `lost` has their count and weight."""
    if judged.verdict != "pass" or not lost[0]:
        return judged
    counts, gaps = reading.evidence.counted, reading.gaps
    used = np.array([counts["rows"][stratum], counts["weight"][stratum, 0]])
    share = float((lost / (lost + used)).max())
    worst = np.abs(gaps.value[stratum]) * (1 - share) + share
    if (worst <= gaps.tolerance[stratum])[gaps.checked[stratum]].all():
        return judged
    told = (
        f"The rest would pass, but {counted(int(lost[0]), 'row')} with an outcome could not be "
        f"scored ({percent(share)}), which is enough to hide a fault."
    )
    return Judgement("unsure", judged.faults, [Fault("rows-skipped", told)], None)


def _judge(reading: Reading, stratum: int) -> Judgement:
    evidence, gaps = reading.evidence, reading.gaps
    rows, units = int(evidence.counted["rows"][stratum]), int(evidence.units[stratum])
    growth = float(gaps.growth_needed[stratum])
    if units < FEWEST_UNITS:
        needed = roughly(rows * max(FEWEST_UNITS / units, growth if growth < _MOST_GROWTH else 0))
        told = (
            f"There {'is' if units == 1 else 'are'} only {counted(units, 'independent unit')} of "
            f"evidence. A verdict needs {FEWEST_UNITS}, and so at least {needed:,} rows like these."
        )
        return Judgement("unsure", [], [Fault("thin-evidence", told)], needed)
    faults = reading.faults(stratum)
    if gaps.fails[stratum] or reading.fails_locally[stratum]:
        return Judgement("fail", faults, [], None)
    for probe, broken in enumerate(reading.breaks):
        if broken.found[stratum]:
            code, told, _ = reading.break_fault(stratum, probe, broken)
            told += " The other end is sound: audit and repair the two apart, with --where."
            return Judgement(
                "fail", [Fault(code, told), *(f for f in faults if f.code != code)], [], None
            )
    if gaps.passes[stratum]:
        return Judgement("pass", faults, [], None)
    check = gaps.most_open(stratum)
    subject, tolerance = reading.subject_of(check), float(gaps.tolerance[stratum, check])
    if not tolerance:
        told = f"The outcome never varies{subject}. A pass needs rows of both outcomes."
        return Judgement("unsure", faults, [Fault("thin-evidence", told)], None)
    gap = np.abs(gaps.value[stratum, gaps.tolerance[stratum] == tolerance]).max()
    told = (
        f"Its calibration gap{subject} is {points(gap)}, and could lie on either side of the "
        f"tolerance of {points(tolerance)}."
    )
    needed = roughly(rows * min(growth, _MOST_GROWTH))
    if growth < _MOST_GROWTH:
        times = few_digits(growth, 2)
        told += f" About {needed:,} rows like these, {times} times as many, would settle it."
    else:
        told += f" Settling it would take more than {needed:,} rows like these."
    if evidence.halvings[stratum] > 1:
        told += " Its errors come in long runs: see whether it has changed, with howsure monitor."
    return Judgement("unsure", faults, [Fault("thin-evidence", told)], needed)


def tolerance_of(reading: Reading, stratum: int) -> float:
    """The tolerance that applies to the largest gap."""
    gaps = reading.gaps
    return float(gaps.tolerance[stratum, np.argmax(np.round(np.abs(gaps.value[stratum]), 12))])


def points(share: float) -> str:
    size = few_digits(share * 100, 2)
    return "1 point" if size == "1" else f"{size} points"


def skill_faults(
    skill: Metric | None, reading: Reading, stratum: int, faults: list[Fault]
) -> list[Fault]:
    units, codes = reading.evidence.units[stratum], {fault.code for fault in faults}
    if "reversed" in codes:
        return []
    if skill is None or skill.low is None or skill.high is None or units < FEWEST_UNITS:
        return []
    if skill.low > 1e-9 or skill.value >= _SLIGHT_SKILL or skill.high >= _USEFUL_SKILL:
        return []
    how = "does worse than" if skill.high < 0 else "is not shown to beat"
    figures = f"{skill.value:z.3f} ({skill.low:z.3f} to {skill.high:z.3f})"
    hidden = not codes.isdisjoint(MISCALIBRATION_CODES) and reading.hides_skill(stratum)
    told = f"{'As it stands, it' if hidden else 'It'} {how} a constant forecast"
    return [Fault("no-skill", f"{told}: its skill is {figures}.", repairable=hidden)]


def missing_faults(unlabelled: int, rows: int) -> list[Fault]:
    if not unlabelled:
        return []
    share = percent(unlabelled / (unlabelled + rows))
    told = f"There is no outcome for {counted(unlabelled, 'forecast')} ({share}), left out here."
    return [Fault("missing-outcomes", told)]


class EvidenceWords:
    """Says what a stratum's rows are worth."""

    def __init__(self, plan: Plan) -> None:
        self.roles = plan.schema.roles
        daily = plan.clock is not None and plan.calendar and not (plan.clock.ticks % _DAY).any()
        by_time = plan.case == ("time",) or (self.roles.time and self.roles.case == self.roles.time)
        self.case = "day" if daily and by_time else "case"

    def say(self, evidence: Evidence, stratum: int, effective: int) -> str:
        rows = int(evidence.counted["rows"][stratum])
        cases = int(evidence.counted["case", "units"][stratum])
        told = counted(rows, "row")
        if cases < rows:
            told += f" on {counted(cases, self.case)}"
        within = []
        if self.roles.cluster:
            within.append(counted(int(evidence.counted["cluster", "units"][stratum]), "cluster"))
        if evidence.timed:
            within.append(counted(int(evidence.blocks[stratum]), "block") + " of time")
        if not within:
            told += ", taken as independent (no --time or --cluster)"
            return told + ("." if effective == cases else f"; by weight, worth {effective:,}.")
        if evidence.units[stratum] < FEWEST_UNITS:
            return f"{told}, in {' and '.join(within)}: too few to tell what the rows are worth."
        about = (
            effective if effective == cases else round(effective, 1 - int(math.log10(effective)))
        )
        noun = "independent " + (self.case if cases < rows else "row")
        return f"{told}, in {' and '.join(within)}: worth about {counted(about, noun)}."
