"""Caveats on an audit as a whole."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from howsure.auditing.number_lens import NumberLens
from howsure.auditing.passes import Passes
from howsure.auditing.pooling import bins_for
from howsure.auditing.probability_lens import ProbabilityLens
from howsure.auditing.results import Comparison, Result
from howsure.data.schema import Schema
from howsure.stats.summary import Moments, Sums
from howsure.text import counted, level_text, quoted


def notes_on(
    passes: Passes, background: Sums, results: list[Result], comparisons: list[Comparison]
) -> Iterator[str]:
    schema, lens = passes.schema, passes.lens
    if skipped := background["skipped"]:
        weightless = ", or a weight of 0" if schema.roles.weight else ""
        empty = _empty_columns(schema, background["empty"])
        where = f" (in {quoted(empty, 4)})" if empty else ""
        yield f"Skipped {counted(skipped, 'row')} with a missing value{where}{weightless}."
    for remark, count in background["remarks"].items():
        if count:
            yield f"There are {remark}, in {counted(count, 'row')}."
    if lost := passes.plan.unscored_groups:
        yield f"No row could be scored in {counted(len(lost), 'group')}: {quoted(lost, 5)}."
    if len({result.model for result in results}) > 1 and not comparisons:
        yield (
            "The models are not compared, as no case is known to be common to them. Name the "
            "columns that identify an event with --case."
        )
    if schema.roles.regime and not passes.has_reference:
        yield "--regime is compared with a --reference, and there is none."
    if (
        isinstance(lens, NumberLens)
        and lens.blank.interval(schema.level) is None
        and schema.spec.levels[1:]
    ):
        level = level_text(schema.level)
        yield f"The quantiles give no {level} interval. For coverage, choose a --level."
    if isinstance(lens, NumberLens) and _only_zeros_and_ones(background[0, False]["outcome"]):
        yield (
            "The outcome is always 0 or 1. If the forecasts are its probabilities, give them with "
            "--prob; for the runs of one model, a row each, with --replicate."
        )
    if isinstance(lens, ProbabilityLens):
        strata = product(range(len(schema.tracks)), passes.plan.views)
        pooling = (bins_for(background[key]["rows"], lens.exact_rows) for key in strata)
        if counts := [bins for binned, bins in pooling if binned.any()]:
            yield (
                f"Past {lens.exact_rows:,} rows, the isotonic step (the Brier split and the "
                f"reliability curve) pools forecasts into {min(counts):,} or more bins."
            )


def _empty_columns(schema: Schema, empty: Sums) -> list[str]:
    """The columns whose empty cells cost a row, the emptiest first."""
    found: list[str] = []
    for key in sorted(empty, key=lambda key: (-empty[key], key)):
        role, _, column = str(key).partition(":")
        if role not in ("by", "regime"):
            long = role == "forecast" and schema.long_form
            found += (
                schema.roles.names("value" if long else role) if long or not column else [column]
            )
    return list(dict.fromkeys(found))


def _only_zeros_and_ones(outcome: Moments) -> bool:
    """Within [0, 1], nothing else has so large a variance for its mean."""
    ends = (outcome.least == 0) & (outcome.most == 1)
    return bool((ends & np.isclose(outcome.sd() ** 2, outcome.mean * (1 - outcome.mean))).all())
