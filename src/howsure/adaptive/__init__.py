"""Intervals that follow their outcomes."""
