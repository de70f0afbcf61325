"""What the legs are measured from, beside the rows and the reference's series.

A leg is one of three sources of uncertainty: noise, disagreement between runs, or a shift from the
reference. That is the earlier data that a model was built on. Its series are the --regime columns,
or else the outcome. A window is one span of prices that a SharpeBench trading agent was run on. A
track is one forecaster's columns for one output.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from howsure.auditing.findings.notes import FeaturesNotInReference, Note, ReferenceTooShort
from howsure.data.arrays.matching import table_for
from howsure.data.layouts.sharpebench import Submissions
from howsure.data.layouts.sharpebench_rows import RETURNS
from howsure.data.opening import open_earlier
from howsure.data.reference import ReferenceRows, is_array
from howsure.data.reference_features import ReferenceFeatures
from howsure.data.schema import Schema
from howsure.errors import InputError
from howsure.forecasts.base import Ability
from howsure.maths.types import Floats
from howsure.tables.opening import open_table
from howsure.tables.steps.column_types import Number
from howsure.tables.table import Table


class Returns(NamedTuple):
    """An agent's returns, and those that they are compared with.

    With no reference, its latest window is set `against_earlier` ones.
    """

    series: Floats
    reference: Floats
    against_earlier: bool


@dataclass(frozen=True, eq=False)
class LegInputs:
    """With `reruns`, an ensemble's members are runs of one model. `returns` are by model."""

    reruns: bool = False
    features: ReferenceFeatures | None = None
    returns: dict[str | None, Returns] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


def open_reference(reference: Any, schema: Schema, table: Table) -> Table:
    """Open the user's reference as a table whose columns match those of the audited `table`.

    A bare array names no columns. It is taken as the regime, if there is one; or as the features,
    if only they have its width; or for SharpeBench as returns, unless it is all 0s and 1s; or else
    as the outcome.
    """
    if not is_array(reference):
        reference = open_earlier(reference, schema, table)
    elif schema.roles.regime:
        reference = table_for(schema, {"regime": reference})
    elif _width(reference) == len(schema.features) != len(schema.outputs):
        reference = table_for(schema, {"features": reference})
    elif isinstance(table, Submissions) and not np.isin(reference, (0, 1)).all():
        reference = {RETURNS: reference}
    else:
        reference = table_for(schema, {schema.outcome_role: reference})
    return open_table(reference, replace(table.options.for_reference(), scheduler=None))


def _width(array: Any) -> int | None:
    """None unless it has rows and columns."""
    shape = np.shape(array[:1] if isinstance(array, list | tuple) else array)
    return shape[1] if len(shape) == 2 else None


def read_leg_inputs(
    table: Table, schema: Schema, reference: Table | None, reruns: bool
) -> tuple[LegInputs, ReferenceRows | None]:
    """Read the reference's features and any agents' returns; and, second, the reference's series.

    Features that the reference lacks get a note. It may lack the outcome if it has features or
    returns, and there are then no series.
    """
    if reruns and not schema.can(Ability.MEMBERS):
        raise InputError(
            "--reruns says that the --members are runs of one model, and there are no members. "
            "For runs that have a row each, name their column with --replicate."
        )
    returns = _returns_by_model(table, schema, reference)
    if reference is None:
        return LegInputs(reruns, returns=returns), None

    shared = tuple(feature for feature in schema.features if reference.has(feature.column))
    features, notes = None, list[Note]()
    if lacking := tuple(feature.column for feature in schema.features if feature not in shared):
        notes.append(FeaturesNotInReference(lacking))
    if shared:
        features = ReferenceFeatures.read(reference, replace(schema, features=shared))
        if features is None:
            notes.append(ReferenceTooShort())
    has_outcome = any(reference.has(name) for track in schema.tracks for name in track.outcome)
    series = None
    if schema.roles.regime or has_outcome or not (shared or returns):
        series = ReferenceRows.read(reference, schema, table.options)
    return LegInputs(reruns, features, returns, tuple(notes)), series


def _returns_by_model(
    table: Table, schema: Schema, reference: Table | None
) -> dict[str | None, Returns]:
    """Each SharpeBench agent's returns, with those that they are tested against for a shift.

    Those are the reference's; or without one, its latest window is set against its earlier ones.
    Other tables have no returns, and a --regime takes their place.
    """
    if not isinstance(table, Submissions) or schema.roles.regime:
        return {}
    column = next(iter(schema.roles.names("model")), None)
    by_model = table.returns_by_window(column, schema.roles.where)
    if reference is None:
        return {
            model: Returns(windows[-1], np.concatenate(windows[:-1]), against_earlier=True)
            for model, windows in by_model.items()
            if len(windows) > 1
        }
    earlier: dict[str | None, list[Floats]] = {}
    if isinstance(reference, Submissions):
        earlier = reference.returns_by_window(column if column and reference.has(column) else None)
    elif reference.has(RETURNS):
        values = reference.read({RETURNS: Number(RETURNS)}).collect()[RETURNS]
        earlier = {None: [values.filter(values.is_finite()).to_numpy()]}
    # Each agent has its own leverage, so it is compared with its own returns where there are any.
    of_all = [window for windows in earlier.values() for window in windows]
    return {
        model: Returns(np.concatenate(windows), np.concatenate(earlier.get(model, of_all)), False)
        for model, windows in by_model.items()
        if of_all
    }
