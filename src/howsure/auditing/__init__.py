"""Run the checks, and reach a verdict."""
