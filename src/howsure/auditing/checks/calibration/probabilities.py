"""Do events happen as often as is stated, within each range of probability?

A column is one event (the top class, or a class) in one range of its probability p. The first event
is the leading one. An event is `chosen` if the forecaster picks it row by row, as the top class. A
stratum is one model's rows, in the whole table or in one group. A gap is an observed rate less the
stated one. `local_gaps` are a range's total of outcome − p over its own rows, and `gaps` are that
total over all the stratum's rows. A gap's `strength` is its size in margins of error. The tolerance
is the largest gap that a pass allows.

Three more tests come with the `events`. `far_off` is over 0 where a local gap is shown to exceed
the local tolerance, by default 10 points. `too_certain` is over 0 where a p within 5% of 0 or 1 is
shown to miss over twice as often as it says. Both hold the missing rows, for each row scored, that
the fail `survives`. `slope_sign` is −1 where Spiegelhalter's test shows p to be too extreme, +1
where too moderate, and otherwise 0.
"""

import numpy as np

from howsure.auditing.checks.base import Check, CheckResult, CheckResults
from howsure.auditing.checks.calibration.overall import calibration_result
from howsure.auditing.estimates.events import RANGE_COUNT, WHOLE_RANGE, EventCalibration
from howsure.auditing.estimates.shared import Estimates
from howsure.auditing.findings.faults import (
    CertainMisses,
    Fault,
    ObservedRate,
    PartUndecided,
    RateOff,
)
from howsure.auditing.pictures import Pictures
from howsure.auditing.results import Checked
from howsure.forecasts.base import Ability, EventName
from howsure.maths.types import Ints
from howsure.stats.rates import FAVOURED_SIDE
from howsure.stats.sums import ratio
from howsure.stats.verdict import LEAST_GROWTH, LOCAL_TOLERANCE

_BOLD = 0.75  # a mean probability for the favoured side, from which a bias is overconfidence too


class Probabilities(Check[None, None]):
    needs = Ability.PROBABILITIES

    def test(self, sums: None, prepared: None, estimates: Estimates) -> CheckResults:
        """Each stratum's faults and doubts. It fails on a large gap, `far_off` or `too_certain`.

        It `tracks_outcome` if p correlates with the outcome, so that a repair could help.
        """
        events = estimates.events
        in_few_rows = np.maximum(events.far_off, events.too_certain).max(axis=1)
        fail_survives = np.maximum(events.gaps.fail_survives(events.stated), in_few_rows)

        def event_of(column: int) -> EventName | None:
            return events.names[events.event_of_column[column]] if len(events.names) > 1 else None

        for stratum in estimates.strata:
            faults = _faults(events, stratum) if events.miscalibrated[stratum] else []
            survives = float(fail_survives[stratum])
            yield stratum, calibration_result(estimates, stratum, faults, survives, event_of)
            if faults and events.has_enough_units[stratum]:
                yield stratum, _suspect_ranges(events, stratum)
            yield (
                stratum,
                CheckResult(
                    checked=(Checked.RANGES, Checked.NEAR_CERTAIN),
                    tracks_outcome=bool(faults) and events.correlation(stratum) > 0,
                    pictures=None if estimates.view.grouped else self._pictures(events, stratum),
                ),
            )

    def _pictures(self, events: EventCalibration, stratum: int) -> Pictures | None:
        """The leading event's stated and observed rates by block of time, to plot; else None."""
        if (stated := events.sums.leading.stated_by_block) is None:
            return None
        name = events.names[0]
        excess = events.sums.by_event[name].excess.value[stratum].sum(axis=1)
        timeline = events.timeline(str(name), self.plan, stratum, stated[stratum], excess)
        return Pictures(timeline=timeline)


