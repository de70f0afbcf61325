"""Probabilities at a new base rate: one that is stated, or one that follows the outcomes."""
