"""What reports and charts call metrics, verdicts, models, outputs and groups."""

from collections.abc import Sequence
from typing import NamedTuple

from howsure.auditing.results import ALL_OUTPUTS, Group, Result
from howsure.common.text import EMPTY, level_text
from howsure.render.lines import shorten
from howsure.stats.verdict import Verdict


class MetricWords(NamedTuple):
    name: str
    meaning: str


# In the order of a table of scores. A metric that is not here goes by its key.
METRICS = {
    "rps": MetricWords(
        "RPS", "Ranked probability score: a near miss costs less than a far one. Lower is better."
    ),
    "brier": MetricWords(
        "Brier score", "Mean squared error of the probabilities. Lower is better."
    ),
    "brier_of_mean": MetricWords(
        "Brier score of the mean", "That of the runs' mean forecast on each case."
    ),
    "miscalibration": MetricWords(
        "miscalibration", "The part of the Brier score that a repair could remove."
    ),
    "discrimination": MetricWords(
        "discrimination", "What it gains by telling cases apart. Higher is better."
    ),
    "uncertainty": MetricWords("uncertainty", "The Brier score of always stating the base rate."),
    "log_loss": MetricWords(
        "log loss",
        "Punishes confident misses; one certain miss makes it infinite. Lower is better.",
    ),
    "accuracy": MetricWords(
        "accuracy", "The share of rows in which the likeliest answer was right."
    ),
    "crps": MetricWords(
        "CRPS", "Error of the whole forecast, in the outcome's units. Lower is better."
    ),
    "crps_fair": MetricWords("fair CRPS", "CRPS, without the handicap of having few members."),
    "log_score": MetricWords(
        "log score", "How surprised the forecast was by the outcome. Lower is better."
    ),
    "wis": MetricWords(
        "WIS", "Error of the quantiles together, in the outcome's units. Lower is better."
    ),
    "overprediction": MetricWords("overprediction", "The part of the WIS from being too high."),
    "underprediction": MetricWords("underprediction", "The part of the WIS from being too low."),
    "dispersion": MetricWords("dispersion", "The part of the WIS from being wide."),
    "interval_score": MetricWords(
        "interval score", "Width, plus a penalty for misses. Lower is better."
    ),
    "mae": MetricWords(
        "mean absolute error", "Of the forecast's centre, in the outcome's units. Lower is better."
    ),
    "rmse_of_run": MetricWords("RMSE of a run", "Root mean squared error of one run's centre."),
    "rmse_of_mean": MetricWords("RMSE of the mean", "The same, of the runs' mean on each case."),
    "coverage": MetricWords("coverage", "The share of outcomes inside the interval."),
    "coverage_reachable": MetricWords(
        "most its members can cover",
        "What a right ensemble of this size would cover.",
    ),
    "width": MetricWords("width", "The interval's mean width, in the outcome's units."),
    "skill": MetricWords(
        "skill against a constant",
        "1 is perfect; 0 is no better than always saying the same.",
    ),
    "relative_score": MetricWords(
        "relative score",
        "Its score against all the models' on common cases. 1 is the baseline, or else average.",
    ),
    "calibration_gap": MetricWords(
        "calibration gap",
        "The largest distance between what was stated and what happened.",
    ),
    "calibration_slope": MetricWords(
        "calibration slope", "1 is right. Under 1, the probabilities are too extreme."
    ),
    "calibration_intercept": MetricWords(
        "calibration intercept", "0 is right. Under 0, the probabilities are too high."
    ),
    "shortfall_ratio": MetricWords(
        "shortfall ratio",
        "The total loss beyond the quantile, over what is stated. 1 is right.",
    ),
    "auroc": MetricWords(
        "AUROC",
        "How often an event, or a right top class, ranks above another row. 0.5 is chance.",
    ),
    "aurc": MetricWords(
        "AURC",
        "Mean error of the likeliest answer, from the surest rows down. Lower is better.",
    ),
    "ece": MetricWords("ECE", "Mean gap over ten bins. It decides nothing here."),
    "mace": MetricWords(
        "mean calibration error", "Mean distance between stated and observed shares."
    ),
    "event_rate": MetricWords("event rate", "The share of rows in which the event happens."),
    "observed_over_expected": MetricWords(
        "observed over expected",
        "How often it happens, over how often it is stated to. 1 is right.",
    ),
    "rule_error": MetricWords("rule's error", "The share of wrong rows, where the rule acts."),
    "rule_precision": MetricWords("rule's precision", "The share of events, where the rule acts."),
    "rule_recall": MetricWords("rule's recall", "The share of events on which the rule acts."),
    "rule_share": MetricWords("rule acts on", "The share of rows on which the rule acts."),
}
VERDICT_WORDS: dict[Verdict, str] = {"pass": "Pass", "fail": "Fail", "unsure": "Unsure"}
BASELINE = "baseline"  # in place of the verdict of a model that is not judged
JOINT_COVERAGE_NOTE = "Coverage of all outputs is the share of rows with every output inside."
_METRICS_OF_AN_INTERVAL = ("coverage", "width", "interval_score")
_LONGEST_NAME_IN_A_LIST = 60


def metric_name(metric: str, level: float | None = None) -> str:
    """With the `level`, if it is given and the metric is of an interval."""
    name = METRICS[metric].name if metric in METRICS else metric.replace("_", " ")
    return f"{name} {at_level(metric, level)}".rstrip()


def at_level(metric: str, level: float | None) -> str:
    if metric in _METRICS_OF_AN_INTERVAL and level is not None:
        return f"at {level_text(level)}"
    return ""


def joined(*names: str | None) -> str:
    """Those that are not empty, between commas."""
    return ", ".join(filter(None, names))


def first_few(names: Sequence[str], separator: str, most: int = 5) -> str:
    """As in "a, b and 3 more"."""
    text = separator.join(shorten(name, _LONGEST_NAME_IN_A_LIST) for name in names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def group_name(group: Group | None) -> str:
    labels = (group or {}).items()
    return ", ".join(f"{column} {EMPTY if label is None else label}" for column, label in labels)


def model_and_output(model: str | None, output: str | None) -> str:
    """Empty for a lone forecaster's one output."""
    return joined(model, "all outputs" if output == ALL_OUTPUTS else output)


def result_name(result: Result) -> str:
    """Empty for a lone forecaster's one output on the whole table."""
    return joined(model_and_output(result.model, result.output), group_name(result.group))


def row_name(result: Result) -> str:
    """Without the names of the grouping columns, which a table's title gives once."""
    labels = [label or EMPTY for label in (result.group or {}).values()]
    return joined(*labels, model_and_output(result.model, result.output))
