"""Which faults are reported, and in what order."""

from howsure.auditing.findings.faults import (
    CertainMisses,
    Fault,
    NoSkill,
    ReplicatesWrongTogether,
    ReversedNumbers,
    ZeroSpreadMissed,
)
from howsure.auditing.verdict.hiding import reported
from howsure.stats.estimates import Metric

SLIGHT, FAILING = Fault(code="biased"), Fault(code="overconfident", fail_survives=0.1)
NO_SKILL = NoSkill(skill=Metric(0.0))


def test_the_fault_that_fails_comes_first_and_otherwise_a_lack_of_skill():
    assert reported([SLIGHT, FAILING, NO_SKILL]) == [FAILING, SLIGHT, NO_SKILL]
    assert reported([SLIGHT, NO_SKILL]) == [NO_SKILL, SLIGHT]


def test_a_reversal_needs_a_fail_and_then_explains_the_lack_of_skill():
    reversal = ReversedNumbers(correlation=-0.5)
    assert reported([SLIGHT, reversal]) == [SLIGHT]
    assert reported([FAILING, reversal, NO_SKILL]) == [reversal, FAILING]


def test_one_cause_is_reported_once():
    assert reported([CertainMisses(rows=3), ZeroSpreadMissed()]) == [CertainMisses(rows=3)]


def test_replicates_are_wrong_together_only_if_they_are_overconfident():
    together = ReplicatesWrongTogether(replicates=5)
    assert reported([SLIGHT, together]) == [SLIGHT]
    assert reported([FAILING, together]) == [FAILING, together]
