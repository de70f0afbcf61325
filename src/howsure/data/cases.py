"""One batch of rows in memory: what every check and every method works on."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from howsure.data.checks import ValueChecker
from howsure.data.columns.binding import Locate
from howsure.data.columns.features import feature_matrix, with_usual_labels
from howsure.data.groups import Groups, array_of, first_rows
from howsure.data.schema import Limits, Schema, Track
from howsure.errors import InputError
from howsure.forecasts.base import Claim, Forecast, Score, Spec
from howsure.maths.empirical import effective_count
from howsure.maths.types import Bools, Floats, Ints, Rows
from howsure.roles import CONTEXT_ROLES, FORECAST_ROLES, LONG_ROLES, PLAIN_SCALE, ROLES, flag
from howsure.stats.rates import Rate, claim_rates, leading_claims
from howsure.tables.batches import ROW
from howsure.tables.parsing.labels import agreement

_NAN = np.float64(np.nan).tobytes()
_SCORED = ("outcome:", "forecast:")
_Found = TypeVar("_Found")
_Keys = TypeVar("_Keys", bound=Hashable)


@dataclass(frozen=True, eq=False)
class _Context:
    """What a typed frame says of its rows, worked out on first use. A slice asks its parent."""

    frame: pl.DataFrame
    schema: Schema
    locate: Locate
    parent: "_Context | None" = None
    rows: Rows | None = None
    _found: dict[Hashable, Any] = field(default_factory=dict)

    def __getitem__(self, rows: Rows) -> "_Context":
        return _Context(self.frame, self.schema, self.locate, self, rows)

    def get(self, find: Callable[[pl.DataFrame, _Keys], _Found], keys: _Keys) -> _Found:
        if (find, keys) not in self._found:
            whole: Any = self.parent.get(find, keys) if self.parent else find(self.frame, keys)
            self._found[find, keys] = whole[self.rows] if self.parent else whole
        return cast(_Found, self._found[find, keys])


@dataclass(frozen=True, eq=False)
class _Profile:
    """One forecaster's outputs, side by side. Its tracks share it, and a slice asks its parent."""

    forecasts: tuple[Forecast, ...]
    parent: "_Profile | None" = None
    rows: Rows | None = None

    def __getitem__(self, rows: Rows) -> "_Profile":
        return _Profile(self.forecasts, self, rows)

    @cached_property
    def whole(self) -> Floats:
        """(outputs, rows): the centres, before any slice."""
        if self.parent:
            return self.parent.whole
        return np.array([forecast.as_centered.center for forecast in self.forecasts])

    @cached_property
    def positions(self) -> Ints:
        return self.parent.positions[self.rows] if self.parent else np.arange(self.whole.shape[1])


