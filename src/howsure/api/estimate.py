"""`howsure.estimate` and its report."""

import os
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from howsure.api.decide import Rule
from howsure.api.keywords import lists_roles
from howsure.api.load import load
from howsure.api.shown import Shown, flat_metrics, metric_figures
from howsure.common.files import PathLike
from howsure.deciding.estimate import applied_rule, with_roles_of
from howsure.errors import InputError
from howsure.estimating.opening import open_new, open_reference
from howsure.estimating.results import EstimateResult, Estimation, Familiarity
from howsure.estimating.run import run_estimate
from howsure.maths.threads import one_blas_thread
from howsure.render.blocks import ReportContent
from howsure.render.estimate.report import full_estimate, short_estimate
from howsure.render.names import group_name
from howsure.roles import RoleArguments, refuse_unread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class EstimateReport(Estimation, Shown):
    """What `estimate` found: `verdict`, `results` and `notes`. Print it to read it."""

    def _full_report(self) -> ReportContent:
        return full_estimate(self)

    def _short_report(self, room: int) -> ReportContent:
        return short_estimate(self, room)

    def to_metrics(self) -> dict[str, float]:
        """A flat dict of numbers, for an experiment tracker, with keys as in an audit's.

        `passed` is 1 for the verdict "familiar", and `failed` is 1 for "outside".
        """
        by_result = [
            (list(_labels(result).values()), _verdict_figures(result.verdict) | _figures(result))
            for result in self.results
        ]
        return flat_metrics([*by_result, ([], _verdict_figures(self.verdict))])

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each result; each metric has its `_low` and `_high`."""
        rows = [
            _labels(result) | {"verdict": result.verdict} | _figures(result)
            for result in self.results
        ]
        labels = dict.fromkeys(("model", "output", "group"), pl.String)
        return pl.DataFrame(rows, schema_overrides=labels, infer_schema_length=None)

    def plot(self) -> dict[str, "Figure"]:
        """Matplotlib figures by name: `"estimate"`, and `"moved: age"` for an input that moved."""
        from howsure.render.estimate.charts import estimate_charts
        from howsure.render.plots.export import figures

        return figures(estimate_charts(self))


def _labels(result: EstimateResult) -> dict[str, str | None]:
    group = group_name(result.group) or None
    return {"model": result.model, "output": result.output, "group": group}


def _verdict_figures(verdict: Familiarity) -> dict[str, float]:
    return {"passed": verdict == "familiar", "failed": verdict == "outside"}


def _figures(result: EstimateResult) -> dict[str, float]:
    figures = {
        "rows": result.rows,
        "effective_rows": result.effective_rows,
        "outside": result.outside,
    }
    for name, metric in result.metrics.items():
        figures |= metric_figures(name, metric)
    return figures


@lists_roles("estimate", "joint")
def estimate(
    data: Any = None,
    *,
    reference: Any,
    rule: Rule | PathLike | None = None,
    reference_where: str | None = None,
    **roles: Unpack[RoleArguments],
) -> EstimateReport:
    """Estimate an audit's figures for new rows whose outcomes are not known yet.

    `data` and the roles are as for `audit`, but `data` needs no outcomes. `reference` is a table of
    past rows that has them, or beside arrays a dict of arrays by role. Give the `features` too: a
    shift is seen only in them and in the forecast. `rule` is one from `decide`, or its file; its
    error, precision or recall is then estimated as well. `where` filters the new rows, and
    `reference_where` the reference. Bad input raises `InputError`.

    Past a million new rows, 250,000 of the reference or 30 million values, it takes a sample and
    says so. The new rows count as one period, so over a long stretch the intervals err on the wide
    side. A group that is outside makes the whole verdict only "shifted".

    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> past, new = random.normal(0, 1, 4000), random.normal(1, 0.6, 1000)
    >>> reference = {"size": past, "mean": 0 * past, "sd": 1 + 0 * past}
    >>> reference["outcome"] = random.normal(0, np.exp(past / 2))
    >>> rows = {"size": new, "mean": 0 * new, "sd": 1 + 0 * new}
    >>> (result,) = estimate(rows, reference=reference, features="size").results
    >>> result.verdict, result.shifted, round(result.metrics["coverage"].value, 1)
    ('shifted', ['size'], 0.7)
    """
    refuse_unread(roles, "estimate")
    arguments, arrays = dict(roles), data is None
    loaded = rule if rule is None or isinstance(rule, Rule) else _load_rule(rule)
    if loaded and not arrays:
        arguments = with_roles_of(loaded.fitted, arguments)
    past = open_reference(reference, arguments, reference_where, arrays)
    applied = applied_rule(loaded.fitted, past.cases.schema) if loaded else None
    new = open_new(data, arguments, past.cases.schema)
    with one_blas_thread():
        estimation = run_estimate(past, new, "arrays" if arrays else new.table.name, applied)
    report = EstimateReport(**vars(estimation))
    report._keywords = not new.table.paths
    return report._made_from(*new.table.files, *past.table.files)


def _load_rule(path: PathLike) -> Rule:
    loaded = load(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(loaded, Rule):
        raise InputError(
            "--rule takes a rule, as `howsure decide` makes. To estimate a repaired forecast, "
            "apply the repair to both tables first."
        )
    return loaded
