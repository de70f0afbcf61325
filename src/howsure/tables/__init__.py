"""Files and frames in and out; roles to typed forecasts."""
