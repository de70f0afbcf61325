"""What still fails after a repair: on all the held-out rows, or only on the latest of them."""

from collections.abc import Sequence
from typing import NamedTuple

from howsure.auditing.results import ALL_OUTPUTS, Audit, Result
from howsure.common.text import counted
from howsure.render.audit.findings import FAILING_CODES, ResultFinding, finding_behind
from howsure.render.audit.ranking import rank_from_worst, worst_first
from howsure.render.blocks import Paragraph, Sentence
from howsure.render.names import joined, model_and_output, result_name
from howsure.repairs.story import HoldoutAudit, Story, Trial


class Failure(NamedTuple):
    """A finding that fails a result of this audit, which may be that of the `latest` rows."""

    audit: Audit
    behind: ResultFinding
    latest: bool

    @property
    def sentence(self) -> Sentence:
        result, finding = self.behind
        rows = f"the latest {counted(result.rows, 'row')}" if self.latest else ""
        return Sentence(finding.message, joined(result_name(result), rows))


def still_failing(checks: Sequence[HoldoutAudit]) -> list[Result]:
    """The results that fail on all the held-out rows after the repair, worst first."""
    after = [result for check in checks if check.after for result in check.after.results]
    return [result for result in worst_first(after) if result.verdict == "fail"]


def failures(checks: Sequence[HoldoutAudit]) -> list[Failure]:
    """One for each output that fails, worst first: on all the rows, or else on the latest."""
    by_output: list[Failure] = []
    for check in checks:
        for trial in check.trials:
            if trial.after == "fail" and (failure := _failure_of(check, trial.output)):
                by_output.append(failure)
    return sorted(by_output, key=lambda f: (f.latest, rank_from_worst(f.behind.result)))


def _failure_of(check: HoldoutAudit, output: str | None) -> Failure | None:
    for audit in filter(None, (check.after, check.latest, check.distribution)):
        failing = [r for r in audit.results if r.output == output and r.verdict == "fail"]
        if behind := finding_behind("fail", worst_first(failing)):
            return Failure(audit, behind, latest=audit is check.latest)
    return None


def why_it_fails(story: Story, checks: Sequence[HoldoutAudit]) -> list[Paragraph]:
    """A finding for each output that fails. A loaded repair has only those in its story."""
    if checks:
        return [Paragraph([f.sentence], f.behind.finding.code) for f in failures(checks)]
    reasons = []
    for trial in story.trials:
        remaining = [f for f in trial.findings if f.after and f.code in FAILING_CODES]
        if trial.after == "fail" and remaining:
            name = model_and_output(trial.model, trial.output)
            reasons.append(Paragraph([Sentence(remaining[0].after, name)], remaining[0].code))
    return reasons


def worst_trials_first(trials: Sequence[Trial]) -> list[Trial]:
    """All outputs together; then by the verdict after, and before; then the largest gain."""

    def rank(trial: Trial) -> tuple[bool, bool, bool, bool, bool, float]:
        return (
            trial.output != ALL_OUTPUTS,
            not trial.worsened,
            trial.after != "fail",
            trial.after == "pass",
            trial.before != "fail",
            -round(trial.gain.share.value, 9) if trial.gain else 0.0,
        )

    return sorted(trials, key=rank)
