"""What the isotonic curve of the outcomes on the probabilities shows (CORP).

That is the reliability picture, the split of the Brier score, the aleatoric leg, and whether the
probabilities are reversed. The same pooled forecasts show how well they rank the rows.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from howsure.auditing.checks.base import Assessment, Check, Fault, Strata
from howsure.auditing.pictures import Reliability
from howsure.auditing.plan import Plan
from howsure.auditing.results import Leg
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability, Event
from howsure.maths.isotonic import (
    Pooled,
    Steps,
    aurc,
    auroc,
    coarse,
    error_curve,
    isotonic_steps,
    mistakes,
)
from howsure.maths.scores import aleatoric_leg, probability_bins
from howsure.maths.types import Bools, Floats
from howsure.stats.estimates import Metric, share_metric
from howsure.stats.summary import Keyed, Sums, sum_by
from howsure.stats.terms import Units

# The exact curve holds every distinct forecast, which a worker should not send back.
EXACT_ROWS = 2_000_000
EXACT_ROWS_ON_A_CLUSTER = 100_000
_ECE_BINS = 10
_CELLS = 200  # in the picture

_FEWEST_BINS, _MOST_BINS, _BINS_IN_ALL = 256, 2**16, 2**21


class Decomposition(Check):
    needs = Ability.PROBABILITIES

    @property
    def _exact_rows(self) -> int:
        return EXACT_ROWS_ON_A_CLUSTER if self.plan.remote else EXACT_ROWS

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        event = next(cases.forecast.events(cases.outcome))
        bins = probability_bins(event.prob, _ECE_BINS)
        return Sums(
            ece=units.totals(event.happened - event.prob, bins, _ECE_BINS),
            outcome=units.totals(cases.outcome),
            pooled=_pool(event, units, *_bins_for(prepared["rows"], self._exact_rows)),
        )

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        schema, pools = self.plan.schema, _Pools(sums["pooled"])
        blank, is_event = schema.blank(), schema.can(Ability.EVENT)
        subjects = [event.subject for event in blank.events(np.empty(0))]
        for each in strata:
            weight = float(strata.counted["weight"][each.stratum, 0])
            each.metrics["ece"] = Metric(float(np.abs(sums["ece"][each.stratum]).sum() / weight))
            pooled = pools[each.stratum]
            if blank.classes == 2 and each.tracking < 0:
                rate = float(sums["outcome"][each.stratum, 0] / weight)
                _question_direction(
                    each, pooled, rate, subjects[-1], _reversal_remedy(each, self.plan)
                )
            _add_ranking(each, pooled, schema.two_sided, drawn=not strata.grouped)
            if strata.grouped and not is_event:
                continue
            steps = isotonic_steps(pooled)
            if is_event:
                _add_split(each, steps, weight)
            if not strata.grouped:
                each.pictures["reliability"] = _reliability(
                    subjects[0], pooled, steps, each.effective_rows
                )

    def notes(self, prepared: Sequence[Sums]) -> Iterator[str]:
        pooling = (_bins_for(each["rows"], self._exact_rows) for each in prepared)
        if counts := [bins for binned, bins in pooling if binned.any()]:
            yield (
                f"Past {self._exact_rows:,} rows, the isotonic step (the Brier split and the "
                f"reliability curve) pools forecasts into {min(counts):,} or more bins. "
                "AUROC and AURC count the rows of a bin as tied."
            )


def _add_ranking(each: Assessment, pooled: Pooled, either_side: bool, drawn: bool) -> None:
    cells, rows = coarse(pooled), each.effective_rows
    if (ranked := auroc(pooled, cells)) is not None:
        rate = float(cells.events.sum() / cells.weights.sum())
        each.metrics["auroc"] = share_metric(*ranked, rows, each.units, rate)
    wrong = mistakes(cells, either_side)
    each.metrics["aurc"] = share_metric(*aurc(wrong), rows, each.units)
    if drawn:
        each.pictures["error"] = error_curve(wrong)


def _add_split(each: Assessment, steps: Steps, weight: float) -> None:
    base_rate = min(float(steps.weight @ steps.rate / weight), 1.0)
    uncertainty = base_rate * (1 - base_rate)
    discrimination = float(steps.weight @ (steps.rate - base_rate) ** 2 / weight)
    miscalibration = each.metrics["brier"].value + discrimination - uncertainty
    each.metrics |= {
        "miscalibration": Metric(max(miscalibration, 0.0)),
        "discrimination": Metric(discrimination),
        "uncertainty": Metric(uncertainty),
    }
    left = max(4 * (uncertainty - discrimination), 0.0)
    if each.metrics["brier"].value < uncertainty / 2:
        advice = "The forecaster explains most of this noise."
    else:
        advice = "More rows will not remove this noise. Better inputs, or a better model, might."
    beside = f"{left:.3f} is left after the forecaster's skill."
    each.add_leg(Leg("aleatoric", aleatoric_leg(base_rate), advice, beside))


def _question_direction(
    each: Assessment, pooled: Pooled, rate: float, subject: str, remedy: str
) -> None:
    """The rate falls as the probability rises. If 1 − p scores better, that is the one fault."""
    prob, hits, misses = pooled.values, pooled.events, pooled.weights - pooled.events
    turned = hits @ prob**2 + misses @ (1 - prob) ** 2
    shown = [f for f in each.faults if not f.local and f.code != "certain-and-wrong"]
    if not shown or turned >= hits @ (1 - prob) ** 2 + misses @ prob**2:
        return
    skill = 1 - turned / pooled.weights.sum() / (rate * (1 - rate))
    told = (
        f"It looks reversed: the higher it puts {subject}, the less often that happens. Turned "
        f"round, its skill would be {skill:z.2f}."
    )
    each.faults = [*(f for f in each.faults if f.local), Fault("reversed", told, remedy)]


def _reversal_remedy(result: Assessment, plan: Plan) -> str:
    schema = plan.schema
    if schema.can(Ability.CLASSES):
        return "Check that each column is named for the class that it is about."
    if result.group is not None or len(schema.tracks) * len(plan.models) > 1:
        # --positive would turn round the other groups and models too.
        return "Check whether these rows hold the probability of the other outcome."
    if schema.roles.positive is not None:
        return "If it is the probability of the other label, give that one as --positive."
    return "If it is the probability that the outcome is 0 (false, no), say so with --positive 0."


def _reliability(subject: str, pooled: Pooled, steps: Steps, effective_rows: float) -> Reliability:
    values, weights = pooled.values, pooled.weights
    # Half by mass and half by value, so that both crowded and empty stretches are resolved.
    position = np.cumsum(weights) / weights.sum() + values
    cell = np.minimum((position * _CELLS / 2).astype(np.intp), _CELLS - 1)
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    mass, stated, events = (
        np.add.reduceat(part, starts) for part in (weights, weights * values, pooled.events)
    )
    return Reliability(
        subject, steps, Pooled(np.clip(stated / mass, 0, 1), mass, events), effective_rows
    )


def _bins_for(rows: Floats, exact_rows: int) -> tuple[Bools, int]:
    """Which strata are pooled into bins rather than by distinct forecast, and into how many."""
    bins = int(np.clip(_BINS_IN_ALL // len(rows), _FEWEST_BINS, _MOST_BINS))
    return (rows > bins) & (rows.sum() > exact_rows), bins


def _pool(event: Event, units: Units, binned: Bools, bins: int) -> Sums:
    stratum, prob = units.stratum, event.prob
    totals = {
        "weight": units.weighted(np.ones(len(prob))),
        "events": units.weighted(event.happened),
    }
    summary = Sums()
    if binned.any():
        # Bins are even in the arcsine of √p, so finest near 0 and 1.
        cell = np.rint(np.arcsin(np.sqrt(prob)) * ((bins - 1) * 2 / np.pi)).astype(np.intp)
        for name, values in totals.items():
            summary[name] = sum_by(stratum * bins + cell, values, units.size * bins).reshape(
                -1, bins
            )
        exact = ~binned[stratum]
        stratum, prob = stratum[exact], prob[exact]
        totals = {name: values[exact] for name, values in totals.items()}
    frame = pl.DataFrame({"stratum": stratum, "prob": prob + 0.0, **totals})
    summary["exact"] = Keyed.of(frame, ["stratum", "prob"], weight="sum", events="sum")
    return summary


class _Pools:
    """Each stratum's pooled forecasts, from the sum of `_pool` over the batches."""

    def __init__(self, summary: Sums) -> None:
        self._summary = summary
        exact = summary["exact"].frame()
        self._streams, *self._exact = (column.to_numpy() for column in exact)

    def __getitem__(self, stratum: int) -> Pooled:
        start, stop = np.searchsorted(self._streams, [stratum, stratum + 1])
        if stop > start:
            return Pooled(*(column[start:stop] for column in self._exact))
        weights, events = self._summary["weight"][stratum], self._summary["events"][stratum]
        used = np.flatnonzero(weights)
        values = np.sin(used * np.pi / 2 / (len(weights) - 1)) ** 2
        return Pooled(values, weights[used], events[used])
