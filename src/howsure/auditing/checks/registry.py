"""Every check, in the order that they assess. Those of calibration come first."""

from howsure.auditing.checks.base import Check
from howsure.auditing.checks.coverage import Coverage
from howsure.auditing.checks.decomposition import Decomposition
from howsure.auditing.checks.probabilities import Probabilities
from howsure.auditing.checks.reference import Resemblance
from howsure.auditing.checks.replicates import Replicates
from howsure.auditing.checks.scores import NumberSkill, ProbabilitySkill, Scores
from howsure.auditing.checks.spread import Spread

CHECKS: tuple[type[Check], ...] = (
    Probabilities,
    Coverage,
    Scores,
    Decomposition,
    Spread,
    ProbabilitySkill,
    NumberSkill,
    Replicates,
    Resemblance,
)