def _suspect_ranges(events: EventCalibration, stratum: int) -> CheckResult:
    """Withhold a pass while a significant range is estimated to be far off in its own rows.

    That is by over the local tolerance, or, by default, with an outcome at over twice its stated
    rate. `needed` is the least tolerance at which each range would not be. `growth` is the factor
    by which the rows must grow for the worst range's margin to fit, with 30% to spare, between its
    gap and its limit.
    """
    local, criteria = events.local_gaps, events.criteria
    gap = np.where(events.gaps.significant[stratum], local.value[stratum], 0)
    size, stated = (
        np.abs(gap),
        np.where(gap > 0, events.stated[stratum], 1 - events.stated[stratum]),
    )
    by_ratio = criteria.needed_for(
        1 + ratio(size, np.maximum(stated, 1e-9)), criteria.tail_passes_under
    )
    needed = np.maximum(np.where(size > LOCAL_TOLERANCE, size, 0), by_ratio)
    column, doubts = int(np.argmax(np.round(needed, 9))), []
    if needed[column] > criteria.tolerance:
        limit = min(criteria.local_tolerance, (criteria.tail_passes_under - 1) * stated[column])
        margin = local.margin(events.gaps.tail)[stratum, column]
        growth = max(float(1.3 * margin / (size[column] - limit)) ** 2, LEAST_GROWTH)
        doubts.append(PartUndecided(growth=growth, leans=True))
    return CheckResult(doubts=doubts, passes_at=float(needed[column]))


def _faults(events: EventCalibration, stratum: int) -> list[Fault]:
    """A stratum's faults: the cause of its significant gaps, then misses of near-certainties.

    `certain_misses` counts the rows in which a stated 0 or 1 was wrong. They are reported only if
    no range is `too_certain`, and rounding does not explain them.
    """
    significant = np.flatnonzero(events.gaps.significant[stratum] | (events.far_off[stratum] > 0))
    if not len(significant) and events.slope_sign[stratum]:
        significant = _clearest_along_slope(events, stratum)
    faults = _confidence_or_bias(events, stratum, significant) if len(significant) else []
    if len(too_certain := np.flatnonzero(events.too_certain[stratum])):
        faults.append(_clearest(events, stratum, too_certain, "certain-and-wrong"))
    elif events.has_certain_misses[stratum]:
        faults.append(CertainMisses(rows=int(events.sums.leading.certain_misses[stratum])))
    return faults


def _clearest_along_slope(events: EventCalibration, stratum: int) -> Ints:
    """The leading event's range to report, where only Spiegelhalter's test is significant.

    It is the one with the strongest gap in the direction that the test implies: outcomes nearer to
    a half than p if p is too extreme, and further if it is too moderate.
    """
    gaps = events.gaps
    columns = np.flatnonzero(gaps.checked[stratum, :RANGE_COUNT])
    expected_sign = np.sign(events.stated[stratum, columns] - 0.5) * events.slope_sign[stratum]
    signed_strength = gaps.strength[stratum, columns] * np.sign(gaps.value[stratum, columns])
    return columns[[np.argmax(np.round(signed_strength * expected_sign, 6))]]


def _confidence_or_bias(events: EventCalibration, stratum: int, columns: Ints) -> list[Fault]:
    """Name the cause of these significant gaps: too much confidence or too little, a bias, or both.

    A gap points to a bias if its event is off the same way over all its probabilities. It points
    to overconfidence if the side that the forecast favours happens too seldom. The top class is
    chosen by the forecaster, so it is always the favoured side and never biased.
    """
    gaps = events.gaps.least
    wholes = columns // RANGE_COUNT * RANGE_COUNT + WHOLE_RANGE
    sign, overall = np.sign(gaps.value[stratum, columns]), gaps.value[stratum, wholes]
    chosen = np.array([name.chosen for name in events.names])[events.event_of_column[columns]]
    biased = ~chosen & (sign * overall > 0) & (np.abs(overall) > 2 * gaps.error[stratum, wholes])
    faults = []
    if confidence := _confidence_sign(events, stratum, bias_competes=bool(biased.any())):
        code = "underconfident" if confidence > 0 else "overconfident"
        side = np.where(chosen, 1, np.sign(events.stated[stratum, columns] - 0.5))
        showing_it = columns[(sign * side == confidence) & (events.event_of_column[columns] == 0)]
        if len(showing_it):
            faults.append(_clearest(events, stratum, showing_it, code))
        else:
            faults.append(RateOff(code=code, rate=_favoured_side(events, stratum)))
        # Beside that, a bias is reported only if it is significant itself.
        biased &= np.abs(overall) > events.gaps.margin[stratum, wholes]
    elif not biased.any():
        worst = int(np.argmax(events.gaps.strength[stratum, columns]))
        favoured = chosen[worst] or events.stated[stratum, columns[worst]] >= 0.5
        code = "overconfident" if (sign[worst] < 0) == favoured else "underconfident"
        faults.append(_clearest(events, stratum, columns[[worst]], code))
    if biased.any():
        faults.append(_clearest(events, stratum, wholes[biased], "biased"))
    return faults


