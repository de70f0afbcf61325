"""`apply --replace`: the repaired forecast takes the place of the stated one, in its own layout."""
