"""The names of claims, rates and axes, as they stand on a picture or in a sentence.

A claim is a stated quantile or central interval. A rate's subject is what it counts: outcomes that
meet a claim, or an event. An axis is the forecast's centre or its spread, along which the rows are
cut into ranges.
"""

from typing import NamedTuple

import numpy as np

from howsure.auditing.findings.faults import Axis
from howsure.common.text import few_digits, level_text
from howsure.data.schema import Schema
from howsure.forecasts.base import Ability, Claim
from howsure.maths.types import Floats
from howsure.stats.rates import Subject
from howsure.stats.sums import ratio


def claim_name(claim: Claim) -> str:
    if claim.central:
        return f"{level_text(claim.stated)} interval"
    return "median" if claim.stated == 0.5 else f"{level_text(claim.stated)} quantile"


def subject_name(subject: Subject) -> str:
    """What a rate counts. An event gives its own name, such as that of a class."""
    if isinstance(subject, Claim):
        return f"outcomes {'inside' if subject.central else 'below'} the {claim_name(subject)}"
    return str(subject)


class AxisLabel(NamedTuple):
    """A forecast's centre or spread in words. `clause` has {} for a range of it.

    `scale` turns its values into the table's own figures.
    """

    noun: str
    clause: str
    scale: float = 1.0

    @classmethod
    def of(cls, axis: Axis, schema: Schema) -> "AxisLabel":
        """The words for this axis in the table's terms: members, quantiles, or a mean and sd.

        The spread of quantiles is held as an sd, so `scale` turns it into their widest interval's
        width.
        """
        if schema.can(Ability.MEMBERS):
            noun = "mean" if axis == "center" else "standard deviation"
            clause = f"the {noun} of its members and the outcome is {{}}"
            return cls(f"{noun}, with the outcome", clause)
        if axis == "center":
            return cls("prediction", "it predicts {}")
        if not schema.can(Ability.QUANTILES):
            return cls("standard deviation", "its standard deviation is {}")
        levels = schema.blank().as_quantiles.levels
        widest = Claim(levels[0], levels[-1])
        return cls("width", f"its {claim_name(widest)} is {{}} wide", widest.normal_width)

    def cuts(self, below: Floats, above: Floats) -> list[str]:
        """Labels for the cuts between ranges: midway from each value `below` to that `above`.

        They have few digits, but enough to tell apart cuts that lie close together far from 0, and
        up to two more where that keeps a cut strictly between values that are well apart.
        """
        below, above = below * self.scale, above * self.scale
        cuts, span = below / 2 + above / 2, above.max() - below.min()
        fewest_digits = 2 + np.log10(ratio(3 * np.abs(cuts), span).clip(1, 1e8)).astype(int)
        figures = []
        for cut, low, high, fewest in zip(
            cuts.tolist(), below.tolist(), above.tolist(), fewest_digits.tolist(), strict=True
        ):
            tried = range(fewest, fewest + 3) if high - low > span / 100 else ()
            between = (digits for digits in tried if low < float(f"{cut:.{digits}g}") < high)
            figures.append(few_digits(cut, next(between, fewest)))
        return figures
