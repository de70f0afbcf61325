"""A median, a width and a skew for each row, from its features, by gradient boosting.

The model is outcome = median + unit × stretch × z. The *unit* is a row's scale of error, and the
*stretch* is a further factor for each side of the median. z has one empirical distribution, kept
in `knots` (a *residual map*). `Curves` are splines that give a centre and a unit from a mean and a
spread. It is fitted in three stages, each on the out-of-fold predictions of those before:

1. A ridge regression (`Trend`) and then trees, under Huber's loss, move the stated mean.
2. Curves are fitted around the moved mean.
3. Trees, under a gamma loss for |error| / unit, rescale the unit.

The stretches are 1 in a new fit. Files of earlier versions have trees for them.

`boost` keeps its trees only if they lower the out-of-fold loss by more than noise, and `gain_z` is
that fall in standard errors. `gains` are the inputs' contributions to the fit. *Features* are the
user's extra columns, known when the forecast was made, and the *spread* is the stated standard
deviation. A *band* is the interval that a conformal threshold widens, and its *base* is its pair of
quantile levels. The *limits* are a floor and a ceiling that no outcome can pass. `Cases` holds rows
of forecasts and their outcomes. `normalised_weights` are the rows' weights, scaled to sum to their
effective sample size. A *step* is a fitted method. A method's `meaning` tells the user what was
wrong and what it changes, and its `check` raises ValueError unless parameters from a saved file can
be applied.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Feature, Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim
from howsure.maths.boosting.fitting import MIN_GAIN_Z, BoostedFit, Folds, boost
from howsure.maths.boosting.trees import MOST_LEAVES, Trees
from howsure.maths.boosting.trend import Trend
from howsure.maths.empirical import weighted_quantiles
from howsure.maths.regression.smooth_errors import HUBER_THRESHOLD, LEAST_SIZE, Curves
from howsure.maths.residuals.tail_scale import TailScale
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.boosted import (
    FEW_ROWS,
    BoostedMethod,
    CrossFitResult,
    TreeInputs,
    ValuesByRow,
    informative_only,
    input_count,
    shares_by_feature,
)
from howsure.repairs.methods.numbers.base import censored_residual_map, standardised
from howsure.repairs.methods.numbers.smooth import Smooth
from howsure.repairs.methods.wording import NO_FEATURE_MATTERED, leading_features

_LARGEST_Z = 50.0  # no one error counts for more units
_LARGEST_LOG = 20.0  # of the trees' factor on the unit, which must stay finite and above 0
# The bound on the root sum of squares of the z-scores of gain. Any one may pass 1 by chance.
_CONVINCING = 2.0
_MOST_STRETCH = 4.0
_ROUNDS_TO_DOUBLE = 60  # the learning rate; fewer make a faster fit, and a coarser one
_CENTER_TREES = {"objective": "huber", "alpha": HUBER_THRESHOLD, "num_leaves": MOST_LEAVES}
_WIDTH_TREES = {"objective": "gamma", "num_leaves": 4, "extra_trees": True}


class _RowShapes(NamedTuple):
    """Each row's median, its unit, and its stretch below and above the median."""

    median: Floats
    unit: Floats
    below: Floats
    above: Floats

    def unit_on_side(self, outcome: Floats) -> Floats:
        """unit × the stretch of the side on which the outcome fell."""
        return self.unit * np.where(outcome < self.median, self.below, self.above)


