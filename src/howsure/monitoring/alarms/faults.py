"""Which of an alarm's episodes it reports, and their rates.

A *check* is a one-sided CUSUM test of one rate, and its `sign` is +1 if a high rate is the fault.
An `overall` check is of a main rate in all the rows, a `missing` one of the share of rows with no
outcome, and a `partial` one of some rows only, such as a *range* of low or high forecasts. An
*episode* is one check's time in alarm, and an *alarm* is episodes that overlap. An episode's fault
most likely ran from `since` to just before `stop`, which count only the periods `tested`. A
*series* has the totals of one model, output and group in each period. A rate's `base` is its
denominator: the weight of the rows that it is about. A `Baseline` is the design of a series' checks
from the *reference*, an earlier table from a time when all was well.
"""

import math
from typing import NamedTuple

import numpy as np

from howsure.monitoring.detection.baseline import Baseline
from howsure.monitoring.detection.cusum import Episode
from howsure.monitoring.estimates.gaps import observed_and_stated
from howsure.monitoring.rates import Direction, RateKind, Scope, WatchedRate
from howsure.monitoring.sums.series import PeriodSeries
from howsure.monitoring.wording import rates as wording

_MISSING_WORTH_MENTION = 0.05  # a smaller share of rows with no outcome would only add noise
_CLEARLY_STRONGER = 1.5  # times the overall z-score: any less may be the same fault again


class RateFault(NamedTuple):
    """One episode's rates, over the periods that it most likely lasted: its `stretch`."""

    episode: Episode
    stretch: PeriodSeries
    rate: WatchedRate
    direction: Direction
    observed: float
    stated: float
    row_share: float  # the share of the rows that the rate is about
    last_period: int  # with any of those rows
    inherited_rate: float | None  # the reference's rate, if it shares the fault


def reported_faults(
    alarm: list[Episode], series: PeriodSeries, tested: PeriodSeries, baseline: Baseline
) -> list[RateFault]:
    """The few faults that an alarm's message names, so that one fault is not told many times.

    They are the leading episode; another whose z-score is clearly larger, if any; and then any
    missing outcomes. Open episodes go before cleared ones. An overall rate leads, since its fault
    shows in the others as well.
    """
    checks = baseline.checks
    # Coverage may be too low in one range and too high in another. The first does the harm.
    of_leading_rate = checks.rate[checks.parent] == 0
    leads_with_coverage = series.rates[0].kind is RateKind.COVERAGE
    over_covers = checks.ranged & (checks.sign > 0) & of_leading_rate & leads_with_coverage

    def priority(episode: Episode) -> tuple[bool, bool, float, int]:
        check = episode.check
        return not checks.overall[check], over_covers[check], -round(episode.z_score, 6), check

    still_open = [episode for episode in alarm if episode.cleared is None]
    leading, *others = sorted(still_open or alarm, key=priority)
    reported = [leading]
    if checks.overall[leading.check]:
        is_minor = ~(checks.overall | checks.missing)
        stronger = [
            episode
            for episode in others
            if is_minor[episode.check] and episode.z_score > _CLEARLY_STRONGER * leading.z_score
        ]
        reported += stronger[:1]
    if not checks.missing[leading.check]:
        reported += [episode for episode in others if checks.missing[episode.check]][:1]
    return [_fault(episode, _stretch(episode, series, tested), baseline) for episode in reported]


def _stretch(episode: Episode, series: PeriodSeries, tested: PeriodSeries) -> PeriodSeries:
    """The series over the fault's likeliest periods, with any untested ones among them."""
    first, last = np.searchsorted(series.periods, tested.periods[[episode.since, episode.stop - 1]])
    return series[first : last + 1]


def _fault(episode: Episode, stretch: PeriodSeries, baseline: Baseline) -> RateFault:
    """An episode's observed and stated rates, averaged over its periods, for its message.

    The reference shares a fault if it is clearly off the same way, and its mean gap between the two
    rates (`noise.mean`) is at least half as large.
    """
    check, checks = episode.check, baseline.checks
    rate, base = stretch.rates[checks.rate[check]], stretch.base[:, checks.rate[check]]
    observed, stated = (
        round(float(np.average(by_period[:, check], weights=base)), 12)
        for by_period in observed_and_stated(stretch, checks, baseline.expected)
    )
    direction = rate.when_high if checks.sign[check] > 0 else rate.when_low
    assert direction is not None
    reference_rate = float(baseline.faulty_reference_rate[check])
    as_large = baseline.noise.mean[check] >= abs(observed - stated) / 2
    return RateFault(
        episode,
        stretch,
        rate,
        direction,
        observed,
        stated,
        row_share=base.sum() / stretch.weight.sum() if rate.scope.partial else 1.0,
        last_period=int(stretch.periods[base > 0][-1]),
        inherited_rate=reference_rate if as_large and not math.isnan(reference_rate) else None,
    )


def alarm_message(faults: list[RateFault], baseline: Baseline) -> str:
    """An alarm's text: each fault's rates, then the share of rows with no outcome if it matters.

    With `initial_missing`, the usual share of missing outcomes is from the start of the watched
    table, and not from the reference.
    """
    sentences = []
    from_log_start = baseline.initial_missing is not None
    for fault in faults:
        rate = fault.rate
        sentences.append(wording.against_stated(rate, fault.observed, fault.stated, from_log_start))
        if rate.scope.partial:
            sentences.append(wording.share_of_rows(fault.row_share))
        if fault.inherited_rate is not None:
            sentences.append(wording.shared_by_reference(fault.inherited_rate))
    if all(fault.rate.scope is not Scope.MISSING for fault in faults):
        stretch = faults[0].stretch[faults[0].stretch.has_outcomes]
        missing_share = stretch.missing.sum() / (stretch.missing + stretch.rows).sum()
        if missing_share >= _MISSING_WORTH_MENTION:
            sentences.append(wording.leaves_out(missing_share))
    return " ".join(sentences)
