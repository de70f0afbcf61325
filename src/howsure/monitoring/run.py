"""Run the monitor: total the log and the reference, set the checks, and judge each series."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from howsure.auditing.run import require_claims
from howsure.common.durations import Duration, time_of
from howsure.common.progress import tracked, working
from howsure.common.text import counted, key_names, listed, moment_at, moment_text, percent
from howsure.data.dataset import Dataset, no_usable_rows
from howsure.data.left_out import (
    DEPENDS_ON_FORECAST,
    LeftOut,
    missing_at_random_remedy,
)
from howsure.data.reference import ReferenceRows
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.maths.threads import one_blas_thread
from howsure.monitoring.alarms.reference_faults import reference_faults
from howsure.monitoring.alarms.timelines import Judge, Present
from howsure.monitoring.detection.baseline import Baseline, set_baselines
from howsure.monitoring.detection.bounds import Unknown, Unknowns, find_unknowns
from howsure.monitoring.estimates.regimes import follow_regimes
from howsure.monitoring.guesses import doubtful_roles, safer, without_roles
from howsure.monitoring.opening import about_the_reference, holds_forecasts
from howsure.monitoring.periods import Periods, RowPeriods
from howsure.monitoring.results import Regime, Timeline, Watch
from howsure.monitoring.sums.reference_bins import find_landmarks, no_landmarks
from howsure.monitoring.sums.totals import (
    Series,
    SeriesName,
    Totals,
    total_up,
    with_moderate_weights,
)
from howsure.roles import checked_tolerance
from howsure.stats.verdict import worst_verdict
from howsure.tables.table import Table

_RECENT = 3
_NOTHING = Totals({}, {}, -np.inf, 0.0, 0, 0, 0.0, np.empty(0), ())


@dataclass(frozen=True)
class Settings:
    """`as_of` is on the scale of the times, or infinite for the log's last time."""

    every: Duration
    delay: Duration | None
    as_of: float
    tolerance: float
    reference_where: str | None

    @classmethod
    def of(
        cls, every: object, delay: object, as_of: object, tolerance: object, where: str | None
    ) -> "Settings":
        length = Duration.of(every, "--every")
        if not length.amount:
            raise InputError("--every is 0. Give the length of a period, such as 1d.")
        wait = None if delay is None else Duration.of(delay, "--delay")
        now, calendar = (np.inf, length.calendar) if as_of is None else time_of(as_of, "--as-of")
        if wait and wait.amount and wait.calendar != length.calendar:
            raise InputError(
                f"Of --every {length} and --delay {wait}, only one has a unit. With dates, give "
                "both one, as in 1d. Otherwise give plain numbers."
            )
        if calendar != length.calendar:
            raise InputError(
                f"--as-of {as_of} does not go with --every {length}. Give a date such as "
                "2024-01-31 where the times are dates, and otherwise plain numbers."
            )
        return cls(length, wait, now, checked_tolerance(tolerance), where)


@working("Watching")
@one_blas_thread()
def watch(table: Table, schema: Schema, reference: Table, settings: Settings, source: str) -> Watch:
    # Periods are cut by the time, so that guess stands whatever its column holds.
    guessed = tuple(role for role in schema.guessed if role != "time")
    dataset = Dataset.read(table, replace(schema.to_judge(), guessed=guessed))
    dataset.require_levels()
    follow = partial(
        _follow,
        dataset,
        _periods(table, dataset.schema, settings),
        table,
        reference,
        settings,
        source,
    )
    report = follow(())
    if doubtful := doubtful_roles(report):
        return safer(report, follow(doubtful), doubtful)
    return report


