"""New rows, each matched with the part of a repair that is its own, and the answers for them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from howsure.common.text import Key, text_order
from howsure.data.cases import Cases, rows_where
from howsure.data.groups import Groups
from howsure.forecasts.base import Claim
from howsure.maths.residuals.copula import draw_uniforms
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.conformal.bands import Band, Bands, Margins, Side, within
from howsure.repairs.conformal.sets import SetRule
from howsure.repairs.methods.numbers.location_scale import LocationScaleMethod
from howsure.repairs.model import Part, RepairModel

# A quantile forecast is spread over its grid on the way, however few values are asked for.
_LEAST_WIDTH = 8


class Piece(NamedTuple):
    """The rows of one track that one part repairs."""

    repair: Any
    rows: Ints | slice
    cases: Cases
    part: Part


@dataclass(frozen=True, eq=False)
class Repaired:
    """Every answer runs over the batch's rows, with NaN where a row has no forecast or no repair.

    `track` is a position in the schema's tracks.
    """

    fitted: RepairModel
    cases: Cases

    def __len__(self) -> int:
        return len(self.cases)

    def census(self) -> Counter[Key]:
        """The rows that hold a forecast, by their model if it is a column, and their group."""
        present = np.logical_or.reduce(self._present)
        if self._groups is None:
            return +Counter[Key]({(): int(present.sum())})
        return self._groups[rows_where(present)].counts()

    def probabilities(self, track: int) -> Floats:
        classes = len(self.fitted.schema.spec.labels)
        pieces = self._pieces(track)
        found = [piece.repair.step.probabilities(piece.cases) for piece in pieces]
        return self._spread(pieces, found, (classes,) if classes else ())

    def sets(self, level: Fraction, rule: SetRule, allow_empty: bool) -> Bools:
        """A row with no forecast has an empty set."""
        sets = np.zeros((len(self), len(self.fitted.schema.spec.labels)), dtype=bool)
        for repair, rows, cases, _ in self._pieces(0):
            found = repair.sets.sets(repair.conformal_step.probabilities(cases), level, rule)
            if not allow_empty:
                probs = repair.step.probabilities(cases)
                found |= probs == probs.max(axis=1, keepdims=True)
            sets[rows] = found
        return sets

    def bands(self, track: int, level: Fraction, side: Side = "both", joint: bool = False) -> Bands:
        """The track's conformal bands; see `Bands` for what can be asked of them."""
        spec = self.fitted.schema.spec

        def typical(part: Part, repair: Any) -> list[float]:
            return [repair.start(spec, level, side)[1].typical]

        def scale() -> Floats:
            return self._each(track, typical, 1)[0]

        def base(part: Part) -> Claim:
            repair = part.outputs[self._output(track)]
            if joint and part.joint:
                return repair.base_like(spec, part.joint_start(spec, level, side)[0])
            return repair.start(spec, level, side)[0]

        bases = {base(part) for part in self._own_parts(track) if part}
        if len(bases) == 1 and self._share_a_band(track):
            step = self._repairs(track)[0].conformal_step
            band = step.band(self.cases.tracks([track]), bases.pop())
        else:
            pieces = self._pieces(track)
            bands = [
                piece.repair.conformal_step.band(piece.cases, base(piece.part)) for piece in pieces
            ]
            band = Band(*(self._spread(pieces, [each[i] for each in bands]) for i in range(3)))
        margins = self._each(track, partial(self._thresholds, track, level, side, joint), 4)
        limits = self.fitted.schema.tracks[track].limits
        below, above = Margins(*margins).of_rows(band, limits)
        return Bands(band, below, above, side, limits, scale)

    def medians(self, track: int) -> Floats:
        if self.fitted.lone_quantile:
            return np.full(len(self), np.nan)
        pieces = self._pieces(track)
        found = self._spread(pieces, [each.repair.step.median(each.cases) for each in pieces])
        return self.fitted.schema.tracks[track].limits.clip(found)

    def intervals(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The median, kept within the interval, and the interval's ends."""
        steps = (repair.step for repair in self._repairs(track))
        if self._share_a_band(track) and isinstance(next(steps), LocationScaleMethod):
            return self._shared_intervals(
                track, partial(self._thresholds, track, level, side, joint)
            )
        lower, upper = self.bands(track, level, side, joint).bounds()
        return within(self.medians(track), lower, upper), lower, upper

    def _thresholds(
        self,
        track: int,
        level: Fraction,
        side: Side,
        joint: bool,
        part: Part,
        repair: Any,
    ) -> Any:
        spec = self.fitted.schema.spec
        thresholds = repair.start(spec, level, side)[1]
        if joint and part.joint:
            margins = part.joint_start(spec, level, side)[1].at(self._output(track), level, side)
            return Margins(*margins, *thresholds.to_limits(level))
        return thresholds.margins(level, side, repair.step.per_side)

    def _shared_intervals(
        self, track: int, thresholds: Callable[[Part, Any], Any]
    ) -> tuple[Floats, Floats, Floats]:
        """Where groups differ only in a few numbers, each chunk of rows looks up its own."""
        cases, step = self.cases.tracks([track]), self._repairs(track)[0].step
        by_key = self._by_key(track, lambda p, r: (*thresholds(p, r), r.step.median_residual), 5)
        median, lower, upper = (np.empty(len(self)) for _ in range(3))

        def fill(chunk: slice) -> None:
            center, unit = step.locate(cases[chunk])
            *margins, middle = by_key.take(self._groups.codes[chunk] if self._groups else [0], 1)
            band = Band(center, center, unit)
            below, above = Margins(*margins).of_rows(band, cases.limits)
            ends = lower[chunk], upper[chunk] = band.bounds(below, above, cases.limits)
            median[chunk] = within(middle * unit + center, *ends)

        map_chunks(fill, len(self), 8)
        return median, lower, upper

    def quantiles(self, track: int, levels: Floats) -> Floats:
        """(rows, levels), for levels that are (levels,) or, row by row, (rows, levels)."""
        from scipy.special import ndtri

        if lone := self.fitted.lone_quantile:
            lone.check_quantiles(levels)
            bound = lone.bound(self.bands(track, lone.level, lone.side).bounds())
            return bound[:, None].repeat(len(levels), axis=1)
        scores, pieces = ndtri(np.atleast_2d(levels)), self._pieces(track)
        found = [_values(each, scores[each.rows] if levels.ndim > 1 else scores) for each in pieces]
        return self.fitted.schema.tracks[track].limits.clip(
            self._spread(pieces, found, scores.shape[1:])
        )

    def draws(self, count: int, random: np.random.Generator) -> Floats:
        """(count, rows, tracks). A forecaster's outputs are drawn together."""
        schema = self.fitted.schema
        draws = np.full((len(self), count, len(schema.tracks)), 0.5)
        for part, rows in self._parts:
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

    @cached_property
    def _present(self) -> list[Bools]:
        return [forecast.present for forecast in self.cases.forecasts]

    @cached_property
    def _groups(self) -> Groups | None:
        return self.cases.groups("model", "by") if self.cases.schema.keys("model", "by") else None

    @cached_property
    def _parts_of_keys(self) -> list[list[Part]]:
        return [self.fitted.parts_for(key) for key in (self._groups.keys if self._groups else [()])]

    def _output(self, track: int) -> int:
        return self.fitted.schema.output_of[track]

    def _own_parts(self, track: int) -> list[Part | None]:
        """For each key, the part that repairs this track."""
        model = self.fitted.schema.tracks[track].model
        if model is None:
            return [parts[0] if parts else None for parts in self._parts_of_keys]
        return [next(p for p in parts if p.model == model) for parts in self._parts_of_keys]

    def _repairs(self, track: int) -> list[Any]:
        output = self._output(track)
        return [part.outputs[output] for part in self._own_parts(track) if part]

    def _share_a_band(self, track: int) -> bool:
        methods = {type(repair.step) for repair in self._repairs(track)}
        whole = self._present[track].all() and all(self._parts_of_keys)
        return len(methods) == 1 and methods.pop().one_band and bool(whole)

    def _by_key(self, track: int, figures: Callable[[Part, Any], Any], count: int) -> Floats:
        """(count, keys)"""
        output, parts = self._output(track), self._own_parts(track)
        found = [figures(p, p.outputs[output]) if p else [np.nan] * count for p in parts]
        return np.ascontiguousarray(np.transpose(found))

    def _each(self, track: int, figures: Callable[[Part, Any], Any], count: int) -> list[Floats]:
        """Each of a part's `count` figures, for every row."""
        by_key = self._by_key(track, figures, count)
        groups, absent = self._groups, np.flatnonzero(~self._present[track])
        found: dict[bytes, Floats] = {}  # a symmetric band's two thresholds are spread once
        for own in by_key:
            if own.tobytes() not in found:
                values = own.take(groups.codes) if groups else own.repeat(len(self))
                values[absent] = np.nan
                found[own.tobytes()] = values
        return [found[own.tobytes()] for own in by_key]

    @cached_property
    def _parts(self) -> list[tuple[Part, Ints | slice]]:
        shares: dict[Part, list[Any]] = {}
        by_key: Mapping[Key, Any] = self._groups.rows() if self._groups else {(): slice(None)}
        # Seeded draws follow this order, so a saved repair must always meet its parts in it.
        for key in sorted(by_key, key=text_order):
            for part in self.fitted.parts_for(key):
                shares.setdefault(part, []).append(by_key[key])
        return [
            (part, rows[0] if len(rows) == 1 else np.sort(np.concatenate(rows)))
            for part, rows in shares.items()
        ]

    @cached_property
    def _kept_pieces(self) -> dict[int, list[Piece]]:
        return {}

    def _pieces(self, track: int) -> list[Piece]:
        if track not in self._kept_pieces:
            self._kept_pieces[track] = list(self._find_pieces(track))
        return self._kept_pieces[track]

    def _find_pieces(self, track: int) -> Iterator[Piece]:
        schema, cases = self.fitted.schema, self.cases.tracks([track])
        present, model = self._present[track], schema.tracks[track].model
        output, gaps = self._output(track), not present.all()
        for part, rows in self._parts:
            if model in (None, part.model):
                if gaps:
                    rows = (
                        np.flatnonzero(present) if isinstance(rows, slice) else rows[present[rows]]
                    )
                yield Piece(part.outputs[output], rows, cases[rows], part)

    def _spread(
        self, pieces: list[Piece], values: list[Any], shape: tuple[int, ...] = ()
    ) -> Floats:
        if pieces and isinstance(pieces[0].rows, slice) and np.ndim(values[0]):
            return np.asarray(values[0])
        spread = np.full((len(self), *shape), np.nan)
        for piece, own in zip(pieces, values, strict=True):
            spread[piece.rows] = own
        return spread


def _values(piece: Piece, scores: Floats) -> Floats:
    rows, step = len(piece.cases), piece.repair.step
    if rows * scores.shape[1] < 2**13:
        return np.asarray(step.values(piece.cases, scores))
    values = np.empty((rows, scores.shape[1]))

    def fill(chunk: slice) -> None:
        own = scores if len(scores) == 1 else scores[chunk]
        values[chunk] = step.values(piece.cases[chunk], own)

    map_chunks(fill, rows, max(scores.shape[1], _LEAST_WIDTH))
    return values
