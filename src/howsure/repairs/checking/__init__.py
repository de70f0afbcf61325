"""Checking a repair on held-out rows, and deciding what it can promise."""
