"""Gradient-boosted trees, and the linear trend that is fitted before them."""
