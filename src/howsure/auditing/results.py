"""What an audit finds, as plain data.

The tolerance is the largest gap between an observed and a stated rate that a pass allows. A leg is
one of three sources of uncertainty: noise, disagreement between runs, or novelty. A case is one
event, which several rows may forecast, and `Cases` holds rows of forecasts and their outcomes. A
schema describes a table's forecasts; its roles say which column holds what.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from howsure.auditing.findings.faults import Fault
from howsure.auditing.findings.readings import WhatIsShown
from howsure.auditing.findings.responses import ResponseName
from howsure.auditing.pictures import Pictures
from howsure.data.cases import Cases
from howsure.data.left_out import Caveat
from howsure.data.schema import Schema
from howsure.stats.estimates import Metric
from howsure.stats.verdict import Verdict

Group = dict[str, str | None]

FORMAT = 1
ALL_OUTPUTS = "(all)"


class Checked(StrEnum):
    """Where a forecast was checked, beyond its average. The values are those in the JSON."""

    RANGES = "across the range of its forecasts"
    NEAR_CERTAIN = "where it is near certain"
    TAILS = "in its stated tails"
    SHORTFALL = "in its expected shortfall"
    FAR_MISSES = "for huge misses"
    OVER_TIME = "over time"
    CALENDAR = "across the calendar"
    SLICES = "in slices of its features"


@dataclass(frozen=True)
class Finding:
    """A fault or a doubt, in words. `fault` is what the message says, as data.

    `command` is the `fit` call that repairs it, kept apart so that it is never wrapped.
    """

    code: str
    message: str
    remedy: str
    command: str | None = None
    fault: Fault | None = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, str]:
        remedy = f"{self.remedy} To repair it: {self.command}" if self.command else self.remedy
        return {"code": self.code, "message": self.message, "remedy": remedy}


@dataclass(frozen=True)
class Leg:
    """One leg of uncertainty. `value` is None where it was not measured; `advice` says why.

    `beside` gives what the value alone does not show. The leg is `wanted` in the text if the audit
    was asked for it, even where there were then too few points to measure it.
    """

    name: str
    value: float | None
    advice: str
    beside: str = ""
    wanted: bool = field(default=True, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "wanted"}


@dataclass(frozen=True)
class Tail:
    """The backtest of outcomes "below" or "above" a quantile, or "outside" an interval.

    It counts rows, whatever their weights and units. `christoffersen_p` needs one row a time, and
    the shortfall's figures need a stated one. The `latest` figures are of the last 250 times that
    have rows, and need a time.
    """

    level: float
    side: str
    rows: int
    expected: float
    breaches: int
    kupiec_p: float
    christoffersen_p: float | None
    zone: str
    shortfall_z2: float | None = None
    shortfall_p: float | None = None
    latest_rows: int | None = None
    latest_breaches: int | None = None
    latest_zone: str | None = None


@dataclass(frozen=True)
class Slice:
    """The rows that the condition `where` selects, in which a rate is not as stated.

    The `subject` is what the rate counts, such as outcomes inside an interval. `low` and `high` are
    a 95% interval from those of the rows that had no say in choosing the slice. `rates_in` gives
    its stated and observed rates under another forecast of one output.
    """

    where: str
    rows: int
    stated: float
    observed: float
    low: float
    high: float
    subject: str
    rates_in: Callable[[Cases], tuple[float, float] | None] | None = field(
        default=None, repr=False, compare=False
    )

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rates_in"}


@dataclass(frozen=True)
class Result:
    """One model, for one output, on the whole table or on one group.

    `evidence` says in words what the rows are worth. `rows_needed` goes with `unsure`. `checked`
    says where it was looked at, beyond its average. `shown_within` is the smallest tolerance at
    which its rates would pass, and None where there is none. A named baseline is not `judged`:
    its verdict has no bearing on the audit's.
    """

    model: str | None
    output: str | None
    group: Group | None
    rows: int
    skipped: int
    effective_rows: int
    units: int
    evidence: str
    verdict: Verdict
    tolerance: float
    rows_needed: int | None
    shown_within: float | None
    metrics: dict[str, Metric]
    findings: tuple[Finding, ...]
    legs: tuple[Leg, ...] = ()
    tails: tuple[Tail, ...] = ()
    checked: tuple[Checked, ...] = ()
    slices: tuple[Slice, ...] = ()
    judged: bool = True
    response: ResponseName | None = None  # what its three legs call for
    response_reason: str | None = None
    shown: WhatIsShown = field(default=WhatIsShown(), repr=False, compare=False)
    pictures: Pictures = field(default=Pictures(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON data, without the two fields that only reports use."""
        nested = {
            "metrics": {name: metric.to_dict() for name, metric in self.metrics.items()},
            "findings": [finding.to_dict() for finding in self.findings],
            "legs": [leg.to_dict() for leg in self.legs],
            "tails": [asdict(tail) for tail in self.tails],
            "checked": [where.value for where in self.checked],
            "slices": [part.to_dict() for part in self.slices],
        }
        plain = {k: value for k, value in vars(self).items() if k not in ("shown", "pictures")}
        return plain | nested


@dataclass(frozen=True)
class Comparison:
    """The score of `a` less that of `b` on the cases that both have; lower is better.

    The lead is `real` if the interval leaves out 0. The intervals are widened so that at most 5%
    of the real leads are expected to be false. `ratio` is the score of `a` over that of `b`.
    """

    a: str
    b: str
    metric: str
    value: float
    low: float | None
    high: float | None
    real: bool
    cases: int
    output: str | None = None
    group: Group | None = None
    ratio: Metric = field(default=Metric(math.nan))

    def to_dict(self) -> dict[str, Any]:
        figures = Metric(self.value, self.low, self.high).to_dict()
        return vars(self) | figures | {"ratio": self.ratio.to_dict()}


@dataclass(frozen=True, repr=False)
class Audit:
    """Results for the whole table come first, then those of groups.

    `level` is that of `coverage` and `width`. `caveats` are on the audit as a whole. It is `daily`
    if its times are mostly successive days.
    """

    kind: str
    verdict: Verdict
    results: tuple[Result, ...]
    comparisons: tuple[Comparison, ...]
    caveats: tuple[Caveat, ...]
    schema: Schema
    source: str
    level: float | None
    skipped: int
    baseline: str | None = None
    daily: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        """The caveats, as sentences."""
        return tuple(map(str, self.caveats))

    @property
    def main_score(self) -> str:
        return self.schema.main_score

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON data. Its first note, `reading`, is how the table was read."""
        return {
            "format": FORMAT,
            "kind": self.kind,
            "verdict": self.verdict,
            "roles": self.schema.roles.to_dict(),
            "level": self.level,
            "baseline": self.baseline,
            "scale": "log" if self.schema.log_scores else None,
            "delay": str(self.schema.delay.duration) if self.schema.delay else None,
            "skipped": self.skipped,
            "notes": list(filter(None, (self.schema.roles.reading, *self.notes))),
            "results": [result.to_dict() for result in self.results],
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
        }
