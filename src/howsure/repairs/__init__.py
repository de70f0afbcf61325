"""Choose, fit, apply and save a repair."""
