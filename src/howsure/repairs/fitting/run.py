"""A fit from start to end: check the options, read the rows, and fit each forecaster's parts.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *part* is the repair of one
group, or of all of a forecaster's rows *pooled*. `Cases` holds rows of forecasts and their
outcomes. A *schema* describes a table's forecasts: its *roles* say which column holds what (`by`
gives the groups), and each *track* is one forecaster's columns for one *output*, or forecast
quantity. A `Training` is one forecaster's usable rows. *Features* are the user's extra columns,
known when the forecast was made. The *limits* are a floor and a ceiling that no outcome can pass. A
*lone quantile* is a forecast of one quantile only, repaired as a one-sided bound. *Joint* intervals
hold all of a row's outputs at once. A *shortfall* is the stated mean outcome beyond a quantile, and
a *breach* an outcome beyond it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from howsure.auditing.wording.rates import is_of_the_other_tail
from howsure.common.progress import working
from howsure.common.text import Key
from howsure.data.cases import Cases
from howsure.data.dataset import Dataset
from howsure.data.leaks import refuse_leaks
from howsure.data.left_out import LeftOut, row_status
from howsure.data.schema import Feature, Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Claim
from howsure.maths.threads import one_blas_thread
from howsure.repairs.applying.notices import unbounded_notice
from howsure.repairs.applying.requests import Request
from howsure.repairs.checking.missing_rows import missing_rows
from howsure.repairs.choosing.selection import PartFitter
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.expected_shortfall import (
    few_breaches_notice,
    require_shortfalls,
    with_shortfall_factors,
)
from howsure.repairs.fitting import wording
from howsure.repairs.fitting.limits import Limit, given_limits, with_limits
from howsure.repairs.fitting.reach import with_reach
from howsure.repairs.fitting.result import Fit, ForecasterFit
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.boosted import BoostedMethod
from howsure.repairs.methods.numbers.quantiles import Proportional
from howsure.repairs.methods.registry import AUTO, named_method
from howsure.repairs.model import LEAST_LEVEL, Part, RepairModel
from howsure.repairs.novelty import NoveltyTest
from howsure.repairs.split import Training, trainings
from howsure.stats.rates import quantile_rate, smallest_gap

# A larger table is sampled, to bound the memory.
MOST_ROWS = 2_000_000
MOST_VALUES = 40_000_000


@working("Fitting")
@one_blas_thread()
def fit_dataset(
    dataset: Dataset, method: str, floor: Limit, ceiling: Limit, cross_fit: bool
) -> Fit:
    """Fit a repair for every forecaster in the table, with warnings of what was left out.

    The options are those of `howsure.fit`. A feature that gives the outcome away (a *leak*) is
    refused. With features, the repair also gets a test of whether a new row is like the fitted
    ones, and a *reach*, which widens the forecasts of rows beyond the features' range.
    """
    schema = dataset.schema
    named = _checked_method(schema, method)
    floors, ceilings = given_limits(schema, floor, ceiling)
    lone = LoneQuantile.of(schema.spec)
    _check_settings(schema, named, lone)

    cases, total_rows = _sample(dataset)
    if lone:
        spec = replace(schema.spec, level=float(lone.level))
        cases = replace(cases, schema=replace(cases.schema, spec=spec).with_roles(level=spec.level))
    cases, floored_outcomes = with_limits(cases, floors, ceilings)
    if schema.features:
        cases = _with_groups_as_features(cases)

    forecasters: list[ForecasterFit] = []
    parts: list[Part] = []
    for training in trainings(cases):
        if schema.features:
            refuse_leaks(training.cases)
        if schema.roles.shortfall:
            require_shortfalls(training)
        fitter = PartFitter(cases.schema, named, cross_fit)
        training = fitter.prepared(training)
        parts += with_shortfall_factors(list(fitter.parts(training)), training)
        forecasters.append(ForecasterFit(training, fitter))
    # What chose and grouped the fitted rows says nothing of new ones.
    saved_schema = replace(cases.schema.with_roles(where=None), guessed=(), case_keys=())
    novelty_test = NoveltyTest.fit(cases) if schema.features else None
    fitted = RepairModel(saved_schema, tuple(parts), novelty_test, lone)
    fitted = with_reach(fitted, cases, [training for training, _ in forecasters])

    status = row_status(cases)
    left_out, missing = LeftOut.of(cases, status), tuple(missing_rows(fitted, cases, status))
    unused = tuple(_unused_row_notices(fitted, forecasters, cases, total_rows, left_out))
    notices = (*unused, *_repair_notices(fitted, forecasters, floored_outcomes))
    return Fit(fitted, tuple(forecasters), notices, unused, left_out, missing, cases, dataset.table)


def _checked_method(schema: Schema, method: str) -> type[Method] | None:
    """The method of this name for this kind of forecast; None for "auto"."""
    if not schema.repairable:
        raise InputError(
            "PIT values say where outcomes fell, and hold no forecast to repair. Fit on the "
            "forecast itself, with its --outcome: as --quantiles, --members, or --mean and --sd."
        )
    if method == AUTO:
        return None
    named = named_method(schema.forecast_type, method)
    if issubclass(named, BoostedMethod) and not schema.features:
        raise InputError("--method boosted corrects each row by its --features. Name them.")
    return named


def _check_settings(schema: Schema, named: type[Method] | None, lone: LoneQuantile | None) -> None:
    """Refuse options that this kind of forecast cannot meet, before any row is read."""
    # `roles.joint` is whether --joint was given. `schema.joint` also needs several outputs.
    if schema.roles.joint and not schema.can(Ability.NUMBER):
        raise InputError("--joint is for intervals of several numbers. Leave it out.")
    if not LEAST_LEVEL <= schema.level <= 1 - LEAST_LEVEL:
        raise InputError(f"--level is {schema.level!r}. Give a share such as 0.9.")
    if schema.roles.shortfall:
        schema.require_shortfall_quantile()
    if lone is None:
        return
    lone.check_level(schema.roles.level)
    if schema.joint:
        raise InputError("One quantile is a claim about each output alone. Leave --joint out.")
    if named is Proportional:
        raise InputError(
            "--method proportional needs a width, and one quantile has none. Leave it out."
        )


def _sample(dataset: Dataset) -> tuple[Cases, int]:
    """All rows, or a seeded sample of a large table; and how many rows the table has."""
    schema = dataset.schema
    dataset.require_levels()
    columns = sum(len(names) for track in schema.tracks for names in track.columns.values())
    return dataset.sample(min(MOST_ROWS, MOST_VALUES // (columns + len(schema.features))))


def _with_groups_as_features(cases: Cases) -> Cases:
    """The rows with their group columns added to the features, as categories.

    One boosted model serves all groups, so it must read each row's group.
    """
    schema = cases.schema
    features = list(schema.features)
    for column in schema.roles.names("by"):
        if all(feature.column != column for feature in schema.features):
            features.append(Feature(column, "label", role="by"))
    return replace(cases, schema=replace(schema, features=tuple(features))).with_usual_labels()


def _unused_row_notices(
    fitted: RepairModel,
    forecasters: Sequence[ForecasterFit],
    cases: Cases,
    total_rows: int,
    left_out: LeftOut,
) -> Iterator[str]:
    """Warnings of the rows, models and groups that the fit left out, so none goes in silence.

    `left_out` counts the rows that were `used`, and the others by their reason. A training is
    `complete` if each of its rows has every output.
    """
    schema = fitted.schema
    if total_rows > len(cases):
        yield wording.sampled(total_rows, len(cases))
    if schema.can(Ability.NUMBER) and not all(training.complete for training, _ in forecasters):
        yield wording.OUTPUTS_WITH_GAPS
    yield from left_out.notes(schema)
    if schema.roles.model:
        models = [key for key in cases.groups("model").keys if key[0] is not None]
        if unfitted := [key for key in models if key[0] not in fitted.models]:
            yield wording.models_without_rows(schema, unfitted)
    else:
        for training, _ in forecasters:
            if skipped := left_out.used - len(training):
                yield wording.without_forecast(training.model, skipped)
    if groups := _groups_without_usable_rows(forecasters, cases):
        yield wording.groups_without_rows(schema, groups)


def _groups_without_usable_rows(forecasters: Sequence[ForecasterFit], cases: Cases) -> list[Key]:
    """The groups in the table that the fit never saw, which will get the pooled repair."""
    roles = cases.schema.roles
    if not roles.by or all(len(training) == len(cases) for training, _ in forecasters):
        return []
    keys, unfitted = cases.groups("model", "by").keys, []
    for training, fitter in forecasters:
        groups = [key[1:] for key in keys if key[0] == training.model] if roles.model else keys
        seen = {*fitter.choices, *fitter.small_groups}
        unfitted += [_with_model(training.model, group) for group in groups if group not in seen]
    return unfitted


def _repair_notices(
    fitted: RepairModel, forecasters: Sequence[ForecasterFit], floored_outcomes: Sequence[str]
) -> Iterator[str]:
    """Warnings of small groups, infinite intervals, few breaches, a wrong sign and a floor."""
    small_groups = [
        _with_model(training.model, group)
        for training, fitter in forecasters
        for group in fitter.small_groups
    ]
    if small_groups:
        fewest = forecasters[0].fitter.fewest_to_calibrate
        yield wording.small_groups(fitted.schema, small_groups, fewest)
    if unbounded := unbounded_notice(fitted, Request.of(fitted), fitted.parts):
        yield unbounded
    if fitted.schema.roles.shortfall:
        yield from filter(None, (few_breaches_notice(fitted, rows) for rows, _ in forecasters))
    if fitted.schema.can(Ability.QUANTILES):
        yield from filter(None, (_mistaken_quantile(training) for training, _ in forecasters))
    if floored_outcomes:
        yield wording.floor_of_zero(floored_outcomes)


def _mistaken_quantile(training: Training) -> str | None:
    """A warning if an outermost quantile seems to be that of the other tail."""
    for cases in filter(len, training.outputs):
        forecast = cases.forecast.as_quantiles
        for position in (0, -1):
            level = forecast.levels[position]
            rate = quantile_rate(level, forecast.values[:, position], cases.outcome)
            least, most = (rate.observed(side).mean() - level for side in (+1, -1))
            observed = level + float(smallest_gap(least, most))
            if is_of_the_other_tail(claim := Claim(0, level), observed):
                return wording.mistaken_quantile(claim, observed, training.model)
    return None


def _with_model(model: str | None, group: Key) -> Key:
    return (model, *group) if model else group
