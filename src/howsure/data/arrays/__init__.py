"""Input that is arrays and not a table: keywords by role, or the variables of a Dataset."""
