"""A centre and a width for each row, from its features."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim
from howsure.maths.boosting import WORTH_KEEPING, Boost, Folded, boost
from howsure.maths.residual_map import ResidualMap
from howsure.maths.scores import pinball
from howsure.maths.smooth_errors import HUBER, LEAST_SIZE, Curves, quantiles
from howsure.maths.tail_scale import TailScale
from howsure.maths.trees import MOST_LEAVES, Trees
from howsure.maths.trend import Trend
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.boosted import (
    NOTHING_MATTERED,
    BoostedMethod,
    ByRow,
    CrossFitResult,
    Inputs,
    input_count,
    shares_by_feature,
    what_mattered,
)
from howsure.repairs.methods.numbers.base import map_residuals, scored_level, standardised
from howsure.repairs.methods.numbers.smooth import Smooth

_WILD = 50.0  # units: no one error counts for more
_LARGEST_LOG = 20
_CONVINCING = 2.0  # standard errors, over all steps together: five of them try their luck
_TAIL, _MOST_STRETCH = 0.95, 4.0
_CENTER = {"objective": "huber", "alpha": HUBER, "num_leaves": MOST_LEAVES}
_WIDTH = {"objective": "gamma", "num_leaves": 4, "extra_trees": True}
_SIDE = {"objective": "quantile", "alpha": _TAIL, "num_leaves": 4, "learning_rate": 0.05}


class _Shape(NamedTuple):
    """Each row's median, its unit, and the stretch of its residuals below and above the median."""

    center: Floats
    unit: Floats
    below: Floats
    above: Floats

    def unit_at(self, outcome: Floats) -> Floats:
        return self.unit * np.where(outcome < self.center, self.below, self.above)

    def distribution(self, cases: Cases) -> tuple[Floats, float, TailScale | None]:
        """The knots and reach of the residuals' map, and its tails where they need their own."""
        error, unit = cases.outcome - self.center, self.unit_at(cases.outcome)
        exact = ~np.isin(cases.outcome, cases.limits)
        tails = TailScale.fit(error, unit, cases.counts, exact)
        z = tails.residuals(error, unit).clip(-1e100, 1e100)
        residuals = map_residuals(cases, z)
        if exact.all():
            knots = residuals.knots - residuals.residuals(np.zeros(1))
            return knots, residuals.reach, None if (tails.powers == 1).all() else tails
        # Rows that nearly always end on a limit would make every row do so. Weighted by their
        # units, as the pinball loss weights them, they have little say between the tails.
        body = map_residuals(cases, z, self.unit).knots.clip(*tails.starts)
        in_tail = residuals.knots != residuals.knots.clip(*tails.starts)
        return np.where(in_tail, residuals.knots, body), residuals.reach, tails


@dataclass(frozen=True, eq=False)
class _Leaning(Smooth):
    """Each side of each row has its own width."""

    tails: TailScale | None = field(default=None, kw_only=True)

    @abstractmethod
    def shape(self, cases: Cases) -> _Shape: ...

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        return self.shape(cases)[:2]

    def values(self, cases: Cases, normal_scores: Floats) -> Floats:
        center, unit, below, above = (each[:, None] for each in self.shape(cases))
        z = ResidualMap(1.0, self.knots, self.reach).residuals(normal_scores)
        stretch = np.where(z < 0, below, above)
        if self.tails is None:
            return np.asarray(center + unit * z * stretch)
        return np.asarray(center + self.tails.errors(z, unit * stretch))

    def median(self, cases: Cases) -> Floats:
        return self.values(cases, np.zeros((1, 1)))[:, 0]

    def band(self, cases: Cases, base: Claim) -> Band:
        from scipy.special import ndtri

        lower, upper = self.values(cases, ndtri([base])).T
        return Band(lower, upper, self.shape(cases).unit)

    def residuals(self, cases: Cases) -> Floats:
        shape = self.shape(cases)
        error, unit = cases.outcome - shape.center, shape.unit_at(cases.outcome)
        return self.tails.residuals(error, unit) if self.tails else standardised(error, unit)


