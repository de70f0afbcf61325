"""The rates that the monitor watches, each with the rate that the forecast states for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from howsure.common.text import capital, level_text, percent
from howsure.data.cases import Cases
from howsure.forecasts.base import (
    Ability,
    Claim,
    Event,
    ProbabilityForecast,
    Share,
)
from howsure.maths.types import Floats
from howsure.monitoring.sums.reference_bins import Landmarks
from howsure.stats.rates import Rate, far_miss_rate, joint_rate

HIGHER, LOWER = "outcomes higher", "outcomes lower"
SURE = 0.95  # from this stated level on, misses count as rare
FAR_ALLOWED = 0.001  # the share of far misses, past the stated one, that is let pass
# A period whose forecasts are all but certain must not outweigh the others.
_LEAST_CONFIDENT_SD = 0.1


class Scope(Enum):
    """What a rate looks at. All but the first are further checks, which share a little risk."""

    OVERALL = auto()
    TAIL = auto()  # a stated quantile between the watched ones
    FAR = auto()
    CONFIDENT = auto()
    RANGE = auto()
    MISSING = auto()

    @property
    def partial(self) -> bool:
        """Whether it is of some rows only, which a period may lack."""
        return self in (Scope.CONFIDENT, Scope.RANGE)


@dataclass(frozen=True)
class WatchedRate:
    """`phrase` begins a sentence that ends "... 80% of the time".

    `when_low` and `when_high` name an alarm's direction; None where that side is no fault.
    `scaled` rates take their tolerance from a base rate: that of the rate with that name.
    `unstated` ones have no stated rate: the reference says what share of the misses is theirs.
    A rate of some rows has a `place` that says which, and a `parent`: the rate of them all.
    """

    name: str
    phrase: str
    when_low: str | None
    when_high: str | None
    scaled: str | None = None
    unstated: bool = False
    ties_count: bool = False
    scope: Scope = Scope.OVERALL
    place: str = ""
    parent: str | None = None

    @property
    def subject(self) -> str:
        """Its phrase, after its place."""
        lowered = self.phrase[0].lower() + self.phrase[1:]
        return f"{self.place}, {lowered}" if self.place else self.phrase


MISSING = WatchedRate(
    "missing", "The outcome was missing", None, "outcomes missing", scope=Scope.MISSING
)


class Measurement(NamedTuple):
    """A rate in each row. One of some rows only has a `base`, which is 1 in those.

    `noise` stands in for the standard deviation that the stated rate implies.
    """

    rate: Rate
    base: Floats | None = None
    noise: Floats | float | None = None

    @property
    def null_sd(self) -> Floats | float:
        return self.rate.null_sd if self.noise is None else self.noise


Measured = tuple[WatchedRate, Measurement]


def measure(cases: Cases, marks: Landmarks) -> Iterator[Measured]:
    """The rates of one track, or of a joint band's. The leading one comes first.

    The term of a rate of some rows has a `base`, which is 1 in those.
    """
    schema = cases.schema
    if schema.can(Ability.PROBABILITIES):
        yield from _probability_rates(cases.forecast.as_probabilities, cases.outcome, marks.pivots)
    elif len(cases.forecasts) == 1:
        yield from _number_rates(cases.forecast, cases.outcome, schema.level, marks.step)
        if marks.models or not schema.can(Ability.NUMBER):
            yield from _far_misses(cases, marks)
    elif inside := joint_rate(
        [f.as_numbers for f in cases.forecasts], cases.outcomes, schema.level
    ):
        # A level for all outputs at once promises nothing else.
        phrase = f"The {level_text(schema.level)} band held every output"
        yield _coverage(phrase), Measurement(inside)


def _probability_rates(
    forecast: ProbabilityForecast, outcome: Floats, pivots: Sequence[float]
) -> Iterator[Measured]:
    for index, (event, pivot) in enumerate(zip(forecast.events(outcome), pivots, strict=False)):
        name = event.name.noun
        term = Rate(event.prob, event.happened)
        if event.name.chosen:
            phrase = f"Its {name} was right"
            rate = WatchedRate(name, phrase, "overconfident", "underconfident", scaled=name)
        else:
            phrase = f"{capital(str(event.name))} happened"
            rate = WatchedRate(name, phrase, LOWER, HIGHER, scaled=name)
        yield rate, Measurement(term)
        if not index:
            yield from _confident_ends(event, rate, term)
        if event.name.chosen:
            continue
        # Errors on the two sides cancel in the plain rate when forecasts are too bold or too
        # timid. The usual probability divides the sides, since a rare event never passes 50%.
        phrase = (
            f"Taking a forecast over {percent(pivot)} as a call for {event.name} and any other "
            "as a call against, its calls were right"
        )
        rate = WatchedRate(f"{name} calls", phrase, "overconfident", "underconfident", scaled=name)
        yield rate, Measurement(term.of_calls(event.prob > pivot))


def _confident_ends(event: Event, parent: WatchedRate, term: Rate) -> Iterator[Measured]:
    """Apart, since the many sure calls against a rare event would drown the few for it."""
    noise = np.maximum(term.null_sd, _LEAST_CONFIDENT_SD)
    ends = [(f"{percent(SURE)} or more", event.prob >= SURE - 1e-9, "overconfident", None)]
    against = (f"{percent(1 - SURE)} or less", event.prob <= 1 - SURE + 1e-9, None, "overconfident")
    for end, rows, when_low, when_high in [*ends, *([] if event.name.chosen else [against])]:
        rate = WatchedRate(f"{parent.name}, stated {end}", parent.phrase, when_low, when_high)
        place = f"Where it states {end}"
        rate = replace(rate, scope=Scope.CONFIDENT, place=place, parent=parent.name)
        yield rate, Measurement(term, rows.astype(np.float64), noise)


def _far_misses(cases: Cases, marks: Landmarks) -> Iterator[Measured]:
    usual = np.maximum(marks.usual_spread[marks.rows_of(cases)], marks.step)
    if (far := cases.forecast.as_numbers.far_misses(cases.outcome, usual)) is not None:
        phrase = f"The outcome lay {far.how_far}"
        # One noise for all rows: an ensemble's own chance is highest where it misses.
        noise = FAR_ALLOWED**0.5
        term = Measurement(far_miss_rate(far), noise=noise)
        yield WatchedRate("far misses", phrase, None, "far misses", scope=Scope.FAR), term


def _number_rates(forecast: Any, outcome: Floats, level: float, step: float) -> Iterator[Measured]:
    shares = {share.claim: share for share in forecast.shares(outcome, step)}
    band = Claim.around(level)
    if central := [claim for claim in shares if claim.central]:
        band = min(central, key=lambda claim: abs(claim.stated - level))
        phrase = f"The {level_text(band.stated)} interval held the outcome"
        yield _coverage(phrase), Measurement(Rate.of_share(shares[band]))
    if lone := [claim for claim in shares if not claim.central]:
        stated = forecast.levels if Ability.QUANTILES in forecast.abilities else ()
        yield from _quantile_rates([shares[claim] for claim in lone], band, stated)
    elif (bounds := forecast.interval(level)) is not None:
        for side, direction, missed in (
            ("above", HIGHER, outcome - step / 2 > bounds[1]),
            ("below", LOWER, outcome + step / 2 < bounds[0]),
        ):
            phrase = f"The outcome fell {side} the interval"
            rate = WatchedRate(side, phrase, None, direction, unstated=True)
            yield rate, Measurement(Rate(band.low, missed.astype(np.float64)))


def _quantile_rates(
    shares: list[Share], band: Claim, stated: Sequence[float]
) -> Iterator[Measured]:
    """The quantiles nearest to the band's two ends and to the median, each once.

    Then the `stated` levels that are in the tails and not among those, the outermost first.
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
        yield _above(rest.pop(top), "far above", None, "under-coverage")
    if (bottom := min(stated, default=0.5)) in rest and 1 - bottom >= SURE:
        yield _below(rest.pop(bottom), "far below", None, "under-coverage")
    for level in stated:
        if level in rest and max(level, 1 - level) >= SURE:
            side, name = (_above, "above") if level > 0.5 else (_below, "below")
            rate, term = side(rest[level], f"{name} {level_text(level)}", None, "under-coverage")
            yield replace(rate, scope=Scope.TAIL), term


def _above(share: Share, name: str, when_low: str | None, when_high: str) -> Measured:
    phrase = f"The outcome fell above its {_quantile(share.claim)}"
    return WatchedRate(name, phrase, when_low, when_high), Measurement(
        Rate.of_share(share).opposite()
    )


def _below(share: Share, name: str, when_low: str | None, when_high: str) -> Measured:
    phrase = f"The outcome fell below its {_quantile(share.claim)}"
    return WatchedRate(name, phrase, when_low, when_high), Measurement(Rate.of_share(share))


def _quantile(claim: Claim) -> str:
    return "median" if claim.stated == 0.5 else f"{level_text(claim.stated)} quantile"


def _coverage(phrase: str) -> WatchedRate:
    return WatchedRate("coverage", phrase, "under-coverage", "over-coverage", ties_count=True)
