"""Every layout. Of the plain ones, the first whose roles are in use reads the table."""

from howsure.data.layouts.hubverse import Hubverse
from howsure.data.layouts.long import Long
from howsure.data.layouts.named import Named
from howsure.data.layouts.prophet import Prophet
from howsure.data.layouts.sharpebench import Sharpebench
from howsure.data.layouts.statsforecast import Statsforecast
from howsure.data.layouts.wide import Wide

LAYOUTS: tuple[type[Wide], ...] = (Long, Wide)
NAMED: dict[str, type[Named]] = {
    layout.name: layout for layout in (Hubverse, Statsforecast, Prophet, Sharpebench)
}
