"""A monitor's report as terminal text: the answer, the alarms, then the periods."""

from collections.abc import Sequence

from howsure.monitoring.results import Regime, Timeline, Watch
from howsure.render import monitor_phrases as phrases
from howsure.render.phrases import roles_used
from howsure.render.terminal import table, wrap, wrap_flags

_RECENT = 7
_MOST_ALARMS = 6
_MOST_ROWS = 20


def monitor_text(watch: Watch) -> str:
    wholes = [each for each in watch.results if each.group is None]
    groups = phrases.worst_first([each for each in watch.results if each.group is not None])
    word = phrases.VERDICT_WORDS[watch.verdict].upper()
    answer = (phrases.headline(watch), phrases.reason(watch), phrases.advice(watch))
    sections = [
        wrap_flags(roles_used(watch.schema.roles), f"{word}  Roles: ")
        + wrap(" ".join(filter(None, answer))),
        _alarms(watch),
    ]
    leading = phrases.worst_first(wholes)[:1]
    if len(wholes) > 1:
        sections.append(_overview("Models and outputs", phrases.worst_first(wholes)))
    sections += [_periods(watch, each) for each in leading]
    if groups:
        sections.append(_overview(f"By {', '.join(watch.schema.roles.names('by'))}", groups))
    sections += [_regime(watch, regime) for regime in watch.regimes]
    told = (phrases.setting(watch), *map(phrases.sensitivity, leading))
    sections.append(wrap(" ".join(filter(None, told))))
    sections.append([line for note in watch.notes for line in wrap(note, "Note: ")])
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"


def _alarms(watch: Watch) -> list[str]:
    alarms = phrases.open_first(watch)
    if len(alarms) == (watch.alarm is not None):
        return []  # the answer has told it all
    lines = ["Alarms"]
    for alarm in alarms[:_MOST_ALARMS]:
        whose = f" ({phrases.name_of(alarm)})" if phrases.name_of(alarm) else ""
        span = phrases.alarm_span(watch, alarm)
        lines += wrap(f"{alarm.direction}{whose}: {span}. {alarm.message}", "  * ")
    return lines + _more(len(alarms), _MOST_ALARMS)


def _periods(watch: Watch, timeline: Timeline) -> list[str]:
    shown = phrases.abridged(watch, timeline.numbers, _RECENT)
    title = "By period" + (f" ({name})" if (name := phrases.name_of(timeline)) else "")
    if len(shown) < len(timeline.numbers):
        title += f", pooled before the last {_RECENT}; --json has each"
    rows = [phrases.period_header(timeline), *(phrases.period_row(timeline, s) for s in shown)]
    return [*wrap(title), *table(rows, "<>>>><")]


def _overview(title: str, timelines: Sequence[Timeline]) -> list[str]:
    rows = [phrases.overview_row(each, _RECENT) for each in timelines[:_MOST_ROWS]]
    return [
        *wrap(f"{title}, worst first; lately is the last {_RECENT} periods"),
        *table([phrases.overview_header(timelines[0]), *rows], "<>>>>><"),
        *_more(len(timelines), _MOST_ROWS),
    ]


def _regime(watch: Watch, regime: Regime) -> list[str]:
    shown = phrases.abridged(watch, regime.numbers, _RECENT)
    rows = [phrases.REGIME_HEADER, *(phrases.regime_row(regime, each) for each in shown)]
    pooled = "; the median where periods are pooled" * (len(shown) < len(regime.numbers))
    return [
        *wrap(f"Distributional leg of {regime.name!r}{pooled}"),
        *table(rows, "<>>><"),
        *wrap(phrases.regime_summary(watch, regime), "  "),
    ]


def _more(count: int, shown: int) -> list[str]:
    return [f"  and {count - shown:,} more: see --json"] if count > shown else []