def _fit_residuals(cases: Cases, shapes: _RowShapes) -> tuple[Floats, float, TailScale | None]:
    """The quantiles of z (knots), their largest normal score, and any tail scale.

    A `TailScale` lets the errors beyond z's 5% and 95% points, its `starts`, grow more slowly than
    the unit. It is left out if its `powers` of the unit are 1 and no outcome is censored by a
    limit.
    """
    error, unit = cases.outcome - shapes.median, shapes.unit_on_side(cases.outcome)
    uncensored = ~np.isin(cases.outcome, cases.limits)
    tails = TailScale.fit(error, unit, cases.normalised_weights, uncensored)
    z = tails.residuals(error, unit).clip(-1e100, 1e100)
    residual_map = censored_residual_map(cases, z)
    if uncensored.all():
        centred_knots = residual_map.knots - residual_map.residuals(np.zeros(1))
        tails_follow_unit = (tails.powers == 1).all()
        return centred_knots, residual_map.reach, None if tails_follow_unit else tails
    # Rows that nearly always end on a limit would make every row do so. Their units are tiny, so
    # between the tails the rows are weighted by their units, as the pinball loss weights them.
    weighted_knots = censored_residual_map(cases, z, shapes.unit).knots.clip(*tails.starts)
    in_tail = residual_map.knots != residual_map.knots.clip(*tails.starts)
    return np.where(in_tail, residual_map.knots, weighted_knots), residual_map.reach, tails


@dataclass(frozen=True, eq=False)
class _TwoPiece(Smooth):
    """A two-piece location-scale model: each side of each row has its own scale."""

    tails: TailScale | None = field(default=None, kw_only=True)

    @abstractmethod
    def shapes(self, cases: Cases) -> _RowShapes: ...

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        shapes = self.shapes(cases)
        return shapes.median, shapes.unit

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        """The repaired quantiles at the levels Φ(normal_scores)."""
        shapes = _RowShapes(*(column[:, None] for column in self.shapes(cases)))
        z = self.residual_quantiles(normal_scores)
        return self._quantile(shapes, z, np.where(z < 0, shapes.below, shapes.above))

    def median(self, cases: Cases) -> Floats:
        return self._at_residual(self.shapes(cases), self.median_residual)

    def band(self, cases: Cases, base: Claim) -> Band:
        """The repaired quantiles at the two levels of `base`."""
        shapes, (low, high) = self.shapes(cases), self.residual_ends(base)
        return Band(self._at_residual(shapes, low), self._at_residual(shapes, high), shapes.unit)

    def _at_residual(self, shapes: _RowShapes, z: float) -> Floats:
        return self._quantile(shapes, np.array(z), shapes.below if z < 0 else shapes.above)

    def _quantile(self, shapes: _RowShapes, z: Floats, stretch: Floats) -> Floats:
        if self.tails is None:
            return shapes.median + shapes.unit * z * stretch
        return shapes.median + self.tails.errors(z, shapes.unit * stretch)

    def residuals(self, cases: Cases) -> Floats:
        """The z of each outcome: its error over the scale of the side on which it fell."""
        shapes = self.shapes(cases)
        error, unit = cases.outcome - shapes.median, shapes.unit_on_side(cases.outcome)
        return self.tails.residuals(error, unit) if self.tails else standardised(error, unit)


