"""A role that was guessed from a column's name never switches an alarm off.

Such a role splits the log, or makes rows count as copies, and either can hide a fault. So the log
is also watched without the guesses.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from howsure.common.text import listed, quoted
from howsure.data.dataset import Dataset
from howsure.data.schema import Schema
from howsure.monitoring.results import Watch
from howsure.roles import flag


def doubtful_roles(watch: Watch) -> tuple[str, ...]:
    """The guessed roles without which this report could come out otherwise."""
    if watch.verdict == "fail" and not _holds_versions(watch):
        return ()
    wholes = [timeline for timeline in watch.results if timeline.group is None]
    splits = len({timeline.model for timeline in wholes}) > 1 or _holds_versions(watch)
    roles = ("model", "replicate", "case") if splits else ("replicate", "case")
    return tuple(role for role in roles if wholes and role in watch.schema.guessed)


def without_roles(dataset: Dataset, roles: tuple[str, ...]) -> Dataset:
    """The rows as they were read, since a long form needs these roles to find its forecasts."""
    if not roles:
        return dataset
    schema = dataset.schema.with_roles(**dict.fromkeys(roles, ()))
    schema = replace(schema, guessed=tuple(role for role in schema.guessed if role not in roles))
    if "case" in roles:
        schema = replace(schema, case_keys=())
    return Dataset(schema, dataset.batches.map(partial(replace, schema=schema)))


def safer(guessed: Watch, pooled: Watch, roles: tuple[str, ...]) -> Watch:
    """`pooled` is the report without these roles. It stands if it alarms, or of versions."""
    if guessed.verdict == "fail" and pooled.verdict != "fail":
        return guessed
    if "model" in roles and _holds_versions(guessed):
        reason = "Its values follow one another, as a model's versions do"
    elif pooled.verdict == "fail":
        reason = "That would have hidden this alarm"
    else:
        return guessed
    note = f"{_not_taken(guessed.schema, roles)} {reason}. To insist, name it."
    return replace(pooled, notes=(note, *pooled.notes))


def _not_taken(schema: Schema, roles: tuple[str, ...]) -> str:
    columns = quoted(schema.roles.names(role)[0] for role in roles)
    return f"Did not take {columns} as {listed([flag(role) for role in roles])}."


def _holds_versions(watch: Watch) -> bool:
    """Whether guessed models follow one another, and are newer than the reference."""
    wholes = {timeline.model: timeline for timeline in watch.results if timeline.group is None}
    if "model" not in watch.schema.guessed or not wholes:
        return False
    in_order = sorted(wholes.values(), key=lambda timeline: tuple(timeline.numbers[[0, -1]]))
    successive = all(
        old.numbers[-1] <= new.numbers[0] and old.numbers[0] < new.numbers[-1]
        for old, new in pairwise(in_order)
    )
    # Only the first may have begun in the reference. Rival models can be stacked in a table too.
    later = in_order[1:] or in_order
    return successive and not any(timeline.reference_periods for timeline in later)
