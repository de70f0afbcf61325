"""Does a forecast of a number hold where it is low and where it is high, narrow and wide?"""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from howsure.auditing.checks.base import Assessment, Check, Fault, Strata
from howsure.auditing.checks.claims import Axis, how_often, leading, subject_of
from howsure.auditing.pictures import AcrossRange
from howsure.common.text import points
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim
from howsure.stats.estimates import FEWEST_UNITS, Estimate, Evidence, critical
from howsure.stats.parts import Parts, nearest_to_zero
from howsure.stats.ranges import BINS, FIRST, LAST, bins_of, cuts_of, summarise_values
from howsure.stats.summary import Sums, extremes, ratio
from howsure.stats.terms import Term, Units, has_ties
from howsure.stats.verdict import distinct, growth_to_pass, in_ranges

_RANGES = in_ranges(FIRST, LAST)
_DRAWN = np.flatnonzero((LAST - FIRST == 2) & (FIRST % 2 == 0))
_FEWEST_DRAWN = 10  # cases
_AXES = ("center", "spread")
_REMEDY = (
    "Do not rely on it in that range, whatever its average. Let the model's centre and width "
    "follow the outcome there, or repair the ranges apart, with a column for them and --by."
)


class Ranges(Check):
    needs = Ability.NUMBER | Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> Sums:
        placing = cases.forecast.placing(cases.outcome)
        return Sums({a: summarise_values(units.stratum, placing[a], units.size) for a in _AXES})

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        sums, placing = Sums(ends=Sums(), looks=Sums()), cases.forecast.placing(cases.outcome)
        terms = {}
        for claim in leading(list(cases.shares), cases.schema):
            sides = Term.of_share(cases.shares[claim]).distinct_sides
            terms[claim] = [
                s.where_known() if prepared["ragged"] else Term(s.excess) for s in sides
            ]
        for axis in _AXES:
            cuts = cuts_of(prepared[axis])
            if np.isfinite(cuts).any():
                bins = bins_of(placing[axis], units.stratum, cuts)
                cell = units.stratum * BINS + bins
                sums["ends"][axis] = extremes(cell, placing[axis], units.size * BINS)
                for claim, own in terms.items():
                    found = [
                        units.summarise_parts(replace(t, bins=bins, ranges=_RANGES)) for t in own
                    ]
                    sums["looks"][axis, claim] = Sums(least=found[0], most=found[-1])
        return sums

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        if sums["looks"]:
            found = _Found(sums["looks"], sums["ends"], strata)
            for each in strata:
                # An ensemble's ranges move with the outcome, so any gross fault shows in them too.
                told = each.verdict == "fail" and self.plan.schema.can(Ability.MEMBERS)
                if each.units >= FEWEST_UNITS and not told:
                    found.judge(each)
                if not strata.grouped:
                    each.pictures["ranges"] = found.pictures(each.stratum)
        for each in strata:
            each.checked.append("across the range of its forecasts")


