"""How good are the forecasts, by the scores of their kind and against a constant forecast?

A stratum is one model's rows, in the whole table or in one group. `prepare` and `summarise` are two
passes over batches of rows (`Cases`), and `test` gets their sums. `Units` gives each stratum's
weighted `totals`. A `Term` is a value for each row, perhaps with a denominator (its base); to
`summarise` it also keeps what the standard error of its mean or ratio needs. `allowing_for` widens
that error where the values correlate in time. A `blank` forecast has no rows, and answers for all
of its kind. A joint level is the chance that all of a row's outputs are covered at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.estimates.event_sums import class_weights
from howsure.auditing.estimates.shared import Estimates, Overview
from howsure.auditing.findings.faults import NoSkill
from howsure.auditing.findings.notes import NoIntervalAtLevel, Note, OutcomeIsZeroOrOne
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.stats.estimates import Estimate, Metric
from howsure.stats.sums import Additive, Moments, SumsByKey, ratio
from howsure.stats.terms import Term, TermSums
from howsure.stats.units import Units

_BOUNDS = {"coverage": (0, 1), "accuracy": (0, 1), "log_score": (-np.inf, np.inf)}
_SLIGHT_SKILL, _USEFUL_SKILL = 0.05, 0.2

# The outcomes' own distribution is kept as a histogram of their standard scores z. Its cells are
# even in arcsinh(4z): 0.01 wide at the centre, and widening in proportion out to z = 1,700.
_CELLS_A_SIDE, _CELL_STEP, _Z_SCALE = 191, 0.05, 4.0
_CELLS = 2 * _CELLS_A_SIDE + 1
_CELL_CENTRES = np.sinh(np.arange(-_CELLS_A_SIDE, _CELLS_A_SIDE + 1) * _CELL_STEP) / _Z_SCALE
_NORMAL_MASS = np.diff(ndtr((_CELL_CENTRES[1:] + _CELL_CENTRES[:-1]) / 2), prepend=0, append=1)


class Scores(Check[None, SumsByKey[str, TermSums]]):
    """The mean of each of the forecast's scores, with its 95% interval."""

    def summarise(
        self, cases: Cases, units: Units, prepared: None, overview: Overview
    ) -> SumsByKey[str, TermSums]:
        """Each score's sums, over the rows that state what it needs."""
        return units.once(_score_sums, cases, overview.incomplete)

    def test(
        self, sums: SumsByKey[str, TermSums], prepared: None, estimates: Estimates
    ) -> CheckResults:
        """Each score's mean, with a 95% interval cut to the values that the score can take.

        Too few misses hide how much they cluster, so coverage has a floor on its design effect.
        """
        by_name = {}
        for name, score in sums.items():
            # A score can drift with the difficulty of the cases where calibration does not.
            variance = estimates.variance.allowing_for(score)
            floor = estimates.calibration.min_design_effect if name == "coverage" else None
            mean = variance.mean_where_known(score, floor)
            by_name[name] = mean.metrics(*_BOUNDS.get(name, (0, np.inf)))
        for stratum in estimates.strata:
            metrics = {name: metric for name, row in by_name.items() if (metric := row[stratum])}
            yield stratum, CheckResult(metrics=metrics)


def _score_sums(units: Units, cases: Cases, incomplete: bool) -> SumsByKey[str, TermSums]:
    sums = SumsByKey[str, TermSums]()
    for name, (values, null_variance) in (cases.scores | cases.point_scores).items():
        term = Term(values, null_variance=null_variance)
        sums[name] = units.summarise(term.where_known() if incomplete else term)
    return sums


class ProbabilitySkill(Check[Floats, TermSums]):
    """Against always stating each class's share of the stratum, which the first pass counts."""

    needs = Ability.PROBABILITIES

    def prepare(self, cases: Cases, units: Units) -> Floats:
        return units.once(class_weights, cases)

    def summarise(
        self, cases: Cases, units: Units, prepared: Floats, overview: Overview
    ) -> TermSums:
        """The sums of each row's score, and of its score had it stated the classes' shares."""
        forecast = cases.forecast.as_probabilities
        shares = ratio(prepared, prepared.sum(axis=1, keepdims=True))
        stratum_and_class = units.stratum * forecast.classes + cases.outcome.astype(np.intp)
        constant = forecast.constant_scores(shares).take(stratum_and_class)
        return units.summarise(Term(forecast.skill_scores(cases.outcome, cases.scores), constant))

    def test(self, sums: TermSums, prepared: Floats, estimates: Estimates) -> CheckResults:
        return _skill_against_constant(sums, 1.0, estimates)


@dataclass(frozen=True, eq=False)
class _NumberSkillSums(Additive):
    """The score, over that of a normal constant; and the histogram of the standardised outcomes."""

    relative_score: TermSums
    cell_weights: Floats
    cell_totals: Floats


@dataclass(frozen=True, eq=False)
class _OutcomeMoments(Additive):
    """Of the outcomes as they are given, and on the scale that scores are taken on."""

    given: Moments
    scored: Moments


