"""Rules that call each row "yes", "no" or "review", at the lowest expected cost.

Start at `run`, which takes thresholds from `event_rates` and a cost from `mean_costs`.
"""
