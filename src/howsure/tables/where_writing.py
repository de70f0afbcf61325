"""Write names and values as `--where` reads them."""

import re

from howsure.tables.where_functions import EXACT
from howsure.tables.where_syntax import RESERVED


def column_text(name: str) -> str:
    if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in RESERVED:
        return name
    return '"' + name.replace('"', '""') + '"'


def constant_text(value: str | float) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"{value:.0f}" if value.is_integer() and abs(value) < EXACT else repr(value)
