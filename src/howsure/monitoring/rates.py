"""The rates that the monitor watches, each with the rate that the forecast states for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from howsure.data.cases import Cases
from howsure.forecasts.base import (
    Ability,
    Claim,
    ProbabilityForecast,
    Share,
)
from howsure.maths.types import Floats
from howsure.stats.terms import Term, all_inside
from howsure.text import level_text, percent

HIGHER, LOWER = "outcomes higher", "outcomes lower"
SURE = 0.95  # from this stated level on, misses count as rare


@dataclass(frozen=True)
class Rate:
    """`phrase` begins a sentence that ends "... 80% of the time".

    `when_low` and `when_high` name an alarm's direction; None where that side is no fault.
    `scaled` rates take their tolerance from a base rate: that of the rate with that name.
    `unstated` ones have no stated rate: the reference says what share of the misses is theirs.
    """

    name: str
    phrase: str
    when_low: str | None
    when_high: str | None
    scaled: str | None = None
    unstated: bool = False
    ties_count: bool = False


Measured = tuple[Rate, Term]


def measure(cases: Cases, pivots: Sequence[float]) -> Iterator[Measured]:
    """The rates of one track, or of a joint band's. The leading one comes first.

    `pivots` has each event's usual probability.
    """
    schema = cases.schema
    if schema.can(Ability.PROBABILITIES):
        yield from _probability_rates(cases.forecast, cases.outcome, pivots)
    elif len(cases.forecasts) == 1:
        yield from _number_rates(cases.forecast, cases.outcome, schema.level)
    elif share := all_inside(cases.forecasts, cases.outcomes, schema.level):
        # A level for all outputs at once promises nothing else.
        phrase = f"The {level_text(schema.level)} band held every output"
        yield _coverage(phrase), Term.of_share(share)


def _probability_rates(
    forecast: ProbabilityForecast, outcome: Floats, pivots: Sequence[float]
) -> Iterator[Measured]:
    for event, pivot in zip(forecast.events(outcome), pivots, strict=False):
        name = event.subject.removeprefix("the ").removeprefix("its ")
        term = Term.of_chance(event.happened, event.prob)
        if event.chosen:
            phrase = f"Its {name} was right"
            yield Rate(name, phrase, "overconfident", "underconfident", scaled=name), term
            continue
        phrase = f"{event.subject[0].upper()}{event.subject[1:]} happened"
        yield Rate(name, phrase, LOWER, HIGHER, scaled=name), term
        # Errors on the two sides cancel in the plain rate when forecasts are too bold or too
        # timid. The usual probability divides the sides, since a rare event never passes 50%.
        phrase = (
            f"Taking a forecast over {percent(pivot)} as a call for {event.subject} and any other "
            "as a call against, its calls were right"
        )
        called = event.prob > pivot
        right, stated = (np.where(called, x, 1 - x) for x in (event.happened, event.prob))
        rate = Rate(f"{name} calls", phrase, "overconfident", "underconfident", scaled=name)
        yield rate, replace(term, value=right, expected=stated)


def _number_rates(forecast: Any, outcome: Floats, level: float) -> Iterator[Measured]:
    shares = {share.claim: share for share in forecast.shares(outcome)}
    band = Claim.around(level)
    if central := [claim for claim in shares if claim.central]:
        band = min(central, key=lambda claim: abs(claim.stated - level))
        phrase = f"The {level_text(band.stated)} interval held the outcome"
        yield _coverage(phrase), Term.of_share(shares[band])
    if lone := [claim for claim in shares if not claim.central]:
        stated = forecast.levels if Ability.QUANTILES in forecast.abilities else ()
        yield from _quantile_rates([shares[claim] for claim in lone], band, stated)
    elif (bounds := forecast.interval(level)) is not None:
        for side, direction, missed in (
            ("above", HIGHER, outcome > bounds[1]),
            ("below", LOWER, outcome < bounds[0]),
        ):
            phrase = f"The outcome fell {side} the interval"
            rate = Rate(side, phrase, None, direction, unstated=True)
            yield rate, Term.of_chance(missed.astype(np.float64), band.low)


def _quantile_rates(
    shares: list[Share], band: Claim, stated: Sequence[float]
) -> Iterator[Measured]:
    """The quantiles nearest to the band's two ends and to the median, each once.

    Then the outermost `stated` levels, where they are in the tails and not among those.
    """
    wanted = {"above": band.high, "below": band.low, "median": 0.5}
    rest = {share.claim.high: share for share in shares}
    for name, level in wanted.items():
        share = min(shares, key=lambda share: abs(share.claim.high - level))
        if name == min(wanted, key=lambda other: abs(wanted[other] - share.claim.high)):
            del rest[share.claim.high]
            if name == "above":
                yield _above(share, name, LOWER, HIGHER)
            else:
                yield _below(share, name, HIGHER, LOWER)
    if (top := max(stated, default=0.5)) in rest and top >= SURE:
        yield _above(rest[top], "far above", None, "under-coverage")
    if (bottom := min(stated, default=0.5)) in rest and 1 - bottom >= SURE:
        yield _below(rest[bottom], "far below", None, "under-coverage")


def _above(share: Share, name: str, when_low: str | None, when_high: str) -> Measured:
    phrase = f"The outcome fell above its {_quantile(share.claim)}"
    return Rate(name, phrase, when_low, when_high), Term.of_share(share).opposite()


def _below(share: Share, name: str, when_low: str | None, when_high: str) -> Measured:
    phrase = f"The outcome fell below its {_quantile(share.claim)}"
    return Rate(name, phrase, when_low, when_high), Term.of_share(share)


def _quantile(claim: Claim) -> str:
    return "median" if claim.stated == 0.5 else f"{level_text(claim.stated)} quantile"


def _coverage(phrase: str) -> Rate:
    return Rate("coverage", phrase, "under-coverage", "over-coverage", ties_count=True)
