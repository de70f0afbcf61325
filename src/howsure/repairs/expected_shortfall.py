"""Repair a stated expected shortfall, once its quantile is repaired.

The *expected shortfall* is the mean outcome beyond a quantile, and its *depth* is how far beyond
the quantile it lies. A *breach* is an outcome beyond the quantile. The repair is

    shortfall = repaired quantile + factor × stated depth.

So each row keeps the scale that its forecaster gave it, and the shortfall stays beyond the
quantile.

A *part* is one forecaster's fitted correction for one group, or for all its rows *pooled*. `Cases`
holds rows of forecasts and their outcomes. A `Training` is one forecaster's usable rows, and
`outputs[0]` is their `Cases`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from howsure.common.text import counted, level_text, quoted
from howsure.data.cases import Cases
from howsure.errors import InputError
from howsure.maths.types import Floats
from howsure.repairs.applying.repaired import Repaired
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.model import Part, RepairModel
from howsure.repairs.split import Training

# The mean depth of n breaches has a relative standard error of 1/√n or more: a third, at this n.
_FEW_BREACHES = 10


class BreachDepths(NamedTuple):
    """For each: how far the outcome lay beyond the repaired quantile, in stated depths."""

    relative_depths: Floats
    weights: Floats

    @classmethod
    def of(cls, parts: Sequence[Part], cases: Cases) -> Self:
        """The breaches of the quantile as these parts repair it, in rows that state a shortfall.

        A stated depth is negative in a lower tail, so in either tail a breach has a positive ratio.
        """
        schema = cases.schema
        fitted = RepairModel(schema, tuple(parts), lone_quantile=LoneQuantile.of(schema.spec))
        level = schema.spec.levels[schema.shortfall_position]
        quantile = Repaired(fitted, cases).quantiles(0, np.array([level]))[:, 0]
        relative_depths = (cases.outcome - quantile) / cases.shortfall_depths
        breached = relative_depths > 0
        return cls(relative_depths[breached], cases.normalised_weights[breached])

    def factor(self, prior: float) -> float:
        """Their mean, with one more breach at `prior`, so that it is positive even with none."""
        return float((self.weights @ self.relative_depths + prior) / (self.weights.sum() + 1))


def with_shortfall_factors(parts: Sequence[Part], training: Training) -> tuple[Part, ...]:
    """One forecaster's parts, the pooled one first, each with a factor if a shortfall is stated.

    A factor is the mean of the breaches' depths over their stated depths. One added breach shrinks
    the pooled factor toward 1, which keeps the stated depth, and a group's toward the pooled one.
    """
    cases = training.outputs[0]
    if not cases.schema.roles.shortfall:
        return tuple(parts)
    pooled, *groups = parts
    factors = [BreachDepths.of([pooled], cases).factor(prior=1.0)]
    rows_of = cases.groups("by").rows()
    for part in groups:
        assert part.group is not None
        breaches = BreachDepths.of([pooled, part], cases[rows_of[part.group]])
        factors.append(breaches.factor(prior=factors[0]))
    return tuple(
        replace(part, outputs=(replace(part.outputs[0], shortfall_factor=factor),))
        for part, factor in zip(parts, factors, strict=True)
    )


def require_shortfalls(training: Training) -> None:
    """Refuse a forecaster none of whose usable rows states a shortfall."""
    cases = training.outputs[0]
    if np.isnan(cases.shortfall_depths).all():
        whose = f" of {training.model!r}" if training.model else ""
        raise InputError(
            f"No usable row{whose} has a value in {quoted(cases.schema.roles.names('shortfall'))}. "
            "Fill that column, or leave --shortfall out."
        )


def few_breaches_notice(fitted: RepairModel, training: Training) -> str:
    """A warning that the pooled factor rests on too few breaches; empty if there are enough."""
    pooled = fitted.by_key[training.model, None]
    count = round(BreachDepths.of([pooled], training.outputs[0]).weights.sum())
    if count >= _FEW_BREACHES:
        return ""
    whose = f" of {training.model!r}" if training.model else ""
    level = level_text(fitted.schema.spec.levels[fitted.schema.shortfall_position])
    return (
        f"The repaired shortfall{whose} rests on {counted(count, 'outcome')} beyond the {level} "
        "quantile, so it may be well short of the true one. Fit on more rows."
    )


def shortfall_meaning(factor: float) -> str:
    return f"The shortfall lies {factor:.2f} times as far beyond its quantile as was stated."
