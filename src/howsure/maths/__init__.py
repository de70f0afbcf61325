"""Formulas on clean arrays. Nothing here knows about tables, roles or reports."""
