"""Terminal text, HTML and plots. They read finished results and compute no statistics."""
