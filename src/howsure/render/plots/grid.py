"""A figure for each model in each group, as a grid of coloured cells."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Affine2DBase, ScaledTranslation, blended_transform_factory

from howsure.auditing.results import Result
from howsure.render.lines import width_of
from howsure.render.plots import style
from howsure.render.plots.style import BLACK, INK, add_legend, label

_NEUTRAL, _FRAME = "#fbfbfb", "#a83c00"  # the same in a dark scheme, as the other cells are
_MOST_COLUMNS_WITH_FIGURES = 6
_NAME_INCHES, _GRID_INCHES = 1.2, 1.8  # of a figure's width; wider names would squeeze the cells


def models_by_groups(
    models: Sequence[str],
    groups: Sequence[str],
    rows: Sequence[Sequence[Result | None]],
    metric: str,
    metric_label: str,
    group_label: str,
) -> Figure:
    """`rows` has each model's results by group. A relative score's colours are centred on 1."""
    values = np.array(
        [
            [r.metrics[metric].value if r and metric in r.metrics else np.nan for r in row]
            for row in rows
        ]
    )
    names = [_fitted(name, _NAME_INCHES) for name in groups]
    upright = len(groups) > _MOST_COLUMNS_WITH_FIGURES or any(
        _fitted(name, _GRID_INCHES / len(groups)) != name for name in names
    )
    names_height = min(0.09 * max(map(width_of, names)), _NAME_INCHES) if upright else 0
    figure = style.empty_figure(1.35 + 0.26 * len(models) + names_height)
    axes = figure.add_subplot(xlabel=_fitted(group_label, _GRID_INCHES), ylabel="Model")

    if metric == "relative_score":
        reach = max(float(np.exp(np.nanmax(np.abs(np.log(values)), initial=0))), 1.1)
        scale: Normalize = LogNorm(1 / reach, reach)
        colours, ticks = [style.SKY_BLUE, _NEUTRAL, style.ORANGE], [1 / reach, 1, reach]
    else:
        reach = float(np.nanmax(values, initial=0.01))
        scale, colours, ticks = Normalize(0, reach), [_NEUTRAL, style.ORANGE], [0, reach]
    colour_map = LinearSegmentedColormap.from_list(metric, colours, N=21).with_extremes(
        bad=style.BAND
    )
    mesh = axes.pcolormesh(values, cmap=colour_map, norm=scale, edgecolors="white", linewidth=1)
    inches_above = figure.dpi_scale_trans + ScaledTranslation(
        0, 1, cast(Affine2DBase, axes.transAxes)
    )
    placing = blended_transform_factory(axes.transAxes, inches_above)
    key = axes.inset_axes((0.08, 0.06, 0.84, 0.08), transform=placing)
    bar = figure.colorbar(mesh, key, location="top", label=metric_label, ticks=ticks)
    bar.set_ticklabels([f"{tick:.2g}" for tick in ticks])
    bar.minorticks_off()
    assert bar.solids is not None
    bar.solids.set(rasterized=False, edgecolor="face")  # a page holds no embedded image

    frames = []
    for (row, column), value in np.ndenumerate(values):
        if len(groups) <= _MOST_COLUMNS_WITH_FIGURES and not np.isnan(value):
            axes.text(
                column + 0.5,
                row + 0.5,
                f"{value:.2f}",
                ha="center",
                va="center",
                size=8,
                color=BLACK,
            )
        result = rows[row][column]
        if result and result.judged and result.verdict == "fail":
            corner = column + 0.06, row + 0.08
            frame = Rectangle(corner, 0.88, 0.84, fill=False, ec=_FRAME, lw=1.4)
            frames.append(axes.add_patch(frame))
    if frames:
        frames[0].set_label("its stated uncertainty fails")
        add_legend(figure)
    axes.set_xticks(np.arange(len(names)) + 0.5, names, color=INK, rotation=90 if upright else 0)
    axes.set_yticks(
        np.arange(len(models)) + 0.5, [_fitted(name, _NAME_INCHES) for name in models], color=INK
    )
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _fitted(name: str, inches: float) -> str:
    text = Text(text=label(name), size=9)
    style.shorten_to_fit(text, inches)
    return text.get_text()
