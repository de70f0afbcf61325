"""Every kind of forecast, by name."""

from howsure.forecasts.base import Forecast
from howsure.forecasts.binary import Binary
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.interval import Interval
from howsure.forecasts.multiclass import Multiclass
from howsure.forecasts.normal import Normal
from howsure.forecasts.point import Point
from howsure.forecasts.quantiles import Quantiles

_ALL: tuple[type[Forecast], ...] = (
    Binary,
    Multiclass,
    Normal,
    Point,
    Ensemble,
    Quantiles,
    Interval,
)
KINDS = {kind.kind: kind for kind in _ALL}
