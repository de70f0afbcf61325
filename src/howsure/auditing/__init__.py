"""Summaries that add, their intervals, the verdict, findings and comparisons."""
