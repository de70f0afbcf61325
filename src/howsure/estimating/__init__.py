"""Estimate the figures of new rows that have no outcomes, from a reference that has them."""
