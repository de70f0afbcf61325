"""What is known of a row before its outcome, for the reference (past rows) and for the new rows.

An *input* is a feature, a `--by` group or a summary of the forecast. `Cases` hold the rows of one
forecaster and one output. A *case* is one event in the world, which may have several rows.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from howsure.common.text import EMPTY, Key
from howsure.data.cases import Cases, rows_where
from howsure.data.columns.features import date_parts, standard_spelling
from howsure.data.groups import Groups
from howsure.forecasts.base import Ability
from howsure.maths.empirical import effective_count
from howsure.maths.types import Floats, Ints
from howsure.stats.sum_index import sum_by

RARE = 0  # the code that all the rare labels share
_FEWEST_OF_A_LABEL = 5  # rows; a rarer one can show nothing by itself
_MOST_LABELS = 250  # the others share one code; more would make the trees slower
_FEWEST_CLUSTERS = 10  # on each side, to measure how far a cluster's rows move together
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Input(NamedTuple):
    """One input's values, with NaN where a cell is empty.

    A category has `labels`, commonest first, and its values are `RARE` or 1 + a label's position.
    """

    name: str
    reference: Floats
    new: Floats
    labels: tuple[str, ...] | None = None
    of_forecast: bool = False

    @property
    def known_in_reference(self) -> Floats:
        return self.reference[rows_where(~np.isnan(self.reference))]


@dataclass(frozen=True, eq=False)
class InputRows:
    """One side's rows. Their `weights` sum to 1, and `unit` numbers the independent units."""

    weights: Floats
    unit: Ints

    @cached_property
    def unit_count(self) -> int:
        return int(self.unit.max()) + 1

    @cached_property
    def effective_rows(self) -> float:
        return effective_count(self.weights)

    @cached_property
    def effective_units(self) -> float:
        return effective_count(totals_by(self.unit, self.weights))


def samples_of(reference: Cases, new: Cases) -> tuple[InputRows, InputRows]:
    """The units are clusters where both sides have many, and otherwise cases."""
    sides = reference, new
    units = [numbered(cases.cluster_ids, len(cases)) for cases in sides]
    has_clusters = all(cases.schema.roles.cluster for cases in sides)
    if not has_clusters or min(unit.max() + 1 for unit in units) < _FEWEST_CLUSTERS:
        units = [numbered(cases.case_ids, len(cases)) for cases in sides]
    return InputRows(_shares(reference), units[0]), InputRows(_shares(new), units[1])


def numbered(ids: Ints | None, rows: int) -> Ints:
    """Equal ids get equal numbers, from 0 with no gaps. Without ids, each row has its own."""
    return np.arange(rows) if ids is None else np.unique(ids, return_inverse=True)[1]


def totals_by(numbers: Ints, values: Floats) -> Floats:
    return sum_by(numbers, values, int(numbers.max(initial=-1)) + 1)


def _shares(cases: Cases) -> Floats:
    weights = np.ones(len(cases)) if cases.weights is None else cases.weights
    return np.asarray(weights / weights.sum())


def inputs_of(reference: Cases, new: Cases) -> list[Input]:
    inputs = [*_quantities(reference, new), *_categories(reference, new)]
    return inputs + [one._replace(of_forecast=True) for one in _of_forecast(reference, new)]


def _quantities(reference: Cases, new: Cases) -> Iterator[Input]:
    """Every new row is later, so a date counts only by its weekday and its hour."""
    features = tuple(feature for feature in reference.schema.features if feature.sort != "label")
    if not features:
        return
    past, present = (
        replace(cases, schema=replace(cases.schema, features=features)).features.T
        for cases in (reference, new)
    )
    for feature, before, after in zip(features, past, present, strict=True):
        if feature.sort == "time":
            *_, weekday, time_of_day = zip(date_parts(before), date_parts(after), strict=True)
            yield Input(feature.column, weekday[0] + 1, weekday[1] + 1, _WEEKDAYS)
            yield Input(f"{feature.column} (hour)", 24 * time_of_day[0], 24 * time_of_day[1])
        else:
            yield Input(feature.column, before, after)


def _categories(reference: Cases, new: Cases) -> Iterator[Input]:
    features = [feature for feature in reference.schema.features if feature.sort == "label"]
    for feature in features:
        yield _category(feature.column, reference.labels(feature), new.labels(feature))
    for role in ("by", "prediction"):
        name = ", ".join(new.schema.roles.names(role))
        if name and name not in (feature.column for feature in reference.schema.features):
            yield _category(name, reference.groups(role), new.groups(role))


def _of_forecast(reference: Cases, new: Cases) -> Iterator[Input]:
    """A PIT has none, since it is known only with the outcome."""
    schema = reference.schema
    if schema.can(Ability.EVENT):
        yield Input("probability", _leading_probability(reference), _leading_probability(new))
    elif schema.can(Ability.CLASSES):
        yield Input("top probability", _leading_probability(reference), _leading_probability(new))
        yield _category("top class", _top_classes(reference), _top_classes(new))
    elif schema.can(Ability.NUMBER):
        name = "quantile" if len(schema.spec.levels) == 1 else "centre"
        yield Input(name, _rounded(reference.center), _rounded(new.center))
        if schema.can(Ability.CLAIMS):
            before, after = (cases.forecast.as_numbers.spread for cases in (reference, new))
            yield Input("spread", _rounded(before), _rounded(after))


def _leading_probability(cases: Cases) -> Floats:
    no_outcomes = np.zeros(len(cases))  # the probability does not depend on them
    return _rounded(next(cases.forecast.as_probabilities.events(no_outcomes)).prob)


def _top_classes(cases: Cases) -> Groups:
    keys: list[Key] = [(label,) for label in cases.schema.spec.labels]
    return Groups(keys, cases.forecast.arrays["probs"].argmax(axis=1))


def _rounded(values: Floats) -> Floats:
    """To about six digits, so that the rounding error in a constant width is no signal."""
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.round(mantissa * 2**20), exponent - 20))


def _category(name: str, reference: Groups, new: Groups) -> Input:
    """Labels are counted on both sides. Chosen by one side, they would be commoner in it."""
    counts = reference.counts()
    new = Groups(_respelled(new.keys, counts), new.codes)
    for key, rows in zip(new.keys, np.bincount(new.codes).tolist(), strict=False):
        counts[key] += rows
    common = [key for key, rows in counts.most_common() if rows >= _FEWEST_OF_A_LABEL and any(key)]
    code_of = {key: min(place, _MOST_LABELS) + 1 for place, key in enumerate(common)}

    def codes(groups: Groups) -> Floats:
        by_key = [code_of.get(key, RARE) if any(key) else np.nan for key in groups.keys]
        return np.array(by_key, np.float64)[groups.codes]

    labels = tuple(", ".join(label or EMPTY for label in key) for key in common[:_MOST_LABELS])
    return Input(name, codes(reference), codes(new), labels)


def _respelled(keys: list[Key], known: Collection[Key]) -> list[Key]:
    """A label that is not known may be so in another spelling, as 007 is 7."""

    def spelling(key: Key) -> Key:
        return tuple(label and standard_spelling(label) for label in key)

    by_spelling = {spelling(key): key for key in known}
    return [key if key in known else by_spelling.get(spelling(key), key) for key in keys]
