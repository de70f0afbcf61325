"""A whole repair, as plain data: all that is needed to apply it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from howsure.data.schema import Limits, Schema
from howsure.forecasts.base import Ability, Claim, Spec
from howsure.maths.residual_map import Dependence
from howsure.repairs.conformal import ConformalThresholds, Joint, SetThresholds
from howsure.repairs.familiar import Familiar
from howsure.text import EMPTY, Key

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

    def band_from(self, base: int) -> ConformalThresholds:
        """A method with one band has the same thresholds whatever the base."""
        return self.bands[min(base, len(self.bands) - 1)]


@dataclass(frozen=True, eq=False)
class Part:
    """One forecaster's repair for one group, or with `group` None for all its rows pooled.

    `outputs` follows the forecaster's tracks. Several numbers also have a `joint` for each base of
    their bands, and the `dependence` of their errors.
    """

    model: str | None
    group: Key | None
    outputs: tuple[OutputRepair, ...]
    joint: tuple[Joint, ...] = ()
    dependence: Dependence | None = None

    def joint_from(self, base: int) -> Joint:
        """Where every output has one band, so has the whole."""
        return self.joint[min(base, len(self.joint) - 1)]


@dataclass(frozen=True, eq=False)
class RepairModel:
    schema: Schema
    parts: tuple[Part, ...]
    familiar: Familiar | None = None

    @property
    def limits(self) -> tuple[Limits, ...]:
        return tuple(track.limits for track in self.schema.tracks)

    @cached_property
    def by_key(self) -> dict[tuple[str | None, Key | None], Part]:
        return {(part.model, part.group): part for part in self.parts}

    @cached_property
    def models(self) -> list[str | None]:
        return [part.model for part in self.pooled]

    @cached_property
    def bases(self) -> tuple[Claim, ...]:
        return bases_of((each for part in self.parts for each in part.outputs), self.schema.spec)

    @property
    def pooled(self) -> list[Part]:
        return [part for part in self.parts if part.group is None]

    def parts_for(self, key: Key) -> list[Part]:
        """Each forecaster's part for rows with this model and group; none for an unknown model."""
        models, group = self.models, key
        if self.schema.roles.model:
            models, group = [key[0] or EMPTY], key[1:]
        known = self.by_key
        return [p for m in models if (p := known.get((m, group)) or known.get((m, None)))]


def has_thresholds(schema: Schema) -> bool:
    """Whether a repair gives conformal sets or intervals."""
    return not schema.can(Ability.EVENT)


def bases_of(repairs: Iterable[OutputRepair], spec: Spec) -> tuple[Claim, ...]:
    """The stated intervals that bands start from. Methods that have several have the same ones."""
    methods = {type(repair.step) for repair in repairs if repair.bands}
    return max((method.bases(spec) for method in methods), key=len, default=())
