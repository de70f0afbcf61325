"""Periods, the alarm, and intervals that adapt."""