def _follow(
    as_read: Dataset,
    periods: Periods,
    table: Table,
    reference: Table,
    settings: Settings,
    source: str,
    roles_off: tuple[str, ...],
) -> Watch:
    dataset = without_roles(as_read, roles_off)
    schema = dataset.schema
    log = earlier = _NOTHING
    faults: dict[str, str] = {}
    if schema.tracks:
        require_claims(schema)
        marks = no_landmarks(schema)
        if not schema.roles.regime or holds_forecasts(reference, schema):
            with about_the_reference():
                own = as_read.schema.with_roles(where=settings.reference_where)
                healthy = without_roles(Dataset.read(reference, own), roles_off)
                healthy = with_moderate_weights(healthy)
                marks = find_landmarks(healthy)
                earlier = total_up(healthy, _periods(reference, own, settings), marks)
                faults = reference_faults(healthy, earlier, settings.tolerance)
        dataset = with_moderate_weights(dataset)
        log = total_up(dataset, periods, earlier.marks or marks, settings.as_of)

    regimes: tuple[Regime, ...] = ()
    last = log.last
    if schema.roles.regime:
        usual = ReferenceRows.read(reference, schema, table.options, settings.reference_where)
        regimes, latest = follow_regimes(dataset, usual, periods, settings.as_of)
        last = last if log.series else latest
    if last == -np.inf:
        raise _nothing_to_show(schema, settings, periods)
    now = last if settings.as_of == np.inf else settings.as_of
    now = periods.count if isinstance(periods, RowPeriods) else now

    results, checks, unknowns = _timelines(dataset, log, earlier, periods, settings, now)
    verdicts = [result.verdict for result in results if result.counts]
    if silent := [*_never_forecast(log), *_too_many_lost(log, settings.tolerance)]:
        verdicts.append("unsure")
    notes = [*silent, *faults.values(), *_without_outcomes(unknowns)]
    notes += _notes(log, earlier, checks, periods, now)
    return Watch(
        kind=schema.kind if schema.tracks else None,
        verdict=worst_verdict(verdicts),
        results=results,
        regimes=regimes,
        notes=(*notes, *_unshown(regimes)),
        reference_faults=tuple(faults),
        schema=schema.with_notes(*reference.left_out()),
        source=source,
        periods=periods,
        delay=None if settings.delay is None else str(settings.delay),
        as_of=moment_at(now, periods.calendar),
    )


def _periods(table: Table, schema: Schema, settings: Settings) -> Periods:
    if schema.roles.time:
        return Periods(settings.every)
    periods = RowPeriods.of(settings.every, table, schema.roles.where)
    if settings.as_of != np.inf:
        raise InputError("--as-of is a time, and the rows have none. Name one with --time.")
    return periods


def _nothing_to_show(schema: Schema, settings: Settings, periods: Periods) -> InputError:
    if settings.as_of != np.inf:
        as_of = moment_text(moment_at(settings.as_of, periods.calendar))
        return InputError(f"No usable row is as early as --as-of {as_of}. Give a later time.")
    if schema.tracks:
        return no_usable_rows(schema)
    return InputError("No row has both a time and a value of --regime. Check these columns.")


def _timelines(
    dataset: Dataset, log: Totals, earlier: Totals, periods: Periods, settings: Settings, now: float
) -> tuple[tuple[Timeline, ...], dict[SeriesName, Baseline], Unknowns | None]:
    if not log.series:
        return (), {}, None
    schema = dataset.schema
    wholes = [series for name, series in log.series.items() if name.group is None]
    numbers = np.unique(np.concatenate([series.numbers for series in wholes]))
    only_regime = schema.roles.regime and not any(series.rows.any() for series in wholes)
    if settings.delay is None and not only_regime:
        _refuse_recent_gaps(wholes, int(numbers[-_RECENT:][0]))
    cutoff = now - (settings.delay.length if settings.delay else 0)
    provisional = periods.first_provisional(cutoff, max(log.reach, earlier.reach))
    by = schema.roles.names("by")
    present = Present(periods, provisional, int(numbers[-1]), log.idle, by, settings.tolerance)
    unknown: dict[SeriesName, Unknown] = {}
    if unknowns := find_unknowns(dataset, log, periods, provisional, settings.as_of):
        present, unknown = (
            replace(present, remedy=_remedy(unknowns.rows, schema)),
            unknowns.series,
        )
    names = sorted(log.series, key=lambda name: name.group is not None)
    watched = {name: log.series[name][present.judged(log.series[name])] for name in names}
    checks = set_baselines(watched, earlier.series, settings.tolerance, periods.horizon)
    judges = (
        Judge(
            name,
            log.series[name],
            earlier.series.get(name),
            checks.get(name),
            present,
            unknown.get(name),
        )
        for name in names
    )
    timelines = tuple(judge.timeline() for judge in tracked(judges, len(names), "Judging"))
    return timelines, checks, unknowns


