"""A fit from start to end, and the words in which it is described."""
