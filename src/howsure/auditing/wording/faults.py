"""Each fault as a message and a remedy.

A *fault* is something wrong with a forecast, and `describe` has a function for each sort. A *claim*
is a stated quantile or `central` interval. A rate's *subject* is what it counts: outcomes that meet
a claim, or an event. The *favoured side* is the outcome that a row's probability makes the
likelier. A *repair* is the recalibration that `howsure fit` makes. A *track* is one forecaster's
columns for one output. *Replicates*, or runs, are repeats of one model with other seeds. *Skill* is
the share by which a score beats that of a baseline or a constant forecast. A *reading* measures
how far runs disagree: their variance, and its share of their squared error.
"""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

from howsure.auditing.findings import faults
from howsure.auditing.findings.faults import Fault, ObservedRate
from howsure.auditing.findings.labels import AxisLabel, claim_name
from howsure.auditing.findings.readings import ErrorSize, SampleSize, WhatIsShown
from howsure.auditing.plan import Plan
from howsure.auditing.wording.rates import (
    CHECK_THE_SIGN,
    as_worded,
    how_often,
    is_of_the_other_tail,
    observed_and_stated,
    probability_range,
)
from howsure.auditing.wording.readings import departure_text
from howsure.common.text import (
    capital,
    counted,
    few_digits,
    key_names,
    listed,
    moment_at,
    moment_text,
    percent,
    points,
    quoted,
)
from howsure.data.left_out import DEPENDS_ON_FORECAST, missing_at_random_remedy, missing_rows_text
from howsure.forecasts.base import Ability, Claim
from howsure.stats.rates import FAVOURED_SIDE

NO_REPAIR = "Do not repair it on these rows: those left out could explain this."

_UNTIL_REPAIRED = {
    "overconfident": "Until it is repaired, take it as less sure than it says.",
    "underconfident": "It knows more than it says, and a repair will sharpen it.",
    "biased": "Until it is repaired, allow for the bias.",
    "certain-and-wrong": "Do not act on its near-certainties as they stand.",
}
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


class MessageContext(NamedTuple):
    """What a message may depend on beside its fault. `empty_columns` are those of skipped rows."""

    plan: Plan
    sample: SampleSize
    time_spanned: float | None
    shown: WhatIsShown
    in_a_group: bool
    error_size: ErrorSize | None
    miscalibration_may_hide_skill: bool
    empty_columns: Sequence[str]


class Description(NamedTuple):
    """It is `repairable` if `fit` can mend it."""

    message: str
    remedy: str
    repairable: bool = False


@singledispatch
def describe(fault: Fault, context: MessageContext) -> Description:
    raise NotImplementedError(f"{type(fault).__name__} has no wording")


def _miscalibration(fault: Fault, message: str) -> Description:
    return Description(message, _UNTIL_REPAIRED[fault.code], repairable=True)


# Calibration over all the rows.


@describe.register
def _rate_off(fault: faults.RateOff, context: MessageContext) -> Description:
    """Say that an observed rate is not the stated one, overall or in a range of probabilities."""
    rate = fault.rate
    if isinstance(rate.subject, Claim):
        message = f"{capital(how_often(rate))}.{_size(fault, context, fault.direction)}"
        return Description(message, _remedy_of_claim(fault, rate), repairable=True)
    observed, stated = observed_and_stated(rate)
    if rate.subject == FAVOURED_SIDE:
        message = f"It gives its favoured side {stated} on average, and is right {observed}."
    elif fault.probabilities is None:
        message = f"It puts {rate.subject} at {stated} on average, and that happens {observed}."
    else:
        message = (
            f"When it puts {rate.subject} at {probability_range(*fault.probabilities)} "
            f"({stated} on average), that happens {observed}."
        )
    return _miscalibration(fault, message)