def _confidence_sign(events: EventCalibration, stratum: int, bias_competes: bool) -> int:
    """−1 if its favoured side happens clearly less often than it says, +1 if more, else 0.

    Clearly is by two standard errors, or by three where a bias could explain the gaps too. A row's
    `side` is +1 where p is above an even chance, and −1 below. `toward_side` is the mean of
    (outcome − p) × side, and `favoured_prob` is the probability given to the favoured side.
    """
    gap, leading = events.toward_side.value[stratum, 0], events.sums.leading
    threshold = (3 if bias_competes else 2) * events.toward_side.error[stratum, 0]
    too_bold = gap < -threshold and events.leading_mean(leading.favoured_prob, stratum) >= _BOLD
    if not (events.names[0].chosen or too_bold):
        # Where forecasts lie mostly on one side, a bias alone makes such a gap: take that part out.
        bias = events.gaps.least.value[stratum, WHOLE_RANGE]
        beyond_bias = gap - bias * events.leading_mean(leading.side, stratum)
        gap = beyond_bias if beyond_bias * gap > 0 else 0.0
    return int(np.sign(gap)) if abs(gap) > threshold else 0


def _clearest(events: EventCalibration, stratum: int, columns: Ints, code: str) -> Fault:
    """The fault named `code`, shown by the column whose local gap is the most standard errors.

    Underconfidence is renamed overconfidence where that range overstates a rare outcome.
    """
    local = events.local_gaps
    z = ratio(np.abs(local.value[stratum, columns]), local.error[stratum, columns])
    column = int(columns[np.argmax(np.round(z, 6))])
    rate = ObservedRate(
        events.names[events.event_of_column[column]],
        float(events.stated_as_recorded[stratum, column]),
        float(events.observed[stratum, column]),
        local.margin_at(stratum, column),
    )
    if code == "underconfident" and _overstates_rare_outcome(events, stratum, column):
        code = "overconfident"
    span = events.probability_range(stratum, column)
    return RateOff(code=code, rate=rate, probabilities=None if span == (0, 1) else span)


def _overstates_rare_outcome(events: EventCalibration, stratum: int, column: int) -> bool:
    """Whether this range gives an outcome over twice its mean probability, and more than is seen.

    For an event of 3%, a forecast of 34% is a confident one, although it is under a half.
    """
    if events.names[events.event_of_column[column]].chosen:
        return False
    stated, observed = events.stated[stratum, column], events.observed[stratum, column]
    mean_prob = events.stated[stratum, column // RANGE_COUNT * RANGE_COUNT + WHOLE_RANGE]
    if observed < stated:
        return bool(stated > 2 * mean_prob)
    return bool(1 - stated > 2 * (1 - mean_prob))


def _favoured_side(events: EventCalibration, stratum: int) -> ObservedRate:
    """The stated and observed rates at which the side that the forecast favours happens."""
    stated, gap = (
        events.leading_mean(events.sums.leading.favoured_prob, stratum),
        events.toward_side,
    )
    observed = stated + float(gap.value[stratum, 0])
    return ObservedRate(FAVOURED_SIDE, stated, observed, gap.margin_at(stratum, 0))
