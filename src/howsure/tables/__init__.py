"""Typed columns in and out of files and frames. Nothing here knows about roles."""
