"""Choosing a method for each output and group, and fitting it."""
