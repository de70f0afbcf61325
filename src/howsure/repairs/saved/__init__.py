"""The saved format of a repair. Start at `RepairDocument`.

A file has the oldest format that holds all that it uses. Each kind, role, setting and method states
the first that has it, as its `format`.

- Format 2 added the Student-t, features, predicted labels, long-form samples and classes, layouts,
  odds, scores out of N, the keys of --truth, the axes of outputs, and the methods `padded`,
  `stated-tails`, `smooth`, `across` and `boosted`.
- Format 3 added features that are hashed categories, dates or lengths of time; the shortfall,
  `log_prob`, `ordered`, keys written OURS=THEIRS and `filtered_on`; the methods `blend` and `log`,
  `none` for a number and `smooth` for quantiles; `reach`, `lone_quantile`, the `tails` of
  `boosted`, `repeats`, and a one-sided table that exceeds `both`; and the `later` fields of the
  story.

Loading refuses a file that is cut short, of another kind, from a newer version or too large; an
unknown or missing field; sizes, orders or roles that disagree; and a changed number. Names are not
in the checksum.
"""