def _remedy(rows: LeftOut, schema: Schema) -> str:
    remedy = missing_at_random_remedy(schema, rows.empty_columns)
    return f"{DEPENDS_ON_FORECAST} {remedy}" if rows.depends_on_forecast else remedy


def _without_outcomes(unknowns: Unknowns | None) -> Iterator[str]:
    if unknowns:
        # Of several outputs, one may lack an outcome where another has it.
        counts = [unknown.without_outcome for unknown in unknowns.series.values()]
        if count := max([unknowns.rows.without_outcome, *counts]):
            yield f"Skipped {counted(count, 'row')} of settled periods with no outcome."


def _refuse_recent_gaps(wholes: list[Series], first: int) -> None:
    missing = int(max(series.missing[series.numbers >= first].sum() for series in wholes))
    if missing:
        raise InputError(
            f"The latest periods have {counted(missing, 'row')} with no outcome, and outcomes that "
            "arrive late are seldom like the rest. Say how long they can take with --delay, as in "
            "--delay 3d, or give --delay 0 if these will never come."
        )


def _never_forecast(log: Totals) -> Iterator[str]:
    """Such a model or output has no timeline to say so."""
    names = (name for name in log.idle if name.group is None and name not in log.series)
    for whose in sorted(", ".join(filter(None, (name.model, name.output))) for name in names):
        yield f"No row{f' of {whose}' if whose else ''} has a forecast. Check that the model runs."


def _too_many_lost(log: Totals, tolerance: float) -> Iterator[str]:
    if log.lost > tolerance:
        yield (
            f"{percent(log.lost)} of the rows with an outcome were skipped, which is enough to "
            "hide a fault. Fill in their empty cells, or leave them out with --where."
        )


def _notes(
    log: Totals, earlier: Totals, checks: dict[SeriesName, Baseline], periods: Periods, now: float
) -> Iterator[str]:
    if log.series and earlier is _NOTHING:
        yield "The reference lacks the forecast or the outcome, so no alarm can be raised."
    if log.skipped:
        yield f"Skipped {counted(log.skipped, 'row')} with no forecast, time or other needed value."
    unused = earlier.skipped + max(
        (int(s.missing.sum()) for s in earlier.series.values()), default=0
    )
    if unused:
        yield f"In the reference, {counted(unused, 'row')} could not be scored."
    if log.later:
        as_of = moment_text(moment_at(now, periods.calendar))
        yield f"Left out {counted(log.later, 'row')} after {as_of}."
    if borrowed := [name.group or () for name, each in checks.items() if each.borrowed]:
        yield (
            f"The reference has too little of {key_names(borrowed)}. Such a group is taken "
            "to wander like the most restless one there, and can raise an alarm but not pass."
        )
    wholes = [series for name, series in log.series.items() if name.group is None]
    tied = [
        (series.inclusive - series.strict)[:, 0].sum() / series.weight.sum()
        for series in wholes
        if series.weight.any()
    ]
    most, steps = max(tied, default=0), sorted({marks.step for marks in log.marks} - {0.0})
    if steps and most > 0.01:
        yield (
            f"Outcomes are recorded in steps of {listed([f'{step:g}' for step in steps])}, so "
            f"{percent(most)} of them could lie on either side of a stated bound. They count on "
            "the side that is nearer the stated rate, so they raise no alarm."
        )
    elif most > 0.01:
        yield (
            f"{percent(most)} of outcomes lie exactly on a stated bound. They count as inside or "
            "outside, whichever is nearer the stated rate, so they raise no alarm."
        )


def _unshown(regimes: tuple[Regime, ...]) -> Iterator[str]:
    for regime in regimes:
        if np.isnan(regime.distributional).all():
            yield (
                f"The distributional leg of {regime.name!r} needs two values in a period and in "
                "the reference. Lengthen --every."
            )
