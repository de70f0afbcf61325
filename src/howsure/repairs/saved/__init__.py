"""The saved format of a repair. docs/format.md describes it."""