class NumberSkill(Check[_OutcomeMoments, _NumberSkillSums]):
    """Against always stating the distribution of the stratum's outcomes.

    That distribution is known only after the second pass. So a normal one, with the moments from
    the first pass, stands in for it row by row, and its total score is then corrected.
    """

    needs = Ability.NUMBER

    def prepare(self, cases: Cases, units: Units) -> _OutcomeMoments:
        """Each stratum's mean and variance of the outcomes, and of log(1 + y) if that is scored."""
        given = scored = Moments.of(units.stratum, cases.outcome, units.weights, units.size)
        if cases.schema.log_scores:
            scored = Moments.of(units.stratum, cases.as_scored.outcome, units.weights, units.size)
        return _OutcomeMoments(given, scored)

    def summarise(
        self, cases: Cases, units: Units, prepared: _OutcomeMoments, overview: Overview
    ) -> _NumberSkillSums:
        """The sums of the score and of a constant normal forecast's; and the outcomes' histogram.

        `test` uses that histogram to replace the normal by the outcomes' own distribution.
        """
        forecast, outcome = cases.as_scored.forecast.as_numbers, cases.as_scored.outcome
        sd = units.for_each_row(prepared.scored.sd())
        z = ratio(outcome - units.for_each_row(prepared.scored.mean), sd)
        cell = np.rint(np.arcsinh(z * _Z_SCALE) / _CELL_STEP).clip(-_CELLS_A_SIDE, _CELLS_A_SIDE)
        cell = cell.astype(np.intp) + _CELLS_A_SIDE
        normal_score = sd * forecast.constant_scores(_CELL_CENTRES, _NORMAL_MASS)[cell]
        score = forecast.skill_scores(outcome, cases.scores)
        return _NumberSkillSums(
            units.summarise(Term(score, normal_score)),
            units.totals(None, cell, _CELLS),
            units.totals(z, cell, _CELLS),
        )

    def test(
        self, sums: _NumberSkillSums, prepared: _OutcomeMoments, estimates: Estimates
    ) -> CheckResults:
        """Each stratum's skill: 1 − its score over that of stating the outcomes' distribution.

        The `correction` is the normal stand-in's total score over that distribution's. Also given
        are the outcome's mean and sd, and the coverage that a right forecast would have, where an
        ensemble is too small to reach the level.
        """
        schema, sd = self.plan.schema, prepared.scored.sd()
        blank, constant_total = schema.blank().as_numbers, np.zeros(len(sd))
        # One output's share of a joint band is wider than its level, and would be scored as waste.
        if not schema.joint:
            for stratum in np.flatnonzero(sd).tolist():
                used = sums.cell_weights[stratum] > 0
                weights = sums.cell_weights[stratum, used]
                scores = blank.constant_scores(sums.cell_totals[stratum, used] / weights, weights)
                constant_total[stratum] = sd[stratum] * (weights @ scores)
            correction = ratio(sums.relative_score.base_by_bin, constant_total[:, None], np.nan)
            yield from _skill_against_constant(sums.relative_score, correction, estimates)
        reachable = blank.reachable(schema.level)
        metrics = {"coverage_reachable": Metric(reachable)} if reachable < schema.level else {}
        given_mean, given_sd = prepared.given.mean, prepared.given.sd()
        for stratum in estimates.strata:
            scale = float(given_mean[stratum]), float(given_sd[stratum])
            yield stratum, CheckResult(metrics, outcome_scale=scale)

    def notes(self, views: Sequence[tuple[_OutcomeMoments, Overview]]) -> Iterator[Note]:
        """Notes if the quantiles give no interval at the level, or every outcome is 0 or 1."""
        schema, outcome = self.plan.schema, views[0][0].given
        if schema.blank().as_numbers.interval(schema.level) is None and schema.spec.levels[1:]:
            yield NoIntervalAtLevel()
        # Within [0, 1], only a 0/1 variable has the variance mean × (1 − mean).
        spans_zero_to_one = (outcome.least == 0) & (outcome.most == 1)
        bernoulli = np.isclose(outcome.sd() ** 2, outcome.mean * (1 - outcome.mean))
        if (spans_zero_to_one & bernoulli).all():
            yield OutcomeIsZeroOrOne()


def _skill_against_constant(
    relative_score: TermSums, correction: Floats | float, estimates: Estimates
) -> CheckResults:
    """Each stratum's skill, 1 − `correction` × its total score over the constant forecast's.

    There is none where a model is the baseline: skill is then against that.
    """
    if estimates.plan.baseline is not None:
        return
    relative = estimates.variance.allowing_for(relative_score).ratio(relative_score)
    skills = skill_metrics(relative, correction)
    for stratum in estimates.strata:
        yield (
            stratum,
            skill_result(skills[stratum], estimates.calibration.has_enough_units[stratum]),
        )


def skill_metrics(relative: Estimate, correction: Floats | float = 1.0) -> list[Metric | None]:
    """Skill is 1 − the ratio of a score to that of the forecast that it is set against."""
    value, error = 1 - relative.value * correction, relative.error * correction
    value = np.where(np.isinf(value), np.nan, value)  # an open interval's score is infinite
    return replace(relative, value=value, error=error).metrics(most=1.0)


def skill_result(skill: Metric | None, enough_units: bool) -> CheckResult:
    """The skill as a metric, with a `NoSkill` fault if it is slight, may be 0, and is not useful.

    That takes an estimate under 0.05, an interval that reaches 0 and stays under 0.2, and enough
    independent cases, clusters and periods of time to judge by.
    """
    if skill is None:
        return CheckResult()
    lacks_skill = (
        enough_units
        and skill.low is not None
        and skill.high is not None
        and skill.low <= 1e-9
        and skill.value < _SLIGHT_SKILL
        and skill.high < _USEFUL_SKILL
    )
    return CheckResult({"skill": skill}, faults=[NoSkill(skill=skill)] if lacks_skill else [])
