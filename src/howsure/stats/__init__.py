"""Terms, sums and standard errors, for every verb."""
