"""What an estimate finds, as plain data.

The *reference* is past rows with outcomes. A new row is *outside* if the reference has too few rows
like it to speak for it. An *input* is a feature, a `--by` group or a summary of the forecast.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from howsure.data.left_out import Caveat
from howsure.data.schema import Schema
from howsure.stats.estimates import Metric

Familiarity = Literal["familiar", "shifted", "outside"]
Dependence = Literal["cluster", "time"]

FORMAT = 1
BLIND_SPOT = (
    "No estimate can see a change in what the inputs mean for the outcome, and it sees a new base "
    "rate only in part."
)


def worst(verdicts: Iterable[Familiarity]) -> Familiarity:
    return max(verdicts, key=get_args(Familiarity).index, default="familiar")


class Shares(NamedTuple):
    """The share of rows with some `values`, such as "above 3", on each side."""

    values: str
    reference: float
    new: float


@dataclass(frozen=True)
class MovedInput:
    """An input whose distribution moved.

    `distance` is the total variation: the share of rows that would have to change their value.
    `outside` is the share of new rows that this input alone puts outside. `largest` is the set of
    values whose share changed most.
    """

    name: str
    of_forecast: bool
    distance: float
    outside: float
    largest: Shares
    histogram: tuple[Shares, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "histogram"}
        return plain | {"largest": self.largest._asdict()}


@dataclass(frozen=True)
class EstimateResult:
    """One model, for one output, on all the new rows or on one group.

    `metrics` are for the new rows that are not `outside`, and there are none if over half are.
    Only `rule_share` is of all the new rows. `reference_metrics` are the reference's own figures.
    `effective_rows` is what the reference is worth once it is reweighted. The intervals allow for
    the dependence in `allows_for`. `acted_outside` counts the outside rows on which a rule acts.
    """

    verdict: Familiarity
    rows: int
    reference_rows: int
    outside: float
    effective_rows: int = 0
    metrics: dict[str, Metric] = field(default_factory=dict)
    reference_metrics: dict[str, float] = field(default_factory=dict)
    changes: tuple[MovedInput, ...] = ()
    allows_for: tuple[Dependence, ...] = ()
    acted_outside: int | None = None
    model: str | None = None
    output: str | None = None
    group: dict[str, str | None] | None = None

    @property
    def shifted(self) -> list[str]:
        """The features that moved, most first."""
        return [change.name for change in self.changes if not change.of_forecast]

    def to_dict(self) -> dict[str, Any]:
        before = {name: Metric(x).to_dict()["value"] for name, x in self.reference_metrics.items()}
        names = {"model": self.model, "output": self.output, "group": self.group}
        nested = {
            "metrics": {name: metric.to_dict() for name, metric in self.metrics.items()},
            "reference_metrics": before,
            "changes": [change.to_dict() for change in self.changes],
            "allows_for": list(self.allows_for),
            "shifted": self.shifted,
        }
        return names | vars(self) | nested


class RuleTarget(NamedTuple):
    """The `metric` of which a rule made its promise: at most the `target`, or else at least."""

    metric: str
    target: float
    at_most: bool

    def shortfalls(self, metric: Metric) -> tuple[float, float]:
        """The least and the most by which the promise is missed, over the metric's interval."""
        low, high = metric.low or 0.0, 1.0 if metric.high is None else metric.high
        if self.at_most:
            return low - self.target, high - self.target
        return self.target - high, self.target - low


@dataclass(frozen=True, repr=False)
class Estimation:
    """Results for all the new rows come first, then those of groups.

    `level` is that of `coverage` and `width`. `skipped` counts the new rows that were not used.
    """

    kind: str
    verdict: Familiarity
    results: tuple[EstimateResult, ...]
    caveats: tuple[Caveat, ...]
    schema: Schema
    source: str
    level: float | None
    skipped: int
    rule: RuleTarget | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats, as sentences."""
        return tuple(map(str, self.caveats))

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data."""
        return {
            "format": FORMAT,
            "kind": self.kind,
            "verdict": self.verdict,
            "roles": self.schema.roles.to_dict(),
            "level": self.level,
            "skipped": self.skipped,
            "rule": self.rule and self.rule._asdict(),
            "notes": list(filter(None, (self.schema.roles.reading, *self.notes, BLIND_SPOT))),
            "results": [result.to_dict() for result in self.results],
        }
