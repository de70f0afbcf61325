"""The allowance for rows that are close in time."""
