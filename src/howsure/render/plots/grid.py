"""A figure for each model in each group, as a grid of coloured cells."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from howsure.auditing.results import Result
from howsure.render.lines import width_of
from howsure.render.plots import style
from howsure.render.plots.style import INK, add_legend, label

_MOST_COLUMNS_WITH_FIGURES = 6
_CHARACTERS_ACROSS = 32  # group names that take more are turned upright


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
    names = [label(name, 16) for name in groups]
    longest = max(map(width_of, names))
    upright = (longest + 1) * len(names) > _CHARACTERS_ACROSS
    figure = style.empty_figure(1.35 + 0.26 * len(models) + (0.07 * longest if upright else 0))
    axes = figure.add_subplot(xlabel=label(group_label), ylabel="Model")

    if metric == "relative_score":
        reach = max(float(np.exp(np.nanmax(np.abs(np.log(values)), initial=0))), 1.1)
        scale: Normalize = LogNorm(1 / reach, reach)
        colours, ticks = [style.SKY_BLUE, "white", style.ORANGE], [1 / reach, 1, reach]
    else:
        reach = float(np.nanmax(values, initial=0.01))
        scale, colours, ticks = Normalize(0, reach), ["white", style.ORANGE], [0, reach]
    colour_map = LinearSegmentedColormap.from_list(metric, colours, N=21).with_extremes(
        bad=style.BAND
    )
    mesh = axes.pcolormesh(values, cmap=colour_map, norm=scale, edgecolors="white", linewidth=1)
    row_height = 1 / len(models)
    key = axes.inset_axes((0.08, 1 + 0.25 * row_height, 0.84, 0.3 * row_height))
    bar = figure.colorbar(mesh, key, location="top", label=metric_label, ticks=ticks)
    bar.set_ticklabels([f"{tick:.2g}" for tick in ticks])
    bar.minorticks_off()
    assert bar.solids is not None
    bar.solids.set(rasterized=False, edgecolor="face")  # a page holds no embedded image

    frames = []
    for (row, column), value in np.ndenumerate(values):
        if len(groups) <= _MOST_COLUMNS_WITH_FIGURES and not np.isnan(value):
            axes.text(column + 0.5, row + 0.5, f"{value:.2f}", ha="center", va="center", size=8)
        result = rows[row][column]
        if result and result.judged and result.verdict == "fail":
            corner = column + 0.06, row + 0.08
            frames.append(axes.add_patch(Rectangle(corner, 0.88, 0.84, fill=False, ec=INK, lw=1.2)))
    if frames:
        frames[0].set_label("its stated uncertainty fails")
        add_legend(figure)
    axes.set_xticks(np.arange(len(names)) + 0.5, names, color=INK, rotation=90 if upright else 0)
    axes.set_yticks(np.arange(len(models)) + 0.5, [label(name, 17) for name in models], color=INK)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure
