"""The plots of slices: the rows that meet a condition, in which a rate is not as stated."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from howsure.auditing.results import Slice
from howsure.common.text import capital
from howsure.maths.types import Floats
from howsure.render.plots import style
from howsure.render.plots.style import BAND, BLUE, GREY, INK, VERMILION, add_legend, label
from howsure.repairs.story import SliceChange


def rate_in_slices(title: str, slices: Sequence[Slice]) -> Figure:
    figure, axes, rows = _line_for_each(title, slices)
    stated, observed, low, high = np.transpose(
        [(part.stated, part.observed, part.low, part.high) for part in slices]
    )
    axes.hlines(rows, stated, observed, color=BAND, linewidth=5)
    axes.hlines(rows, low, high, color=VERMILION, linewidth=1.2, label="95% interval")
    axes.plot(observed, rows, "o", color=VERMILION, label="observed")
    axes.plot(stated, rows, "|", color=INK, markersize=10, mew=1.6, label="stated")
    style.as_percent(axes.xaxis)
    add_legend(figure)
    return figure


def before_and_after(title: str, slices: Sequence[SliceChange]) -> Figure:
    """Observed less stated, since the repair of a probability moves what is stated."""
    figure, axes, rows = _line_for_each(title, slices)
    before = np.array([part.observed_before - part.stated_before for part in slices])
    after = np.array([part.observed_after - part.stated_after for part in slices])
    axes.hlines(rows, before, after, color=BAND, linewidth=5)
    axes.plot(before, rows, "x", color=VERMILION, markersize=7, mew=2, label="before")
    axes.plot(after, rows, "o", color=BLUE, label="after")
    axes.plot(0 * rows, rows, "|", color=INK, markersize=12, mew=1.2, label="stated")
    axes.set_xlabel(f"{axes.get_xlabel()}:\npoints from what is stated")
    axes.xaxis.set_major_formatter(lambda share, _: style.in_points(share))
    add_legend(figure)
    return figure


def _line_for_each(
    title: str, slices: Sequence[Slice | SliceChange]
) -> tuple[Figure, Axes, Floats]:
    """Axes, and the height of each slice's line.

    Above it stand its conditions, one to a line, and its subject where those differ.
    """
    one_subject = len({row_slice.subject for row_slice in slices}) == 1
    captions = [_condition_lines(row_slice.where) for row_slice in slices]
    if not one_subject:
        for lines, row_slice in zip(captions, slices, strict=True):
            lines.append(row_slice.subject)
    rows = np.cumsum([len(lines) + 1.4 for lines in captions]) - 1
    x_label = capital(label(slices[0].subject, 44)) if one_subject else "How often"
    figure, axes = style.labelled_axes(title, x_label, "Slice", max(1.25 + 0.16 * rows[-1], 1.9))
    for row, lines in zip(rows, captions, strict=True):
        for lines_below, line in enumerate(reversed(lines)):
            is_subject = lines_below == 0 and not one_subject
            text = axes.text(
                0.015,
                row - lines_below - 0.7,
                label(line, 60),
                transform=axes.get_yaxis_transform(),
                fontsize=8,
                color=GREY if is_subject else INK,
                in_layout=False,
            )
            style.shorten_to_fit(text, style.WIDTH - 0.5)
    axes.set(yticks=[], ylim=(rows[-1] + 0.9, -0.6))
    return figure, axes, rows


def _condition_lines(sql: str) -> list[str]:
    first, *others = sql.split(" AND ")
    return [first, *(f"AND {condition}" for condition in others)]
