"""Which columns a role names, and how each is read."""
