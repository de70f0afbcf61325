"""Act or abstain: a threshold on the confidence, with a promise."""
