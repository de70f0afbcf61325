"""`howsure.Repair`."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from howsure.adaptive.probabilities.stated import BaseRate, extend_at_base_rate
from howsure.adaptive.replay import (
    extend_adaptively,
    refuse_with_adapt,
    refuse_without_adapt,
    timed,
)
from howsure.api.new_rows import ArrayArguments, NoveltyOfRows, is_one_row, new_rows, shaped_rows
from howsure.api.shaped import as_given, as_replaced, with_new_cells
from howsure.api.shown import (
    Shown,
    flat_metrics,
    metric_figures,
    refuse_along_without_page,
    verdict_figures,
)
from howsure.common.durations import Span
from howsure.common.files import PathLike
from howsure.common.limits import MAX_DRAWN_VALUES
from howsure.data.arrays.row import is_plain_row
from howsure.data.arrays.shape import Shape
from howsure.errors import InputError, give_notices
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats
from howsure.render.blocks import ReportContent
from howsure.render.repair.answer import failure_warnings, repair_answer, repair_failed
from howsure.render.repair.full import full_repair
from howsure.render.repair.short import short_repair
from howsure.repairs.applying.apply import Applier, RepairedRows, extend
from howsure.repairs.applying.notices import filter_notices
from howsure.repairs.applying.requests import Request, quantile_levels, require_ability
from howsure.repairs.model import RepairModel
from howsure.repairs.replacing.forecast import require_replaceable
from howsure.repairs.replacing.table import Replacement
from howsure.repairs.story import HoldoutAudit, Story
from howsure.validation.arrays import generator, whole_number

if TYPE_CHECKING:
    from howsure.repairs.fitting.result import Fit


class Repair(Shown):
    """What `fit` learnt. Print it to read what it found.

    Every method takes a table with the fit's forecast, model, `by` and feature columns, or else
    arrays by role. With a table, keywords such as `sheet` say how to read it. Arrays that come back
    run over the table's rows, with NaN for a row that has no forecast. They have an axis for
    outputs, or for forecasters side by side, only where there are several.
    Outputs with several axes keep them, and xarray input gives DataArrays with its coordinates.
    Lone numbers in give lone numbers out. One row may also be a dict from the fit's columns to
    plain values, beside any other keys: its answers are then floats, or lists of them.

    >>> import howsure
    >>> repair = howsure.fit(outcome=range(-7, 7), mean=[0] * 14, method="conformal")
    >>> repair.apply({"id": ["007"], "mean": [100]}, level=0.8).drop("outcome_median").row(0)
    ('007', 100, 94.0, 106.0)
    >>> repair.intervals({"mean": 100}, level=0.8)[1:]
    (94.0, 106.0)
    """

    def __init__(
        self, fitted: RepairModel, source: "Fit | Story", where: str | None = None
    ) -> None:
        """`where` is the fit's condition, which reports show and a saved repair lacks."""
        self.fitted = fitted
        self._source = source
        self._checks: tuple[HoldoutAudit, ...] = ()
        self._has_warned = False
        self._where = where

    @property
    def story(self) -> Story:
        """The contest, the choice, its meaning, and before and after, out of fold.

        It is worked out on first use. Until then a new repair holds the rows it was fitted on.
        """
        if not isinstance(source := self._source, Story):
            self._checks, self._source = source.checks, source.story
            return source.story
        return source

    @property
    def checks(self) -> tuple[HoldoutAudit, ...]:
        """Each forecaster's audits, before and out of fold. A loaded repair has none."""
        return self._checks if self.story.trials else ()

    @property
    def method(self) -> str:
        """The method for all rows pooled; a list of them where outputs or models differ."""
        steps = (repair.step for part in self.fitted.pooled for repair in part.outputs)
        return ", ".join(dict.fromkeys(step.name for step in steps))

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels of the columns of `probabilities` and `sets`."""
        return self.fitted.schema.spec.labels

    def _full_report(self) -> ReportContent:
        schema = self.fitted.schema.with_roles(where=self._where)
        return full_repair(schema, self.story, self.checks, self._apply_command)

    def _short_report(self, room: int) -> ReportContent:
        schema = self.fitted.schema.with_roles(where=self._where)
        return short_repair(schema, self.story, self.checks, self._apply_command, room)

    def to_metrics(self) -> dict[str, float]:
        """A flat dict of the figures out of fold, with keys like `"gain"` and `"after_brier"`.

        It also has `passed`, `failed`, `gap_bound`, and with a time keys like `"latest_coverage"`.
        It is empty for a fit of under 20 cases.
        """
        named_figures = []
        for trial in self.story.trials:
            figures = verdict_figures("fail" if trial.worsened else trial.after)
            figures |= metric_figures("gain", trial.gain.share if trial.gain else None)
            if trial.gap_bound is not None:
                figures["gap_bound"] = trial.gap_bound
            for change in trial.changes:
                figures |= metric_figures(f"before_{change.metric}", change.before)
                figures |= metric_figures(f"after_{change.metric}", change.after)
            for change in trial.latest:
                figures |= metric_figures(f"latest_{change.metric}", change.after)
            named_figures.append(([trial.model, trial.output], figures))
        if named_figures:
            named_figures.append(([], verdict_figures(repair_answer(self.story).verdict)))
        return flat_metrics(named_figures)

    def __reduce__(self) -> tuple[Any, ...]:
        story = self.story.without_slice_conditions() if self.fitted.hashes_labels else self.story
        return Repair, (self.fitted, story), {"_keywords": self._keywords}

    def save(self, path: PathLike) -> None:
        """Write it as JSON, whole or not at all."""
        from howsure.repairs.saved.document import save_repair

        save_repair(self._unless_input(path), self.fitted, self.story)

    def apply(
        self,
        data: Any = None,
        *,
        level: float | None = None,
        joint: bool | None = None,
        side: str = "both",
        levels: Any = None,
        quantiles: Any = None,
        sets: str = "smallest",
        allow_empty: bool = False,
        adapt: bool = False,
        delay: Span | None = None,
        base_rate: Any = None,
        replace: bool = False,
        html: PathLike | None = None,
        along: Any = None,
        **arrays: Any,
    ) -> Any:
        """The table with the repaired columns added: pandas, Dask or a row if it was, else Polars.

        The options are those of `intervals`, `quantiles` and `sets`, whose `rule` is `sets` here.
        `levels` adds those quantiles. `quantiles` is the forecast, where that is of quantiles and
        there is no table; anywhere else it can only mean `levels`.
        With `adapt`, intervals or probabilities follow the table's own outcomes, each once it is
        `delay` old; the table then needs outcomes and times, and `time` may name the column of
        those. `base_rate` is as for `probabilities`.
        With `replace`, the repaired forecast takes the place of the old one in the table that is
        returned, on its own scale and at its own levels, and no column is added.
        `html` names a page to write, which draws what was applied. `along` gives the rows'
        positions on it, as a column's name or an array; by default they are the times.
        """
        refuse_along_without_page(along, html)
        if levels is None and (data is not None or not self.fitted.schema.spec.levels):
            levels, quantiles = quantiles, None
        arrays["quantiles"] = quantiles
        request = Request.of(self.fitted, level, side, joint, levels, sets, allow_empty)
        notices: list[str] = []
        if replace:
            require_replaceable(self.fitted, request, adapt)
        if adapt:
            refuse_with_adapt(base_rate)
            time = "time" if data is None else arrays.pop("time", None)
            reader = timed(self.fitted, time, ()) if data is None else self.fitted
            table = new_rows(reader.schema, data, arrays, outcomes=True)
            extended, usage, notices = extend_adaptively(
                self.fitted, self._source.last_time, table, request, delay, time, wide=data is None
            )
        else:
            refuse_without_adapt(delay)
            table = new_rows(self.fitted.schema, data, arrays)
            if base_rate is None:
                extended, usage = extend(self.fitted, table, request, wide=data is None)
            else:
                extended, usage, notices = extend_at_base_rate(
                    self.fitted, table, request, base_rate, wide=data is None
                )
        if replace:
            replacement = Replacement.of(usage, table, request, wide=data is None, typed=True)
            result = as_replaced(table, self.fitted.schema, replacement)
            notices = [*replacement.notices, *notices]
            if is_plain_row(data):
                result = dict(data) | {name: result[name][0] for name in replacement.columns}
        else:
            result = as_given(table, self.fitted.schema, extended)
            notices = [*usage.notices(request), *notices]
            if is_plain_row(data):
                result = with_new_cells(data, result)
        if html is not None:
            from howsure.render.applied.report import Applied, applied_repair

            schema = self.fitted.schema
            failures = [] if adapt else failure_warnings(self.story)
            warnings = [*failures, *filter_notices(schema, "repair"), *notices]
            applied = Applied(table, extended, warnings, along, wide=data is None)
            failed = not adapt and repair_failed(self.story)
            self._write_applied(html, applied_repair(applied, usage, request, failed), table.files)
        give_notices(self._with_standing(notices, adapt))
        return result

    def plot(
        self, data: Any = None, level: float | None = None, *, along: Any = None, **arrays: Any
    ) -> dict[str, Any]:
        """The pictures that `apply(data, html=...)` draws, as Matplotlib figures by name.

        Five or more outputs in order, such as depths, get a `section`. Rows with a time, or a
        position `along` a line, get a `series`. Others get their `intervals`, or the `change` in
        their probabilities. Rows that share a position are averaged, as are neighbours in a long
        table.
        """
        from howsure.render.applied.report import Applied, applied_repair, charts_of
        from howsure.render.plots.export import figures

        request = Request.of(self.fitted, level)
        table = new_rows(self.fitted.schema, data, arrays)
        extended, usage = extend(self.fitted, table, request, wide=data is None)
        give_notices(self._with_standing(usage.notices(request)))
        applied = Applied(table, extended, (), along, wide=data is None)
        return figures(charts_of(applied_repair(applied, usage, request, failed=False)))

    def probabilities(self, data: Any = None, *, base_rate: Any = None, **arrays: Any) -> Floats:
        """(rows,) or (rows, classes), from 0 to 1 whatever scale the forecast was given on.

        `base_rate` is the share of events among these rows, or a dict of the classes' shares. The
        probabilities are then rescaled to have that mean.
        """
        require_ability(
            self.fitted, "probabilities()", "Use intervals().", Ability.EVENT, Ability.CLASSES
        )
        rows, shape = self._rows(data, arrays)
        give_notices(self._notices(rows))
        if base_rate is None:
            by_track = [rows.repaired.probabilities(track) for track in self._tracks]
        else:
            by_track, notices = BaseRate.of(self.fitted, base_rate).probabilities(rows.repaired)
            give_notices(notices)
        probs = shape.restored(rows.by_row(_stacked(by_track)), after=self._by_class)
        return cast(Floats, _as_asked(probs, data, arrays))

    def sets(
        self,
        data: Any = None,
        level: float | None = None,
        *,
        rule: str = "smallest",
        allow_empty: bool = False,
        **arrays: Any,
    ) -> Bools:
        """Booleans (rows, classes): sets that hold the true class `level` of the time, or more.

        `rule` is "smallest", "adaptive" (larger sets for harder rows) or "per-class" (the level
        holds for each class). The top class is always in, unless `allow_empty`. A row with no
        forecast has an empty set.
        """
        require_ability(self.fitted, "sets()", "Fit with a column for each class.", Ability.CLASSES)
        request = Request.of(self.fitted, level, rule=rule, allow_empty=allow_empty)
        rows, shape = self._rows(data, arrays)
        give_notices(self._notices(rows, request))
        sets = rows.repaired.sets(request.level, request.rule, request.allow_empty)
        if rows.forecast_of_row is not None:
            sets = rows.by_row(sets.astype(float)) == 1
        return cast(Bools, _as_asked(shape.restored(sets, after=self._by_class), data, arrays))

    def intervals(
        self,
        data: Any = None,
        level: float | None = None,
        joint: bool | None = None,
        *,
        side: str = "both",
        **arrays: Any,
    ) -> tuple[Floats, Floats, Floats]:
        """(center, lower, upper): the median and a conformal interval, each (rows[, outputs]).

        `joint` makes the level hold for all outputs at once. `side="upper"` or `"lower"` gives one
        bound, and leaves the other end infinite, or at the floor or the ceiling.
        """
        require_ability(self.fitted, "intervals()", "Use probabilities().", Ability.NUMBER)
        request = self._applier.interval_request(level, side, joint)
        rows, shape = self._rows(data, arrays)
        give_notices(self._notices(rows, request))
        by_track = [
            rows.repaired.intervals(track, request.level, request.side, request.joint)
            for track in self._tracks
        ]
        answers = by_track[0] if len(by_track) == 1 else map(_stacked, zip(*by_track, strict=True))
        center, lower, upper = map(shape.restored, map(rows.by_row, answers))
        if data is not None and is_plain_row(data):
            return center.tolist()[0], lower.tolist()[0], upper.tolist()[0]
        return (center[0], lower[0], upper[0]) if is_one_row(arrays) else (center, lower, upper)

    def quantiles(self, data: Any = None, levels: Any = (0.05, 0.5, 0.95), **arrays: Any) -> Floats:
        """The repaired distribution's quantiles, (rows[, outputs], levels). They never cross."""
        require_ability(self.fitted, "quantiles()", "Use probabilities().", Ability.NUMBER)
        wanted = np.array(quantile_levels(levels))
        rows, shape = self._rows(data, arrays)
        give_notices(self._notices(rows))
        values = _stacked([rows.repaired.quantiles(track, wanted) for track in self._tracks])
        values = shape.restored(rows.by_row(values), after=("quantile", wanted))
        return cast(Floats, _as_asked(values, data, arrays))

    def sample(
        self,
        data: Any = None,
        n: int = 500,
        seed: int | np.random.Generator | None = None,
        **arrays: Any,
    ) -> Floats:
        """Draws, (n, rows[, outputs]). Outputs keep their dependence; rows are independent."""
        require_ability(self.fitted, "sample()", "Use probabilities().", Ability.NUMBER)
        n, random = whole_number(n, "n", MAX_DRAWN_VALUES), generator(seed, "seed")
        rows, shape = self._rows(data, arrays)
        if (values := n * rows.rows * len(self._tracks)) > MAX_DRAWN_VALUES:
            raise InputError(
                f"That would be {values:,} values; the limit is {MAX_DRAWN_VALUES:,}. "
                "Lower n, or pass the rows in batches."
            )
        give_notices(self._notices(rows))
        draws = rows.by_row(rows.repaired.draws(n, random), axis=1)
        draws = shape.restored(draws if len(self._tracks) > 1 else draws[:, :, 0], before="draw")
        if is_plain_row(data):
            return cast(Floats, draws[:, 0].tolist())
        return cast(Floats, draws[:, 0] if is_one_row(arrays) else draws)

    def novelty(self, data: Any = None, **arrays: Any) -> Floats:
        """(rows,): a p-value for each row's features being like those of the fitted rows.

        About 5% of familiar rows fall under 0.05. Where it is tiny, the guarantee may not hold.
        It needs only the features: a table with their columns, or `features` as an array.
        One row's features as plain values give a lone number.

        Half of the fitted rows calibrate it, so it is never under 1 / (half the rows + 1).
        """
        return self._novelty.p_values(data, arrays)

    def _with_standing(self, notices: list[str], adapt: bool = False) -> list[str]:
        """On first use, these follow the warnings that hold for every row.

        A new repair is not checked for this: it repeats what `fit` or its story has found.
        Intervals that adapt do not rest on the thresholds that failed.
        """
        if self._has_warned:
            return notices
        schema, source = self.fitted.schema, self._source
        if adapt:
            return [*filter_notices(schema, "repair"), *notices]
        self._has_warned = True
        if isinstance(source, Story):
            failures = failure_warnings(source)
        else:
            failures = list(source.promise_warnings)
        return [*failures, *filter_notices(schema, "repair"), *notices]

    @cached_property
    def _tracks(self) -> range:
        return range(len(self.fitted.schema.tracks))

    @cached_property
    def _by_class(self) -> tuple[str, Any] | None:
        return ("class", self.classes) if self.classes else None

    @cached_property
    def _applier(self) -> Applier:
        return Applier(self.fitted)

    @cached_property
    def _arguments(self) -> ArrayArguments:
        return ArrayArguments(self.fitted.schema)

    @cached_property
    def _novelty(self) -> NoveltyOfRows:
        return NoveltyOfRows(self.fitted.schema, self.fitted.familiar)

    def _rows(self, data: Any, keywords: dict[str, Any]) -> tuple[RepairedRows, Shape]:
        """The rows that a method is asked about, and the shape that its answers are to have."""
        applier = self._applier
        if data is None:
            row = self._arguments.as_row(keywords)
        else:
            row = data if not keywords and is_plain_row(data) else None
        if row is not None and applier.row_reader.can_read(row):
            rows, shape = applier.of_row(row), self._arguments.plain_shape
        elif data is None:
            arrays, shape = self._arguments.arrays(keywords)
            rows = applier.of_arrays(arrays)
        else:
            table, shape = shaped_rows(self.fitted.schema, data, keywords)
            rows = RepairedRows.of_table(self.fitted, table)
        return rows, shape.over(len(self._tracks))

    def _notices(self, rows: RepairedRows, request: Request | None = None) -> list[str]:
        return self._with_standing(self._applier.notices(rows.repaired, request))


def _as_asked(by_row: Any, data: Any, arrays: dict[str, Any]) -> Any:
    """Without the axis of rows where one row was given; and as plain values for a dict."""
    if data is None:
        return by_row[0] if is_one_row(arrays) else by_row
    return by_row.tolist()[0] if is_plain_row(data) else by_row


def _stacked(by_track: Sequence[Floats]) -> Floats:
    return np.stack(by_track, axis=1) if len(by_track) > 1 else by_track[0]
