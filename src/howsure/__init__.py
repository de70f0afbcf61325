"""Check whether a model's stated uncertainty can be trusted, repair it, and keep watch."""

__version__ = "0.1.0"
