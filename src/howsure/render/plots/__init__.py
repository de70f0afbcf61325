"""Matplotlib figures. These modules are imported only when something is drawn."""