def _remedy_of_claim(fault: Fault, rate: ObservedRate) -> str:
    """The usual remedy, unless a quantile is so far off that its sign or level may be mistaken."""
    assert isinstance(rate.subject, Claim)
    is_mistaken = is_of_the_other_tail(rate.subject, rate.observed)
    return CHECK_THE_SIGN if is_mistaken else _UNTIL_REPAIRED[fault.code]


def _size(fault: Fault, context: MessageContext, direction: int = 0) -> str:
    """A sentence on the fault's size in the outcome's terms; empty unless it agrees with the fault.

    `times_spread` is the root mean square of the errors over that of the stated spread, and `mean`
    is that of outcome − centre. `direction` is +1 for a bias in which outcomes run higher.
    """
    if (error := context.error_size) is None:
        return ""
    too_large = fault.code == "overconfident" and error.times_spread > 1.1
    too_small = fault.code == "underconfident" and 0 < error.times_spread < 0.9
    if too_large or too_small:
        return f" Errors are {few_digits(error.times_spread, 2)} times the stated spread."
    if direction and (error.mean > 0) == (direction > 0):
        side = "low" if direction > 0 else "high"
        return f" Its mean is {few_digits(abs(error.mean), 3)} too {side} on average."
    return ""


@describe.register
def _tail_breached(fault: faults.TailBreached, context: MessageContext) -> Description:
    assert isinstance(fault.rate.subject, Claim)
    name, times = claim_name(fault.rate.subject), few_digits(fault.times_stated, 2)
    message = f"Its {name} is breached {times} times as often as stated."
    return Description(message, _remedy_of_claim(fault, fault.rate), repairable=True)


@describe.register
def _tail_too_wide(fault: faults.TailTooWide, context: MessageContext) -> Description:
    return Description(
        f"{capital(how_often(fault.rate))}.{_size(fault, context)}",
        "Check that it is in the outcome's units. If it is, a repair will bring it in.",
        repairable=True,
    )


@describe.register
def _thin_tails(fault: faults.ThinTails, context: MessageContext) -> Description:
    return Description(
        f"It is too wide in the middle and too thin in the tails: {how_often(fault.inner)}, but "
        f"{how_often(fault.outer)}.{_size(fault, context)}",
        "Take extremes as likelier than it says. It needs heavier tails, not another width.",
        repairable=True,
    )


@describe.register
def _certain_misses(fault: faults.CertainMisses, context: MessageContext) -> Description:
    message = f"It said 0 or 100% and was wrong, in {counted(fault.rows, 'row')}."
    return _miscalibration(fault, message)


@describe.register
def _zero_spread(fault: faults.ZeroSpreadMissed, context: MessageContext) -> Description:
    return _miscalibration(fault, "It stated a spread of 0, and was wrong.")


@describe.register
def _far_misses(fault: faults.TooManyFarMisses, context: MessageContext) -> Description:
    """Say how many outcomes lie far outside. A repair is advised only if they fail the forecast."""
    rows = f"{counted(fault.rows, 'row')} ({percent(fault.share)})"
    message = f"In {rows}, the outcome lies {fault.how_far}."
    if fault.fails:
        return _miscalibration(fault, message)
    return Description(
        message, "It states how often it misses, and not how far. Allow for such losses."
    )


@describe.register
def _shortfall(fault: faults.ShortfallTooSmall, context: MessageContext) -> Description:
    """Say by what factor the losses beyond the quantile exceed the stated expected shortfall."""
    value, low, high = (few_digits(figure, 2) for figure in vars(fault.ratio).values())
    return Description(
        f"The total loss beyond its quantile is {value} times ({low} to {high}) what its expected "
        "shortfall implies: breaches are deeper or more frequent.",
        "Take losses in the tail as larger than it says.",
    )


