"""The sentences of a fit's story and warnings. They word decisions that were made elsewhere.

A *repair* is a fitted correction of a forecast's stated uncertainty. The *pooled* repair is fitted
on all groups together. A *story* is the saved report of what a fit found. A *trial* is the audit of
one *output*, or forecast quantity, on held-out rows. The *promise* is the claim of coverage, and a
*shortfall* a held-out coverage that is too low. A row is *missing* if it should have counted, but
lacks its outcome or cannot be scored. A *case* is one event, which several rows may forecast. A
*threshold* is the conformal quantile that sizes a set or an interval; the repair of an event's
probability has none. A *lone quantile* is a forecast of one quantile only, repaired as a one-sided
bound. A *contest* compares methods by cross-validation. *Joint* intervals hold all of a row's
outputs at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from howsure.auditing.findings.labels import claim_name
from howsure.auditing.results import ALL_OUTPUTS, Finding, Result
from howsure.auditing.wording.rates import CHECK_THE_SIGN
from howsure.common.text import Key, counted, key_names, level_text, percent, quoted
from howsure.data.left_out import (
    DEPENDS_ON_FORECAST,
    LeftOut,
    missing_at_random_remedy,
    missing_rows_text,
)
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim
from howsure.repairs.checking.missing_rows import MissingRows
from howsure.repairs.checking.promise import Objections, UnitCount
from howsure.repairs.choosing.selection import FEWEST_FOR_A_MAP
from howsure.repairs.model import RepairModel, has_thresholds
from howsure.repairs.split import FEWEST_TO_PROMISE
from howsure.repairs.story import CoverageShortfall

# How a method came to be chosen.
Grounds = Literal["named", "screened", "too few rows", "won", "unbeaten"]

_GROUNDS: dict[Grounds, str] = {
    "named": "It was named.",
    "screened": "It is the simplest method that shows no fault.",
    "too few rows": "There are too few independent rows for a contest.",
    "won": "It had the best score out of fold.",
    "unbeaten": "No method beat it by more than noise.",
}
_MOST_NAMED = 4
_ASSUMES_NO_CHANGE = "assumes that the future resembles the past: watch it with howsure monitor."

OUTPUTS_WITH_GAPS = (
    "Some rows lack some outputs. Each output uses the rows that it has, and a joint band "
    "holds for a row's own outputs, in rows with gaps like these."
)


@dataclass(frozen=True)
class SplitDesign:
    """How the first forecaster's rows were split. `any_by_time` is of all forecasters."""

    unit: Literal["time", "cluster", "case", "row"]
    any_by_time: bool
    independent: bool
    cross_fitted: bool  # whether thresholds came from rows that also fitted or chose a method
    keeps_intervals: bool  # whether some stated intervals stay as they are


def reason(grounds: Grounds, features_unused: bool) -> str:
    if features_unused and grounds not in ("named", "too few rows"):
        return f"{_GROUNDS[grounds]} The features did not improve on it by more than noise."
    return _GROUNDS[grounds]


def held_out(design: SplitDesign | None, last_time: str | None) -> str:
    """Sentences on which rows judged the repair. `design` is None if none could be held out."""
    if design is None:
        text = "There are too few rows to hold any out."
    else:
        folds = {
            "time": "stretches of time",
            "cluster": "whole clusters",
            "case": "whole cases",
            "row": "rows",
        }[design.unit]
        text = (
            f"Each row is judged under a repair that was fitted without its fold of {folds}. "
            "The repair that is kept was fitted on all of them."
        )
    return f"{text} Its last row is of {last_time}." if last_time else text


def guarantee(
    fitted: RepairModel, design: SplitDesign, objections: Objections, missing_warning: str
) -> str:
    """The text of the promise of coverage, or else of the gravest objection to it.

    In order, the objections are: held-out coverages that refute it; missing rows that could
    overturn it, which `missing_warning` words; too few clusters or time stamps; and a low coverage
    in dependent rows, which have no theorem to set against it. A promise is qualified if the
    repaired forecast fails in some range of its predictions (`wrong_in_range`).
    """
    if objections.failed:
        return f"{failure(fitted, design, objections.refuting)} {missing_warning}".rstrip()
    if objections.missing:
        return missing_warning
    if objections.few_units:
        return few_units(fitted.schema, objections.few_units)
    if shortfalls := objections.short_under_dependence:
        return f"It fell short on the {_shortfalls(fitted, design, shortfalls)}"
    text = _promise(fitted, design, objections.lowest_under_level)
    if objections.wrong_in_range:
        text += _not_in_every_range(*objections.wrong_in_range)
    return text


