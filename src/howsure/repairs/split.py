"""Each forecaster's usable rows, put in one order whose end is held out.

The order is that of time, or else a shuffle of whole *units*: clusters, cases or rows. A row's
*split rank* is its unit's mid-rank in that order, as a share from 0 to 1, so any cut in it keeps
units whole. The order comes from the rows' values alone: it is the same however they are sorted or
labelled.

A *case* is one thing that was forecast; it has several rows where there are *replicates*, such as
reruns with other seeds. A forecaster has one or several *outputs*, and a *track* is one output of
one forecaster. `Cases` holds rows of forecasts and their outcomes; those `placed` have their
labels, time and a positive weight. Its `roles` name the columns, such as `model`, and `by` for
groups. A *threshold* is a conformal quantile, which sizes a set or an interval.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.dataset import no_usable_rows, refuse_too_many
from howsure.maths.empirical import fractional_ranks, fractional_ranks_of_codes
from howsure.maths.regression.smooth_errors import MANY_OUTPUTS
from howsure.maths.types import Bools, Floats, Ints, Rows

# The fewest independent units for a guarantee of coverage: fewer set no reliable threshold. Rows
# that share a cluster, or are close in time, can count as one.
FEWEST_TO_PROMISE = 30
FOLDS = 5  # more would waste fewer rows in each fit, and take longer
_BLOCKS, _BLOCKS_OF_TIME = 200, 20  # longer blocks allow for more dependence, and are fewer
_FEWEST_UNITS = 3  # fewer clusters or times cannot be split, so the rows are shuffled instead
# With this many rows, half of them fit a method well, and the thresholds gain from the rest.
_HALVED_FROM_ROWS = 6_000
# Rows that agree on so many features, and columns of an array, are taken as interchangeable.
_SORTED_FEATURES, _SORTED_COLUMNS = 30, 8
_GOLDEN_RATIO = 0.6180339887498949  # its multiples fall in with no weekly or daily cycle


@dataclass(frozen=True, eq=False)
class Training:
    """One forecaster's rows. They have a `split_rank` once they have been `ordered`."""

    model: str | None
    cases: Cases
    complete: bool  # whether every row has every output
    has_replicates: bool  # whether any case has several rows
    split_rank: Floats | None = None

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, rows: Rows) -> "Training":
        split_rank = None if self.split_rank is None else self.split_rank[rows]
        return Training(
            self.model, self.cases[rows], self.complete, self.has_replicates, split_rank
        )

    @property
    def case_ids(self) -> Ints | None:
        """Equal for the rows of one case. None where each case has one row."""
        return self.cases.case_ids if self.has_replicates else None

    @property
    def independent(self) -> bool:
        """Whether its cases can be taken as exchangeable, so that a conformal rank is exact."""
        return not self.cases.schema.keys("time", "cluster", "weight")

    @property
    def ranks(self) -> Floats:
        """The split ranks, of rows that have been ordered."""
        assert self.split_rank is not None
        return self.split_rank

    @property
    def held_out(self) -> Bools:
        """The rows to hold out: the last third, or half with many rows or outputs.

        They are whole units, and at least one.
        """
        many = len(self) >= _HALVED_FROM_ROWS or len(self.cases.outcomes) >= MANY_OUTPUTS
        return self.ranks >= min(1 / 2 if many else 2 / 3, self.ranks.max())

    def reranked(self) -> "Training":
        """With split ranks among these rows only, in the same order."""
        if self.split_rank is None:
            return self
        return replace(self, split_rank=fractional_ranks(self.split_rank))

    def usable(self, output: int) -> Bools | slice:
        """The rows that have this output's forecast and its outcome."""
        return slice(None) if self.complete else _usable(self.cases, output)

    @cached_property
    def outputs(self) -> tuple[Cases, ...]:
        """Each output's usable rows."""
        count = len(self.cases.outcomes)
        return tuple(self.output(output, self.usable(output)) for output in range(count))

    def output(self, output: int, rows: Rows) -> Cases:
        """These rows of one output. The replicates of a case share its weight."""
        cases = self.cases.tracks([output])[rows]
        if cases.schema.case_keys and not self.has_replicates:
            return replace(cases, schema=replace(cases.schema, case_keys=()))
        return cases.each_case_once()


