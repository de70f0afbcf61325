"""The row filter of `--where`: its syntax, its functions, and the condition that they make."""