def failure(fitted: RepairModel, design: SplitDesign, refuting: Sequence[CoverageShortfall]) -> str:
    return f"The repair failed on the {_shortfalls(fitted, design, refuting)}"


def _shortfalls(
    fitted: RepairModel, design: SplitDesign, shortfalls: Sequence[CoverageShortfall]
) -> str:
    """The end of a sentence: the lowest held-out coverages, and what the user can do about them."""
    level, of_numbers = level_text(fitted.schema.level), fitted.schema.can(Ability.NUMBER)
    noun = "intervals" if of_numbers else "sets"
    if fitted.lone_quantile:
        noun = "bounds"
    lowest = sorted(shortfalls, key=lambda shortfall: shortfall.coverage)[:_MOST_NAMED]
    coverages = "; ".join(_coverage(shortfall) for shortfall in lowest)
    if len(shortfalls) > _MOST_NAMED:
        coverages += f"; and {len(shortfalls) - _MOST_NAMED:,} more"
    rows, remedy = "held-out", "Fit on more rows, like those that it will meet."
    if design.any_by_time:
        adapt = f", or let the {noun} follow with `apply --adapt`" if of_numbers else ""
        rows, remedy = "latest", f"Find what changed, and fit on the rows since then{adapt}."
    return (
        f"{rows} rows: its {level} {noun} covered {coverages}. So {level} cannot be promised. "
        f"{remedy}"
    )


def _coverage(shortfall: CoverageShortfall) -> str:
    output = "all outputs at once" if shortfall.output == ALL_OUTPUTS else shortfall.output
    names, coverage = _names(shortfall.model, output, shortfall.group), percent(shortfall.coverage)
    return f"{coverage} for {names}" if names else coverage


def _names(model: str | None, output: str | None, group: Key | None) -> str:
    group_name = f"the group {key_names([group])}" if group else None
    return ", ".join(name for name in (model, output, group_name) if name)


def _promise(fitted: RepairModel, design: SplitDesign, lowest: CoverageShortfall | None) -> str:
    """The promise of coverage. It is exact only for independent rows without cross-fitting.

    `lowest` is a held-out coverage under the level, by too little to refute it.
    """
    schema = fitted.schema
    if not has_thresholds(schema):
        return f"The repair {_ASSUMES_NO_CHANGE}" if design.unit == "time" else ""
    level = level_text(schema.level)
    promise = f"{_what_is_covered(fitted)} at least {level} of the time"
    if lowest:
        text = (
            f"It aims to cover {level} of new rows, on average. The held-out "
            f"{_coverage(lowest)} is lower, by too little to refute that."
        )
    elif design.keeps_intervals and not schema.joint:
        text = (
            f"It aims to cover {level} of new rows, on average. What stays as stated has only "
            "its measured coverage; --no-cross-fit gives a guarantee."
        )
    elif design.independent and design.cross_fitted:
        return (
            f"{promise}, on average. With cross-fitting that is approximate; --no-cross-fit "
            "makes it exact."
        )
    elif design.independent:
        return f"{promise}, on average, if new rows are independent and drawn like these."
    else:
        plurals = {"time": "times", "cluster": "clusters", "weight": "weights"}
        roles = " and ".join(word for role, word in plurals.items() if schema.roles.names(role))
        text = f"{promise}. With {roles}, that guarantee is approximate."
    return f"{text} It {_ASSUMES_NO_CHANGE}" if schema.roles.time else text


def _what_is_covered(fitted: RepairModel) -> str:
    """The opening words of the promise: what holds the outcome, for this kind of repair."""
    if fitted.schema.joint:
        return "A row's intervals hold all its outcomes"
    if fitted.lone_quantile:
        return f"The {fitted.lone_quantile.side} bound holds"
    if fitted.schema.can(Ability.NUMBER):
        return "An interval holds the outcome"
    return "A set holds the class"


