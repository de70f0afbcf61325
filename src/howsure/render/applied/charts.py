"""Which charts suit the applied rows: a section, a series, or distributions.

A *section* draws ordered outputs, such as depths, against the rows' positions. A *series* draws one
output against them. A *track* is one forecaster's columns for one output. A *stream* is the rows
that are drawn together. A *bin* is one position, or an equal stretch of them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from howsure.common.text import EMPTY, capital, listed
from howsure.data.schema import Schema
from howsure.maths.empirical import evenly_spaced
from howsure.render.applied import plots
from howsure.render.applied.rows import Along, Quantity
from howsure.render.applied.summary import SAMPLED_ROWS, TrackSummary
from howsure.render.blocks import Chart, Panel
from howsure.render.names import joined
from howsure.render.output_axis import OutputAxis, output_axis

# These bound the page's size, and the time to draw it.
MOST_PANELS, MOST_SECTIONS = 9, 4
_MOST_DEPTHS, _SECTION_BINS, _SERIES_BINS = 200, 600, 2_000
_FEWEST_DEPTHS = 5  # fewer outputs are clearer with a panel each


class Layout(NamedTuple):
    """The `tracks` that are drawn. With an `axis` they make sections, and rise along it."""

    tracks: list[int]
    axis: OutputAxis | None

    @classmethod
    def of(cls, schema: Schema) -> "Layout":
        # Outputs that are only counted may be unlike parameters, so more of those are needed.
        axis = output_axis(schema, _FEWEST_DEPTHS)
        if axis is None or (axis.by_position and not output_axis(schema)):
            return cls(list(range(len(schema.tracks)))[:MOST_PANELS], None)
        order = np.argsort(axis.coordinates, kind="stable")
        drawn = order[evenly_spaced(len(order), _MOST_DEPTHS)]
        models = list(dict.fromkeys(track.model for track in schema.tracks))[:MOST_SECTIONS]
        tracks = [schema.tracks_of(model)[output] for model in models for output in drawn]
        return cls(tracks, axis)

    @property
    def most_streams(self) -> int:
        return MOST_SECTIONS if self.axis else max(MOST_PANELS // len(self.tracks), 1)

    def most_bins(self, streams: int) -> int:
        return _SECTION_BINS if self.axis else _SERIES_BINS // (streams * len(self.tracks))


class _Subject(NamedTuple):
    """What one panel is of. `column` is the track's position among those that are drawn."""

    name: str
    stream: TrackSummary
    column: int


