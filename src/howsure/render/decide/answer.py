"""A rule's answer: where to act and what is promised there, or why it abstains."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from howsure.common.text import counted, percent
from howsure.deciding.costs.model import AnyRule
from howsure.deciding.model import Calls, Decision, Diagnosis, RuleModel, Side, overall_share
from howsure.forecasts.base import Ability
from howsure.render.blocks import Answer, Paragraph, sentences
from howsure.repairs.split import FEWEST_TO_PROMISE


class GoalWords(NamedTuple):
    """What a goal's `rate` is called, and how its `promise` is worded."""

    rate: str
    promise: str


GOAL_WORDS = {
    "max_error": GoalWords("error", "at most {target} of {rows} are wrong"),
    "min_precision": GoalWords("precision", "at least {target} of {rows} are events"),
    "min_recall": GoalWords("recall", "at least {target} of all events are among {rows}"),
}
UNIT_WORDS = {"cluster": "cluster", "time": "time stamp"}
_MEASURE_WORDS = {
    "chance": "stated chance of staying that close",
    "spread": "stated standard deviation",
    "width": "width between the outermost bounds",
}


def promised_percent(share: float) -> str:
    """With all its digits, since rounding could overstate a promise."""
    return percent(share, 8)


def observed_percent(share: float) -> str:
    return percent(share, 1 if 0.01 <= share <= 0.99 else 2)


def exact_number(value: float) -> str:
    """With every digit, so that it is the number that was tested."""
    return np.format_float_positional(value, trim="-")


def has_several_decisions(rule: AnyRule) -> bool:
    """Whether it decides for each model, output, group or side, each of which then has a name."""
    return bool(rule.decisions[0].name)


def rule_answer(rule: RuleModel) -> Answer:
    if not rule.acting:
        return _no_safe_rule(rule)
    if is_one_pair_of_sides(rule):
        headline, promise = _two_thresholds(rule)
    elif has_several_decisions(rule):
        where = _condition(rule, "that")
        if rule.promise.each_side:
            where = "the probability is as the table says"
        headline = (
            f"{len(rule.acting):,} of {len(rule.decisions):,} have a safe threshold. "
            f"Act where {where}."
        )
        promise = f"For each on its own, with {_assurance(rule)} {_promise_in_full(rule)}."
        if rule.promise.each_side:
            promise = f"For each pair, with {_assurance(rule)} {_promise_in_full(rule)}."
    else:
        headline, promise = _lone_threshold(rule)
    steps = [Paragraph(sentences(promise), topic="Its promise")]
    return Answer("pass", "Safe rule", headline, steps)


def _assurance(rule: RuleModel) -> str:
    return f"{promised_percent(rule.promise.assurance)} assurance"


def _promise(rule: RuleModel, rows: str) -> str:
    target = promised_percent(rule.promise.target)
    return GOAL_WORDS[rule.promise.goal].promise.format(target=target, rows=rows)


def _promise_in_full(rule: RuleModel) -> str:
    if not rule.promise.each_side:
        return _promise(rule, "the rows acted on")
    target = promised_percent(rule.promise.target)
    return f"at most {target} of the 'yes' calls are wrong, and at most {target} of the 'no' calls"


def is_one_pair_of_sides(rule: RuleModel) -> bool:
    return [decision.name for decision in rule.decisions] == ["yes", "no"]


def probabilities_called(side: Side, confidence: float) -> str:
    """The event's probabilities that favour this side with this confidence or more."""
    if side == "yes":
        return f"{exact_number(max(confidence, 0.5))} or more"
    if confidence <= 0.5:
        return "under 0.5"
    return f"{1 - Decimal(exact_number(confidence)):f} or less"


def _two_thresholds(rule: RuleModel) -> tuple[str, str]:
    """The headline and the promise of a rule that has a decision for each side, and acts."""
    yes, no = (decision.threshold for decision in rule.decisions)
    calls = []
    if yes is not None:
        calls.append(f"'yes' where the probability is {probabilities_called('yes', yes)}")
    if no is not None:
        subject = "it" if calls else "the probability"
        calls.append(f"'no' where {subject} is {probabilities_called('no', no)}")
    headline = f"Call {', and '.join(calls)}"
    if not rule.schema.roles.weight:  # else the sides' shares are of weights that are not kept
        headline += f": {percent(overall_share(rule.decisions))} of rows"
    if len(calls) == 2:
        return f"{headline}.", f"With {_assurance(rule)} {_promise_in_full(rule)}."
    other_side = "no" if no is None else "yes"
    promise = f"With {_assurance(rule)} {_promise(rule, 'those')}."
    return f"{headline}.", f"{promise} No {other_side!r} call is shown to be that safe."


