"""The two passes over the rows. Each turns a batch into a summary, on whichever machine has it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from howsure.auditing.claims import tally_claims
from howsure.auditing.comparisons import summarise_pairs
from howsure.auditing.placing import Placement, Rows, rows_where
from howsure.auditing.plan import Plan
from howsure.auditing.reading import Lens
from howsure.auditing.replicates import count_replicates, summarise_replicates
from howsure.data.cases import Batch, keys_of
from howsure.data.reference import regime_series
from howsure.data.schema import Schema
from howsure.forecasts.base import Claim, Forecast, NumberForecast, Share
from howsure.maths.types import Bools, Floats, Ints
from howsure.stats.reference import series_distances, series_moments
from howsure.stats.summary import Moments, Sums, sum_by
from howsure.stats.units import Term, Units

_DIFFERING = (
    "outcomes that differ within one case (which is right only if each says whether its own call "
    "was correct: otherwise add columns to --case)"
)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of one track that can be scored."""

    stated: Bools
    usable: Bools
    rows: Rows
    forecast: Forecast
    outcome: Floats


@dataclass(frozen=True, eq=False)
class Passes:
    """Summaries are keyed by (track, grouped)."""

    plan: Plan
    lens: Lens[Any]
    has_reference: bool

    @property
    def schema(self) -> Schema:
        return self.plan.schema

    def background(self, batch: Batch) -> Sums:
        placement, samples = self._placed(batch)
        unused = ~np.any([sample.usable for sample in samples], axis=0)
        summary = Sums(skipped=int(unused.sum()), remarks=Sums())
        empty = batch.frame.filter(unused).null_count().row(0, named=True) if unused.any() else {}
        summary["empty"] = Sums({key: count for key, count in empty.items() if count})
        summary["remarks"][_DIFFERING] = self._differing(placement, samples)
        for track, sample in enumerate(samples):
            summary["remarks"] += Sums(sample.forecast.remarks())
            ragged = int((~sample.forecast.present).sum())
            lost = self._lost(batch, samples, track)
            for grouped in self.plan.views:
                units = placement.units(grouped, sample.rows)
                found = self.lens.background(sample.forecast, sample.outcome, units)
                unlabelled = sample.stated & np.isnan(batch.outcomes[track])
                found["rows"] = sum_by(units.stratum, None, units.size)
                found["skipped"] = self._count(placement, grouped, ~sample.usable)
                found["unlabelled"] = self._count(placement, grouped, unlabelled)
                found["lost"] = self._count_lost(placement, grouped, lost, units)
                found["ragged"] = ragged
                if placement.replicate is not None:
                    replicate = placement.replicate[sample.rows]
                    found["replicates"] = count_replicates(
                        units, replicate, len(self.plan.replicates)
                    )
                found["series"] = Sums(
                    {
                        name: series_moments(series, units)
                        for name, series in self._series(batch, track, sample)
                    }
                )
                summary[track, grouped] = found
        return summary

    def summarise(self, batch: Batch, background: Sums) -> Sums:
        placement, samples = self._placed(batch)
        summary, main_scores = Sums(), []
        for track, sample in enumerate(samples):
            forecast, outcome = sample.forecast, sample.outcome
            scores = forecast.scores(outcome, self.schema.level)
            score = scores[forecast.main_score].values
            ragged = bool(background[track, False]["ragged"])
            main_scores.append(score)
            if ragged and placement.case is not None and self.schema.roles.model:
                alike = forecast.on_equal_terms(placement.case[sample.rows])
                main_scores[-1] = alike.scores(outcome, self.schema.level)[alike.main_score].values
            against_constant = forecast.skill_scores(outcome, scores)
            for grouped in self.plan.views:
                units, known = placement.units(grouped, sample.rows), background[track, grouped]
                found = self.lens.summarise(forecast, outcome, against_constant, units, known)
                found["counted"] = units.count()
                found["scores"] = Sums(
                    {
                        name: units.summarise(
                            Term.of_some(values, noise) if ragged else Term(values, noise=noise)
                        )
                        for name, (values, noise) in scores.items()
                    }
                )
                if placement.replicate is not None:
                    cases = batch.frame.select(self.plan.case).filter(sample.usable)
                    found["replicates"] = summarise_replicates(
                        forecast,
                        score,
                        units,
                        placement.replicate[sample.rows],
                        cases,
                        known["replicates"],
                    )
                found["series"] = Sums(
                    {
                        name: series_distances(series, units, known["series"][name])
                        for name, series in self._series(batch, track, sample)
                    }
                )
                summary[track, grouped] = found
        return (
            summary
            + self._pairs(placement, samples, main_scores)
            + self._joint(batch, placement, samples)
        )

    def _placed(self, batch: Batch) -> tuple[Placement, list[Sample]]:
        placement, samples = Placement.of(batch, self.plan), []
        for forecast, outcome in zip(batch.forecasts, batch.outcomes, strict=True):
            stated = forecast.stated
            usable = stated & ~np.isnan(outcome) & placement.known
            rows = rows_where(usable)
            samples.append(Sample(stated, usable, rows, forecast[rows], outcome[rows]))
        return placement, samples

    def _differing(self, placement: Placement, samples: list[Sample]) -> int:
        """Rows whose outcome is not that of the other models or replicates on their case."""
        roles, sample = self.schema.roles, samples[0]
        if placement.case is None or not (roles.model or roles.replicate):
            return 0
        case = placement.case[sample.rows]
        spans = Moments.of(case, sample.outcome, None, len(placement.case))
        return int((spans.most > spans.least)[case].sum())

    def _count(self, placement: Placement, grouped: bool, chosen: Bools) -> Floats:
        rows = np.flatnonzero(chosen)
        rows = rows[(placement.model[rows] >= 0) & ((placement.group[rows] >= 0) | (not grouped))]
        return sum_by(placement.stratum(grouped, rows), None, self.plan.strata(grouped))

    def _lost(self, batch: Batch, samples: list[Sample], track: int) -> Bools:
        """The rows that have an outcome and were meant to count, and yet cannot be scored."""
        lost = ~samples[track].usable & ~np.isnan(batch.outcomes[track])
        if batch.weights is not None:
            lost &= batch.weights != 0
        if not lost.any():
            return lost
        # Side by side, a row that only other forecasters fill is one that long form would not have.
        tracks = self.schema.tracks
        own = [i for i, each in enumerate(tracks) if each.model == tracks[track].model]
        filled = np.array([sample.stated for sample in samples])
        return np.asarray(lost & (filled[own].any(axis=0) | ~filled.any(axis=0)))

    def _count_lost(self, placement: Placement, grouped: bool, lost: Bools, units: Units) -> Floats:
        """(strata, 2): rows and weight. A row that names no model could be any model's."""
        rows, groups = np.flatnonzero(lost), self.plan.group_count(grouped)
        rows = rows[(placement.group[rows] >= 0) | (not grouped)]
        # The model -1 comes first, and is then added to the others.
        cell = placement.stratum(grouped, rows) + groups
        weights = None if placement.weights is None else np.nan_to_num(placement.weights[rows])
        totals = [np.bincount(cell, each, units.size + groups) for each in (None, weights)]
        by_model = np.column_stack(totals).reshape(-1, groups, 2)
        return np.asarray((by_model[1:] + by_model[0]).reshape(-1, 2), dtype=np.float64)

    def _series(self, batch: Batch, track: int, sample: Sample) -> Iterator[tuple[str, Floats]]:
        if self.has_reference:
            regimes = [
                batch.frame[key].to_numpy()[sample.rows] for key in keys_of(self.schema, "regime")
            ]
            yield from regime_series(
                self.schema, self.schema.tracks[track], regimes, sample.outcome
            )

    def _pairs(self, placement: Placement, samples: list[Sample], scores: list[Floats]) -> Sums:
        summary = Sums()
        if self.schema.roles.model and not self.plan.case:
            return summary
        for output in self.schema.outputs:
            scored: list[tuple[Ints, Floats]] = []
            tracks = [i for i, track in enumerate(self.schema.tracks) if track.output == output]
            if len(tracks) * len(self.plan.models) < 2:
                continue
            for track in tracks:
                rows = np.flatnonzero(samples[track].usable)
                for model in range(len(self.plan.models)):
                    own = (placement.model[rows] == model) & ~np.isnan(scores[track])
                    scored.append((rows[own], scores[track][own]))
            for grouped in self.plan.views:
                summary["pairs", output, grouped] = summarise_pairs(placement, grouped, scored)
        return summary

    def _joint(self, batch: Batch, placement: Placement, samples: list[Sample]) -> Sums:
        """For each forecaster of several outputs: how often every output is inside at once."""
        summary, tracks = Sums(), self.schema.tracks
        for model in dict.fromkeys(track.model for track in tracks if track.output is not None):
            own = [index for index, track in enumerate(tracks) if track.model == model]
            usable = np.all([samples[i].usable & batch.forecasts[i].present for i in own], axis=0)
            rows = rows_where(usable)
            share = self._all_inside(
                [(batch.forecasts[i][rows], batch.outcomes[i][rows]) for i in own]
            )
            for grouped in self.plan.views:
                units: Units = placement.units(grouped, rows)
                summary["joint", model, grouped] = Sums(
                    counted=units.count(),
                    claims=tally_claims([share] if share else [], units),
                    skipped=self._count(placement, grouped, ~usable),
                )
        return summary

    def _all_inside(self, outputs: list[tuple[Forecast, Floats]]) -> Share | None:
        level, size = self.schema.level, len(outputs[0][1])
        strict, inclusive = np.ones(size), np.ones(size)
        for forecast, outcome in outputs:
            bounds = forecast.interval(level) if isinstance(forecast, NumberForecast) else None
            if bounds is None:
                return None
            strict *= (bounds[0] < outcome) & (outcome < bounds[1])
            inclusive *= (bounds[0] <= outcome) & (outcome <= bounds[1])
        return Share(Claim((1 - level) / 2, (1 + level) / 2), strict, inclusive)
