"""Every method of repair.

A *repair* is a fitted correction of a forecast's stated uncertainty. A method serves each kind of
forecast whose `abilities`, the things that it states, include all that the method `needs`. Where
two methods of one name serve a kind, the later one is used.
"""

import difflib

from howsure.errors import InputError
from howsure.forecasts.base import Forecast
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.numbers.across import Across
from howsure.repairs.methods.numbers.boosted import BoostedNumbers
from howsure.repairs.methods.numbers.ensemble import Members, Padded, UnchangedMembers
from howsure.repairs.methods.numbers.location_scale import (
    ConformalCentred,
    Regression,
    Residuals,
    Scale,
)
from howsure.repairs.methods.numbers.log_scale import LogQuantiles, LogSmooth
from howsure.repairs.methods.numbers.quantiles import (
    ConformalQuantiles,
    PerSide,
    Proportional,
    UnchangedQuantiles,
)
from howsure.repairs.methods.numbers.smooth import Smooth, SmoothQuantiles
from howsure.repairs.methods.numbers.tails import StatedTails
from howsure.repairs.methods.numbers.unchanged import UnchangedDistribution
from howsure.repairs.methods.probabilities.binary import (
    Beta,
    Blend,
    Isotonic,
    Platt,
    Unchanged,
    VennAbers,
)
from howsure.repairs.methods.probabilities.boosted import BoostedProbabilities
from howsure.repairs.methods.probabilities.multiclass import (
    ConformalClasses,
    Curved,
    Matrix,
    Temperature,
    Vector,
)

AUTO = "auto"

METHODS: tuple[type[Method], ...] = (
    Unchanged,
    Platt,
    Beta,
    Isotonic,
    VennAbers,
    Blend,
    ConformalClasses,
    Temperature,
    Vector,
    Curved,
    Matrix,
    UnchangedDistribution,
    UnchangedMembers,
    UnchangedQuantiles,
    Members,
    Padded,
    StatedTails,
    ConformalCentred,
    Residuals,
    Scale,
    Regression,
    Smooth,
    Across,
    ConformalQuantiles,
    PerSide,
    Proportional,
    SmoothQuantiles,
    LogSmooth,
    LogQuantiles,
    BoostedNumbers,
    BoostedProbabilities,
)


def methods_for(kind: type[Forecast]) -> dict[str, type[Method]]:
    return {method.name: method for method in METHODS if method.needs in kind.abilities}


def named_method(kind: type[Forecast], name: object) -> type[Method]:
    """The method that the user named, or an error that lists those for this kind of forecast."""
    methods = methods_for(kind)
    if isinstance(name, str) and name in methods:
        return methods[name]
    near = difflib.get_close_matches(str(name), methods, n=1)
    raise InputError(
        f"There is no method {name!r} for {kind.kind} forecasts."
        f"{f' Did you mean {near[0]!r}?' if near else ''} Choose {AUTO}, {', '.join(methods)}."
    )