@dataclass(frozen=True, eq=False)
class AppliedCharts:
    """`names` says what to call each quantity."""

    schema: Schema
    layout: Layout
    streams: Sequence[TrackSummary]
    along: Along | None
    names: plots.Names

    def charts(self) -> list[Chart]:
        if not self.streams:
            return []
        if self.layout.axis:
            return list(self._sections(self.layout.axis))
        charts = [*self._series(), *self._distributions()]
        return [chart for chart in charts if chart.panels]

    def subjects(self) -> Iterator[_Subject]:
        for stream in self.streams:
            for column, index in enumerate(self.layout.tracks):
                track = self.schema.tracks[index]
                yield _Subject(_name(stream, track.model, track.output), stream, column)

    def _has(self, quantity: Quantity) -> bool:
        return quantity in self.streams[0].sample.values

    def _sections(self, axis: OutputAxis) -> Iterator[Chart]:
        if self._has("width"):
            quantities: list[Quantity] = ["median", "width"]
        else:
            candidates: list[Quantity] = ["median", "lower", "upper", "repaired", "act"]
            quantities = list(filter(self._has, candidates))
        shown = {quantity: capital(self.names[quantity]) for quantity in quantities}
        how_to_read = (
            f"The {listed([self.names[quantity] for quantity in quantities])} of every output, "
            "from the first at the top to the last, and from row to row."
        )
        tracks = [self.schema.tracks[index] for index in self.layout.tracks]
        for stream in self.streams:
            for model in dict.fromkeys(track.model for track in tracks):
                if not len(stream.bins.positions):
                    continue
                columns = [column for column, track in enumerate(tracks) if track.model == model]
                depths, name = self._depths(axis, columns), _name(stream, model, None)
                draw = partial(plots.section, name, stream.bins, self.along, depths, shown)
                yield Chart(
                    f"section: {name}" if name else "section",
                    "Where is it sure, and where not?",
                    how_to_read + self._novelty_key(),
                    [Panel("", draw, draw)],
                    caveat="Outputs are evenly spaced. Colours end at the 1% and 99% quantiles. "
                    + _bin_caveat([stream]),
                    leads=True,
                )

    def _depths(self, axis: OutputAxis, columns: list[int]) -> plots.Depths:
        tracks = [self.layout.tracks[column] for column in columns]
        if axis.name is None and not axis.by_position:
            labels = [self.schema.tracks[track].output or "" for track in tracks]
        else:
            labels = [f"{axis.coordinates[self.schema.output_of[track]]:g}" for track in tracks]
        return plots.Depths(axis.described(if_unnamed="Output"), columns, labels)

    def _series(self) -> Iterator[Chart]:
        if self.along is None:
            return
        panels = []
        for name, stream, column in self.subjects():
            if len(stream.bins.positions):
                draw = partial(plots.series, name, stream.bins, self.along, column, self.names)
                panels.append(Panel(name, draw, draw))
        yield Chart(
            "series",
            "What did it say over time?" if self.along.calendar else "What did it say, and where?",
            "What was added to each row, in order." + self._novelty_key(),
            panels,
            caveat=_bin_caveat(self.streams),
            leads=True,
        )

    def _distributions(self) -> Iterator[Chart]:
        if self._has("act"):
            if "stated" in self.names:
                yield self._histogram("acts", "On which rows does it act?", "stated", leads=True)
        elif self._has("repaired"):
            yield Chart(
                "change",
                "How did the probabilities change?",
                f"Each row's {self.names['repaired']}, against the one that was stated.",
                self._panels(plots.before_and_after),
                caveat=self._sample_caveat(SAMPLED_ROWS),
                leads=self.along is None,
            )
            yield self._histogram("probabilities", "How sure is it now?", "repaired")
        elif self.along is None and not self._has("set_size"):
            yield Chart(
                "intervals",
                "What did each row get?",
                "Each row's interval or bound, with its outcome where the table has it.",
                self._panels(partial(plots.ranked_intervals, names=self.names), can_widen=True),
                caveat=self._sample_caveat(plots.MOST_RANKED),
                leads=True,
            )
        if self._has("width"):
            yield self._histogram("widths", "How wide are the intervals?", "width")
        if self._has("set_size"):
            yield self._histogram("sets", "How large are the sets?", "set_size")

    def _histogram(self, key: str, title: str, quantity: Quantity, leads: bool = False) -> Chart:
        name = self.names[quantity]
        return Chart(
            key,
            title,
            f"The share of rows, by their {name}.",
            self._panels(partial(plots.histogram, quantity=quantity, name=name)),
            caveat=self._sample_caveat(SAMPLED_ROWS),
            leads=leads and self.along is None,
        )

    def _panels(self, plot: Callable[..., Figure], can_widen: bool = False) -> list[Panel]:
        panels = []
        for name, stream, column in self.subjects():
            draw = partial(plot, name, stream.sample, column)
            panels.append(Panel(name, draw, partial(_at_width, draw) if can_widen else None))
        return panels

    def _sample_caveat(self, drawn: int) -> str:
        if all(stream.means.rows[0] <= drawn for stream in self.streams):
            return ""
        return f"These are {drawn:,} of the rows, drawn at random."

    def _novelty_key(self) -> str:
        if np.isnan(self.streams[0].means.novelty_p).all():
            return ""
        return " Orange marks novel rows, for which the guarantee may not hold."


def _at_width(draw: Callable[..., Figure], inches: float) -> Figure:
    return draw(width=inches)


def _name(stream: TrackSummary, model: str | None, output: str | None) -> str:
    return joined(*(label or EMPTY for label in stream.key), model, output)


def _bin_caveat(streams: Sequence[TrackSummary]) -> str:
    most = max(stream.bins.rows.max(initial=0) for stream in streams)
    if most <= 1:
        return ""
    return f"Each point is the mean of up to {int(most):,} rows at or near its position."
