"""A changed digit leaves a file well formed, so its numbers are also summed up."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from howsure.maths.conformal import Thresholds
from howsure.repairs.model import Part, RepairModel
from howsure.repairs.saved.parameters import numbers_of


def checksum(fitted: RepairModel) -> int:
    """The CRC-32 of every number that bears on a result. The order is part of the format."""
    schema, total = fitted.schema, 0
    roles = schema.roles
    columns = sum(len(names) for track in schema.tracks for names in track.columns.values())
    settings = (schema.level, roles.joint, roles.percent, roles.logits, columns)
    stated: list[Any] = [settings, schema.spec.levels, fitted.limits]
    stated += [number for track in schema.tracks for number in track.numbers.values()]
    if roles.odds or roles.out_of:
        stated.append((roles.odds, roles.out_of or 0))
    if roles.log_prob:
        stated.append(roles.log_prob)
    stated += [[a.size, *(x for x in a.labels if not isinstance(x, str))] for a in roles.axes]
    for feature in schema.features:
        if feature.salt:
            stated.append(
                list(bytes.fromhex("".join((feature.salt, *feature.labels, *feature.alike))))
            )
    if fitted.familiar:
        stated += numbers_of(fitted.familiar)
    for numbers in (*stated, *(each for part in fitted.parts for each in _numbers(part))):
        # Adding 0 turns −0 into 0, which some JSON tools do as well.
        total = zlib.crc32((np.ravel(numbers) + 0.0).astype("<f8").tobytes(), total)
    return total


def _numbers(part: Part) -> Iterator[Any]:
    for repair in part.outputs:
        for step in dict.fromkeys((repair.step, repair.conformal_step)):
            yield from numbers_of(step)
        if repair.sets:
            smallest, adaptive, per_class = repair.sets
            yield from _tables((smallest, adaptive, *per_class))
        yield from _tables(table for band in repair.bands for table in band)
    for joint in part.joint:
        yield from (joint.offsets, joint.scales, *_tables(joint.thresholds))
    if part.dependence is not None:
        yield part.dependence.ranks


def _tables(tables: Iterable[Thresholds]) -> Iterator[Any]:
    for table in tables:
        yield from (table.n, table.scores)
