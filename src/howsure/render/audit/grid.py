"""Several models, each audited in several groups, as a grid of models against groups."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from howsure.auditing.results import Audit, Result
from howsure.common.text import EMPTY, Key, counted, percent
from howsure.data.groups import in_order
from howsure.render.audit.ranking import whole_and_groups
from howsure.render.blocks import ROW_NAMES, Cell, ColumnHead, Sentence, TableBlock
from howsure.render.lines import WIDTH, safe, shorten, width_of
from howsure.render.names import joined, metric_name

_MOST_MODELS, _MOST_GROUPS = 20, 24  # in the full report and its picture
_LONGEST_MODEL, _LONGEST_GROUP = 16, 24  # in text; a model's name may use any room that is left
_GAP = 2  # between the columns of text, and before the first


class Grid(NamedTuple):
    """`models` are best first, and `groups` in order. A cell is absent where a model has no rows.

    `metric` is the figure that is shown.
    """

    by: str
    metric: str
    figure_name: str
    models: list[str]
    groups: list[Key]
    cells: dict[tuple[str, Key], Result]
    left_out: tuple[int, int] = (0, 0)  # models and groups

    @classmethod
    def of(cls, audit: Audit) -> Self | None:
        """None unless there are groups, several models and one output. Cells are worst first."""
        whole, groups = whole_and_groups(audit)
        if not groups or len(whole) < 2 or len(audit.schema.outputs) > 1:
            return None
        cells = {(r.model or "", tuple((r.group or {}).values())): r for r in groups}
        metric, name = "calibration_gap", "calibration gap"
        if any("relative_score" in result.metrics for result in groups):
            metric, name = "relative_score", f"relative {metric_name(audit.main_score)}"
        models = [result.model or "" for result in whole]
        labels = list(in_order({group for _, group in cells}))
        return cls(", ".join(audit.schema.roles.names("by")), metric, name, models, labels, cells)

    def worst(self, models: int = _MOST_MODELS, groups: int = _MOST_GROUPS) -> Self:
        """With at most so many models and groups: those that have the worst cells."""
        kept_models = list(dict.fromkeys(model for model, _ in self.cells))[:models]
        kept_groups = list(dict.fromkeys(group for _, group in self.cells))[:groups]
        return self._replace(
            models=[model for model in self.models if model in kept_models],
            groups=[group for group in self.groups if group in kept_groups],
            left_out=(len(self.models) - len(kept_models), len(self.groups) - len(kept_groups)),
        )

    @property
    def group_names(self) -> list[str]:
        return [joined(*(label or EMPTY for label in group)) for group in self.groups]

    @property
    def rows(self) -> list[list[Result | None]]:
        return [[self.cells.get((model, group)) for group in self.groups] for model in self.models]

    @property
    def left_out_text(self) -> str:
        counts = zip(self.left_out, ("more model", "more group"), strict=True)
        return " and ".join(counted(count, noun) for count, noun in counts if count)


def grid_on_one_screen(grid: Grid, most_models: int) -> TableBlock:
    """The worst groups, as many as fit across."""
    narrower = (grid.worst(most_models, groups) for groups in range(_MOST_GROUPS, 1, -1))
    shown = next(filter(_fits_across, narrower), grid.worst(most_models, 1))
    return _table(shown, rest="--full")


def grid_tables(grid: Grid) -> Iterator[TableBlock]:
    """The groups run on into further tables where they do not fit across one."""
    shown = grid.worst()
    groups: Sequence[Key] = shown.groups
    while groups:
        parts = (shown._replace(groups=list(groups[:n])) for n in range(len(groups), 1, -1))
        part = next(filter(_fits_across, parts), shown._replace(groups=list(groups[:1])))
        groups = groups[len(part.groups) :]
        yield _table(part._replace(left_out=(0, 0)) if groups else part, rest="--json")


def _fits_across(grid: Grid) -> bool:
    table = _table(grid, rest="")
    heads, rows = table.flattened()
    columns = zip([head.name for head in heads], *rows, strict=True)
    names, *widths = (max(width_of(safe(text)) for text in column) for column in columns)
    return min(names, _LONGEST_MODEL) + sum(widths) + _GAP * len(heads) <= WIDTH


def _table(grid: Grid, rest: str) -> TableBlock:
    has_coverage = any("coverage" in result.metrics for result in grid.cells.values())
    heads = [ColumnHead(shorten(name, _LONGEST_GROUP)) for name in grid.group_names]
    rows = [
        [Cell(model), *(_cell(result, grid.metric) for result in results)]
        for model, results in zip(grid.models, grid.rows, strict=True)
    ]
    return TableBlock(
        f"By {grid.by}: {grid.figure_name}{' and coverage' if has_coverage else ''}",
        [ROW_NAMES, *heads],
        rows,
        notes=[Sentence(f"and {grid.left_out_text}: see {rest}")] if any(grid.left_out) else [],
        caption="Lower is better. The sign is the verdict on the model's stated uncertainty in "
        "that group.",
    )


def _cell(result: Result | None, metric: str) -> Cell:
    """Text names a fail alone, where a page has a sign for each verdict."""
    if result is None:
        return Cell("")
    figure, coverage = result.metrics.get(metric), result.metrics.get("coverage")
    value = f"{figure.value:.2f}" if figure else ""
    covered = percent(coverage.value) if coverage else ""
    verdict = result.verdict if result.judged else None
    words = ["fail" if verdict == "fail" else "", value, covered and covered.rjust(3)]
    return Cell(" ".join(filter(None, words)), rounded=Cell(value, covered, verdict))
