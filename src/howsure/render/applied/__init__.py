"""The page of `apply`: what a repair or a rule gave a table's rows."""
