"""Input that is arrays and not a table: keywords by role, or the variables of a Dataset.

`axes` puts the rows first, and `blocks` makes (rows, columns) of each role. For the first rows,
`naming` gives the columns the names that reports and saved files show. For later rows, `matching`
pairs them with those names, and `batch` makes `Cases` of them.
"""
