"""The public verbs, and the objects that they return."""
