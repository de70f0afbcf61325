"""From sums to estimates: the gaps between observed and stated rates, and their variances."""
