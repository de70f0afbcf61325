"""What is known of a row before its outcome: its forecast and its features. Each is a variable.

A region is a set of a variable's values, such as those above the reference's 90% quantile, and its
edges are cuts. The monitor watches for a rise in the share of rows in each. The reference is an
earlier table, from a time when all was well. `Cases` is a batch of rows, and a track is one set of
its forecast columns, for one output. A category's values are codes, and `RARE` is the code of any
label that is not among its usual ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from howsure.data.cases import Cases, rows_where
from howsure.data.columns.features import RARE
from howsure.data.schema import Feature, FeatureSort
from howsure.forecasts.base import Ability
from howsure.maths.types import Bools, Floats, Ints
from howsure.monitoring.sums.cells import factorise
from howsure.stats.sum_index import sum_by

_CUT_LEVELS = np.array([0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99])
_FAR_RANGES = 2  # times the range from 1% to 99%: a value that is further past it is far outside
_RESOLUTION = 1e-6  # of the values' size, so that rounding to float32 moves no row across a cut
# A trend is allowed for once its t statistic is this large. Less would blunt the test of steady
# variables in old logs, and more would let slow trends raise alarms.
_TREND_T = 4.0
_TREND_SLACK = 2.0  # how many times faster than in the reference a trend may go on
_LEAST_LABEL_SHARE = 0.02  # rarer labels would add tests, and little power
_MOST_LABELS = 250  # more are slower to look up


class Variable(NamedTuple):
    """A feature has no model or output. `labels` are those that a category's codes stand for."""

    model: str | None
    output: str | None
    name: str
    is_feature: bool
    sort: FeatureSort = "number"
    labels: tuple[str, ...] = ()


class Side(Enum):
    """Where a region's values lie."""

    EMPTY = auto()
    FAR_OUTSIDE = auto()  # of two cuts
    BETWEEN = auto()
    UNDER = auto()  # one cut
    OVER = auto()
    AT_LABEL = auto()  # its one cut is the label's code
    OFF_LABEL = auto()


class Region(NamedTuple):
    side: Side
    cuts: tuple[float, ...] = ()

    def holds(self, values: Floats, resolution: float, drift: Floats | float) -> Bools:
        """Which of the values lie in this region.

        To count as past a cut, a value must clear it by the `resolution`, which allows for
        rounding, plus the `drift`, which allows for a trend that the reference already had.
        """
        margin = resolution + drift
        match self.side:
            case Side.EMPTY:
                return np.isnan(values)
            case Side.FAR_OUTSIDE:
                return (values < self.cuts[0] - margin) | (values > self.cuts[1] + margin)
            case Side.BETWEEN:
                return (values >= self.cuts[0] - resolution) & (values <= self.cuts[1] + resolution)
            case Side.UNDER:
                return values < self.cuts[0] - margin
            case Side.OVER:
                return values > self.cuts[0] + margin
            case Side.AT_LABEL:
                return np.equal(values, self.cuts[0])
            case Side.OFF_LABEL:
                return np.not_equal(values, self.cuts[0]) & ~np.isnan(values)


@dataclass(frozen=True)
class Regions:
    """Those of one variable. `trend` is how far its values may move in each period, either way."""

    regions: tuple[Region, ...]
    resolution: float = 0.0
    trend: float = 0.0

    @classmethod
    def of(cls, variable: Variable, values: Floats, periods: Ints) -> Self:
        """A variable's regions, from its values in the reference and the period of each.

        For a number they are the values under and over several quantiles, between the quartiles,
        and far outside the usual range. A change of location or of spread raises the share of some
        of these. A feature also has a region for empty values.
        """
        # Forecasts that go missing are counted with the rows that cannot be scored.
        empty = (Region(Side.EMPTY),) if variable.is_feature else ()
        known = rows_where(np.isfinite(values))
        values, periods = values[known], periods[known]
        if variable.sort == "label":
            return cls((*empty, *_label_regions(values, variable.is_feature)))
        if not len(values):
            return cls(empty)
        ranks = np.ceil(_CUT_LEVELS * len(values)).astype(np.intp)
        cuts = np.sort(values)[ranks - 1].tolist()
        lowest, low, lower_quartile, median, upper_quartile, high, highest = cuts
        far = _FAR_RANGES * (highest - lowest)
        regions = [
            *empty,
            Region(Side.FAR_OUTSIDE, (lowest - far, highest + far)),
            Region(Side.BETWEEN, (lower_quartile, upper_quartile)),
            *(Region(Side.UNDER, (cut,)) for cut in (lowest, low, median, high)),
            *(Region(Side.OVER, (cut,)) for cut in (highest, high, median, low)),
        ]
        resolution = _RESOLUTION * max(abs(low), abs(high))
        trend = _TREND_SLACK * abs(_clear_slope(values.clip(lowest, highest), periods))
        return cls(tuple(dict.fromkeys(regions)), resolution, trend)

    def masks(self, values: Floats, elapsed: Floats) -> Iterator[Bools]:
        """The rows in each region. `elapsed` is their periods from the reference's middle."""
        drift = self.trend * elapsed if self.trend else 0.0
        return (region.holds(values, self.resolution, drift) for region in self.regions)


