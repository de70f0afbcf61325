"""The checksum of a saved repair. The order of its numbers is part of the format.

The checksum lets a load notice a file that was edited or damaged. A *repair* is a fitted correction
of a forecast's stated uncertainty. A *schema* describes a table's forecasts; its *roles* say which
column holds what, and on what scale. A *track* is one forecaster's columns for one output. A *part*
is one forecaster's repair for one group, or for all its rows. A *step* is a fitted method.
Conformal thresholds are kept for `sets` of classes, for `bands` (intervals), and for `joint`
intervals, which hold all of a row's outputs at once. `familiar` tests whether a new row is like the
fitted ones, and a `reach` widens one that lies beyond their range.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from howsure.data.schema import Schema
from howsure.maths.conformal import Thresholds
from howsure.repairs.model import Part, RepairModel
from howsure.repairs.saved.parameters import numbers_of
from howsure.validation.documents import crc32


def checksum(fitted: RepairModel) -> int:
    """The CRC-32 of every number that bears on a result."""
    numbers = list(_schema_numbers(fitted.schema))
    if fitted.familiar:
        numbers += numbers_of(fitted.familiar)
    for part in fitted.parts:
        numbers += _part_numbers(part)
    for reach in fitted.reach:
        numbers += numbers_of(reach)
    return crc32(numbers)


def _schema_numbers(schema: Schema) -> Iterator[Any]:
    """The schema's settings that bear on a result, as numbers for the checksum.

    A setting of a later format counts only where it is in use, so old checksums still hold.
    """
    roles = schema.roles
    columns = sum(len(names) for track in schema.tracks for names in track.columns.values())
    yield (schema.level, roles.joint, roles.percent, roles.logits, columns)
    yield schema.spec.levels
    yield [track.limits for track in schema.tracks]
    for track in schema.tracks:
        yield from track.numbers.values()
    if roles.odds or roles.out_of:
        yield (roles.odds, roles.out_of or 0)
    if roles.log_prob:
        yield roles.log_prob
    if roles.ordered:
        yield roles.ordered
    if roles.shortfall:
        yield schema.shortfall_position
    for axis in roles.axes:
        yield [axis.size, *(label for label in axis.labels if not isinstance(label, str))]
    for feature in schema.features:
        if feature.salt:
            hashes = "".join((feature.salt, *feature.labels, *feature.alike))
            yield list(bytes.fromhex(hashes))


def _part_numbers(part: Part) -> Iterator[Any]:
    """One part's fitted parameters, conformal thresholds and copula ranks, in a fixed order."""
    for repair in part.outputs:
        yield from numbers_of(repair.step)
        if repair.conformal_step is not repair.step:
            yield from numbers_of(repair.conformal_step)
        if repair.sets:
            smallest, adaptive, per_class = repair.sets
            yield from _table_numbers((smallest, adaptive, *per_class))
        for thresholds in repair.bands:
            yield from _table_numbers(thresholds)
        if repair.shortfall_factor is not None:
            yield repair.shortfall_factor
    for joint in part.joint:
        yield from (joint.offsets, joint.scales)
        yield from _table_numbers(joint.thresholds)
    if part.dependence is not None:
        yield part.dependence.ranks


def _table_numbers(tables: Iterable[Thresholds]) -> Iterator[Any]:
    for table in tables:
        yield from (table.n, table.scores)
