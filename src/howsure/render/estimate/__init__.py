"""An estimate as blocks."""
