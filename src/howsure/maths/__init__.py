"""Formulas on clean arrays."""
