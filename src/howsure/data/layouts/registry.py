"""Every layout. Each in turn may arrange the table; the first whose roles are in use reads it."""

from howsure.data.layouts.long import Long
from howsure.data.layouts.wide import Wide

LAYOUTS: tuple[type[Wide], ...] = (Long, Wide)
