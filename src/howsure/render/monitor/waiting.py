"""A monitor's estimates for the periods that still wait for their outcomes."""

from howsure.common.text import percent
from howsure.estimating.results import BLIND_SPOT, EstimateResult
from howsure.monitoring.results import WaitingPeriods, Watch
from howsure.render.audit.tables import VALUE_AND_INTERVAL
from howsure.render.blocks import (
    ROW_NAMES,
    Cell,
    ColumnHead,
    EntryLimit,
    Paragraph,
    Sentence,
    TableBlock,
    sentences,
)
from howsure.render.digits import rounded_cell
from howsure.render.monitor.periods import when
from howsure.render.names import joined, metric_name
from howsure.stats.estimates import Metric


def _leading_metric(watch: Watch, estimate: EstimateResult) -> str:
    """What a forecast of a number promises; or else the main score."""
    known = estimate.reference_metrics
    tails = [key for key in known if key.startswith("share_below_")]
    wanted = ("coverage", *tails, watch.schema.forecast_type.main_score, *known)
    return next((key for key in wanted if key in known), "")


def _span(watch: Watch, waiting: WaitingPeriods) -> str:
    first, last = when(watch, waiting.since), when(watch, waiting.until)
    return first if first == last else f"{first} to {last}"


def _figures(watch: Watch, estimate: EstimateResult) -> tuple[str, Cell, Cell]:
    """The leading metric's name, its estimate, and its value in the reference."""
    key = _leading_metric(watch, estimate)
    if key not in estimate.metrics:
        return "", Cell("none"), Cell("")
    metric = estimate.metrics[key]
    before = rounded_cell(key, Metric(estimate.reference_metrics[key]), [metric])
    return metric_name(key, watch.schema.level), rounded_cell(key, metric), before


def latest_estimates(watch: Watch, limit: EntryLimit) -> Paragraph:
    """A sentence for each model and output, on the last of its stretches."""
    latest = {(one.estimate.model, one.estimate.output): one for one in watch.waiting}
    texts = [
        Sentence(_sentence(watch, waiting), joined(*names)) for names, waiting in latest.items()
    ]
    return Paragraph(texts, "Estimate", limit=limit)


def _sentence(watch: Watch, waiting: WaitingPeriods) -> str:
    estimate, span = waiting.estimate, _span(watch, waiting)
    name, value, before = _figures(watch, estimate)
    outside = f"{percent(estimate.outside)} of the rows lie outside the reference"
    if not name:
        return f"None for {span}: {outside}."
    figure = f"{name} is about {value.text} ({value.under})"
    text = f"For {span}, {figure}, against {before.text} in the reference"
    if estimate.outside >= 0.01:
        text += f"; {outside}"
    return f"{text}. It cannot see a change in what the inputs mean, or all of a new base rate."


def waiting_table(watch: Watch) -> TableBlock:
    columns = [ROW_NAMES, ColumnHead("outside"), ColumnHead("figure", "left")]
    rows = []
    for waiting in watch.waiting:
        estimate = waiting.estimate
        name, value, before = _figures(watch, estimate)
        label = joined(estimate.model, estimate.output, _span(watch, waiting))
        rows.append([Cell(label), Cell(percent(estimate.outside)), Cell(name), value, before])
    return TableBlock(
        "Estimates for periods that await outcomes",
        [*columns, VALUE_AND_INTERVAL._replace(name="estimate"), ColumnHead("reference")],
        rows,
        notes=sentences(BLIND_SPOT),
    )
