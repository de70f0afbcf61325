"""Every method. For each kind, the first that competes is the one that the others must beat."""

import difflib

from howsure.errors import InputError
from howsure.forecasts.base import Forecast
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.beta import Beta
from howsure.repairs.methods.conformal import ConformalCentred, ConformalClasses, ConformalQuantiles
from howsure.repairs.methods.curved import Curved
from howsure.repairs.methods.isotonic import Isotonic
from howsure.repairs.methods.matrix import Matrix
from howsure.repairs.methods.members import Members
from howsure.repairs.methods.padded import Padded
from howsure.repairs.methods.per_side import PerSide
from howsure.repairs.methods.platt import Platt
from howsure.repairs.methods.proportional import Proportional
from howsure.repairs.methods.regression import Regression
from howsure.repairs.methods.residuals import Residuals
from howsure.repairs.methods.scale import Scale
from howsure.repairs.methods.temperature import Temperature
from howsure.repairs.methods.unchanged import Unchanged
from howsure.repairs.methods.vector import Vector
from howsure.repairs.methods.venn_abers import VennAbers

AUTO = "auto"

METHODS: tuple[type[Method], ...] = (
    Unchanged,
    Platt,
    Beta,
    Isotonic,
    VennAbers,
    ConformalClasses,
    Temperature,
    Vector,
    Curved,
    Matrix,
    Members,
    Padded,
    ConformalCentred,
    Residuals,
    Scale,
    Regression,
    ConformalQuantiles,
    PerSide,
    Proportional,
)


def methods_for(kind: type[Forecast]) -> dict[str, type[Method]]:
    return {method.method: method for method in METHODS if kind in method.kinds}


def named_method(kind: type[Forecast], name: object) -> type[Method]:
    methods = methods_for(kind)
    if isinstance(name, str) and name in methods:
        return methods[name]
    near = difflib.get_close_matches(str(name), methods, n=1)
    raise InputError(
        f"There is no method {name!r} for {kind.kind} forecasts."
        f"{f' Did you mean {near[0]!r}?' if near else ''} Choose {AUTO}, {', '.join(methods)}."
    )
