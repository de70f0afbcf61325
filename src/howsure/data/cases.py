"""One batch of rows in memory: what every check and every method works on."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from howsure.common.text import quoted
from howsure.data.checks import ValueChecker
from howsure.data.columns.binding import Locate
from howsure.data.columns.features import feature_matrix, with_usual_labels
from howsure.data.groups import Groups, array_of, first_rows
from howsure.data.schema import Feature, FeatureLayout, Limits, Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import Ability, Claim, EventName, Forecast, Score, Spec
from howsure.maths.empirical import effective_count
from howsure.maths.types import Bools, Floats, Ints, Rows
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, LONG_ROLES, PLAIN_SCALE, ROLES, flag
from howsure.stats.rates import (
    FAVOURED_SIDE,
    Rate,
    Subject,
    claim_rates,
    event_rates,
    leading_claims,
)
from howsure.tables.batches import ROW
from howsure.tables.parsing.labels import agreement

_NAN = np.float64(np.nan).tobytes()
_SCORED_KEYS = ("outcome:", "forecast:")
_EXACT_INTEGERS = 2**53  # a float holds every whole number below this
_Result = TypeVar("_Result")
_Keys = TypeVar("_Keys", bound=Hashable)


@dataclass(frozen=True, eq=False)
class _Context:
    """The typed frame behind a batch, with whatever has been computed from it so far.

    A slice of the batch takes its `rows` of what its `parent` computes, so that is done once.
    """

    frame: pl.DataFrame
    schema: Schema
    locate: Locate
    parent: "_Context | None" = None
    rows: Rows | None = None
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def __getitem__(self, rows: Rows) -> "_Context":
        return _Context(self.frame, self.schema, self.locate, self, rows)

    def get(self, compute: Callable[[pl.DataFrame, _Keys], _Result], keys: _Keys) -> _Result:
        """`compute(frame, keys)`, which runs over the frame's rows, for just these rows."""
        if (result := self._results.get((compute, keys))) is None:
            if self.parent is None:
                result = compute(self.frame, keys)
            else:
                of_parent: Any = self.parent.get(compute, keys)
                result = of_parent[self.rows]
            self._results[compute, keys] = result
        return cast(_Result, result)


@dataclass(frozen=True, eq=False)
class _AllOutputs:
    """One forecaster's forecasts of every output, for a method that corrects one by the others.

    Its tracks share it, and a slice keeps only the `positions` of its rows.
    """

    forecasts: tuple[Forecast, ...]
    parent: "_AllOutputs | None" = None
    rows: Rows | None = None

    def __getitem__(self, rows: Rows) -> "_AllOutputs":
        return _AllOutputs(self.forecasts, self, rows)

    @cached_property
    def centers(self) -> Floats:
        """(outputs, rows), before any slice."""
        if self.parent:
            return self.parent.centers
        return np.array([forecast.as_centered.center for forecast in self.forecasts])

    @cached_property
    def positions(self) -> Ints:
        return self.parent.positions[self.rows] if self.parent else np.arange(self.centers.shape[1])


