"""Estimate each model, output and group of the new rows from its own rows in the reference.

The *reference* is past rows with outcomes. A *track* is one forecaster's columns for one output. A
`Key` is a row's labels: its model, if a column names that, and then its `--by` group.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from howsure.common.limits import MAX_RESULTS
from howsure.common.text import Key, counted
from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import no_usable_rows, refuse_too_many
from howsure.data.groups import in_order
from howsure.data.left_out import DEPENDS_ON_FORECAST, Caveat, LeftOut, SkippedRows, row_status
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.estimating.compare import RISK, RuleRows, estimate_cases
from howsure.estimating.opening import OpenedRows
from howsure.estimating.results import EstimateResult, Estimation, Familiarity, RuleTarget, worst
from howsure.maths.types import Bools, Ints, Rows


class AppliedRule(NamedTuple):
    """A rule's promise, and a function from cases to what it does with each track's rows."""

    target: RuleTarget
    rows: Callable[[Cases], list[RuleRows]]


class _StratumRows(NamedTuple):
    """The rows of one track and one key. `grouped` is False for a model's rows in all groups."""

    track: int
    key: Key
    grouped: bool
    reference: Rows
    new: Rows


def run_estimate(
    reference: OpenedRows, new: OpenedRows, source: str, rule: AppliedRule | None = None
) -> Estimation:
    past, present, schema = reference.cases, new.cases, reference.cases.schema
    scored, usable = row_status(past).used, _usable_new_rows(present)
    if not scored.any():
        raise InputError(f"In the reference: {no_usable_rows(schema).message}")
    if not usable.any():
        raise InputError("No new row has a forecast. Check its columns for empty cells.")
    strata = list(_strata(past, scored, present, usable))
    if len(strata) > MAX_RESULTS:
        raise InputError(f"That makes over {MAX_RESULTS:,} results. Choose a coarser --by.")
    rule_rows = rule and list(zip(rule.rows(past), rule.rows(present), strict=True))

    def result_of(stratum: _StratumRows) -> EstimateResult:
        applied = None
        if rule_rows:
            on_past, on_present = rule_rows[stratum.track]
            applied = on_past.at(stratum.reference), on_present.at(stratum.new)
        result = estimate_cases(
            past.tracks([stratum.track])[stratum.reference],
            present.tracks([stratum.track])[stratum.new],
            applied,
            RISK / len(strata),
        )
        return _named(result, stratum, schema)

    results = tuple(map(result_of, strata))
    skipped = int((~usable.any(axis=0)).sum())
    has_interval = any("coverage" in result.reference_metrics for result in results)
    return Estimation(
        kind=schema.kind,
        verdict=_overall_verdict(results),
        results=results,
        caveats=tuple(_caveats(reference, new, skipped)),
        schema=schema.with_roles(where=present.schema.roles.where),
        source=source,
        level=schema.level if has_interval else None,
        skipped=skipped,
        rule=rule.target if rule else None,
    )


def _usable_new_rows(new: Cases) -> Bools:
    """(tracks, rows). A new row needs its forecast, its model and a positive weight."""
    needed = new.schema.without("time", "cluster", "case", "replicate", "prediction")
    placed = replace(new, schema=needed).placed
    if not new.forecasts:  # a PIT is not known yet
        return np.tile(placed, (len(new.outcomes), 1))
    return np.array([forecast.stated & placed for forecast in new.forecasts])


def _strata(reference: Cases, scored: Bools, new: Cases, usable: Bools) -> Iterator[_StratumRows]:
    """Those that have new rows. Targets in different units have no figures in common."""
    schema = reference.schema
    for role in ("model", "by"):
        refuse_too_many(schema, role, len(new.groups(role).keys))
    groupings = [] if schema.mixes_targets and schema.roles.by else [("model",)]
    for roles in [*groupings, ("model", "by")] if schema.roles.by else groupings:
        for track in range(len(schema.tracks)):
            past_rows = _rows_by_key(reference, roles, scored[track])
            new_rows = _rows_by_key(new, roles, usable[track])
            for key in in_order(new_rows):
                same_key = past_rows.get(key, np.empty(0, dtype=np.intp))
                yield _StratumRows(track, key, "by" in roles, same_key, new_rows[key])


def _rows_by_key(cases: Cases, roles: tuple[str, ...], chosen: Bools) -> dict[Key, Rows]:
    if not cases.schema.keys(*roles):
        return {(): rows_where(chosen)} if chosen.any() else {}
    positions: Ints = np.flatnonzero(chosen)
    return {key: positions[rows] for key, rows in cases.groups(*roles)[positions].rows().items()}


def _named(result: EstimateResult, stratum: _StratumRows, schema: Schema) -> EstimateResult:
    track = schema.tracks[stratum.track]
    model, labels = track.model, stratum.key
    if schema.roles.model:
        model, labels = labels[0], labels[1:]
    group = dict(zip(schema.roles.names("by"), labels, strict=True)) if stratum.grouped else None
    return replace(result, model=model, output=track.output, group=group)


def _overall_verdict(results: tuple[EstimateResult, ...]) -> Familiarity:
    """The worst. A group that is outside is only a part of its model's rows, so it is a shift."""
    wholes = [result.verdict for result in results if result.group is None]
    of_all = worst(result.verdict for result in results)
    return "shifted" if wholes and of_all == "outside" and "outside" not in wholes else of_all


def _caveats(reference: OpenedRows, new: OpenedRows, skipped: int) -> Iterator[Caveat]:
    schema = reference.cases.schema
    noun = "forecast" if schema.long_form else "row"
    for rows, whose in ((new, "the new"), (reference, "the reference's")):
        if len(rows.cases) < rows.total:
            yield (
                f"All is from a random sample of {len(rows.cases):,} of {whose} "
                f"{counted(rows.total, noun)}. A very small group may be missing from it."
            )
    if skipped:
        reason = "among the new, with no forecast"
        if schema.roles.model:
            reason += " or no model"
        if schema.roles.weight:
            reason += ", or no weight"
        yield SkippedRows(skipped, reason, noun)
    left_out = LeftOut.of(reference.cases)
    for unused in left_out.skipped_rows(schema):
        yield replace(unused, reason=f"of the reference {unused.reason}")
    if left_out.depends_on_forecast:
        yield f"In the reference: {DEPENDS_ON_FORECAST} The estimate may share that bias."
    yield from new.table.left_out()
    if schema.roles.outcome and all(new.table.has(track.outcome[0]) for track in schema.tracks):
        yield "The new rows' outcomes were not read. Where they are known, use `howsure audit`."
