"""Write a table to a file or to standard output."""