def _not_in_every_range(result: Result, finding: Finding) -> str:
    names = [name for name in (result.model, result.output) if name]
    whose = f" for {quoted(names)}" if names else ""
    return f" It does not hold in every range{whose}. {finding.message}"


def few_units(schema: Schema, count: UnitCount) -> str:
    """The warning that there are too few clusters or time stamps to promise coverage."""
    return (
        f"The rows come from only {counted(count.number, count.unit)}, so "
        f"{level_text(schema.level)} cannot be promised: on a new {count.unit}, coverage may be "
        f"well below it. Fit on {FEWEST_TO_PROMISE} or more."
    )


def missing_rows(schema: Schema, missing: MissingRows, left_out: LeftOut) -> str:
    """The warning of missing rows, with the worst case: that each of them was a miss.

    Coverage would then be level × (1 − their share). `left_out.depends_on_forecast` says that the
    forecasts differ between rows with and without an outcome. `schema` is the fit's own, which
    still has its --where.
    """
    opening = missing_rows_text(missing.without_outcome, missing.unscored, missing.share)
    names = _names(missing.model, None if schema.joint else missing.output, missing.group)
    # `apply` repeats this beside other rows, and takes no --where.
    opening = f"In the fit for {names}, {opening}" if names else f"In the fit, {opening}"
    if has_thresholds(schema):
        least = percent(schema.level * (1 - missing.share))
        effect = f"so {level_text(schema.level)} cannot be promised: coverage could be {least}"
    else:
        effect = "so the repair cannot be relied on: it could make a right forecast wrong"
    sentences = [f"{opening}, {effect}."]
    if left_out.depends_on_forecast:
        sentences.append(DEPENDS_ON_FORECAST)
    columns = left_out.empty_columns or list(filter(None, [missing.output]))
    # The warning is saved, and the values in the fit's own condition must not be.
    sentences.append(missing_at_random_remedy(schema.with_roles(where=None), columns, "refit"))
    if schema.roles.where:
        sentences.append("Join that to your own condition.")
    return " ".join(sentences)


def sampled(total: int, sample: int) -> str:
    return f"There are {total:,} rows, so the fit took a seeded sample of {sample:,}."


def without_forecast(model: str | None, rows: int) -> str:
    return f"For {model}, skipped {counted(rows, 'row')} with no forecast."


def models_without_rows(schema: Schema, models: Sequence[Key]) -> str:
    return (
        f"The fit left out the {schema.roles.names('model')[0]} {key_names(models)}: it has "
        f"{_no_complete_row(schema)}. Its new rows will get empty cells."
    )


def groups_without_rows(schema: Schema, groups: Sequence[Key]) -> str:
    return (
        f"The pooled repair stands in for {counted(len(groups), 'group')} with "
        f"{_no_complete_row(schema)}: {key_names(groups)}."
    )


def _no_complete_row(schema: Schema) -> str:
    text = "no complete row with an outcome"
    return f"{text}, for some output" if len(schema.outputs) > 1 else text


def small_groups(schema: Schema, groups: Sequence[Key], fewest_to_calibrate: int) -> str:
    """The warning that these groups get the pooled repair, with the size that they would need."""
    needed = f"{FEWEST_FOR_A_MAP} cases"
    if has_thresholds(schema):
        needed = f"{fewest_to_calibrate} cases for its thresholds"
    return (
        f"The pooled repair stands in for {counted(len(groups), 'group')} with too few rows: "
        f"{key_names(groups)}. A group needs {needed}."
    )


def mistaken_quantile(claim: Claim, observed: float, model: str | None) -> str:
    whose = f" of {model!r}" if model else ""
    return (
        f"{percent(observed)} of the outcomes lie below the {claim_name(claim)}{whose}. "
        f"{CHECK_THE_SIGN} If that is mended later, this repair will be wrong."
    )


def floor_of_zero(outcomes: Sequence[str]) -> str:
    return (
        f"The outcomes in {quoted(outcomes)} reach down to 0 and never below, or are counts, so 0 "
        "is taken as the floor. If they can be negative, fit with --floor=-inf."
    )
