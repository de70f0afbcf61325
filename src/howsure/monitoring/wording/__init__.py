"""The sentences of a report. Nothing is decided here, and nothing reads them back."""
