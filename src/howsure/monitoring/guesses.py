"""A role that was guessed from a column's name never switches an alarm off.

A role is what a column is used as. A guessed `model` splits the log, the table that is watched. A
guessed `replicate` (a seed or re-run) or `case` (one event, which several rows may forecast) makes
rows count as copies. Either can hide a fault, so the log is also watched without the guesses.

A `Watch` is a report, whose verdict is "fail" while an alarm is open. It has a timeline for each
model, output and group: `numbers` are its periods, and `reference_periods` counts those that it has
in the reference, an earlier table from a time when all was well. Models are versions if each takes
over from the last, so that the later ones have no reference of their own.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from howsure.data.dataset import Dataset
from howsure.monitoring.results import Watch
from howsure.monitoring.wording.notes import guesses_dropped


def doubtful_roles(report: Watch) -> tuple[str, ...]:
    """The guessed roles that could be hiding an alarm, and so call for a second run without them.

    A report that already fails has none, unless its models are versions.
    """
    models = {timeline.model for timeline in report.results if timeline.group is None}
    are_versions = _models_are_versions(report)
    if not models or (report.verdict == "fail" and not are_versions):
        return ()
    model_matters = len(models) > 1 or are_versions
    roles = ("model", "replicate", "case") if model_matters else ("replicate", "case")
    return tuple(role for role in roles if role in report.schema.guessed)


def without_roles(dataset: Dataset, roles: tuple[str, ...]) -> Dataset:
    """The same rows, as if no column had these roles.

    The roles are dropped only after reading, since a table with a row for each quantile or sample
    needs them to put its forecasts together.
    """
    if not roles:
        return dataset
    schema = dataset.schema.with_roles(**dict.fromkeys(roles, ()))
    schema = replace(schema, guessed=tuple(role for role in schema.guessed if role not in roles))
    if "case" in roles:
        schema = replace(schema, case_keys=())
    return Dataset(schema, dataset.batches.map(partial(replace, schema=schema)))


def safer_report(with_guesses: Watch, without_guesses: Watch, roles: tuple[str, ...]) -> Watch:
    """Choose between the reports made with and without the guessed `roles`, so no alarm is lost.

    The one without is chosen, with a note, if it has an alarm or the models are versions.
    But an alarm that only the guesses show is always kept.
    """
    if with_guesses.verdict == "fail" and without_guesses.verdict != "fail":
        return with_guesses
    are_versions = "model" in roles and _models_are_versions(with_guesses)
    if not are_versions and without_guesses.verdict != "fail":
        return with_guesses
    note = guesses_dropped(with_guesses.schema, roles, are_versions)
    return replace(without_guesses, caveats=(note, *without_guesses.caveats))


def _models_are_versions(report: Watch) -> bool:
    """Whether guessed models follow one another in time, and are newer than the reference."""
    by_model = {timeline.model: timeline for timeline in report.results if timeline.group is None}
    if "model" not in report.schema.guessed or not by_model:
        return False
    in_order = sorted(by_model.values(), key=lambda model: (model.numbers[0], model.numbers[-1]))
    successive = all(
        old.numbers[-1] <= new.numbers[0] and old.numbers[0] < new.numbers[-1]
        for old, new in pairwise(in_order)
    )
    # Only the first may have begun in the reference. Rival models can be stacked in a table too.
    later = in_order[1:] or in_order
    return successive and not any(timeline.reference_periods for timeline in later)
