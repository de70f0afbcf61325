"""A fitted repair, as plain data: all that is needed to apply it.

A *repair* is a fitted correction of a forecast's stated uncertainty, and a *step* is a fitted
method of it. A *forecaster* (or model) predicts one or several *outputs*; a *track* is one output
of one forecaster. A *threshold* is the conformal quantile of the calibration rows' scores, which
sizes a set or an interval. A conformal interval widens a *base*: an interval that the step gives,
named by a `Claim` of its two quantile levels. Each base has its own thresholds, and a request is
answered from the base nearest to its level. A *schema* describes a table's forecasts, its `roles`
say which column holds what, and its `Spec` has the quantile levels or class labels. `Cases` holds
rows of forecasts and their outcomes; a *case* is one event, which several rows may forecast.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import cast

from howsure.common.text import EMPTY, Key
from howsure.data.cases import Cases
from howsure.data.schema import Limits, Schema
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.maths.novelty.reach import Reach
from howsure.maths.residuals.copula import Dependence
from howsure.maths.types import Floats
from howsure.repairs.conformal.bands import Band, ConformalThresholds, Side
from howsure.repairs.conformal.joint import JointThresholds
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.base import Method, ProbabilityMethod
from howsure.repairs.methods.numbers.base import NumberMethod, nearest_base
from howsure.repairs.novelty import NoveltyTest
from howsure.tables.parsing.timedeltas import respelled_timedelta

# Nearer to 0 or 1, the two ends of a stated interval have no distinct, finite normal scores.
LEAST_LEVEL = 1e-9

_PartKey = tuple[str | None, Key | None]  # the model, and the group


@dataclass(frozen=True, eq=False)
class OutputRepair:
    """The repair of one output.

    Probabilities and quantiles come from `step`, which was fitted on every row. Sets and intervals
    come from `conformal_step`. Where the conformity scores depend on the fit, that is a second fit,
    without the calibration rows; otherwise it is `step`. Classes have the thresholds of `sets`, and
    numbers those of `bands`, one for each base. A stated expected shortfall is repaired to lie
    `shortfall_factor` times as far beyond the repaired quantile as it lay beyond the stated one.
    """

    step: Method
    conformal_step: Method
    sets: SetThresholds | None = None
    bands: tuple[ConformalThresholds, ...] = ()
    shortfall_factor: float | None = None

    @property
    def number_step(self) -> NumberMethod:
        """`step`, where the forecast is of a number."""
        return cast(NumberMethod, self.step)

    @property
    def probability_step(self) -> ProbabilityMethod:
        """`step`, where the forecast is of an event or of classes."""
        return cast(ProbabilityMethod, self.step)

    @property
    def calibration_size(self) -> float:
        """The effective number of cases from which its thresholds come."""
        return self.sets.smallest.n if self.sets else self.bands[0].both.n

    @property
    def saved_format(self) -> int:
        """The first saved format that has all that it uses."""
        if any(thresholds.raised for thresholds in self.bands):
            return 3
        return max(self.step.saved_format, self.conformal_step.saved_format)

    def band(self, cases: Cases, base: Claim) -> Band:
        """The intervals to which that base's thresholds apply."""
        return cast(NumberMethod, self.conformal_step).band(cases, base)

    def set_probabilities(self, cases: Cases) -> Floats:
        """The class probabilities to which the thresholds of `sets` apply."""
        return cast(ProbabilityMethod, self.conformal_step).probabilities(cases)

    def start(self, spec: Spec, level: Fraction, side: Side) -> tuple[Claim, ConformalThresholds]:
        """The base that an interval at this level starts from, and that base's thresholds."""
        index, base = _nearest_base((type(self.number_step),), spec, level, side)
        return base, self.bands[index]

    def base_like(self, spec: Spec, wanted: Claim) -> Claim:
        """Of its method's bases, the nearest to one of another method."""
        bases = _bases((type(self.number_step),), spec)
        return wanted if wanted in bases else bases[nearest_base(bases, wanted.stated, "both")]