@describe.register
def _reversed_probabilities(
    fault: faults.ReversedProbabilities, context: MessageContext
) -> Description:
    """Say that higher probabilities go with fewer events, and which mix-up of labels to check."""
    schema = context.plan.schema
    if schema.can(Ability.CLASSES):
        remedy = "Check that each column is named for the class that it is about."
    elif context.in_a_group or len(schema.tracks) * len(context.plan.models) > 1:
        # --positive would turn round the other groups and models too.
        remedy = "Check whether these rows hold the probability of the other outcome."
    elif schema.roles.positive is not None:
        remedy = "If it is the probability of the other label, give that one as --positive."
    else:
        remedy = (
            "If it is the probability that the outcome is 0 (false, no), say so with --positive 0."
        )
    return Description(
        f"It looks reversed: the higher it puts {fault.subject}, the less often that happens. "
        f"Turned round, its skill would be {fault.skill_if_turned:z.2f}.",
        remedy,
    )


@describe.register
def _reversed_numbers(fault: faults.ReversedNumbers, context: MessageContext) -> Description:
    return Description(
        "Its forecasts run the wrong way: the higher it predicts, the lower the outcome (the "
        f"correlation is {fault.correlation:.2f}).",
        "Check the sign of the forecast, and that the columns belong together.",
        repairable=context.plan.schema.can(Ability.CENTER),
    )


# Calibration in a part of the rows.


@describe.register
def _changed(fault: faults.ChangedOverTime, context: MessageContext) -> Description:
    """Say that a rate is off before or after a change point. `start` begins the later period."""
    start = moment_text(moment_at(fault.start, context.plan.calendar))
    share = _share_of_rows(fault.share, context)
    if fault.latest:
        stretch, others = f"last {share} (from {start})", "Before that"
    else:
        stretch, others = f"first {share} (before {start})", "Since then"
    return Description(
        f"In the {stretch}, {_contrast(fault.rate, others, fault.rate_elsewhere)}",
        "Its average no longer describes it. Follow it with `howsure monitor`, and audit or "
        f"repair the two stretches apart, with --where.{_adapting(fault.rate)}",
    )


@describe.register
def _misses_cluster(fault: faults.MissesCluster, context: MessageContext) -> Description:
    """Say that a rate is off in the rows that follow recent misses."""
    return Description(
        f"Its misses come in runs. After recent misses ({_share_of_rows(fault.share, context)}), "
        f"{_contrast(fault.rate, 'At other times', fault.rate_elsewhere)}",
        "After a run of misses, take it as less sure than it says, and follow it with `howsure "
        f"monitor`.{_adapting(fault.rate)} If outcomes overlap, say how long they take with "
        "--delay.",
    )


def _share_of_rows(share: float, context: MessageContext) -> str:
    return f"{percent(share)} of its {'weight' if context.plan.schema.roles.weight else 'rows'}"


def _contrast(rate: ObservedRate, others: str, rate_elsewhere: float) -> str:
    """The end of a sentence on the rate in some rows; for a claim, also on that in the `others`.

    An event is `chosen` if the forecaster picks it row by row, as it does its top class.
    """
    subject = rate.subject
    if isinstance(subject, Claim):
        return f"{how_often(rate)}. {others}, it is {percent(as_worded(subject, rate_elsewhere))}."
    if subject == FAVOURED_SIDE:
        clause = "the side that it favours happens"
    else:
        clause = f"{subject} {'is right' if subject.chosen else 'happens'}"
    observed, stated = observed_and_stated(rate)
    return f"{clause} {observed}, against {stated} stated."


def _adapting(rate: ObservedRate) -> str:
    if not isinstance(rate.subject, Claim):
        return ""
    return " With `howsure apply --adapt`, a repair's intervals follow the misses."


@describe.register
def _wrong_in_range(fault: faults.WrongInRange, context: MessageContext) -> Description:
    """Say that a claim is off where the forecast's centre or spread (the `axis`) is in a range."""
    schema, low, high = context.plan.schema, fault.low, fault.high
    span = f"{low} to {high}" if low and high else f"over {low}" if low else f"under {high}"
    return Description(
        f"Where {AxisLabel.of(fault.axis, schema).clause.format(span)}, {how_often(fault.rate)}.",
        "Do not rely on it in that range, whatever its average. Let the model's centre and width "
        "follow the outcome there. If a repair leaves it, give --by a column for the ranges.",
        repairable=schema.can(Ability.SPREAD),
    )


