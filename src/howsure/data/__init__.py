"""A table and its roles become cases."""
