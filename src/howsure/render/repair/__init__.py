"""The report of `fit`, and what `apply` says."""
