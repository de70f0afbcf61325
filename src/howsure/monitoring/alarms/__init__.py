"""Step 4: what the tests detect becomes alarms, timelines and verdicts."""
