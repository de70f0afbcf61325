"""The columns that `apply` adds, and their names.

A *repair* is a fitted correction of a forecast's stated uncertainty, and `Repaired` gives its
answers for a batch of rows. A *track* is one output of one forecaster, and its *stem* starts the
names of its new columns. A *role* says which column holds what. A *request* holds the options of
`apply`, such as the level and the side. A *prediction set* holds the classes that conformal
prediction cannot rule out. *Joint* intervals hold all of a row's outputs at once. A *lone quantile*
is a forecast of one quantile only, repaired as a one-sided bound.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from howsure.data.schema import Track
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request

REPAIRED = "_repaired"
SET_COLUMN = "prediction_set"
NOVELTY_COLUMN = "novelty_p"
_SEPARATOR = "|"


def added_columns(repaired: Repaired, request: Request) -> pl.DataFrame:
    """The repaired columns for a batch's rows, with nulls where there is no answer.

    With features, `novelty_p` is the p-value of a row being like the fitted ones.
    """
    schema, novelty_test = repaired.fitted.schema, repaired.fitted.familiar
    if schema.can(Ability.EVENT):
        added = list(_for_events(repaired))
    elif schema.can(Ability.CLASSES):
        added = list(_for_classes(repaired, request))
    else:
        added = list(_for_numbers(repaired, request))
    if schema.roles.shortfall:
        name = schema.roles.shortfall[0] + REPAIRED
        added.append(numbers(name, repaired_shortfalls(repaired, request)))
    if novelty_test is not None:
        added.append(numbers(NOVELTY_COLUMN, novelty_test.p_values(repaired.cases)))
    return pl.DataFrame(added)


def repaired_shortfalls(repaired: Repaired, request: Request) -> Floats:
    """Each row's repaired expected shortfall: the mean outcome beyond its repaired quantile.

    A lone quantile is taken from `intervals`, as its column is, since that bound may have adapted
    to recent outcomes.
    """
    schema = repaired.fitted.schema
    if lone := repaired.fitted.lone_quantile:
        _, lower, upper = repaired.intervals(0, request.level, request.side, request.joint)
        return repaired.shortfalls(lone.bound((lower, upper)))
    level = schema.spec.levels[schema.shortfall_position]
    return repaired.shortfalls(repaired.quantiles(0, np.array([level]))[:, 0])


def numbers(name: str, values: Floats) -> pl.Series:
    """A column in which NaN is an empty cell."""
    return pl.Series(name, values, nan_to_null=True)


def leading_columns(track: Track) -> tuple[str, ...]:
    """The columns of the forecast's first role, such as its mean or its class probabilities."""
    return next(iter(track.columns.values()))


def stem(track: Track) -> str:
    """The start of a track's new column names: the outcome's name, or else the forecaster's.

    Forecasters side by side share an outcome, so its name would not tell them apart.
    """
    if track.model is None:
        return track.outcome[0]
    return track.model if "quantiles" in track.columns else leading_columns(track)[0]


def interval_stem(track: Track) -> str:
    """The stem, changed if it would give a new column the name of one of the forecast's."""
    return stem_apart_from(track.read_columns, stem(track))


def stem_apart_from(forecast_columns: Iterable[str], name: str) -> str:
    """A forecast may itself be called `y_lower`. Its repair is then `y_repaired_lower`."""
    new_columns = {f"{name}_{ending}" for ending in ("lower", "median", "upper")}
    return name if new_columns.isdisjoint(forecast_columns) else name + REPAIRED


def _for_events(repaired: Repaired) -> Iterator[pl.Series]:
    for index, track in enumerate(repaired.fitted.schema.tracks):
        yield numbers(leading_columns(track)[0] + REPAIRED, repaired.probabilities(index))


def _for_classes(repaired: Repaired, request: Request) -> Iterator[pl.Series]:
    """A repaired probability for each class, and then the prediction set as text."""
    schema, probs = repaired.fitted.schema, repaired.probabilities(0)
    for column, values in zip(leading_columns(schema.tracks[0]), probs.T, strict=True):
        yield numbers(column + REPAIRED, values)
    sets = repaired.sets(request.level, request.rule, request.allow_empty)
    no_forecast = pl.Series(np.isnan(probs[:, 0]))
    yield _as_text(sets, schema.spec.labels).set(no_forecast, None).alias(SET_COLUMN)


def _as_text(sets: Bools, labels: Sequence[str]) -> pl.Series:
    """Each row's set as its labels with a bar between them, from a (rows, classes) mask.

    A label that holds a bar or a quote is written as a JSON string.
    """
    words = [
        json.dumps(label, ensure_ascii=False) if _SEPARATOR in label or '"' in label else label
        for label in labels
    ]
    rows, classes = np.nonzero(sets)
    members = pl.DataFrame({"row": rows, "label": pl.Series(words).gather(classes)})
    joined = members.group_by("row").agg("label")
    text = pl.repeat("", len(sets), dtype=pl.String, eager=True)
    return text.scatter(joined["row"], joined["label"].list.join(_SEPARATOR))


def set_sizes(sets: pl.Expr) -> pl.Expr:
    """How many classes each cell of `SET_COLUMN` holds."""
    unquoted = sets.str.replace_all(r'"(?:[^"\\]|\\.)*"', "label")
    return unquoted.str.count_matches(_SEPARATOR, literal=True) + (sets != "")


def bound_suffix(request: Request) -> str | None:
    """The ending of a one-sided bound's column name; None for two-sided or joint intervals.

    Such a bound is a quantile, and is audited from a column that names its level.
    """
    if request.side == "both" or request.joint:
        return None
    level = request.level if request.side == "upper" else 1 - request.level
    return f"_bound_q{np.format_float_positional(float(level))}"


def quantile_suffix(level: float) -> str:
    return f"_q{np.format_float_positional(level)}"


def _for_numbers(repaired: Repaired, request: Request) -> Iterator[pl.Series]:
    """Each track's interval and median, then any one-sided bound and quantiles asked for."""
    for index, track in enumerate(repaired.fitted.schema.tracks):
        name = interval_stem(track)
        median, lower, upper = repaired.intervals(index, request.level, request.side, request.joint)
        columns = {"lower": lower, "median": median, "upper": upper}
        if repaired.fitted.lone_quantile:  # one stated quantile gives just that bound
            columns = {request.side: columns[request.side]}
        for ending, column in columns.items():
            yield numbers(f"{name}_{ending}", column)
        if suffix := bound_suffix(request):
            yield numbers(name + suffix, upper if request.side == "upper" else lower)
        if request.quantiles:
            values = repaired.quantiles(index, np.array(request.quantiles))
            for level, column in zip(request.quantiles, values.T, strict=True):
                yield numbers(name + quantile_suffix(level), column)
