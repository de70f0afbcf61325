"""What a share of misses does not show: each stated tail's backtest, and misses that are huge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.checks.base import Check, Fault, Strata, miscalibration
from howsure.auditing.checks.claims import name_of
from howsure.auditing.pictures import Breaches
from howsure.auditing.results import Tail
from howsure.common.text import counted, few_digits, level_text, percent, quoted
from howsure.data.cases import Cases
from howsure.data.left_out import missing_at_random_remedy
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats
from howsure.stats.backtests import basel_zone, christoffersen, kupiec
from howsure.stats.estimates import FEWEST_UNITS
from howsure.stats.summary import Sums, of_rows, ratio, sum_by
from howsure.stats.terms import Term, Units
from howsure.stats.time_blocks import Packed
from howsure.stats.verdict import TAIL, least_rate, rows_to_lower

_NEGLIGIBLE = 1e-4  # a share of huge misses
_SHARE_OF_RISK = 0.1
_MOST_POINTS = 500


class Backtests(Check):
    needs = Ability.CLAIMS

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        # The copies of a case, as from several seeds, are one day between them.
        case = units.levels["case"]
        copies = None if case.unit is None else case.spread(case.sums(np.ones(len(cases))))
        sums, plain = Sums(), units.reweighted(None if copies is None else 1 / copies)
        for claim, breach in _stated_tails(cases):
            known, breached = ~np.isnan(breach) * 1.0, np.nan_to_num(breach)
            # With no time, all the rows make one moment.
            total = plain.totals if units.moment is None else plain.over_time
            sums[claim] = Sums(rows=total(known), breaches=total(breached))
        return Sums(tails=sums, rounded=int(cases.step > 0))

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        for claim, own in sums["tails"].items():
            packed, stated = Packed.of(own["rows"]), claim.rare
            rows, breaches = (
                np.rint(own[name].sum(axis=1) + 1e-6) for name in ("rows", "breaches")
            )
            one_series = np.isclose(own["rows"].max(axis=1), 1) & (rows > 2)
            share_p = kupiec(breaches, rows, stated)
            runs_p = christoffersen(packed(own["breaches"]) > 0.499, rows)
            side = "outside" if claim.central else "below" if claim.stated < 0.5 else "above"
            for each in (each for each in strata if rows[each.stratum]):
                stratum = each.stratum
                count, days = int(breaches[stratum]), int(rows[stratum])
                each.tails.append(
                    Tail(
                        claim.stated,
                        side,
                        days,
                        round(days * stated, 9),
                        count,
                        float(share_p[stratum]),
                        float(runs_p[stratum]) if one_series[stratum] else None,
                        basel_zone(count, days, stated),
                    )
                )
                beyond = count > strata.criteria.tail_ratio * days * stated
                if sums["rounded"] and beyond and each.tails[-1].zone == "red":
                    told = (
                        f"As recorded, its {name_of(claim)} is breached {percent(count / days)} of "
                        f"the time, against {level_text(stated)} stated. If the outcomes are exact "
                        "counts, that is a fault; if they are rounded, it need not be."
                    )
                    each.lacks_evidence(told, None)
                if self.plan.clock and not strata.grouped:
                    picture = self._picture(claim, own["rows"][stratum], own["breaches"][stratum])
                    each.pictures["breaches"] = (*each.pictures.get("breaches", ()), picture)

    def _picture(self, claim: Claim, rows: Floats, breaches: Floats) -> Breaches:
        used = np.flatnonzero(rows)
        kept = used[np.unique(np.linspace(0, len(used) - 1, _MOST_POINTS).round().astype(np.intp))]
        times = self.plan.moments(grouped=False)[1][kept]
        so_far = rows.cumsum()[kept], breaches.cumsum()[kept]
        return Breaches(name_of(claim), claim.rare, self.plan.calendar, times, *so_far)


def _stated_tails(cases: Cases) -> Iterator[tuple[Claim, Floats]]:
    """Its quantiles, or the ends of --level, or its interval; each with whether it was breached.

    An outcome on the bound is no breach. A row that lacks the quantile has NaN.
    """
    forecast, outcome, level = cases.forecast, cases.outcome, cases.schema.roles.level
    if all(claim.central for claim in cases.shares):
        lower, upper = forecast.interval(level)
        if forecast.claim.rare <= TAIL:
            yield forecast.claim, ((outcome < lower) | (outcome > upper)) * 1.0
        return
    ends: Iterable[tuple[float, Floats]] = ()
    if cases.schema.can(Ability.QUANTILES):
        ends = zip(forecast.levels, forecast.values.T, strict=True)
    elif level is not None and forecast.reachable(level) == level:
        ends = zip(Claim.around(level), forecast.interval(level), strict=True)
    for end, value in ends:
        if Claim(0, end).rare <= TAIL:
            beyond = outcome < value if end < 0.5 else outcome > value
            yield Claim(0, round(end, 12)), np.where(np.isnan(value), np.nan, beyond)


class Shortfall(Check):
    """Beyond its one quantile, do outcomes lie as far out as it says?"""

    needs = Ability.QUANTILES
    given = "shortfall"

    def prepare(self, cases: Cases, units: Units) -> Sums:
        return Sums(empty=int(np.isnan(cases.values("shortfall")).sum()))

    def notes(self, prepared: Sequence[Sums]) -> Iterator[str]:
        if empty := prepared[0]["empty"]:
            column = quoted(self.plan.schema.roles.names("shortfall"))
            yield f"Skipped {counted(empty, 'row')} in the shortfall's test: {column} is empty."

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        (level,), quantile = cases.forecast.levels, cases.forecast.values[:, 0]
        shortfall, outward = cases.values("shortfall")[:, 0], 1 if level > 0.5 else -1
        stated, depth = (shortfall - quantile) * outward, (cases.outcome - quantile) * outward
        if len(wrong := np.flatnonzero(stated <= 0)[:3]):
            raise InputError(
                f"The column {quoted(cases.schema.roles.names('shortfall'))} is not "
                f"{'above' if outward > 0 else 'below'} the quantile in {cases.locate(wrong)}. "
                "Give the mean outcome beyond the quantile, with the sign that such outcomes have."
            )
        rare, known = min(level, 1 - level), ~np.isnan(shortfall)
        # Acerbi and Székely's ratio is for losses, so it needs a shortfall on their side of 0.
        losses = known & (shortfall * outward > 0)
        relative = ratio(cases.outcome * (depth > 0), np.where(losses, shortfall, 0) * rare)
        beyond = ratio(np.maximum(depth, 0), np.where(known, stated, 0) * rare)
        # Under a right forecast its variance is over 1/rare − 1, which equal depths would give.
        null_sd = np.sqrt(1 / rare - 1) * known
        return Sums(
            depth=units.summarise(Term(beyond, known * 1.0, null_sd)),
            relative=sum_by(units.stratum, relative, units.size),
            losses=sum_by(units.stratum, losses.astype(np.float64), units.size),
            known=sum_by(units.stratum, known * 1.0, units.size),
            known_weight=units.totals(known * 1.0),
            unknown_breaches=sum_by(units.stratum, (~known & (depth > 0)) * 1.0, units.size),
        )

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        depth, criteria = strata.rates.average(sums["depth"]), strata.criteria
        # At the least, the rows that lack a shortfall add nothing to the ratio.
        known = ratio(sums["known_weight"], strata.counted["weight"])
        least = (np.fmax(depth.value - depth.margin(criteria.risk / 2), 0) * known)[:, 0]
        survives = rows_to_lower(least, np.array(criteria.tail_ratio))
        metrics, z2 = depth.metrics(least=0), 1 - ratio(sums["relative"], sums["losses"])
        for each in strata:
            stratum = each.stratum
            if (unknown := int(sums["unknown_breaches"][stratum])) and not survives[stratum]:
                each.withhold_pass(self._unknown_breaches(unknown))
            if (metric := metrics[stratum]) is None:
                continue
            each.metrics["shortfall_ratio"] = metric
            defined = sums["losses"][stratum] == sums["known"][stratum]
            each.tails[0] = replace(
                each.tails[0],
                shortfall_z2=float(z2[stratum]) if defined else None,
                shortfall_p=depth.chance_above(stratum, 1.0),
            )
            if each.units < FEWEST_UNITS or metric.low is None or metric.high is None:
                continue
            if not unknown:
                each.checked.append("in its expected shortfall")
            if least[stratum] > 1:
                value, low, high = (
                    few_digits(x, 2) for x in (metric.value, metric.low, metric.high)
                )
                told = (
                    f"The total loss beyond its quantile is {value} times ({low} to {high}) what "
                    "its expected shortfall implies: breaches are deeper or more frequent."
                )
                remedy = "Take losses in the tail as larger than it says."
                each.add(Fault("overconfident", told, remedy), survives[stratum])
            if metric.high >= criteria.vouched_ratio + 0.3 or (
                least[stratum] > 1 and metric.value > criteria.tail_ratio
            ):
                aim = metric.value - criteria.tail_ratio if least[stratum] > 1 else 1.0
                growth = ratio(1.5 * (metric.high - metric.value), max(aim, 0), np.inf) ** 2
                each.doubt(
                    "Too few outcomes lie in its tail to judge its shortfall.",
                    max(float(growth), 1.5),
                )

    def _unknown_breaches(self, count: int) -> Fault:
        schema = self.plan.schema
        message = (
            f"The shortfall is empty in {counted(count, 'row')} that breached the quantile, so "
            "its largest losses may be unchecked."
        )
        remedy = missing_at_random_remedy(schema, schema.roles.names("shortfall"))
        return Fault("rows-skipped", message, remedy)


def require_one_tail(schema: Schema) -> None:
    levels = schema.spec.levels
    if len(levels) != 1 or len(schema.tracks) > 1 or Claim(0, levels[0]).rare > TAIL:
        raise InputError(
            "--shortfall goes beside one quantile column, at or beyond 5% or 95%. Name that one "
            "alone with --quantiles."
        )


class FarMisses(Check):
    needs = Ability.CLAIMS

    def prepare(self, cases: Cases, units: Units) -> Sums:
        spread = cases.forecast.spread
        stated = spread > 0
        logs = sum_by(units.stratum, np.log(np.where(stated, spread, 1)), units.size)
        return Sums(logs=logs, stated=sum_by(units.stratum[stated], None, units.size))

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        # The geometric mean, which one wild row cannot move.
        usual = np.maximum(np.exp(ratio(prepared["logs"], prepared["stated"], -np.inf)), cases.step)
        far = cases.forecast.far_misses(cases.outcome, of_rows(usual, units.stratum))
        if far is None:
            return Sums()
        term = Term(far.missed * 1.0, expected=far.chance)
        rows = sum_by(units.stratum[far.missed], None, units.size)
        found = Sums(missed=units.summarise(term), stated=units.expected_totals(term), rows=rows)
        return Sums({far.how_far: found})

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        for how_far, own in sums.items():
            missed, criteria = strata.rates.mean(own["missed"]), strata.criteria
            tail = np.array(criteria.risk * _SHARE_OF_RISK)
            least = least_rate(missed.value, missed, tail, strata.rates.dependent)[:, 0]
            stated = ratio(own["stated"], strata.counted["weight"])[:, 0]
            allowed = stated * criteria.tail_ratio + _NEGLIGIBLE
            survives = rows_to_lower(least, allowed)
            for each in strata:
                stratum = each.stratum
                if each.units < FEWEST_UNITS:
                    continue
                each.checked += ["for huge misses"] * bool(prepared["stated"][stratum])
                if least[stratum] > allowed[stratum] and own["rows"][stratum] > 1:
                    rows, share = (
                        counted(int(own["rows"][stratum]), "row"),
                        missed.value[stratum, 0],
                    )
                    if not each.has("certain-and-wrong", "overconfident") or each.verdict != "fail":
                        told = f"In {rows} ({percent(share)}), the outcome lies {how_far}."
                        each.add(miscalibration("certain-and-wrong", told), survives[stratum])
                    each.fail(survives[stratum])
