"""An estimate's answer: how the new rows compare with the reference, and what to expect of them."""

from howsure.common.text import counted, level_text, listed, percent, quoted
from howsure.estimating.compare import FEWEST_REFERENCE_ROWS
from howsure.estimating.results import (
    BLIND_SPOT,
    EstimateResult,
    Estimation,
    Familiarity,
    MovedInput,
    RuleTarget,
)
from howsure.render.blocks import Answer, Paragraph, Sentence, sentences
from howsure.render.digits import rounded_cell
from howsure.render.names import first_few, group_name, joined, metric_name, model_and_output
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict

MARKS: dict[Familiarity, Verdict] = {"familiar": "pass", "shifted": "unsure", "outside": "fail"}
_MOST_NAMES = 3
_NO_PASS = "So the model should do as well, or as badly, as it did there."


def name_of(result: EstimateResult) -> str:
    """Empty for a lone forecaster's one output on all the new rows."""
    return joined(model_and_output(result.model, result.output), group_name(result.group))


def input_name(change: MovedInput) -> str:
    return f"the forecast's {change.name}" if change.of_forecast else quoted([change.name])


def leading_result(estimation: Estimation) -> EstimateResult:
    """The one most outside, of those with the report's verdict. A model goes before a group."""
    same = [result for result in estimation.results if result.verdict == estimation.verdict]
    return max(
        same or estimation.results, key=lambda one: (bool(same) and one.group is None, one.outside)
    )


def estimate_answer(estimation: Estimation) -> Answer:
    lead = leading_result(estimation)
    expectations = [_coverage_expectation(estimation)]
    if estimation.rule:
        expectations.insert(0, _rule_expectation(estimation, estimation.rule))
    # The headline of a shift may count other results too.
    outside = Sentence(_outside(lead), name_of(lead) if lead.verdict == "shifted" else "")
    steps = [
        Paragraph([outside, Sentence(_others_outside(estimation, lead))], topic="Outside"),
        Paragraph(sentences(_NO_PASS if estimation.verdict == "familiar" else ""), topic="Meaning"),
        Paragraph(expectations, topic="Expect"),
        Paragraph([_score_expectation(estimation)], topic="Expect", page_only=True),
        Paragraph([_advice(estimation, lead)], topic="What to do"),
    ]
    if any(result.metrics for result in estimation.results):
        steps.append(Paragraph(sentences(BLIND_SPOT), topic="Blind spot"))
    verdict = estimation.verdict
    return Answer(MARKS[verdict], verdict.capitalize(), _headline(estimation, lead), steps)


def _headline(estimation: Estimation, lead: EstimateResult) -> str:
    if estimation.verdict == "familiar":
        seen_in = "features and forecasts" if estimation.schema.features else "forecasts"
        return f"No shift from the reference is shown in the new rows' {seen_in}."
    rows = f"new rows of {name}" if (name := name_of(lead)) else "new rows"
    if lead.verdict == "shifted" and lead.group is None:
        shifted = [r for r in estimation.results if r.verdict == "shifted" and r.group is None]
        if len(shifted) > 1:
            rows += f" and {len(shifted) - 1:,} more"
    if lead.reference_rows < FEWEST_REFERENCE_ROWS:
        return (
            f"The {rows} have no estimate: the reference has "
            f"{counted(lead.reference_rows, 'row')} for them, and it takes {FEWEST_REFERENCE_ROWS}."
        )
    if lead.verdict == "outside":
        return f"No estimate: the reference cannot speak for {percent(lead.outside)} of the {rows}."
    if not lead.changes:
        return f"The {rows} differ from the reference in a way that no single input shows."
    features = [change for change in lead.changes if not change.of_forecast]
    names = list(map(input_name, (features or lead.changes)[:_MOST_NAMES]))
    most = "most " if len(lead.changes) > len(names) else ""
    return f"The {rows} differ from the reference, {most}in {listed(names)}."