@dataclass(frozen=True, eq=False)
class Cases:
    """A batch of forecasts and their outcomes, with NaN for what is not known.

    A *track* is one forecaster's columns for one output; `forecasts` and `outcomes` have an entry
    for each. A *case* is one event in the world. It may have several rows: one for each model and
    replicate. The other roles are asked for by name. Slicing is cheap, since nothing is computed
    for a slice until it is asked for.
    """

    schema: Schema
    forecasts: tuple[Forecast, ...]
    outcomes: tuple[Floats, ...]
    weights: Floats | None
    context: _Context
    step: float = 0.0  # to which one track's outcomes were rounded, once that is known
    all_outputs: _AllOutputs | None = None  # kept when one track is taken from several
    output: int = 0  # that track's position among them

    @classmethod
    def of(cls, frame: pl.DataFrame, schema: Schema, locate: Locate) -> "Cases":
        """Validate a typed frame. Outcomes are all missing where their columns were not read."""
        checker = ValueChecker(schema, lambda rows: locate(frame[ROW].gather(list(rows)).to_list()))
        forecasts: tuple[Forecast, ...] = ()
        if schema.roles.names_forecast:
            forecasts = tuple(
                checker.forecast(track, _forecast_values(frame, track)) for track in schema.tracks
            )
        keys = set(frame.columns)
        outcomes = tuple(_outcomes(frame, keys, track, schema, checker) for track in schema.tracks)
        checker.check_context(frame)
        weights = None
        if schema.roles.weight:
            weights = checker.weights(_block(frame, schema.keys("weight")))
        return cls(schema, forecasts, outcomes, weights, _Context(frame, schema, locate))

    @classmethod
    def blank(cls, schema: Schema, context: pl.DataFrame | None = None) -> "Cases":
        """With no forecasts yet. `context` is a typed frame of the other roles."""
        frame = pl.DataFrame() if context is None else context
        return cls(schema, (), (), None, _Context(frame, schema, str))

    def with_features(self, matrix: Floats) -> "Cases":
        """From blank cases: with a `feature_matrix` that is ready, and is not in their frame."""
        context = self.context
        known: dict[Hashable, Any] = {(_features, self.schema.feature_layout): matrix}
        # As a slice of all the rows, it shares whatever these cases have computed.
        context = _Context(context.frame, self.schema, context.locate, context, slice(None), known)
        return Cases(self.schema, (), (), None, context)

    def with_forecast(self, *forecasts: Forecast, rows: int) -> "Cases":
        """From blank cases: rows with this forecast for each track, and no known outcome."""
        unknown = np.ndarray(rows, np.float64, _NAN, 0, (0,))  # a read-only view of one NaN
        return Cases(self.schema, forecasts, (unknown,) * len(forecasts), None, self.context)

    def __len__(self) -> int:
        return len(self.outcomes[0] if self.outcomes else self.row_numbers)

    def __getitem__(self, rows: Rows) -> "Cases":
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return Cases(
            self.schema,
            tuple(forecast[rows] for forecast in self.forecasts),
            tuple(outcome[rows] for outcome in self.outcomes),
            None if self.weights is None else self.weights[rows],
            self.context[rows],
            all_outputs=self.all_outputs and self.all_outputs[rows],
            output=self.output,
        )

    def tracks(self, chosen: Sequence[int]) -> "Cases":
        """With just these tracks."""
        if len(chosen) == len(self.outcomes):
            return self
        schema = replace(self.schema, tracks=tuple(self.schema.tracks[i] for i in chosen))
        forecasts = tuple(self.forecasts[i] for i in chosen if self.forecasts)
        outcomes = tuple(self.outcomes[i] for i in chosen)
        all_outputs, output = None, 0
        if len(forecasts) == 1:
            all_outputs, output = self._all_outputs[chosen[0]], self.schema.output_of[chosen[0]]
        return Cases(
            schema, forecasts, outcomes, self.weights, self.context, 0.0, all_outputs, output
        )

    @cached_property
    def _all_outputs(self) -> dict[int, _AllOutputs]:
        """By track."""
        by_track: dict[int, _AllOutputs] = {}
        for model in {track.model for track in self.schema.tracks}:
            tracks = self.schema.tracks_of(model)
            all_outputs = _AllOutputs(tuple(self.forecasts[track] for track in tracks))
            by_track |= dict.fromkeys(tracks, all_outputs)
        return by_track

    def with_forecasts(
        self, forecasts: Sequence[Forecast], spec: Spec, shortfalls: Floats | None = None
    ) -> "Cases":
        """The same rows, as if the table had stated these forecasts, one for each track.

        A stated shortfall goes with the old quantiles, and `shortfalls` takes its place.
        """
        kind, schema = type(forecasts[0]), self.schema.without(*FORECAST_ROLES, *LONG_ROLES)
        context = self.context
        if shortfalls is None:
            schema = schema.without("shortfall")
        else:
            known: dict[Hashable, Any] = {(_values, schema.keys("shortfall")): shortfalls[:, None]}
            context = replace(context[slice(None)], _results=known)
        # Every kind's first array has an entry for each of its columns.
        first_array = next(iter(forecasts[0].arrays.values()))
        columns = dict.fromkeys(kind.roles, ("repaired",) * math.prod(first_array.shape[1:]))
        tracks = tuple(replace(track, columns=columns) for track in schema.tracks)
        schema = replace(schema, kind=kind.kind, tracks=tracks, spec=spec)
        roles = dict.fromkeys(kind.roles, ("repaired",))
        schema = schema.with_roles(**roles, level=spec.level, **PLAIN_SCALE)
        return replace(self, schema=schema, forecasts=tuple(forecasts), context=context)

    # Of one track.

    @property
    def forecast(self) -> Forecast:
        return self.forecasts[0]

    @property
    def center(self) -> Floats:
        """The single best guess, where the forecast is of a number."""
        return self.forecasts[0].as_centered.center

    @property
    def outcome(self) -> Floats:
        return self.outcomes[0]

    @property
    def limits(self) -> Limits:
        return self.schema.tracks[0].limits

    @property
    def output_count(self) -> int:
        """How many outputs this track's forecaster has."""
        return len(self.all_outputs.forecasts) if self.all_outputs else 1

    def centers(self, outputs: Ints) -> Floats:
        """(outputs, rows): the same forecaster's centres, with NaN where it stated none."""
        all_outputs = self.all_outputs or _AllOutputs(self.forecasts)
        return all_outputs.centers[outputs].take(all_outputs.positions, axis=1)

    @cached_property
    def scores(self) -> dict[str, Score]:
        scored, level = self.as_scored, self.schema.level
        scores = dict(scored.forecast.scores(scored.outcome, level))
        if scored is not self:  # coverage and width are no scores, and keep the outcome's units
            scores |= self.forecast.as_numbers.interval_scores(self.outcome, level)
        return scores

    @property
    def as_scored(self) -> "Cases":
        """With the forecast and the outcome on the scale that scores are taken on."""
        return self._in_logs if self.schema.log_scores else self

    @cached_property
    def _in_logs(self) -> "Cases":
        """Of log(1 + y), for a forecast whose arrays all hold values of y. An open end stays so."""
        with np.errstate(divide="ignore"):
            logs = {name: np.log1p(np.maximum(y, -1)) for name, y in self.forecast.arrays.items()}
        return replace(
            self,
            schema=replace(self.schema, log_scores=False),
            forecasts=(replace(self.forecast, **logs),),
            outcomes=(np.log1p(self.outcome),),
        )

    @property
    def point_scores(self) -> dict[str, Score]:
        """Those of the single best guess. With --prediction, the event is that it was right."""
        if self.schema.roles.prediction:
            return {"accuracy": Score(self.outcome)}
        return self.as_scored.forecast.point_scores(self.as_scored.outcome)

    @cached_property
    def claim_rates(self) -> dict[Claim, Rate]:
        """Each quantile and interval that the forecast states, and whether each outcome met it."""
        return claim_rates(
            self.forecast.as_numbers, self.outcome, self.step, self.schema.roles.level
        )

    @property
    def leading_claim_rates(self) -> dict[Claim, Rate]:
        """The few of those that are also tested in parts of the rows."""
        claims = list(self.claim_rates)
        tails = list(filter(self.schema.states, claims))
        return {c: self.claim_rates[c] for c in leading_claims(claims, self.schema.level, tails)}

    @cached_property
    def leading_event(self) -> tuple[EventName, Rate]:
        """The event, or for classes that the top one is right; and its rate."""
        return next(event_rates(self.forecast.as_probabilities, self.outcome))

    def event_rates(self) -> Iterator[tuple[EventName, Rate]]:
        """The leading event's, and then each class's."""
        yield self.leading_event
        if self.schema.can(Ability.CLASSES):
            yield from islice(event_rates(self.forecast.as_probabilities, self.outcome), 1, None)

    @cached_property
    def favoured_sides(self) -> Floats:
        """+1 where the leading event's probability is above an even chance, −1 below, else 0."""
        above = self.leading_event[1].stated - 1 / self.forecast.as_probabilities.classes
        return np.asarray(np.sign(np.round(above, 7)))

    @cached_property
    def leading_rates(self) -> dict[Subject, Rate]:
        """The leading claims'; or for probabilities, the favoured side's and then the event's."""
        if self.schema.can(Ability.CLAIMS):
            return dict(self.leading_claim_rates.items())
        name, rate = self.leading_event
        return {name: rate} if name.chosen else {FAVOURED_SIDE: rate.of_favoured_side(), name: rate}

    @property
    def shortfall_depths(self) -> Floats:
        """The shortfall less its quantile: negative in a lower tail, and NaN without either."""
        forecast, position = self.forecast.as_quantiles, self.schema.shortfall_position
        depths = self.values("shortfall")[:, 0] - forecast.values[:, position]
        is_upper = forecast.levels[position] > 0.5
        if len(wrong := np.flatnonzero(depths <= 0 if is_upper else depths >= 0)[:3]):
            raise InputError(
                f"The column {quoted(self.schema.roles.names('shortfall'))} is not "
                f"{'above' if is_upper else 'below'} the quantile in {self.locate(wrong)}. "
                "Give the mean outcome beyond the quantile, with the sign that such outcomes have."
            )
        return np.asarray(depths)

    # The other roles.

    def values(self, role: str) -> Floats:
        """(rows, columns) of a role that holds numbers or times. One not given is refused."""
        if not (keys := self.schema.keys(role)):
            raise InputError(f"This needs {flag(role)}, which is missing. Name its columns.")
        return self.context.get(_values, keys)

    def groups(self, *roles: str) -> Groups:
        """The rows, numbered by their labels in these roles."""
        if not (keys := self.schema.keys(*roles)) and self.outcomes:
            return Groups([()], np.zeros(len(self), dtype=np.intp))
        return self.context.get(Groups.of, keys)

    @property
    def features(self) -> Floats:
        """See `feature_matrix`. Labels have codes once the schema has them: `with_usual_labels`."""
        return self.context.get(_features, self.schema.feature_layout)

    def labels(self, feature: Feature) -> Groups:
        """The rows, numbered by a feature that is a category."""
        return self.context.get(Groups.of, (feature.key,))

    def with_usual_labels(self) -> "Cases":
        """With the labels that these rows show, for each feature that is a category."""
        features = []
        for feature in self.schema.features:
            if feature.sort == "label":
                feature = with_usual_labels(feature, self.labels(feature), self.outcomes[0])
            features.append(feature)
        return replace(self, schema=replace(self.schema, features=tuple(features)))

    @property
    def times(self) -> Floats | None:
        """Microseconds since 1970 where they are `calendar` times."""
        return self.values("time")[:, 0] if self.schema.roles.time else None

    @property
    def calendar(self) -> bool:
        """Whether the times are dates, and not plain numbers."""
        return any(self.context.frame[key].dtype.is_temporal() for key in self.schema.keys("time"))

    @property
    def case_ids(self) -> Ints | None:
        """Equal for the rows of one case, within this batch. None where each row is its own."""
        return self._ids(self.schema.case_keys)

    @property
    def cluster_ids(self) -> Ints | None:
        return self._ids(self.schema.keys("cluster"))

    @property
    def case_hashes(self) -> NDArray[np.uint64]:
        """Equal for the rows of one case, in any batch."""
        return self.context.get(_hashes, self.schema.case_keys)

    @property
    def placed(self) -> Bools:
        """The rows that have their model, case, time and so on, and a positive weight."""
        known = self.context.get(_complete_rows, self._required_keys).copy()
        if self.weights is not None:
            known &= self.weights > 0
        if self.times is not None:
            known &= np.isfinite(self.times)
        return known

    def empty_cells(self) -> Counter[str]:
        """How many each column has, among those without which a row cannot be scored."""
        scored = [key for key in self.context.frame.columns if key.startswith(_SCORED_KEYS)]
        keys = (*scored, *self._required_keys)
        counts: Counter[str] = Counter()
        for key, count in zip(keys, self.context.get(_empty_cells, keys).sum(axis=0), strict=True):
            role, _, column = key.partition(":")
            if role == "forecast" and self.schema.long_form:
                column = self.schema.roles.names("value")[0]
            counts[column] = max(counts[column], int(count))
        return +counts

    @property
    def row_numbers(self) -> Ints:
        """They rise in the table's order, with gaps."""
        return self.context.get(_row_numbers, ())

    def locate(self, rows: Ints) -> str:
        """Where these rows stand in their files, in words."""
        return self.context.locate(self.row_numbers[rows].tolist())

    @property
    def _required_keys(self) -> tuple[str, ...]:
        return self.schema.keys(*(role for role in CONTEXT_ROLES if not ROLES[role].optional))

    def _ids(self, keys: tuple[str, ...]) -> Ints | None:
        return self.context.get(first_rows, keys) if keys else None

    # Weights and sample size.

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))

    def each_case_once(self) -> "Cases":
        """With the rows of a case sharing its weight."""
        if self.case_ids is None:
            return self
        _, case, copies = np.unique(self.case_ids, return_inverse=True, return_counts=True)
        weights = 1.0 if self.weights is None else self.weights
        return replace(self, weights=weights / copies[case])

    @property
    def effective(self) -> float:
        """The effective sample size of the cases' weights; without weights, the number of rows."""
        if self.weights is None or not len(self):
            return len(self)
        return effective_count(self._case_weights)

    @cached_property
    def normalised_weights(self) -> Floats:
        """The weights, scaled to sum to the effective sample size.

        Whole-number weights are frequencies, and stay as they are, unless all are equal.
        """
        if self.weights is None:
            return np.ones(len(self))
        by_case = self._case_weights
        rounded = np.rint(by_case)
        are_whole = (np.abs(by_case - rounded) <= 1e-12 * rounded).all()
        if not (are_whole and by_case.sum() < _EXACT_INTEGERS):
            return np.asarray(self.weights / self.weights.sum() * self.effective)
        if len(self) and not np.ptp(by_case):
            return np.asarray(self.weights / by_case[0])
        return self.weights

    @cached_property
    def _case_weights(self) -> Floats:
        """The total weight of each case's rows."""
        assert self.weights is not None
        if self.case_ids is None:
            return self.weights
        case = np.unique(self.case_ids, return_inverse=True)[1]
        return np.asarray(np.bincount(case, self.weights))


