"""Matplotlib figures. This is imported only when something is drawn."""
