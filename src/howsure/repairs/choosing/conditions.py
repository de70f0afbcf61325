"""The conditions on one output's rows under which a method is worth trying.

`Cases` holds rows of forecasts and their outcomes. `cases.effective` is their effective sample
size. A forecast's *centre* is its best guess, and its *spread* its stated standard deviation. The
*limits* are a floor and a ceiling that no outcome can pass. The *level* is the coverage that was
asked for, and a *lone quantile* is a forecast of one quantile only. An *audit* is the project's set
of calibration tests. A *rate* holds a 0 or 1 for each row: whether the outcome met a *claim*, which
is a stated quantile or central interval. An outcome on a bound counts in `observed(-1)`, and not in
`least`.
"""

from dataclasses import replace

import numpy as np

from howsure.auditing.findings.faults import MISCALIBRATION_CODES
from howsure.data.cases import Cases
from howsure.forecasts.base import Ability
from howsure.forecasts.binary import Binary
from howsure.forecasts.student import StudentT
from howsure.maths.empirical import weighted_quantiles
from howsure.maths.types import Floats
from howsure.repairs.audits import audit_stated
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.methods.numbers.across import share_explained_by_other_outputs
from howsure.repairs.methods.numbers.location_scale import spread_can_be_unit, stated_spread
from howsure.repairs.methods.numbers.tails import StatedTails
from howsure.roles import TOLERANCE
from howsure.stats.rates import claim_rates, interval_rate, quantile_rate

_MOST_CLASSES_FOR_MATRIX = 30  # its parameters, and the time to fit them, grow as their square
_MOST_VALUES_FOR_CURVED = 5_000_000  # its fit holds several copies of the probabilities
_WIDE_RATIO = 10  # between the 90% and 10% points: an order of magnitude
_MOST_CENSORED = 0.15  # the curves take an outcome on a limit as exact, which `regression` does not
_LEAST_SHARE_EXPLAINED = 0.05  # of the errors' variance: less is not worth relying on other outputs
# A stated tail fails if a rate is off by this share of it, plus so many standard errors.
_TAIL_TOLERANCE, _TAIL_STANDARD_ERRORS = 0.1, 3.0
_ONE_SIDED_95 = 1.645
_SHARE_OF_MISSES_TOLERATED = 0.3  # as in an audit


def is_miscalibrated(cases: Cases) -> bool:
    """Whether an audit of this output, apart from any others, shows it to be miscalibrated.

    An estimate that is past the audit's tolerance is not enough, unless its interval is too.
    """
    alone = replace(cases.schema, tracks=(replace(cases.schema.tracks[0], output=None),))
    audit = audit_stated(replace(cases, schema=alone.with_roles(joint=False)))
    assert audit is not None
    (result,) = audit.results
    codes = {finding.code for finding in result.findings}
    return bool(codes.intersection(MISCALIBRATION_CODES))


def stated_interval_holds(cases: Cases) -> bool:
    """Whether it states an interval at the level, whose coverage these rows show to be enough.

    At one-sided 95%, the coverage must be within an audit's tolerance, and not under the level.

    `reachable` is the coverage that a right forecast would have, which few ensemble members can put
    under the level. An interval for all outputs at once (`joint`) never counts as holding.
    """
    schema = cases.schema
    if not schema.can(Ability.CLAIMS) or schema.roles.joint:
        return False
    forecast, level = cases.forecast.as_numbers, schema.level
    if lone := LoneQuantile.of(schema.spec):
        below = quantile_rate(lone.quantile, forecast.as_quantiles.values[:, 0], cases.outcome)
        rate = below if lone.side == "upper" else below.opposite()
    elif (bounds := forecast.interval(level)) and forecast.reachable(level) >= level:
        rate = interval_rate(level, *bounds, cases.outcome)
    else:
        return False
    shortfall = level - cases.mean(rate.observed(-1))
    margin = _ONE_SIDED_95 * np.sqrt(level * (1 - level) / cases.effective)
    tolerance = min(TOLERANCE, _SHARE_OF_MISSES_TOLERATED * (1 - level))
    return bool(shortfall <= min(margin, tolerance - margin))


def points_the_wrong_way(cases: Cases) -> bool:
    """Whether an event's probability and its outcome have a negative covariance."""
    prob = cases.forecast.as_kind(Binary).prob
    return bool(np.ptp(prob)) and cases.mean((prob - cases.mean(prob)) * cases.outcome) < 0


def few_values(cases: Cases) -> bool:
    return len(cases) * cases.forecast.as_probabilities.classes <= _MOST_VALUES_FOR_CURVED


def few_classes(cases: Cases) -> bool:
    return 2 < cases.forecast.as_probabilities.classes <= _MOST_CLASSES_FOR_MATRIX


def suits_scaled_widths(cases: Cases) -> bool:
    """Whether it states widths, and they are of one order of magnitude."""
    return bool(cases.forecast.as_numbers.spread.any()) and not spans_magnitudes(cases)


def never_negative(cases: Cases) -> bool:
    """Whether no outcome is negative, nor any forecast's centre."""
    return bool(cases.outcome.min() >= 0 and cases.outcome.any() and cases.center.min() >= 0)


def spans_magnitudes(cases: Cases) -> bool:
    """Whether it is never negative, and both its centres and its widths vary tenfold or more."""
    if not never_negative(cases):
        return False
    for sizes in (cases.center, cases.forecast.as_numbers.spread):
        small, large = small_and_large(cases, sizes)
        if not large > _WIDE_RATIO * small:
            return False
    return True


def small_and_large(cases: Cases, sizes: Floats) -> Floats:
    """The 10% and 90% points of those sizes that are positive; zeros if none is."""
    if not (positive := sizes > 0).any():
        return np.zeros(2)
    return weighted_quantiles(sizes[positive], cases.normalised_weights[positive], [0.1, 0.9])


def suits_new_widths(cases: Cases) -> bool:
    """Whether to try fitting new widths, as smooth curves, in place of the stated ones.

    Across orders of magnitude, widths that were fitted on the plain scale do not carry over.
    """
    return suits_curves(cases) and not spans_magnitudes(cases)


def suits_curves(cases: Cases) -> bool:
    """Whether few outcomes lie on a limit."""
    return cases.mean(np.isin(cases.outcome, cases.limits).astype(float)) < _MOST_CENSORED


def spread_can_vanish(cases: Cases) -> bool:
    """Whether some row's spread is 0, or too small to be the scale of its error."""
    return not (stated_spread(cases.forecast).all() and spread_can_be_unit(cases))


def outputs_inform_each_other(cases: Cases) -> bool:
    return suits_curves(cases) and share_explained_by_other_outputs(cases) > _LEAST_SHARE_EXPLAINED


def stated_tails_hold(cases: Cases) -> bool:
    """Whether a Student-t, once shifted and scaled, has the stated rate in every claim.

    A score would hardly see a wrong tail, so this is tested apart.

    The fitted shift and factor are taken out of the errors, which are then set against the stated
    quantiles and intervals.
    """
    if not spread_can_be_unit(cases):
        return False
    step, forecast = StatedTails.fit(cases), cases.forecast.as_kind(StudentT)
    error = (cases.outcome - forecast.center - step.shift * forecast.spread) / step.factor
    for claim, rate in claim_rates(forecast, forecast.center + error).items():
        stated, observed = claim.stated, cases.mean(rate.least)
        noise = _TAIL_STANDARD_ERRORS * np.sqrt(stated * (1 - stated) / cases.effective)
        if abs(observed - stated) > noise + _TAIL_TOLERANCE * min(stated, 1 - stated):
            return False
    return True
