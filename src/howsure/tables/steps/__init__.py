"""What a `Table` does to each batch: load it, add columns, type them, and extend it."""
