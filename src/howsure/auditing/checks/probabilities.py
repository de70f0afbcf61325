"""Do events happen as often as is stated, within each range of probability?"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from howsure.auditing.checks.base import Check, Fault, Strata, miscalibration
from howsure.auditing.checks.calibration import Calibration, timeline
from howsure.common.text import counted, level_text, rates
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Event
from howsure.maths.types import Floats, Ints
from howsure.stats.estimates import FEWEST_UNITS, Estimate, Evidence, clearly_inflated
from howsure.stats.steady_faults import can_look_independent, explained_by_forecasts
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.terms import Term, Units
from howsure.stats.verdict import (
    BEYOND_CHANCE,
    LOCAL_TOLERANCE,
    Gaps,
    distinct,
    in_ranges,
    least_rate,
    rows_to_lower,
)

# Tenths, and finer toward 0 and 1, where rare events and confident classifiers live.
_LOWER_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4])
EDGES = np.round(np.concatenate([_LOWER_EDGES, [0.5], 1 - _LOWER_EDGES[::-1]]), 3)
BINS = len(EDGES) - 1

_TENTHS = [index for index, edge in enumerate(EDGES) if round(edge * 10, 6).is_integer()]
_SPANS = sorted(
    {(first, last) for first in _TENTHS for last in _TENTHS if first < last}
    | {span for i in range(1, BINS) for span in ((0, i), (i, BINS), (i, i + 1))}
)
FIRST, LAST = np.array(_SPANS).T
RANGES = in_ranges(FIRST, LAST)
WHOLE = _SPANS.index((0, BINS))

# Where it states 95% or 99% and more, either way; and +1 where a miss is the event happening.
CERTAIN = [_SPANS.index(span) for span in ((0, 5), (0, 3), (BINS - 5, BINS), (BINS - 3, BINS))]
MISS_SIGN = np.array([1.0, 1.0, -1.0, -1.0])

# A value on an edge joins the more confident bin, also when float32 has moved it a little.
_THOUSANDTH = np.searchsorted(EDGES, (np.arange(1000) + 0.5) / 1000) - 1

_BOLD = 0.75
_STEPS = (0.1, 0.05, 0.01, 0.001, 0.0001)
_COUNT = RANGES.shape[1]


class Probabilities(Check):
    needs = Ability.PROBABILITIES

    def prepare(self, cases: Cases, units: Units) -> Sums:
        last = cases.outcome == cases.forecast.classes - 1
        return Sums(last=units.totals(last * 1.0), weight=units.totals(None))

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        sums, ones = Sums(events=Sums(), finest=[]), np.ones(len(cases))
        for event in cases.forecast.events(cases.outcome):
            term, bins = Term.of_chance(event.happened, event.prob), bin_of(event.prob)
            excess = Term(term.excess, ones, term.null_sd, bins, RANGES)
            if not sums["events"]:
                sums |= _leading(event, excess, cases.forecast.classes, units, prepared)
            own = sums["events"][event.subject, event.chosen] = units.summarise(excess)
            own["stated"] = units.totals(event.prob, bins, BINS)
            sums["finest"].append(_finest(event.prob))
        return sums

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        events = _Events(sums, strata)
        events.judge(strata)
        strata.steady = events.steady
        fixed = np.flatnonzero(~np.array(events.chosen)).tolist()
        for each in strata:
            each.checked += ["across the range of its forecasts", "where it is near certain"]
            if each.faults:
                each.tracking = max(events.correlation(each.stratum, event) for event in fixed)
            if events.evidence.timed and not strata.grouped:
                stated = sums["stated_by_block"][each.stratum]
                excess = next(iter(sums["events"].values()))["v"][each.stratum].sum(axis=1)
                each.pictures["timeline"] = timeline(
                    events.subjects[0], self.plan, strata.counted, each.stratum, stated, excess
                )


def _finest(prob: Floats) -> float:
    """The nearest that any comes to 0 or 1 without being there."""
    least = prob.min(initial=1.0) or prob.min(initial=1.0, where=prob > 0)
    most = 1 - prob.max(initial=0.0) or 1 - prob.max(initial=0.0, where=prob < 1)
    return float(min(least, most))


def _unrounded(sums: Sums, half_step: float) -> Sums:
    """A rounded 0 or 1 stands for its whole cell: for the rate in it that is nearest the truth."""
    shift, ends = np.zeros((len(sums["b"]), BINS)), [0, -1]
    excess = ratio(*(sums[name].sum(axis=1)[:, ends] for name in "vb"))
    shift[:, ends] = np.clip(excess, [0, -half_step], [half_step, 0])
    moved = shift[:, None] * sums["b"]
    return Sums(sums | {"v": sums["v"] - moved, "stated": sums["stated"] + moved.sum(axis=1)})


def _leading(event: Event, excess: Term, classes: int, units: Units, prepared: Sums) -> Sums:
    """What is asked of the leading event alone."""
    side = np.sign(np.round(event.prob - 1 / classes, 7))
    assert excess.null_sd is not None
    sums = Sums(
        lean=units.summarise(Term(excess.value * side, null_sd=excess.null_sd * np.abs(side))),
        side=units.totals(side),
        favoured=units.totals(np.where(side < 0, 1 - event.prob, event.prob)),
        impossible=sum_by(units.stratum, (np.abs(excess.value) == 1) * 1.0, units.size),
    )
    if not event.chosen:
        lever = 2 * event.prob - 1
        sums["slope"] = units.summarise(
            Term(excess.value * lever, null_sd=excess.null_sd * np.abs(lever))
        )
    if units.dependent:
        surprise = event.happened - ratio(prepared["last"], prepared["weight"])[units.stratum, 0]
        sums["outcome"] = units.summarise(Term(surprise))
        sums["outcome_lean"] = units.summarise(Term(surprise * side))
    if units.block is not None:
        sums["stated_by_block"] = units.block_totals(event.prob)
    return sums


class _Events(Calibration):
    """Checks run over events, then ranges. `lean` is the gap toward the favoured side."""

    def __init__(self, summary: Sums, strata: Strata) -> None:
        counts, criteria = strata.counted, strata.criteria
        self.summary, self.counts, self.steady = summary, counts, strata.steady
        self.subjects, self.chosen = zip(*summary["events"], strict=True)
        events = list(summary["events"].values())
        # Where nothing but 0 and 1 comes nearer to them than a usual step, it was rounded to that.
        # Classes have since been scaled to sum to 1.
        finest = min(summary["finest"])
        self.half_step = finest / 2 if np.isclose(finest, _STEPS, rtol=0.05).any() else 0.0
        if self.half_step:
            events = [_unrounded(sums, self.half_step) for sums in events]
        ends = events[0]["b"][:, :, [0, -1]].sum(axis=(1, 2))
        # The share of each stratum's rows that it can make miss.
        self.rounding = self.half_step * ratio(ends, counts["weight"][:, 0])
        *steady, lean = self._steadied(events, summary["lean"])
        self.evidence = Evidence.of(counts, [whole_range(steady[0]), lean])
        evidence = self.evidence.knowing(strata.persistence)
        gap = Estimate.joined([evidence.mean(sums, RANGES) for sums in steady])
        self.local = Estimate.joined([evidence.rate(sums, RANGES) for sums in events])
        self.lean = evidence.mean(lean)
        self._weigh_rows(
            Estimate.joined([self.evidence.mean(s) for s in (whole_range(steady[0]), lean)])
        )
        self.slope = self._slope(evidence, criteria.risk / 2)

        masses = [sums["b"].sum(axis=1) for sums in events]
        stated = np.hstack([sums["stated"] @ RANGES for sums in events])
        self.masses = np.hstack([mass @ RANGES for mass in masses])
        self.stated = ratio(stated, self.masses)
        self.observed = np.clip(self.stated + np.nan_to_num(self.local.value), 0, 1)
        self.observed[self.observed < 1e-12] = 0
        base_rate = self.observed[:, WHOLE::_COUNT]
        checked = np.hstack([distinct(mass > 0, FIRST, LAST) for mass in masses])
        # A class that neither occurs nor is expected to has no scale to be judged on.
        absent = (base_rate == 0) & (self.stated * gap.cases < 1)[:, WHOLE::_COUNT]
        absent[:, 0] = False
        checked &= ~np.repeat(absent, _COUNT, axis=1)
        tolerance = np.repeat(criteria.tolerance * 4 * base_rate * (1 - base_rate), _COUNT, axis=1)
        self.gaps = Gaps(gap, gap, checked, tolerance, criteria.risk)

        spread_out = self.local.df >= FEWEST_UNITS - 1.5
        limit = max(LOCAL_TOLERANCE, criteria.tolerance)
        beyond = np.abs(self.local.value) - limit
        self.far_off = checked & spread_out & (beyond > 0)
        share = ratio(self.masses, counts["weight"])
        survives = self._too_certain(criteria.risk) * share
        self.too_certain = survives > 0
        if self.far_off.any():
            proven = np.where(self.far_off, beyond - self.local.margin(self.gaps.tail), 0)
            self.far_off = proven > 0
            allowed = np.where(self.local.value > 0, self.stated, 1 - self.stated) + limit
            survives = np.maximum(survives, rows_to_lower(allowed + proven, allowed, share))
        self.fail_survives = np.maximum(self.gaps.fail_survives(self.stated), survives.max(axis=1))

    def _steadied(self, events: list[Sums], lean: Sums) -> list[Sums]:
        """Less the swings that a steady fault explains, where nothing else is left of them."""
        counted = self.counts
        if "blocks" not in counted:
            return [*events, lean]
        swings = [explained_by_forecasts(sums, counted) for sums in events]
        sides = 1.0 if self.chosen[0] else np.sign(EDGES[1:] + EDGES[:-1] - 1)
        swings.append((swings[0] * sides).sum(axis=2, keepdims=True))

        def without(sums: Sums, swing: Floats) -> Sums:
            return Sums(sums | {"v": sums["v"] - swing})

        probes = whole_range(without(events[0], swings[0])), without(lean, swings[-1])
        left = Estimate.joined([Evidence.of(counted).mean(probe) for probe in probes])
        calm = can_look_independent(counted) & ~clearly_inflated(left.inflation, left.df).any(1)
        self.steady = calm & (np.abs(swings[-1]).sum(axis=(1, 2)) > 0.01 * counted["weight"][:, 0])
        return [
            without(t, swing * calm[:, None, None])
            for t, swing in zip([*events, lean], swings, strict=True)
        ]

    def _slope(self, evidence: Evidence, risk: float) -> Floats:
        """−1 where it is shown to be too bold, and +1 too timid (Spiegelhalter 1986); else 0.

        One term that leans with the forecast finds on few rows what no single range does.
        """
        if (sums := self.summary.get("slope")) is None:
            return np.zeros(len(evidence.halvings))
        slope = evidence.mean(sums)
        # The stated variance alone would take one near-certain miss for proof; the observed one
        # alone grows with the fault, and hides it.
        stated = np.minimum(ratio(sums["case", "nn"], sums["case", "vv"], 1.0), 1)
        margin = slope.margin(risk / 2) * np.sqrt((1 + stated) / 2) + self.rounding[:, None]
        return np.asarray((np.sign(slope.value) * (np.abs(slope.value) > margin))[:, 0])

    def subject_of(self, check: int) -> str:
        return f" for {self.subjects[check // _COUNT]}" if len(self.subjects) > 1 else ""

    def _weigh_rows(self, probes: Estimate) -> None:
        """Errors that move together though the outcomes do not are the forecaster's own drift."""
        shared = probes
        if self.evidence.dependent:
            outcomes = [self.evidence.mean(self.summary[n]) for n in ("outcome", "outcome_lean")]
            inflation = np.minimum(probes.inflation, Estimate.joined(outcomes).inflation)
            shared = replace(probes, inflation=inflation)
        self.effective_rows = self.evidence.effective_rows(shared)
        own = replace(probes, inflation=probes.inflation / shared.inflation)
        self.drifts = np.asarray(clearly_inflated(own.inflation, own.df).any(axis=1))

    def _too_certain(self, risk: float) -> Floats:
        index = (np.arange(len(self.subjects))[:, None] * _COUNT + CERTAIN).ravel()
        sign = np.tile(MISS_SIGN, len(self.subjects))
        promised, missed = (
            np.where(sign > 0, x[:, index], 1 - x[:, index]) for x in (self.stated, self.observed)
        )
        spread = self.local[index]
        looks = np.maximum((spread.cases > 0).sum(axis=1, keepdims=True), 1)
        survives = np.zeros(self.stated.shape)
        least = least_rate(missed, spread, risk / 2 / looks, self.evidence.dependent)
        # The allowance for rounding is not doubled.
        recorded = self._recorded[:, index]
        allowed = promised + np.where(sign > 0, recorded, 1 - recorded) + 1e-12
        survives[:, index] = rows_to_lower(least, allowed)
        return survives

    @cached_property
    def _recorded(self) -> Floats:
        """The mean probabilities as they are written, with no allowance for rounding."""
        stated = [sums["stated"] @ RANGES for sums in self.summary["events"].values()]
        return ratio(np.hstack(stated), self.masses)

    def correlation(self, stratum: int, event: int) -> float:
        """Of an event's probability, by bins, with its outcome; 0 unless it is beyond chance."""
        sums = self.summary["events"][self.subjects[event], self.chosen[event]]
        mass, stated = sums["b"][stratum].sum(axis=0), sums["stated"][stratum]
        happened = (sums["v"][stratum].sum(axis=0) + stated) / mass.sum()
        apart, rate = ratio(stated, mass) - stated.sum() / mass.sum(), happened.sum()
        variances = mass @ apart**2 / mass.sum() * rate * (1 - rate)
        found = float(happened @ apart / np.sqrt(variances)) if variances > 1e-18 else 0.0
        return found if found**2 * self.effective_rows[stratum] > BEYOND_CHANCE**2 else 0.0

    def faults(self, stratum: int) -> list[Fault]:
        shown = np.flatnonzero(self.gaps.shown[stratum] | self.far_off[stratum])
        if not len(shown) and self.slope[stratum]:
            first = np.flatnonzero(self.gaps.checked[stratum, :_COUNT])
            sides = np.sign(self.stated[stratum, first] - 0.5) * self.slope[stratum]
            strength = np.round(
                self.gaps.strength[stratum, first]
                * np.sign(self.gaps.value[stratum, first])
                * sides,
                6,
            )
            shown = first[[np.argmax(strength)]]
        found = []
        certain = np.flatnonzero(self.too_certain[stratum])
        if len(certain):
            found.append(self._fault("certain-and-wrong", stratum, certain))
        elif (impossible := int(self.summary["impossible"][stratum])) > self._excused(stratum):
            told = f"It said 0 or 100% and was wrong, in {counted(impossible, 'row')}."
            found.append(miscalibration("certain-and-wrong", told))
        return self._direction(stratum, shown) + found if len(shown) else found

    def _excused(self, stratum: int) -> float:
        """How many misses at a stated 0 or 1 rounding can account for."""
        due = self.rounding[stratum] * self.counts["rows"][stratum]
        return float(due + 2 * np.sqrt(due) + 1) if due else 0.0

    def _direction(self, stratum: int, shown: Ints) -> list[Fault]:
        """Name what the gaps that are shown have in common: misplaced confidence, or a bias."""
        gap = self.gaps.least
        whole = shown // _COUNT * _COUNT + WHOLE
        sign, bias = np.sign(gap.value[stratum, shown]), gap.value[stratum, whole]
        free = ~np.array(self.chosen)[shown // _COUNT]
        biased = free & (sign * bias > 0) & (np.abs(bias) > 2 * gap.error[stratum, whole])
        found = []
        if leaning := self._leaning(stratum, rival=biased.any()):
            code = "underconfident" if leaning > 0 else "overconfident"
            side = np.where(free, np.sign(self.stated[stratum, shown] - 0.5), 1)
            pointing = shown[(sign * side == leaning) & (shown < _COUNT)]
            found.append(
                self._fault(code, stratum, pointing) if len(pointing) else self._lean(code, stratum)
            )
            biased &= np.abs(bias) > self.gaps.margin[stratum, whole]
        elif not biased.any():
            worst = int(np.argmax(self.gaps.strength[stratum, shown]))
            favoured = not free[worst] or self.stated[stratum, shown[worst]] >= 0.5
            code = "overconfident" if (sign[worst] < 0) == favoured else "underconfident"
            found.append(self._fault(code, stratum, shown[[worst]]))
        if biased.any():
            found.append(self._fault("biased", stratum, whole[biased]))
        return found

    def _leaning(self, stratum: int, rival: bool) -> int:
        """−1 if its favoured side happens clearly less often than it says, +1 if more, else 0.

        Where a bias is a rival explanation, the lean must be clearer.
        """
        lean, clear = self.lean.value[stratum, 0], (3 if rival else 2) * self.lean.error[stratum, 0]
        bold = lean < -clear and self._mean("favoured", stratum) >= _BOLD
        if not (self.chosen[0] or bold):
            # Where forecasts lie mostly on one side, a bias alone makes a lean.
            net = lean - self.gaps.least.value[stratum, WHOLE] * self._mean("side", stratum)
            lean = net if net * lean > 0 else 0.0
        return int(np.sign(lean)) if abs(lean) > clear else 0

    def _mean(self, name: str, stratum: int) -> float:
        return float(self.summary[name][stratum, 0] / self.evidence.counted["weight"][stratum, 0])

    def _fault(self, code: str, stratum: int, checks: Ints) -> Fault:
        """The clearest of the checks, in words."""
        strength = ratio(
            np.abs(self.local.value[stratum, checks]), self.local.error[stratum, checks]
        )
        check = int(checks[np.argmax(np.round(strength, 6))])
        subject, within = self.subjects[check // _COUNT], check % _COUNT
        margin = self.local.margin_at(stratum, check)
        said = self._recorded[stratum, check]
        observed, stated = rates(self.observed[stratum, check], margin, said)
        if within == WHOLE:
            told = f"It puts {subject} at {stated} on average, and that happens {observed}."
        else:
            told = (
                f"When it puts {subject} at {range_text(within)} ({stated} on average), "
                f"that happens {observed}."
            )
        return miscalibration(code, told)

    def _lean(self, code: str, stratum: int) -> Fault:
        favoured, margin = self._mean("favoured", stratum), self.lean.margin_at(stratum, 0)
        observed, stated = rates(favoured + self.lean.value[stratum, 0], margin, favoured)
        return miscalibration(
            code, f"It gives its favoured side {stated} on average, and is right {observed}."
        )


def whole_range(tally: Sums) -> Sums:
    """A tally by bins and ranges, as that of the plain term."""
    products = {name: sums[:, [WHOLE]] for name, sums in tally.items() if isinstance(name, tuple)}
    return Sums(products, v=tally["v"].sum(axis=2, keepdims=True))


def range_text(index: int) -> str:
    low, high = EDGES[FIRST[index]], EDGES[LAST[index]]
    if low == 0:
        return f"{level_text(high)} or less"
    return (
        f"{level_text(low)} or more"
        if high == 1
        else f"{level_text(low)[:-1]} to {level_text(high)}"
    )


def bin_of(prob: Floats) -> Ints:
    nudged = (prob - 0.5) * (1000 * (1 + 2e-7)) + 500
    return _THOUSANDTH[np.clip(nudged.astype(np.intp), 0, 999)]
