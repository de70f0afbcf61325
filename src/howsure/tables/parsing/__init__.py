"""Text cells to numbers, times and labels, and which of these a column holds."""
