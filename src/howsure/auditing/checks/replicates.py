"""How far do the replicates of one model agree? The epistemic leg, and copies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from howsure.auditing.checks.base import Check, Fault, Strata
from howsure.auditing.results import Leg
from howsure.common.text import counted
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.maths.scores import epistemic_leg
from howsure.maths.types import Floats
from howsure.stats.summary import Sums, ratio, sum_by
from howsure.stats.terms import Units

# Replicates then differ from their mean by 10 points, as a root mean square.
_HIGH_DISAGREEMENT = 0.04


class Replicates(Check):
    given = "replicate"

    def prepare(self, cases: Cases, units: Units) -> Sums:
        replicate, count = (
            self.plan.numbered(cases, "replicate"),
            len(self.plan.positions["replicate"]),
        )
        return Sums(weight=units.totals(None, replicate, count))

    def summarise(self, cases: Cases, units: Units, prepared: Sums) -> Sums:
        forecast, weight = cases.forecast, prepared["weight"]
        replicate, score = (
            self.plan.numbered(cases, "replicate"),
            cases.scores[forecast.main_score].values if forecast.main_score else cases.outcome,
        )
        level, count = units.levels["case"], weight.shape[1]
        rows = level.sums(np.ones(len(score)))

        def deviation(values: Floats) -> Floats:
            with np.errstate(invalid="ignore"):  # scores may be infinite
                return values - level.spread(level.sums(values) / rows)

        stated = np.column_stack(list(forecast.arrays.values())) + 0.0
        hashes = (
            pl.DataFrame(stated, orient="row")
            .with_columns(case=cases.case_hashes)
            .hash_rows()
            .to_numpy()
        )
        summary = Sums(score=units.totals(deviation(score), replicate, count))
        everyone = (weight > 0).sum(axis=1)[level.stratum]
        for name, chosen in (("common", rows == everyone), ("shared", rows > 1)):
            used = level.spread(chosen.astype(np.float64))
            fingerprints = np.zeros(weight.shape, dtype=np.uint64)
            np.add.at(fingerprints, (units.stratum, replicate), hashes * used.astype(np.uint64))
            summary[name] = Sums(
                cases=sum_by(level.stratum, chosen.astype(np.float64), units.size),
                weight=units.totals(used),
                fingerprints=fingerprints,
            )
            if cases.schema.can(Ability.EVENT):
                summary[name]["variance"] = units.totals(deviation(forecast.prob) ** 2 * used)
                slope = (cases.outcome - forecast.prob) * (2 * forecast.prob - 1)
                summary[name]["slope"] = units.totals(slope * used)
        return summary

    def assess(self, sums: Sums, prepared: Sums, strata: Strata) -> None:
        strata.luck = _luck(sums, prepared["weight"])
        for each in strata:
            if agreement := _Agreement.of(sums, prepared["weight"], each.stratum):
                each.faults += _faults(agreement, each.has("overconfident"))
                if agreement.disagreement is not None:
                    each.add_leg(_leg(agreement, agreement.disagreement))


@dataclass(frozen=True)
class _Agreement:
    """One stratum's replicates on the cases compared. `disagreement` is D, if it is defined.

    Noise of variance s² in a calibrated probability p lowers the mean of (outcome − p)(2p − 1) by
    2s². It is `mostly_noise` if the variance between replicates accounts for half of that mean.
    """

    replicates: int
    distinct: int
    cases: int
    disagreement: float | None
    mostly_noise: bool

    @classmethod
    def of(cls, summary: Sums, weight: Floats, stratum: int) -> Self | None:
        # The cases that all have; or, where a run is patchy or cut short, those that two have.
        enough = 2 * summary["common"]["cases"][stratum] >= summary["shared"]["cases"][stratum]
        summary = summary["common" if enough else "shared"]
        present, cases = weight[stratum] > 0, int(summary["cases"][stratum])
        if present.sum() < 2 or not cases:
            return None
        distinct = len(np.unique(summary["fingerprints"][stratum, present]))
        disagreement, mostly_noise, count = None, False, int(present.sum())
        if "variance" in summary:
            variance = summary["variance"][stratum, 0] / summary["weight"][stratum, 0]
            disagreement = 4 * float(variance) if distinct > 1 else 0.0
            slope = summary["slope"][stratum, 0] / summary["weight"][stratum, 0]
            mostly_noise = bool(0 < -slope / 2 < 2 * variance * count / (count - 1))
        return cls(count, distinct, cases, disagreement, mostly_noise)


def _luck(summary: Sums, weight: Floats) -> tuple[Floats, Floats]:
    """What the luck of the replicates adds to the variance of each stratum's score, and its df."""
    share = ratio(weight, weight.sum(axis=1, keepdims=True))
    count = ratio(1, (share**2).sum(axis=1))  # a replicate with few rows counts for less
    squares = ((share * ratio(summary["score"], weight)) ** 2).sum(axis=1)
    return squares * ratio(count, np.where(count > 1 + 1e-9, count - 1, 0)), np.maximum(
        count - 1, 1
    )


def _leg(agreement: _Agreement, disagreement: float) -> Leg:
    value = epistemic_leg(disagreement, agreement.cases)
    if disagreement >= _HIGH_DISAGREEMENT:
        advice = "Keep looking: the runs disagree, so more evidence would help."
    elif value >= _HIGH_DISAGREEMENT:
        advice = "Keep looking: there are few cases."
    else:
        advice = "A low reading proves nothing: runs can be copies, or agree and be wrong."
    beside = (
        f"{counted(agreement.distinct, 'distinct stream')} among {agreement.replicates}, on "
        f"{counted(agreement.cases, 'case')}; "
        f"averaging them gains {disagreement / 4:.4f} of Brier score."
    )
    return Leg("epistemic", value, advice, beside)


def _faults(agreement: _Agreement, overconfident: bool) -> list[Fault]:
    found, count, disagreement = [], agreement.replicates, agreement.disagreement
    if agreement.distinct < count:
        told = f"Only {agreement.distinct} of its {count} replicates differ; the rest are copies."
        if agreement.distinct == 1:
            told = f"Its {count} replicates are one stream copied {count} times."
        remedy = "Check that the seed reaches the model, and count copies as one run."
        found.append(Fault("replicates-identical", told, remedy))
    noisy = overconfident and agreement.mostly_noise
    if disagreement is not None and (disagreement >= _HIGH_DISAGREEMENT or noisy):
        told = (
            f"On the same case, its {count} replicates typically lie "
            f"{50 * disagreement**0.5:.0f} points from their mean."
        )
        remedy = "Keep looking: train on more data. Meanwhile, average the replicates."
        found.append(Fault("replicates-disagree", told, remedy))
    elif disagreement is not None and overconfident:
        told = f"Its {count} replicates agree with each other, and are overconfident together."
        remedy = "Do not take the replicates' agreement as evidence."
        found.append(Fault("confidently-wrong", told, remedy, repairable=True))
    return found
