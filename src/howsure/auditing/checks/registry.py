"""Every check, in the order that they assess. Those of calibration come first."""

from howsure.auditing.checks.base import Check
from howsure.auditing.checks.coverage import Coverage
from howsure.auditing.checks.decomposition import Decomposition
from howsure.auditing.checks.over_time import OverTime
from howsure.auditing.checks.probabilities import Probabilities
from howsure.auditing.checks.ranges import Ranges
from howsure.auditing.checks.reference import Resemblance
from howsure.auditing.checks.replicates import Replicates
from howsure.auditing.checks.scores import NumberSkill, ProbabilitySkill, Scores
from howsure.auditing.checks.slices import Slices
from howsure.auditing.checks.spread import Spread
from howsure.auditing.checks.tails import Backtests, FarMisses, Shortfall

CHECKS: tuple[type[Check], ...] = (
    Probabilities,
    Coverage,
    Backtests,
    Shortfall,
    FarMisses,
    OverTime,
    Ranges,
    Slices,
    Scores,
    Decomposition,
    Spread,
    ProbabilitySkill,
    NumberSkill,
    Replicates,
    Resemblance,
)
