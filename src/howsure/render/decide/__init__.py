"""The report of `decide`. `report` has both its forms, for a promise and for costs."""
