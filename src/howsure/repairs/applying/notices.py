"""The warnings that applying a repair can give, in words.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *part* is one forecaster's
repair for one group, or for all its rows *pooled*. A *threshold* is the conformal quantile of the
calibration rows' scores, which sizes a set or an interval. A *request* holds the options of
`apply`, such as the level and the side. A row is *novel* if its features are unlike those of the
fitted rows, by the test `fitted.familiar`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from howsure.common.text import Key, counted, key_names, level_text, percent, quoted
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability
from howsure.maths.conformal import rows_needed
from howsure.repairs.applying.new_row_checks import UnusualRows
from howsure.repairs.applying.requests import Request, infinite_thresholds
from howsure.repairs.model import Part, RepairModel


def filter_notices(schema: Schema, made: str) -> list[str]:
    """A warning, if the "repair" or decision "rule" (`made`) came from rows chosen by --where.

    Only the condition's columns are saved, so new rows cannot be tested against it.
    """
    if not schema.roles.filtered_on:
        return []
    return [
        f"The {made} was made only from rows that --where chose by "
        f"{quoted(schema.roles.filtered_on, 4)}, and is applied to every row. It promises nothing "
        "for the rows that the condition would leave out."
    ]


def placement_notices(
    fitted: RepairModel, rows_by_key: Counter[Key], replacing: bool = False
) -> Iterator[str]:
    """Warnings of the models and groups that have no repair of their own.

    A key is a row's model and group. `replacing` says that the forecast's columns are overwritten.
    """
    roles = fitted.schema.roles
    parts_by_key = {key: fitted.parts_for(key) for key in rows_by_key}

    def rows_of(keys: list[Key]) -> str:
        return counted(sum(rows_by_key[key] for key in keys), "row")

    if unknown := [key for key, parts in parts_by_key.items() if not parts]:
        result = "nothing is replaced" if replacing else "the new cells are empty"
        yield (
            f"No repair was fitted for the {roles.names('model')[0]} "
            f"{key_names([key[:1] for key in unknown])}, so {result} in "
            f"{rows_of(unknown)}. Fit again with its rows."
        )
    pooled = [
        key for key, parts in parts_by_key.items() if any(part.group is None for part in parts)
    ]
    if roles.by and pooled:
        yield (
            f"The pooled repair was used for {rows_of(pooled)} "
            f"of groups that are new, or were too small for their own: {key_names(pooled)}."
        )


def unusual_row_notices(fitted: RepairModel, unusual: UnusualRows) -> Iterator[str]:
    """Warnings of too many novel rows, and of forecasts far past a floor or a ceiling."""
    if fitted.familiar is not None and unusual.too_many_novel(fitted.familiar):
        yield (
            f"{percent(unusual.novel / unusual.sampled, 0)} of the rows are novel: unlike the "
            f"fitted rows, chiefly in {quoted(unusual.chief_features, 4)}. The repair may be far "
            "off there. Look for empty cells, new labels, or other units or time zones; or fit on "
            "rows like these."
        )
    for (name, limit), count in unusual.beyond_limit.items():
        side, no_limit = ("below", "-inf") if name == "floor" else ("above", "inf")
        yield (
            f"In {counted(count, 'row')}, the forecast lies so far {side} the repair's {name} "
            f"that the interval is just {limit:g}. If outcomes can be {side} {limit:g}, fit "
            f"again with --{name}={no_limit}."
        )


def unbounded_notice(fitted: RepairModel, request: Request, parts: Sequence[Part]) -> str | None:
    """A warning of why some parts' intervals are infinite or their sets say nothing; or None.

    A threshold is infinite if there are too few calibration rows for the level. With enough, the
    cause is infinite scores: rows that stated no spread and missed.
    """
    infinite = list(infinite_thresholds(fitted, request, parts))
    if not infinite:
        return None
    fault = "The interval is infinite"
    if fitted.schema.can(Ability.CLASSES):
        per_class = request.rule == "per-class"
        fault = "Every set holds the rarest classes" if per_class else "Every set holds every class"
    opening = f"{fault} at {level_text(float(request.level))}"
    if keys := [key for threshold in infinite if (key := _model_and_group(threshold.part))]:
        opening += f" for {key_names(keys)}"
    smallest = min(infinite, key=lambda threshold: threshold.calibration_size)
    needed = rows_needed(smallest.level)
    if smallest.calibration_size >= needed:
        return f"{opening}: too many rows stated no spread and missed. Fit with --method auto."
    return (
        f"{opening}: {needed:,} rows are needed for the threshold, and it has "
        f"{int(smallest.calibration_size):,} (copies of a case count once, and a fitted step takes "
        "its own share). Ask for a lower --level, or fit on more rows."
    )


def _model_and_group(part: Part) -> Key:
    group = part.group or ()
    return (part.model, *group) if part.model else group
