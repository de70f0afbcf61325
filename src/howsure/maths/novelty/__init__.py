"""A score for how unlike the fitted rows the features of a row are. Start at `model`."""
