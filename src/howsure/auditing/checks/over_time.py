"""Does it hold today? Past misses should not predict the next, and no stretch should stand out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from howsure.auditing.checks.base import Check, Fault, Strata
from howsure.auditing.checks.claims import as_told, how_often, leading
from howsure.common.text import moment_at, moment_text, percent, rates
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_UNITS, Persistence, clearly_inflated
from howsure.stats.memory import Memory
from howsure.stats.parts import Parts
from howsure.stats.stretches import LENGTHS, RECENT, SLICES, Series
from howsure.stats.summary import Sums, of_rows, ratio, sum_by
from howsure.stats.terms import Term, Units
from howsure.stats.time_blocks import BLOCKS, Packed
from howsure.stats.verdict import TAIL, Criteria

_FEWEST_TIMES = 50  # to tell from neighbouring rows that they do not correlate
_EARLIER = 0.75  # the share of a series that a recent break leaves as it was

_WHERE_HIGH = "what it calls likelier than usual happens"

Probe = Claim | str  # a claim, or words for what happens in a share of the rows


class OverTime(Check):
    given = "time"

    def prepare(self, cases: Cases, units: Units) -> Sums:
        if cases.schema.can(Ability.CLAIMS):
            return Sums()
        prob = next(cases.forecast.events(cases.outcome)).prob
        return Sums(prob=sum_by(units.stratum, prob, units.size))

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        usual = of_rows(ratio(prepared.get("prob", 0.0), prepared["rows"]), units.stratum)
        error, forecast = _signed_errors(cases)
        sums = Sums(
            weight=units.over_time(None),
            error=units.over_time(error),
            forecast=units.over_time(forecast),
            probes=Sums(),
        )
        for probe, term in _probes(cases, usual):
            own = sums["probes"][probe] = Sums()
            if partial := prepared["ragged"] or probe == _WHERE_HIGH:
                own["weight"] = units.over_time(~np.isnan(term.value) * 1.0)
            if isinstance(term.expected, np.ndarray):
                own["stated"] = units.over_time(term.expected)
            values = (side.value for side in term.distinct_sides)
            met = [units.over_time(np.nan_to_num(v) if partial else v) for v in values]
            own |= {"least": met[0], "most": met[-1]}
        return sums

    def weigh(self, sums: Sums, strata: Strata) -> None:
        history = sums["history"] = _History(sums, strata)
        strata.persistence = Persistence(
            history.independent, history.memory.exponent * history.one_series
        )

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        history: _History = sums.pop("history")
        changes, runs = history.changes(), history.runs()
        looked = np.any([parts.checked.any(axis=1) for parts in changes.values()], axis=0)
        for each in strata:
            stratum = each.stratum
            if each.units < FEWEST_UNITS or (each.faults and strata.steady[stratum]):
                continue
            each.checked += ["over time"] * bool(looked[stratum])
            if change := _worst(changes, stratum, RECENT):
                each.add_part(history.change(stratum, *change), *change[1:])
            run = _worst(runs, stratum)
            # A break is a run of misses too.
            if run and (not change or (run[1].fails[stratum].any() and each.verdict != "fail")):
                each.add_part(history.cluster(stratum, *run), *run[1:])


def _worst(
    found: dict[Probe, Parts], stratum: int, favoured: Bools | bool = True
) -> tuple[Probe, Parts, int] | None:
    worst = ((probe, parts, parts.worst(stratum, favoured)) for probe, parts in found.items())
    shown = [(probe, parts, part) for probe, parts, part in worst if part is not None]
    return max(shown, key=lambda one: bool(one[1].fails[stratum, one[2]]), default=None)


@dataclass(eq=False)
class _History:
    """Every stratum's series, one for each probe."""

    sums: Sums
    strata: Strata

    def __post_init__(self) -> None:
        sums, counted = self.sums, self.strata.counted
        self.packed = packed = Packed.of(sums["weight"])
        self.weight = packed(sums["weight"])
        self.errors = packed(sums["error"]), packed(sums["forecast"])
        self.memory = Memory.of(*self.errors, self.weight)
        per_case = ratio(counted["case", "ww"], counted["weight"])
        self.series: dict[Probe, Series] = {}
        for probe, own in sums["probes"].items():
            weight = packed(own["weight"]) if "weight" in own else self.weight
            stated = packed(own["stated"]) if "stated" in own else weight * probe.stated
            met = packed(own["least"]), packed(own["most"])
            self.series[probe] = Series(weight, stated, *met, per_case)
        self.times = (self.weight > 0).sum(axis=1)

    @property
    def independent(self) -> Bools:
        """Where neither neighbouring times nor the rows of one time move together."""
        free = (
            (self.memory.delay == 0) & (self.times >= _FEWEST_TIMES) & (not self.strata.plan.delay)
        )
        if (shared := self.strata.counted["case", "units"] > self.times).any():
            for series in self.series.values():
                inflation = series.inflation(np.zeros_like(self.memory.delay))[:, 0]
                free &= ~(shared & clearly_inflated(inflation, self.times - 1.0))
        return np.asarray(free)

    @property
    def one_series(self) -> Bools:
        """Many rows at a time average out their own noise, and any drift then looks like memory."""
        plan = self.strata.plan
        assert plan.clock is not None
        times = self.times * len(plan.clock.ticks) / plan.moment_count(self.strata.grouped)
        return np.asarray(self.strata.counted["case", "units"] <= 1.01 * times)

    @property
    def brief(self) -> Bools:
        """Where a block outlasts the errors' memory. A recent break would itself pass for that."""
        half_a_block = self.times / BLOCKS / 2
        brief = self.memory.within(half_a_block)
        if not brief.all():
            early = np.arange(self.weight.shape[1]) < _EARLIER * self.times[:, None]
            memory = Memory.of(*(each * early for each in (*self.errors, self.weight)))
            brief = brief | memory.within(half_a_block)
        if self.strata.plan.delay:
            brief = brief & (self.given_delay <= 2 * half_a_block)
        return np.asarray(brief & (self.times >= _FEWEST_TIMES))

    @cached_property
    def given_delay(self) -> int:
        """The most times before any one whose outcomes are not yet known at it."""
        starts, ends = self.strata.plan.moments(self.strata.grouped)
        known = np.searchsorted(ends, starts - (self.strata.plan.delay or 0), side="right")
        return int(np.maximum(np.arange(len(starts)) - known, 0).max())

    def changes(self) -> dict[Probe, Parts]:
        brief, found = self.brief, {}
        for probe, series in self.series.items():
            parts = series.stretches(brief, self._diluted(series), self._shared(len(self.series)))
            if self.strata.plan.schema.joint:  # an output of a joint band may cover more
                parts = replace(parts, checked=parts.checked & (parts.gap.value < 0))
            found[probe] = parts
        return found

    def runs(self) -> dict[Probe, Parts]:
        """Of the misses of the first probe, and of any tail."""
        delay, usable = self.memory.delay, self.memory.within(self.times / 10)
        if self.strata.plan.delay is not None:
            delay, usable = np.full_like(delay, self.given_delay), np.ones_like(usable)
        first, *others = self.series
        probes = [first, *(p for p in others if isinstance(p, Claim) and p.rare <= TAIL)]
        criteria = self._shared(len(probes))
        return {
            p: self.series[p].after_misses(delay, usable, self._diluted(self.series[p]), criteria)
            for p in probes
        }

    def _shared(self, looks: int) -> Criteria:
        return self.strata.criteria._replace(risk=self.strata.criteria.risk / looks)

    def _diluted(self, series: Series) -> Floats:
        """The tolerance over all rows, in terms of those that the series has."""
        return self.strata.gaps.tolerance[:, :1] * ratio(
            self.strata.counted["weight"], series.total
        )

    @property
    def _whole(self) -> str:
        return "its weight" if self.strata.plan.schema.roles.weight else "its rows"

    def change(self, stratum: int, probe: Probe, parts: Parts, part: int) -> Fault:
        plan, recent, weight = self.strata.plan, RECENT[part], self.weight[stratum]
        edge = SLICES - LENGTHS[part] if recent else LENGTHS[part]
        place = int(np.searchsorted(self.series[probe].slices[stratum], edge))
        start = plan.moments(self.strata.grouped)[0][self.packed.moment(stratum, place)]
        when = f"{'from' if recent else 'before'} {moment_text(moment_at(start, plan.calendar))}"
        share = percent((weight[place:] if recent else weight[:place]).sum() / weight.sum())
        told = f"In the {'last' if recent else 'first'} {share} of {self._whole} ({when}), "
        told += _contrast(probe, parts, stratum, part, "Before that" if recent else "Since then")
        remedy = (
            "Its average no longer describes it. Follow it with `howsure monitor`, and audit or "
            "repair the two stretches apart, with --where."
        )
        return Fault("changed-over-time", told, remedy + _adapt(probe), local=True)

    def cluster(self, stratum: int, probe: Probe, parts: Parts, part: int) -> Fault:
        told = (
            f"Its misses come in runs. After recent misses ({percent(parts.share[stratum, part])} "
            f"of {self._whole}), {_contrast(probe, parts, stratum, part, 'At other times')}"
        )
        remedy = (
            "After a run of misses, take it as less sure than it says, and follow it with `howsure "
            f"monitor`.{_adapt(probe)} If outcomes overlap, say how long they take with --delay."
        )
        return Fault("misses-cluster", told, remedy, local=True)