def _outside(result: EstimateResult) -> str:
    if not result.outside or result.reference_rows < FEWEST_REFERENCE_ROWS:
        return ""
    parts = []
    if result.metrics:
        parts.append(
            f"The reference cannot speak for {percent(result.outside)} of them, so the figures are "
            "for the rest."
        )
    cause = max(result.changes, key=lambda change: change.outside, default=None)
    if cause and (cause.outside or not result.metrics):
        values, before, after = cause.largest
        parts.append(
            f"In {input_name(cause)}, {percent(after)} are {values}, against {percent(before)} of "
            "the reference."
        )
    if result.acted_outside:
        parts.append(f"The rule acts on {counted(result.acted_outside, 'outside row')}.")
    return " ".join(parts)


def _others_outside(estimation: Estimation, lead: EstimateResult) -> str:
    names = [name_of(r) for r in estimation.results if r.verdict == "outside" and r is not lead]
    return f"There is no estimate for {first_few(names, '; ', _MOST_NAMES)}." if names else ""


def _rule_expectation(estimation: Estimation, rule: RuleTarget) -> Sentence:
    """For the result that most surely falls short of the promise."""
    name = metric_name(rule.metric)
    results = [result for result in estimation.results if rule.metric in result.metrics]
    if not results:
        has_figures = any(result.metrics for result in estimation.results)
        return Sentence(f"The reference has no row to show the {name}." if has_figures else "")
    result = max(results, key=lambda result: rule.shortfalls(result.metrics[rule.metric])[0])
    least, most = rule.shortfalls(result.metrics[rule.metric])
    if least > 0:
        reading = "breaks"
    elif most > 0:
        reading = "may or may not keep"
    else:
        reading = "keeps"
    text = (
        f"The {name} is expected to be {_figure(result, rule.metric)}, which {reading} its "
        f"promise of {level_text(rule.target)}."
    )
    return Sentence(text, name_of(result))


def _coverage_expectation(estimation: Estimation) -> Sentence:
    """For the result whose coverage is most surely low."""
    results = [result for result in estimation.results if "coverage" in result.metrics]
    if not results or estimation.level is None:
        return Sentence("")
    result = min(results, key=lambda result: result.metrics["coverage"].high or 0)
    level, coverage = level_text(estimation.level), _figure(result, "coverage")
    return Sentence(f"Its {level} intervals are expected to cover {coverage}.", name_of(result))


def _score_expectation(estimation: Estimation) -> Sentence:
    """Where there is no coverage to expect: for the result whose score most surely rises."""
    key = estimation.schema.main_score
    results = [
        result
        for result in estimation.results
        if key in result.metrics and "coverage" not in result.metrics
    ]
    if not results or estimation.rule:
        return Sentence("")
    result = max(results, key=lambda r: (r.metrics[key].low or 0) - r.reference_metrics[key])
    before = rounded_cell(key, Metric(result.reference_metrics[key]), [result.metrics[key]])
    text = (
        f"Its {metric_name(key)} is expected to be {_figure(result, key)}, against {before.text} "
        "in the reference."
    )
    return Sentence(text, name_of(result))


def _figure(result: EstimateResult, metric: str) -> str:
    cell = rounded_cell(metric, result.metrics[metric])
    return f"about {cell.text} ({cell.under})"


def _advice(estimation: Estimation, lead: EstimateResult) -> Sentence:
    if lead.verdict == "outside":
        advice = "Get outcomes for some such rows, and add them to the reference."
        if any(change.outside > 0.5 and not change.of_forecast for change in lead.changes):
            advice += " If a feature only counts time or names the row, leave it out of --features."
        outside = [name_of(r) for r in estimation.results if r.verdict == "outside"]
        is_for_all = len(outside) == len(estimation.results)
        return Sentence(advice, "" if is_for_all else first_few(outside, "; ", _MOST_NAMES))
    if not estimation.schema.features:
        return Sentence(
            "Name the model's inputs with --features, or a shift in them can go unseen."
        )
    return Sentence("")
