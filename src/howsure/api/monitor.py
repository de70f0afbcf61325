"""`howsure.monitor` and its report."""

from datetime import date
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from howsure.api.keywords import lists_roles
from howsure.api.shown import Shown, flat_metrics, verdict_figures
from howsure.common.durations import Span
from howsure.monitoring.opening import open_log, open_reference
from howsure.monitoring.results import Regime, Timeline, Watch
from howsure.monitoring.run import watch
from howsure.monitoring.settings import MonitorSettings
from howsure.render.blocks import ReportContent
from howsure.render.monitor.full import full_monitor
from howsure.render.monitor.short import short_monitor
from howsure.render.names import group_name
from howsure.roles import TOLERANCE, RoleArguments, refuse_unread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MonitorReport(Watch, Shown):
    """What `monitor` found: `verdict`, `alarm`, `alarms`, `results` and `notes`. Print it."""

    def _full_report(self) -> ReportContent:
        return full_monitor(self)

    def _short_report(self, room: int) -> ReportContent:
        return short_monitor(self, room)

    def to_metrics(self) -> dict[str, float]:
        """A flat dict of numbers, for an experiment tracker: verdicts, and counts of alarms.

        The keys are `passed`, `failed`, `alarms` and `open_alarms`.
        """
        by_series = [(list(_labels(result)), _figures(result)) for result in self.results]
        return flat_metrics([*by_series, ([], _figures(self))])

    def plot(self) -> dict[str, "Figure"]:
        """Matplotlib figures by name: `"timeline"`, `"groups: carrier UA"`, `"regime: ret"`."""
        from howsure.render.monitor.charts import monitor_charts
        from howsure.render.plots.export import figures

        return figures(monitor_charts(self))

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each model, output, group and period.

        Each regime adds `distributional`, or `<name>_distributional` if there are several. It is
        of all the period's rows, whatever their model or group.
        """
        frame = self._timelines_frame() if self.results else None
        for regime in self.regimes:
            name = f"{regime.name}_distributional" if len(self.regimes) > 1 else "distributional"
            leg = pl.col("distributional").alias(name)
            legs = self._stacked((regime,)).select("start", "end", leg)
            if frame is None:
                frame = legs
            else:
                frame = frame.join(
                    legs,
                    on=["start", "end"],
                    how="left" if self.results else "full",
                    coalesce=True,
                    maintain_order="left_right",
                )
        assert frame is not None
        return frame

    def _timelines_frame(self) -> pl.DataFrame:
        schema = dict.fromkeys(("model", "output", "group"), pl.String)
        labels = pl.DataFrame([_labels(result) for result in self.results], schema, orient="row")
        period_counts = [len(result.numbers) for result in self.results]
        timeline_of_row = np.repeat(np.arange(len(period_counts)), period_counts)
        return labels[timeline_of_row].hstack(self._stacked(self.results))

    def _stacked(self, series: tuple[Timeline, ...] | tuple[Regime]) -> pl.DataFrame:
        """Their tables by period, one under another."""
        tables = [one.columns() for one in series]
        columns = self.edges(np.concatenate([one.numbers for one in series]))
        columns |= {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        columns.pop("departure", None)
        return pl.DataFrame(columns, nan_to_null=True)


def _labels(timeline: Timeline) -> tuple[str | None, str | None, str | None]:
    return timeline.model, timeline.output, group_name(timeline.group) or None


def _figures(judged: Watch | Timeline) -> dict[str, float]:
    open_alarms = sum(alarm.end is None for alarm in judged.alarms)
    counts = {"alarms": len(judged.alarms), "open_alarms": open_alarms}
    return verdict_figures(judged.verdict) | counts


@lists_roles("monitor")
def monitor(
    data: Any = None,
    *,
    reference: Any,
    every: Span,
    delay: Span | None = None,
    as_of: str | float | date | np.datetime64 | None = None,
    tolerance: float = TOLERANCE,
    reference_where: str | None = None,
    shifts: bool = True,
    **roles: Unpack[RoleArguments],
) -> MonitorReport:
    """Follow a log period by period, and raise an alarm when its calibration slips.

    An alarm is also raised, with no outcome needed, when the forecasts or the `features` move
    further than they do in the reference. `shifts=False` turns that off.

    `data` and the roles are as for `audit`, less a shortfall. `reference` is an
    earlier table with the same columns, or beside arrays a dict of arrays by role; it shows how
    much healthy periods wander. `every` is a period's length: `"6h"`, `"1d"`, `"1w"`, `"1mo"`, or
    a plain number of the time column's units, or of rows where there is no time. Outcomes may take
    up to `delay` to arrive, counted back from `as_of`, which defaults to the log's last time.
    `where` filters the log, and `reference_where` the reference. Bad input raises `InputError`.

    In a `delay`, a month counts as 31 days. A date as `as_of` means its midnight, and later rows
    are left out.

    >>> random = np.random.default_rng(0)
    >>> def days(spreads):
    ...     day = np.repeat(np.arange(len(spreads)), 200)
    ...     outcome = random.normal(0, np.repeat(spreads, 200))
    ...     return {"time": day, "outcome": outcome, "mean": 0 * day, "sd": 1 + 0 * day}
    >>> report = monitor(days([1] * 20 + [1.5] * 5), reference=days([1] * 60), every=1)
    >>> report.verdict, report.alarm.direction, report.alarm.since
    ('fail', 'under-coverage', 20)
    """
    refuse_unread(roles, "monitor")
    settings = MonitorSettings.of(every, delay, as_of, tolerance, reference_where, shifts)
    table, schema = open_log(data, reference, roles)
    earlier = open_reference(reference, table, schema, arrays=data is None)
    source = "arrays" if data is None else table.name
    report = MonitorReport(**vars(watch(table, schema, earlier, settings, source)))
    report._keywords = not table.paths
    return report._made_from(*table.files, *earlier.files)