def trainings(cases: Cases) -> Iterator[Training]:
    """Each forecaster's rows with a forecast, an outcome, and any time, cluster and weight.

    A forecaster that lacks an output altogether is refused, or left out if models are in a column.
    """
    schema, any_trained = cases.schema, False
    if schema.roles.by:
        refuse_too_many(schema, "by", len(cases.groups("by").keys))
    for model, rows in rows_by_forecaster(cases).items():
        model_cases = cases.tracks(schema.tracks_of(model))[rows]
        outputs = range(len(model_cases.outcomes))
        usable = np.array([_usable(model_cases, output) for output in outputs]) & model_cases.placed
        output_has_rows = usable.any(axis=1)
        if not output_has_rows.all():
            if schema.roles.model:
                continue
            if output_has_rows.any():
                lacking = model_cases.schema.tracks[int(output_has_rows.argmin())]
                schema = schema.with_roles(outcome=lacking.outcome)
            raise no_usable_rows(schema, model)
        kept = np.asarray(usable.any(axis=0))
        kept_cases, any_trained = model_cases[rows_where(kept)], True
        case_ids = kept_cases.case_ids
        has_replicates = case_ids is not None and bool(np.bincount(case_ids).max() > 1)
        yield Training(model, kept_cases, bool((usable == kept).all()), has_replicates)
    if not any_trained:
        raise no_usable_rows(schema)


def _usable(cases: Cases, output: int) -> Bools:
    return np.asarray(cases.forecasts[output].present & ~np.isnan(cases.outcomes[output]))


def rows_by_forecaster(cases: Cases) -> dict[str | None, Ints | slice]:
    """Each forecaster's rows: those that name it, or all of them if it has columns of its own.

    Rows whose model is empty are left out.
    """
    if not cases.schema.roles.model:
        return dict.fromkeys((track.model for track in cases.schema.tracks), slice(None))
    by_key = cases.groups("model").rows()
    by_key.pop((None,), None)
    refuse_too_many(cases.schema, "model", len(by_key))
    return {model: rows for (model,), rows in by_key.items()}


def ordered(training: Training) -> Training:
    """The training with each row's split rank: by time, or else by a seeded shuffle of units."""
    if follows_time(training):
        return replace(training, split_rank=fractional_ranks(_split_times(training)))
    first_column = _forecast_columns(training)[0][:, 0]
    order = _order_by_value(training, first_column, partial(_tie_breakers, training))
    seed = _seed(first_column, training.cases.outcomes[0])
    return replace(training, split_rank=_shuffled_ranks(training, order, seed))


def ranks_shuffled_by(training: Training, key: Floats) -> Floats:
    """Shuffled split ranks that depend only on each row's `key`, weight and unit."""
    weights = training.cases.weights
    order = _order_by_value(training, key, lambda: [] if weights is None else [weights])
    return _shuffled_ranks(training, order, _seed(key))


def _shuffled_ranks(training: Training, order: Ints, seed: list[int]) -> Floats:
    """Split ranks from a random permutation of the units, which are first numbered by `order`."""
    unit = _unit_numbers(training, order)
    shuffled = np.random.default_rng(seed).permutation(int(unit.max()) + 1)
    return fractional_ranks_of_codes(shuffled[unit])


def follows_time(training: Training) -> bool:
    """Whether the rows are ordered by time, so that the latest are held out."""
    if training.cases.times is None:
        return False
    return len(np.unique(_split_times(training))) >= _FEWEST_UNITS


def folds_of(split_rank: Floats) -> Ints:
    """Each row's fold: a fifth of the units, which are consecutive if there is a time."""
    return (split_rank * FOLDS).astype(np.intp)


def blocks_of(split_rank: Floats, timed: bool) -> Ints:
    """Equal ranges of the split rank, which count as independent of each other."""
    return (split_rank * (_BLOCKS_OF_TIME if timed else _BLOCKS)).astype(np.intp)


def evenly(split_rank: Floats, rows: int) -> Bools | slice:
    """A systematic sample of about so many rows, as whole units; never under 100 units."""
    if len(split_rank) <= rows:
        return slice(None)
    _, unit = np.unique(split_rank, return_inverse=True)
    share = max(rows / len(split_rank), 100 / (unit.max() + 1))
    return np.asarray(unit * _GOLDEN_RATIO % 1 < share)


def _split_times(training: Training) -> Floats:
    """The time by which each row is split: the last of its cluster or case, or else its own.

    The last time keeps a cluster or case on one side of any cut. But those that on average last for
    a quarter of the whole period are not kept whole.
    """
    time, cluster_ids = training.cases.times, training.cases.cluster_ids
    assert time is not None
    longest = np.ptp(time) / 4
    if cluster_ids is not None:
        last, first = _group_maximum(time, cluster_ids), -_group_maximum(-time, cluster_ids)
        if np.mean(last - first) < longest:
            return last
    if training.case_ids is not None:
        last = _group_maximum(time, training.case_ids)
        if np.mean(last - time) < longest:
            return last
    return time


