"""How forecasts lie in a table: one module a layout."""
