"""The rates that the monitor watches, each with the rate that the forecast states for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from howsure.forecasts.base import Claim, Forecast, NumberForecast, ProbabilityForecast, Share
from howsure.forecasts.quantiles import Quantiles
from howsure.maths.types import Floats
from howsure.text import level_text, percent

HIGHER, LOWER = "outcomes higher", "outcomes lower"
SURE = 0.95  # from this stated level on, misses count as rare


@dataclass(frozen=True)
class Rate:
    """`phrase` begins a sentence that ends "... 80% of the time".

    `when_low` and `when_high` name an alarm's direction; None where that side is no fault.
    `scaled` terms take their tolerance from a base rate: that of the term with that name.
    `unstated` ones have no stated rate: the reference says what share of the misses is theirs.
    """

    name: str
    phrase: str
    when_low: str | None
    when_high: str | None
    scaled: str | None = None
    unstated: bool = False
    ties_count: bool = False


class Measured(NamedTuple):
    """How far each row met a term, without ties and, where there can be any, with them."""

    term: Rate
    stated: Floats | float
    strict: Floats
    inclusive: Floats | None = None


def measure(
    forecast: Forecast, outcome: Floats, level: float, pivots: Sequence[float]
) -> Iterator[Measured]:
    """The leading term comes first. `pivots` has each event's usual probability."""
    if isinstance(forecast, ProbabilityForecast):
        return _probability_terms(forecast, outcome, pivots)
    assert isinstance(forecast, NumberForecast)
    return _number_terms(forecast, outcome, level)


def measure_jointly(outputs: Sequence[tuple[Forecast, Floats]], level: float) -> Iterator[Measured]:
    """For a band whose level is for all outputs at once, which promises nothing else."""
    inside = [next(measure(forecast, outcome, level, ())) for forecast, outcome in outputs]
    yield Measured(
        _coverage(f"The {level_text(level)} band held every output"),
        level,
        np.prod([each.strict for each in inside], axis=0),
        np.prod([e.strict if e.inclusive is None else e.inclusive for e in inside], axis=0),
    )


def _probability_terms(
    forecast: ProbabilityForecast, outcome: Floats, pivots: Sequence[float]
) -> Iterator[Measured]:
    for event, pivot in zip(forecast.events(outcome), pivots, strict=False):
        name = event.subject.removeprefix("the ").removeprefix("its ")
        if event.chosen:
            phrase = f"Its {name} was right"
            term = Rate(name, phrase, "overconfident", "underconfident", scaled=name)
            yield Measured(term, event.prob, event.happened)
            continue
        phrase = f"{event.subject[0].upper()}{event.subject[1:]} happened"
        yield Measured(Rate(name, phrase, LOWER, HIGHER, scaled=name), event.prob, event.happened)
        # Errors on the two sides cancel in the plain rate when forecasts are too bold or too
        # timid. The usual probability divides the sides, since a rare event never passes 50%.
        phrase = (
            f"Taking a forecast over {percent(pivot)} as a call for {event.subject} and any other "
            "as a call against, its calls were right"
        )
        called = event.prob > pivot
        yield Measured(
            Rate(f"{name} calls", phrase, "overconfident", "underconfident", scaled=name),
            np.where(called, event.prob, 1 - event.prob),
            np.where(called, event.happened, 1 - event.happened),
        )


def _number_terms(forecast: NumberForecast, outcome: Floats, level: float) -> Iterator[Measured]:
    shares = {share.claim: share for share in forecast.shares(outcome)}
    band = Claim((1 - level) / 2, (1 + level) / 2)
    if central := [claim for claim in shares if claim.central]:
        band = min(central, key=lambda claim: abs(claim.stated - level))
        phrase = f"The {level_text(band.stated)} interval held the outcome"
        yield Measured(_coverage(phrase), band.stated, *shares[band][1:])
    if lone := [claim for claim in shares if not claim.central]:
        stated = forecast.levels if isinstance(forecast, Quantiles) else ()
        yield from _quantile_terms([shares[claim] for claim in lone], band, stated)
    elif (bounds := forecast.interval(level)) is not None:
        for side, direction, missed in (
            ("above", HIGHER, outcome > bounds[1]),
            ("below", LOWER, outcome < bounds[0]),
        ):
            phrase = f"The outcome fell {side} the interval"
            term = Rate(side, phrase, None, direction, unstated=True)
            yield Measured(term, band.low, missed.astype(np.float64))


def _quantile_terms(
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
    claim, strict, inclusive = share
    term = Rate(name, f"The outcome fell above its {_quantile(claim)}", when_low, when_high)
    masses = (1 - strict,) if inclusive is None else (1 - inclusive, 1 - strict)
    return Measured(term, round(1 - claim.stated, 12), *masses)


def _below(share: Share, name: str, when_low: str | None, when_high: str) -> Measured:
    claim, strict, inclusive = share
    term = Rate(name, f"The outcome fell below its {_quantile(claim)}", when_low, when_high)
    return Measured(term, claim.stated, strict, inclusive)


def _quantile(claim: Claim) -> str:
    return "median" if claim.stated == 0.5 else f"{level_text(claim.stated)} quantile"


def _coverage(phrase: str) -> Rate:
    return Rate("coverage", phrase, "under-coverage", "over-coverage", ties_count=True)
