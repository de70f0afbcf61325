"""Each writer sets the blocks of a report in one medium: plain text, Markdown or a page."""
