"""Step 3: a CUSUM test of each gap, with a threshold that is set from the reference."""
