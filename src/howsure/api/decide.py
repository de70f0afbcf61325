"""`howsure.decide` and `howsure.Rule`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from howsure.api.keywords import lists_roles
from howsure.api.new_rows import ArrayArguments, NoveltyOfRows, is_one_row, new_rows, shaped_rows
from howsure.api.shaped import as_given, column_array, with_new_cells
from howsure.api.shown import (
    Shown,
    flat_metrics,
    metric_figures,
    refuse_along_without_page,
    verdict_figures,
)
from howsure.common.durations import Span
from howsure.common.files import PathLike
from howsure.common.text import EMPTY, key_names
from howsure.data.arrays.row import is_plain_row
from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.deciding.apply import RuleApplier
from howsure.deciding.costs.model import AnyRule, CostDecision, CostRule, Costs
from howsure.deciding.model import Decision
from howsure.deciding.promise import ASSURANCE, Goal, Promise
from howsure.errors import InputError, give_notices
from howsure.maths.types import Floats
from howsure.render.blocks import ReportContent
from howsure.render.decide.report import full_rule, short_rule
from howsure.repairs.applying.notices import filter_notices
from howsure.roles import RoleArguments, flag, refuse_unread
from howsure.stats.estimates import json_number


class Rule(Shown):
    """Where to act and where to abstain. Print it to read its promise, or its cost.

    `act`, `call` and `apply` take a table with the forecast, model, `by` and feature columns, or
    arrays by role. One row, as lone numbers or as a dict of plain values by column, gets plain
    values back from `act` and `call`. A row with no forecast, with an empty `prediction`, or with
    novel features never acts.
    """

    def __init__(self, fitted: AnyRule) -> None:
        self.fitted = fitted
        self._first_use_notices = filter_notices(fitted.schema, "rule")

    @property
    def safe(self) -> bool:
        """Whether it has any threshold. If not, it acts on no row."""
        return bool(self.fitted.acting)

    @property
    def decisions(self) -> tuple[Decision, ...] | tuple[CostDecision, ...]:
        """One for each model, output and group; with `each_side`, for each side of those."""
        return self.fitted.decisions

    @property
    def threshold(self) -> float | dict[str, float | None] | None:
        """None where it abstains. With models, outputs, groups or sides, a dict by their names."""
        by_name = {decision.name: decision.threshold for decision in self.decisions}
        return by_name.get("", by_name)  # a lone decision has no name

    def act(self, data: Any = None, **arrays: Any) -> Any:
        """Booleans (rows,), with an axis for outputs or forecasters side by side, if several."""
        answer, notices = self._answer("act", data, arrays)
        give_notices(notices)
        return answer

    def call(self, data: Any = None, **arrays: Any) -> Any:
        """Shaped as `act`: "yes", "no", "review", or "" for none. For `costs` and `each_side`."""
        if not self.fitted.makes_calls:
            raise InputError("call() is for a rule made with --cost or --each-side. Use act().")
        answer, notices = self._answer("call", data, arrays)
        give_notices(notices)
        return answer

    def novelty(self, data: Any = None, **arrays: Any) -> Floats:
        """For a rule made with `features`: each row's `novelty_p`, as from `Repair.novelty`."""
        return self._novelty.p_values(data, arrays)

    def apply(
        self, data: Any = None, *, html: PathLike | None = None, along: Any = None, **arrays: Any
    ) -> Any:
        """The table with `act`, and any `call` and `novelty_p`: pandas, Dask or a row if it was.

        `html` and `along` are as for `Repair.apply`.
        """
        refuse_along_without_page(along, html)
        table = new_rows(self.fitted.schema, data, arrays)
        extended, notices = self._applier.extend(table, wide=data is None)
        if html is not None:
            from howsure.render.applied.report import Applied, applied_rule

            warnings = [*filter_notices(self.fitted.schema, "rule"), *notices]
            applied = Applied(table, extended, warnings, along, wide=data is None)
            self._write_applied(html, applied_rule(applied, self.fitted), table.files)
        give_notices(self._with_first_use_notices(notices))
        result = as_given(table, self.fitted.schema, extended)
        return with_new_cells(data, result) if is_plain_row(data) else result

    def _answer(self, column: str, data: Any, keywords: dict[str, Any]) -> tuple[Any, list[str]]:
        """What `apply` puts in this column, in the shape of the input; and the notices."""
        applier, shape = self._applier, self._arguments.plain_shape
        if data is None:
            one_row, row = is_one_row(keywords), self._arguments.as_row(keywords)
        else:
            one_row = is_plain_row(data)
            row = data if one_row and not keywords else None
        answered = None if row is None else applier.of_row(row)
        if answered is None and data is None:
            arrays, shape = self._arguments.arrays(keywords)
            answered = applier.of_arrays(arrays)
        by_track: Sequence[NDArray[Any]]
        if answered is None:
            table, shape = shaped_rows(self.fitted.schema, data, keywords)
            added, notices = applier.of_table(table)
            by_track = [column_array(added[name]).copy() for name in applier.column_names(column)]
        else:
            answers, notices = answered
            by_track = answers.acts if column == "act" else applier.calls(answers)
        values = by_track[0] if len(by_track) == 1 else np.column_stack(by_track)
        values = shape.over(len(by_track)).restored(values)
        return values.tolist()[0] if one_row else values, self._with_first_use_notices(notices)

    @cached_property
    def _applier(self) -> RuleApplier:
        return RuleApplier(self.fitted)

    @cached_property
    def _arguments(self) -> ArrayArguments:
        return ArrayArguments(self.fitted.schema)

    @cached_property
    def _novelty(self) -> NoveltyOfRows:
        return NoveltyOfRows(self.fitted.schema, self.fitted.novelty)

    def save(self, path: PathLike) -> None:
        """Write it as JSON, whole or not at all."""
        from howsure.deciding.saved import save_rule

        if not self.safe:
            raise InputError("No threshold is safe, so there is no rule to save. Print it for why.")
        save_rule(self._unless_input(path), self.fitted)

    def to_dict(self) -> dict[str, Any]:
        """What --json writes."""
        rule = self.fitted
        return {
            "safe": self.safe,
            "promise": None if isinstance(rule, CostRule) else asdict(rule.promise),
            "costs": asdict(rule.costs) if isinstance(rule, CostRule) else None,
            "measure": rule.measure,
            "decisions": [
                _decision_dict(decision) | asdict(diagnosis)
                for decision, diagnosis in rule.diagnosed
            ],
            "skipped": rule.left_out.skipped if rule.left_out else 0,
            "notes": list(filter(None, (rule.schema.roles.reading, *rule.notes))),
        }

    def to_metrics(self) -> dict[str, float]:
        """A flat dict for an experiment tracker, with keys like `"safe"` and `"EU/threshold"`."""
        named_figures = []
        for decision in self.decisions:
            group = (label or EMPTY for label in decision.group)
            names = [decision.model, decision.output, *group, decision.side]
            named_figures.append((names, _figures(decision)))
        overall = {"safe": self.safe} | verdict_figures("pass" if self.safe else "unsure")
        return flat_metrics([*named_figures, ((), overall)])

    def _with_first_use_notices(self, notices: list[str]) -> list[str]:
        """The notices of one call, after those about the rule itself if this is its first use."""
        first_use, self._first_use_notices = self._first_use_notices, []
        return [*first_use, *notices]

    def _full_report(self) -> ReportContent:
        return full_rule(self.fitted, self._apply_command)

    def _short_report(self, room: int) -> ReportContent:
        return short_rule(self.fitted, self._apply_command, room)

    def plot(self) -> dict[str, Any]:
        """The page's pictures as Matplotlib figures, by name. A loaded rule has none."""
        from howsure.render.decide.charts import rule_charts
        from howsure.render.plots.export import figures

        return figures(rule_charts(self.fitted))