@describe.register
def _wrong_in_slice(fault: faults.WrongInSlice, context: MessageContext) -> Description:
    """Say that a rate is off in a slice: the rows whose features meet the condition `where`."""
    message = f"Where {fault.where} ({counted(fault.rows, 'row')}), {_rate_clause(fault.rate)}."
    if fault.other_slices:
        message += f" It is also off in {counted(fault.other_slices, 'other slice')}."
    remedy = (
        "Do not rely on it for such rows, whatever its average. Look at them with --where, and let "
        "the model, or a repair with --features, allow for what sets them apart."
    )
    return Description(message, remedy, repairable=True)


@describe.register
def _wrong_by_calendar(fault: faults.WrongByCalendar, context: MessageContext) -> Description:
    """Say that a rate is off in certain hours, days of the week ("dow") or months."""
    first, last = fault.values[0], fault.values[-1]
    if fault.cycle == "hour":
        when = f"From {first:02}:00 to {last:02}:59"
    else:
        names = _WEEKDAYS if fault.cycle == "dow" else _MONTHS
        when = f"From {names[first]} to {names[last]}"
        if len(fault.values) < 3:
            listed_names = listed([names[value] for value in fault.values])
            when = f"{'On' if fault.cycle == 'dow' else 'In'} {listed_names}"
    return Description(
        f"{when} ({counted(fault.rows, 'row')}), {_rate_clause(fault.rate)}.",
        "Do not rely on it at those times, whatever its average. Give the model the calendar, or "
        "repair those times apart, with a column for them and --by.",
    )


def _rate_clause(rate: ObservedRate) -> str:
    if isinstance(rate.subject, Claim):
        return how_often(rate)
    observed, stated = observed_and_stated(rate)
    return f"it puts {rate.subject} at {stated} on average, and that happens {observed}"


# Beyond calibration.


@describe.register
def _worse_than_baseline(fault: faults.WorseThanBaseline, context: MessageContext) -> Description:
    value, low, high = (few_digits(figure, 3) for figure in vars(fault.ratio).values())
    return Description(
        f"Its score is {value} times ({low} to {high}) that of the baseline "
        f"{quoted([context.plan.baseline])}, and lower is better.",
        "Keep the baseline. If so much worse is acceptable, say so with --margin.",
    )


@describe.register
def _uninformative(fault: faults.UninformativeSpread, context: MessageContext) -> Description:
    return Description(
        "Its spread says little about which rows are far off: where it is twice as wide, errors "
        f"are about {fault.error_growth:.1f} times as large.",
        "Do not rank rows by the spread. A repair takes widths from errors.",
        repairable=True,
    )


@describe.register
def _no_skill(fault: faults.NoSkill, context: MessageContext) -> Description:
    """Say that it is not shown to beat its rival, and whether a repair might change that."""
    skill, baseline = fault.skill, context.plan.baseline
    assert skill.high is not None
    verb = "does worse than" if skill.high < 0 else "is not shown to beat"
    rival = "a constant forecast" if baseline is None else f"the baseline {quoted([baseline])}"
    figures = f"{skill.value:z.3f} ({skill.low:z.3f} to {skill.high:z.3f})"
    clause = f"{verb} {rival}: its skill is {figures}."
    if context.miscalibration_may_hide_skill:
        remedy = "Repair it before you discard it: a miscalibration can hide skill."
        return Description(f"As it stands, it {clause}", remedy, repairable=True)
    rival = "constant forecast" if baseline is None else "baseline"
    remedy = f"Calibration adds no skill: improve the model, or use the {rival}."
    return Description(f"It {clause}", remedy)


@describe.register
def _identical(fault: faults.ReplicatesIdentical, context: MessageContext) -> Description:
    """Say that some or all of the runs are copies, and so are no further evidence."""
    count, runs = fault.replicates, _runs_noun(context)
    if fault.distinct == 1:
        message = f"Its {count} {runs} are one stream copied {count} times."
    else:
        message = f"Only {fault.distinct} of its {count} {runs} differ; the rest are copies."
    return Description(
        message, "Check that the seed reaches the model, and count copies as one run."
    )


