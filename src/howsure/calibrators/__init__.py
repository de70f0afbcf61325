"""`ConformalPredictor` and `PosteriorCalibrator`: two calibrators that work on plain arrays."""
