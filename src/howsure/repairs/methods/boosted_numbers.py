"""A centre and a width for each row, from its features."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from howsure.data.cases import Cases
from howsure.data.schema import Schema
from howsure.errors import require
from howsure.forecasts.base import Ability, Claim
from howsure.maths.boosting import Folded, boost
from howsure.maths.smooth_errors import HUBER, LEAST_SIZE, Curves, quantiles
from howsure.maths.trees import MOST_LEAVES, Trees
from howsure.maths.trend import Trend
from howsure.maths.types import Floats
from howsure.repairs.methods.base import Method
from howsure.repairs.methods.boosted import (
    NOTHING_MATTERED,
    BoostedMethod,
    ByRow,
    Inputs,
    Learnt,
    input_count,
    shares_by_feature,
    what_mattered,
)
from howsure.repairs.methods.numbers import fit_residual_map, scored_level
from howsure.repairs.methods.smooth import Smooth

_WILD = 50.0  # units: no one error counts for more
_LARGEST_LOG = 20
_CENTER = {"objective": "huber", "alpha": HUBER, "num_leaves": MOST_LEAVES}
_WIDTH = {"objective": "gamma", "num_leaves": 4, "extra_trees": True}


# Asked for a median, a band and quantiles of the same rows, the trees are scored once.
_LAST_LOCATED: WeakKeyDictionary[Cases, tuple[Method, Floats, Floats]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class BoostedNumbers(BoostedMethod, Smooth):
    """The centre moves by `offset`, and by `trend` and `center_trees` in units from `first`.

    The curves of `Smooth` then follow that centre, and `width_trees` add to the log of their unit.
    """

    offset: float
    first: Curves
    trend: Trend
    center_trees: Trees
    width_trees: Trees
    center_shares: Floats
    width_shares: Floats

    needs = Ability.NUMBER

    @classmethod
    def cross_fit(cls, cases: Cases, rows: Folded, start: Any) -> Learnt:
        (mean, spread), outcome, weights = _stated(cases), cases.outcome, rows.weights
        inputs = Inputs.of(cases, mean, spread)
        offset = float(quantiles(outcome - mean, weights, [0.5])[0])
        first = Curves.fit(mean, spread, outcome, weights)
        unit = _tempered(first, mean, spread)
        z = ((outcome - mean - offset) / unit).clip(-_WILD, _WILD)

        trend, moved, gains = Trend.fit(*inputs, z.clip(-2 * HUBER, 2 * HUBER), rows)
        if not rows.gained(_huber(z), _huber(z - moved)):
            trend, moved, gains = Trend(np.empty(0)), 0 * moved, 0 * gains
        inputs, rest = inputs.beside(mean + unit * moved), z - moved
        located = boost(*inputs, rest, rows, lambda by: _huber(rest - by[:, 0]), _CENTER)
        moved += located.unseen[:, 0]

        curves = Curves.fit(mean + offset + unit * moved, spread, outcome, weights)
        center, unit = curves.locate(mean + offset + unit * moved, spread)
        size = np.minimum(np.abs(outcome - center) / unit, _WILD) + LEAST_SIZE
        size /= np.average(size, weights=weights)
        inputs = inputs.beside(center, (center - mean) / unit)
        sized = boost(*inputs, size, rows, lambda by: size * np.exp(-by[:, 0]) + by[:, 0], _WIDTH)
        unit = _widened(unit, sized.unseen)

        residuals, features = fit_residual_map(cases, center, unit), cases.schema.features
        shape = (residuals.knots, residuals.reach, *curves)
        step = cls(
            *shape,
            offset,
            first,
            trend,
            located.trees,
            sized.trees,
            shares_by_feature(features, np.append(gains, 0) + located.gains),
            shares_by_feature(features, sized.gains),
        )
        return Learnt(step, _UnseenNumbers(*shape, ByRow(cases, np.c_[center, unit])))

    @property
    def corrects(self) -> bool:
        return bool(self.trend.terms.size or self.center_trees or self.width_trees)

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        if (last := _LAST_LOCATED.get(cases)) is None or last[0] is not self:
            mean, spread = _stated(cases)
            inputs, unit = Inputs.of(cases, mean, spread), _tempered(self.first, mean, spread)
            moved = self.trend.at(inputs.values)
            inputs = inputs.beside(mean + unit * moved)
            moved += self.center_trees.sums(inputs.values)[:, 0]
            center, unit = self.curves.locate(mean + self.offset + unit * moved, spread)
            inputs = inputs.beside(center, (center - mean) / unit)
            last = self, center, _widened(unit, self.width_trees.sums(inputs.values))
            _LAST_LOCATED[cases] = last
        return last[1], last[2]

    def meaning(self, cases: Cases, level: float) -> str:
        features = cases.schema.features
        told = (
            what_mattered(features, self.center_shares, "The centre now depends"),
            what_mattered(features, self.width_shares, "The width depends"),
        )
        return " ".join(filter(None, told)) or NOTHING_MATTERED

    def check(self, schema: Schema) -> None:
        super().check(schema)
        self.first.check()
        stated = input_count(schema.features) + 2
        self.trend.check(stated)
        self.center_trees.check(stated + 1)
        self.width_trees.check(stated + 3)
        shapes = {self.center_shares.shape, self.width_shares.shape}
        require(shapes == {(len(schema.features),)}, "a share for each feature")


@dataclass(frozen=True, eq=False)
class _UnseenNumbers(Smooth):
    located: ByRow

    def locate(self, cases: Cases) -> tuple[Floats, Floats]:
        center, unit = self.located(cases).T
        return center, unit

    def loss(self, train: Cases, test: Cases, level: float) -> Floats:
        if not test.schema.can(Ability.QUANTILES):
            return super().loss(train, test, level)
        scored = scored_level(train, level)  # as the methods for stated quantiles are scored
        return self.interval_loss(train, test, Claim.around(float(scored)), scored)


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
