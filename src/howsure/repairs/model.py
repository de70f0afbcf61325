"""A whole repair, as plain data: all that is needed to apply it."""

from dataclasses import dataclass
from functools import cached_property

from howsure.data.schema import Schema
from howsure.forecasts.base import Claim
from howsure.maths.residual_map import Dependence
from howsure.repairs.joint import Joint
from howsure.repairs.outputs import OutputRepair, bases_of, repair_for
from howsure.repairs.sample import Limits
from howsure.text import Key

# Nearer to 0 or 1, the two ends of a stated interval have no distinct, finite normal scores.
LEAST_LEVEL = 1e-9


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
    """`limits` follows the schema's tracks."""

    schema: Schema
    limits: tuple[Limits, ...]
    parts: tuple[Part, ...]

    @property
    def family(self) -> type[OutputRepair]:
        return repair_for(self.schema.forecast_type)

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