@dataclass(frozen=True, eq=False)
class Cases:
    """`forecasts` and `outcomes` follow the schema's tracks, with NaN for what is not known.

    The other roles are asked for by name. A case may have several rows: one for each model and
    replicate. Slicing is cheap, since nothing is worked out for a slice until it is asked for.
    """

    schema: Schema
    forecasts: tuple[Forecast, ...]
    outcomes: tuple[Floats, ...]
    weights: Floats | None
    context: _Context
    step: float = 0.0  # to which one track's outcomes were recorded, once that is known
    profile: _Profile | None = None  # of one track's forecaster, once the others are set aside
    output: int = 0  # that track's position there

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
            profile=self.profile and self.profile[rows],
            output=self.output,
        )

    def tracks(self, chosen: Sequence[int]) -> "Cases":
        if len(chosen) == len(self.outcomes):
            return self
        schema = replace(self.schema, tracks=tuple(self.schema.tracks[i] for i in chosen))
        forecasts = tuple(self.forecasts[i] for i in chosen if self.forecasts)
        outcomes = tuple(self.outcomes[i] for i in chosen)
        profile, output = self._profiles[chosen[0]] if len(forecasts) == 1 else (None, 0)
        return Cases(schema, forecasts, outcomes, self.weights, self.context, 0.0, profile, output)

    @cached_property
    def _profiles(self) -> dict[int, tuple[_Profile, int]]:
        found: dict[int, tuple[_Profile, int]] = {}
        for model in {track.model for track in self.schema.tracks}:
            own = self.schema.tracks_of(model)
            profile = _Profile(tuple(self.forecasts[track] for track in own))
            found |= {track: (profile, output) for output, track in enumerate(own)}
        return found

    def with_forecasts(self, forecasts: Sequence[Forecast], spec: Spec) -> "Cases":
        """The same rows, as if the table had stated these forecasts, one for each track."""
        kind, schema = type(forecasts[0]), self.schema.without(*FORECAST_ROLES, *LONG_ROLES)
        # Every kind's first array is as wide as its columns are many.
        width = int(np.prod(next(iter(forecasts[0].arrays.values())).shape[1:]))
        columns = dict.fromkeys(kind.roles, ("repaired",) * width)
        tracks = tuple(replace(track, columns=columns) for track in schema.tracks)
        named = dict.fromkeys(kind.roles, ("repaired",))
        schema = replace(schema, kind=kind.kind, tracks=tracks, spec=spec).with_roles(
            **named, level=spec.level, **PLAIN_SCALE
        )
        return replace(self, schema=schema, forecasts=tuple(forecasts))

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
        return len(self.profile.forecasts) if self.profile else 1

    def centers(self, outputs: Ints) -> Floats:
        """(outputs, rows): the same forecaster's centres, with NaN where it stated none."""
        profile = self.profile or _Profile(self.forecasts)
        return profile.whole[outputs].take(profile.positions, axis=1)

    @cached_property
    def scores(self) -> dict[str, Score]:
        return dict(self.forecast.scores(self.outcome, self.schema.level))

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

    # The other roles.

    def values(self, role: str) -> Floats:
        """(rows, columns) of a role that holds numbers or times. One not given is refused."""
        if not (keys := self.schema.keys(role)):
            raise InputError(f"This needs {flag(role)}, which is missing. Name its columns.")
        return self.context.get(_values, keys)

    def groups(self, *roles: str) -> Groups:
        if not (keys := self.schema.keys(*roles)) and self.outcomes:
            return Groups([()], np.zeros(len(self), dtype=np.intp))
        return self.context.get(Groups.of, keys)

    @property
    def features(self) -> Floats:
        """See `feature_matrix`. Labels have codes once the schema has them: `with_usual_labels`."""
        return self.context.get(feature_matrix, self.schema.features)

    def with_usual_labels(self) -> "Cases":
        """With the labels that these rows show, for each feature that is a category."""
        features = tuple(
            with_usual_labels(each, self.context.get(Groups.of, (each.key,)), self.outcomes[0])
            if each.sort == "label"
            else each
            for each in self.schema.features
        )
        return replace(self, schema=replace(self.schema, features=features))

    @property
    def times(self) -> Floats | None:
        """Microseconds since 1970 where they are `calendar` times."""
        return self.values("time")[:, 0] if self.schema.roles.time else None

    @property
    def calendar(self) -> bool:
        return any(self.context.frame[key].dtype.is_temporal() for key in self.schema.keys("time"))

    @property
    def case_ids(self) -> Ints | None:
        """Equal for the rows of one case, within this batch. None where each row is its own."""
        return self._ids(self.schema.case_keys)

    @property
    def cluster_ids(self) -> Ints | None:
        return self._ids(self.schema.keys("cluster"))

    @property
    def case_hashes(self) -> Any:
        """Equal for the rows of one case, in any batch."""
        return self.context.get(_hashes, self.schema.case_keys)

    @property
    def placed(self) -> Bools:
        """The rows that have every value that places them among the evidence, and some weight."""
        known = ~self.context.get(_lacking, self._placing_keys).any(axis=1)
        if self.weights is not None:
            known &= self.weights > 0
        return np.asarray(known if self.times is None else known & np.isfinite(self.times))

    def empty_cells(self) -> Counter[str]:
        """How many each column has, among those without which a row cannot be scored."""
        stated = [key for key in self.context.frame.columns if key.startswith(_SCORED)]
        keys = (*stated, *self._placing_keys)
        counts: Counter[str] = Counter()
        for key, count in zip(keys, self.context.get(_lacking, keys).sum(axis=0), strict=True):
            role, _, column = key.partition(":")
            long = role == "forecast" and self.schema.long_form
            counts |= {self.schema.roles.names("value")[0] if long else column: int(count)}
        return +counts

    @property
    def row_numbers(self) -> Ints:
        """They rise in the table's order, with gaps."""
        return self.context.get(_row_numbers, ())

    def locate(self, rows: Ints) -> str:
        """Where these rows stand in their files, in words."""
        return self.context.locate(self.row_numbers[rows].tolist())

    @property
    def _placing_keys(self) -> tuple[str, ...]:
        return self.schema.keys(*(role for role in CONTEXT_ROLES if not ROLES[role].optional))

    def _ids(self, keys: tuple[str, ...]) -> Ints | None:
        return self.context.get(first_rows, keys) if keys else None

    # What the rows are worth.

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))

    def each_case_once(self) -> "Cases":
        """With the rows of a case sharing its weight."""
        if self.case_ids is None:
            return self
        _, case, copies = np.unique(self.case_ids, return_inverse=True, return_counts=True)
        return replace(self, weights=(1.0 if self.weights is None else self.weights) / copies[case])

    @property
    def effective(self) -> float:
        """The number of cases, after `each_case_once`; under weights, their effective number."""
        if self.weights is None or not len(self):
            return len(self)
        return effective_count(self._case_weights)

    @cached_property
    def normalised_weights(self) -> Floats:
        """How much evidence each row is. Whole-number weights count as repeated cases."""
        if self.weights is None:
            return np.ones(len(self))
        weights, nearest = self._case_weights, np.rint(self._case_weights)
        if weights.sum() < 2**53 and (np.abs(weights - nearest) <= 1e-12 * nearest).all():
            # One weight for all is a unit, and no evidence.
            alike = len(self) and not np.ptp(weights)
            return np.asarray(self.weights / weights[0]) if alike else self.weights
        return np.asarray(self.weights / self.weights.sum() * self.effective)

    @cached_property
    def _case_weights(self) -> Floats:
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


def _values(frame: pl.DataFrame, keys: tuple[str, ...]) -> Floats:
    columns = [array_of(frame[key].to_physical().cast(pl.Float64)) for key in keys]
    return np.asarray(columns[0][:, None] if len(columns) == 1 else np.column_stack(columns))


def _lacking(frame: pl.DataFrame, keys: tuple[str, ...]) -> Bools:
    lacking = np.zeros((len(keys), frame.height), dtype=bool)
    for row, key in zip(lacking, keys, strict=True):
        if frame[key].null_count():
            row[:] = frame[key].is_null().to_numpy()
    return lacking.T


def _hashes(frame: pl.DataFrame, keys: tuple[str, ...]) -> Any:
    return frame[list(keys)].hash_rows().to_numpy()


def _row_numbers(frame: pl.DataFrame, keys: tuple[str, ...]) -> Ints:
    return np.asarray(array_of(frame[ROW]))


def rows_where(chosen: Bools) -> Ints | slice:
    """A slice where every row is chosen, so that nothing is copied."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)
