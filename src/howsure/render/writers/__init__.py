"""Each writer sets a `Document` in one medium: plain text, Markdown or a page."""
