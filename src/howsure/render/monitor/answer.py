"""A monitor's answer: whether an alarm is open, why, and what to do; and its list of alarms."""

from dataclasses import replace
from datetime import datetime

from howsure.common.text import capital, counted
from howsure.monitoring.rates import Direction, RateKind, Scope
from howsure.monitoring.results import Alarm, Regime, Watch
from howsure.render.audit.findings import merge_repeats
from howsure.render.blocks import (
    Answer,
    BulletList,
    EntryLimit,
    Paragraph,
    Sentence,
    page_paragraph,
    sentences,
)
from howsure.render.monitor.periods import series_name, when
from howsure.render.monitor.waiting import latest_estimates
from howsure.render.names import first_few, joined

_ESTIMATES = EntryLimit(text=2, page=2, rest="see the table of estimates")
_MOST_REMEDIES = 2  # more would crowd the table of models off the screen
_VERDICT_WORDS = {"pass": "No alarm", "fail": "Alarm", "unsure": "Unsure"}
_SCOPE_WORDS = {Scope.RANGE: " in part of the range", Scope.CONFIDENT: " where it is surest"}
_LOOK_FOR_A_CHANGE = "Look for what changed then, in the inputs or the outcomes."
_ADVICE_BY_SCOPE = {
    Scope.MISSING: "Find out why the outcomes do not arrive: if they are the misses, every rate "
    "here is flattered. If they are only late, lengthen --delay.",
    Scope.FAR: "Look at the rows with the largest errors: they may be faults in the data, or cases "
    "that the model has not met.",
    Scope.SHIFT: "Check the data that feeds the model. If the change is real, watch calibration "
    "until the outcomes are in, and then take a newer reference.",
    Scope.RANGE: f"{_LOOK_FOR_A_CHANGE} Refit the model on recent rows: one shift or width for all "
    "will not mend a part of the range.",
}
_MENDED_BY_ADAPTING = (
    RateKind.COVERAGE,
    RateKind.ABOVE,
    RateKind.BELOW,
    RateKind.FAR_ABOVE,
    RateKind.FAR_BELOW,
)


def monitor_answer(watch: Watch) -> Answer:
    steps = [
        Paragraph([_reason(watch)], topic="Why"),
        replace(latest_estimates(watch, _ESTIMATES), page_only=True),
        Paragraph(_advice(watch), topic="What to do"),
        page_paragraph("Regime", *(regime_summary(watch, regime) for regime in watch.regimes)),
    ]
    headline = " ".join(filter(None, (_headline(watch), _age_of_judgement(watch))))
    return Answer(watch.verdict, _VERDICT_WORDS[watch.verdict], headline, steps)


def _headline(watch: Watch) -> str:
    if (alarm := watch.alarm) is not None:
        return _alarm_headline(watch, alarm)
    if not watch.results:
        return "No outcome column was found, so calibration is not judged."
    if watch.verdict == "unsure":
        return "No alarm is open, but there is not enough evidence to say that all is well."
    if watch.alarms:
        return f"No alarm is open. {counted(len(watch.alarms), 'earlier alarm')} ended."
    return "No alarm has been raised."


def _age_of_judgement(watch: Watch) -> str:
    """How long ago the last judged period was, unless it is the present one."""
    last_judged, periods = watch.last_judged, watch.periods_since_judged
    if last_judged is None or not periods:
        return ""
    if isinstance(last_judged, datetime) and isinstance(watch.as_of, datetime):
        age = watch.as_of - last_judged
        if age.days:
            ago = counted(age.days, "day")
        elif hours := age.seconds // 3600:
            ago = counted(hours, "hour")
        else:
            ago = counted(periods, "period")
    else:
        ago = counted(periods, "period")
    return f"The last period judged on its outcomes was {ago} ago, {when(watch, last_judged)}."


def _alarm_name(alarm: Alarm) -> str:
    """Whose it is; and for a shift, what moved."""
    if alarm.direction == Direction.INPUTS_SHIFTED.value:
        return f"the feature {alarm.term!r}"
    moved = f"the stated {alarm.term}" if alarm.scope is Scope.SHIFT else None
    return joined(series_name(alarm), moved)


