"""The sentences of an audit. Nothing else in `auditing/` holds any, but for refusals and labels."""
