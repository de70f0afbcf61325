"""Applying a fitted repair to new rows."""
