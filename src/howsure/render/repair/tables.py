"""A repair's tables: before and after on held-out rows, and the contest of methods.

Every cell has its exact and its rounded form. The full and the short report each choose the rows
and the columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

from howsure.data.schema import Schema
from howsure.render.blocks import ROW_NAMES, Cell, ColumnHead, TableBlock, sentences
from howsure.render.digits import (
    NumberFormat,
    fixed_decimals,
    interval_text,
    rounded_cell,
    supported_format,
)
from howsure.render.names import metric_name, model_and_output
from howsure.render.repair.sections import LISTED
from howsure.repairs.story import Account, Change, Contest, Trial
from howsure.stats.estimates import Metric

_CALIBRATION = ("coverage", "calibration_gap")
_HOW_A_METHOD_WINS = "The first method stays unless another beats it by more than noise."


class BeforeAndAfter(NamedTuple):
    """The two cells of a metric. One is empty where the forecast then gave no such figure."""

    before: Cell
    after: Cell

    @classmethod
    def of(cls, change: Change) -> "BeforeAndAfter":
        return cls(_cell(change, change.before), _cell(change, change.after))

    def rounded(self) -> "BeforeAndAfter":
        return BeforeAndAfter(self.before.rounded or self.before, self.after.rounded or self.after)


def _cell(change: Change, metric: Metric | None) -> Cell:
    if metric is None:
        return Cell("")
    rounded = rounded_cell(change.metric, metric, peers=[change.before, change.after])
    return Cell(fixed_decimals(metric.value, 4), interval_text(metric, 3), rounded=rounded)


def named_changes(schema: Schema, trial: Trial) -> list[tuple[str, Change]]:
    """Those of all the rows. A trial that fails leads with its calibration on the latest rows."""
    latest = [c for c in trial.latest if c.metric in _CALIBRATION and trial.after == "fail"]
    return [
        *((f"{metric_name(c.metric, schema.level)}, latest rows", c) for c in latest[:1]),
        *((metric_name(c.metric, schema.level), c) for c in trial.changes),
    ]


def held_out_title(trials: Sequence[Trial]) -> str:
    return f"On {trials[0].rows:,} unseen rows" if len(trials) == 1 else "On unseen rows"


def contest_table(contest: Contest) -> TableBlock:
    """A row for each method. The first is the one to beat, so it has no gain."""
    write = _format_within_noise(contest)

    def cell(value: float) -> Cell:
        return Cell(fixed_decimals(value, 5), rounded=Cell(write(value)))

    rows = []
    for index, entry in enumerate(contest.entries):
        gain_and_noise = [cell(entry.gain), cell(entry.noise)] if index else [Cell(""), Cell("")]
        chosen = Cell("chosen", mark="pass") if index == contest.winner else Cell("")
        rows.append([Cell(entry.method), cell(entry.score), *gain_and_noise, chosen])
    return TableBlock(
        f"Contest, scored on {contest.rows:,} rows out of fold; lower is better",
        [ROW_NAMES, *map(ColumnHead, (contest.score, "gain", "noise")), ColumnHead("", "left")],
        rows,
        caption=_HOW_A_METHOD_WINS,
    )


def contests_table(contests: Sequence[tuple[Account, Contest]]) -> TableBlock:
    """A row for each model or output, and a column for each method."""
    methods = dict.fromkeys(entry.method for _, contest in contests for entry in contest.entries)
    rows = []
    for account, contest in contests:
        cell_of = _cells_by_method(contest)
        name = Cell(model_and_output(account.model, account.output))
        rows.append([name, *(cell_of.get(method, Cell("")) for method in methods)])
    _, first_contest = contests[0]
    return TableBlock(
        f"Contest, by {first_contest.score} out of fold; lower is better",
        [ROW_NAMES, *map(ColumnHead, methods)],
        rows,
        limit=LISTED,
        notes=sentences(f"* Chosen. {_HOW_A_METHOD_WINS}"),
        caption="Below a score is its gain over the first method, ± the noise.",
    )


def _cells_by_method(contest: Contest) -> dict[str, Cell]:
    write, cells = _format_within_noise(contest), {}
    for index, entry in enumerate(contest.entries):
        star = "*" if index == contest.winner else ""
        exact_gain = rounded_gain = ""
        if index > 0:
            exact_gain = f"{fixed_decimals(entry.gain, 5)} ±{fixed_decimals(entry.noise, 5)}"
            rounded_gain = f"{write(entry.gain)} ±{write(entry.noise)}"
        cells[entry.method] = Cell(
            fixed_decimals(entry.score, 4) + (star or " "),  # the space keeps the digits in line
            exact_gain,
            rounded=Cell(write(entry.score) + star, rounded_gain),
        )
    return cells


def _format_within_noise(contest: Contest) -> NumberFormat:
    """With the digits that the noise of the gains supports."""
    return supported_format(
        [
            Metric(entry.score, entry.gain - entry.noise, entry.gain + entry.noise)
            for entry in contest.entries
        ]
    )
