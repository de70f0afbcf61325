"""Probabilities of a 0/1 outcome: isotonic regression, and measures of ranking."""
