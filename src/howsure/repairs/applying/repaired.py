"""New rows, each matched with the part of a repair for its model and group, and their answers.

A *repair* is a fitted correction of a forecast's stated uncertainty. `Cases` holds rows of
forecasts and their outcomes. A *part* is one forecaster's repair for one group, or for all its rows
*pooled*. A *track* is one forecaster's columns for one output. A *key* is a row's labels: its
model, if that is a column, and its group. A *step* is a fitted method of repair. A *band* is an
interval for each row, which a conformal *threshold* widens in multiples of the row's scale of
error, its *unit*. Its *base* is the pair of quantile levels that it starts from. The *limits* are a
floor and a ceiling that no outcome can pass. A *lone quantile* is a forecast of one quantile only,
repaired as a one-sided bound. *Joint* intervals hold all of a row's outputs at once. A row whose
features lie beyond their fitted range is *stretched* about its median, by more the greater its
*reach*: how far its forecast may be off for that reason.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from howsure.common.text import Key, text_order
from howsure.data.cases import Cases
from howsure.maths.novelty.reach import stretch_factor
from howsure.maths.residuals.copula import draw_uniforms
from howsure.maths.threads import CHUNK_VALUES, map_chunks
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.applying.assignment import Assignment, ByKey
from howsure.repairs.applying.new_rows import forecasts_by_group
from howsure.repairs.applying.widening import RowsOutside, WideningFactors, rows_outside
from howsure.repairs.conformal.bands import Band, Bands, Margins, Side, within
from howsure.repairs.conformal.sets import SetRule, without_dips
from howsure.repairs.model import OutputRepair, Part, RepairModel

# A quantile forecast is spread over its grid on the way, however few values are asked for.
_LEAST_WIDTH = 8
_CHUNK_ROWS = CHUNK_VALUES // 4  # an interval has four arrays in use at a time
_FEW_VALUES = 2**13  # fewer quantiles are not worth cutting into chunks


class PartRows(NamedTuple):
    """The rows of one track that hold a forecast, and that one part repairs."""

    part: Part
    repair: OutputRepair
    rows: Ints | slice
    cases: Cases


@dataclass(eq=False)
class Repaired:
    """Every answer runs over the batch's rows, with NaN where a row has no forecast or no repair.

    `track` is a position in the schema's tracks. Two things save time where a caller has them:
    `complete` says that no forecast is missing, and `assignment` is that of these rows' keys.
    Rows beyond the range of the fitted features are widened, unless `widens` is false.
    """

    fitted: RepairModel
    cases: Cases
    _: KW_ONLY
    complete: bool = False
    widens: bool = True
    assignment: InitVar[Assignment | None] = None

    def __post_init__(self, assignment: Assignment | None) -> None:
        """Number the rows by key, and match each key with its parts unless the caller has."""
        self._groups = self.cases.groups("model", "by") if self.cases.schema.grouped else None
        if assignment is None:
            assignment = Assignment(self.fitted, self._groups.keys if self._groups else [()])
        self._assignment = assignment
        self._rows_by_track: dict[int, list[PartRows]] = {}
        self._may_widen = self.widens and bool(self.fitted.reach)

    def __len__(self) -> int:
        return len(self.cases)

    def census(self) -> Counter[Key]:
        """The rows that hold a forecast, by their model if it is a column, and their group."""
        if self.complete and self._groups:
            return self._groups.counts()
        return forecasts_by_group(self.cases)

    def probabilities(self, track: int) -> Floats:
        labels = self.fitted.schema.spec.labels
        return self._by_part(track, _probabilities, (len(labels),) if labels else ())

    def sets(self, level: Fraction, rule: SetRule, allow_empty: bool) -> Bools:
        """(rows, classes): the conformal sets. Unless `allow_empty`, each has its top class.

        A row with no forecast has an empty set. Of classes in order, no set skips a class. `rule`
        says how the sets are built, such as for the smallest size or for coverage of each class.
        """
        spec = self.fitted.schema.spec
        sets: Bools = np.zeros((len(self), len(spec.labels)), dtype=bool)
        for _, repair, rows, cases in self._part_rows(0):
            assert repair.sets is not None
            included = repair.sets.sets(repair.set_probabilities(cases), level, rule, spec.ordered)
            if not allow_empty:
                probs = repair.probability_step.probabilities(cases)
                included |= probs == probs.max(axis=1, keepdims=True)
            sets[rows] = included
        return without_dips(sets) if spec.ordered else sets

    def intervals(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Each row's median, kept within its conformal interval, and that interval's two ends.

        Where all keys share one band, a row's median is its centre + `median_residuals` × its unit.
        """
        median_residuals = self._assignment[track].median_residuals
        few_operations = median_residuals is not None
        if few_operations and len(self.cases) > _CHUNK_ROWS and self._is_complete(track):
            return self._intervals_in_chunks(track, level, side, joint)
        band, below, above = self._band_and_thresholds(track, level, side, joint)
        lower, upper = band.bounds(below, above, self.fitted.schema.tracks[track].limits)
        if median_residuals is None:
            median = self.medians(track)
        else:  # the band is a centre and a unit
            median = self._by_row(median_residuals) * band.unit + band.lower
        return within(median, lower, upper), lower, upper

    def bands(self, track: int, level: Fraction, side: Side = "both", joint: bool = False) -> Bands:
        """Each row's band and thresholds, for a caller that needs scores or other thresholds."""
        band, below, above = self._band_and_thresholds(track, level, side, joint)

        def where_present(values: Floats | float) -> Floats:
            return np.where(self._present[track], values, np.nan)

        def scale() -> Floats:
            """The spread of the conformity scores, by which adaptive intervals size a step."""
            return where_present(self._by_row(self._assignment[track].typical_scores(level, side)))

        limits = self.fitted.schema.tracks[track].limits
        return Bands(band, where_present(below), where_present(above), side, limits, scale)

    def medians(self, track: int) -> Floats:
        if self.fitted.lone_quantile:
            return np.full(len(self), np.nan)
        return self.fitted.schema.tracks[track].limits.clip(self._by_part(track, _medians))

    def quantiles(self, track: int, levels: Floats) -> Floats:
        """The repaired quantiles as (rows, levels), stretched and kept within the limits.

        `levels` is (levels,) or, row by row, (rows, levels).
        """
        from scipy.special import ndtri

        if lone := self.fitted.lone_quantile:
            lone.check_quantiles(levels)
            bound = lone.bound(self.bands(track, lone.level, lone.side).bounds())
            return bound[:, None].repeat(len(levels), axis=1)
        normal_scores = ndtri(np.atleast_2d(levels))

        def values_of(repair: OutputRepair, rows: Ints | slice, cases: Cases) -> Floats:
            scores = normal_scores[rows] if levels.ndim > 1 else normal_scores
            return _quantiles(repair, cases, scores)

        values = self._by_part(track, values_of, normal_scores.shape[1:])
        if self._may_widen and (stretch := self._stretch(track)):
            values = stretch.of_values(values)
        return self.fitted.schema.tracks[track].limits.clip(values)

    def rows_of_method(self, track: int, method: type) -> Bools:
        """The rows that hold a forecast, and whose step is an instance of this method."""
        chosen = np.zeros(len(self), dtype=bool)
        for _, repair, rows, _ in self._part_rows(track):
            chosen[rows] = isinstance(repair.step, method)
        return chosen

    def shortfalls(self, quantile: Floats) -> Floats:
        """Each row's repaired expected shortfall beyond this repaired quantile.

        Its depth is the stated shortfall's distance from the stated quantile, times a fitted
        factor. It keeps within the limits, unless the quantile is on one: it is always strictly
        beyond.
        """
        depths = self._by_part(0, _shortfall_depths)
        if self._may_widen and (stretch := self._stretch(0)):
            depths[stretch.rows] *= stretch.factor
        unlimited = quantile + depths
        limited = self.fitted.schema.tracks[0].limits.clip(unlimited)
        return np.where(limited == quantile, unlimited, limited)

    def draws(self, count: int, random: np.random.Generator) -> Floats:
        """(count, rows, tracks): random outcomes, as the repaired quantiles at uniform levels.

        A part's `dependence` is the empirical copula of its outputs' errors, which ties the levels.
        """
        schema = self.fitted.schema
        draws = np.full((len(self), count, len(schema.tracks)), 0.5)
        for part, rows in self._rows_by_part.items():
            tracks = schema.tracks_of(part.model)
            shape = (len(self) if isinstance(rows, slice) else len(rows), count)
            if part.dependence is None:
                uniforms = np.clip(random.random((*shape, len(tracks))), 2.0**-53, None)
            else:
                uniforms = draw_uniforms(part.dependence, shape, random)
            for output, track in enumerate(tracks):
                draws[rows, :, track] = uniforms[:, :, output]
        for track in range(len(schema.tracks)):
            draws[:, :, track] = self.quantiles(track, draws[:, :, track])
        return draws.transpose(1, 0, 2)

    def _intervals_in_chunks(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        """`intervals`, on chunks of the rows that stay in the processor's cache.

        Where a row takes only a few operations, reading memory is most of the cost.
        """
        median, lower, upper = (np.empty(len(self)) for _ in range(3))
        self._assignment[track].thresholds(level, side, joint)  # once, before the threads start

        def fill(chunk: slice) -> None:
            cases = self.cases[chunk]
            rows = replace(self, cases=cases, complete=True, assignment=self._assignment)
            median[chunk], lower[chunk], upper[chunk] = rows.intervals(track, level, side, joint)

        map_chunks(fill, len(self), CHUNK_VALUES // _CHUNK_ROWS)
        return median, lower, upper

    def _band_and_thresholds(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Band, Floats | float, Floats | float]:
        """Each row's band, stretched if need be, and its thresholds below and above that.

        It takes one call where all keys share a band and a base, and else one for each part.
        """
        repairs = self._assignment[track]
        bases, common_base, margins = repairs.thresholds(level, side, joint)
        if repairs.common_band and common_base and self._is_complete(track):
            band = repairs.common_band.band(self.cases.tracks([track]), common_base)
        else:
            band = Band(*np.full((3, len(self)), np.nan))
            for part, repair, rows, cases in self._part_rows(track):
                band.lower[rows], band.upper[rows], band.unit[rows] = repair.band(
                    cases, bases[part]
                )
        if self._groups:
            margins = Margins(*map(self._by_row, margins))
        below, above = margins.of_rows(band, self.fitted.schema.tracks[track].limits)
        if self._may_widen and (stretch := self._stretch(track)):
            band = stretch.of_band(band)
        return band, below, above

    def _stretch(self, track: int) -> WideningFactors | None:
        """The centres and factors by which to widen the rows beyond the fitted range; or None."""
        if (outside := self.outside) is None:
            return None
        center, half_width = self._unwidened._center_and_half_width(track)
        factor = stretch_factor(outside.reach[:, track], half_width)
        wider = factor > 1
        return WideningFactors(outside.rows[wider], center[wider], factor[wider])

    @cached_property
    def outside(self) -> RowsOutside | None:
        """The rows beyond the fitted range."""
        return rows_outside(self.fitted, self.cases)

    @cached_property
    def _unwidened(self) -> "Repaired":
        """The answers of those rows before widening."""
        assert self.outside is not None
        rows = self.outside.rows
        cases = self.cases if len(rows) == len(self) else self.cases[rows]  # a step may cache them
        return replace(self, cases=cases, widens=False, assignment=self._assignment)

    def _center_and_half_width(self, track: int) -> tuple[Floats, Floats]:
        """Each row's median, and half the width of its 90% interval, to size a stretch by.

        A lone quantile's repair has only one-sided bounds, so those at 50% and 95% are used.
        """
        if self.fitted.lone_quantile:
            center = self.bands(track, Fraction(1, 2), "upper").bounds()[1]
            lower = self.bands(track, Fraction(19, 20), "lower").bounds()[0]
            upper = self.bands(track, Fraction(19, 20), "upper").bounds()[1]
        else:
            center, lower, upper = self.intervals(track, Fraction(9, 10), "both", joint=False)
        return center, (upper - lower) / 2

    def _by_row(self, by_key: ByKey) -> Floats | float:
        """Each row's number, from that of its key. One number for all keys stays one."""
        if isinstance(by_key, float):
            return by_key
        assert self._groups is not None
        return by_key.take(self._groups.codes)

    def _by_part(
        self,
        track: int,
        answer: Callable[[OutputRepair, Ints | slice, Cases], Floats],
        row_shape: tuple[int, ...] = (),
    ) -> Floats:
        """An array over all the rows, of each part's `answer` for its own rows; NaN elsewhere."""
        only = self._assignment[track].only
        if only is not None and self._is_complete(track):
            return answer(only, slice(None), self.cases.tracks([track]))
        answers = np.full((len(self), *row_shape), np.nan)
        for _, repair, rows, cases in self._part_rows(track):
            answers[rows] = answer(repair, rows, cases)
        return answers

    def _is_complete(self, track: int) -> bool:
        return self.complete or bool(self._present[track].all())

    @cached_property
    def _present(self) -> list[Bools]:
        return [forecast.present for forecast in self.cases.forecasts]

    @cached_property
    def _rows_by_part(self) -> dict[Part, Ints | slice]:
        """The rows that each part repairs. Several small groups may share the pooled part."""
        rows_by_key: Mapping[Key, Any] = self._groups.rows() if self._groups else {(): slice(None)}
        row_sets: dict[Part, list[Any]] = {}
        # Seeded draws follow this order, so a saved repair must always meet its parts in it.
        for key in sorted(rows_by_key, key=text_order):
            for part in self.fitted.parts_for(key):
                row_sets.setdefault(part, []).append(rows_by_key[key])
        return {
            part: rows[0] if len(rows) == 1 else np.sort(np.concatenate(rows))
            for part, rows in row_sets.items()
        }

    def _part_rows(self, track: int) -> list[PartRows]:
        if track not in self._rows_by_track:
            self._rows_by_track[track] = list(self._split_by_part(track))
        return self._rows_by_track[track]

    def _split_by_part(self, track: int) -> Iterator[PartRows]:
        """For each part of this track's forecaster, its rows that hold a forecast."""
        cases, side_by_side = self.cases.tracks([track]), self.fitted.schema.tracks[track].model
        present, complete = self._present[track], self._is_complete(track)
        for part, rows in self._rows_by_part.items():
            if side_by_side not in (None, part.model):
                continue
            if not complete:
                rows = np.flatnonzero(present) if isinstance(rows, slice) else rows[present[rows]]
            yield PartRows(part, self._assignment[track].of(part), rows, cases[rows])


def _probabilities(repair: OutputRepair, rows: Ints | slice, cases: Cases) -> Floats:
    return repair.probability_step.probabilities(cases)


def _shortfall_depths(repair: OutputRepair, rows: Ints | slice, cases: Cases) -> Floats:
    assert repair.shortfall_factor is not None
    return repair.shortfall_factor * cases.shortfall_depths


def _medians(repair: OutputRepair, rows: Ints | slice, cases: Cases) -> Floats:
    return repair.number_step.median(cases)


def _quantiles(repair: OutputRepair, cases: Cases, normal_scores: Floats) -> Floats:
    """The repaired quantiles at the levels Φ(normal_scores), in chunks to bound the memory.

    `normal_scores` is (1, levels) or (rows, levels).
    """
    rows, levels = len(cases), normal_scores.shape[1]
    if rows * levels < _FEW_VALUES:
        return repair.number_step.values(cases, normal_scores)
    values = np.empty((rows, levels))

    def fill(chunk: slice) -> None:
        scores = normal_scores if len(normal_scores) == 1 else normal_scores[chunk]
        values[chunk] = repair.number_step.values(cases[chunk], scores)

    map_chunks(fill, rows, max(levels, _LEAST_WIDTH))
    return values
