"""Which part of a repair serves each key, a model and a group, and that part's thresholds.

None of this depends on the rows, so a caller that asks about one row at a time can keep it.

A *repair* is a fitted correction of a forecast's stated uncertainty. A *part* is one forecaster's
repair for one group, or for all its rows. A *track* is one forecaster's columns for one output. A
*step* is a fitted method of repair. A *band* is an interval for each row, which a conformal
*threshold* widens in multiples of the row's scale of error, its *unit*. Its *base* is the pair of
quantile levels (a `Claim`) that it starts from; `start` picks that nearest to the level asked for.
*Joint* intervals hold all of a row's outputs at once. `Margins` are the thresholds below and above
a band, and two raised ones for rows that they take to the outcome's floor or ceiling.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from howsure.common.text import Key
from howsure.forecasts.base import Claim
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Margins, Side
from howsure.repairs.methods.numbers.base import NumberMethod
from howsure.repairs.methods.numbers.location_scale import LocationScaleMethod
from howsure.repairs.model import OutputRepair, Part, RepairModel

_MOST_KEPT = 64  # requests whose thresholds are remembered

# A number for each key, NaN for an unknown model; or just one, where all keys have the same.
ByKey = Floats | float


class KeyThresholds(NamedTuple):
    """For one level and side. A base is the stated interval that a part's band starts from."""

    bases: dict[Part, Claim]
    common_base: Claim | None
    margins: Margins  # each is `ByKey`


class TrackRepairs:
    """One track's repair for each key.

    `only` is the repair that serves every key, if one does. `common_band` is a repair whose band
    serves every key: thousands of groups then differ only in a few numbers. Where that band is a
    centre and a unit, each key's median is centre + its `median_residuals` × unit.
    """

    def __init__(self, fitted: RepairModel, track: int, parts: Sequence[Part | None]) -> None:
        """Find what all the keys' repairs share. `parts` has None for a key of an unknown model."""
        self._spec, self._parts = fitted.schema.spec, parts
        self._output = fitted.schema.output_of[track]
        self._thresholds: dict[tuple[tuple[int, int], Side, bool], KeyThresholds] = {}
        self.only: OutputRepair | None = None
        self.common_band: OutputRepair | None = None
        self.median_residuals: ByKey | None = None
        if not all(parts):
            return
        first, *others = dict.fromkeys(self.of(part) for part in parts if part)
        if not others:
            self.only = self.common_band = first
        if _give_one_band([first, *others]):
            self.common_band = first
            if isinstance(first.step, LocationScaleMethod):
                self.median_residuals = self._by_key(self._median_residual)

    def of(self, part: Part) -> OutputRepair:
        return part.outputs[self._output]

    def thresholds(self, level: Fraction, side: Side, joint: bool) -> KeyThresholds:
        """Each key's thresholds for this level and side, cached since calls repeat them."""
        request = level.as_integer_ratio(), side, joint  # a Fraction is slow to hash
        if (thresholds := self._thresholds.get(request)) is None:
            if len(self._thresholds) >= _MOST_KEPT:
                self._thresholds.clear()
            thresholds = self._thresholds[request] = self._look_up(level, side, joint)
        return thresholds

    def typical_scores(self, level: Fraction, side: Side) -> ByKey:
        """For each key, the spread of its conformity scores, which scales adaptive updates."""
        return self._by_key(lambda part: self.of(part).start(self._spec, level, side)[1].typical)

    def _median_residual(self, part: Part) -> float:
        return cast(LocationScaleMethod, self.of(part).step).median_residual

    def _look_up(self, level: Fraction, side: Side, joint: bool) -> KeyThresholds:
        """Each part's base and thresholds, laid out by key so that rows can index them.

        Joint intervals take the thresholds that all outputs share, in place of this output's.
        """
        bases, margins = {}, {}
        for part in dict.fromkeys(filter(None, self._parts)):
            repair = self.of(part)
            bases[part], thresholds = repair.start(self._spec, level, side)
            if joint and part.joint:
                joint_base, joint_thresholds = part.joint_start(self._spec, level, side)
                bases[part] = repair.base_like(self._spec, joint_base)
                below, above = joint_thresholds.at(self._output, level, side)
                margins[part] = Margins(below, above, *thresholds.to_limits(level))
            else:
                margins[part] = thresholds.margins(level, side, repair.number_step.per_side)
        distinct_bases = set(bases.values())
        common_base = distinct_bases.pop() if len(distinct_bases) == 1 else None
        unknown = Margins(np.nan, np.nan, np.nan, np.nan)
        by_key = [margins[part] if part else unknown for part in self._parts]
        return KeyThresholds(bases, common_base, Margins(*map(_compact, zip(*by_key, strict=True))))

    def _by_key(self, number: Callable[[Part], float]) -> ByKey:
        return _compact([number(part) if part else np.nan for part in self._parts])


def _give_one_band(repairs: Sequence[OutputRepair]) -> bool:
    """Whether all use one method, whose band is the same for every fit of it."""
    method, *other_methods = {type(repair.step) for repair in repairs}
    return not other_methods and issubclass(method, NumberMethod) and method.one_band


def _compact(numbers: Sequence[float]) -> ByKey:
    return float(numbers[0]) if len(set(numbers)) == 1 else np.array(numbers, np.float64)


class Assignment(dict[int, TrackRepairs]):
    """By track, each worked out on first use. Without models and groups, the one key is ()."""

    def __init__(self, fitted: RepairModel, keys: Sequence[Key]) -> None:
        self._fitted = fitted
        self._parts_by_key = [fitted.parts_for(key) for key in keys] or [[]]

    def __missing__(self, track: int) -> TrackRepairs:
        """For each key, pick the part of this track's forecaster; None for an unknown model."""
        side_by_side = self._fitted.schema.tracks[track].model
        parts = [
            next((part for part in candidates if side_by_side in (None, part.model)), None)
            for candidates in self._parts_by_key
        ]
        self[track] = TrackRepairs(self._fitted, track, parts)
        return self[track]
