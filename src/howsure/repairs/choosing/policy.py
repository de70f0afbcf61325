"""Which method repairs a forecast: the table of those that are tried, and the rule that picks one.

1. If the audit finds no miscalibration, the forecast as it is comes first. Otherwise it comes last,
   and the first line of `_TRIED` for its kind comes first.
2. In the *contest*, all are scored by cross-validation. The first stays unless another beats it by
   more than noise, and then the best score wins. If the forecast as it is has been beaten, the
   first method that beat it takes its place, and the same scores are compared again.

Two shortcuts save time. Probabilities that pass the tests of `screening.py` stay as they are, with
no contest; if they pass under a temperature, no other repair is tried. And the audit is run only
where the order would change the winner.

`Cases` holds rows of forecasts and their outcomes. The *audit* is the project's set of calibration
tests. A method `learns` if its conformity scores depend on its fit. With `cross_fit`, conformal
thresholds come from out-of-fold scores; without, from held-out rows, which gives an exact guarantee
of coverage.
"""

from collections.abc import Callable
from typing import NamedTuple

from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.repairs.choosing import conditions
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.numbers.across import Across
from howsure.repairs.methods.numbers.ensemble import Members, Padded
from howsure.repairs.methods.numbers.location_scale import (
    ConformalCentred,
    Regression,
    Residuals,
    spread_can_be_unit,
)
from howsure.repairs.methods.numbers.log_scale import LogQuantiles, LogSmooth
from howsure.repairs.methods.numbers.quantiles import ConformalQuantiles, PerSide, Proportional
from howsure.repairs.methods.numbers.smooth import Smooth, SmoothQuantiles
from howsure.repairs.methods.numbers.tails import StatedTails
from howsure.repairs.methods.probabilities.binary import Blend, Platt
from howsure.repairs.methods.probabilities.multiclass import (
    ConformalClasses,
    Curved,
    Matrix,
    Temperature,
    Vector,
)
from howsure.repairs.methods.registry import methods_for


class _Tried(NamedTuple):
    """A method is tried for each kind of forecast that it serves, on rows that meet a condition."""

    method: type[Method]
    condition: Callable[[Cases], bool] = lambda _: True


_TRIED = (
    # An event.
    _Tried(Blend),  # any rising map, from few rows or many
    _Tried(Platt, conditions.points_the_wrong_way),  # the one map that can fall
    # Classes.
    _Tried(Temperature),  # too sure, or not sure enough
    _Tried(Vector),  # classes that are each too likely or too unlikely
    _Tried(Curved, conditions.few_values),  # faults that differ between large and small values
    _Tried(Matrix, conditions.few_classes),  # classes that are mistaken for each other
    # Quantiles or an interval.
    _Tried(LogQuantiles, conditions.spans_magnitudes),  # one shift cannot suit every size
    _Tried(ConformalQuantiles),  # too narrow or too wide
    _Tried(PerSide),  # misses that fall on one side
    _Tried(Proportional, conditions.suits_scaled_widths),  # errors that follow the stated width
    _Tried(SmoothQuantiles, conditions.suits_new_widths),  # widths that do not follow the errors
    _Tried(LogQuantiles, conditions.never_negative),  # errors that are ratios
    # A mean, a normal, a Student-t or an ensemble.
    _Tried(StatedTails, conditions.stated_tails_hold),  # tails that differ from row to row
    _Tried(Smooth, conditions.suits_curves),  # bias, skew, and errors that grow with the forecast
    _Tried(Regression),  # a straight bias, a spread that says little, outcomes on a limit
    _Tried(ConformalCentred, spread_can_be_unit),  # a spread that is only too small or too large
    _Tried(Residuals, conditions.spread_can_vanish),  # rows with no spread that still miss
    _Tried(LogSmooth, conditions.never_negative),  # errors that are ratios
    _Tried(Members),  # a shape that only the members have
    _Tried(Across, conditions.outputs_inform_each_other),  # errors that other outputs foretell
)


def methods_to_try(cases: Cases, cross_fit: bool) -> list[type[Method]]:
    """The methods to compare on one output's rows. The forecast as it is leads, if it may stay."""
    return list(filter(None, [_unchanged(cases, cross_fit), *_repairs(cases)]))


def without_contest(cases: Cases) -> type[Method]:
    """The method to use where there are too few rows to compare any.

    For an event it is the first in order. Sets and intervals take the first that does not learn, so
    that no rows need be held out for their conformal thresholds.
    """
    methods = methods_to_try(cases, cross_fit=False)
    if changes_nothing(methods[0]) and conditions.is_miscalibrated(cases):
        methods = [*methods[1:], methods[0]]
    if cases.schema.can(Ability.EVENT):
        return methods[0]
    return next(method for method in methods if not method.learns)


def simplest_first(cases: Cases, cross_fit: bool) -> list[type[Method]]:
    """The methods in the order for a goodness-of-fit test, in which the first to pass is used.

    Those that do not learn come before those that do. `Across` leads if it is tried at all: other
    outputs have then been shown to predict the errors, and the test would not see that gain.
    """
    methods = methods_to_try(cases, cross_fit)
    return sorted(methods, key=lambda method: (method is not Across, method.learns))


def changes_nothing(method: type[Method]) -> bool:
    return method.name == "none" or method in (ConformalClasses, Padded)


def _repairs(cases: Cases) -> list[type[Method]]:
    abilities = cases.schema.forecast_type.abilities
    suited = (method for method, suits in _TRIED if method.needs in abilities and suits(cases))
    return list(dict.fromkeys(suited))


def _unchanged(cases: Cases, cross_fit: bool) -> type[Method] | None:
    """The method that leaves the forecast as it is, if there is one that may be used.

    Stated intervals carry no guarantee, so they are kept only where these rows show that they hold.
    Short of that, an ensemble keeps its quantiles and gets conformal intervals.
    """
    schema = cases.schema
    if schema.can(Ability.CLASSES):
        return ConformalClasses
    if schema.can(Ability.EVENT) or (cross_fit and conditions.stated_interval_holds(cases)):
        return methods_for(schema.forecast_type)["none"]
    return Padded if schema.can(Ability.MEMBERS) else None
