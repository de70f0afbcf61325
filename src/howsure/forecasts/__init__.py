"""One module a kind of forecast: immutable, and holding no outcomes."""
