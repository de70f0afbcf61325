"""Which of a forecast's claims the checks single out, and how a claim is put in words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from howsure.common.text import few_digits, level_text, rates
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats
from howsure.stats.summary import ratio
from howsure.stats.verdict import TAIL


def leading(claims: Sequence[Claim], schema: Schema) -> list[Claim]:
    """Those that are followed across the range and over time, as far as there are any.

    They are the interval nearest the level, the quantile nearest the median, and the outermost
    stated tail on each side, where it lies beyond that interval.
    """
    central, lone = [c for c in claims if c.central], [c for c in claims if not c.central]
    aims = ((central, schema.level), (lone, 0.5))
    found = [min(among, key=lambda c: abs(c.stated - aim)) for among, aim in aims if among]
    edge = found[0].rare / 2 - 1e-9 if central else TAIL
    ends = (min(lone), max(lone)) if lone else ()
    tails = [c for c in ends if is_stated(c, schema) and c.rare <= min(edge, TAIL)]
    return list(dict.fromkeys([*found, *tails]))


def is_stated(claim: Claim, schema: Schema) -> bool:
    """Whether a column or --level states it outright. A distribution only implies the others."""
    if schema.can(Ability.QUANTILES):
        return True
    level = schema.roles.level
    return level is not None and abs(claim.stated - level) < 1e-9 and claim.central


def name_of(claim: Claim) -> str:
    if claim.central:
        return f"{level_text(claim.stated)} interval"
    return "median" if claim.stated == 0.5 else f"{level_text(claim.stated)} quantile"


def subject_of(claim: Claim) -> str:
    return f"outcomes {'inside' if claim.central else 'below'} the {name_of(claim)}"


def how_often(claim: Claim, observed: float, margin: float) -> str:
    """A clause with no capital and no full stop."""
    stated = as_told(claim, claim.stated)
    rate = rates(as_told(claim, observed), margin, stated)[0]
    if claim.central:
        return f"its {name_of(claim)} holds the outcome {rate}"
    passes = "falls below" if stated == claim.stated else "rises above"
    return f"the outcome {passes} its {name_of(claim)} {rate}, against {level_text(stated)} stated"


def as_told(claim: Claim, share: float) -> float:
    """An upper tail is told by its breaches, as a lower one is."""
    return round(1 - share, 12) if not claim.central and claim.stated > 0.95 - 1e-9 else share


class Axis(NamedTuple):
    """A forecast's centre or spread in words. `place` has {} for a range of it."""

    noun: str
    place: str
    scale: float = 1.0  # turns it into the table's own figures

    @classmethod
    def of(cls, axis: str, schema: Schema) -> "Axis":
        if schema.can(Ability.MEMBERS):
            noun = "mean" if axis == "center" else "standard deviation"
            return cls(
                f"{noun}, with the outcome", f"the {noun} of its members and the outcome is {{}}"
            )
        if axis == "center":
            return cls("prediction", "it predicts {}")
        if not schema.can(Ability.QUANTILES):
            return cls("standard deviation", "its standard deviation is {}")
        levels = schema.blank().levels
        widest = Claim(levels[0], levels[-1])
        return cls("width", f"its {name_of(widest)} is {{}} wide", widest.normal_width)

    def figures(self, below: Floats, above: Floats) -> list[str]:
        """Cuts that lie between these values, in few digits.

        There are enough to tell apart cuts that lie close together far from 0, and one or two more
        where that keeps a cut clear of tied values on its two sides.
        """
        below, above = below * self.scale, above * self.scale
        cuts, span = below / 2 + above / 2, above.max() - below.min()
        digits = 2 + np.log10(ratio(3 * np.abs(cuts), span).clip(1, 1e8)).astype(int)
        found = []
        for cut, low, high, fewest in zip(
            *(x.tolist() for x in (cuts, below, above, digits)), strict=True
        ):
            tried = range(fewest, fewest + 3 * (high - low > span / 100))
            clear = (n for n in tried if low < float(f"{cut:.{n}g}") < high)
            found.append(few_digits(cut, next(clear, fewest)))
        return found
