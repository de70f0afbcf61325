"""Periods and alarms."""
