"""Do outcomes fall below each quantile, and inside each interval, as often as is stated?"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from howsure.auditing.checks.base import Check, Fault, Strata, miscalibration
from howsure.auditing.checks.calibration import Calibration, timeline
from howsure.auditing.pictures import Observed
from howsure.auditing.plan import Plan
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Claim, Share
from howsure.maths.types import Bools, Floats
from howsure.stats.change_points import ChangePoint
from howsure.stats.estimates import FEWEST_UNITS, Estimate, Evidence, Metric
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.terms import Term, Units
from howsure.stats.verdict import Criteria, Gaps, least_rate
from howsure.text import level_text, rates


class Coverage(Check):
    needs = Ability.CLAIMS

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        forecast = cases.forecast
        sums = Sums(
            claims=summarise_claims(forecast.shares(cases.outcome), units, prepared["ragged"])
        )
        if cases.schema.can(Ability.NUMBER):
            ruled_out = forecast.ruled_out(cases.scores)
            sums["ruled_out"] = sum_by(units.stratum[ruled_out], None, units.size)
            if units.dependent:
                sums["side"] = units.summarise(Term(np.sign(cases.outcome - forecast.center)))
        return sums

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        claims = Claims(sums, strata.counted, strata.criteria, at_least=self.plan.schema.joint)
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
    """For each claim, sums that leave ties out and, if there can be any, sums with them.

    In a `ragged` table some rows do not make every claim, and the sums are of the excess.
    """
    claims = Sums()
    for share in shares:
        terms = (side.where_known() if ragged else side for side in Term.of_share(share).sides)
        claims[share.claim] = Sums(enumerate(map(units.summarise, terms)))
    return claims


class Claims(Calibration):
    """With `at_least`, covering more than is stated is no fault: so for a joint band's outputs."""

    def __init__(
        self, summary: Sums, counts: Sums, criteria: Criteria, at_least: bool = False
    ) -> None:
        self.claims: list[Claim] = list(summary["claims"])
        self.stated = np.array([claim.stated for claim in self.claims])
        self.central = np.array([claim.central for claim in self.claims])
        self.strict = [sides[0] for sides in summary["claims"].values()]
        self.inclusive = [sides[len(sides) - 1] for sides in summary["claims"].values()]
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
        least = most = self._gaps(self.inclusive)
        if any(len(sides) > 1 for sides in summary["claims"].values()):
            least = self._gaps(self.strict)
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
        self.too_certain = self._too_certain(criteria.risk)
        self.fails_locally = np.asarray(self.too_certain.any(axis=1))
        self.probes = probes
        for check in probes if self.evidence.timed and not at_least else ():
            counted, noise = self.evidence.counted, self.strict[check]["case", "nn"]
            self.change_points += (
                ChangePoint.seek(self._excess(check), noise, counted, criteria.risk / 2),
            )

    def _excess(self, check: int) -> Floats:
        """(strata, blocks): how far the claim was met beyond what is stated, ties aside."""
        stated = self.offset[check] * self.evidence.counted["blocks"]
        sums = (side[check]["v"][:, :, 0] for side in (self.strict, self.inclusive))
        return np.asarray(np.clip(stated, *sums) - stated)

    def change_fault(self, stratum: int, probe: int, change: ChangePoint) -> Fault:
        check = self.probes[probe]
        gap, margin = (
            float(x[stratum] / self.made[stratum, check]) for x in (change.gap, change.margin)
        )
        told = self._told(check, min(max(self.stated[check] + gap, 0), 1), margin)
        code = "underconfident" if gap > 0 else "overconfident"
        when = change.when(stratum, self.evidence.counted)
        return miscalibration(
            code if self.central[check] else "biased", f"{when}, {told[0].lower()}{told[1:]}"
        )

    def _nearest(self, among: Bools, level: float) -> list[int]:
        index = np.flatnonzero(among)
        return [int(index[np.argmin(np.abs(self.stated[index] - level))])] if len(index) else []

    def _gaps(self, summaries: list[Sums]) -> Estimate:
        shares = Estimate.joined([self.evidence.average(each, self.calm) for each in summaries])
        return replace(shares, value=shares.value - self.offset)

    def _too_certain(self, risk: float) -> Bools:
        found = np.zeros(self.gaps.checked.shape, dtype=bool)
        high = np.flatnonzero(self.stated >= 0.95)
        low = np.flatnonzero((self.stated <= 0.05) & ~self.central)
        tail = np.array(risk / 2 / max(len(high) + len(low), 1))
        for index, gap, promised, sign in (
            (high, self.gaps.most, 1 - self.stated[high], -1),
            (low, self.gaps.least, self.stated[low], 1),
        ):
            missed = promised + sign * gap.value[:, index]
            found[:, index] = (
                least_rate(missed, gap[index], tail, self.evidence.dependent) > 2 * promised
            )
        return found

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
            if width.any():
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
            found.append(self._fault("certain-and-wrong", stratum, check))
        return found

    def _clearest(self, stratum: int, among: Bools) -> int:
        """The familiar 90% interval if it will serve, else the claim that is clearest wrong."""
        strength: Floats = np.round(self.gaps.strength[stratum], 6)
        best = int(np.argmax(np.where(among, strength, -1)))
        alike = among & (self.gaps.value[stratum] * self.gaps.value[stratum, best] > 0)
        familiar = np.flatnonzero(alike & self.central & (self.stated == 0.9))
        return int(familiar[0]) if len(familiar) else best

    def observed(self, stratum: int, check: int) -> tuple[float, float]:
        gap = self.gaps.value[stratum, check]
        side = self.gaps.least if gap > 0 else self.gaps.most
        return float(self.stated[check] + gap), side.margin_at(stratum, check)

    def _fault(self, code: str, stratum: int, check: int) -> Fault:
        return miscalibration(code, self._told(check, *self.observed(stratum, check)))

    def _told(self, check: int, observed: float, margin: float) -> str:
        rate, level = rates(observed, margin, self.stated[check])[0], level_text(self.stated[check])
        if self.central[check]:
            return f"Its {level} interval holds the outcome {rate}."
        name = "median" if self.stated[check] == 0.5 else f"{level} quantile"
        return f"The outcome falls below its {name} {rate}, against {level} stated."

    def pictures(self, stratum: int, plan: Plan) -> dict[str, Any]:
        claims = []
        for check in np.flatnonzero(self.gaps.checked[stratum]).tolist():
            share, margin = self.observed(stratum, check)
            ends = max(share - margin, 0), min(share + margin, 1)
            claims.append(Observed(self.claims[check], share, *ends))
        always = self.made[stratum] > 1 - 1e-9
        if not (self.evidence.timed and always.any()):
            return {"claims": tuple(claims)}
        check = (
            self._nearest(always & self.central, plan.schema.level) or self._nearest(always, 0.5)
        )[0]
        counted, level = self.evidence.counted, level_text(self.stated[check])
        where = (
            f"inside the {level} interval" if self.central[check] else f"below the {level} quantile"
        )
        stated, excess = (
            self.stated[check] * counted["blocks"][stratum],
            self._excess(check)[stratum],
        )
        over_time = timeline(f"outcomes {where}", plan, counted, stratum, stated, excess)
        return {"claims": tuple(claims), "timeline": over_time}