def _condition(rule: RuleModel, threshold: str) -> str:
    measure = rule.promise.measure(rule.schema)
    direction = "more" if rule.promise.sign(rule.schema) > 0 else "less"
    return f"the {_MEASURE_WORDS.get(measure, measure)} is {threshold} or {direction}"


def _lone_threshold(rule: RuleModel) -> tuple[str, str]:
    """The headline and the promise of a rule that has one decision, and acts."""
    decision, diagnosis = rule.diagnosed[0]
    assert decision.threshold is not None
    assert decision.observed is not None
    condition = _condition(rule, exact_number(decision.threshold))
    whole = "the weight" if rule.schema.roles.weight else "rows"
    headline = f"Act where {condition}: {percent(decision.share)} of {whole}."
    observed = observed_percent(decision.observed)
    promise = f"With {_assurance(rule)} {_promise(rule, 'those')} ({observed} were)."
    if diagnosis.yes_calls and diagnosis.no_calls:
        yes = _errors_of_calls(diagnosis.yes_calls, for_event=True)
        no = _errors_of_calls(diagnosis.no_calls, for_event=False)
        promise += f" {yes} {no}"
    return headline, promise


def _errors_of_calls(calls: Calls, for_event: bool) -> str:
    call = "'yes'" if for_event else "'no'"
    if calls.error is None:
        consequence = ", so it catches no event" if for_event else ""
        return f"It never acts on a {call}{consequence}."
    count = counted(calls.rows, f"{call} call")
    return f"Of its {count}, {observed_percent(calls.error)} were wrong."


def _no_safe_rule(rule: RuleModel) -> Answer:
    calls = (
        "the 'yes' calls, or of the 'no' calls," if rule.promise.each_side else "the rows acted on"
    )
    headline = f"No threshold gives {_assurance(rule)} that {_promise(rule, calls)}."
    steps = []
    if not has_several_decisions(rule):
        decision, diagnosis = rule.diagnosed[0]
        advice = obstacle(rule, diagnosis)
        # Where the rows left out were decisive, the paragraph about them has the advice.
        if not advice and not diagnosis.decisive:
            advice = _what_could_be_promised(rule, decision)
        steps.append(Paragraph(sentences(advice), topic="What to do"))
    return Answer("unsure", "No safe rule", headline, steps)


def obstacle(rule: RuleModel, diagnosis: Diagnosis) -> str:
    """Why it abstains. Empty where the reason is just too many errors or too few rows."""
    goal = rule.promise.goal
    if few_units := diagnosis.few_units:
        cases, unit = "events" if goal == "min_recall" else "rows", UNIT_WORDS[few_units.role]
        return (
            f"The {cases} come from only {counted(few_units.count, unit)}, and a new {unit} may be "
            f"unlike them all. Decide on {FEWEST_TO_PROMISE} or more."
        )
    if change := diagnosis.recent_change:
        return (
            f"The latest rows refute it: from {rule.schema.roles.names('time')[0]!r} = "
            f"{change.since} on, the {GOAL_WORDS[goal].rate} is "
            f"{observed_percent(change.observed)}, against {observed_percent(change.earlier)} "
            "before. Find what changed, and decide on the rows since then."
        )
    if not diagnosis.looks_reversed:
        return ""
    if goal != "max_error":
        return (
            "The score looks reversed: the higher it is, the rarer the event. If it is the "
            "probability of the other outcome, name that one with --positive."
        )
    reason = "The score looks reversed: the surer it says it is, the more often it is wrong."
    if rule.schema.can(Ability.EVENT) and not rule.promise.either_side:
        reason += " If higher means less sure, turn it round, as 1 − score."
    return reason


def _what_could_be_promised(rule: RuleModel, decision: Decision) -> str:
    if decision.best is None:
        now = "These rows support no promise."
    else:
        rate = GOAL_WORDS[rule.promise.goal].rate
        now = f"The best {rate} that these rows could promise is {promised_percent(decision.best)}."
    if decision.rows_needed is None:
        return f"{now} Nothing here suggests that more rows would do."
    return f"{now} About {decision.rows_needed:,} rows like these might do."