# Asked for a median, a band and quantiles of the same rows, the trees are scored once.
_LAST_SHAPE: WeakKeyDictionary[Cases, tuple[Method, _Shape]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class BoostedNumbers(BoostedMethod, _Leaning):
    """The centre moves by `offset`, and by `trend` and `center_trees` in units from `first`.

    The curves of `Smooth` then follow that centre, and `width_trees` add to the log of their unit.
    The median lies `middle` units above, and the other trees stretch the side below or above it.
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
    def cross_fit(cls, cases: Cases, rows: Folded, start: Any) -> CrossFitResult:
        (mean, spread), outcome, weights = _stated(cases), cases.outcome, rows.weights
        inputs = Inputs.of(cases, mean, spread)
        offset = float(quantiles(outcome - mean, weights, [0.5])[0])
        first = Curves.fit(mean, spread, outcome, weights)
        unit = _tempered(first, mean, spread)
        z = ((outcome - mean - offset) / unit).clip(-_WILD, _WILD)

        trend, moved, gains = Trend.fit(*inputs, z.clip(-2 * HUBER, 2 * HUBER), rows)
        if (evidence := rows.gain(_huber(z), _huber(z - moved))) <= WORTH_KEEPING:
            trend, moved, gains = Trend(np.empty(0)), 0 * moved, 0 * gains
        inputs, rest = inputs.beside(mean + unit * moved), z - moved
        located = boost(*inputs, rest, rows, lambda by: _huber(rest - by[:, 0]), _CENTER)
        moved = mean + offset + unit * (moved + located.unseen[:, 0])

        curves = Curves.fit(moved, spread, outcome, weights)
        center, unit = curves.locate(moved, spread)
        size = np.minimum(np.abs(outcome - center) / unit, _WILD) + LEAST_SIZE
        size /= np.average(size, weights=weights)
        inputs = inputs.beside(center, (center - mean) / unit)
        sized = boost(*inputs, size, rows, lambda by: size * np.exp(-by[:, 0]) + by[:, 0], _WIDTH)
        unit = _widened(unit, sized.unseen)

        z = (outcome - center) / unit
        middle = float(quantiles(z, weights, [0.5])[0])
        sides = [_side(inputs.beside(unit), sign * (z - middle), rows) for sign in (-1, 1)]
        shape = _Shape(center + middle * unit, unit, *(_stretch(each.unseen) for each in sides))

        features = cases.schema.features
        knots, reach, tails = shape.distribution(cases)
        step = cls(
            knots,
            reach,
            *curves,
            offset,
            first,
            trend,
            located.trees,
            sized.trees,
            middle,
            sides[0].trees,
            sides[1].trees,
            shares_by_feature(features, np.append(gains, 0) + located.gains),
            shares_by_feature(features, sized.gains),
            tails=tails,
        )
        kept = [evidence * bool(trend.terms.size), *(b.evidence for b in (located, sized, *sides))]
        corrections = ByRow(cases, np.c_[moved, _widened(np.ones(1), sized.unseen), *shape[2:]])
        unseen = partial(_Unseen.refitted, corrections, middle)
        return CrossFitResult(step, unseen, any(kept), math.hypot(*kept) > _CONVINCING)

    def shape(self, cases: Cases) -> _Shape:
        if (last := _LAST_SHAPE.get(cases)) and last[0] is self:
            return last[1]
        mean, spread = _stated(cases)
        inputs, unit = Inputs.of(cases, mean, spread), _tempered(self.first, mean, spread)
        moved = self.trend.at(inputs.values)
        inputs = inputs.beside(mean + unit * moved)
        moved += self.center_trees.sums(inputs.values)[:, 0]
        center, unit = self.curves.locate(mean + self.offset + unit * moved, spread)
        inputs = inputs.beside(center, (center - mean) / unit)
        unit = _widened(unit, self.width_trees.sums(inputs.values))
        values = inputs.beside(unit).values
        sides = (_stretch(trees.sums(values)) for trees in (self.below_trees, self.above_trees))
        shape = _Shape(center + self.middle * unit, unit, *sides)
        _LAST_SHAPE[cases] = self, shape
        return shape

    def meaning(self, cases: Cases, level: float) -> str:
        features = cases.schema.features
        told = (
            what_mattered(features, self.center_shares, "The centre now depends"),
            what_mattered(features, self.width_shares, "The width depends"),
            "Each row leans its own way." * bool(self.below_trees or self.above_trees),
        )
        return " ".join(filter(None, told)) or NOTHING_MATTERED

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self.first.check()
        if self.tails:
            self.tails.check()
        stated = input_count(schema.features) + 2
        self.trend.check(stated)
        self.center_trees.check(stated + 1)
        self.width_trees.check(stated + 3)
        self.below_trees.check(stated + 4)
        self.above_trees.check(stated + 4)
        shapes = {self.center_shares.shape, self.width_shares.shape}
        require(shapes == {(len(schema.features),)}, "a share for each feature")


@dataclass(frozen=True, eq=False)
class _Unseen(_Leaning):
    """Each row has the trees of the fold that left it out. The curves are fitted for each fold."""

    corrections: ByRow
    middle: float

    @classmethod
    def refitted(cls, corrections: ByRow, middle: float, cases: Cases) -> "_Unseen":
        moved, spread = corrections(cases)[:, 0], _stated(cases)[1]
        curves = Curves.fit(moved, spread, cases.outcome, cases.counts)
        step = cls(np.zeros(2), 1.0, *curves, corrections, middle)
        knots, reach, tails = step.shape(cases).distribution(cases)
        return replace(step, knots=knots, reach=reach, tails=tails)

    def shape(self, cases: Cases) -> _Shape:
        moved, wider, below, above = self.corrections(cases).T
        center, unit = self.curves.locate(moved, _stated(cases)[1])
        return _Shape(center + self.middle * unit * wider, unit * wider, below, above)

    def loss(self, train: Cases, test: Cases, level: float) -> Floats:
        if not test.schema.can(Ability.QUANTILES):
            return super().loss(train, test, level)
        scored = scored_level(train, level)  # as the methods for stated quantiles are scored
        return self.interval_loss(train, test, Claim.around(float(scored)), scored)


def _side(inputs: Inputs, beyond: Floats, rows: Folded) -> Boost:
    """Trees for the far quantile of these residuals, as a share of that of all rows."""
    usual = max(float(quantiles(beyond, rows.weights, [_TAIL])[0]), LEAST_SIZE)
    target = (beyond / usual - 1).clip(-_WILD, _WILD)
    # A leaf must hold a few rows of the tail.
    settings = _SIDE | {"min_data_in_leaf": int(np.clip(len(target) / 20, 20, 100))}
    return boost(
        *inputs, target, rows, lambda by: pinball(by, np.array([_TAIL]), target)[:, 0], settings
    )


def _stretch(sums: Floats) -> Floats:
    return np.asarray((1 + sums[:, 0]).clip(1 / _MOST_STRETCH, _MOST_STRETCH))


def _stated(cases: Cases) -> tuple[Floats, Floats]:
    forecast = cases.forecast
    states_spread = cases.schema.can(Ability.CLAIMS)
    return forecast.center, forecast.spread if states_spread else np.ones(len(forecast))


def _tempered(curves: Curves, mean: Floats, spread: Floats) -> Floats:
    """Halfway to one unit for all rows: a correction need not grow as the errors do."""
    usual = np.exp(curves.by_mean.mean() + curves.by_spread.mean())
    return np.asarray(np.sqrt(curves.locate(mean, spread)[1]) * np.sqrt(usual))


def _widened(unit: Floats, logs: Floats) -> Floats:
    return np.asarray(unit * np.exp(logs[:, 0].clip(-_LARGEST_LOG, _LARGEST_LOG)))


def _huber(z: Floats) -> Floats:
    within = np.minimum(np.abs(z), HUBER)
    return np.asarray(within * (np.abs(z) - within / 2))
