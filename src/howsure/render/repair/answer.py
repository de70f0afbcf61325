"""Whether a repair can be relied on, and the warnings that go with it."""

from collections.abc import Sequence

from howsure.auditing.results import ALL_OUTPUTS, Result
from howsure.common.text import points
from howsure.render.audit.ranking import worst_first
from howsure.render.blocks import Answer, page_paragraph
from howsure.render.digits import fixed_decimals
from howsure.render.names import VERDICT_WORDS, first_few, metric_name, model_and_output
from howsure.render.repair.gain import gain_sentence, is_unchanged, worst_slice_paragraph
from howsure.repairs.story import HoldoutAudit, Story
from howsure.stats.verdict import Verdict, worst_verdict

_MOST_RISES_NAMED = 4
_FAILS = "Even repaired, the stated uncertainty fails on rows that the repair did not see."
_WITHHELD = "Once repaired it does not fail, but it can promise nothing: see the warning."
_WORSE = "The forecast scored better before the repair than after it."
_UNCHECKED = "There were too few rows to check the repair on any that it had not seen."


def repair_answer(story: Story) -> Answer:
    """The gain leads, unless the repair fails: then that is what the user must see first."""
    if any(trial.worsened for trial in story.trials):
        return Answer("fail", "Worse after repair", _WORSE)
    verdict = worst_verdict(trial.after or "unsure" for trial in story.trials)
    if story.failed:
        verdict = "fail"

    unchanged, lead = is_unchanged(story), gain_sentence(story)
    word = f"{VERDICT_WORDS[verdict]} after repair"
    if verdict == "fail":
        headline, lead = f"{_FAILS} {lead}".rstrip(), ""
    elif not any(trial.after for trial in story.trials):
        word, headline = "Not checked", _UNCHECKED
    elif story.withheld:
        headline = _WITHHELD
    else:
        headline = _what_is_shown(story, verdict, "It" if unchanged else "Once repaired, it")

    if verdict == "fail":
        advice = (
            "Do not rely on it yet. Refit on rows more like those it will meet, or improve the "
            "model."
        )
    elif story.withheld:
        advice = "Do not rely on it yet. Follow the warning, and fit again."
    else:
        advice = "Run `howsure apply` on new forecasts, and audit the result as outcomes arrive."
    steps = [worst_slice_paragraph(story), page_paragraph("What to do", advice)]
    return Answer(verdict, word, headline, steps, lead)


def _what_is_shown(story: Story, verdict: Verdict, subject: str) -> str:
    """For a pass, or for one that is unsure: the bound on its gaps, if every output has one."""
    bounds = [trial.gap_bound for trial in story.trials if trial.gap_bound]
    within = ""
    if len(bounds) == len(story.trials):
        within = f"right to within {points(max(bounds))}"
    if verdict == "pass":
        bound = f": it is {within}" if within else ""
        return f"{subject} can be trusted, on rows like these{bound}."
    if any(trial.leans for trial in story.trials):
        return f"{subject} is probably still miscalibrated, though not shown to fail."
    if within:
        return f"{subject} is shown {within}, short of a pass."
    return f"{subject} does not fail, but the rows are too few, or too alike, to show a pass."


def repair_failed(story: Story) -> bool:
    """Whether the verdict of its fit was FAIL or WORSE AFTER REPAIR."""
    return story.failed or any(trial.after == "fail" or trial.worsened for trial in story.trials)


def failure_warnings(story: Story) -> list[str]:
    """What `apply` repeats of the faults that the held-out rows showed."""
    warnings = []
    if not story.failed and (audit := _failed_audit_warning(story)):
        warnings.append(audit)
    if story.no_promise:
        warnings.append(story.guarantee)
    if harm := harm_warning(story):
        warnings.append(harm)
    return warnings


def _failed_audit_warning(story: Story) -> str:
    """Empty unless an output fails. A joint failure is named only where no single output fails."""
    failing = [trial for trial in story.trials if trial.after == "fail"]
    if not failing:
        return ""
    failing = [trial for trial in failing if trial.output != ALL_OUTPUTS] or failing
    names = first_few([model_and_output(trial.model, trial.output) for trial in failing], "; ")
    which = f" of {names}" if names else ""
    return (
        f"The repaired forecasts{which} failed their audit on the held-out rows. Do not rely on "
        "them yet: refit on rows more like those that the repair will meet, or improve the model."
    )


def still_failing(checks: Sequence[HoldoutAudit]) -> list[Result]:
    """The results that fail on the held-out rows after the repair, worst first."""
    after = [result for check in checks if check.after for result in check.after.results]
    return [result for result in worst_first(after) if result.verdict == "fail"]


def harm_warning(story: Story) -> str:
    """Empty unless a score is clearly worse after the repair."""
    rises = []
    for trial in story.trials:
        name = model_and_output(trial.model, trial.output)
        for change in trial.worsened:
            if change.before and change.after:
                score = metric_name(change.metric) + (f" of {name}" if name else "")
                before = fixed_decimals(change.before.value, 4)
                after = fixed_decimals(change.after.value, 4)
                rows = "" if change in trial.changes else " on the latest rows"
                rises.append(f"{score} rose from {before} to {after}{rows}")
    if not rises:
        return ""
    if len(rises) > _MOST_RISES_NAMED:
        rises[_MOST_RISES_NAMED:] = [f"and {len(rises) - _MOST_RISES_NAMED:,} more"]
    return (
        f"The repair made the forecast clearly worse on the held-out rows: {'; '.join(rises)}. "
        "Keep the forecast as it is, or fit another method, or on rows more like those it will "
        "meet."
    )
