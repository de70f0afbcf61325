"""From assessments to the results that users get: the last step, which adds the words.

A stratum is the rows that are judged together: one model's, in the whole table or in a group. An
assessment holds what the checks found in one (`result`) and its verdict (`judgement`). A fault is
something wrong with the forecast, and a doubt is a reason why the rows allow no pass. A track is
one forecaster's columns for one output. The tolerance is the largest gap between an observed and a
stated rate that a pass allows. A leg is one of three sources of uncertainty: noise, disagreement
between runs, or novelty. The response is the advice that the legs call for.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from howsure.auditing.checks.base import CheckResult
from howsure.auditing.findings.faults import MISCALIBRATION_CODES, Doubt, Fault
from howsure.auditing.pictures import Pictures
from howsure.auditing.plan import Plan
from howsure.auditing.results import ALL_OUTPUTS, Finding, Leg, Result, Tail
from howsure.auditing.verdict.assessment import Assessment
from howsure.auditing.wording.doubts import describe_doubt
from howsure.auditing.wording.faults import NO_REPAIR, MessageContext, describe
from howsure.auditing.wording.fit_call import fit_call
from howsure.auditing.wording.readings import evidence_text, measured_legs, unmeasured_legs
from howsure.auditing.wording.responses import reason_text
from howsure.data.left_out import LeftOut
from howsure.tables.table import Table


@dataclass(frozen=True, eq=False)
class Reporter:
    """Puts assessments into words. `table` is where the rows came from; None for arrays."""

    plan: Plan
    table: Table | None
    left_out: LeftOut

    @cached_property
    def _fit_call(self) -> str | None:
        return fit_call(self.plan.schema, self.table)

    @cached_property
    def _unmeasured_legs(self) -> dict[str, Leg]:
        return unmeasured_legs(self.plan.schema)

    def result(self, assessment: Assessment, of_all_outputs: bool = False) -> Result:
        """One stratum's assessment as the result that users see.

        A baseline that the user named (`gates_on_baseline`) is reported but not judged, and gets no
        command to repair it. `passes_at` is the least tolerance at which the rates would pass. A
        result `of_all_outputs` together has no legs.
        """
        plan, result, judgement = self.plan, assessment.result, assessment.judgement
        model, group = plan.model_and_group(
            assessment.track, assessment.grouped, assessment.stratum
        )
        judged = not (plan.gates_on_baseline and model == plan.baseline)
        passes_at = judgement.shown.passes_at
        legs, response = {}, assessment.response
        if not of_all_outputs:
            legs = self._unmeasured_legs | measured_legs(result.legs, plan.schema)
        findings = self._findings(assessment)
        if not judged:
            findings = tuple(replace(finding, command=None) for finding in findings)
        return Result(
            model=model,
            output=ALL_OUTPUTS if of_all_outputs else plan.schema.tracks[assessment.track].output,
            group=group,
            rows=assessment.sample.rows,
            skipped=assessment.skipped,
            effective_rows=assessment.sample.effective_rows,
            units=assessment.sample.units,
            evidence=evidence_text(assessment.sample, plan),
            verdict=judgement.verdict,
            tolerance=assessment.tolerance,
            rows_needed=judgement.rows_needed,
            shown_within=min(passes_at, 1.0) if math.isfinite(passes_at) else None,
            judged=judged,
            response=response.name if response else None,
            response_reason=reason_text(response) if response else None,
            shown=judgement.shown,
            metrics=dict(result.metrics),
            findings=findings,
            legs=tuple(legs.values()),
            tails=_tails(result),
            checked=tuple(result.checked),
            slices=tuple(result.slices),
            pictures=result.pictures or Pictures(),
        )

    def _findings(self, assessment: Assessment) -> tuple[Finding, ...]:
        """The stratum's faults and doubts as sentences, in the order of the judgement.

        A forecast `tracks_outcome` if it carries information that recalibrating could bring out.
        """
        result, judgement = assessment.result, assessment.judgement
        miscalibrated = any(fault.code in MISCALIBRATION_CODES for fault in judgement.faults)
        context = MessageContext(
            self.plan,
            assessment.sample,
            self.plan.time_spanned(assessment.grouped, assessment.stratum),
            judgement.shown,
            assessment.grouped,
            result.error_size,
            miscalibration_may_hide_skill=miscalibrated and result.tracks_outcome,
            empty_columns=self.left_out.empty_columns,
        )
        return tuple(
            self._finding(fault, context, judgement.withheld) for fault in judgement.reported
        )

    def _finding(self, fault: Fault, context: MessageContext, withheld: bool) -> Finding:
        """One fault's message and remedy, with the `fit` command if that would repair it.

        Where the verdict is `withheld`, missing rows could explain the fault: no repair is advised.
        """
        words = (
            describe_doubt(fault, context) if isinstance(fault, Doubt) else describe(fault, context)
        )
        if withheld and (words.repairable or fault.code in MISCALIBRATION_CODES):
            return Finding(fault.code, words.message, NO_REPAIR, None, fault)
        command = self._fit_call if words.repairable else None
        return Finding(fault.code, words.message, words.remedy, command, fault)


def _tails(result: CheckResult) -> tuple[Tail, ...]:
    """The backtests of the tails, with that of any expected shortfall added to its quantile's.

    `z2` is Acerbi and Székely's statistic, and the p-value is that of too small a shortfall.
    """
    if result.shortfall is None:
        return tuple(result.tails)
    level, z2, p_value = result.shortfall
    return tuple(
        replace(tail, shortfall_z2=z2, shortfall_p=p_value) if tail.level == level else tail
        for tail in result.tails
    )
