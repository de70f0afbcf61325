"""The survey of the rows, and the two passes that sum them."""
