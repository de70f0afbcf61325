"""Repair methods, the held-out contest, the saved format and the two calibrators."""
