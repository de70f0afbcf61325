"""Outcomes that come in a second table, --truth."""