def _label_regions(codes: Floats, can_be_new: bool) -> Iterator[Region]:
    """A category's regions: at each common label, and off it. If `can_be_new`, also rare labels."""
    if can_be_new:
        yield Region(Side.AT_LABEL, (RARE,))
    for code, count in zip(*np.unique_counts(codes), strict=True):
        if code != RARE and count >= _LEAST_LABEL_SHARE * len(codes):
            yield Region(Side.AT_LABEL, (float(code),))
            yield Region(Side.OFF_LABEL, (float(code),))


def _clear_slope(values: Floats, periods: Ints) -> float:
    """The least-squares slope of the periods' means on time, or 0 unless |t| exceeds `_TREND_T`."""
    numbers, position = factorise(periods)
    if len(numbers) < 3:
        return 0.0
    size = float(np.abs(values).max()) or 1.0  # so that no square overflows
    means = sum_by(position, values / size, len(numbers)) / np.bincount(position)
    time, level = numbers - numbers.mean(), means - means.mean()
    slope = time @ level / (time @ time)
    residual_variance = ((level - slope * time) ** 2).sum() / (len(numbers) - 2)
    is_clear = slope**2 * (time @ time) > _TREND_T**2 * residual_variance
    return float(slope * size) if is_clear else 0.0


def with_lasting_labels(reference: Cases, periods: Ints) -> tuple[Feature, ...]:
    """The features, with each category cut to the labels that occur both early and late.

    Those are the labels in both the first and the last third of the periods. All others count as
    one, so a label that names the month, or the row, raises no alarm by being new.
    """
    numbers = np.unique(periods)
    third = (len(numbers) - 1) // 3
    early, late = periods <= numbers[third], periods >= numbers[-1 - third]
    features = []
    for feature in reference.schema.features:
        if feature.sort == "label":
            labels = reference.labels(feature)
            counts = (labels[early].counts() & labels[late].counts()).most_common(_MOST_LABELS)
            feature = feature._replace(labels=tuple(label for (label,), _ in counts if label))
        features.append(feature)
    return tuple(features)


def variables_in(cases: Cases) -> Iterator[tuple[Variable, Ints | slice, Floats]]:
    """Each variable, the rows that have it, and its values in those. Labels are given as codes.

    A model's variables are the centre and spread of a forecast of a number; an event's probability;
    or for classes, the top class and its probability (the confidence). Then come the features.
    """
    schema, by_model = cases.schema, cases.groups("model").rows()
    for track, forecast in zip(schema.tracks, cases.forecasts, strict=True):
        present = forecast.present
        for key, of_model in by_model.items():
            if not len(rows_stated := of_model[present[of_model]]):
                continue
            model = key[0] if key else track.model
            rows = slice(None) if len(rows_stated) == len(cases) else rows_stated
            stated = forecast if isinstance(rows, slice) else forecast[rows]
            variable = Variable(model, track.output, "", is_feature=False)
            if schema.can(Ability.NUMBER):
                with np.errstate(invalid="ignore"):  # an interval may have no ends
                    center, spread = stated.as_numbers.center, stated.as_numbers.spread
                yield variable._replace(name="center"), rows, center
                yield variable._replace(name="spread"), rows, spread
            elif schema.can(Ability.PROBABILITIES):
                any_outcome = np.zeros(len(stated))  # only what is stated is read
                leading, *classes = (e.prob for e in stated.as_probabilities.events(any_outcome))
                if not schema.can(Ability.CLASSES):
                    yield variable._replace(name="probability"), rows, leading
                    continue
                yield variable._replace(name="confidence"), rows, leading
                top = variable._replace(name="top class", sort="label", labels=schema.spec.labels)
                yield top, rows, np.argmax(classes, axis=0).astype(np.float64)
    if schema.features:
        for feature, values in zip(schema.features, cases.features.T, strict=True):
            variable = Variable(None, None, feature.column, True, feature.sort, feature.labels)
            yield variable, slice(None), values


def with_features(cases: Cases, features: tuple[Feature, ...]) -> Cases:
    return replace(cases, schema=replace(cases.schema, features=features))
