"""One stratum's verdict, from what all the checks found in it.

A stratum is one model's rows, in the whole table or in one group. It fails if any fault fails it.
Otherwise it is unsure if any check has a doubt (a reason why the rows allow no pass), and passes if
none has. A doubt's `growth` is the factor by which the rows would have to grow to settle it. It
`leans` toward a fail if an estimate is past its limit, though its interval is not. `shown` holds a
bound on the gaps between observed and stated rates, and the least tolerance for those gaps at which
the rows would pass (`passes_at`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from howsure.auditing.checks.base import CheckResult
from howsure.auditing.findings.faults import Doubt, Fault, NoSkill
from howsure.auditing.findings.readings import WhatIsShown
from howsure.auditing.verdict.hiding import reported
from howsure.stats.verdict import Verdict, worst_verdict


@dataclass(frozen=True)
class Judgement:
    """A verdict and its reasons. The `caveats` and the `doubt` allow no pass; an `aside` does.

    A fail or a pass `survives` so many missing rows for each row scored, whatever they hold. Where
    more are missing, the verdict is `withheld`. The rows are `at_risk` if those could fail them.
    """

    verdict: Verdict = "pass"
    faults: Sequence[Fault] = ()
    caveats: Sequence[Fault] = ()
    doubt: Doubt | None = None
    rows_needed: int | None = None
    shown: WhatIsShown = field(default_factory=WhatIsShown)
    survives: float = 0.0
    withheld: bool = False
    at_risk: bool = False
    aside: Fault | None = None

    @property
    def reported(self) -> list[Fault]:
        """All that it has to say, in order."""
        return [*self.faults, *self.caveats, *filter(None, (self.doubt, self.aside))]

    def failed_by(self, fault: Fault) -> "Judgement":
        """This judgement as a fail, by a fault that shows once the models are compared.

        The fault replaces any lack of skill, and comes first unless the verdict was a fail already.
        """
        faults = [other for other in self.faults if not isinstance(other, NoSkill)]
        faults.insert(len(faults) if self.verdict == "fail" else 0, fault)
        return replace(self, verdict="fail", faults=faults, doubt=None, rows_needed=None)

    def held_back_by(self, caveat: Fault) -> "Judgement":
        """This judgement with a caveat that allows no pass, whatever the rows or the tolerance."""
        return replace(
            self,
            verdict="fail" if self.verdict == "fail" else "unsure",
            caveats=[caveat, *self.caveats],
            rows_needed=None,
            shown=self.shown._replace(passes_at=math.inf),
        )

    def no_better_than(self, others: Sequence["Judgement"]) -> "Judgement":
        """This judgement with the worst verdict and bounds among itself and the `others`.

        If that is unsure, the rows needed are its own count, or else the largest of theirs.
        """
        verdict = worst_verdict(judgement.verdict for judgement in (self, *others))
        judgement = replace(
            self, verdict=verdict, shown=WhatIsShown.of_all([j.shown for j in (self, *others)])
        )
        if verdict != "unsure":
            return replace(judgement, doubt=None, rows_needed=None)
        needed = self.rows_needed or max(other.rows_needed or 0 for other in others) or None
        return replace(judgement, rows_needed=needed)


def judge(result: CheckResult, rows: int) -> Judgement:
    """Fail if any fault does; otherwise unsure if anything holds a pass back.

    A fault fails if its `fail_survives` is over 0: so many missing rows, for each row scored, would
    be needed to overturn it. `blocks_pass` are faults that allow no pass at any tolerance.
    """
    shown = WhatIsShown(
        result.passes_at,
        result.gap_bound,
        any(doubt.leans for doubt in result.doubts),
        result.standard_error,
    )
    judgement = Judgement("unsure", reported(result.faults), result.blocks_pass, shown=shown)
    if fail_survives := max((fault.fail_survives for fault in result.faults), default=0.0):
        return replace(judgement, verdict="fail", survives=fail_survives)
    if doubt := _hardest_to_settle(result.doubts):
        return replace(judgement, doubt=doubt, rows_needed=doubt.rows_needed(rows))
    if result.blocks_pass:
        return replace(judgement, shown=shown._replace(passes_at=math.inf))
    return replace(judgement, verdict="pass", survives=result.pass_survives)


def _hardest_to_settle(doubts: Sequence[Doubt]) -> Doubt | None:
    """The doubt that needs the most rows; or the first, if more rows would not settle that.

    A `minor` doubt is a candidate only if it is the first.
    """
    if not doubts:
        return None
    first, *later = doubts
    if first.growth is None:
        return first
    candidates = [first, *(doubt for doubt in later if not doubt.minor)]
    return max(candidates, key=lambda doubt: round(doubt.growth or 0, 6))