@describe.register
def _disagree(fault: faults.ReplicatesDisagree, context: MessageContext) -> Description:
    """Say how far the runs differ: in points of probability, or as a share of squared error."""
    reading, runs = fault.reading, _runs_noun(context)
    if reading.of_event:
        how_far = f"typically lie {points(reading.variance**0.5)} from their mean"
    else:
        how_far = f"differ by enough to make {percent(reading.share, 0)} of their squared error"
    return Description(
        f"On the same case, its {reading.runs} {runs} {how_far}.",
        f"Keep looking: train on more data. Meanwhile, average the {runs}.",
    )


@describe.register
def _wrong_together(fault: faults.ReplicatesWrongTogether, context: MessageContext) -> Description:
    return Description(
        f"Its {fault.replicates} replicates agree with each other, and are overconfident together.",
        "Do not take the replicates' agreement as evidence.",
        repairable=True,
    )


def _runs_noun(context: MessageContext) -> str:
    return "runs" if context.plan.legs.reruns else "replicates"


@describe.register
def _out_of_reference(fault: faults.OutOfReference, context: MessageContext) -> Description:
    remedy = "The reference cannot vouch for these rows. Refit on data like them."
    return Description(departure_text(fault.comparison), remedy)


# Rows that were left out.


@describe.register
def _rows_missing(fault: faults.RowsMissing, context: MessageContext) -> Description:
    """Say how many rows are missing, and whether they could overturn the verdict at worst.

    The loss is `selective` if their forecasts differ from those of the rows that were scored.
    """
    rows = capital(missing_rows_text(fault.without_outcome, fault.unscored, fault.share))
    if not fault.could_overturn:
        message = f"{rows}, which is too few to change this verdict."
    else:
        message = f"{rows}, which is enough to overturn a verdict."
        if fault.selective:
            message += f" {DEPENDS_ON_FORECAST}"
    return Description(
        message, missing_at_random_remedy(context.plan.schema, context.empty_columns)
    )


@describe.register
def _groups_missing(fault: faults.GroupsMissingRows, context: MessageContext) -> Description:
    return Description(
        f"Enough rows of {key_names(fault.groups)} are left out to hide a fail.",
        missing_at_random_remedy(context.plan.schema, context.empty_columns),
    )


@describe.register
def _lacks_cases(fault: faults.LacksBaselineCases, context: MessageContext) -> Description:
    return Description(
        f"It has no forecast for {counted(fault.cases, 'case')} that the baseline has "
        f"({percent(fault.share)}), and could do worse on those.",
        "Run it on every case, or leave those cases out for both with --where.",
    )


@describe.register
def _cases_mismatched(fault: faults.CasesMismatched, context: MessageContext) -> Description:
    return Description(
        f"It cannot be paired with the baseline: in {counted(fault.rows, 'row')}, the models "
        "have different outcomes for one case.",
        "Give --case columns that mean the same event for both, and that event as the outcome.",
    )


@describe.register
def _breaches_lack_shortfall(
    fault: faults.BreachesLackShortfall, context: MessageContext
) -> Description:
    """Say that some breaches of the quantile have no stated expected shortfall to test.

    If they lack it more often than other rows (`selective`), a filter is not advised.
    """
    schema = context.plan.schema
    remedy = missing_at_random_remedy(schema, schema.roles.names("shortfall"))
    if fault.selective:
        remedy = (
            "Fill in the empty cells. Breaches lack it more often than other rows do, so a filter "
            "on it would hide losses. Meanwhile, audit the quantile without --shortfall."
        )
    return Description(
        f"The shortfall is empty in {counted(fault.rows, 'row')} that breached the quantile, so "
        "its largest losses may be unchecked.",
        remedy,
    )
