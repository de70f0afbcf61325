"""Which of an alarm's episodes it tells of, and in what words."""

import math
from typing import NamedTuple

import numpy as np

from howsure.common.text import percent, rates
from howsure.monitoring.detection.baseline import Baseline
from howsure.monitoring.detection.cusum import Episode
from howsure.monitoring.estimates.gaps import rates_of
from howsure.monitoring.rates import Scope, WatchedRate
from howsure.monitoring.sums.totals import Series

_WORTH_TELLING = 0.05
_STANDS_OUT = 1.5
_SOURCES = {Scope.MISSING: "in the reference", Scope.FAR: "expected"}


class Fault(NamedTuple):
    """One episode's rates, over the settled periods of its stretch."""

    episode: Episode
    term: WatchedRate
    direction: str
    observed: float
    stated: float
    inherited: bool
    sentence: str


def faults_told(
    episodes: list[Episode], series: Series, checks: Baseline, judged: Series
) -> list[Fault]:
    """The leading one first. An overall rate leads, since its fault shows in the parts as well."""
    sides = checks.sides
    current = [episode for episode in episodes if episode.cleared is None] or episodes
    # Of the two ends of one fault, the range that covers too little is the one that does harm.
    harmless = sides.ranged & (sides.sign > 0) & (series.terms[0].name == "coverage")
    harmless &= sides.term[sides.parent] == 0
    lead, *rest = sorted(
        current,
        key=lambda e: (~sides.overall[e.check], harmless[e.check], -round(e.strength, 6), e.check),
    )
    told = [lead]
    if sides.overall[lead.check]:
        further = (e for e in rest if not (sides.overall | sides.missing)[e.check])
        told += [e for e in further if e.strength > _STANDS_OUT * lead.strength][:1]
    if not sides.missing[lead.check]:
        told += [e for e in rest if sides.missing[e.check]][:1]
    return [_fault(e, stretch_of(e, series, judged), checks) for e in told]


def stretch_of(episode: Episode, series: Series, judged: Series) -> Series:
    """Its periods, with those of any outage within it."""
    first, last = np.searchsorted(series.numbers, judged.numbers[[episode.since, episode.stop - 1]])
    return series[first : last + 1]


def message_of(faults: list[Fault], stretch: Series) -> str:
    sentences = [fault.sentence for fault in faults]
    stretch = stretch[stretch.weight > 0]
    if all(fault.term.scope is not Scope.MISSING for fault in faults):
        missing = stretch.missing.sum() / (stretch.missing + stretch.rows).sum()
        if missing >= _WORTH_TELLING:
            sentences.append(f"That leaves out the {percent(missing)} of rows with no outcome.")
    return " ".join(sentences)


def _fault(episode: Episode, stretch: Series, checks: Baseline) -> Fault:
    check, sides = episode.check, checks.sides
    term, base = stretch.terms[sides.term[check]], stretch.base[:, sides.term[check]]
    observed, stated = (
        round(float(np.average(each[:, check], weights=base)), 12)
        for each in rates_of(stretch, sides, checks.expected)
    )
    rate, promise = rates(observed, math.inf, stated)
    source = "expected from the reference" if term.unstated else _SOURCES.get(term.scope, "stated")
    if term.scope is Scope.MISSING and checks.opening:
        source = "at the start of the log"
    sentence = f"{term.subject} {rate}, against {promise} {source}."
    if term.scope.partial:
        sentence += f" That is {percent(base.sum() / stretch.weight.sum())} of the rows."
    met = float(checks.met[check])
    inherited = not math.isnan(met) and checks.noise.mean[check] >= abs(observed - stated) / 2
    if inherited:
        sentence += f" The reference shares this fault, at {percent(met)}."
    direction = str(term.when_high if sides.sign[check] > 0 else term.when_low)
    return Fault(episode, term, direction, observed, stated, bool(inherited), sentence)
