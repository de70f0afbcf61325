"""Step 2: totals become gaps between observed and stated rates, and their variances."""
