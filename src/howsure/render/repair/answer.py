"""Whether a repair can be relied on, and the warnings that go with it."""

from collections.abc import Sequence

from howsure.auditing.results import ALL_OUTPUTS
from howsure.common.text import points
from howsure.render.blocks import Answer, EntryLimit, Paragraph, Sentence, page_paragraph
from howsure.render.digits import fixed_decimals
from howsure.render.names import VERDICT_WORDS, first_few, metric_name, model_and_output
from howsure.render.repair.breaches import breaches_paragraph
from howsure.render.repair.gain import (
    gain_beside_a_failure,
    gain_sentence,
    is_unchanged,
    worst_slice_paragraph,
)
from howsure.render.repair.remaining import failures, why_it_fails, worst_trials_first
from howsure.repairs.story import HoldoutAudit, Story, Trial
from howsure.stats.verdict import Verdict, worst_verdict

_MOST_RISES_NAMED = 4
_REASONS = EntryLimit(text=2, page=2, rest="see the findings")
_WITHHELD = "Once repaired it does not fail, but it can promise nothing: see the warning."
_UNCHECKED = "There were too few rows to check the repair on any that it had not seen."
_IF_IT_FAILS = (
    "Do not rely on it yet. Refit on rows more like those it will meet, or improve the model."
)
_IF_IT_HOLDS = "Run `howsure apply` on new forecasts, and audit the result as outcomes arrive."


def repair_answer(story: Story, checks: Sequence[HoldoutAudit] = ()) -> Answer:
    """The gain leads, unless the repair fails: then that is what the user must see first."""
    if worsened := [trial for trial in story.trials if trial.worsened]:
        whose = f" of {_names(worsened)}" if len(worsened) < len(story.trials) else ""
        headline = f"The forecast{whose} scored better before the repair than after it."
        return Answer("fail", "Worse after repair", headline)
    verdict = worst_verdict(trial.after or "unsure" for trial in story.trials)
    if story.failed:
        verdict = "fail"

    word, lead = f"{VERDICT_WORDS[verdict]} after repair", gain_sentence(story)
    if verdict == "fail":
        headline, lead = f"{_where_it_fails(story, checks)} {gain_beside_a_failure(story)}", ""
    elif not any(trial.after for trial in story.trials):
        word, headline = "Not checked", _UNCHECKED
    elif story.withheld:
        headline = _WITHHELD
    else:
        subject = "It" if is_unchanged(story) else "Once repaired, it"
        headline = _what_is_shown(story, verdict, subject)
    steps = [
        _why(story, checks),
        breaches_paragraph(checks),
        worst_slice_paragraph(story),
        _what_to_do(story, verdict),
    ]
    return Answer(verdict, word, headline.rstrip(), steps, lead)


def _names(trials: Sequence[Trial]) -> str:
    """Worst first. All outputs together are named only where no single output is."""
    single = [trial for trial in trials if trial.output != ALL_OUTPUTS]
    ordered = worst_trials_first(single or trials)
    return first_few([model_and_output(trial.model, trial.output) for trial in ordered], "; ")


def _for_whom(story: Story, trials: Sequence[Trial]) -> str:
    """Words that end a statement about only some of the models or outputs."""
    return f" for {_names(trials)}" if 0 < len(trials) < len(story.trials) else ""


def _where_it_fails(story: Story, checks: Sequence[HoldoutAudit]) -> str:
    whose = _for_whom(story, [trial for trial in story.trials if trial.after == "fail"])
    on_latest = [failure.latest for failure in failures(checks)]
    rows = "rows that the repair did not see"
    if on_latest and all(on_latest):
        rows = "the latest rows, under a repair of the earlier ones"
    return f"Even repaired, the stated uncertainty fails{whose} on {rows}."


def _why(story: Story, checks: Sequence[HoldoutAudit]) -> Paragraph:
    reasons = [sentence for reason in why_it_fails(story, checks) for sentence in reason.sentences]
    return Paragraph(reasons, topic="Why", limit=_REASONS, page_only=True)


def _what_to_do(story: Story, verdict: Verdict) -> Paragraph:
    if verdict != "fail":
        withheld = "Do not rely on it yet. Follow the warning, and fit again."
        return page_paragraph("What to do", withheld if story.withheld else _IF_IT_HOLDS)
    failing = [trial for trial in story.trials if trial.after == "fail"]
    others = [trial for trial in story.trials if trial.after in ("pass", "unsure")]
    advice = [Sentence(_IF_IT_FAILS, _names(failing) if others else "")]
    if failing and others and not story.no_promise:
        advice.append(Sentence(_IF_IT_HOLDS, _names(others)))
    return Paragraph(advice, topic="What to do", page_only=True)


def _what_is_shown(story: Story, verdict: Verdict, subject: str) -> str:
    """For a pass, or for one that is unsure: the bound on its gaps, if every output has one."""
    bounds = [trial.gap_bound for trial in story.trials if trial.gap_bound]
    within = ""
    if len(bounds) == len(story.trials):
        within = f"right to within {points(max(bounds))}"
    if verdict == "pass":
        bound = f": it is {within}" if within else ""
        return f"{subject} can be trusted, on rows like these{bound}."
    if leaning := [trial for trial in story.trials if trial.leans]:
        whose = _for_whom(story, leaning)
        return f"{subject} is probably still miscalibrated{whose}, though not shown to fail."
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
    names = _names(failing)
    which = f" of {names}" if names else ""
    return (
        f"The repaired forecasts{which} failed their audit on the held-out rows. Do not rely on "
        "them yet: refit on rows more like those that the repair will meet, or improve the model."
    )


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
