"""Methods for the probabilities of an event or of classes."""
