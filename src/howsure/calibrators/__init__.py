"""The two public wrappers around a user's model."""