def _adapt(probe: Probe) -> str:
    adapts = isinstance(probe, Claim)
    return " With `howsure apply --adapt`, a repair's intervals follow the misses." * adapts


def _contrast(probe: Probe, parts: Parts, stratum: int, part: int, others: str) -> str:
    stated, gap, share = (
        float(a[stratum, part]) for a in (parts.stated, parts.gap.value, parts.share)
    )
    margin, rest = (
        parts.gap.margin_at(stratum, part),
        (parts.overall[stratum, 0] - share * gap) / (1 - share),
    )
    if isinstance(probe, Claim):
        elsewhere = percent(as_told(probe, min(max(stated + rest, 0), 1)))
        return f"{how_often(probe, stated + gap, margin)}. {others}, it is {elsewhere}."
    observed, said = rates(stated + gap, margin, stated)
    return f"{probe} {observed}, against {said} stated."


def _probes(cases: Cases, usual: Floats) -> Iterator[tuple[Probe, Term]]:
    """The rates that are followed. `usual` is the mean probability."""
    if cases.schema.can(Ability.CLAIMS):
        for claim in leading(list(cases.shares), cases.schema):
            yield claim, Term.of_share(cases.shares[claim])
        return
    event = next(cases.forecast.events(cases.outcome))
    if not event.chosen:
        against = event.prob < 0.5
        right, stated = (np.abs(against - each) for each in (event.happened, event.prob))
        yield "the side that it favours happens", Term(right, expected=stated)
    verb = "is right" if event.chosen else "happens"
    yield f"{event.subject} {verb}", Term(event.happened, expected=event.prob)
    # A rare event is never favoured, and its rate stays put when the forecasts lose their order.
    high = event.prob > usual + 1e-9
    yield _WHERE_HIGH, Term(np.where(high, event.happened, np.nan), expected=event.prob * high)


def _signed_errors(cases: Cases) -> tuple[Floats, Floats]:
    """With the forecast, by which they are steadied."""
    if not cases.schema.can(Ability.CLAIMS):
        event = next(cases.forecast.events(cases.outcome))
        return event.happened - event.prob, event.prob
    center = cases.forecast.center
    # The side of a lone tail would be the breach itself.
    sided = any(claim.central or 0.25 <= claim.stated <= 0.75 for claim in cases.shares)
    return (np.sign(cases.outcome - center) if sided else cases.outcome - center), center
