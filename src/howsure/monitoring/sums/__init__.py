"""Step 1: the rows of a log become totals for each model, output, group and period."""