class _Found:
    """Parts run over the looks, each an axis and a claim, and then over the ranges."""

    def __init__(self, sums: Sums, ends: Sums, strata: Strata) -> None:
        self.strata, schema = strata, strata.plan.schema
        self.ends = ends
        claims = list(dict.fromkeys(claim for _, claim in sums))  # type: ignore[misc,has-type]
        self.looks = [look for look in product(_AXES, claims) if look in sums]
        self.words = {axis: Axis.of(axis, schema) for axis, _ in self.looks}
        self.drawn = [
            index
            for index, (axis, claim) in enumerate(self.looks)
            if claim.central or (axis == "center" and claim in claims[:2])
        ]
        gaps, shares, checked, wholes = [], [], [], []
        for axis, claim in self.looks:
            sides = list(sums[axis, claim].values())[: 1 + has_ties(sums[axis, claim])]
            both = [_gaps(own, claim, strata.rates) for own in sides]
            gaps.append(nearest_to_zero(both[0], both[-1]))
            mass = sums[axis, claim]["least"]["b"].sum(axis=1)
            shares.append(ratio(mass @ _RANGES, mass.sum(axis=1, keepdims=True)))
            checked.append(distinct(mass > 0, FIRST, LAST) & (shares[-1] < 1 - 1e-9))
            wholes.append(np.full(len(FIRST), strata.claims.index(claim)))
        whole, gap = np.concatenate(wholes), Estimate.joined(gaps)
        overall = nearest_to_zero(strata.gaps.least, strata.gaps.most)
        counts = np.hstack(checked) & strata.gaps.checked[:, whole]
        if schema.joint:  # an output of a joint band may cover more
            counts &= gap.value < 0
        stated = np.array([claim.stated for claim in strata.claims])[whole]
        criteria, share = strata.criteria, np.hstack(shares)
        self.parts = Parts(
            stated, gap, strata.gaps.value[:, whole], share, counts, criteria.tolerance, criteria
        )
        # Each range's gap over all rows, which a pass must show to be within the tolerance.
        self.diluted = np.where(counts, np.abs(gap.value) * share, 0)
        error = overall.error[:, whole]
        self.error = np.where(counts & np.isfinite(error), error, 0) * np.sqrt(share)
        self.reach = self.diluted + self.error * critical(overall.df[:, whole], 0.05)

    def judge(self, each: Assessment) -> None:
        parts, stratum, tolerance = self.parts, each.stratum, self.strata.criteria.tolerance
        if (
            part := parts.worst(stratum, parts.gap.value[stratum] * (0.5 - parts.stated) >= 0)
        ) is not None:
            (axis, claim), gap = self.looks[part // len(FIRST)], parts.gap
            seen = how_often(
                claim, claim.stated + gap.value[stratum, part], gap.margin_at(stratum, part)
            )
            told = f"Where {self._where(stratum, axis, part % len(FIRST))}, {seen}."
            repairable = self.strata.plan.schema.can(Ability.SPREAD)
            each.add_part(Fault("wrong-in-range", told, _REMEDY, repairable), parts, part)
        if self.reach[stratum].max() >= tolerance:
            known = np.where(parts.shown[stratum], self.diluted[stratum], 0)
            growth = growth_to_pass(self.error[stratum], tolerance - known, known > 0).max()
            if each.verdict == "pass" or growth < np.inf:
                told = (
                    "In some range of its forecasts, the gap could lie on either side of the "
                    f"tolerance of {points(tolerance)}."
                )
                each.doubt(told, max(float(growth), 1.5))

    def _where(self, stratum: int, axis: str, within: int) -> str:
        edges = ["", *self._cuts(stratum, axis), ""]
        low, high = edges[FIRST[within]], edges[LAST[within]]
        span = f"{low} to {high}" if low and high else f"over {low}" if low else f"under {high}"
        return self.words[axis].place.format(span)

    def _cuts(self, stratum: int, axis: str) -> list[str]:
        """Each midway between the values on its two sides; empty where one side has none."""
        least, most = (each.reshape(-1, BINS)[stratum] for each in self.ends[axis])
        below, above = np.maximum.accumulate(most)[:-1], np.minimum.accumulate(least[::-1])[-2::-1]
        real = np.isfinite(below) & np.isfinite(above)
        told = iter(self.words[axis].figures(below[real], above[real]) if real.any() else ())
        return [next(told) if each else "" for each in real]

    def pictures(self, stratum: int) -> tuple[AcrossRange, ...]:
        drawn, gap, cuts_on = [], self.parts.gap, cache(partial(self._cuts, stratum))
        for index in self.drawn:
            axis, claim = self.looks[index]
            used = _DRAWN[gap.cases[stratum, index * len(FIRST) + _DRAWN] >= _FEWEST_DRAWN]
            if len(used) > 1:
                cuts = cuts_on(axis)
                own = index * len(FIRST) + used
                drawn.append(
                    AcrossRange(
                        subject_of(claim),
                        self.words[axis].noun,
                        claim.stated,
                        tuple(cuts[last - 1] for last in LAST[used[:-1]]),
                        claim.stated + gap.value[stratum, own],
                        critical(gap.df[stratum, own], 0.025) * gap.error[stratum, own],
                    )
                )
        return tuple(drawn)


def _gaps(summary: Sums, claim: Claim, evidence: Evidence) -> Estimate:
    """A share's scatter from case to case follows from the share itself."""
    squares, gap = summary["case", "bb"], ratio(*(summary[k].sum(axis=1) @ _RANGES for k in "vb"))
    rate = claim.stated + gap
    implied = {"vv": rate * (1 - rate) + gap**2, "vb": gap, "nn": claim.stated * (1 - claim.stated)}
    whole = Sums(summary | {("case", pair): each * squares for pair, each in implied.items()})
    return evidence.rate(whole, _RANGES)