# Asked for a median, a band and quantiles of the same rows, the trees are evaluated once.
_LAST_SHAPES: WeakKeyDictionary[Cases, tuple[Method, _RowShapes]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class BoostedNumbers(BoostedMethod, _TwoPiece):
    """The mean moves by `offset`, and by `trend` and `center_trees` in units from `first`.

    The curves of `Smooth` then follow that mean, and `width_trees` add to the log of their unit.
    The median lies `middle` units above their centre, and the other trees give the stretches.
    The shares are each feature's part of the gains.

    The inputs are the features, the stated mean and the spread. `center_trees` also get the mean as
    the trend has moved it; `width_trees` then the new centre, and its move in units; and the other
    trees the final unit. A stretch is 1 + the sum of that side's trees, kept between ¼ and 4. The
    shares have no effect on results.
    """

    offset: float
    first: Curves
    trend: Trend
    center_trees: Trees
    width_trees: Trees
    middle: float
    below_trees: Trees
    above_trees: Trees
    center_shares: Floats
    width_shares: Floats

    needs = Ability.NUMBER

    @property
    def saved_format(self) -> int:
        return 3 if self.tails else self.format

    @classmethod
    def cross_fit(cls, cases: Cases, folds: Folds, start: Method) -> CrossFitResult:
        """Fit the three stages, and return the step with its out-of-fold version and its evidence.

        Each stage adds its out-of-fold predictions to the inputs of the next. The result `corrects`
        if the trend or any trees were kept, and is `convincing` if their gains together are clear.
        """
        mean, spread = _mean_and_spread(cases)
        outcome, weights, features = cases.outcome, folds.weights, cases.schema.features
        inputs = TreeInputs.of(cases, mean, spread)

        offset = _weighted_quantile(outcome - mean, weights, 0.5)
        first_curves = Curves.fit(mean, spread, outcome, weights)
        shift_unit = _shift_unit(first_curves, _usual_unit(first_curves), mean, spread)
        z = ((outcome - mean - offset) / shift_unit).clip(-_LARGEST_Z, _LARGEST_Z)
        linear = _fit_trend(inputs, z, folds)
        inputs = inputs.with_columns(mean + shift_unit * linear.out_of_fold)
        center_boost = _boost_center(inputs, features, z - linear.out_of_fold, folds)
        shift = linear.out_of_fold + center_boost.out_of_fold[:, 0]
        moved_mean = mean + offset + shift_unit * shift

        curves = Curves.fit(moved_mean, spread, outcome, weights)
        center, unit = curves.locate(moved_mean, spread)
        inputs = inputs.with_columns(center, (center - mean) / unit)

        width_boost = _boost_width(inputs, features, np.abs(outcome - center) / unit, folds)
        width_factor = _width_factor(width_boost.out_of_fold)
        unit = unit * width_factor

        z = (outcome - center) / unit
        middle = _weighted_quantile(z, weights, 0.5)
        below = above = np.ones(len(cases))

        shapes = _RowShapes(center + middle * unit, unit, below, above)
        knots, reach, tails = _fit_residuals(cases, shapes)
        center_gains = np.append(linear.gains, 0) + center_boost.gains
        step = cls(
            knots,
            reach,
            *curves,
            offset=offset,
            first=first_curves,
            trend=linear.trend,
            center_trees=center_boost.trees,
            width_trees=width_boost.trees,
            middle=middle,
            below_trees=Trees.of(),
            above_trees=Trees.of(),
            center_shares=shares_by_feature(features, center_gains),
            width_shares=shares_by_feature(features, width_boost.gains),
            tails=tails,
        )
        z_scores = [linear.z_score, center_boost.gain_z, width_boost.gain_z]  # 0 if dropped
        corrections = ValuesByRow(
            cases, np.c_[moved_mean, width_factor, below, above], step.corrections
        )
        return CrossFitResult(
            step,
            out_of_fold=partial(_OutOfFoldNumbers.fit_around, corrections, middle),
            corrects=any(z_scores),
            convincing=math.hypot(*z_scores) > _CONVINCING,
        )

    def shapes(self, cases: Cases) -> _RowShapes:
        """Each row's median, unit and stretches, cached for the last rows since trees are slow."""
        cached = _LAST_SHAPES.get(cases)
        if cached is None or cached[0] is not self:
            cached = _LAST_SHAPES[cases] = self, self._predict(cases)[0]
        return cached[1]

    def corrections(self, cases: Cases) -> Floats:
        """(rows, 4): each row's moved mean, its factor on the unit, and its two stretches."""
        shapes, moved_mean, width_factor = self._predict(cases)
        return np.column_stack([moved_mean, width_factor, shapes.below, shapes.above])

    def _predict(self, cases: Cases) -> tuple[_RowShapes, Floats, Floats]:
        """Each row's shape, moved mean and factor on the unit, by the stages of `cross_fit`."""
        mean, spread = _mean_and_spread(cases)
        inputs = TreeInputs.of(cases, mean, spread)

        shift_unit = _shift_unit(self.first, self._first_usual_unit, mean, spread)
        shift = self.trend.at(inputs.values)
        inputs = inputs.with_columns(mean + shift_unit * shift)
        shift += self.center_trees.sums(inputs.values)[:, 0]

        moved_mean = mean + self.offset + shift_unit * shift
        center, unit = self.curves.locate(moved_mean, spread)
        inputs = inputs.with_columns(center, (center - mean) / unit)

        width_factor = _width_factor(self.width_trees.sums(inputs.values))
        unit = unit * width_factor

        below = above = np.ones(len(mean))
        if self.below_trees or self.above_trees:
            inputs = inputs.with_columns(unit)
            below = _stretch(self.below_trees.sums(inputs.values))
            above = _stretch(self.above_trees.sums(inputs.values))
        return _RowShapes(center + self.middle * unit, unit, below, above), moved_mean, width_factor

    @cached_property
    def _first_usual_unit(self) -> float:
        return _usual_unit(self.first)

    def meaning(self, cases: Cases, level: float) -> str:
        features = cases.schema.features
        sentences = [
            leading_features(features, self.center_shares, "The centre now depends"),
            leading_features(features, self.width_shares, "The width depends"),
        ]
        return " ".join(filter(None, sentences)) or NO_FEATURE_MATTERED

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self.first.check()
        if self.tails:
            self.tails.check()
        first_inputs = input_count(schema.features) + 2  # with the mean and the spread
        self.trend.check(first_inputs)
        self.center_trees.check(first_inputs + 1)
        self.width_trees.check(first_inputs + 3)
        self.below_trees.check(first_inputs + 4)
        self.above_trees.check(first_inputs + 4)
        sizes = {self.center_shares.shape, self.width_shares.shape}
        require(sizes == {(len(schema.features),)}, "a share for each feature")


@dataclass(frozen=True, eq=False)
class _OutOfFoldNumbers(_TwoPiece):
    """The boosted model for its own rows, each with the trees that did not see it. Never saved.

    `corrections` holds each row's moved mean, its factor on the unit, and its two stretches.
    """

    corrections: ValuesByRow
    middle: float

    @classmethod
    def fit_around(cls, corrections: ValuesByRow, middle: float, train: Cases) -> Self:
        """The model with these corrections, and with curves and a residual map from `train` alone.

        Other rows can then score it without having been fitted on.
        """
        moved_mean, (_, spread) = corrections(train)[:, 0], _mean_and_spread(train)
        curves = Curves.fit(moved_mean, spread, train.outcome, train.normalised_weights)
        without_residuals = cls(np.zeros(2), 1.0, *curves, corrections, middle)
        knots, reach, tails = _fit_residuals(train, without_residuals.shapes(train))
        return replace(without_residuals, knots=knots, reach=reach, tails=tails)

    def shapes(self, cases: Cases) -> _RowShapes:
        """Each row's median, unit and stretches, from its out-of-fold corrections."""
        moved_mean, factor, below, above = self.corrections(cases).T
        center, unit = self.curves.locate(moved_mean, _mean_and_spread(cases)[1])
        unit = unit * factor
        return _RowShapes(center + self.middle * unit, unit, below, above)


class _TrendFit(NamedTuple):
    trend: Trend
    out_of_fold: Floats
    gains: Floats  # of each input
    z_score: float  # the fall in the out-of-fold loss, in standard errors


def _fit_trend(inputs: TreeInputs, z: Floats, folds: Folds) -> _TrendFit:
    """A ridge regression of the winsorised residuals z on the inputs.

    It is replaced by an empty one unless it lowers the out-of-fold Huber loss by more than noise.
    """
    winsorised = z.clip(-2 * HUBER_THRESHOLD, 2 * HUBER_THRESHOLD)
    trend, out_of_fold, gains = Trend.fit(*inputs, winsorised, folds)
    z_score = folds.gain_z(_huber_loss(z), _huber_loss(z - out_of_fold))
    if z_score <= MIN_GAIN_Z:
        return _TrendFit(Trend(np.empty(0)), 0 * out_of_fold, 0 * gains, 0.0)
    return _TrendFit(trend, out_of_fold, gains, z_score if trend.terms.size else 0.0)


def _boost_center(
    inputs: TreeInputs, features: Sequence[Feature], z: Floats, folds: Folds
) -> BoostedFit:
    """Boosted trees that predict the standardised residuals z, under Huber's loss."""

    def loss(shift: Floats) -> Floats:
        return _huber_loss(z - shift[:, 0])

    slope = z.clip(-HUBER_THRESHOLD, HUBER_THRESHOLD)
    return _boost(inputs, features, z, slope, folds, loss, _CENTER_TREES)


def _boost_width(
    inputs: TreeInputs, features: Sequence[Feature], absolute_z: Floats, folds: Folds
) -> BoostedFit:
    """Trees for log μ, the mean of a residual's size y, by the gamma loss y / μ + log μ."""
    size = np.minimum(absolute_z, _LARGEST_Z) + LEAST_SIZE
    size /= np.average(size, weights=folds.weights)

    def loss(log_mean: Floats) -> Floats:
        return np.asarray(size * np.exp(-log_mean[:, 0]) + log_mean[:, 0])

    return _boost(inputs, features, size, size - 1, folds, loss, _WIDTH_TREES)


def _boost(
    inputs: TreeInputs,
    features: Sequence[Feature],
    target: Floats,
    slope: Floats,
    folds: Folds,
    loss: Callable[[Floats], Floats],
    settings: Mapping[str, Any],
) -> BoostedFit:
    """`boost`, with its shortcuts unless rows are few. `slope` is that of −loss at no change."""
    if len(target) < FEW_ROWS:
        return boost(*inputs, target, folds, loss, settings)
    weights = folds.weights[:, None]
    centred = slope[:, None] - np.average(slope, weights=folds.weights)
    variance = np.average(centred**2, weights=weights)
    kept = informative_only(inputs, features, weights * centred, weights**2 * variance)
    return boost(*kept, target, folds, loss, settings, rounds_to_double=_ROUNDS_TO_DOUBLE)


def _width_factor(tree_sums: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(np.maximum(tree_sums[:, 0], -_LARGEST_LOG), _LARGEST_LOG)))


