"""Calibration over time. `run.py` takes a log through sums, estimates, detection and alarms."""
