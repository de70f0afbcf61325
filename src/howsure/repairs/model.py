"""A whole repair, as plain data: all that is needed to apply it."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

from howsure.common.text import EMPTY, Key
from howsure.data.schema import Limits, Schema
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.maths.residual_map import Dependence
from howsure.repairs.conformal.bands import ConformalThresholds, Side
from howsure.repairs.conformal.joint import JointThresholds
from howsure.repairs.conformal.lone_quantile import LoneQuantile
from howsure.repairs.conformal.sets import SetThresholds
from howsure.repairs.methods.numbers.base import NumberMethod, nearest_base
from howsure.repairs.novelty import NoveltyTest
from howsure.tables.parsing.timedeltas import respelled_timedelta

# Nearer to 0 or 1, the two ends of a stated interval have no distinct, finite normal scores.
LEAST_LEVEL = 1e-9


@dataclass(frozen=True, eq=False)
class OutputRepair:
    """The repair of one output.

    Probabilities and distributions come from `step`, a method fitted on every row. Where that
    learns, sets and intervals come from `conformal_step`, a second fit that never saw the rows
    that give their thresholds. Classes have `sets`, and numbers have `bands`, one for each of the
    method's bases.
    """

    step: Any
    conformal_step: Any
    sets: SetThresholds | None = None
    bands: tuple[ConformalThresholds, ...] = ()

    @property
    def cases(self) -> float:
        """How many cases its thresholds rest on."""
        return self.sets.smallest.n if self.sets else self.bands[0].both.n

    @property
    def method(self) -> Any:
        return type(self.step)

    @property
    def saved_format(self) -> int:
        """The first saved format that has all that it uses."""
        raised = any(thresholds.raised for thresholds in self.bands)
        return 3 if raised else int(max(self.step.saved_format, self.conformal_step.saved_format))

    def start(self, spec: Spec, level: Fraction, side: Side) -> tuple[Claim, ConformalThresholds]:
        """The base that an interval at this level starts from, and that base's thresholds."""
        index, base = _nearest((self.method,), spec, level, side)
        return base, self.bands[index]

    def base_like(self, spec: Spec, wanted: Claim) -> Claim:
        """Of its method's bases, the one that stands in for another method's."""
        bases = _bases((self.method,), spec)
        return wanted if wanted in bases else bases[nearest_base(bases, wanted.stated, "both")]


@dataclass(frozen=True, eq=False)
class Part:
    """One forecaster's repair for one group, or with `group` None for all its rows pooled.

    `outputs` follows the forecaster's tracks. Several numbers also have a `joint` for each of the
    `joint_bases`, and the `dependence` of their errors.
    """

    model: str | None
    group: Key | None
    outputs: tuple[OutputRepair, ...]
    joint: tuple[JointThresholds, ...] = ()
    dependence: Dependence | None = None

    def joint_bases(self, spec: Spec) -> tuple[Claim, ...]:
        return _bases(self._methods, spec)

    def joint_start(self, spec: Spec, level: Fraction, side: Side) -> tuple[Claim, JointThresholds]:
        """The base that a joint band at this level starts from, and that base's thresholds."""
        index, base = _nearest(self._methods, spec, level, side)
        return base, self.joint[index]

    @cached_property
    def _methods(self) -> tuple[type[NumberMethod], ...]:
        return tuple(dict.fromkeys(repair.method for repair in self.outputs))


@dataclass(frozen=True, eq=False)
class RepairModel:
    """With `lone_quantile`, it gives that bound and nothing else."""

    schema: Schema
    parts: tuple[Part, ...]
    familiar: NoveltyTest | None = None
    lone_quantile: LoneQuantile | None = None

    @property
    def limits(self) -> tuple[Limits, ...]:
        return tuple(track.limits for track in self.schema.tracks)

    @cached_property
    def by_key(self) -> dict[tuple[str | None, Key | None], Part]:
        return {(part.model, part.group): part for part in self.parts}

    @cached_property
    def _by_any_spelling(self) -> dict[tuple[str | None, Key | None], Part]:
        respelled: dict[tuple[str | None, Key | None], Part] = {
            (part.model, tuple(label and respelled_timedelta(label) for label in part.group)): part
            for part in self.parts
            if part.group
        }
        return respelled | self.by_key

    @cached_property
    def models(self) -> list[str | None]:
        return [part.model for part in self.pooled]

    @property
    def pooled(self) -> list[Part]:
        return [part for part in self.parts if part.group is None]

    def parts_for(self, key: Key) -> list[Part]:
        """Each forecaster's part for rows with this model and group; none for an unknown model."""
        models, group = self.models, key
        if self.schema.roles.model:
            models, group = [key[0] or EMPTY], key[1:]
        known = self._by_any_spelling
        return [p for m in models if (p := known.get((m, group)) or known.get((m, None)))]


def has_thresholds(schema: Schema) -> bool:
    """Whether a repair gives conformal sets or intervals."""
    return not schema.can(Ability.EVENT)


# Thousands of groups share a few methods, so these two are cached.
@lru_cache(256)
def _bases(methods: tuple[type[NumberMethod], ...], spec: Spec) -> tuple[Claim, ...]:
    """Those of the method that has the most."""
    return max((method.bases(spec) for method in methods), key=len)


@lru_cache(256)
def _nearest(
    methods: tuple[type[NumberMethod], ...], spec: Spec, level: Fraction, side: Side
) -> tuple[int, Claim]:
    bases = _bases(methods, spec)
    index = nearest_base(bases, level, side)
    return index, bases[index]
