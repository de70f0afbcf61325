"""The result for all outputs at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from howsure.auditing.claims import ClaimsReading
from howsure.auditing.judging import EvidenceWords, judge
from howsure.auditing.pictures import Pictures, Profile
from howsure.auditing.plan import Plan
from howsure.auditing.reading import Criteria
from howsure.auditing.remedies import Remedies
from howsure.auditing.results import ALL_OUTPUTS, Result
from howsure.data.cases import Batch
from howsure.forecasts.base import NumberForecast
from howsure.stats.estimates import Evidence, Metric
from howsure.stats.summary import Sums
from howsure.stats.verdict import combined

_PROFILE_ROWS = 3


def joint_results(
    plan: Plan,
    side: str | None,
    grouped: bool,
    summary: Sums,
    outputs: Sequence[Result],
    criteria: Criteria,
    remedies: Remedies,
) -> Iterator[Result]:
    """`side` names one of the forecasters side by side; `outputs` are the results so far.

    Joint coverage is judged only where it was promised. The verdict is also that of the outputs.
    """
    of_stream = defaultdict(list)
    for result in outputs:
        of_stream[result.model, str(result.group)].append(result)
    reading = ClaimsReading(summary, criteria) if summary["claims"] else None
    evidence = reading.evidence if reading else Evidence.of(summary["counted"])
    coverage = evidence.mean(reading.inclusive[0]).metrics(0, 1) if reading else None
    groups, words = plan.group_labels(grouped), EvidenceWords(plan)
    for stratum in map(int, np.flatnonzero(summary["counted"]["rows"])):
        model, group = side or plan.models[stratum // len(groups)], groups[stratum % len(groups)]
        own = of_stream[model, str(group)]
        effective = (
            round(reading.effective_rows[stratum])
            if reading
            else min(r.effective_rows for r in own)
        )
        metrics = {
            "calibration_gap": max(
                (r.metrics["calibration_gap"] for r in own), key=lambda m: m.value
            )
        }
        if coverage and (covered := coverage[stratum]):
            widths = np.array([result.metrics["width"].value for result in own])
            # Outputs have units of their own, which only a geometric mean can combine.
            width = float(np.exp(np.log(widths).mean())) if (widths > 0).all() else 0.0
            metrics |= {"coverage": covered, "width": Metric(width)}
        result = Result(
            model=model,
            output=ALL_OUTPUTS,
            group=group,
            rows=int(summary["counted"]["rows"][stratum]),
            skipped=int(summary["skipped"][stratum]),
            effective_rows=effective,
            units=int(evidence.units[stratum]),
            evidence=words.say(evidence, stratum, effective),
            verdict=combined(result.verdict for result in own),
            tolerance=criteria.tolerance,
            rows_needed=max((r.rows_needed for r in own if r.rows_needed), default=None),
            metrics=metrics,
            findings=(),
        )
        if reading and plan.schema.roles.joint:
            judged = judge(reading, stratum, plan.schema)
            result = replace(
                result,
                verdict=combined([result.verdict, judged.verdict]),
                rows_needed=judged.rows_needed or result.rows_needed,
                metrics=metrics | {"calibration_gap": reading.gaps.metric(stratum)},
                findings=tuple(remedies.finding(f, side) for f in judged.faults + judged.doubts),
                pictures=Pictures() if grouped else reading.pictures(stratum, plan),
            )
        yield result if result.verdict == "unsure" else replace(result, rows_needed=None)


def with_profile(result: Result, plan: Plan, batch: Batch, background: Sums) -> Result:
    """Add the first few whole rows of the batch, to be drawn with their bands."""
    schema = plan.schema
    tracks = [i for i, track in enumerate(schema.tracks) if track.model in (None, result.model)]
    whole = np.all([batch.forecasts[i].present & ~np.isnan(batch.outcomes[i]) for i in tracks], 0)
    stratum = 0
    if schema.roles.model:
        stratum = plan.models.index(result.model)
        whole &= (batch.frame["model"] == result.model).fill_null(False).to_numpy()
    rows, columns, scales = np.flatnonzero(whole)[:_PROFILE_ROWS], [], []
    for index in tracks:
        forecast = batch.forecasts[index][rows]
        if not isinstance(forecast, NumberForecast) or not len(rows):
            return result
        if (bounds := forecast.interval(schema.level)) is None:
            return result
        columns.append((bounds[0], forecast.center, bounds[1], batch.outcomes[index][rows]))
        moments = background[index, False]["outcome"]
        scales.append((moments.mean[stratum], moments.sd()[stratum]))
    names = tuple(schema.tracks[index].output or "" for index in tracks)
    profile = Profile(names, *np.transpose(columns, (1, 2, 0)), *np.transpose(scales))
    return replace(result, pictures=replace(result.pictures, profile=profile))
