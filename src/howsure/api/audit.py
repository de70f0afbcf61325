"""`howsure.audit` and its report."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from howsure.api.keywords import lists_roles
from howsure.api.shown import Shown, flat_metrics, metric_figures, verdict_figures
from howsure.auditing.leg_inputs import open_reference, read_leg_inputs
from howsure.auditing.results import ALL_OUTPUTS, Audit
from howsure.auditing.run import audit_dataset
from howsure.common.durations import Span
from howsure.data.dataset import Dataset
from howsure.data.resolve import open_forecasts
from howsure.render.audit.full import full_audit
from howsure.render.audit.short import short_audit
from howsure.render.blocks import ReportContent
from howsure.render.names import group_name
from howsure.roles import TOLERANCE, RoleArguments
from howsure.stats.estimates import Metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(Audit, Shown):
    """What `audit` found: `verdict`, `results`, `comparisons` and `notes`. Print it to read it."""

    def _full_report(self) -> ReportContent:
        return full_audit(self)

    def _short_report(self, room: int) -> ReportContent:
        return short_audit(self, room)

    def to_metrics(self) -> dict[str, float]:
        """A flat dict of numbers, for an experiment tracker. A key is like `"model/brier_low"`.

        `passed` and `failed` are 0 or 1. Where there are several, a key starts with the model, the
        output and the group. There, all but letters, digits, spaces and hyphens becomes `_`.

        Besides each figure, there are `rows`, `effective_rows`, `shown_within`, and a `judged` of 0
        for a named baseline. A pair of models has `difference`, `ratio` and `real`, as in `"old vs
        new/ratio"`.
        """
        named_figures = []
        for result in self.results:
            figures = verdict_figures(result.verdict)
            figures |= {"rows": result.rows, "effective_rows": result.effective_rows}
            if not result.judged:
                figures["judged"] = 0
            if result.shown_within is not None:
                figures["shown_within"] = result.shown_within
            for name, metric in result.metrics.items():
                figures |= metric_figures(name, metric)
            output = "all outputs" if result.output == ALL_OUTPUTS else result.output
            group = group_name(result.group) or None
            named_figures.append(([result.model, output, group], figures))
        for comparison in self.comparisons:
            figures = metric_figures(
                "difference", Metric(comparison.value, comparison.low, comparison.high)
            )
            figures |= metric_figures("ratio", comparison.ratio) | {"real": float(comparison.real)}
            pair = f"{comparison.a} vs {comparison.b}"
            named_figures.append(
                ([pair, comparison.output, group_name(comparison.group) or None], figures)
            )
        return flat_metrics([*named_figures, ([], verdict_figures(self.verdict))])

    def plot(self) -> dict[str, "Figure"]:
        """The plots that the data supports, as Matplotlib figures by name.

        Where each model or output has its own, the name is like `"reliability: ENS"`.

        - `reliability`: how often the event, or the top class, happened at each stated probability.
          Its band holds 90% of calibrated curves.
        - `coverage`, `pit`: stated against observed coverage, and where outcomes fall in the
          forecast. A U in the second means too narrow, a hump too wide, and a slope biased.
        - `spread`, `ranges`: errors against the stated spread, and rates in each range of the
          forecast.
        - `slices`, `time`: stated and observed rates in each slice, and in each stretch of time.
        - `breaches`, `zones`: each stated tail's breaches over time, and its Basel zone.
        - `models`, `outputs`, `groups`, `group coverage`: the calibration gap or the coverage of
          each.
        - `differences`, `models by groups`: each pair's lead, and the relative scores in each
          group.
        - `split`, `error`: miscalibration against discrimination, and the error rate among the
          surest rows.
        - `legs`, `profile`: the three legs, and three rows' bands across the outputs.

        The bands of `breaches`, `zones` and `time` take rows as independent. A page shows only the
        worst panels of a plot, and these have all. To save a figure whose names are in another
        script, Matplotlib needs a font for it.

        >>> report = audit(outcome=[0, 1, 1, 0], prob=[0.2, 0.7, 0.9, 0.4])
        >>> list(report.plot())
        ['reliability', 'error']
        """
        from howsure.render.audit.charts import audit_charts
        from howsure.render.plots.export import figures

        return figures(audit_charts(self))

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame with a row for each result; each metric has its `_low` and `_high`."""
        rows = []
        for result in self.results:
            row: dict[str, Any] = {
                "model": result.model,
                "output": result.output,
                "group": group_name(result.group) or None,
                "verdict": result.verdict,
                "response": result.response,
                "judged": result.judged,
                "rows": result.rows,
                "skipped": result.skipped,
                "effective_rows": result.effective_rows,
                "shown_within": result.shown_within,
                "findings": ", ".join(finding.code for finding in result.findings),
            }
            for name, metric in result.metrics.items():
                row |= metric_figures(name, metric)
            rows.append(row)
        labels = dict.fromkeys(("model", "output", "group", "response"), pl.String)
        return pl.DataFrame(rows, schema_overrides=labels, infer_schema_length=None)


@lists_roles("audit")
def audit(
    data: Any = None,
    *,
    tolerance: float = TOLERANCE,
    reference: Any = None,
    delay: Span | None = None,
    baseline: str | None = None,
    margin: float | None = None,
    reruns: bool = False,
    scale: str | None = None,
    **roles: Unpack[RoleArguments],
) -> Report:
    """Check whether forecasts' stated uncertainty can be trusted, and say why not.

    `data` is a path, a glob or a list of paths, or a pandas, Polars or Dask frame, and each role
    then names its columns. Without `data`, each role is an array. `tolerance` is the calibration
    gap that does not matter. `reference` is the data that the model was built on: a table, or an
    array of the regime's values. `delay` is how long an outcome takes to be known, such as "20d";
    left out, it is the layout's longest lead, or else estimated from the errors. `baseline` names a
    forecaster that is measured and not judged. Another fails if it is shown to score worse by over
    `margin`, a share of the baseline's score that is 0.01 by default. A hub's baseline is taken by
    its name, for comparisons only, unless `baseline` is "". `reruns` says that the `members` are
    runs of one model, which differ by seed or resampling. With `scale="log"`, scores of numbers are
    taken on log(1 + y). Bad input raises `InputError`.

    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> outcome = random.normal(0, 2, size=1000)
    >>> report = audit(outcome=outcome, mean=np.zeros(1000), sd=np.ones(1000))
    >>> report.verdict
    'fail'
    >>> report.results[0].findings[0].code
    'overconfident'
    """
    table, schema = open_forecasts(data, roles)
    dataset = Dataset.read(table, schema.to_judge().with_delay(delay).with_scale(scale))
    earlier = None if reference is None else open_reference(reference, schema, table)
    legs, series = read_leg_inputs(table, schema, earlier, reruns)
    if earlier:
        dataset = replace(dataset, schema=dataset.schema.with_notes(*earlier.left_out()))
    audited = audit_dataset(
        dataset, None if data is None else table, tolerance, series, baseline, margin, legs=legs
    )
    report = Report(**vars(audited))
    report._keywords = not table.paths
    return report._made_from(*table.files, *(earlier.files if earlier else ()))