def _decision_dict(decision: Decision | CostDecision) -> dict[str, Any]:
    fields: dict[str, Any] = asdict(decision) | {"group": list(decision.group)}
    if isinstance(decision, CostDecision):
        fields |= {name: json_number(fields[name]) for name in ("threshold", "no_below")}
    return fields


def _figures(decision: Decision | CostDecision) -> dict[str, float]:
    """Those that it has, less a threshold that no row can reach."""
    names, with_intervals = ["rows", "threshold", "share", "observed", "best"], []
    if isinstance(decision, CostDecision):
        names = ["rows", "threshold", "no_below", "yes_share", "no_share"]
        with_intervals = ["cost", "always_yes", "always_no", "saving"]
    values = {name: getattr(decision, name) for name in names}
    figures = {name: x for name, x in values.items() if x is not None and math.isfinite(x)}
    for name in with_intervals:
        figures |= metric_figures(name, getattr(decision, name))
    return figures | {"safe": decision.threshold is not None}


@lists_roles("decide", "reference_sheet")
def decide(
    data: Any = None,
    *,
    max_error: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    costs: Mapping[str, float] | None = None,
    within: float | None = None,
    assurance: float = ASSURANCE,
    either_side: bool | None = None,
    each_side: bool = False,
    delay: Span | None = None,
    **roles: Unpack[RoleArguments],
) -> Rule:
    """Find the threshold that acts on the most rows and keeps a promise, with this assurance.

    `data` and the roles are as for `fit`. With `features`, it never acts on a row whose features
    are unlike these rows'. Give one of the three goals; under `min_recall` it acts on the fewest
    rows. A number is wrong where it misses by more than `within`. Only a high `prob` acts. Where it
    is an event's probability, so that a low one is a sure call of "no", give `either_side=True`
    with `max_error`; or `each_side=True`, for a promise that holds for the "yes" calls and for the
    "no" calls. `delay` is how long an outcome takes to be known, as for `audit`.

    Or give the `costs` of a "miss", a "false_alarm" and, if a person can take the row, a "review".
    The rule then makes the calls with the lowest expected cost.

    A rule by cost needs 30 rows that hold both outcomes, and the interval of its cost needs 5
    clusters or times.

    >>> rows = {"outcome": [1] * 300 + [0, 1] * 50, "prob": [0.9] * 300 + [0.6] * 100}
    >>> rule = decide(**rows, max_error=0.05)
    >>> rule.threshold, rule.act(prob=[0.95, 0.7, 0.02]).tolist()
    (0.895, [True, False, False])
    >>> rule = decide(**rows, costs={"miss": 5, "false_alarm": 5, "review": 1})
    >>> rule.call({"prob": 0.6})
    'review'
    """
    from howsure.deciding.costs.run import cost_rule
    from howsure.deciding.promises.run import promise_rule

    targets: dict[Goal, object] = {
        "max_error": max_error,
        "min_precision": min_precision,
        "min_recall": min_recall,
    }
    aim: Promise | Costs
    if costs is None:
        aim = Promise.of(targets, assurance, within, either_side, each_side)
    else:
        aim = Costs.of(costs)
        _refuse_with_costs(
            **{goal: target is not None for goal, target in targets.items()},
            within=within is not None,
            assurance=assurance != ASSURANCE,
            either_side=bool(either_side),
            high_only=either_side is not None,
            each_side=each_side,
        )
    refuse_unread(roles, "decide")
    table, schema = open_forecasts(data, roles)
    dataset = Dataset.read(table, schema.read_by("decide").with_delay(delay))
    if isinstance(aim, Costs):
        rule = Rule(cost_rule(dataset, aim))
    else:
        rule = Rule(promise_rule(dataset, aim, either_side is None and not each_side))
    abstaining = [(decision.name,) for decision in rule.decisions if decision.threshold is None]
    if rule.safe and abstaining:
        lack = "There are too few rows or events" if costs else "No threshold is shown to be safe"
        give_notices([f"{lack} for {key_names(abstaining)}: it abstains there."])
    rule._keywords = not table.paths
    return rule._made_from(*table.files)


def _refuse_with_costs(**is_given: bool) -> None:
    if options := [option for option, given in is_given.items() if given]:
        raise InputError(f"{flag(options[0])} is for a promise. With --cost, leave it out.")