@dataclass(frozen=True, eq=False)
class Part:
    """One forecaster's repair for one group, or with `group` None for all its rows pooled.

    `outputs` follows the forecaster's tracks. With several numeric outputs, `joint` has the
    thresholds that cover all of them at once, for each of the `joint_bases`, and `dependence` is
    the empirical copula of their errors.
    """

    model: str | None
    group: Key | None
    outputs: tuple[OutputRepair, ...]
    joint: tuple[JointThresholds, ...] = ()
    dependence: Dependence | None = None

    def joint_bases(self, spec: Spec) -> tuple[Claim, ...]:
        return _bases(self._methods, spec)

    def joint_start(self, spec: Spec, level: Fraction, side: Side) -> tuple[Claim, JointThresholds]:
        """The base that joint intervals at this level start from, and that base's thresholds."""
        index, base = _nearest_base(self._methods, spec, level, side)
        return base, self.joint[index]

    @cached_property
    def _methods(self) -> tuple[type[NumberMethod], ...]:
        return tuple(dict.fromkeys(type(repair.number_step) for repair in self.outputs))


@dataclass(frozen=True, eq=False)
class RepairModel:
    """Every part of a repair, and the columns that it reads.

    With features, `familiar` tests whether a new row is like the fitted ones. With `lone_quantile`,
    the forecast states one quantile, and the repair gives that one-sided bound and nothing else.
    With a `reach` for each of the `models`, a row whose features lie beyond their fitted range gets
    a wider interval.
    """

    schema: Schema
    parts: tuple[Part, ...]
    familiar: NoveltyTest | None = None
    lone_quantile: LoneQuantile | None = None
    reach: tuple[Reach, ...] = ()

    @cached_property
    def limits(self) -> tuple[Limits, ...]:
        """Each track's floor and ceiling."""
        return tuple(track.limits for track in self.schema.tracks)

    @property
    def hashes_labels(self) -> bool:
        """Whether some feature is a category, whose labels are kept only as hashes."""
        return any(feature.sort == "label" for feature in self.schema.features)

    @cached_property
    def by_key(self) -> dict[_PartKey, Part]:
        return {(part.model, part.group): part for part in self.parts}

    @cached_property
    def models(self) -> list[str | None]:
        return [part.model for part in self.pooled]

    @cached_property
    def pooled(self) -> list[Part]:
        return [part for part in self.parts if part.group is None]

    def parts_for(self, key: Key) -> list[Part]:
        """The repair that each forecaster's rows get: their group's, or else that of all rows.

        `key` has the rows' labels in the columns that define groups. Where the model is a column,
        the key starts with it, and an unknown model has no part.
        """
        models, group = self.models, key
        if self.schema.roles.model:
            models, group = [key[0] or EMPTY], key[1:]
        by_key = self._by_any_spelling
        parts = [by_key.get((model, group)) or by_key.get((model, None)) for model in models]
        return [part for part in parts if part is not None]

    @cached_property
    def _by_any_spelling(self) -> dict[_PartKey, Part]:
        """The parts by model and group, and again with labels that are durations respelled.

        An older file may spell such a label otherwise than a table that is read today.
        """
        respelled: dict[_PartKey, Part] = {}
        for part in self.parts:
            if part.group:
                group = tuple(label and respelled_timedelta(label) for label in part.group)
                respelled[part.model, group] = part
        return respelled | self.by_key


def has_thresholds(schema: Schema) -> bool:
    """Whether a repair gives conformal sets or intervals. An event's repair does not."""
    return not schema.can(Ability.EVENT)


# Thousands of groups share a few methods, so these two are cached.
@lru_cache(256)
def _bases(methods: tuple[type[NumberMethod], ...], spec: Spec) -> tuple[Claim, ...]:
    """The bases of whichever method has the most."""
    return max((method.bases(spec) for method in methods), key=len)


@lru_cache(256)
def _nearest_base(
    methods: tuple[type[NumberMethod], ...], spec: Spec, level: Fraction, side: Side
) -> tuple[int, Claim]:
    """The position and the base whose nominal coverage is nearest to the level, on this side."""
    bases = _bases(methods, spec)
    index = nearest_base(bases, level, side)
    return index, bases[index]
