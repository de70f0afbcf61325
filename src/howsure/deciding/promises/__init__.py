"""Rules that act on the rows above a threshold, with a guarantee on their error rate.

Start at `run`, which calls `search` for each forecaster, output and group.
"""
