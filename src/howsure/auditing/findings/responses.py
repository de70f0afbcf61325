"""What to do about a model's uncertainty: the response that its three legs call for.

A leg is one of three sources of uncertainty: noise, disagreement between runs, or a shift from the
reference, the data that the model was built on. A run is one training of a model. A verdict leans
toward a fail if an estimate is past its limit, though its interval is not. `verdict/response.py`
chooses a response, and `wording/` gives its reason.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from howsure.auditing.findings.readings import EpistemicReading
from howsure.stats.reference import NoveltyComparison, ReferenceComparison

ResponseName = Literal["outside", "keep-looking", "stop"]


@dataclass(frozen=True)
class Outside:
    """The rows are unlike the reference."""

    comparison: ReferenceComparison | NoveltyComparison

    name: ClassVar[ResponseName] = "outside"


@dataclass(frozen=True)
class KeepLooking:
    """The runs disagree by enough to matter. Each output in which they do has a reading."""

    readings: tuple[EpistemicReading, ...]

    name: ClassVar[ResponseName] = "keep-looking"


@dataclass(frozen=True)
class Stop:
    """Nothing is shown to be wrong, and so many distinct `runs` agree.

    A gap between a stated and an observed rate is suspected if the verdict leans toward a fail.
    """

    runs: int
    gap_suspected: bool

    name: ClassVar[ResponseName] = "stop"


Response = Outside | KeepLooking | Stop