def _group_maximum(values: Floats, ids: Ints) -> Floats:
    """For each row, the largest value among the rows with its id."""
    maxima = np.full(int(ids.max()) + 1, -np.inf)
    np.maximum.at(maxima, ids, values)
    return maxima[ids]


def _unit_numbers(training: Training, order: Ints) -> Ints:
    """Each row's unit, numbered by its first appearance in this order of the rows.

    The units are the clusters, if there are enough; else the cases; else the rows.
    """
    position = np.empty(len(training), dtype=np.intp)
    position[order] = np.arange(len(training))
    for ids, fewest in ((training.cases.cluster_ids, _FEWEST_UNITS), (training.case_ids, 1)):
        if ids is None:
            continue
        _, first_position, unit = np.unique(ids[order], return_index=True, return_inverse=True)
        if len(first_position) >= fewest:
            number_of_unit = np.argsort(np.argsort(first_position))
            return np.asarray(number_of_unit[unit][position])
    return position


def _forecast_columns(training: Training) -> list[Floats]:
    """Each of the forecasts' arrays, as (rows, columns)."""
    arrays = [array for forecast in training.cases.forecasts for array in forecast.arrays.values()]
    return [array.reshape(len(array), -1) for array in arrays if array.dtype == np.float64]


def _order_by_value(
    training: Training, first_column: Floats, tie_breakers: Callable[[], list[Floats]]
) -> Ints:
    """The order that sorts the rows by `first_column`, and then by the `tie_breakers`.

    Only interchangeable rows can swap in it, so a shuffle that starts from it does not depend on
    how the table was sorted.
    """
    cases = training.cases
    order = np.argsort(first_column)
    if (np.diff(first_column[order]) > 0).all():
        return order
    keys = [first_column, *tie_breakers()]
    order = np.lexsort(keys[::-1])
    group_ids = cases.groups("by").codes if cases.schema.roles.by else None
    groupings = [
        ids for ids in (cases.cluster_ids, training.case_ids, group_ids) if ids is not None
    ]
    if not groupings:
        return order
    # Equal rows in different clusters are ordered by a hash of all that their clusters hold.
    dense_rank = _dense_ranks(keys, order)
    row_hash = np.random.default_rng(0).integers(2**30, size=dense_rank.max() + 1)[dense_rank]
    content_hashes = [np.bincount(ids, row_hash)[ids] for ids in groupings]
    return np.lexsort([*groupings[::-1], *content_hashes[::-1], dense_rank])


def _tie_breakers(training: Training) -> list[Floats]:
    """The rows' values, as keys to sort by. A wide array's many columns enter as a weighted sum."""
    cases = training.cases
    keys = list(cases.outcomes)
    for block in _forecast_columns(training):
        keys += list(block.T[:_SORTED_COLUMNS])
        if block.shape[1] > _SORTED_COLUMNS:
            keys.append(np.einsum("ij,j->i", block, np.sqrt(np.arange(2.0, block.shape[1] + 2))))
    keys += [key for key in (cases.weights, cases.times) if key is not None]
    if cases.schema.features:
        keys += list(cases.features.T[:_SORTED_FEATURES])
    return keys


def _dense_ranks(keys: list[Floats], order: Ints) -> Ints:
    """Ranks 0, 1, 2... along the order, shared by rows that agree on every key. NaN equals NaN."""
    differs = np.zeros(len(order), dtype=bool)
    for key in keys:
        values = key[order]
        before, after = values[:-1], values[1:]
        differs[1:] |= (after != before) & ~(np.isnan(before) & np.isnan(after))
    ranks = np.empty(len(order), dtype=np.intp)
    ranks[order] = np.cumsum(differs)
    return ranks


def _seed(*columns: Floats) -> list[int]:
    """A seed from the data, whatever their order and scale: the count, and scaled means.

    It must differ between data sets: one fixed shuffle of sorted rows would favour some ranks.
    """
    seed = [len(columns[0])]
    for column in columns:
        values = np.sort(column[~np.isnan(column)])
        span = values[-1] - values[0] if len(values) else 0
        # An irrational factor keeps simple ratios, which counts give, off the rounding's edges.
        seed.append(int(np.mean(values - values[0]) / span * 1000 * np.pi) if span else 0)
    return seed
