"""Do outcomes fall below each quantile, and inside each interval, as often as is stated?"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from howsure.auditing.checks.base import Check, Fault, Strata, miscalibration
from howsure.auditing.checks.calibration import Calibration, timeline
from howsure.auditing.checks.claims import how_often, is_stated, name_of, subject_of
from howsure.auditing.pictures import Observed
from howsure.auditing.plan import Plan
from howsure.common.text import capital, few_digits, level_text, percent
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim, Share
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import FEWEST_UNITS, Estimate, Evidence, Metric, Persistence
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.terms import Term, Units, has_ties
from howsure.stats.verdict import TAIL, Criteria, Gaps, least_rate, rows_to_lower, rows_to_raise

_DUE = 11  # stated misses, on which a right tail is shown to be under twice its share 5 times in 6

_WRONG_TAIL = (
    "Check its sign and its level first. Beside returns, a 99% value at risk is negative, and its "
    "level is 0.01."
)
_WIDE_TAIL = "Check that it is in the outcome's units. If it is, a repair will bring it in."


class Coverage(Check):
    needs = Ability.CLAIMS

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        forecast = cases.forecast
        sums = Sums(claims=summarise_claims(cases.shares.values(), units, prepared["ragged"]))
        if cases.schema.can(Ability.NUMBER):
            ruled_out = forecast.ruled_out(cases.scores)
            sums["ruled_out"] = sum_by(units.stratum[ruled_out], None, units.size)
            if units.dependent:
                sums["side"] = units.summarise(Term(np.sign(cases.outcome - forecast.center)))
        return sums

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        claims = Claims(sums, strata, at_least=self.plan.schema.joint)
        claims.judge(strata)
        for each in strata:
            each.metrics["mace"] = claims.mean_gap(each.stratum)
            if not strata.grouped:
                each.pictures |= claims.pictures(each.stratum, self.plan)
            ruled_out = "ruled_out" in sums and sums["ruled_out"][each.stratum]
            if ruled_out and each.units >= FEWEST_UNITS and not each.has("certain-and-wrong"):
                told = "It stated a spread of 0, and was wrong."
                each.faults.append(miscalibration("certain-and-wrong", told))


def summarise_claims(shares: Iterable[Share], units: Units, ragged: int = 0) -> Sums:
    """For each claim, sums that leave ties out ("least"), and sums with them ("most").

    In a `ragged` table some rows do not make every claim, and the sums are of the excess.
    """
    claims = Sums()
    for share in shares:
        sides = Term.of_share(share).distinct_sides
        found = [units.summarise(side.where_known() if ragged else side) for side in sides]
        claims[share.claim] = Sums(least=found[0], most=found[-1])
    return claims


class Claims(Calibration):
    """With `at_least`, covering more than is stated is no fault: so for a joint band's outputs."""

    def __init__(self, summary: Sums, strata: Strata, at_least: bool = False) -> None:
        counts, criteria, schema = strata.counted, strata.criteria, strata.plan.schema
        self.claims: list[Claim] = list(summary["claims"])
        self.stated = np.array([claim.stated for claim in self.claims])
        self.central = np.array([claim.central for claim in self.claims])
        self.outright = np.array([is_stated(claim, schema) for claim in self.claims])
        self.rare = np.array([claim.rare for claim in self.claims])
        self.strict = [sides["least"] for sides in summary["claims"].values()]
        self.inclusive = [sides["most"] for sides in summary["claims"].values()]
        ragged, weight = "b" in self.strict[0], counts["weight"]
        self.offset = self.stated * (not ragged)
        # (strata, claims): the share of the weight whose rows make the claim.
        self.made = np.ones((len(weight), len(self.claims)))
        if ragged:
            self.made = ratio(np.hstack([each["b"].sum(axis=1) for each in self.strict]), weight)
        usual = self.made.mean(axis=0) >= self.made.mean(axis=0).max() / 2
        central, lone = usual & self.central, usual & ~self.central
        probes = [*self._nearest(central, 0.8), *self._nearest(lone, 0.5)]
        sides = [summary["side"]] if "side" in summary else []
        self.evidence = Evidence.of(counts, sides + [self.inclusive[i] for i in probes])
        # Rare misses cluster at least about half as much as the signs of the errors do.
        self.calm = (1 + self.evidence.mean(sides[0]).inflation) / 2 if sides else None
        least = most = self._gaps(self.inclusive, strata.persistence)
        if any(has_ties(sides) for sides in summary["claims"].values()):
            least = self._gaps(self.strict, strata.persistence)
        if at_least:
            least = replace(
                most, value=np.full_like(most.value, -1.0), error=np.zeros_like(most.error)
            )
        probed = [self.evidence.mean(self.inclusive[check], calm=self.calm) for check in probes]
        self.effective_rows = self.evidence.effective_rows(Estimate.joined(probed))
        checked = np.isfinite(most.value)
        self.gaps = Gaps(
            least, most, checked, np.full(checked.shape, criteria.tolerance), criteria.risk
        )
        if ragged:
            # Like a small group, a claim that hardly any row makes can fail but holds no pass back.
            checked = checked & ((self.made > criteria.tolerance) | self.gaps.shown)
            self.gaps = replace(self.gaps, checked=checked)
        too_certain = self._too_certain(criteria)
        too_wide = np.zeros_like(too_certain) if at_least else self._too_wide(criteria)
        self.too_certain, self.too_wide = too_certain > 0, too_wide > 0
        self.fail_survives = np.maximum(
            self.gaps.fail_survives(self.stated), np.maximum(too_certain, too_wide).max(axis=1)
        )

    def _excess(self, check: int) -> Floats:
        """(strata, blocks): how far the claim was met beyond what is stated, ties aside."""
        stated = self.offset[check] * self.evidence.counted["blocks"]
        sums = (side[check]["v"][:, :, 0] for side in (self.strict, self.inclusive))
        return np.asarray(np.clip(stated, *sums) - stated)

    def _nearest(self, among: Bools, level: float) -> list[int]:
        index = np.flatnonzero(among)
        return [int(index[np.argmin(np.abs(self.stated[index] - level))])] if len(index) else []

    def judge(self, strata: Strata) -> None:
        super().judge(strata)
        strata.claims = self.claims
        self._doubt_tails(strata)

    def _gaps(self, summaries: list[Sums], persistence: Persistence | None) -> Estimate:
        lone = central = self.evidence.knowing(persistence)
        if persistence is not None:
            # The size of an error has a shorter memory than its sign.
            shorter = np.maximum(2 * persistence.memory - 0.5, 0)
            central = self.evidence.knowing(persistence._replace(memory=shorter))
        pairs = zip(self.central, summaries, strict=True)
        shares = Estimate.joined([(central if c else lone).average(s, self.calm) for c, s in pairs])
        return replace(shares, value=shares.value - self.offset)

    def _misses(self, with_ties: bool = False) -> Estimate:
        """On each claim's rarer side."""
        high = self.central | (self.stated > 0.5)
        ends = zip(vars(self.gaps.most).values(), vars(self.gaps.least).values(), strict=True)
        gap = Estimate(*(np.where(high != with_ties, *pair) for pair in ends))
        return replace(gap, value=self.rare + np.where(high, -gap.value, gap.value))

    def _too_certain(self, criteria: Criteria) -> Floats:
        """A tail that is stated outright is judged on its own scale, and any other more loosely."""
        survives = np.zeros(self.gaps.checked.shape)
        own_scale = self.outright & (self.rare < 0.1 - 1e-9)
        tails = np.flatnonzero(own_scale | (self.rare <= TAIL))
        missed, tail = self._misses()[tails], np.array(criteria.risk / 2 / max(len(tails), 1))
        most = np.where(own_scale, criteria.tail_ratio, criteria.vouched_ratio) * self.rare
        least = least_rate(missed.value, missed, tail, self.evidence.dependent)
        survives[:, tails] = rows_to_lower(least, most[tails], self.made[:, tails])
        return survives

    def _too_wide(self, criteria: Criteria) -> Floats:
        """A stated tail fails too if it is shown to be breached far less often than it says."""
        survives = np.zeros(self.gaps.checked.shape)
        tails = np.flatnonzero(self.outright & (self.rare <= TAIL))
        missed = self._misses(with_ties=True)[tails]
        tail = np.array(criteria.risk / 2 / max(len(tails), 1))
        most = 1 - least_rate(1 - missed.value, missed, tail, self.evidence.dependent)
        fewest = self.rare[tails] / criteria.vouched_ratio
        survives[:, tails] = rows_to_raise(most, fewest) * self.made[:, tails]
        return np.where(self.gaps.checked, survives, 0.0)

    def _doubt_tails(self, strata: Strata) -> None:
        """A stated tail does not pass on no evidence."""
        criteria = strata.criteria
        tails = np.flatnonzero(self.outright & (self.rare <= TAIL))
        if not len(tails):
            return
        missed, rare = self._misses()[tails], self.rare[tails]
        most = 1 - least_rate(1 - missed.value, missed, np.array(0.05), self.evidence.dependent)
        open_ = self.gaps.checked[:, tails] & (most >= criteria.vouched_ratio * rare)
        survives = rows_to_raise(most, criteria.vouched_ratio * rare)
        survives = survives.min(axis=1, where=self.gaps.checked[:, tails], initial=np.inf)
        due = missed.cases / missed.inflation * rare
        times = few_digits(criteria.vouched_ratio, 2)
        growth = np.where(open_, ratio(_DUE / (criteria.vouched_ratio - 1) ** 2, due, np.inf), 0)
        for each in strata:
            stratum = each.stratum
            each.pass_survives = min(each.pass_survives, float(survives[stratum]))
            if each.units >= FEWEST_UNITS:
                each.checked.append("in its stated tails")
            if each.units >= FEWEST_UNITS and open_[stratum].any():
                at = int(np.argmax(np.round(growth[stratum], 6)))
                told = (
                    f"Its {name_of(self.claims[tails[at]])} could be breached "
                    f"{percent(most[stratum, at])} of the time, against {level_text(rare[at])} "
                    f"stated. A pass must rule out {times} times as often."
                )
                each.doubt(told, max(float(growth[stratum, at]), 1.5))

    def _thin_tails(self, stratum: int) -> Fault | None:
        """Where an inner interval holds too much and an outer one too little."""
        gap = self.gaps.value[stratum]
        inner = self.central & self.gaps.shown[stratum] & (gap > 0)
        short = self.too_certain[stratum] | (gap < -2 * self.gaps.most.error[stratum])
        outer = self.central & short & (self.stated > self.stated[inner].max(initial=0))
        if not (inner.any() and outer.any()):
            return None
        middle, end = self._nearest(inner, 0.5)[0], self._nearest(outer, 1)[0]
        told = (
            f"It is too wide in the middle and too thin in the tails: "
            f"{self._told(stratum, middle)}, but {self._told(stratum, end)}."
        )
        remedy = (
            "Take extremes as likelier than it says. It needs heavier tails, not another width."
        )
        return Fault("overconfident", told, remedy, repairable=True)

    def mean_gap(self, stratum: int) -> Metric:
        checked = self.gaps.checked[stratum]
        counted = checked & ~self.central if (checked & ~self.central).any() else self.central
        return Metric(float(np.abs(self.gaps.value[stratum, counted]).mean()))

    def faults(self, stratum: int) -> list[Fault]:
        gap, shown = self.gaps.value[stratum], self.gaps.shown[stratum]
        found = []
        if shown.any():
            width, lone = shown & self.central, shown & ~self.central
            toward_middle = gap * np.sign(0.5 - self.stated)
            # A shift moves every quantile's share one way; a wrong width moves the two sides apart.
            middle = self._nearest(~self.central, 0.5)
            one_way = abs(gap[~self.central].sum()) > 0.6 * np.abs(gap[~self.central]).sum()
            biased = lone.any() and (one_way or (shown & (toward_middle == 0))[middle].any())
            if shape := self._thin_tails(stratum):
                found.append(shape)
            elif width.any():
                check = self._clearest(stratum, width)
                found.append(
                    self._fault(
                        "overconfident" if gap[check] < 0 else "underconfident", stratum, check
                    )
                )
            elif not biased:
                check = self._clearest(stratum, lone)
                code = "overconfident" if toward_middle[check] > 0 else "underconfident"
                found.append(self._fault(code, stratum, check))
            if biased:
                check = middle[0] if shown[middle[0]] else self._clearest(stratum, lone)
                direction = 1 if gap[~self.central].sum() < 0 else -1
                found.append(self._fault("biased", stratum, check)._replace(direction=direction))
        if self.too_certain[stratum].any():
            certain = self.too_certain[stratum]
            certain = certain & self.central if (certain & self.central).any() else certain
            check = int(np.argmax(np.where(certain, np.abs(self.stated - 0.5), -1)))
            fault = self._fault("certain-and-wrong", stratum, check)
            if any(other.message == fault.message for other in found):
                times = few_digits(self._misses().value[stratum, check] / self.rare[check], 2)
                told = f"{name_of(self.claims[check])} is breached {times} times as often as stated"
                fault = fault._replace(message=f"Its {told}.")
            found.append(fault)
        if self.too_wide[stratum].any() and not any(f.code == "underconfident" for f in found):
            check = int(np.argmin(np.where(self.too_wide[stratum], self.rare, 1)))
            fault = self._fault("underconfident", stratum, check)._replace(remedy=_WIDE_TAIL)
            found = [fault, *(other for other in found if other.message != fault.message)]
        return found

    def _clearest(self, stratum: int, among: Bools) -> int:
        """The familiar 90% interval if it will serve, else the claim that is clearest wrong."""
        strength: Floats = np.round(self.gaps.strength[stratum], 6)
        best = int(np.argmax(np.where(among, strength, -1)))
        alike = among & (self.gaps.value[stratum] * self.gaps.value[stratum, best] > 0)
        familiar = np.flatnonzero(alike & self.central & (self.stated == 0.9))
        return int(familiar[0]) if len(familiar) else best

    def observed(self, stratum: int, check: int) -> tuple[float, float]:
        share = self.stated[check] + self.gaps.value[stratum, check]
        return float(share), float(self._margins[stratum, check])

    @cached_property
    def _margins(self) -> Floats:
        return np.where(self.gaps.value > 0, self.gaps.least.margin(), self.gaps.most.margin())

    def _fault(self, code: str, stratum: int, check: int) -> Fault:
        fault = miscalibration(code, f"{capital(self._told(stratum, check))}.")
        claim, observed = self.claims[check], self.observed(stratum, check)[0]
        if not claim.central and abs(observed - claim.stated) > 0.8:
            return fault._replace(remedy=_WRONG_TAIL)
        return fault

    def _told(self, stratum: int, check: int) -> str:
        return how_often(self.claims[check], *self.observed(stratum, check))

    def pictures(self, stratum: int, plan: Plan) -> dict[str, Any]:
        claims = []
        gap, checked = self.gaps.value[stratum], np.flatnonzero(self.gaps.checked[stratum]).tolist()
        shares, margins = (self.stated + gap).tolist(), self._margins[stratum].tolist()
        for check in checked:
            share, margin = shares[check], margins[check]
            ends = max(share - margin, 0), min(share + margin, 1)
            claims.append(Observed(self.claims[check], share, *ends))
        always = self.made[stratum] > 1 - 1e-9
        if not (self.evidence.timed and always.any()):
            return {"claims": tuple(claims)}
        check = (
            self._nearest(always & self.central, plan.schema.level) or self._nearest(always, 0.5)
        )[0]
        counted = self.evidence.counted
        stated, excess = (
            self.stated[check] * counted["blocks"][stratum],
            self._excess(check)[stratum],
        )
        over_time = timeline(subject_of(self.claims[check]), plan, counted, stratum, stated, excess)
        return {"claims": tuple(claims), "timeline": over_time}
