"""The report of `decide`. It is short enough that one module has both its forms."""
