"""What the checks can find, as typed data."""
