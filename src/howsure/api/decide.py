"""`howsure.decide` and `howsure.Rule`."""

from dataclasses import asdict
from typing import Any, Unpack

import numpy as np

from howsure.api.keywords import lists_roles
from howsure.api.new_rows import new_rows, shaped_rows
from howsure.api.shaped import as_given
from howsure.api.shown import Shown, flat_metrics, verdict_figures
from howsure.common.durations import Span
from howsure.common.files import PathLike
from howsure.common.text import EMPTY
from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.deciding.apply import acts, extend
from howsure.deciding.model import Decision, RuleModel
from howsure.deciding.promise import ASSURANCE, Promise
from howsure.errors import InputError, give_notices
from howsure.maths.types import Bools
from howsure.render.blocks import ReportContent
from howsure.render.decide.report import full_rule, short_rule
from howsure.repairs.applying.notices import filter_notices
from howsure.roles import RoleArguments, refuse_unread


class Rule(Shown):
    """Where to act and where to abstain. Print it to read its promise.

    `act` and `apply` take a table with the forecast, model and `by` columns, or arrays by role.
    A row with no forecast, or with an empty `prediction`, never acts.
    """

    def __init__(self, fitted: RuleModel) -> None:
        self.fitted = fitted
        self._first_use_notices = filter_notices(fitted.schema, "rule")

    @property
    def safe(self) -> bool:
        """Whether any threshold keeps the promise. If none does, it acts on no row."""
        return bool(self.fitted.acting)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        """One for each model, output and group."""
        return self.fitted.decisions

    @property
    def threshold(self) -> float | dict[str, float | None] | None:
        """None where it abstains. With models, outputs or groups, a dict by their names."""
        by_name = {decision.name: decision.threshold for decision in self.decisions}
        return by_name.get("", by_name)  # a lone decision has no name

    def act(self, data: Any = None, **arrays: Any) -> Bools:
        """Booleans (rows,), with an axis for outputs or forecasters side by side, if several."""
        table, shape = shaped_rows(self.fitted.schema, data, arrays)
        added, notices = acts(self.fitted, table, wide=data is None)
        give_notices(self._with_first_use_notices(notices))
        flat = np.array(added if added.width > 1 else added.to_series(), dtype=bool)
        shaped: Bools = shape.over(added.width).restored(flat)
        return shaped

    def apply(self, data: Any = None, **arrays: Any) -> Any:
        """The table with `act` added: pandas or Dask if it was, else Polars."""
        table = new_rows(self.fitted.schema, data, arrays)
        extended, notices = extend(self.fitted, table, wide=data is None)
        give_notices(self._with_first_use_notices(notices))
        return as_given(table, self.fitted.schema, extended)

    def save(self, path: PathLike) -> None:
        """Write it as JSON, whole or not at all."""
        from howsure.deciding.saved import save_rule

        if not self.safe:
            raise InputError("No threshold is safe, so there is no rule to save. Print it for why.")
        save_rule(self._unless_input(path), self.fitted)

    def to_dict(self) -> dict[str, Any]:
        """What --json writes."""
        promise, schema = self.fitted.promise, self.fitted.schema
        return {
            "safe": self.safe,
            "promise": asdict(promise),
            "measure": promise.measure(schema),
            "decisions": [
                asdict(decision) | {"group": list(decision.group)} | asdict(diagnosis)
                for decision, diagnosis in self.fitted.diagnosed
            ],
            "skipped": self.fitted.left_out.skipped if self.fitted.left_out else 0,
            "notes": list(
                filter(None, (schema.roles.reading, *self.fitted.notes, self.fitted.delay_note))
            ),
        }

    def to_metrics(self) -> dict[str, float]:
        """A flat dict for an experiment tracker, with keys like `"safe"` and `"EU/threshold"`."""
        metrics = {}
        for decision in self.decisions:
            names = ("rows", "threshold", "share", "observed", "best")
            figures = {name: getattr(decision, name) for name in names}
            figures["safe"] = decision.threshold is not None
            group = (label or EMPTY for label in decision.group)
            known = {name: value for name, value in figures.items() if value is not None}
            metrics[decision.model, decision.output, *group] = known
        overall = {"safe": self.safe} | verdict_figures("pass" if self.safe else "unsure")
        return flat_metrics([*metrics.items(), ((), overall)])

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


@lists_roles("fit", "features", "reference_sheet")
def decide(
    data: Any = None,
    *,
    max_error: float | None = None,
    min_precision: float | None = None,
    min_recall: float | None = None,
    within: float | None = None,
    assurance: float = ASSURANCE,
    either_side: bool | None = None,
    delay: Span | None = None,
    **roles: Unpack[RoleArguments],
) -> Rule:
    """Find the threshold that acts on the most rows and keeps a promise, with this assurance.

    `data` and the roles are as for `fit`, less features. Give one of the three goals; under
    `min_recall` it acts on the fewest rows. A number is wrong where it misses by more than
    `within`. Only a high `prob` acts. Where it is an event's probability, so that a low one is a
    sure call of "no", give `either_side=True` with `max_error`. `delay` is how long an outcome
    takes to be known, as for `audit`.

    >>> rule = decide(outcome=[1] * 300 + [0, 1] * 50, prob=[0.9] * 300 + [0.6] * 100,
    ...               max_error=0.05)
    >>> rule.threshold, rule.act(prob=[0.95, 0.7, 0.02]).tolist()
    (0.895, [True, False, False])
    """
    from howsure.deciding.run import decide_dataset

    promise = Promise.of(
        {"max_error": max_error, "min_precision": min_precision, "min_recall": min_recall},
        assurance,
        within,
        bool(either_side),
    )
    if roles.get("features") is not None:
        raise InputError("A rule takes no --features. Use them in fit, and decide on its output.")
    refuse_unread(roles, "decide", reads_as="fit")
    table, schema = open_forecasts(data, roles)
    dataset = Dataset.read(table, schema.read_by("fit").with_delay(delay))
    fitted, notices = decide_dataset(dataset, promise, offer_either_side=either_side is None)
    give_notices(notices)
    rule = Rule(fitted)
    rule._keywords = not table.paths
    return rule._made_from(*table.files)
