"""Put together the result of each stratum of one track."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from howsure.auditing import legs
from howsure.auditing.comparisons import Contender
from howsure.auditing.judging import (
    EvidenceWords,
    despite_lost,
    judge,
    missing_faults,
    skill_faults,
    tolerance_of,
)
from howsure.auditing.passes import Passes
from howsure.auditing.pictures import Pictures
from howsure.auditing.reading import Criteria, Fault, Reading
from howsure.auditing.remedies import Remedies
from howsure.auditing.replicates import Agreement, replicate_variance
from howsure.auditing.results import Group, Result
from howsure.data.schema import Track
from howsure.forecasts.base import NumberForecast
from howsure.stats.estimates import Metric
from howsure.stats.reference import Familiarity, Reference
from howsure.stats.summary import Sums

References = Callable[[Track, Group | None], dict[str, Reference]]

_DRIFT = (
    " Its calibration also varies from one stretch to another, and the intervals allow for that."
)
_BOUNDS = {"coverage": (0, 1), "accuracy": (0, 1), "log_score": (-np.inf, np.inf)}


@dataclass(frozen=True, eq=False)
class TrackStreams:
    """One track, on the whole table or by group."""

    passes: Passes
    track: Track
    grouped: bool
    background: Sums
    summary: Sums
    criteria: Criteria
    remedies: Remedies
    references: References | None

    @cached_property
    def reading(self) -> Reading:
        return self.passes.lens.read(self.summary, self.background, self.criteria)

    @cached_property
    def _scores(self) -> dict[str, list[Metric | None]]:
        # A score can drift with the difficulty of the cases where calibration does not.
        evidence, found = self.reading.evidence, {}
        for name, tally in self.summary["scores"].items():
            calm = self.reading.calm if name == "coverage" else None
            estimate = evidence.merged_for([tally]).average(tally, calm)
            found[name] = estimate.metrics(*_BOUNDS.get(name, (0, np.inf)))
        return found

    @cached_property
    def _series(self) -> dict[Any, Sums]:
        return {
            name: Sums(
                mean=moments.center(),
                sd=moments.sd(lost=1),
                points=moments.weight,
                distance=self.summary["series"][name] / np.maximum(moments.weight, 1),
            )
            for name, moments in self.background["series"].items()
        }

    def results(self) -> Iterator[Result]:
        plan = self.passes.plan
        groups, words = plan.group_labels(self.grouped), EvidenceWords(plan)
        for stratum in map(int, np.flatnonzero(self.summary["counted"]["rows"])):
            model, group = divmod(stratum, len(groups))
            yield self._result(
                stratum, self.track.model or plan.models[model], groups[group], words
            )

    def contenders(self) -> Iterator[Contender]:
        plan, halvings = self.passes.plan, self.reading.evidence.halvings
        variance, df = np.zeros(len(halvings)), np.ones(len(halvings))
        if "replicates" in self.summary:
            variance, df = replicate_variance(
                self.summary["replicates"], self.background["replicates"]
            )
        size = plan.group_count(self.grouped)
        for index, model in enumerate(plan.models):
            own = slice(index * size, (index + 1) * size)
            yield Contender(self.track.model or model or "", halvings[own], variance[own], df[own])

    def _result(
        self, stratum: int, model: str | None, group: Group | None, words: EvidenceWords
    ) -> Result:
        reading, blank = self.reading, self.passes.lens.blank
        rows, units = (
            int(self.summary["counted"]["rows"][stratum]),
            int(reading.evidence.units[stratum]),
        )
        metrics = {
            name: m for name, each in self._scores.items() if (m := each[stratum]) is not None
        }
        metrics |= {"calibration_gap": reading.gaps.metric(stratum), **reading.metrics(stratum)}
        level = self.passes.schema.level
        if isinstance(blank, NumberForecast) and blank.reachable(level) < level:
            metrics["coverage_reachable"] = Metric(blank.reachable(level))

        agreement = None
        if "replicates" in self.summary:
            agreement = Agreement.of(
                self.summary["replicates"], self.background["replicates"], stratum
            )
        familiarity = self._familiarity(stratum, group)
        three = (
            legs.aleatoric_leg(metrics),
            legs.epistemic_leg(agreement, blank.confidence is not None),
            legs.distributional_leg(familiarity, self.references is not None),
        )
        metrics |= {leg.name: Metric(leg.value) for leg in three if leg.value is not None}

        judged = judge(reading, stratum, self.passes.schema)
        judged = despite_lost(judged, reading, stratum, self.background["lost"][stratum])
        unskilled = skill_faults(metrics.get("skill"), reading, stratum, judged.faults)
        faults = (
            judged.faults + unskilled if judged.verdict == "fail" else unskilled + judged.faults
        )
        faults += legs.replicate_faults(agreement, any(f.code == "overconfident" for f in faults))
        if familiarity is not None and familiarity.departure:
            faults.append(Fault("out-of-reference", familiarity.departure))
        faults += judged.doubts + missing_faults(int(self.background["unlabelled"][stratum]), rows)
        effective = round(reading.effective_rows[stratum])
        drifts = reading.drifts is not None and bool(reading.drifts[stratum])
        return Result(
            model=model,
            output=self.track.output,
            group=group,
            rows=rows,
            skipped=int(self.background["skipped"][stratum]),
            effective_rows=effective,
            units=units,
            evidence=words.say(reading.evidence, stratum, effective) + _DRIFT * drifts,
            verdict=judged.verdict,
            tolerance=tolerance_of(reading, stratum),
            rows_needed=judged.rows_needed,
            metrics=metrics,
            findings=tuple(self.remedies.finding(fault, self.track.model) for fault in faults),
            legs=three,
            pictures=Pictures() if self.grouped else reading.pictures(stratum, self.passes.plan),
        )

    def _familiarity(self, stratum: int, group: Group | None) -> Familiarity | None:
        """Of several series, the one that departs, or else reads highest."""
        if self.references is None:
            return None
        plan = self.passes.plan
        outputs = 1 if plan.schema.roles.regime else len(plan.schema.outputs)
        looks = len(self._series) * plan.group_count(self.grouped) * outputs
        found = [
            familiarity
            for name, reference in self.references(self.track, group).items()
            if (familiarity := reference.compare(self._series[name], stratum, looks)) is not None
        ]
        return max(found, key=lambda f: (f.departure is not None, f.value), default=None)
