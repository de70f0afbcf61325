"""The repaired forecast in the form in which it was stated: the same levels, members or scale.

A *repair* is a fitted correction of a forecast's stated uncertainty, and `Repaired` is rows matched
with theirs. `--replace` writes it over the forecast's own columns. A *track* is one forecaster's
columns for one output. `schema.can` asks what the forecast states; `CLAIMS` are quantiles or
intervals, stated or implied. A *request* holds the options of `apply`: the level, the side, the
`rule` for sets of classes, and whether intervals are *joint*, holding all of a row's outputs at
once. A *lone quantile* is a forecast of one quantile only, repaired as a one-sided bound.

--base-rate works with any probabilities. --adapt works with those, an interval or a lone quantile,
and --joint with intervals. Options that need a column of their own are refused.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from howsure.common.limits import LARGEST
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Spec
from howsure.forecasts.ensemble import Ensemble
from howsure.maths.types import Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.applying.requests import Request
from howsure.repairs.methods.numbers.ensemble import Members
from howsure.repairs.model import RepairModel

_LEAST_LEVEL = 2.0**-53  # the quantile at 0 is infinite
_ADD_QUANTILES = "Leave --replace out: `howsure apply` then adds intervals, and any --quantile."


def require_replaceable(fitted: RepairModel, request: Request, adapt: bool) -> None:
    """Refuse a forecast whose columns cannot hold its repair, and options that have no column."""
    schema = fitted.schema
    if not (schema.can(Ability.PROBABILITIES) or schema.can(Ability.CLAIMS)):
        raise InputError(
            f"A point forecast has no column that --replace could put an interval in. "
            f"{_ADD_QUANTILES}"
        )
    if schema.can(Ability.SPREAD) and not schema.can(Ability.MEMBERS):
        raise InputError(
            "A mean and a standard deviation cannot hold this repair, which also sets the shape of "
            f"the errors and the width of each interval. {_ADD_QUANTILES}"
        )
    as_fitted = Request.of(fitted)
    for option, is_given in (
        (f"--level {float(request.level):g}", request.level != as_fitted.level),
        ("--side", request.side != as_fitted.side),
        ("--quantile", request.quantiles != as_fitted.quantiles),
        ("--sets", request.rule != as_fitted.rule),
        ("--allow-empty", request.allow_empty),
    ):
        if is_given:
            raise InputError(
                f"--replace writes just what the table's own columns state, so {option} has no "
                "place there. Leave one of them out."
            )
    if request.joint and not states_an_interval(fitted):
        raise InputError(
            "Only an interval's two ends can hold for all outputs at once, and this forecast is of "
            "quantiles or members. With --replace, add --per-output."
        )
    adapts = schema.can(Ability.PROBABILITIES) or states_an_interval(fitted) or fitted.lone_quantile
    if adapt and not adapts:
        raise InputError(
            "--adapt moves one interval, and --replace would write every quantile or member as if "
            "it had not. Leave one of them out."
        )


def states_an_interval(fitted: RepairModel) -> bool:
    """Whether the forecast is a lower and an upper end, with no levels of their own."""
    return fitted.schema.can(Ability.QUANTILES) and not fitted.schema.spec.levels


def repaired_values(
    repaired: Repaired, track: int, request: Request, levels: Sequence[float] = ()
) -> Floats:
    """One track's repaired probabilities, members, quantiles or interval, as (forecasts, values).

    Quantiles are at these `levels`. The others are in the order of the track's columns.
    """
    fitted, schema = repaired.fitted, repaired.fitted.schema
    if schema.can(Ability.PROBABILITIES):
        return on_stated_scale(repaired.probabilities(track), schema.spec)
    if schema.can(Ability.MEMBERS):
        return _coupled_members(repaired, track)
    if levels and not fitted.lone_quantile:
        return repaired.quantiles(track, np.array(levels))
    _, lower, upper = repaired.intervals(track, request.level, request.side, request.joint)
    if lone := fitted.lone_quantile:
        lone.check_quantiles(np.array(levels))
        return lone.bound((lower, upper))[:, None].repeat(len(levels), axis=1)
    return np.column_stack([lower, upper])


def on_stated_scale(probabilities: Floats, spec: Spec) -> Floats:
    """Probabilities on the user's own scale: logits, logs, decimal odds, percent or out of N.

    An event's (rows,) or the classes' (rows, classes) become (rows, columns). The logits of classes
    are fixed only up to a constant: these are the logs of the probabilities.
    """
    from scipy.special import logit

    is_event = probabilities.ndim == 1
    values = probabilities[:, None] if is_event else probabilities
    with np.errstate(divide="ignore", over="ignore"):
        if spec.logits and is_event:
            return np.asarray(logit(values))
        if spec.logits or spec.log_prob:
            return np.log(values)
        if spec.odds:
            return np.minimum(1 / values, LARGEST)  # odds must be finite to be read again
    return values * (100 if spec.percent else spec.out_of or 1)


def _coupled_members(repaired: Repaired, track: int) -> Floats:
    """Ensemble copula coupling: draws from the repaired distribution, in the members' own order.

    Each member keeps its rank, so the dependence between outputs and between rows stays. Evenly
    spaced quantiles would score better, but are no sample: the outcome would not be like one more
    member, and an audit would fail them. The members seed the draws, so a rerun gives the same.
    """
    ensemble = repaired.cases.forecasts[track].as_kind(Ensemble)
    members = ensemble.members
    random = np.random.default_rng([track, crc32(ensemble.ordered.astype(np.float32).data)])
    levels = np.sort(random.uniform(_LEAST_LEVEL, 1, members.shape), axis=1)
    ranks = np.lexsort((random.random(members.shape), members)).argsort(axis=1)  # ties at random
    draws = np.take_along_axis(repaired.quantiles(track, levels), ranks, axis=1)
    # These methods keep the members' own distribution, to which new draws would only add noise.
    is_kept = repaired.rows_of_method(track, Members)
    return np.where(is_kept[:, None], members, draws)