def _alarm_headline(watch: Watch, alarm: Alarm) -> str:
    fault = capital(alarm.direction) + _SCOPE_WORDS.get(alarm.scope, "")
    series = f" ({name})" if (name := series_name(alarm)) else ""
    headline = f"{fault} since {when(watch, alarm.since)}{series}."
    also_open = [other for other in watch.alarms if other.end is None and other is not alarm]
    if also_open:
        names = first_few([_alarm_name(other) for other in also_open], "; ", most=3)
        headline += f" Also in alarm: {names}."
    return headline


def _reason(watch: Watch) -> Sentence:
    """What explains the verdict, if the headline leaves that open."""
    if (alarm := watch.alarm) is not None:
        return Sentence(f"{alarm.message} The alarm was raised at {when(watch, alarm.start)}.")
    if watch.verdict == "unsure":
        for timeline in watch.results:
            if timeline.verdict == "unsure" and timeline.counts:
                return Sentence(timeline.reason, series_name(timeline))
    return Sentence("")


def _advice(watch: Watch) -> list[Sentence]:
    """For each model in alarm, that of its first alarm. A lone model's needs no name."""
    if (leading := watch.alarm) is None:
        return sentences("" if watch.results else "If the log has one, name it with --outcome.")
    if len({timeline.model for timeline in watch.results}) <= 1:
        return sentences(_remedy(watch, leading))
    by_model = {leading.model: leading}
    for alarm in sorted(watch.alarms, key=lambda alarm: alarm.rank):
        if alarm.end is None:
            by_model.setdefault(alarm.model, alarm)
    advice = (Sentence(_remedy(watch, alarm), model or "") for model, alarm in by_model.items())
    return merge_repeats(advice)[:_MOST_REMEDIES]


def _remedy(watch: Watch, alarm: Alarm) -> str:
    if alarm.inherited:
        return (
            "The fault is older than the log. Audit the reference, and repair or refit the model."
        )
    if alarm.scope in _ADVICE_BY_SCOPE:
        advice = _ADVICE_BY_SCOPE[alarm.scope]
        reference_lacks_no_outcome = alarm.scope is Scope.MISSING and alarm.stated == 0
        if reference_lacks_no_outcome:
            advice += " If such rows were taken out of the reference, put them back."
        return advice
    advice = f"{_LOOK_FOR_A_CHANGE} Refit on recent rows"
    if alarm.rate.kind in _MENDED_BY_ADAPTING and watch.schema.repairable:
        advice += ", or let the intervals follow with `apply --adapt`"
    return f"{advice}."


def alarms_list(watch: Watch, limit: EntryLimit) -> BulletList:
    """Open ones first, the whole log's before a group's, and otherwise the latest first."""
    latest_first = watch.alarms[::-1]
    alarms = sorted(latest_first, key=lambda alarm: (alarm.end is not None, alarm.rank))
    in_the_answer = 0 if watch.alarm is None else 1
    entries = [_alarm_entry(watch, alarm) for alarm in alarms]
    return BulletList("Alarms", entries, limit=limit, page_only=len(alarms) == in_the_answer)


def _alarm_entry(watch: Watch, alarm: Alarm) -> Paragraph:
    end = "still open" if alarm.end is None else f"ended {when(watch, alarm.end)}"
    span = f"began about {when(watch, alarm.since)}, raised {when(watch, alarm.start)}, {end}"
    sentence = Sentence(f"{span}. {alarm.message}", series_name(alarm))
    return Paragraph([sentence], alarm.direction, mark="fail" if alarm.end is None else None)


def regime_summary(watch: Watch, regime: Regime) -> str:
    if not regime.tested.any():
        return (
            f"{regime.name!r} was not tested against the reference: one of them has too few points."
        )
    departed = [index for index, departure in enumerate(regime.departures) if departure is not None]
    if departed:
        latest = departed[-1]
        return (
            f"The reference cannot vouch for {len(departed):,} of "
            f"{counted(len(regime.numbers), 'period')}. In the latest, "
            f"{when(watch, watch.periods.start(regime.numbers[latest]))}, "
            f"{regime.departures[latest]}"
        )
    summary = f"No period of {regime.name!r} is shown to lie beyond the reference's usual swings"
    if untested := int((~regime.tested).sum()):
        summary += f", but {untested:,} had too few points and went untested"
    return f"{summary}. A shift can look familiar and still ruin calibration."


def periods_sentence(watch: Watch) -> str:
    return f"Periods of {watch.periods.description}, as of {when(watch, watch.as_of)}."
