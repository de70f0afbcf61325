"""New rows, each matched with the part of a repair that is its own, and the answers for them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from howsure.maths.residual_map import draw_uniforms
from howsure.maths.threads import map_chunks
from howsure.maths.types import Bools, Floats, Ints
from howsure.repairs.fitted import Fitted, Part
from howsure.repairs.grouping import Key, in_order, rows_by, tracks_of
from howsure.repairs.margins import Band, Bands, Side
from howsure.repairs.number_steps import nearest_base
from howsure.repairs.sets import Rule
from howsure.tables.binding import Batch, keys_of

# A quantile forecast is spread over its grid on the way, however few values are asked for.
_LEAST_WIDTH = 8


class Piece(NamedTuple):
    """The rows of one track that one part repairs. `output` is the track's place in the part."""

    part: Part
    output: int
    repair: Any
    rows: Ints | slice
    forecast: Any


@dataclass(frozen=True, eq=False)
class Placement:
    """Every answer runs over the batch's rows, with NaN where a row has no forecast or no repair.

    `track` is a position in the layout's tracks.
    """

    fitted: Fitted
    batch: Batch

    def __len__(self) -> int:
        return self.batch.frame.height

    def census(self) -> Counter[Key]:
        """The rows that hold a forecast, by their model if it is a column, and their group."""
        present = np.logical_or.reduce(self._present)
        return +Counter({key: int(present[rows].sum()) for key, rows in self._by_key.items()})

    def probabilities(self, track: int) -> Floats:
        classes = len(self.fitted.layout.spec.labels)
        pieces = self._pieces(track)
        found = [piece.repair.step.probabilities(piece.forecast) for piece in pieces]
        return self._spread(pieces, found, (classes,) if classes else ())

    def sets(self, level: Fraction, rule: Rule, allow_empty: bool) -> Bools:
        """A row with no forecast has an empty set."""
        sets = np.zeros((len(self), len(self.fitted.layout.spec.labels)), dtype=bool)
        for _, _, repair, rows, forecast in self._pieces(0):
            found = repair.thresholds.sets(repair.early.probabilities(forecast), level, rule)
            if not allow_empty:
                probs = repair.step.probabilities(forecast)
                found |= probs == probs.max(axis=1, keepdims=True)
            sets[rows] = found
        return sets

    def bands(self, track: int, level: Fraction, side: Side = "both", joint: bool = False) -> Bands:
        """The track's conformal bands; see `Bands` for what can be asked of them."""
        pieces, spec = self._pieces(track), self.fitted.layout.spec
        bands, thresholds = [], []
        for part, output, repair, _, forecast in pieces:
            bases = repair.step.bases(spec)
            base = nearest_base(bases, level, side)
            bands.append(repair.early.band(forecast, bases[base]))
            if joint and part.joint:
                thresholds.append(part.joint[base].at(output, level, side))
            else:
                thresholds.append(repair.margins[base].at(level, side, repair.step.per_side))

        def scale() -> Floats:
            margins = (
                each.repair.margins[nearest_base(each.repair.step.bases(spec), level, side)]
                for each in pieces
            )
            return self._spread(pieces, [each.typical for each in margins])

        band = Band(*(self._spread(pieces, [each[i] for each in bands]) for i in range(3)))
        below, above = (self._spread(pieces, [pair[i] for pair in thresholds]) for i in range(2))
        return Bands(band, below, above, side, self.fitted.limits[track], scale)

    def intervals(
        self, track: int, level: Fraction, side: Side, joint: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The median, kept within the interval, and the interval's ends."""
        lower, upper = self.bands(track, level, side, joint).bounds()
        return np.clip(self.quantiles(track, np.array([0.5]))[:, 0], lower, upper), lower, upper

    def quantiles(self, track: int, levels: Floats) -> Floats:
        """(rows, levels), for levels that are (levels,) or, row by row, (rows, levels)."""
        from scipy.special import ndtri

        scores, pieces = ndtri(np.atleast_2d(levels)), self._pieces(track)
        found = [_values(each, scores[each.rows] if levels.ndim > 1 else scores) for each in pieces]
        return self.fitted.limits[track].clip(self._spread(pieces, found, scores.shape[1:]))

    def draws(self, count: int, random: np.random.Generator) -> Floats:
        """(count, rows, tracks). A forecaster's outputs are drawn together."""
        layout = self.fitted.layout
        draws = np.full((len(self), count, len(layout.tracks)), 0.5)
        for part, rows in self._parts:
            tracks = tracks_of(layout, part.model)
            shape = (len(self) if isinstance(rows, slice) else len(rows), count)
            if part.dependence is None:
                uniforms = np.clip(random.random((*shape, len(tracks))), 2.0**-53, None)
            else:
                uniforms = draw_uniforms(part.dependence, shape, random)
            for output, track in enumerate(tracks):
                draws[rows, :, track] = uniforms[:, :, output]
        for track in range(len(layout.tracks)):
            draws[:, :, track] = self.quantiles(track, draws[:, :, track])
        return draws.transpose(1, 0, 2)

    @cached_property
    def _present(self) -> list[Bools]:
        return [forecast.present for forecast in self.batch.forecasts]

    @cached_property
    def _by_key(self) -> dict[Key, Any]:
        layout = self.fitted.layout
        keys = ["model"] * bool(layout.roles.model) + keys_of(layout, "by")
        return rows_by(self.batch.frame, keys) if keys else {(): slice(None)}

    @cached_property
    def _parts(self) -> list[tuple[Part, Ints | slice]]:
        shares: dict[Part, list[Any]] = {}
        for key in sorted(self._by_key, key=in_order):
            for part in parts_for(self.fitted, key):
                shares.setdefault(part, []).append(self._by_key[key])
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
        layout, forecast = self.fitted.layout, self.batch.forecasts[track]
        present, model = self._present[track], layout.tracks[track].model
        output, gaps = tracks_of(layout, model).index(track), not present.all()
        for part, rows in self._parts:
            if model in (None, part.model):
                if gaps:
                    rows = (
                        np.flatnonzero(present) if isinstance(rows, slice) else rows[present[rows]]
                    )
                yield Piece(part, output, part.outputs[output], rows, forecast[rows])

    def _spread(
        self, pieces: list[Piece], values: list[Any], shape: tuple[int, ...] = ()
    ) -> Floats:
        if pieces and isinstance(pieces[0].rows, slice) and np.ndim(values[0]):
            return np.asarray(values[0])
        spread = np.full((len(self), *shape), np.nan)
        for piece, own in zip(pieces, values, strict=True):
            spread[piece.rows] = own
        return spread


def parts_for(fitted: Fitted, key: Key) -> list[Part]:
    """The part of each forecaster that repairs rows with this key; none for an unknown model."""
    roles, known = fitted.layout.roles, fitted.by_key
    models = key[:1] if roles.model else dict.fromkeys(t.model for t in fitted.layout.tracks)
    group = key[bool(roles.model) :] or None
    found = (known.get((model, group)) or known.get((model, None)) for model in models)
    return [part for part in found if part is not None]


def _values(piece: Piece, scores: Floats) -> Floats:
    rows, step = len(piece.forecast), piece.repair.step
    if rows * scores.shape[1] < 2**13:
        return np.asarray(step.values(piece.forecast, scores))
    values = np.empty((rows, scores.shape[1]))

    def fill(chunk: slice) -> None:
        own = scores if len(scores) == 1 else scores[chunk]
        values[chunk] = step.values(piece.forecast[chunk], own)

    map_chunks(fill, rows, max(scores.shape[1], _LEAST_WIDTH))
    return values
