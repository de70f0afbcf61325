"""The distribution of standardised residuals: its shape, its tails and its copula."""