def _block(frame: pl.DataFrame, keys: Sequence[str]) -> Floats:
    """(rows, columns) of numbers. A single column is not copied."""
    if len(keys) == 1:
        return np.asarray(array_of(frame[keys[0]])[:, None])
    return frame[list(keys)].to_numpy()


def _forecast_values(frame: pl.DataFrame, track: Track) -> dict[str, Floats]:
    numbers = track.numbers
    return {
        role: np.broadcast_to(numbers[role], (frame.height, 1))
        if role in numbers
        else _block(frame, [f"forecast:{name}" for name in names])
        for role, names in track.columns.items()
    }


def _outcomes(
    frame: pl.DataFrame, frame_keys: set[str], track: Track, schema: Schema, checker: ValueChecker
) -> Floats:
    keys = [f"outcome:{name}" for name in track.outcome]
    if keys[0] not in frame_keys:
        return np.broadcast_to(np.nan, frame.height)
    if schema.roles.prediction:  # the event is that the predicted label is the outcome's
        return agreement(frame[keys[0]], frame[schema.keys("prediction")[0]])
    return checker.outcomes(track, _block(frame, keys))


def _features(frame: pl.DataFrame, layout: FeatureLayout) -> Floats:
    return feature_matrix(frame, layout.features)


def _values(frame: pl.DataFrame, keys: tuple[str, ...]) -> Floats:
    columns = [array_of(frame[key].to_physical(), np.float64) for key in keys]
    return np.asarray(columns[0][:, None] if len(columns) == 1 else np.column_stack(columns))


def _empty_cells(frame: pl.DataFrame, keys: tuple[str, ...]) -> Bools:
    """(rows, keys)."""
    empty = np.zeros((len(keys), frame.height), dtype=bool)
    for position, key in enumerate(keys):
        if frame[key].null_count():
            empty[position] = frame[key].is_null().to_numpy()
    return empty.T


def _complete_rows(frame: pl.DataFrame, keys: tuple[str, ...]) -> Bools:
    return np.asarray(~_empty_cells(frame, keys).any(axis=1))


def _hashes(frame: pl.DataFrame, keys: tuple[str, ...]) -> NDArray[np.uint64]:
    return frame[list(keys)].hash_rows().to_numpy()


def _row_numbers(frame: pl.DataFrame, keys: tuple[str, ...]) -> Ints:
    return np.asarray(array_of(frame[ROW]))


def rows_where(chosen: Bools) -> Ints | slice:
    """A slice where every row is chosen, so that nothing is copied."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)
