"""Every kind of forecast, by name."""

from howsure.forecasts.base import Forecast
from howsure.forecasts.binary import Binary
from howsure.forecasts.ensemble import Ensemble
from howsure.forecasts.interval import Interval
from howsure.forecasts.multiclass import Multiclass
from howsure.forecasts.normal import Normal
from howsure.forecasts.pit import Pit
from howsure.forecasts.point import Point
from howsure.forecasts.quantiles import Quantiles
from howsure.forecasts.student import StudentT

_ALL: tuple[type[Forecast], ...] = (
    Binary,
    Multiclass,
    Normal,
    StudentT,
    Point,
    Ensemble,
    Quantiles,
    Interval,
    Pit,
)
KINDS = {kind.kind: kind for kind in _ALL}
