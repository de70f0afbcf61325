"""How good are the forecasts, by the scores of their kind and against a constant forecast?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from howsure.auditing.checks.base import Assessment, Check, Fault, Strata
from howsure.common.text import level_text, quoted
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.estimates import FEWEST_UNITS, Estimate, Metric
from howsure.stats.summary import Moments, Sums, of_rows, ratio
from howsure.stats.terms import Term, Units

_BOUNDS = {"coverage": (0, 1), "accuracy": (0, 1), "log_score": (-np.inf, np.inf)}
_SLIGHT_SKILL, _USEFUL_SKILL = 0.05, 0.2

# The constant forecast is the outcomes' own distribution, kept as the means of these cells of
# standard scores: 0.01 wide at the centre, and widening in proportion out to 1,700.
_HALF, _STEP, _STRETCH = 191, 0.05, 4.0
_CELLS = 2 * _HALF + 1
_CENTRES = np.sinh(np.arange(-_HALF, _HALF + 1) * _STEP) / _STRETCH
_NORMAL_MASS = np.diff(ndtr((_CENTRES[1:] + _CENTRES[:-1]) / 2), prepend=0, append=1)


class Scores(Check):
    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        sums = Sums()
        for name, (values, null_sd) in cases.scores.items():
            term = Term(values, null_sd=null_sd)
            sums[name] = units.summarise(term.where_known() if prepared["ragged"] else term)
        return sums

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        metrics = {}
        for name, summary in sums.items():
            # A score can drift with the difficulty of the cases where calibration does not.
            evidence = strata.evidence.merged_for([summary])
            estimate = evidence.average(summary, strata.calm if name == "coverage" else None)
            metrics[str(name)] = estimate.metrics(*_BOUNDS.get(str(name), (0, np.inf)))
        for each in strata:
            own = {name: found[each.stratum] for name, found in metrics.items()}
            each.metrics = {name: m for name, m in own.items() if m is not None} | each.metrics


class ProbabilitySkill(Check):
    """The constant forecast states each outcome's share of the stratum."""

    needs = Ability.PROBABILITIES

    def prepare(self, cases: Cases, units: Units) -> Sums:
        return Sums(
            classes=units.totals(None, cases.outcome.astype(np.intp), cases.forecast.classes)
        )

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        forecast, totals = cases.forecast, prepared["classes"]
        shares = ratio(totals, totals.sum(axis=1, keepdims=True))
        constant = forecast.constant_scores(shares)[units.stratum, cases.outcome.astype(np.intp)]
        return units.summarise(Term(forecast.skill_scores(cases.outcome, cases.scores), constant))

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        _add_skill(strata, sums, 1.0)


class NumberSkill(Check):
    """The constant forecast states the distribution of the stratum's outcomes."""

    needs = Ability.NUMBER

    def prepare(self, cases: Cases, units: Units) -> Sums:
        return Sums(outcome=Moments.of(units.stratum, cases.outcome, units.weights, units.size))

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        forecast, outcomes = cases.forecast, prepared["outcome"]
        sd = of_rows(outcomes.sd(), units.stratum)
        z = ratio(cases.outcome - of_rows(outcomes.mean, units.stratum), sd)
        cell = np.rint(np.arcsinh(z * _STRETCH) / _STEP).clip(-_HALF, _HALF).astype(np.intp) + _HALF
        # A normal constant stands in row by row; the assessment rescales it to the real one.
        stand_in = sd * forecast.constant_scores(_CENTRES, _NORMAL_MASS)[cell]
        score = forecast.skill_scores(cases.outcome, cases.scores)
        return Sums(
            skill=units.summarise(Term(score, stand_in)),
            cell_weight=units.totals(None, cell, _CELLS),
            cell_sum=units.totals(z, cell, _CELLS),
        )

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        schema, sd = self.plan.schema, prepared["outcome"].sd()
        blank, constant = schema.blank(), np.zeros(len(sd))
        for stratum in np.flatnonzero(sd):
            weights = sums["cell_weight"][stratum]
            used = weights > 0
            values, weights = sums["cell_sum"][stratum, used] / weights[used], weights[used]
            constant[stratum] = sd[stratum] * (weights @ blank.constant_scores(values, weights))
        # One output's share of a joint band is wider than its level, and would be scored as waste.
        if not schema.joint:
            correction = ratio(sums["skill"]["b"].sum(axis=(1, 2)), constant, np.nan)
            _add_skill(strata, sums["skill"], correction[:, None])
        if (reachable := blank.reachable(schema.level)) < schema.level:
            for each in strata:
                each.metrics["coverage_reachable"] = Metric(reachable)

    def notes(self, prepared: Sequence[Sums]) -> Iterator[str]:
        schema, outcome = self.plan.schema, prepared[0]["outcome"]
        if schema.blank().interval(schema.level) is None and schema.spec.levels[1:]:
            level = level_text(schema.level)
            yield f"The quantiles give no {level} interval. For coverage, choose a --level."
        # Within [0, 1], nothing else has so large a variance for its mean.
        ends = (outcome.least == 0) & (outcome.most == 1)
        if (ends & np.isclose(outcome.sd() ** 2, outcome.mean * (1 - outcome.mean))).all():
            yield (
                "The outcome is always 0 or 1. If the forecasts are its probabilities, give them "
                "with --prob; for the runs of one model, a row each, with --replicate."
            )


def _add_skill(strata: Strata, summary: Sums, correction: Floats | float) -> None:
    """`summary` is of the ratio of the score to the constant forecast's."""
    if strata.plan.baseline is None:
        skills = skills_from(strata.evidence.merged_for([summary]).rate(summary), correction)
        for each in strata:
            add_skill(each, skills[each.stratum])


def skills_from(relative: Estimate, correction: Floats | float = 1.0) -> list[Metric | None]:
    """Skill is 1 − the ratio of a score to that of the forecast that it is set against."""
    value, error = 1 - relative.value * correction, relative.error * correction
    value = np.where(np.isinf(value), np.nan, value)  # an open interval's score is infinite
    return replace(relative, value=value, error=error).metrics(most=1.0)


def add_skill(each: Assessment, skill: Metric | None, baseline: str | None = None) -> None:
    if skill is not None:
        each.metrics["skill"] = skill
        if fault := _no_skill(each, skill, baseline):
            each.faults.insert(len(each.faults) if each.verdict == "fail" else 0, fault)


def _no_skill(each: Assessment, skill: Metric, baseline: str | None) -> Fault | None:
    if skill.low is None or skill.high is None or each.units < FEWEST_UNITS or each.has("reversed"):
        return None
    if skill.low > 1e-9 or skill.value >= _SLIGHT_SKILL or skill.high >= _USEFUL_SKILL:
        return None
    how = "does worse than" if skill.high < 0 else "is not shown to beat"
    figures = f"{skill.value:z.3f} ({skill.low:z.3f} to {skill.high:z.3f})"
    rival = "a constant forecast" if baseline is None else f"the baseline {quoted([baseline])}"
    told = f"{how} {rival}: its skill is {figures}."
    if each.tracking > 0:
        remedy = "Repair it before you discard it: a miscalibration can hide skill."
        return Fault("no-skill", f"As it stands, it {told}", remedy, repairable=True)
    rival = "constant forecast" if baseline is None else "baseline"
    remedy = f"Calibration adds no skill: improve the model, or use the {rival}."
    return Fault("no-skill", f"It {told}", remedy)
