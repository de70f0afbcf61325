"""Methods for forecasts of a number."""