def _stretch(tree_sums: Floats) -> Floats:
    return np.asarray((1 + tree_sums[:, 0]).clip(1 / _MOST_STRETCH, _MOST_STRETCH))


def _mean_and_spread(cases: Cases) -> tuple[Floats, Floats]:
    """The stated centre and scale. A point forecast has a scale of 1."""
    if cases.schema.can(Ability.CLAIMS):
        return cases.center, cases.forecast.as_numbers.spread
    return cases.center, np.ones(len(cases))


def _usual_unit(curves: Curves) -> float:
    return math.exp(fmean(curves.by_mean.tolist()) + fmean(curves.by_spread.tolist()))


def _shift_unit(curves: Curves, usual_unit: float, mean: Floats, spread: Floats) -> Floats:
    """The scale in which the mean moves: the geometric mean of a row's unit and the usual unit.

    A bias need not grow in proportion to the errors.
    """
    return np.asarray(np.sqrt(curves.scale(mean, spread)) * math.sqrt(usual_unit))


def _weighted_quantile(values: Floats, weights: Floats, level: float) -> float:
    return float(weighted_quantiles(values, weights, [level])[0])


def _huber_loss(z: Floats) -> Floats:
    """z² / 2 up to |z| = δ, and δ × (|z| − δ / 2) beyond, where δ is `HUBER_THRESHOLD`."""
    capped = np.minimum(np.abs(z), HUBER_THRESHOLD)
    return np.asarray(capped * (np.abs(z) - capped / 2))
