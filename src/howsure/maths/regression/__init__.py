"""Regressions: logistic, ridge, normal, and smooth ones for location and scale."""
