"""Split conformal prediction: intervals, joint intervals and sets of classes."""
