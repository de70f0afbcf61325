"""What to do after an audit, with the names of the models, outputs or groups that it is for."""

from collections.abc import Sequence

from howsure.auditing.findings.faults import WorseThanBaseline
from howsure.auditing.results import Audit, Result
from howsure.render.audit.findings import (
    ResultFinding,
    finding_behind,
    fit_commands,
    merge_repeats,
)
from howsure.render.blocks import Sentence
from howsure.render.names import result_name

ALL_ROWS = "all rows"  # names a lone forecaster's whole table, beside its groups


def remedies(audit: Audit, results: Sequence[Result]) -> list[Sentence]:
    """Each different remedy once, in the order of the `results`, which are judged and worst first.

    A group is named only if it fails, and needs another remedy than its model does on all rows.
    """
    explained = _explained(audit, results)
    of_all_rows = {
        (result.model, result.output): finding.remedy
        for result, finding in explained
        if result.group is None
    }
    is_one_forecast = sum(result.group is None for result in audit.results) == 1
    advice = []
    for result, finding in explained:
        if result.group and finding.remedy == of_all_rows.get((result.model, result.output)):
            continue
        name = "" if is_one_forecast and not result.group else result_name(result)
        advice.append(Sentence(finding.remedy, name))
    if any(sentence.about for sentence in advice):
        advice = [sentence._replace(about=sentence.about or ALL_ROWS) for sentence in advice]
    return merge_repeats(advice)


def _explained(audit: Audit, results: Sequence[Result]) -> list[ResultFinding]:
    """The finding behind each verdict that calls for action, those of a fail first."""
    failing = [result for result in results if result.verdict == "fail"]
    other_verdict = "pass" if audit.verdict == "pass" else "unsure"
    others = [r for r in results if r.verdict == other_verdict and r.group is None]
    behind = (finding_behind(result.verdict, [result]) for result in (*failing, *others))
    return [item for item in behind if item]


def suggested_repair(audit: Audit, results: Sequence[Result]) -> list[str]:
    """One `fit` command after a fail that can be repaired, as a worse score alone cannot."""
    codes = {
        item.finding.code for item in _explained(audit, results) if item.result.verdict == "fail"
    }
    if audit.verdict != "fail" or codes == {WorseThanBaseline.code}:
        return []
    return fit_commands(results)[:1]


def what_a_fit_repairs(audit: Audit) -> str:
    """`fit` gives every model and output a repair of its own."""
    if len({result.model for result in audit.results}) > 1:
        return "each model"
    return "each output" if len(audit.schema.outputs) > 1 else "it"
